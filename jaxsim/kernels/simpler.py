"""Operations that a kernel does by way of simpler ones. Each is plain JAX, and is given its equation first."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler import fastmath
from jaxsim.compiler.algebra import is_small_solve, small_solve, terms_of_product
from jaxsim.compiler.substitutes import JOINS_AND_SPLITS, by_slices
from jaxsim.tracing.graph import dtype_of, shape_of

_RUNNING = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}


def simpler_way(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """A function of the equation and its arguments that gives its results, if there is one here."""
    name = eqn.primitive.name
    if is_small_solve(eqn):
        return small_solve
    if name == "pow" and all(dtype_of(var) == np.float64 for var in eqn.invars):
        return _power
    if name == "sort" and eqn.params["num_keys"] == 1:
        return _sort
    return _BY_NAME.get(name)


def _power(eqn: JaxprEqn, base: Array, exponent: Array) -> Array:
    """The library's is a call, which the rest of a step could not overlap."""
    return fastmath.power(base, exponent)


def _product(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    terms, axes = terms_of_product(eqn, left, right)
    return lax.reduce_or(terms, tuple(axes)) if terms.dtype == bool else lax.reduce_sum(terms, tuple(axes))


def _place_of_extreme(eqn: JaxprEqn, x: Array) -> Array:
    """The first place of the extreme, or of a NaN."""
    (axis,), dtype = eqn.params["axes"], eqn.params["index_dtype"]
    extreme = (jnp.max if eqn.primitive.name == "argmax" else jnp.min)(x, axis, keepdims=True)
    places = lax.broadcasted_iota(dtype, x.shape, axis)
    return jnp.where((x == extreme) | (x != x), places, x.shape[axis]).min(axis)


def _running_total(eqn: JaxprEqn, x: Array) -> Array:
    combine, axis = _RUNNING[eqn.primitive.name], eqn.params["axis"]
    rows = jnp.moveaxis(x, axis, 0)

    def trip(held: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        total, is_first = held
        total = jnp.where(is_first, row, combine(total, row))
        return (total, jnp.asarray(False)), total

    first = (jnp.zeros(rows.shape[1:], x.dtype), jnp.asarray(True))
    return jnp.moveaxis(lax.scan(trip, first, rows, reverse=eqn.params["reverse"])[1], 0, axis)


def _sort(eqn: JaxprEqn, *arrays: Array) -> list[Array]:
    """A number's rank is the count of those that go before it. NaN goes last, and ties keep their order."""
    axis = eqn.params["dimension"]
    keys = jnp.moveaxis(arrays[0], axis, -1)
    own, other = keys[..., :, None], keys[..., None, :]
    pairs = (*keys.shape, keys.shape[-1])
    own_place, other_place = (lax.broadcasted_iota(np.int32, pairs, keys.ndim + side) for side in (-1, 0))
    is_less = (other < own) | ((own != own) & (other == other))
    is_tied = (other == own) | ((own != own) & (other != other))
    ranks = (is_less | (is_tied & (other_place < own_place))).sum(-1, dtype=np.int32)
    order = jnp.where(ranks[..., None, :] == own_place, other_place, 0).max(-1)
    return [jnp.take_along_axis(array, jnp.moveaxis(order, -1, axis), axis) for array in arrays]


def _zeros(eqn: JaxprEqn) -> Array:
    return jnp.zeros(shape_of(eqn.outvars[0]), dtype_of(eqn.outvars[0]))


def _unchanged(eqn: JaxprEqn, *arrays: Array) -> list[Array]:
    return list(arrays)


_WAYS: list[tuple[Iterable[str], Callable[..., Any]]] = [
    (["dot_general"], _product),
    (["argmax", "argmin"], _place_of_extreme),
    (_RUNNING, _running_total),
    (JOINS_AND_SPLITS, by_slices),
    (["empty", "empty2"], _zeros),
    (["copy", "optimization_barrier", "stop_gradient"], _unchanged),
]
_BY_NAME = {name: way for names, way in _WAYS for name in names}
