"""The default method for black boxes. Its constants were chosen with `simulate` on the suite in benchmarks/."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, MeasuringMethod, Proposal, State
from jaxsim.methods.frame import Frame
from jaxsim.parts.base import Number, PyTree

_REPEAT, _CENTRE, _PLUS, _MINUS = range(4)
_ROUNDS = 6
_PERIOD = 1 + 3 * _ROUNDS
"""The centre is measured twice at the start of each period. Then come rounds of centre, plus and minus."""
_LONGEST_STEP, _TYPICAL_STEP = 2.0, 0.15  # In offsets.
_SIGNIFICANT = 5.0  # In standard deviations of the noise.
_PATIENCE = 3


class Noise(NamedTuple):
    """Two estimates of a measurement's variance. The second is an upper bound that follows falling noise sooner."""

    repeats: Array
    residuals: Array
    expected: Array
    """The parabola's value at the new centre."""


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
    values: Array
    """At the centre, and at the plus probe."""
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
        return Memory(
            x,
            x,
            jnp.zeros(2, x.dtype),
            frame,
            Noise(zero, inf, inf),
            Guard(x, inf, inf, zero, inf),
            Signal(zero, zero, zero),
        )

    def comparison(self, n: int) -> int:
        period, place = divmod(n - 1, _PERIOD)
        return period * (_ROUNDS + 1) + (place + 2) // 3

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        place = (n - 1) % _PERIOD
        phase = jnp.where(place == 0, _REPEAT, (place - 1) % 3 + _CENTRE)
        side = jnp.where(phase == _PLUS, 1, jnp.where(phase == _MINUS, -1, 0)).astype(state.x.dtype)
        return Proposal([state.memory.centre + side * state.memory.frame.offset], (phase, key))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        phase, key = memo
        y = jnp.where(jnp.isfinite(values[0]), values[0], jnp.inf)
        period, place = divmod(n - 1, _PERIOD)

        def judge(state: State) -> State:
            return state.replace(memory=_judge(state.memory, y, period.astype(y.dtype), is_repeat=place == 1))

        def move(state: State) -> State:
            return self._move(state, y, key, period * _ROUNDS + place // 3)

        kept = jnp.where(phase == jnp.array([_REPEAT, _PLUS]), y, state.memory.values)
        state = state.replace(memory=state.memory._replace(values=kept))
        state = jax.lax.cond(phase == _CENTRE, judge, lambda state: state, state)
        return jax.lax.cond(phase == _MINUS, move, lambda state: state, state), Info()

    def _move(self, state: State, minus: Array, key: Array, round_number: Array) -> State:
        memory, d, limits = state.memory, state.x.size, jnp.finfo(minus.dtype)
        (middle, plus), frame = memory.values, memory.frame
        variance = jnp.minimum(memory.noise.repeats, memory.noise.residuals) + limits.tiny**0.9
        variance += jnp.where(jnp.isfinite(middle), 4 * limits.eps * middle, 0) ** 2
        slope, curvature, signal = _parabola(
            memory.signal, middle, plus, minus, variance, round_number.astype(minus.dtype)
        )
        trust = signal.true_slope_square / (signal.true_slope_square + variance / 2)
        downhill = jnp.where(slope > 0, -_LONGEST_STEP, jnp.where((slope < 0) | (curvature < 0), _LONGEST_STEP, 0))
        newton = jnp.where(curvature * _LONGEST_STEP > abs(slope), -slope / curvature, downhill)
        is_moving = memory.guard.refusals < _PATIENCE
        step = trust**0.75 * newton * is_moving

        length = jnp.linalg.norm(frame.offset)
        stretch = jnp.clip((memory.signal.curvature / abs(curvature)) ** 0.3, 0.25, 2)
        stretch = jnp.where(memory.signal.curvature > 0, stretch, 1)
        has_far_to_go = (abs(newton) > _TYPICAL_STEP) & (slope**2 > _SIGNIFICANT**2 * variance)
        # Otherwise a direction that the objective ignores would be stretched without end.
        stretch = jnp.where(
            (length < 8 * self.radius) | has_far_to_go, stretch, jnp.where(stretch < 2, jnp.minimum(stretch, 1), 0.5)
        )
        growth = self._growth(state, signal, variance, newton, length)

        side = (
            jnp.where(plus < minus, 1, -1)
            * is_moving
            * (jnp.minimum(plus, minus) < middle - _SIGNIFICANT * variance**0.5)
        )
        best, lowest = memory.centre + side * frame.offset, jnp.where(side == 0, middle, jnp.minimum(plus, minus))
        signal = signal._replace(true_slope_square=signal.true_slope_square / (1 + trust / d))
        memory = memory._replace(
            centre=memory.centre + step * frame.offset,
            frame=frame.stepped(step, stretch).scaled(growth).turned(key, round_number),
            noise=memory.noise._replace(expected=middle + slope * step + curvature * step**2 / 2),
            guard=memory.guard._replace(point=best, value=lowest, lowest=jnp.minimum(lowest, memory.guard.lowest)),
            signal=signal.scaled(growth),
        )
        weight = jnp.minimum(1, 2 * trust / (d * (1 - trust)))
        weight = jnp.where(memory.noise.repeats > 0, weight, lowest < state.memory.guard.lowest)
        return state.replace(x=jnp.where(weight < 1, state.x + weight * (best - state.x), best), memory=memory)

    def _growth(self, state: State, signal: Signal, variance: Array, newton: Array, length: Array) -> Array:
        """The factor for all the offsets."""
        d = state.x.size
        # Longer probes beat noise, but stray from the parabola. So past the problem's own scale, less is asked for.
        scale = jnp.maximum(2 * self.radius, jnp.linalg.norm(state.x - state.memory.start) / (2 * d**0.5))
        wanted = 2.5 + 40 / (1 + (length / scale) ** 2)
        is_drowned = signal.curvature**2 + 4 * jnp.maximum(signal.slope_square - variance / 2, 0) < wanted**2 * variance
        rate = jnp.clip(jnp.log(abs(newton) / _TYPICAL_STEP), -1.5, 1.5) / (2 * (d + 2))
        rate = jnp.where(abs(newton) >= _LONGEST_STEP, 0.2, rate)
        return jnp.exp(jnp.where(is_drowned, (length < 1e4 * self.radius) * 0.3 / (d + 2) ** 0.5, rate))

    def check(self) -> None:
        self.require_positive("radius")


def _parabola(
    old: Signal, middle: Array, plus: Array, minus: Array, variance: Array, count: Array
) -> tuple[Array, Array, Signal]:
    """This round's slope and curvature, and the typical ones brought up to date."""
    slope, measured = (plus - minus) / 2, plus + minus - 2 * middle
    is_finite = jnp.isfinite(measured**2)  # A failed probe counts as a wall.
    slope, measured = jnp.where(is_finite, slope, 0), jnp.where(is_finite, measured, 100 * old.curvature)
    typical = jnp.where(old.curvature > 0, old.curvature, abs(measured) + 1e-3 * abs(slope))
    reliability = 1 / (1 + 200 * variance / jnp.maximum(typical, abs(measured)) ** 2)
    square = old.slope_square + jnp.maximum(0.1, 1 / count) * (slope**2 - old.slope_square)
    true = jnp.maximum(old.true_slope_square, square - 2 * variance)
    true = jnp.where(count <= _ROUNDS, jnp.maximum(true, variance / 2), jnp.minimum(true, square))
    signal = Signal(typical + 0.2 * jnp.clip(measured - typical, -2 * typical, 3 * typical), square, true)
    return slope, typical + reliability * (measured - typical), signal


def _judge(memory: Memory, y: Array, period: Array, is_repeat: Array) -> Memory:
    """Learn the noise from the value at the new centre, and take the step back if that is clearly too high."""
    (repeats, residuals, expected), guard, d = memory.noise, memory.guard, memory.centre.size
    change, miss = (y - memory.values[0]) ** 2 / 2, (y - expected) ** 2 / 2
    repeats += jnp.where(is_repeat & jnp.isfinite(change), (change - repeats) * jnp.maximum(1 / (period + 1), 0.1), 0)
    residuals = jnp.where(jnp.isfinite(residuals), residuals, 2 * repeats)
    residuals += jnp.where(jnp.isfinite(miss), 0.05 * (jnp.minimum(miss, 10 * repeats) - residuals), 0)
    # After several refusals the level itself is in doubt: it was a fluke, or the objective has drifted.
    starts_anew = (guard.refusals >= _PATIENCE) | ~jnp.isfinite(guard.level)
    is_kept = jnp.isfinite(y) & (starts_anew | (y <= guard.level + _SIGNIFICANT * repeats**0.5))
    level = jnp.where(is_kept, jnp.where(starts_anew, y, guard.level + (y - guard.level) / (1 + 2 * d)), guard.level)
    factor = jnp.where(is_kept, 1, 0.85 ** (4 / (d + 2))).astype(y.dtype)
    return memory._replace(
        centre=jnp.where(is_kept, memory.centre, guard.point),
        values=jnp.stack([jnp.where(is_kept, y, guard.value), memory.values[1]]),
        frame=memory.frame.scaled(factor)._replace(path=memory.frame.path * jnp.where(is_kept, 1, 0.5)),
        noise=Noise(repeats, residuals, expected),
        guard=guard._replace(level=level, refusals=jnp.where(is_kept, 0, guard.refusals + 1)),
        signal=memory.signal.scaled(factor),
    )
