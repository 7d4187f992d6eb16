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
_FAN_IN = 8  # XLA fuses a value into at most 15 uses.
_SMALL_PRODUCT = 1_024
_SMALL_SYSTEM = 8


def fold(x: Array, axes: Sequence[int], combine: Callable[[Array, Array], Array]) -> Array:
    """A reduction as a tree of slices."""
    for axis in sorted(axes, reverse=True):
        leftovers = []
        while (length := x.shape[axis]) > 1:
            size = max(length // _FAN_IN, 1) if length > 2 * _FAN_IN or length <= _FAN_IN else length // 4
            whole = length - length % size
            if whole < length:
                leftovers.append(fold(lax.slice_in_dim(x, whole, length, axis=axis), [axis], combine))
            pieces = [lax.slice_in_dim(x, start, start + size, axis=axis) for start in range(0, whole, size)]
            while len(pieces) > 1:
                pieces = [functools.reduce(combine, pieces[i : i + 2]) for i in range(0, len(pieces), 2)]
            x = lax.optimization_barrier(pieces[0]) if size > 1 else pieces[0]
        x = functools.reduce(combine, leftovers, lax.squeeze(x, [axis]))
    return x


def is_finite(x: Array) -> Array:
    """Whether all of x is. Summing zeros and NaNs is cheaper than gathering flags."""
    if x.size > 1 and jnp.issubdtype(x.dtype, np.floating):
        return jnp.isfinite(fold(x * 0, range(x.ndim), lax.add))
    return fold(jnp.isfinite(x), range(x.ndim), lax.bitwise_and)


def product_size(eqn: JaxprEqn) -> int:
    """The number of multiplications in a dot_general."""
    contracted = eqn.params["dimension_numbers"][0][0]
    return math.prod(shape_of(eqn.outvars[0])) * math.prod(shape_of(eqn.invars[0])[axis] for axis in contracted)


def is_small_product(eqn: JaxprEqn) -> bool:
    """Whether it has few terms, or gives a number or the matrix of a small system."""
    is_system = shape_of(eqn.outvars[0]) in [(n, n) for n in range(_SMALL_SYSTEM + 1)]
    return product_size(eqn) <= _SMALL_PRODUCT or size_of(eqn.outvars[0]) == 1 or is_system


def multiply_and_fold(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    """A dot_general as a product and a sum, which can fuse with their neighbours."""
    (left_axes, right_axes), (batch_axes, _) = eqn.params["dimension_numbers"]
    if len(left_axes) == 1 and not batch_axes and 0 < left.shape[left_axes[0]] <= _FAN_IN:
        dtype = dtype_of(eqn.outvars[0])
        return _sum_of_outer_products(left.astype(dtype), left_axes[0], right.astype(dtype), right_axes[0])
    terms, summed_axes = terms_of_product(eqn, left, right)
    return fold(terms, summed_axes, jnp.add)  # For flags, + is `or`.


def _sum_of_outer_products(left: Array, left_axis: int, right: Array, right_axis: int) -> Array:
    """A product over a short axis. It needs no transpose, which XLA would store."""
    terms = []
    for index in range(left.shape[left_axis]):
        column = lax.index_in_dim(left, index, left_axis, keepdims=False)
        row = lax.index_in_dim(right, index, right_axis, keepdims=False)
        shape = column.shape + row.shape
        column = lax.broadcast_in_dim(column, shape, range(column.ndim))
        terms.append(column * jnp.broadcast_to(row, shape))
    return functools.reduce(jnp.add, terms)


def terms_of_product(eqn: JaxprEqn, left: Array, right: Array) -> tuple[Array, range]:
    """The terms of a dot_general, and the axes over which to sum them."""
    contracted, batch = eqn.params["dimension_numbers"]
    out = eqn.outvars[0].aval
    summed = [left.shape[axis] for axis in contracted[0]]
    position, factors = len(summed) + len(batch[0]), []
    for side, x in enumerate((left, right)):
        shared = [*contracted[side], *batch[side]]
        free = [axis for axis in range(x.ndim) if axis not in shared]
        places = [*range(len(shared)), *range(position, position + len(free))]
        position += len(free)
        x = jnp.transpose(x.astype(out.dtype), shared + free)  # type: ignore[attr-defined]
        factors.append(lax.broadcast_in_dim(x, (*summed, *out.shape), places))  # type: ignore[attr-defined]
    return factors[0] * factors[1], range(len(summed))  # For flags, * is `and`.


def is_small_solve(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name not in ("cholesky", "triangular_solve"):
        return False
    return len(shape := shape_of(eqn.invars[0])) == 2 and 0 < shape[0] <= _SMALL_SYSTEM


def small_solve(eqn: JaxprEqn, matrix: Array, *right: Array) -> Array:
    return _substitute(matrix, *right, **eqn.params) if right else _cholesky(matrix)


def _cholesky(matrix: Array) -> Array:
    """As LAPACK's: it reads the lower triangle, and is all NaN unless the matrix is positive definite."""
    columns: list[Array] = []
    for k in range(len(matrix)):
        column = matrix[:, k] - sum(done * done[k] for done in columns)
        pivot = jnp.where(column[k] > 0, column[k], np.nan)
        columns.append(lax.optimization_barrier(jnp.where(np.arange(len(matrix)) >= k, column / jnp.sqrt(pivot), 0)))
    return jnp.where(jnp.isnan(columns[-1][-1]), np.nan, jnp.stack(columns, 1))


def _substitute(
    matrix: Array, right: Array, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: bool
) -> Array:
    if transpose_a == left_side:
        matrix, lower = matrix.T, not lower
    right, rows = right if left_side else right.T, dict[int, Array]()
    for k in range(len(matrix))[:: 1 if lower else -1]:
        row = right[k] - sum(matrix[k, j] * known for j, known in rows.items())
        rows[k] = lax.optimization_barrier(row if unit_diagonal else row / matrix[k, k])
    return jnp.stack([rows[k] for k in sorted(rows)], 0 if left_side else 1)
