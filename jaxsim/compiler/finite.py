"""The test for divergence, done on as few values as will do."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.algebra import fold
from jaxsim.tracing.graph import size_of

_SPOILED_BY_ANY = ("add", "sub", "mul", "neg", "broadcast_in_dim", "reshape", "squeeze", "concatenate")


def is_finite(x: Array) -> Array:
    """Whether all of x is. On a CPU, summing zeros and NaNs is cheaper than gathering flags."""
    if x.size > 1 and jnp.issubdtype(x.dtype, np.floating):
        return jnp.isfinite(fold(x * 0, range(x.ndim), lax.add))
    return fold(jnp.isfinite(x), range(x.ndim), lax.bitwise_and)


class Spoilage:
    """Follows which values would spoil which: a NaN or an infinity in the one is sure to leave one in the other."""

    def __init__(self) -> None:
        self._spoilers: dict[int, tuple[Any, list[Any]]] = {}
        """By its id, a value and those that would spoil it. Holding the value keeps its id from being reused."""

    def note(self, eqn: JaxprEqn, args: list[Any], results: Sequence[Any]) -> None:
        """Take in one operation."""
        spoilers = [arg for arg in _spoilers(eqn, args) if arg is not results[0]]
        if spoilers:
            self._spoilers.setdefault(id(results[0]), (results[0], spoilers))

    def all_finite(self, values: Sequence[Array], *, cpu: bool) -> Array:
        """Whether the values are finite. One is skipped if it would spoil another, so it need not be stored."""
        distinct = {id(value): value for value in values if jnp.size(value)}
        upstream = self._upstream_of(list(distinct))
        checked = [jnp.asarray(value) for name, value in distinct.items() if name not in upstream]
        flags = [is_finite(value) if cpu else jnp.isfinite(value).all() for value in checked]
        return functools.reduce(jnp.logical_and, flags, jnp.asarray(True))

    def _upstream_of(self, pending: list[int]) -> set[int]:
        """The ids of all that would spoil the values with these ids."""
        upstream: set[int] = set()
        while pending:
            _, spoilers = self._spoilers.get(pending.pop(), (None, []))
            unseen = set(map(id, spoilers)) - upstream
            upstream |= unseen
            pending += unseen
        return upstream


def _spoilers(eqn: JaxprEqn, args: list[Any]) -> list[Any]:
    """The arguments that would spoil the result."""
    name = eqn.primitive.name
    if len(eqn.outvars) != 1 or not size_of(eqn.outvars[0]):
        return []
    is_whole_slice = name == "slice" and size_of(eqn.invars[0]) == size_of(eqn.outvars[0])
    if name == "div" or is_whole_slice:
        return args[:1]
    return args if name in _SPOILED_BY_ANY else []
