"""A learned frame for probing: a linear map from unit directions to offsets, and the order of the directions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.geometry import unit
from jaxsim.parts import streams
from jaxsim.parts.base import Number

FULL_UP_TO = 200
"""Above this dimension the map is diagonal, so that time and memory stay linear in d."""


class Frame(NamedTuple):
    matrix: Array
    """The offset of each axis as a row, or the diagonal."""
    scale: Array
    """A factor of the matrix, kept apart until the next step so that scaling need not touch every entry."""
    direction: Array
    offset: Array
    """The direction, mapped."""
    path: Array
    """A fading sum of the recent steps, before mapping. It points along a valley."""

    @classmethod
    def round(cls, radius: Number, key: Array, x: Array) -> "Frame":
        matrix = radius * (jnp.eye(x.size, dtype=x.dtype) if x.size <= FULL_UP_TO else jnp.ones_like(x))
        direction = unit(streams.signs(key, x.shape, x.dtype))
        return cls(matrix, jnp.ones((), x.dtype), direction, radius * direction, jnp.zeros_like(x))

    def scaled(self, factor: Array) -> "Frame":
        return Frame(self.matrix, self.scale * factor, self.direction, self.offset * factor, self.path / factor)

    def stepped(self, step: Array, stretch: Array) -> "Frame":
        """After a step of so many offsets, with the current direction's offset lengthened by `stretch`."""
        u = self.direction
        change = jnp.outer(u, self.offset) if self.matrix.ndim == 2 else self.offset * u
        path = self.path * (1 - 1 / (u.size + 2)) + step * u
        matrix = self.scale * self.matrix + (stretch - 1) * change
        return Frame(matrix, jnp.ones_like(self.scale), u, self.offset, path + (1 / stretch - 1) * (path @ u) * u)

    def turned(self, key: Array, round_number: Array, spread: Array) -> "Frame":
        """With the next direction. One in six follows the path. Of the others, three in four take the frame's axes
        in turn, which learns scales in one sweep, and the fourth is a random ±1 vector, which learns rotations.
        With `spread`, all of them are."""
        d, dtype = self.path.size, self.path.dtype
        other = round_number - round_number // 6
        axis = (jnp.arange(d) == (other - other // 4) % d).astype(dtype)
        u = jnp.where((other % 4 == 0) | spread, streams.signs(key, (d,), dtype) / d**0.5, axis)
        u = jnp.where((round_number % 6 == 0) & (self.path @ self.path > 0), unit(self.path), u)
        offset = u @ self.matrix if self.matrix.ndim == 2 else u * self.matrix
        return self._replace(direction=u, offset=self.scale * offset)
