"""Where the default method probes: orthonormal directions, and a learned linear map from them to offsets."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts import streams

FULL_UP_TO = 200
"""Above this dimension the map is diagonal, so that time and memory are linear in d."""
_SWEEPS_PER_AXIS_SWEEP = 3
_LARGEST_WRITTEN_OUT = 2**15
"""In multiplications. See `_product`."""
_GOLDEN_SECTION = (5**0.5 - 1) / 2


class Frame(NamedTuple):
    """The map from a unit direction u to the offset √d·width·(u·shape)."""

    width: Array
    """The root mean square of an offset's coordinates."""
    shape: Array
    """A matrix, or its diagonal. The mean square of its columns' lengths is 1."""

    @classmethod
    def round(cls, width: Array, d: int) -> "Frame":
        """The frame that treats all directions alike."""
        shape = jnp.eye(d, dtype=width.dtype) if d <= FULL_UP_TO else jnp.ones(d, width.dtype)
        return cls(width, shape)

    @property
    def longest(self) -> Array:
        """For each coordinate, the furthest that any offset moves it."""
        lengths = jnp.linalg.norm(self.shape, axis=0) if self.shape.ndim == 2 else self.shape
        return self.width * len(self.shape) ** 0.5 * lengths

    def offsets(self, directions: Array) -> Array:
        mapped = _product(directions, self.shape) if self.shape.ndim == 2 else directions * self.shape
        return self.width * len(self.shape) ** 0.5 * mapped

    def stretched(self, directions: Array, logs: Array) -> "Frame":
        """With the offset of each of these orthonormal directions lengthened by the factor exp(log)."""
        if self.shape.ndim == 2:
            additions = jnp.expm1(logs)[:, None] * _product(directions, self.shape)
            shape = self.shape + _product(directions.T, additions)
        else:
            shape = self.shape * jnp.exp(logs @ directions**2)
        return self._with_shape(shape)

    def rescaled(self, logs: Array) -> "Frame":
        """With each coordinate of every offset lengthened by the factor exp(log)."""
        return self._with_shape(self.shape * jnp.exp(logs))

    def widened(self, factor: Array) -> "Frame":
        return Frame(factor * self.width, self.shape)

    def _with_shape(self, shape: Array) -> "Frame":
        """Its size goes into the width."""
        size = jnp.sqrt(jnp.sum(shape**2) / len(shape))
        return Frame(self.width * size, shape / size)


def _product(rows: Array, matrix: Array) -> Array:
    """A small product is written out, since a call to a library would split the compiled step into many kernels."""
    is_small = rows.size * matrix.shape[1] <= _LARGEST_WRITTEN_OUT
    return (rows[..., None] * matrix).sum(-2) if is_small else rows @ matrix


def directions(key: Array, n: Array, count: int, path: Array) -> Array:
    """`count` orthonormal rows for generation n. The generations of one sweep go through a whole basis.

    The first sweep, and every third, takes the frame's axes, which learns the coordinates' scales. The others take
    a random basis. Either is reflected so that its first row lies along the path, and every generation has that row.
    """
    d, dtype = path.size, path.dtype
    if count == 1 == d:
        return jnp.ones((1, 1), dtype)
    generations_per_sweep = math.ceil((d - 1) / (count - 1))
    sweep, place = divmod(n - 1, generations_per_sweep)
    others = 1 + _scattered(place * (count - 1) + jnp.arange(count - 1), d - 1)
    rows = jnp.append(0, others)[:, None]

    sign_key, shift_key = jax.random.split(jax.random.fold_in(key, sweep))
    shift = (jax.random.bits(shift_key, (), np.uint32) % d).astype(int)
    columns = (jnp.arange(d) + shift) % d
    axes = rows == columns
    # The rows of the Hartley transform are orthonormal for any d, and each costs O(d).
    angles = 2 * math.pi / d * (rows * columns % d).astype(dtype) + math.pi / 4
    waves = (2 / d) ** 0.5 * jnp.sin(angles) * streams.signs(sign_key, (d,), dtype)

    basis = jnp.where(sweep % _SWEEPS_PER_AXIS_SWEEP == 0, axes, waves)
    return _reflected(basis, jnp.where(sweep > 0, path, 0))


def _scattered(index: Array, size: int) -> Array:
    """A fixed permutation of range(size) that takes neighbours far apart, so that a generation samples the whole."""
    strides = range(round(size * _GOLDEN_SECTION), size + 2)
    stride = next(each for each in strides if math.gcd(each, size) == 1)
    return index % size * stride % size


def _reflected(basis: Array, target: Array) -> Array:
    """Householder's reflection, which keeps the rows orthonormal and puts the first along the target, if not zero."""
    length = jnp.linalg.norm(target)
    divisor = jnp.where(length > 0, length, 1)
    sign = jnp.where(basis[0] @ target < 0, -1, 1)  # So that the sum below does not cancel.
    normal = basis[0] + sign * target / divisor
    return basis - 2 * jnp.outer(basis @ normal, normal) / (normal @ normal)
