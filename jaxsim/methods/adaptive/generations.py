"""The default method a generation at a time: its points, its safeguards and its answer."""

import math
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import confinement, parabolas, scouts
from jaxsim.methods.adaptive.bounds import Bounds, broadcasting
from jaxsim.methods.adaptive.frame import directions
from jaxsim.methods.adaptive.merging import merged
from jaxsim.methods.adaptive.parabolas import CENTRE, FIRST_PROBE, REPEAT, Reading
from jaxsim.methods.adaptive.search import Search, advance, pace, rms, smoothing_rate
from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import MeasuringMethod, Proposal
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA

_ROUNDINGS_AT_REST, _AGE_AT_REST = 256, 4
"""A search without noise is over when its values differ by so few roundings, and it is no younger than this."""
_RESTART_WIDTHS = 3
"""Restarts take 2, 4 and 8 times the problem's scale in turn."""


class Memory(NamedTuple):
    """What the default method carries from one generation to the next."""

    search: Search
    last_centre: Array
    last_value: Array
    """The first measurement of the last centre. The next generation begins with the second."""
    lowest: Array
    """The lowest value before any noise showed. Until then, its point is the answer."""
    restarts: Array
    start: Array
    key: Array


class Probes(NamedTuple):
    """One generation's points, and how they were placed."""

    points: Array
    directions: Array
    squeeze: Array
    """By coordinate, the share of the offsets that fitted within the bounds."""


