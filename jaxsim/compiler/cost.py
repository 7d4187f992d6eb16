"""A rough cost of one run's step, read from its graph. It is the same on every call, which a timing is not."""

from typing import NamedTuple

from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxsim.compiler.fusion import is_cheap
from jaxsim.compiler.graph import VIEWS, is_elementwise, is_optional, live_equations, size_of
from jaxsim.compiler.rewrite import is_small_product, product_size

_COSTLY = 25
_WHILE_TRIPS = 100
_OPTIONAL_SHARE = 1 / 16
_CALLBACK = 10**6


class Cost(NamedTuple):
    work: float
    """In cheap operations on one number."""
    products: float
    """The part of the work that is in matrix products large enough for a library."""
    widest: int
    """The most numbers in one computed array."""


def estimate(jaxpr: Jaxpr) -> Cost:
    work, products, widest = 0.0, 0.0, 1
    for eqn in live_equations(jaxpr):
        name, size = eqn.primitive.name, max(map(size_of, eqn.outvars), default=1)
        inner = [estimate(inner) for inner in jaxprs_in_params(eqn.params)]
        if is_optional(eqn):
            work += sum(cost.work for cost in inner) * _OPTIONAL_SHARE
            continue
        trips = _WHILE_TRIPS if name == "while" else eqn.params.get("length", 1) if name == "scan" else 1
        work += trips * sum(cost.work for cost in inner)
        products += trips * sum(cost.products for cost in inner)
        widest = max(widest, 1, *(cost.widest for cost in inner))
        if name == "dot_general":
            work += product_size(eqn) / 2
            products += 0 if is_small_product(eqn) else product_size(eqn) / 2
        elif "callback" in name:
            work += _CALLBACK
        elif name not in VIEWS:
            work += size * (1 if is_cheap(eqn) else _COSTLY)
        if name in ("dot_general", "random_bits") or is_elementwise(eqn):
            widest = max(widest, size)
    return Cost(work, products, widest)
