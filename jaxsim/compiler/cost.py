"""A rough cost of one run's step, read from its graph. It is the same on every call, which a timing is not."""

from typing import NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxsim.compiler.algebra import is_small_product, product_size
from jaxsim.compiler.fusion import is_cheap, last_length
from jaxsim.tracing.graph import VIEWS, is_elementwise, is_optional, live_equations, mark_of, size_of

_COSTLY = 25
"""What a division, a function or a move of data is taken to cost."""
_WHILE_TRIPS = 100
"""A guess, for a loop of unknown length."""
_OPTIONAL_SHARE = 1 / 16
"""A guess at how often a step does work that it may skip."""
_CALLBACK = 10**6


class Cost(NamedTuple):
    """The cost of some operations. The defaults are those of none."""

    work: float = 0
    """In cheap operations on one number."""
    products: float = 0
    """The part of the work that is in matrix products large enough for a library."""
    widest: int = 1
    """The most numbers in one array that every step computes."""
    row: int = 1
    """The length of that array's last axis, along which a single run would vectorise."""
    matrix: int = 0
    """The most numbers in a factor of a product that is large enough for a library."""

    def then(self, other: "Cost") -> "Cost":
        """The cost of both, one after the other."""
        widest, row = max((self.widest, self.row), (other.widest, other.row))
        return Cost(
            work=self.work + other.work,
            products=self.products + other.products,
            widest=widest,
            row=row,
            matrix=max(self.matrix, other.matrix),
        )


def estimate(jaxpr: Jaxpr) -> Cost:
    """The cost of a program, with all its loops and branches."""
    total = Cost()
    for eqn in live_equations(jaxpr):
        if mark_of(eqn):  # These are all but free once they are rewritten.
            continue
        for inner in jaxprs_in_params(eqn.params):
            total = total.then(_as_run_by(eqn, estimate(inner)))
        if eqn.primitive.name not in VIEWS and not is_optional(eqn):
            total = total.then(_own_cost(eqn))
    return total


def _as_run_by(eqn: JaxprEqn, inner: Cost) -> Cost:
    """The cost of a program within an operation, which may repeat it or skip it."""
    if is_optional(eqn):  # Rare work does not choose the shape of a tile.
        return Cost(work=_OPTIONAL_SHARE * inner.work, matrix=inner.matrix)
    trips = 1
    if eqn.primitive.name == "while":
        trips = _WHILE_TRIPS
    elif eqn.primitive.name == "scan":
        trips = eqn.params["length"]
    return inner._replace(work=trips * inner.work, products=trips * inner.products)


def _own_cost(eqn: JaxprEqn) -> Cost:
    name = eqn.primitive.name
    size = max(map(size_of, eqn.outvars), default=1)
    row = max(map(last_length, eqn.outvars), default=1)
    if name == "dot_general":
        work = product_size(eqn) / 2
        if is_small_product(eqn):
            return Cost(work=work, widest=size, row=row)
        return Cost(work=work, products=work, widest=size, row=row, matrix=max(map(size_of, eqn.invars)))
    if "callback" in name:
        return Cost(work=_CALLBACK)
    work = size if is_cheap(eqn) else size * _COSTLY
    if name == "random_bits" or is_elementwise(eqn):
        return Cost(work=work, widest=size, row=row)
    return Cost(work=work)
