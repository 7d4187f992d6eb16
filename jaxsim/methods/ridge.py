"""A gradient estimate from a bounded number of directional slopes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from jaxsim.parts.base import Number


class Slopes(NamedTuple):
    """Unit rows V and the slopes y along them. A row of zeros is an empty place."""

    rows: Array
    slopes: Array
    gram: Array

    @classmethod
    def of(cls, rows: Array, slopes: Array, capacity: int) -> "Slopes":
        rows, slopes = jnp.pad(rows, ((0, capacity - len(rows)), (0, 0))), jnp.pad(slopes, (0, capacity - len(rows)))
        return cls(rows, slopes, rows @ rows.T)

    @classmethod
    def empty(cls, x: Array, capacity: int) -> "Slopes":
        return cls(*(jnp.zeros(shape, x.dtype) for shape in ((capacity, x.size), capacity, (capacity, capacity))))

    def put(self, place: Array, row: Array, slope: Array) -> "Slopes":
        """With a new row. At place −1 it is left out."""
        is_here = jnp.arange(len(self.rows)) == place
        rows = jnp.where(is_here[:, None], row[None], self.rows)
        overlaps = rows @ row
        gram = jnp.where(is_here[:, None], overlaps[None], jnp.where(is_here[None], overlaps[:, None], self.gram))
        return Slopes(rows, jnp.where(is_here, slope, self.slopes), gram)

    def fit(self, ridge: Number) -> Array:
        """ĝ = Vᵀ(VVᵀ + λI)⁻¹y. λ is kept above the rounding error of VVᵀ, so dependent rows cannot break it."""
        size, dtype = len(self.gram), self.gram.dtype
        ridge = jnp.maximum(ridge, 100 * size * jnp.finfo(dtype).eps).astype(dtype)
        return cho_solve(cho_factor(self.gram + ridge * jnp.eye(size, dtype=dtype)), self.slopes) @ self.rows
