"""The kernel back end: one launch takes every run through a whole stretch, with its state in registers.

The kernel is written from the run's traced step. What is here is only the loop over legs and ticks around it.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxsim.backends.base import GPU_CARRY_BYTES, Backend, Inputs, Schedule, Stretch, Workload, our_promotion, shapes_of
from jaxsim.backends.rewritten import take_sample, take_step
from jaxsim.compiler.rewrite import has_trig
from jaxsim.kernels.card import card_of
from jaxsim.kernels.source import KernelWriter, Source
from jaxsim.kernels.translate import replace_state, translate
from jaxsim.kernels.views import row
from jaxsim.kernels.writer import Team, Value
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.traced import Traced

# One thread takes a run with up to so many coordinates, if no array of its step has more numbers than this.
_MOST_COORDINATES_ALONE = 16
_MOST_NUMBERS_ALONE = 256
_NUMBERS_A_THREAD = 8
"""In a team. A few arrays of this many fit in a thread's registers."""
_SMALLEST_TEAM = 32
_LARGEST_TEAM = 512
_ITEM_BYTES = 8


def team_for(coordinates: int, widest: int) -> Team:
    """The threads for a run with so many coordinates, whose largest array has `widest` numbers."""
    if coordinates <= _MOST_COORDINATES_ALONE and widest <= _MOST_NUMBERS_ALONE:
        return Team(threads=1)
    wanted = 2 ** int(np.ceil(np.log2(widest / _NUMBERS_A_THREAD)))
    return Team(threads=int(np.clip(wanted, _SMALLEST_TEAM, _LARGEST_TEAM)))


class Kernel(Backend):
    name = "kernel"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        widest = max(self.cost.widest, *(array.size for array in program.init.shapes.values()))
        self.team = team_for(program.carry.state.x.size, widest)
        # JAX keeps most of a card's memory for itself. Scratch space holds a few arrays, so it bounds a tile too.
        most_lanes = GPU_CARRY_BYTES // max(self.moved_bytes, widest * _ITEM_BYTES)
        self.tiling = self.paced_tiling(most_lanes, stretch=1)

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        card = card_of(device)
        like = (inputs.of_one_lane(), shapes_of(schedule))
        write = functools.partial(_write, self.program, self.team, *like)
        self.source: Source = self.remembered(self.team, write, *like)
        card.load(self.source)
        self.trial_name = self.source

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        lanes = len(inputs.words)
        outcome = Stretch(
            carry={name: np.empty(array.shape, array.dtype) for name, array in carry.items()},
            samples={
                name: np.empty((lanes, schedule.legs, *sample.shapes.shape), sample.shapes.dtype)
                for name, sample in self.program.samples.items()
            },
        )
        card_of(device).launch(self.source, lanes, jax.tree.leaves((inputs, schedule, carry)), jax.tree.leaves(outcome))
        return outcome


def _step(program: Program, inputs: Inputs, carry: Arrays, tick: Array) -> Arrays:
    """The library's sin and cos branch, so none can overlap another. They serve only when an angle is huge."""
    new, is_in_range = take_step(program, inputs, carry, tick, inline_trig=True)
    if not program.step.graph.has(has_trig):
        return new
    return lax.cond(is_in_range, lambda: new, lambda: take_step(program, inputs, carry, tick)[0])


def _write(program: Program, team: Team, inputs_like: Inputs, schedule_like: Schedule) -> Source:
    """The kernel reads the leaves of the inputs, the schedule and the carry, and writes those of a `Stretch`."""
    writer = KernelWriter(team)
    carry_like = program.init.shapes
    common = functools.partial(writer.input, by_lane=False)
    own = functools.partial(writer.input, by_lane=True)
    inputs = Inputs(
        constants=jax.tree.map(common, inputs_like.constants),
        shared=jax.tree.map(common, inputs_like.shared),
        own=jax.tree.map(own, inputs_like.own),
        words=own(inputs_like.words),
    )
    schedule = jax.tree.map(common, schedule_like)
    carry = jax.tree.map(lambda like: writer.copy(own(like)), carry_like)
    legs = schedule.legs.at("0")
    last_carry = jax.tree.map(writer.output, carry_like)
    samples = {name: writer.output(program.samples[name].shapes, rows=legs) for name in sorted(program.samples)}

    def call(fn: Any, tick: str) -> list[Value]:
        traced = Traced.of(fn, inputs_like, carry_like, schedule_like.legs)
        clock = Value((), schedule_like.legs.dtype, lambda index: tick)
        return translate(writer, traced.graph, [*jax.tree.leaves((inputs, carry)), clock])

    with our_promotion(), writer.block(f"for (int64 leg = 0; leg < {legs}; leg++)"):
        writer.line(f"const int64 first = {schedule.firsts.at('leg')}, last = {schedule.lasts.at('leg')};")
        # Nothing that is kept of a run changes once it has diverged.
        with writer.block(f"for (int64 tick = first; tick <= last && !{carry['diverged'].at('0')}; tick++)"):
            replace_state(writer, jax.tree.leaves(carry), call(functools.partial(_step, program), "tick"))
        for name, first_row in samples.items():
            with writer.block(f"if ({schedule.wanted[name].at('leg')})"):
                (value,) = call(functools.partial(take_sample, program, name), "last")
                rows = Value((1, *first_row.shape), first_row.dtype, first_row.at)
                writer.assign(row(rows, "leg"), value, is_common=True)
    for name, target in last_carry.items():
        writer.assign(target, carry[name], is_common=True)
    return writer.finish()
