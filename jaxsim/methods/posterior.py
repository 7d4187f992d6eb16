"""The posterior rule."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.causal import CausalRay, Survey, differences, probe_distance, random_directions, star
from jaxsim.methods.geometry import NO_CURVATURE, line_minimum
from jaxsim.methods.ray import offered_direction
from jaxsim.methods.ridge import Slopes
from jaxsim.parts.base import Number, static


class Belief(NamedTuple):
    gradient: Array
    """The posterior mean."""
    curvature: Array
    anchor: Array
    loss: Array
    slopes: Slopes | None


class PosteriorRay(CausalRay):
    """s = (−μ)₊ / κ, with μ and κ the posterior means of the slope and the curvature along u.

    Before each move it takes `measurements` forward differences along random directions. Under an isotropic
    Gaussian prior, μ is then the slope of g's projection on their span. `curvature` is κ. If it is None, κ is the
    mean of one second difference per move, which costs two more evaluations; while that is not positive, the run
    stays put and `no_curvature` counts the move.

    With `sequential`, it takes one difference per offered direction and updates its belief in turn. It lets the
    directions pass until it has them all, so it moves at every `measurements`-th step.

    >>> result = js.simulate(js.PosteriorRay(measurements=2), lambda x: x @ x, [3.0, 4.0], runs=8, steps=200)
    >>> bool(abs(result["theta"]).max() < 1e-3)
    True
    """

    measurements: int = static()
    curvature: Number | None = None
    sequential: bool = static(default=False)
    delta: Number | None = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    @property
    def _period(self) -> int:
        return self.measurements if self.sequential else 1

    def remember(self, x: Array, key: Array) -> Belief:
        zero = jnp.zeros((), x.dtype)
        slopes = Slopes.empty(x, self.measurements) if self.sequential else None
        return Belief(jnp.zeros_like(x), zero if self.curvature is None else zero + self.curvature, x, zero, slopes)

    def surveys(self) -> list[Survey]:
        def begins(n: Array) -> Array:
            return (n - 1) % self._period == 0

        surveys = [Survey(self.probes, self.learn, begins if self.sequential else None)]
        if self.curvature is None:
            surveys.append(Survey(self._mirrored, self._learn_curvature, surveys[0].when))
        return surveys + [Survey(self._next_probe, self._learn_one)] * self.sequential

    def probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        return x[None] if self.sequential else star(x, random_directions(key, x, self.measurements), self.delta)

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        belief = belief._replace(anchor=points[0], loss=values[0])
        if self.sequential:
            return belief._replace(slopes=Slopes.empty(points[0], self.measurements))
        return belief._replace(gradient=Slopes.of(*differences(points, values), self.measurements).fit(0.0))

    def _next_probe(self, belief: Belief, x: Array, key: Array, n: Array) -> list[Array]:
        return [x + probe_distance(self.delta, x) * offered_direction(key, x)]

    def _learn_one(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        (row,), (slope,) = differences(jnp.stack([belief.anchor, points[0]]), jnp.stack([belief.loss, values[0]]))
        slopes = belief.slopes.put((n - 1) % self._period, row, slope)  # type: ignore[union-attr]
        return belief._replace(slopes=slopes, gradient=slopes.fit(0.0))

    def _mirrored(self, belief: Belief, x: Array, key: Array, n: Array) -> list[Array]:
        offset = probe_distance(self.delta, x) * offered_direction(key, x)
        return [x + offset, x - offset]

    def _learn_curvature(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        measured = (values.sum() - 2 * belief.loss) / jnp.sum((points[0] - belief.anchor) ** 2)
        count = ((n - 1) // self._period + 1).astype(values.dtype)
        return belief._replace(curvature=belief.curvature + (measured - belief.curvature) / count)

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        return jnp.where(n % self._period == 0, line_minimum(direction @ belief.gradient, belief.curvature)[0], 0)

    def events(self, belief: Belief) -> dict[str, Array]:
        return {"no_curvature": belief.curvature <= 0}

    def check(self) -> None:
        self.require_count("measurements")
        self.require_positive(*(name for name in ("curvature", "delta") if getattr(self, name) is not None))
