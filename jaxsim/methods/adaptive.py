"""The default method for black boxes. Its constants were chosen with `simulate` on the suite in benchmarks/."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, MeasuringMethod, Proposal, State
from jaxsim.methods.frame import Frame
from jaxsim.parts.base import Number, PyTree

_CENTRE, _PLUS, _MINUS, _REPEAT = range(4)
_ROUNDS = 6
_PERIOD = 3 * _ROUNDS + 1
"""Rounds of centre, plus and minus. The first round of a period measures its plus probe twice."""
_LONGEST_STEP, _TYPICAL_STEP = 2.0, 0.15  # In offsets.
_SIGNIFICANT = 5.0  # In standard deviations of the noise.
_PATIENCE = 3


class Noise(NamedTuple):
    """Estimates of a measurement's variance. It may depend on the point, as shot noise does."""

    repeats: Array
    """At the probes, from repeated measurements."""
    curvatures: Array
    """From the scatter of the curvatures: about an upper bound on that, which follows falling noise sooner."""
    centres: Array
    """At the centres, from how far they miss the `expected` value: the parabola's."""
    expected: Array

    def _toward(self, old: Array, sample: Array) -> Array:
        old = jnp.where(old > 0, old, 2 * self.repeats)
        return old + jnp.where(jnp.isfinite(sample), 0.05 * (jnp.minimum(sample, 15 * self.repeats) - old), 0)

    def after_repeat(self, difference: Array, count: Array) -> "Noise":
        change = (difference**2 / 2 - self.repeats) * jnp.maximum(1 / count, 0.1)
        return self._replace(repeats=self.repeats + jnp.where(jnp.isfinite(change), change, 0))

    def after_curvature(self, surprise: Array) -> "Noise":
        return self._replace(curvatures=self._toward(self.curvatures, surprise**2 / 3))

    def after_centre(self, y: Array) -> "Noise":
        return self._replace(centres=self._toward(self.centres, (y - self.expected) ** 2 / 2))

    def variances(self, level: Array) -> tuple[Array, Array]:
        """That of a probe, and the part of it that longer probes can beat. Both include the rounding of `level`."""
        limits = jnp.finfo(level.dtype)
        rounding = jnp.where(jnp.isfinite(level), 4 * limits.eps * level, 0) ** 2 + limits.tiny**0.9
        at_probes = jnp.minimum(self.repeats, self.curvatures)
        return at_probes + rounding, jnp.minimum(at_probes, self.centres) + rounding


class Guard(NamedTuple):
    """Where to go back to if a step turns out badly."""

    point: Array
    value: Array
    level: Array
    """A slow mean of the accepted values. A step may go uphill as far as this, which gets it past kinks."""
    refusals: Array
    lowest: Array
    """The lowest value so far. Without noise, its point is the answer."""


class Signal(NamedTuple):
    """Typical sizes of what a round measures, in the objective's units."""

    curvature: Array
    slope_square: Array
    true_slope_square: Array
    """The part of that which is not noise. As in a Kalman filter, each step uses some of it up."""

    def scaled(self, factor: Array) -> "Signal":
        return Signal(*(value * factor**2 for value in self))


class Memory(NamedTuple):
    start: Array
    centre: Array
    middle: Array
    """The value at the centre."""
    plus: Array
    frame: Frame
    noise: Noise
    guard: Guard
    signal: Signal


