"""Bounds and scales, as a smooth map from the method's unbounded coordinates to the user's.

Clipping probes would bias the answer beside a bound. Instead the space is folded: a coordinate that passes a bound
is mirrored back, and within a margin the fold is a parabola. An optimum on a bound is then an ordinary smooth
minimum, and every point lies inside. Away from the margins the map only scales. The idea is from Hansen's CMA-ES.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import Bounds


@dataclasses.dataclass(frozen=True)
class Box:
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x0: np.ndarray, bounds: Any, scale: Any, *, fit_scale: bool) -> "Box":
        """With `fit_scale`, the default scale is 1, or 1% of a larger start, and at most half the bounds' width."""
        low, high = limits(bounds, x0.size)
        if (outside := np.flatnonzero((x0 < low) | (x0 > high))).size:
            i = outside[0]
            raise ValueError(f"x0[{i}] = {x0[i]} is outside its bounds, {low[i]} to {high[i]}.")
        if scale is None:
            width = np.where(high > low, high - low, np.inf)
            fitted = np.minimum(np.maximum(np.minimum(np.abs(x0), width) / 100, 1), width / 2)
            scale = fitted if fit_scale else 1
        scale = np.ravel(np.asarray(scale, float))
        if scale.size not in (1, x0.size) or not np.all(np.isfinite(scale) & (scale > 0)):
            raise ValueError(f"scale must be one positive number or {x0.size}, but it is {scale}.")
        return cls(low, high, np.broadcast_to(scale, x0.shape))

    @property
    def _margin(self) -> np.ndarray:
        """Wide enough that the fold bends the objective no more than it bends by itself, so tuned steps stay stable."""
        return np.where(self.high > self.low, np.minimum((self.high - self.low) / 4, self.scale), 1)

    def inside(self, z: Array) -> Array:
        """The user's point, for one point of the method's or for rows of them."""
        low, high, margin, scale = (
            np.broadcast_to(a, z.shape) for a in (self.low, self.high, self._margin, self.scale)
        )
        x = z * scale
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        if not (has_low | has_high).any():
            return x
        left, right = np.where(has_low, low - margin, 0), np.where(has_high, high + margin, 0)
        period = np.where(has_low & has_high, 2 * (right - left), 1)
        x = jnp.where(has_low & has_high & ((x < left) | (x > right)), left + (x - left) % period, x)
        x = jnp.where(has_low & (x < left), 2 * left - x, jnp.where(has_high & (x > right), 2 * right - x, x))
        near_low, near_high = low + (x - left) ** 2 / (4 * margin), high - (x - right) ** 2 / (4 * margin)
        return jnp.clip(jnp.where(x < low + margin, near_low, jnp.where(x > high - margin, near_high, x)), low, high)

    def outside(self, x: np.ndarray) -> np.ndarray:
        """The method's point for a start. On a bound the fold is flat, so such a start moves in by margin/1000."""
        margin = self._margin
        from_low, from_high = (
            2 * np.sqrt(margin * np.maximum(gap, margin / 1e3)) - margin for gap in (x - self.low, self.high - x)
        )
        with np.errstate(invalid="ignore"):
            x = np.where(
                x < self.low + margin, self.low + from_low, np.where(x > self.high - margin, self.high - from_high, x)
            )
        return x / self.scale


def limits(bounds: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        if isinstance(bounds, Bounds):
            pairs = np.stack(np.broadcast_arrays(np.ravel(bounds.lb), np.ravel(bounds.ub)), 1).astype(object)
        else:
            pairs = np.array((None, None) if bounds is None else bounds, object)
        low, high = np.broadcast_to(pairs, (size, 2)).T
        low, high = (
            np.array([end if v is None else v for v in side], float) for side, end in ((low, -np.inf), (high, np.inf))
        )
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a scipy Bounds, or (low, high) for each of the {size} coordinates.") from None
    if not np.all(low <= high):
        raise ValueError(f"Each lower bound must be at most its upper bound, but they are {low} and {high}.")
    return low, high
