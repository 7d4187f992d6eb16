"""The loop that the fast back ends share: the compiler's version of a run, with the lanes on the last axis."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.backends.base import Backend, Inputs, Schedule, Stretch
from jaxsim.compiler.rewrite import angle_types, rewritten
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.callbacks import calls_python


class Tracked(NamedTuple):
    """A carry, and what the compiler needs to know of the way to it."""

    carry: Arrays
    angles: Arrays
    """By dtype, a bound on the square of every argument of an inline sin or cos so far."""


class Lanewise(Backend):
    """A call takes `turns` sets of `target.width` lanes through the schedule, one set after another."""

    target: Target
    turns: int
    options: dict[str, Any] | None = None

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        if any(map(calls_python, self.program.graphs[1:])):
            raise NotImplementedError("it calls back into Python")
        self._program_for(device, self._packed(inputs, carry, schedule), self.target.cpu)

    def run_loop(
        self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule, *, inline_trig: bool
    ) -> tuple[Stretch, Arrays]:
        """One call, and the `Tracked.angles` at its end."""
        args = self._packed(inputs, carry, schedule)
        tracked, buffers = jax.tree.map(np.asarray, self._program_for(device, args, inline_trig)(*args))
        samples = {name: self._unpack(buffer[:, : schedule.legs]) for name, buffer in buffers.items()}
        carry, angles = jax.tree.map(self._unpack, tracked)
        return Stretch(carry, samples), angles

    def _packed(self, inputs: Inputs, carry: Arrays, schedule: Schedule) -> tuple[Inputs, Arrays, Schedule]:
        own, words, carry = jax.tree.map(self._pack, (inputs.own, inputs.words, carry))
        return inputs._replace(own=own, words=words), carry, schedule

    def _pack(self, array: np.ndarray) -> np.ndarray:
        """From (lane, …) to (turn, …, lane)."""
        return np.moveaxis(array.reshape(self.turns, self.target.width, *array.shape[1:]), 1, -1)

    def _unpack(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, -1, 1).reshape(self.tiling.width, *array.shape[1:-1])

    def _program_for(self, device: Any, args: tuple[Inputs, Arrays, Schedule], inline_trig: bool) -> Any:
        fn = functools.partial(_each_turn, self.program, self.target, inline_trig)
        if self.target.one_kernel:
            fn = functools.partial(as_one_kernel, fn)
        return self.compiled((self.target, inline_trig), device, fn, self.options, *args)


def _each_turn(
    program: Program, target: Target, inline_trig: bool, inputs: Inputs, carry: Arrays, schedule: Schedule
) -> tuple[Tracked, Arrays]:
    def one_turn(by_lane: tuple[Arrays, Array, Arrays]) -> tuple[Tracked, Arrays]:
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
) -> tuple[Tracked, Arrays]:
    marked = inputs._replace(own=target.lanes(inputs.own), words=target.lanes(inputs.words))

    def one_step(inputs: Inputs, tracked: Tracked, tick: Array) -> Tracked:
        step = program.with_constants(inputs.constants).step
        args = (inputs.shared | inputs.own, tracked.carry, inputs.words, tick)
        carry, angles = rewritten(step, args, cpu=target.cpu, inline_trig=inline_trig)
        return Tracked(carry, {name: jnp.maximum(tracked.angles[name], angles[name]) for name in tracked.angles})

    def one_sample(name: str, inputs: Inputs, carry: Arrays, tick: Array) -> Array:
        sample = program.with_constants(inputs.constants).samples[name]
        return rewritten(sample, (inputs.shared | inputs.own, carry, tick), cpu=target.cpu, inline_trig=False)[0]

    kinds = angle_types(program.step.graph) if inline_trig else []
    no_angles = {kind: jnp.zeros(inputs.words.shape, kind) for kind in kinds}
    tracked, tick = Tracked(carry, no_angles), schedule.legs
    step = target.batch(one_step, marked, target.lanes(tracked), tick)
    samplers = {
        name: target.batch(functools.partial(one_sample, name), marked, target.lanes(carry), tick)
        for name in program.samples
    }

    def leg(index: Array, held: tuple[Tracked, Arrays]) -> tuple[Tracked, Arrays]:
        (tracked, buffers), last = held, schedule.lasts[index]
        tracked = target.repeat(step, tracked, schedule.firsts[index], last)
        for name, buffer in buffers.items():
            take = functools.partial(samplers[name], tracked.carry, last)
            skip = functools.partial(jnp.zeros, buffer.shape[1:], buffer.dtype)
            value = lax.cond(schedule.wanted[name][index], take, skip)
            buffers[name] = lax.dynamic_update_index_in_dim(buffer, value, index, 0)
        return tracked, buffers

    buffers = {
        name: jnp.zeros((len(schedule.lasts), *sample.shapes.shape, *inputs.words.shape), sample.shapes.dtype)
        for name, sample in program.samples.items()
    }
    return lax.fori_loop(0, schedule.legs, leg, (tracked, buffers))
