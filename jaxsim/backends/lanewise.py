"""The CPU's loop: the compiler's version of a run, with the lanes on the last axis."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.backends.base import Backend, Inputs, Schedule
from jaxsim.backends.rewritten import take_sample, take_step
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program

_DIVERGED_BIT = np.int32(1)
_DOUBT_BIT = np.int32(2)
_FLAG_BITS = 2


class Tracked(NamedTuple):
    """A carry within one call. XLA makes a loop over the lanes for each array, so three small entries share one."""

    others: Arrays
    status: Any
    """The steps taken in this call, above two flags: whether the run has diverged, and whether it is in doubt."""

    @classmethod
    def of(cls, carry: Arrays) -> "Tracked":
        """At the start of a call."""
        return cls(_others(carry), jnp.where(carry["diverged"], _DIVERGED_BIT, np.int32(0)))

    def after(self, old: Arrays, new: Arrays, is_in_range: Array) -> "Tracked":
        """After a step. A lane in doubt will be redone, so it stops as if it had diverged."""
        flags = jnp.where(new["diverged"], _DIVERGED_BIT, np.int32(0))
        flags = jnp.where(is_in_range, flags, _DIVERGED_BIT | _DOUBT_BIT)
        change = (new["taken"] - old["taken"]) << _FLAG_BITS | flags
        return Tracked(_others(new), jnp.where(old["diverged"], self.status, self.status + change))

    def carry(self, taken_before: Any) -> Arrays:
        """The whole carry, for a run that had taken so many steps before this call."""
        taken = taken_before + (self.status >> _FLAG_BITS)
        return self.others | {"taken": taken, "diverged": self.status & _DIVERGED_BIT > 0}

    @property
    def is_in_doubt(self) -> Any:
        """Whether an inline sin or cos has been given an angle that is too large for it."""
        return self.status & _DOUBT_BIT > 0


def _others(carry: Arrays) -> Arrays:
    return {name: array for name, array in carry.items() if name not in ("taken", "diverged")}


class Outcome(NamedTuple):
    """A `Stretch`, and for each lane whether it must be redone without inline sin and cos."""

    carry: Arrays
    samples: Arrays
    is_in_doubt: Any


class Lanewise(Backend):
    """A call takes `turns` sets of `target.width` lanes through the schedule, one set after another."""

    target: Target
    turns: int
    options: dict[str, Any] | None = None

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        self.refuse_callbacks()
        self._program_for(device, self._packed(inputs, carry, schedule), inline_trig=True)

    def run_loop(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule, *, inline_trig: bool) -> Outcome:
        """As `advance`, with or without inline sin and cos."""
        args = self._packed(inputs, carry, schedule)
        outcome = jax.tree.map(np.asarray, self._program_for(device, args, inline_trig)(*args))
        used = {name: buffer[:, : schedule.legs] for name, buffer in outcome.samples.items()}
        return jax.tree.map(self._unpack, outcome._replace(samples=used))

    def _packed(self, inputs: Inputs, carry: Arrays, schedule: Schedule) -> tuple[Inputs, Arrays, Schedule]:
        own, words, carry = jax.tree.map(self._pack, (inputs.own, inputs.words, carry))
        return inputs._replace(own=own, words=words), carry, schedule

    def _pack(self, array: np.ndarray) -> np.ndarray:
        """From (lane, …) to (turn, …, lane)."""
        return np.moveaxis(array.reshape(self.turns, self.target.width, *array.shape[1:]), 1, -1)

    def _unpack(self, array: np.ndarray) -> np.ndarray:
        """The reverse of `_pack`."""
        return np.moveaxis(array, -1, 1).reshape(self.tiling.width, *array.shape[1:-1])

    def _program_for(self, device: Any, args: tuple[Inputs, Arrays, Schedule], inline_trig: bool) -> Any:
        fn = functools.partial(_each_turn, self.program, self.target, inline_trig)
        if self.target.one_kernel:
            fn = functools.partial(as_one_kernel, fn)
        return self.compiled((self.target, inline_trig), device, fn, self.options, *args)


def _each_turn(
    program: Program, target: Target, inline_trig: bool, inputs: Inputs, carry: Arrays, schedule: Schedule
) -> Outcome:
    def one_turn(by_lane: tuple[Arrays, Array, Arrays]) -> Outcome:
        if target.width == 1:  # A single lane has no lane axis inside.
            by_lane = jax.tree.map(lambda array: array[..., 0], by_lane)
        own, words, carry = by_lane
        outs = _loop(program, target, inline_trig, inputs._replace(own=own, words=words), carry, schedule)
        return outs if target.width > 1 else jax.tree.map(lambda array: array[..., None], outs)

    by_turn = (inputs.own, inputs.words, carry)
    if len(inputs.words) > 1:
        return lax.map(one_turn, by_turn)
    return jax.tree.map(lambda array: array[None], one_turn(jax.tree.map(lambda array: array[0], by_turn)))


def _loop(
    program: Program, target: Target, inline_trig: bool, inputs: Inputs, carry: Arrays, schedule: Schedule
) -> Outcome:
    def one_step(fixed: tuple[Inputs, Array], tracked: Tracked, tick: Array) -> Tracked:
        inputs, taken_before = fixed
        old = tracked.carry(taken_before)
        new, is_in_range = take_step(program, inputs, old, tick, cpu=True, inline_trig=inline_trig)
        return tracked.after(old, new, is_in_range)

    def one_sample(name: str, fixed: tuple[Inputs, Array], tracked: Tracked, tick: Array) -> Array:
        inputs, taken_before = fixed
        return take_sample(program, name, inputs, tracked.carry(taken_before), tick, cpu=True)

    tracked = Tracked.of(carry)
    fixed = (inputs.with_lanes(target.lanes), target.lanes(carry["taken"]))
    any_tick = schedule.legs
    like = (fixed, target.lanes(tracked), any_tick)
    step = target.batch(one_step, *like)
    samplers = {name: target.batch(functools.partial(one_sample, name), *like) for name in program.samples}

    def leg(index: Array, held: tuple[Tracked, Arrays]) -> tuple[Tracked, Arrays]:
        tracked, buffers = held
        last = schedule.lasts[index]
        tracked = lax.fori_loop(schedule.firsts[index], last + 1, lambda tick, held: step(held, tick), tracked)
        for name, buffer in buffers.items():
            take = functools.partial(samplers[name], tracked, last)
            skip = functools.partial(jnp.zeros, buffer.shape[1:], buffer.dtype)
            value = lax.cond(schedule.wanted[name][index], take, skip)
            buffers[name] = lax.dynamic_update_index_in_dim(buffer, value, index, 0)
        return tracked, buffers

    buffers = {
        name: jnp.zeros((len(schedule.lasts), *sample.shapes.shape, *inputs.words.shape), sample.shapes.dtype)
        for name, sample in program.samples.items()
    }
    tracked, buffers = lax.fori_loop(0, schedule.legs, leg, (tracked, buffers))
    return Outcome(tracked.carry(carry["taken"]), buffers, tracked.is_in_doubt)
