"""The posterior rule."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.geometry import NO_CURVATURE, line_minimum
from jaxsim.methods.rays.causal import CausalRay, Survey
from jaxsim.methods.rays.probing import difference, differences, probe_offset, random_directions, star
from jaxsim.methods.rays.ridge import Slopes
from jaxsim.parts.base import Number, static
from jaxsim.parts.directions import has_isotropic_covariance

_NO_RIDGE = 0.0
"""The posterior takes its measurements to be exact."""


class Belief(NamedTuple):
    """What `PosteriorRay` remembers."""

    gradient: Array
    """The posterior mean."""
    curvature: Array
    anchor: Array
    """The point that the probes start from."""
    loss: Array
    """The value there."""
    slopes: Slopes | None
    """Those measured so far from the anchor, if they are taken in turn."""


class PosteriorRay(CausalRay):
    """The move that is best on average, given M fresh slopes along directions of its own.

        s = (−μ)₊ / κ

    μ and κ are the posterior means of the slope and the curvature along the offered direction u. Under an isotropic
    Gaussian prior on g, μ = uᵀPg, where P projects on the span of the M probes. That holds for any u, and it keeps
    M/d of the ray oracle's progress. What it measured at earlier points is dropped, so persistence does not help it.

    Args:
        measurements: M, the number of forward differences before each move.
        curvature: κ. By default it is the mean of one second difference a move, which costs two more evaluations and
            estimates tr H/d. While that is not positive, the run stays put and `no_curvature` counts the move.
            It must be given if the directions may favour some axes, since their mean curvature is then another.
        sequential: Whether to take one difference for each offered direction, and update the belief in turn. It then
            lets the directions pass until it has all M, so it moves at every M-th step.
        delta: The length of the probes. The default suits exact values; under noise, give one.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the posterior rule and the information barrier of chemokinetic optimization; see docs/rays.md.

    Example:
        >>> import jaxsim as js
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
        """The number of steps from one move to the next."""
        return self.measurements if self.sequential else 1

    def remember(self, x: Array, key: Array) -> Belief:
        if self.curvature is None:
            self._require_isotropic_directions(x)
        zero = jnp.zeros((), x.dtype)
        slopes = Slopes.empty(x, self.measurements) if self.sequential else None
        gradient = jnp.zeros_like(x)
        curvature = zero if self.curvature is None else zero + self.curvature
        return Belief(gradient, curvature, anchor=x, loss=zero, slopes=slopes)

    def surveys(self) -> list[Survey]:
        def begins_period(n: Array) -> Array:
            return (n - 1) % self._period == 0

        once_a_period = begins_period if self.sequential else None
        surveys = [Survey(self.probes, self.learn, once_a_period)]
        if self.curvature is None:
            surveys.append(Survey(self._mirrored_probes, self._learn_curvature, once_a_period))
        if self.sequential:
            surveys.append(Survey(self._next_probe, self._learn_next_slope))
        return surveys

    def probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        if self.sequential:
            return x[None]
        return star(x, random_directions(key, x, self.measurements), self.delta)

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        belief = belief._replace(anchor=points[0], loss=values[0])
        if self.sequential:
            return belief._replace(slopes=Slopes.empty(points[0], self.measurements))
        slopes = Slopes.of(*differences(points, values), self.measurements)
        return belief._replace(gradient=slopes.fit(_NO_RIDGE))

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        has_all_slopes = n % self._period == 0
        length, _ = line_minimum(direction @ belief.gradient, belief.curvature)
        return jnp.where(has_all_slopes, length, 0)

    def events(self, belief: Belief) -> dict[str, Array]:
        return {"no_curvature": belief.curvature <= 0}

    def _next_probe(self, belief: Belief, x: Array, key: Array, n: Array) -> list[Array]:
        return [x + probe_offset(self.delta, key, x)]

    def _learn_next_slope(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        assert belief.slopes is not None
        row, slope = difference(belief.anchor, belief.loss, points[0], values[0])
        place = (n - 1) % self._period
        slopes = belief.slopes.put(place, row, slope)
        return belief._replace(slopes=slopes, gradient=slopes.fit(_NO_RIDGE))

    def _mirrored_probes(self, belief: Belief, x: Array, key: Array, n: Array) -> list[Array]:
        offset = probe_offset(self.delta, key, x)
        return [x + offset, x - offset]

    def _learn_curvature(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        second_difference = values.sum() - 2 * belief.loss
        measured = second_difference / jnp.sum((points[0] - belief.anchor) ** 2)
        count = ((n - 1) // self._period + 1).astype(values.dtype)
        running_mean = belief.curvature + (measured - belief.curvature) / count
        return belief._replace(curvature=running_mean)

    def _require_isotropic_directions(self, x: Array) -> None:
        """In one dimension every direction has the same curvature."""
        if x.size > 1 and not has_isotropic_covariance(self.directions):
            raise ValueError(
                "PosteriorRay: it measures the mean curvature over all directions alike, which may be far from that "
                f"along those of {type(self.directions).__name__}. Give curvature."
            )

    def check(self) -> None:
        self.require_count("measurements")
        if self.curvature is not None:
            self.require_positive("curvature")
        if self.delta is not None:
            self.require_positive("delta")
