"""The operational ray method."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.causal import CausalRay, Survey, differences, random_directions, star
from jaxsim.methods.ridge import Slopes
from jaxsim.parts.base import Number, static
from jaxsim.parts.schedules import Schedule, check_schedule, value_at

_ADAPTATION = 0.5
_AGREEMENT = 0.3
"""The gain rises while the real change in loss is more than this share of the predicted one."""


class Belief(NamedTuple):
    slopes: Slopes
    gradient: Array
    anchor: Array
    """Where the loss was last measured."""
    loss: Array
    gain: Array
    rows_seen: Array


class OperationalRay(CausalRay):
    """s = a·(−uᵀĝ)₊, with ĝ = Vᵀ(VVᵀ + λI)⁻¹y fitted to past loss values alone.

    The warm-up takes `warm_up_probes` forward differences of length `delta` in parallel. After every `interval`
    moves the loss is measured once, the net displacement becomes a further row of V, and ĝ is fitted again. The
    newest `memory` rows are kept. By default there are min(d, 64) probes, and as many rows.

    `gain` is a: a number or a schedule. By default it starts where the first interval would cover a tenth of
    1 + ‖θ_0‖, and then follows the ratio of the real to the predicted change in loss, so no scale matters.

    >>> result = js.simulate(js.OperationalRay(), lambda x: 1e6 * x @ x, [3.0, 4.0], runs=8, steps=2_000)
    >>> bool(abs(result["theta"]).max() < 1e-3)
    True
    """

    warm_up_probes: int | None = static(default=None)
    interval: int = 2
    memory: int | None = static(default=None)
    gain: Schedule | None = None
    ridge: Number = 0.1
    delta: Number | None = None

    def _sizes(self, x: Array) -> tuple[int, int]:
        probes = self.warm_up_probes or min(x.size, self.memory or 64)
        return probes, self.memory or probes

    def remember(self, x: Array, key: Array) -> Belief:
        zero = jnp.zeros((), x.dtype)
        return Belief(Slopes.empty(x, self._sizes(x)[1]), jnp.zeros_like(x), x, zero, zero, jnp.int32(0))

    def warm_up(self) -> list[Survey]:
        def points(belief: Belief, x: Array, key: Array, n: Array) -> Array:
            return star(x, random_directions(key, x, self._sizes(x)[0]), self.delta)

        return [Survey(points, self._first_fit)]

    def surveys(self) -> list[Survey]:
        return [Survey(self.probes, self.learn, lambda n: (n > 1) & ((n - 1) % self.interval == 0))]

    def _first_fit(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        x = points[0]
        probes, capacity = self._sizes(x)
        slopes = Slopes.of(*differences(points, values), capacity)
        gradient = slopes.fit(self.ridge)
        drift = jnp.asarray(self.interval / (2 * x.size), x.dtype)  # Of an interval, in units of a·ĝ.
        reach = jnp.linalg.norm(gradient) * jnp.sqrt(drift + drift**2)
        gain = jnp.where(reach > 0, 0.1 * (1 + jnp.linalg.norm(x)) / reach, 0)
        return Belief(slopes, gradient, x, values[0], gain, jnp.int32(probes % capacity))

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        x, loss, place = points[0], values[0], belief.rows_seen
        (row,), (slope,) = differences(jnp.stack([belief.anchor, x]), jnp.stack([belief.loss, loss]))
        moved = row @ row > 0
        slopes = belief.slopes.put(jnp.where(moved, place, -1), row, slope)
        predicted = belief.gradient @ row
        agreement = jnp.where(predicted < 0, jnp.clip(slope / predicted, -1, 1), _AGREEMENT)
        gain = belief.gain * jnp.exp(_ADAPTATION * (agreement - _AGREEMENT))
        return Belief(slopes, slopes.fit(self.ridge), x, loss, gain, (place + moved) % len(slopes.rows))

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        gain = belief.gain if self.gain is None else value_at(self.gain, n, x.dtype)
        return gain * -(direction @ belief.gradient)

    def check(self) -> None:
        self.require_count("interval")
        self.require("ridge", lambda v: np.isfinite(v) & (v >= 0), "at least 0")
        if self.warm_up_probes is not None:
            self.require_count("warm_up_probes")
        if self.memory is not None:
            self.require_count("memory", self.warm_up_probes or 1)
        if self.gain is not None:
            check_schedule(self, "gain")
        if self.delta is not None:
            self.require_positive("delta")