class Generations(MeasuringMethod):
    """A step measures the last centre again, the centre, and pairs of probes, or of scouts, on either side of it."""

    method: "AdaptiveSPSA"
    bounds: Bounds | None = None
    takes_failures: ClassVar[bool] = True

    def pairs(self, d: int) -> int:
        by_default = 2 + int(1.5 * math.log(d))
        return min(d, self.method.pairs or by_default)

    def size(self, d: int) -> int:
        """The number of points in a generation."""
        return FIRST_PROBE + 2 * self.pairs(d)

    def remember(self, x: Array, key: Array) -> Memory:
        # Probes that begin too narrow soon widen, but ones too wide may have left the start's basin for good.
        width = self.method.radius / 2
        zero = jnp.zeros((), x.dtype)
        return Memory(
            search=Search.new(confinement.inset(self.bounds, x, width), width),
            last_centre=x,
            last_value=zero + jnp.nan,
            lowest=zero + jnp.inf,
            restarts=zero,
            start=x,
            key=key,
        )

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        probes = self.probes(state.memory, n)
        return Proposal(probes.points, probes)

    @broadcasting()
    def probes(self, memory: Memory, n: Array) -> Probes:
        search, d = memory.search, memory.start.size
        units = directions(memory.key, n, self.pairs(d), search.path)
        reach = self._reach(memory, n)
        offsets = reach * search.frame.offsets(units)
        fit = confinement.fit(self.bounds, search, offsets, reach)
        pairs = fit.middle + fit.squeeze * jnp.stack([offsets, -offsets], 1)
        points = jnp.concatenate([memory.last_centre[None], fit.middle[None], pairs.reshape(-1, d)])
        return Probes(points=points, directions=units, squeeze=fit.squeeze)

    @broadcasting()
    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        """A value of +inf is a failure, and NaN is one that never came."""
        memory, values = state.memory, _safe_to_add(values)
        levels, reach = memory.search.levels, self._reach(memory, n)
        expected = levels._replace(curvature=reach**2 * levels.curvature)
        reading = parabolas.read(values, expected, self.method.outlier)

        onward = self._onward(state, memo, values, reading, reach, n)
        memory = _either(self._has_overshot(memory, values), self._retreat(memory, values), onward)

        credible = self._credible(values, reading)
        state = self._answered(state.replace(memory=memory), memo.points[credible.argmin()], credible.min())
        return self._restarted_if_at_rest(state, reading), Info()

    def _scale(self, x: Array, memory: Memory) -> Array:
        """The problem's, as far as the way from the start to x shows it."""
        return jnp.maximum(self.method.radius, rms(x - memory.start) / 2)

    def _reach(self, memory: Memory, n: Array) -> Array:
        return scouts.reach(self.method, memory.search, self._scale(memory.search.centre, memory), n)

    def _onward(self, state: State, probes: Probes, values: Array, reading: Reading, reach: Array, n: Array) -> Memory:
        """The memory after the generation's step, or after its scouts' verdict."""
        memory, scale = state.memory, self._scale(state.x, state.memory)
        old = self._with_noise_learned(memory, probes, values, reading, n)
        trip = scouts.Trip(reach=reach, reach_in_box=reach, squeeze=probes.squeeze)
        if self.bounds is not None:
            reading, trip = confinement.allow_for_squeeze(self.bounds, old, probes.directions, reading, trip)
        stepped = advance(self.method, old, probes.directions, reading, scale)
        scouted = scouts.learn(self.method, memory.search, reading, trip, scale)
        new = _either(reach > 1, scouted, stepped)
        if self.bounds is not None:
            clarity = old.levels.clarity(self.method.outlier)
            new = confinement.confined(self.bounds, old, new, probes.squeeze, clarity)
        return memory._replace(search=new, last_centre=probes.points[CENTRE], last_value=values[CENTRE])

    def _with_noise_learned(self, memory: Memory, probes: Probes, values: Array, reading: Reading, n: Array) -> Search:
        search = memory.search
        is_start_twice = (n == 1) & (probes.points[CENTRE] == probes.points[REPEAT]).all()
        earlier_value = jnp.where(is_start_twice, values[CENTRE], memory.last_value)
        difference = abs(values[REPEAT] - earlier_value)
        rate = smoothing_rate(self.method, search)
        noise = parabolas.next_noise(search.levels.noise, difference, values, reading, rate)
        return search._replace(levels=search.levels._replace(noise=noise))

    def _credible(self, values: Array, reading: Reading) -> Array:
        """The values, with +inf for those that are missing, and for a glitch far below all the others."""
        known = jnp.where(jnp.isnan(values), jnp.inf, values)
        others = jnp.where(jnp.arange(len(known)) == known.argmin(), jnp.inf, known)
        is_far_below = others.min() - known.min() > self.method.outlier * reading.spread
        can_compare = (reading.spread > 0) & jnp.isfinite(others.min())
        return jnp.where(is_far_below & can_compare, others, known)

    def _has_overshot(self, memory: Memory, values: Array) -> Array:
        """Whether the new centre failed, or is far above both measurements of the last one."""
        levels = memory.search.levels
        usual_change = levels.curvature + levels.slope + levels.noise
        allowed = jnp.fmax(values[REPEAT], memory.last_value) + self.method.outlier * usual_change
        is_far_above = (memory.search.age > 0) & (values[CENTRE] > allowed)
        has_failed = (values[CENTRE] == jnp.inf) & jnp.isfinite(values[REPEAT])
        return has_failed | is_far_above

    def _retreat(self, memory: Memory, values: Array) -> Memory:
        """Back to the last centre, with the probes narrowed as after a step that gained nothing."""
        search, d = memory.search, memory.start.size
        narrowing = jnp.exp(-self.method.width_rate * pace(self.pairs(d), d) * self.method.success)
        search = search._replace(
            centre=memory.last_centre,
            frame=search.frame.widened(narrowing),
            promised=jnp.zeros_like(search.promised),
        )
        return memory._replace(search=search, last_value=values[REPEAT])

    def _answered(self, state: State, best: Array, lowest: Array) -> State:
        """The answer is the best point if there is no noise, and otherwise a running mean of the centres."""
        memory, search, d = state.memory, state.memory.search, state.x.size
        weight = self.method.averaging * search.gain * self.pairs(d) / d
        mean = state.x + weight / jnp.maximum(weight, 1 - search.gain) * (search.centre - state.x)
        # Noise that shows only after a search has converged is a rare glitch. That search's answer stands till beaten.
        may_move = (memory.restarts == 0) | (memory.last_value <= memory.lowest)
        if_noisy = jnp.where(may_move, mean, state.x)

        is_new_best = (search.levels.noise == 0) & (lowest < memory.lowest)
        if_exact = jnp.where(is_new_best, best, state.x)
        memory = memory._replace(lowest=jnp.where(is_new_best, lowest, memory.lowest))
        return state.replace(x=jnp.where(search.levels.noise > 0, if_noisy, if_exact), memory=memory)

    def _restarted_if_at_rest(self, state: State, reading: Reading) -> State:
        """A search that has converged can gain nothing more, so the rest of the budget looks further afield."""
        memory, search = state.memory, state.memory.search
        scale = self._scale(state.x, memory)
        is_level = reading.is_known.all() & (reading.spread <= _ROUNDINGS_AT_REST * reading.rounding)
        has_closed_in = (search.frame.width < scale) & (search.age >= _AGE_AT_REST)
        is_at_rest = is_level & has_closed_in & (search.levels.noise == 0)

        width = scale * 2 ** (1 + memory.restarts % _RESTART_WIDTHS)
        fresh = Search.new(confinement.inset(self.bounds, state.x, scale), width)
        restarted = memory._replace(search=fresh, restarts=memory.restarts + 1)
        return state.replace(memory=_either(is_at_rest, restarted, memory))

    def merge(self, now: State, before: State, after: State, lag: Array) -> State:
        """Join a generation that led from `before` to `after`, while `lag` others led from `before` to `now`."""
        d = now.x.size
        search = merged(now.memory.search, before.memory.search, after.memory.search, lag, self.pairs(d) / d)
        if self.bounds is not None:
            search = search._replace(centre=confinement.short_of(self.bounds, now.memory.search, search.centre))
        is_same_search = now.memory.restarts == before.memory.restarts
        has_advanced = after.memory.search.age > before.memory.search.age
        has_restarted = after.memory.restarts > now.memory.restarts
        memory = _either(is_same_search & has_advanced, now.memory._replace(search=search), now.memory)
        memory = _either(has_restarted, after.memory, memory)
        state = now.replace(memory=memory._replace(lowest=now.memory.lowest))
        return self._answered(state, after.x, after.memory.lowest)


def _safe_to_add(values: Array) -> Array:
    """The finite values are clipped so that no sum overflows. Either infinity is a failure, and becomes +inf."""
    limits = jnp.finfo(values.dtype)
    largest = limits.max * limits.eps
    return jnp.where(jnp.isinf(values), jnp.inf, jnp.clip(values, -largest, largest))


def _either(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`jnp.where` for pytrees. A random key is the same in both."""

    def choose(first: Array, second: Array) -> Array:
        return first if streams.is_key(first) else jnp.where(condition, first, second)

    return jax.tree.map(choose, if_true, if_false)
