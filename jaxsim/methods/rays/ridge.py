"""A gradient estimate from a bounded number of directional slopes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from jaxsim.parts.base import Number

NOWHERE = -1
"""The place at which `Slopes.put` leaves a row out."""
_ROUNDING_MARGIN = 100
"""The least ridge, over the rounding error of VVᵀ."""


class Slopes(NamedTuple):
    """A table with a fixed number of places, each for a direction and the slope along it."""

    rows: Array
    """V, whose rows are unit vectors. A row of zeros is an empty place."""
    slopes: Array
    """y."""
    gram: Array
    """VVᵀ, kept so that a new row costs one product with V."""

    @classmethod
    def of(cls, rows: Array, slopes: Array, capacity: int) -> "Slopes":
        """These rows and slopes in the first of `capacity` places."""
        spare = capacity - len(rows)
        rows = jnp.pad(rows, ((0, spare), (0, 0)))
        slopes = jnp.pad(slopes, (0, spare))
        return cls(rows=rows, slopes=slopes, gram=rows @ rows.T)

    @classmethod
    def empty(cls, x: Array, capacity: int) -> "Slopes":
        """`capacity` empty places for rows like x."""
        return cls(
            rows=jnp.zeros((capacity, x.size), x.dtype),
            slopes=jnp.zeros(capacity, x.dtype),
            gram=jnp.zeros((capacity, capacity), x.dtype),
        )

    def put(self, place: Array, row: Array, slope: Array) -> "Slopes":
        """The table with this row and slope in place of whatever stood at `place`."""
        is_here = jnp.arange(len(self.rows)) == place
        rows = jnp.where(is_here[:, None], row[None], self.rows)
        overlaps = rows @ row
        gram = jnp.where(is_here[None], overlaps[:, None], self.gram)  # Its column,
        gram = jnp.where(is_here[:, None], overlaps[None], gram)  # and its row.
        return Slopes(rows=rows, slopes=jnp.where(is_here, slope, self.slopes), gram=gram)

    def fit(self, ridge: Number) -> Array:
        """ĝ = Vᵀ(VVᵀ + λI)⁻¹y. λ is `ridge`, but above the rounding of VVᵀ, so dependent rows cannot break it."""
        size, dtype = len(self.gram), self.gram.dtype
        least_ridge = _ROUNDING_MARGIN * size * jnp.finfo(dtype).eps
        ridge = jnp.maximum(ridge, least_ridge).astype(dtype)
        factor = cho_factor(self.gram + ridge * jnp.eye(size, dtype=dtype))
        weights = cho_solve(factor, self.slopes)
        return weights @ self.rows
