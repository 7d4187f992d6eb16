"""Bounds and scales: how a method, which works on x/scale and knows of no bounds, is kept inside them.

Away from the bounds nothing is changed. Near one there are three ways, by what the method does with its points.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.adaptive.bounds import Bounds

_START_PER_SCALE, _WIDTH_PER_SCALE = 10, 4
_MARGIN = 1 / 8
"""In scales, or in quarters of the width if that is less."""
_SQUEEZE_ON_BOUND, _SQUEEZE_BEYOND = 0.2, 0.01
"""The share of their length that probes keep with the iterate on a bound, and a whole margin beyond it."""


def guessed_scale(x0: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """1, or a tenth of a larger start, and at most a quarter of the width. A power of 2, so scaling never rounds."""
    half_width = np.where(high > low, high / 2 - low / 2, np.inf)
    guess = np.minimum(np.maximum(abs(x0) / _START_PER_SCALE, 1), half_width / (_WIDTH_PER_SCALE / 2))
    return 2 ** np.round(np.log2(guess))


@dataclasses.dataclass(frozen=True)
class Box:
    """For a method that keeps to `bounds` by itself."""

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray

    @property
    def bounds(self) -> Bounds:
        """In the method's coordinates."""
        with np.errstate(over="ignore"):
            return Bounds(self.low / self.scale, self.high / self.scale)

    @property
    def is_open(self) -> bool:
        return not (np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def margin(self) -> np.ndarray:
        low, high = self.bounds
        return _MARGIN * np.where(high > low, np.minimum(high / 4 - low / 4, 1), 1)

    def start(self, x: np.ndarray) -> np.ndarray:
        """The method's iterate for the user's point."""
        return x / self.scale

    def answer(self, z: Array) -> Array:
        """The user's point for the method's iterate."""
        return jnp.clip(z * self.scale, self.low, self.high)

    def probes(self, points: Array, z: Array) -> Array:
        """The user's points for those that the method proposes from the iterate z."""
        return self.answer(points)

    def held(self, z: Array) -> Array:
        """The iterate after a step."""
        return z


class SqueezingBox(Box):
    """For a method that takes a slope from probes about its iterate, as SPSA does. They are squeezed to fit.

    The iterate may pass a bound by a margin, and the answer is then on the bound. The further it is pressed, the
    shorter are the probes across that bound, so that the steep slope there does not blur the other coordinates.
    """

    def probes(self, points: Array, z: Array) -> Array:
        centre = self.bounds.clip(z)
        depth = jnp.minimum(abs(z - centre) / self.margin, 1)
        least_squeeze = _SQUEEZE_ON_BOUND * (_SQUEEZE_BEYOND / _SQUEEZE_ON_BOUND) ** depth
        fit = self.bounds.fit(centre, points - z, least_squeeze)
        is_free = (fit.squeeze == 1) & (fit.middle == z)
        return self.answer(jnp.where(is_free, points, fit.middle + fit.squeeze * (points - z)))

    def held(self, z: Array) -> Array:
        low, high = self.bounds
        return jnp.where(jnp.isfinite(z), jnp.clip(z, low - self.margin, high + self.margin), z)


class FoldingBox(Box):
    """For a method that compares values across rounds, as a line search does, and so needs one fixed function.

    A coordinate that passes a bound is mirrored back, and within the margin the fold is a parabola. An optimum on
    a bound is then an ordinary smooth minimum. The idea is from Hansen's CMA-ES.
    """

    def start(self, x: np.ndarray) -> np.ndarray:
        """On a bound the fold is flat, so such a start moves in by a thousandth of the margin."""
        (low, high), margin, z = self.bounds, self.margin, x / self.scale

        def unfolded(gap: np.ndarray) -> np.ndarray:
            return 2 * np.sqrt(margin * np.clip(gap, margin / 1e3, margin)) - margin

        z_near_high = np.where(z > high - margin, high - unfolded(high - z), z)
        return np.where(z < low + margin, low + unfolded(z - low), z_near_high)

    def answer(self, z: Array) -> Array:
        return super().answer(fold(z, self.bounds, self.margin))


def fold(z: Any, bounds: Bounds, margin: np.ndarray) -> Array:
    """Any point, mirrored into the bounds. The mirrors stand a margin outside them."""
    low, high = bounds
    left, right = low - margin, high + margin
    mirrored_at_right = jnp.where(z > right, right - (z - right), z)
    z = jnp.where(z < left, left + (left - z), mirrored_at_right)
    # Only a point that is still outside goes round again: beside a very distant bound, the remainder would round.
    width = jnp.asarray(right) - left
    z = jnp.where((z < left) | (z > right), right - abs((z - left) % (2 * width) - width), z)
    z_near_high = jnp.where(z > high - margin, high - (z - right) ** 2 / (4 * margin), z)
    return jnp.where(z < low + margin, low + (z - left) ** 2 / (4 * margin), z_near_high)
