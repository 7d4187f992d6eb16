"""A causal controller that plans a target with its probes, and steers to it with its moves."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.causal import CausalRay, Survey, differences, random_directions, star
from jaxsim.methods.geometry import orthonormal_rows
from jaxsim.parts.base import Number, static

_MEMORY = 0.7
"""The weight of the past in the running estimate of the curvature."""


class Belief(NamedTuple):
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
    """s = (uᵀ(target − θ))₊: the move that brings θ closest to a target, whatever earlier moves strayed.

    Every `interval` moves it measures the loss at the target and at `batch` probes around it, and shifts the
    target by −damping·ĝ/κ. The curvature κ starts from one second difference, and is then filtered from how far
    each shift's real change in loss fell short of its slope. It stops measuring after `surveys_at_most` surveys.
    The probes are taken at the target, not at θ; none uses an offered direction.

    T moves cover only 1 − exp(−T/2d) of the way, on average. Given a `horizon` of T moves, it aims that much further.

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
        return Belief(x, x, *jnp.zeros(4, x.dtype))

    def warm_up(self) -> list[Survey]:
        def points(belief: Belief, x: Array, key: Array, n: Array) -> Array:
            around = self.probes(belief, x, key, n)
            return jnp.concatenate([around, 2 * around[:1] - around[1:2]])

        def learn(belief: Belief, points: Array, values: Array, n: Array) -> Belief:
            curvature = (values[1] + values[-1] - 2 * values[0]) / jnp.sum((points[1] - points[0]) ** 2)
            return self._shift(belief, abs(curvature), 10 * (1 + jnp.linalg.norm(points[0])), points[:-1], values[:-1])

        return [Survey(points, learn)]

    def surveys(self) -> list[Survey]:
        def due(n: Array) -> Array:
            return (n % self.interval == 0) & (n // self.interval < self.surveys_at_most)

        return [Survey(self.probes, self.learn, due)]

    def probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        return star(belief.target, orthonormal_rows(random_directions(key, x, min(self.batch, x.size))), self.delta)

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        seen = 2 * (values[0] - belief.loss - belief.slope * belief.shift) / belief.shift**2
        seen = jnp.where(belief.shift > 0, jnp.maximum(seen, 0), belief.curvature)
        limit = jnp.where(belief.shift > 0, belief.shift * jnp.where(values[0] < belief.loss, 4, 1), jnp.inf)
        return self._shift(belief, _MEMORY * belief.curvature + (1 - _MEMORY) * seen, limit, points, values)

    def _shift(self, belief: Belief, curvature: Array, limit: Array, points: Array, values: Array) -> Belief:
        rows, slopes = differences(points, values)
        steepness = jnp.linalg.norm(slopes)
        shift = jnp.where(steepness > 0, jnp.minimum(self.damping * steepness / curvature, limit), 0)
        target = points[0] - jnp.where(steepness > 0, shift / steepness, 0) * (slopes @ rows)
        return Belief(belief.start, target, curvature, values[0], shift, -steepness)

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        covered = -jnp.expm1(-self.horizon / (2 * x.size))
        return direction @ (belief.start + (belief.target - belief.start) / covered - x)

    def check(self) -> None:
        self.require_count("batch")
        self.require_count("interval")
        self.require("surveys_at_most", lambda v: v >= 1, "at least 1")
        self.require("horizon", lambda v: v >= 1, "at least 1")
        self.require_positive("damping", *["delta"] * (self.delta is not None))