class AdaptiveSPSA(MeasuringMethod):
    """One measurement a step, with nothing to tune. It is `minimize`'s default.

    Three steps make a round: y₀ at a centre m, then y± at m ± Au. The centre moves by −γ·Au·(y₊ − y₋)/2c, with
    c = y₊ + y₋ − 2y₀: the minimum of their parabola, so the objective's scale and offset drop out. Then
      - A is stretched along u until c is alike in all directions, which undoes ill-conditioning;
      - A grows while steps are long or c is lost in noise, and shrinks while they are short;
      - γ falls from 1 as the slopes sink into the noise, and θ, the answer, turns into an average of the centres.
    A step that ends clearly higher is taken back. `radius` is the first length of Au.

    >>> result = js.simulate(js.AdaptiveSPSA(), lambda x: 1e6 * jnp.sum((x - 50) ** 2), [0, 0, 0], runs=4, steps=500)
    >>> bool(abs(result["theta"] - 50).max() < 1e-6), int(result["evaluations"][0])
    (True, 500)
    """

    radius: Number = 0.5
    takes_failures: ClassVar[bool] = True

    def remember(self, x: Array, key: Array) -> Memory:
        zero = jnp.zeros((), x.dtype)
        frame, inf = Frame.round(jnp.asarray(self.radius, x.dtype), key, x), zero + jnp.inf
        noise, guard, signal = Noise(zero, zero, zero, inf), Guard(x, inf, inf, zero, inf), Signal(zero, zero, zero)
        return Memory(x, x, zero, zero, frame, noise, guard, signal)

    def comparison(self, n: Number) -> Number:
        period, place = divmod(n - 1, _PERIOD)
        return period * (_ROUNDS + 1) + _ROUNDS * (place == 2) + (place > 2) * ((place - 1) // 3)

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        place = (n - 1) % _PERIOD
        phase = jnp.where(place == 2, _REPEAT, (place - (place > 2).astype(place.dtype)) % 3)
        side = jnp.where(phase == _CENTRE, 0, jnp.where(phase == _MINUS, -1, 1)).astype(state.x.dtype)
        return Proposal([state.memory.centre + side * state.memory.frame.offset], (phase, key))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        (phase, key), memory = memo, state.memory
        y = jnp.where(jnp.isfinite(values[0]), values[0], jnp.inf)
        period, place = divmod(n - 1, _PERIOD)
        difference = jnp.where(phase == _REPEAT, y - memory.plus, jnp.nan)
        noise = memory.noise.after_repeat(difference, (period + 1).astype(y.dtype))
        memory = memory._replace(plus=jnp.where(phase == _PLUS, y, memory.plus), noise=noise)
        state = state.replace(memory=jax.lax.cond(phase == _CENTRE, lambda m: _judge(m, y), lambda m: m, memory))

        def move(state: State) -> State:
            return self._move(state, y, key, period * _ROUNDS + place // 3)

        return jax.lax.cond(phase == _MINUS, move, lambda state: state, state), Info()

    def _move(self, state: State, minus: Array, key: Array, round_number: Array) -> State:
        memory, d = state.memory, state.x.size
        middle, plus, frame = memory.middle, memory.plus, memory.frame
        noise = memory.noise.after_curvature(plus + minus - 2 * middle - memory.signal.curvature)
        variance, beatable = noise.variances(middle)
        count = round_number.astype(minus.dtype)
        slope, curvature, signal = _parabola(memory.signal, middle, plus, minus, variance, count)
        trust = signal.true_slope_square / (signal.true_slope_square + variance / 2)
        downhill = jnp.where(slope > 0, -_LONGEST_STEP, jnp.where((slope < 0) | (curvature < 0), _LONGEST_STEP, 0))
        newton = jnp.where(curvature * _LONGEST_STEP > abs(slope), -slope / curvature, downhill)
        is_moving = memory.guard.refusals < _PATIENCE
        step = trust**0.75 * newton * is_moving

        length = jnp.linalg.norm(frame.offset)
        has_far_to_go = (abs(newton) > _TYPICAL_STEP) & (slope**2 > _SIGNIFICANT**2 * variance)
        stretch = _stretch(memory.signal.curvature, curvature, may_lengthen=(length < 8 * self.radius) | has_far_to_go)
        growth = self._growth(state, signal, variance, beatable, newton, length)
        # A long probe along an axis may leave the parabola, and one spread over all the axes moves each far less.
        needs_spread = (length > 4 * self.radius) & (signal.curvature**2 < 100 * variance)

        is_probe_lower = is_moving & (jnp.minimum(plus, minus) < middle - _SIGNIFICANT * variance**0.5)
        side = jnp.where(is_probe_lower, jnp.where(plus < minus, 1, -1), 0).astype(minus.dtype)
        best, lowest = memory.centre + side * frame.offset, jnp.where(side == 0, middle, jnp.minimum(plus, minus))
        signal = signal._replace(true_slope_square=signal.true_slope_square / (1 + trust / d))
        memory = memory._replace(
            centre=memory.centre + step * frame.offset,
            frame=frame.stepped(step, stretch).scaled(growth).turned(key, round_number, needs_spread),
            noise=noise._replace(expected=middle + slope * step + curvature * step**2 / 2),
            guard=memory.guard._replace(point=best, value=lowest, lowest=jnp.minimum(lowest, memory.guard.lowest)),
            signal=signal.scaled(growth),
        )
        weight = jnp.minimum(1, 2 * trust / (d * (1 - trust)))
        weight = jnp.where(memory.noise.repeats > 0, weight, lowest < state.memory.guard.lowest)
        return state.replace(x=jnp.where(weight < 1, state.x + weight * (best - state.x), best), memory=memory)

    def _growth(
        self, state: State, signal: Signal, variance: Array, beatable: Array, newton: Array, length: Array
    ) -> Array:
        """The factor for all the offsets."""
        d = state.x.size
        # Longer probes beat noise, but stray from the parabola. So past the problem's own scale, less is asked for.
        scale = jnp.maximum(2 * self.radius, jnp.linalg.norm(state.x - state.memory.start) / (2 * d**0.5))
        wanted = 2.5 + 40 / (1 + (length / scale) ** 2)
        is_drowned = signal.curvature**2 + 4 * jnp.maximum(signal.slope_square - variance / 2, 0) < wanted**2 * beatable
        rate = jnp.clip(jnp.log(abs(newton) / _TYPICAL_STEP), -1.5, 1.5) / (2 * (d + 2))
        rate = jnp.where(abs(newton) >= _LONGEST_STEP, 0.2, rate)
        return jnp.exp(jnp.where(is_drowned, (length < 1e4 * self.radius) * 0.3 / (d + 2) ** 0.5, rate))

    def check(self) -> None:
        self.require_positive("radius")


def _stretch(typical: Array, curvature: Array, may_lengthen: Array) -> Array:
    """The factor for this round's offset. Without a limit, one that the objective ignores would grow without end."""
    stretch = jnp.where(typical > 0, jnp.clip((typical / abs(curvature)) ** 0.3, 0.25, 2), 1)
    return jnp.where(may_lengthen, stretch, jnp.where(stretch < 2, jnp.minimum(stretch, 1), 0.5))


def _parabola(
    old: Signal, middle: Array, plus: Array, minus: Array, variance: Array, count: Array
) -> tuple[Array, Array, Signal]:
    """This round's slope and curvature, and the typical ones brought up to date."""
    slope, measured = (plus - minus) / 2, plus + minus - 2 * middle
    is_finite = jnp.isfinite(measured**2)  # A failed probe counts as a wall.
    slope, measured = jnp.where(is_finite, slope, 0), jnp.where(is_finite, measured, 100 * old.curvature)
    typical = jnp.where(old.curvature > 0, old.curvature, abs(measured) + 1e-3 * abs(slope))
    reliability = 1 / (1 + 200 * variance / jnp.maximum(typical, abs(measured)) ** 2)
    outlier = jnp.where(count > _ROUNDS, 5 * jnp.maximum(old.slope_square, variance), jnp.inf)
    square = old.slope_square + jnp.maximum(0.1, 1 / count) * (jnp.minimum(slope**2, outlier) - old.slope_square)
    # Taking noise for signal throws the average away, so the longer that has run, the clearer the signal must be.
    margin = 2 + 0.3 * jnp.log1p(0.5 / (old.true_slope_square / variance + 1e-9))
    true = jnp.maximum(old.true_slope_square, square - margin * variance)
    true = jnp.where(count <= _ROUNDS, jnp.maximum(true, variance / 2), jnp.minimum(true, square))
    size = measured + reliability * (abs(measured) - measured)  # A concave stretch has a scale too.
    signal = Signal(typical + 0.2 * jnp.clip(size - typical, -2 * typical, 3 * typical), square, true)
    return slope, typical + reliability * (measured - typical), signal


def _judge(memory: Memory, y: Array) -> Memory:
    """Take the step back if the value at the new centre is clearly too high."""
    guard, d = memory.guard, memory.centre.size
    # After several refusals the level itself is in doubt: it was a fluke, or the objective has drifted.
    starts_anew = (guard.refusals >= _PATIENCE) | ~jnp.isfinite(guard.level)
    is_kept = jnp.isfinite(y) & (starts_anew | (y <= guard.level + _SIGNIFICANT * memory.noise.repeats**0.5))
    level = jnp.where(is_kept, jnp.where(starts_anew, y, guard.level + (y - guard.level) / (1 + 2 * d)), guard.level)
    factor = jnp.where(is_kept, 1, 0.85 ** (4 / (d + 2))).astype(y.dtype)
    return memory._replace(
        centre=jnp.where(is_kept, memory.centre, guard.point),
        middle=jnp.where(is_kept, y, guard.value),
        frame=memory.frame.scaled(factor)._replace(path=memory.frame.path * jnp.where(is_kept, 1, 0.5)),
        noise=memory.noise.after_centre(y),
        guard=guard._replace(level=level, refusals=jnp.where(is_kept, 0, guard.refusals + 1)),
        signal=memory.signal.scaled(factor),
    )
