"""A rough cost of one run's step, read from its graph. It is the same on every call, which a timing is not."""

from typing import NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxsim.compiler.algebra import is_small_product, product_size
from jaxsim.compiler.fusion import is_cheap
from jaxsim.tracing.graph import VIEWS, is_elementwise, is_optional, live_equations, mark_of, size_of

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
    """The most numbers in one array that every step computes."""
    matrix: int
    """The most numbers in a factor of such a product."""


def estimate(jaxpr: Jaxpr) -> Cost:
    costs = [Cost(0, 0, 1, 0)]
    for eqn in live_equations(jaxpr):
        if mark_of(eqn):  # These are all but free once they are rewritten.
            continue
        name = eqn.primitive.name
        trips = _WHILE_TRIPS if name == "while" else eqn.params["length"] if name == "scan" else 1
        for work, products, widest, matrix in map(estimate, jaxprs_in_params(eqn.params)):
            if is_optional(eqn):  # Rare work does not choose the shape of a tile.
                costs.append(Cost(_OPTIONAL_SHARE * work, 0, 1, matrix))
            else:
                costs.append(Cost(trips * work, trips * products, widest, matrix))
        if name not in VIEWS and not is_optional(eqn):
            costs.append(_own_cost(eqn))
    by_field = list(zip(*costs, strict=True))
    return Cost(*map(sum, by_field[:2]), *map(max, by_field[2:]))


def _own_cost(eqn: JaxprEqn) -> Cost:
    name, size = eqn.primitive.name, max(map(size_of, eqn.outvars), default=1)
    if name == "dot_general":
        work = product_size(eqn) / 2
        return (
            Cost(work, 0, size, 0) if is_small_product(eqn) else Cost(work, work, size, max(map(size_of, eqn.invars)))
        )
    work = _CALLBACK if "callback" in name else size * (1 if is_cheap(eqn) else _COSTLY)
    return Cost(work, 0, size if name == "random_bits" or is_elementwise(eqn) else 1, 0)
