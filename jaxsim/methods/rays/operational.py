"""The operational ray method."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.rays.causal import CausalRay, Survey
from jaxsim.methods.rays.probing import difference, differences, random_directions, star
from jaxsim.methods.rays.ridge import NOWHERE, Slopes
from jaxsim.parts.base import Number, static
from jaxsim.parts.schedules import Schedule, check_schedule, value_at

_MOST_DEFAULT_PROBES = 64
_FIRST_REACH = 0.1
"""How far the default gain's first interval goes, as a share of 1 + ‖θ_0‖."""
_AGREEMENT = 0.3
"""The gain rises while the real change in loss is more than this share of the predicted one."""
_ADAPTATION = 0.5
"""The change in the gain's logarithm, for each unit by which that share is passed."""


class Belief(NamedTuple):
    """What `OperationalRay` remembers."""

    slopes: Slopes
    gradient: Array
    """ĝ."""
    anchor: Array
    """Where the loss was last measured."""
    loss: Array
    """The value there."""
    gain: Array
    """The default gain."""
    rows_seen: Array
    """Modulo the number of places, so it is the place of the next row."""


class OperationalRay(CausalRay):
    """The α-ray, with a gradient that is fitted to past loss values alone.

        s = a·(−uᵀĝ)₊,    ĝ = Vᵀ(VVᵀ + λI)⁻¹y

    The rows of V are unit directions, and y holds the slopes that were measured along them. A warm-up fills them
    with forward differences, taken in parallel. After that it takes no probes: at intervals it measures the loss where
    it stands, adds the row Δθ/‖Δθ‖ with the slope ΔL/‖Δθ‖ since it last measured, and fits again.

    Args:
        warm_up_probes: The number of forward differences. By default d, but at most `memory`, or else 64.
        interval: The number of moves between measurements.
        memory: How many of the newest rows are kept. By default, as many as the warm-up gives.
        gain: a, as a number or a schedule. By default it starts where an interval of independent directions would
            cover a tenth of 1 + ‖θ_0‖. It then follows the ratio of the real to the predicted change in loss, so
            no scale matters.
        ridge: λ.
        delta: The length of the warm-up's probes. The default suits exact values; under noise, give one.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the operational method of chemokinetic optimization; see docs/rays.md. The default gain is our own.

    Example:
        >>> import jaxsim as js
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

    def remember(self, x: Array, key: Array) -> Belief:
        zero = jnp.zeros((), x.dtype)
        slopes = Slopes.empty(x, self._capacity(x))
        return Belief(slopes, gradient=jnp.zeros_like(x), anchor=x, loss=zero, gain=zero, rows_seen=jnp.int32(0))

    def warm_up(self) -> list[Survey]:
        return [Survey(self._first_probes, self._first_fit)]

    def surveys(self) -> list[Survey]:
        def ends_interval(n: Array) -> Array:
            return (n > 1) & ((n - 1) % self.interval == 0)

        return [Survey(self.probes, self.learn, when=ends_interval)]

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        x, loss, place = points[0], values[0], belief.rows_seen
        row, slope = difference(belief.anchor, belief.loss, x, loss)
        has_moved = row @ row > 0
        slopes = belief.slopes.put(jnp.where(has_moved, place, NOWHERE), row, slope)
        gain = _adapted(belief.gain, slope, predicted=belief.gradient @ row)
        gradient = slopes.fit(self.ridge)
        next_place = (place + has_moved) % len(slopes.rows)
        return Belief(slopes, gradient, anchor=x, loss=loss, gain=gain, rows_seen=next_place)

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        gain = belief.gain if self.gain is None else value_at(self.gain, n, x.dtype)
        return gain * -(direction @ belief.gradient)

    def _probe_count(self, x: Array) -> int:
        if self.warm_up_probes is not None:
            return self.warm_up_probes
        return min(x.size, self.memory or _MOST_DEFAULT_PROBES)

    def _capacity(self, x: Array) -> int:
        return self.memory or self._probe_count(x)

    def _first_probes(self, belief: Belief, x: Array, key: Array, n: Array) -> Array:
        return star(x, random_directions(key, x, self._probe_count(x)), self.delta)

    def _first_fit(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        x = points[0]
        capacity = self._capacity(x)
        slopes = Slopes.of(*differences(points, values), capacity)
        gradient = slopes.fit(self.ridge)
        gain = self._first_gain(x, gradient)
        loss, next_place = values[0], self._probe_count(x) % capacity
        return Belief(slopes, gradient, anchor=x, loss=loss, gain=gain, rows_seen=jnp.int32(next_place))

    def _first_gain(self, x: Array, gradient: Array) -> Array:
        # In units of a·‖ĝ‖, an interval's moves drift this far downhill, and scatter with this variance too.
        drift = jnp.asarray(self.interval / (2 * x.size), x.dtype)
        reach_per_gain = jnp.linalg.norm(gradient) * jnp.sqrt(drift + drift**2)
        has_slope = reach_per_gain > 0
        reach = _FIRST_REACH * (1 + jnp.linalg.norm(x))
        return jnp.where(has_slope, reach / reach_per_gain, 0)

    def check(self) -> None:
        self.require_count("interval")
        self.require("ridge", lambda v: np.isfinite(v) & (v >= 0), "at least 0")
        if self.warm_up_probes is not None:
            self.require_count("warm_up_probes")
        if self.memory is not None:
            self.require_count("memory", least=self.warm_up_probes or 1)
        if self.gain is not None:
            check_schedule(self, "gain")
        if self.delta is not None:
            self.require_positive("delta")


def _adapted(gain: Array, slope: Array, predicted: Array) -> Array:
    """The gain after an interval with this real slope and this predicted one. It stays if no fall was predicted."""
    expected_a_fall = predicted < 0
    ratio = jnp.clip(slope / predicted, -1, 1)
    agreement = jnp.where(expected_a_fall, ratio, _AGREEMENT)
    return gain * jnp.exp(_ADAPTATION * (agreement - _AGREEMENT))
