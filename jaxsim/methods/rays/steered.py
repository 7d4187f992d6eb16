"""A causal controller that plans a target with its probes, and steers to it with its moves."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.geometry import orthonormal_rows
from jaxsim.methods.rays.causal import CausalRay, Survey
from jaxsim.methods.rays.probing import differences, random_directions, star
from jaxsim.parts.base import Number, static
from jaxsim.parts.directions import has_isotropic_covariance
from jaxsim.parts.exploration import Independent

_MEMORY = 0.7
"""The weight of the past in the running estimate of the curvature."""
_FIRST_LIMIT = 10
"""The longest first shift, in units of 1 + ‖θ_0‖."""
_GROWTH = 4
"""A shift may be this many times the last if that lowered the loss. Otherwise it may be no longer."""


class Belief(NamedTuple):
    """What `SteeredRay` remembers."""

    start: Array
    target: Array
    curvature: Array
    loss: Array
    """At the target before its last shift."""
    shift: Array
    """The length of that shift."""
    slope: Array
    """The slope along it, where it began."""


class SteeredRay(CausalRay):
    """The move that brings θ closest to a target, while probes around the target shift it downhill.

        s = (uᵀ(target − θ))₊,    and at each survey    target ← target − damping·ĝ/κ

    ĝ is the gradient's part in the span of the survey's probes. The curvature κ starts from one second difference,
    and is then filtered from how far each shift's real change in loss fell short of its slope. Each move undoes some
    of the sideways drift of earlier ones. It plays by looser rules than the other controllers: none of its probes
    uses an offered direction, but they lie at the target, away from the run's path.

    Args:
        batch: The number of probes in a survey, which also measures the target. No more than d are taken.
        interval: The number of moves between surveys.
        surveys_at_most: The number of surveys after which it stops measuring.
        damping: The share of the way to the fitted parabola's minimum that the target is shifted.
        horizon: T, the number of moves that the run will make. They cover only 1 − exp(−T/2d) of the way on
            average, so it aims that much further. That law needs independent directions that favour no axis.
        delta: The length of the probes. The default suits exact values; under noise, give one.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: our own; see docs/rays.md.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.SteeredRay(), lambda x: 1e6 * x @ x, [3.0, 4.0], runs=8, steps=500)
        >>> bool(abs(result["theta"]).max() < 1e-3)
        True
    """

    batch: int = static(default=8)
    interval: int = 32
    surveys_at_most: Number = math.inf
    damping: Number = 0.8
    horizon: Number = math.inf
    delta: Number | None = None

    def remember(self, x: Array, key: Array) -> Belief:
        curvature, loss, shift, slope = jnp.zeros(4, x.dtype)
        return Belief(start=x, target=x, curvature=curvature, loss=loss, shift=shift, slope=slope)

    def warm_up(self) -> list[Survey]:
        return [Survey(self._first_probes, self._first_shift)]

    def surveys(self) -> list[Survey]:
        def is_due(n: Array) -> Array:
            ends_interval = n % self.interval == 0
            surveys_made = n // self.interval  # The warm-up is one of them.
            return ends_interval & (surveys_made < self.surveys_at_most)

        return [Survey(self.probes, self.learn, when=is_due)]

    def probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        rows = orthonormal_rows(random_directions(key, x, min(self.batch, x.size)))
        return star(belief.target, rows, self.delta)

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        seen = _curvature_along_shift(belief, values[0])
        limit = _next_limit(belief, values[0])
        curvature = _MEMORY * belief.curvature + (1 - _MEMORY) * seen
        return self._shift(belief, curvature, limit, points, values)

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        share_covered = -jnp.expm1(-self.horizon / (2 * x.size))
        aim = belief.start + (belief.target - belief.start) / share_covered
        return direction @ (aim - x)

    def _first_probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        """A survey's points, and last the mirror image of its first probe, for a second difference."""
        points = self.probes(belief, x, key, n)
        mirrored = 2 * points[:1] - points[1:2]
        return jnp.concatenate([points, mirrored])

    def _first_shift(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        second_difference = values[1] + values[-1] - 2 * values[0]
        curvature = abs(second_difference / jnp.sum((points[1] - points[0]) ** 2))
        limit = _FIRST_LIMIT * (1 + jnp.linalg.norm(points[0]))
        return self._shift(belief, curvature, limit, points[:-1], values[:-1])

    def _shift(self, belief: Belief, curvature: Array, limit: Array, points: Array, values: Array) -> Belief:
        """The belief with its target, which is the first point, shifted downhill by at most `limit`."""
        rows, slopes = differences(points, values)
        steepness = jnp.linalg.norm(slopes)  # ‖ĝ‖, as the rows are orthonormal.
        has_slope = steepness > 0
        wanted = self.damping * steepness / curvature
        shift = jnp.where(has_slope, jnp.minimum(wanted, limit), 0)
        step_size = jnp.where(has_slope, shift / steepness, 0)
        target = points[0] - step_size * (slopes @ rows)
        return Belief(belief.start, target, curvature, loss=values[0], shift=shift, slope=-steepness)

    def check(self) -> None:
        self.require_count("batch")
        self.require_count("interval")
        self.require("surveys_at_most", lambda v: v >= 1, "at least 1")
        self.require("horizon", lambda v: v >= 1, "at least 1")
        self.require_positive("damping")
        if self.delta is not None:
            self.require_positive("delta")
        knows_coverage = isinstance(self.directions, Independent) and has_isotropic_covariance(self.directions)
        if np.isfinite(self.horizon).any() and not knows_coverage:
            raise ValueError(
                "SteeredRay: how far a horizon's moves get is known only for independent directions that favour no "
                f"axis, not for {type(self.directions).__name__}. Leave horizon out."
            )


def _curvature_along_shift(belief: Belief, loss: Array) -> Array:
    """From how far the new loss at the target fell short of what its slope promised. With no shift, the old one."""
    shortfall = loss - belief.loss - belief.slope * belief.shift
    curvature = 2 * shortfall / belief.shift**2
    has_shifted = belief.shift > 0
    return jnp.where(has_shifted, jnp.maximum(curvature, 0), belief.curvature)


def _next_limit(belief: Belief, loss: Array) -> Array:
    """The longest that the next shift may be."""
    has_shifted = belief.shift > 0
    has_fallen = loss < belief.loss
    growth = jnp.where(has_fallen, _GROWTH, 1)
    return jnp.where(has_shifted, belief.shift * growth, jnp.inf)
