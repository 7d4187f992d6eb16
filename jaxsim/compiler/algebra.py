"""Sums, products and small solves, written with slices. They then vectorise across runs, as XLA's own do not."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.tracing.graph import dtype_of, shape_of, size_of

REDUCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_FAN_IN = 8
"""The most terms in one kernel's sum. XLA fuses a value into at most 15 uses."""
_SMALL_PRODUCT = 1_024
"""With more multiplications than this, a library is faster."""
_LONG_VECTOR = 128
"""A library is also faster if the product is a vector of this length."""
_SMALL_SYSTEM = 8


def fold(x: Array, axes: Sequence[int], combine: Callable[[Array, Array], Array]) -> Array:
    """A reduction over these axes, as a tree of slices."""
    for axis in sorted(axes, reverse=True):
        x = _fold_axis(x, axis, combine)
    return x


def _fold_axis(x: Array, axis: int, combine: Callable[[Array, Array], Array]) -> Array:
    """Each round cuts the axis into a few equal slices, and combines those. What does not fit is combined last."""
    leftovers = []
    while (length := x.shape[axis]) > 1:
        size = _slice_length(length)
        whole = length - length % size
        if whole < length:
            leftovers.append(_fold_axis(lax.slice_in_dim(x, whole, length, axis=axis), axis, combine))
        slices = [lax.slice_in_dim(x, start, start + size, axis=axis) for start in range(0, whole, size)]
        while len(slices) > 1:
            slices = [functools.reduce(combine, slices[i : i + 2]) for i in range(0, len(slices), 2)]
        x = lax.optimization_barrier(slices[0]) if size > 1 else slices[0]
    return functools.reduce(combine, leftovers, lax.squeeze(x, [axis]))


def _slice_length(length: int) -> int:
    if length <= _FAN_IN:
        return 1
    if length <= 2 * _FAN_IN:  # Slices of one or two numbers would be too many for one kernel.
        return length // (_FAN_IN // 2)
    return length // _FAN_IN


def product_size(eqn: JaxprEqn) -> int:
    """The number of multiplications in a dot_general."""
    (summed_axes, _), _ = eqn.params["dimension_numbers"]
    terms = math.prod(shape_of(eqn.invars[0])[axis] for axis in summed_axes)
    return size_of(eqn.outvars[0]) * terms


def is_small_product(eqn: JaxprEqn) -> bool:
    """Whether it has few terms, or gives a number or the matrix of a small system."""
    (out,) = eqn.outvars
    is_system = shape_of(out) in [(n, n) for n in range(_SMALL_SYSTEM + 1)]
    is_long_vector = len(shape_of(out)) == 1 and size_of(out) >= _LONG_VECTOR
    has_few_terms = product_size(eqn) <= _SMALL_PRODUCT and not is_long_vector
    return has_few_terms or size_of(out) == 1 or is_system


def multiply_and_fold(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    """A dot_general as a product and a sum, which can fuse with their neighbours."""
    terms, summed_axes = terms_of_product(eqn, left, right)
    return fold(terms, summed_axes, jnp.add)  # For flags, + is `or`.


def terms_of_product(eqn: JaxprEqn, left: Array, right: Array) -> tuple[Array, range]:
    """The terms of a dot_general, and the axes over which to sum them."""
    summed_axes, batch_axes = eqn.params["dimension_numbers"]
    (out,) = eqn.outvars
    summed_shape = [left.shape[axis] for axis in summed_axes[0]]
    # The terms' axes are the summed ones, the batch's, the left factor's own, and the right factor's own.
    next_place = len(summed_axes[0]) + len(batch_axes[0])
    factors = []
    for side, x in enumerate((left, right)):
        shared = [*summed_axes[side], *batch_axes[side]]
        own = [axis for axis in range(x.ndim) if axis not in shared]
        places = [*range(len(shared)), *range(next_place, next_place + len(own))]
        next_place += len(own)
        x = jnp.transpose(x.astype(dtype_of(out)), shared + own)
        factors.append(lax.broadcast_in_dim(x, (*summed_shape, *shape_of(out)), places))
    return factors[0] * factors[1], range(len(summed_shape))  # For flags, * is `and`.


def is_small_solve(eqn: JaxprEqn) -> bool:
    """Whether this is a Cholesky factorisation or a triangular solve, with one small matrix."""
    if eqn.primitive.name not in ("cholesky", "triangular_solve"):
        return False
    shape = shape_of(eqn.invars[0])
    return len(shape) == 2 and 0 < shape[0] <= _SMALL_SYSTEM


def small_solve(eqn: JaxprEqn, matrix: Array, *right: Array) -> Array:
    """The result of an operation for which `is_small_solve` holds."""
    if eqn.primitive.name == "cholesky":
        return _cholesky(matrix)
    return _substitute(matrix, *right, **eqn.params)


def _cholesky(matrix: Array) -> Array:
    """As LAPACK's: it reads the lower triangle, and is all NaN unless the matrix is positive definite."""
    columns: list[Array] = []
    for k in range(len(matrix)):
        column = matrix[:, k] - sum(done * done[k] for done in columns)
        pivot = jnp.where(column[k] > 0, column[k], np.nan)
        is_in_triangle = np.arange(len(matrix)) >= k
        column = jnp.where(is_in_triangle, column / jnp.sqrt(pivot), 0)
        columns.append(lax.optimization_barrier(column))
    has_failed = jnp.isnan(columns[-1][-1])
    return jnp.where(has_failed, np.nan, jnp.stack(columns, 1))


def _substitute(
    matrix: Array, right: Array, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: bool
) -> Array:
    """`lax.linalg.triangular_solve`. Each case is first turned into `matrix @ x = right`."""
    if transpose_a == left_side:
        matrix, lower = matrix.T, not lower
    if not left_side:
        right = right.T
    order = range(len(matrix)) if lower else reversed(range(len(matrix)))
    rows: dict[int, Array] = {}
    for k in order:
        row = right[k] - sum(matrix[k, j] * known for j, known in rows.items())
        if not unit_diagonal:
            row = row / matrix[k, k]
        rows[k] = lax.optimization_barrier(row)
    return jnp.stack([rows[k] for k in sorted(rows)], axis=0 if left_side else 1)
