"""Probing inside a box.

Clipping a probe, or folding the space, makes a pair lopsided, and so biases the answer near a bound. Instead all the
offsets of a round are squeezed, coordinate by coordinate, until they fit. Pairs stay symmetric and lines stay
straight, so the slope that they measure vanishes at the same point. Probes that fit are left alone.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.parts.base import Number


@contextlib.contextmanager
def broadcasting() -> Iterator[None]:
    """Rows of points meet vectors by coordinate, whatever the user's JAX settings say of that."""
    with jax.numpy_rank_promotion("allow"):
        yield


class Fit(NamedTuple):
    """The probes go to `middle + squeeze * offset`."""

    middle: Array
    squeeze: Array


class Bounds(NamedTuple):
    """By coordinate. Either may be infinite."""

    low: Array
    high: Array

    @property
    def half_width(self) -> Array:
        """Halved first, since the whole width may overflow."""
        return self.high / 2 - self.low / 2

    def clip(self, x: Array) -> Array:
        return jnp.clip(x, self.low, self.high)

    def inset(self, margin: Number) -> "Bounds":
        """Narrower by the margin on each side, but never empty."""
        margin = jnp.minimum(margin, self.half_width)
        return Bounds(self.low + margin, self.high - margin)

    def fit(self, centre: Array, offsets: Array, least_squeeze: Number) -> Fit:
        """On a bound no offset fits. So the squeeze stops at `least_squeeze`, and the middle moves in instead."""
        extent = jnp.maximum(abs(offsets).max(0), jnp.finfo(centre.dtype).tiny)
        room = jnp.minimum(centre - self.low, self.high - centre)
        squeeze = jnp.clip(room / extent, least_squeeze, 1)
        squeeze = jnp.minimum(squeeze, self.half_width / extent)
        return Fit(middle=self.inset(squeeze * extent).clip(centre), squeeze=squeeze)
