"""The plain back end: `jit(vmap(scan))` of one run, on any device. The others are tested against it.

It rewrites nothing. Its only compiler options are those that keep XLA's numbers right.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsim.backends.base import (
    CALL_OVERHEAD,
    Backend,
    Inputs,
    Schedule,
    Stretch,
    Tiling,
    Workload,
    compile_once,
    stretch_for,
)
from jaxsim.compiler.cache import name_of
from jaxsim.compiler.options import safe_options
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.callbacks import over_rows

_CPU_TILE_BYTES = 2**20
_GPU_TILE_BYTES = 2**28
# With this much work a call takes a fraction of a second, so Ctrl-C is answered.
_CPU_STRETCH_WORK = 2e8
_GPU_STRETCH_WORK = 2e10
_MOST_STOPS = 128
_ITEM_BYTES = 8


def advance_one_run(program: Program, schedule: Schedule, numbers: Arrays, carry: Arrays, word: Array) -> Stretch:
    """Take each leg's steps, and then the samples that it asks for."""

    def step(tick: Array, carry: Arrays) -> Arrays:
        return program.step(numbers, carry, word, tick)

    def sample(name: str, is_wanted: Array, carry: Arrays, tick: Array) -> Array:
        take = program.samples[name]
        return lax.cond(is_wanted, lambda: take(numbers, carry, tick), lambda: jnp.zeros_like(take.shapes))

    def leg(carry: Arrays, entry: tuple[Array, Array, Arrays]) -> tuple[Arrays, Arrays]:
        first, last, wanted = entry
        carry = lax.fori_loop(first, last + 1, step, carry)
        return carry, {name: sample(name, is_wanted, carry, last) for name, is_wanted in wanted.items()}

    return Stretch(*lax.scan(leg, carry, (schedule.firsts, schedule.lasts, schedule.wanted)))


def advance_all_runs(program: Program, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
    """`advance_one_run` for each lane."""
    program = program.with_constants(inputs.constants)

    def one_run(own: Arrays, carry: Arrays, word: Array) -> Stretch:
        return advance_one_run(program, schedule, inputs.shared | own, carry, word)

    return over_rows(one_run, inputs.own, carry, inputs.words)  # This is vmap, except around some callbacks.


class Beginning:
    """Gives the first carry of each lane. That is needed once, so every back end starts from this."""

    def __init__(self, program: Program) -> None:
        self.init = program.init
        self._name = ("begin", name_of(program.init.graph), *program.init.shapes)

    def compile(self, device: Any, inputs: Inputs) -> Any:
        return compile_once(self._name, device, self._all_runs, safe_options(), *self._arguments(inputs))

    def __call__(self, device: Any, inputs: Inputs) -> Arrays:
        return jax.device_get(self.compile(device, inputs)(*self._arguments(inputs)))

    def _arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        return self.init.graph.consts, inputs.shared, inputs.own, inputs.words

    def _all_runs(self, constants: list[Any], shared: Arrays, own: Arrays, words: Array) -> Arrays:
        init = self.init.with_constants(constants)
        return over_rows(lambda own, word: init(shared | own, word), own, words)


class Reference(Backend):
    name = "reference"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        tile_bytes = _CPU_TILE_BYTES if workload.is_on_cpu else _GPU_TILE_BYTES
        work = _CPU_STRETCH_WORK if workload.is_on_cpu else _GPU_STRETCH_WORK
        lane_bytes = self.carry_bytes + workload.swept_bytes + _ITEM_BYTES * self.cost.widest
        by_memory = tile_bytes / lane_bytes
        by_time = work / (self.cost.work + 1)
        most_lanes = max(int(min(by_memory, by_time)), 1)
        tiles = self.cut(most_lanes, one_point=False)
        width = len(tiles[0])
        stretch = stretch_for(work, self.cost.work * width + CALL_OVERHEAD)
        stops = min(self.stops_within(tile_bytes, width), _MOST_STOPS)
        self.tiling = Tiling(tiles, width, one_point=False, stretch=stretch, stops=stops)

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Any:
        fn = functools.partial(advance_all_runs, self.program)
        return self.compiled("advance", device, fn, safe_options(), inputs, carry, schedule)

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        return jax.device_get(self.compile(device, inputs, carry, schedule)(inputs, carry, schedule))
