"""The XLA loop for GPUs, which takes what the kernel does not. It runs on any device.

XLA makes the host wait at each trip of a loop of unknown length, and at each branch. So the programs here have
neither. The host walks through the schedule, and queues one program after another without waiting for any.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxsim.backends.base import (
    GPU_CARRY_BYTES,
    Backend,
    Inputs,
    Schedule,
    Stretch,
    Workload,
    our_promotion,
)
from jaxsim.backends.foresight import Version
from jaxsim.backends.rewritten import take_sample, take_step
from jaxsim.compiler.options import safe_options
from jaxsim.compiler.target import Target
from jaxsim.parts.names import Arrays
from jaxsim.run.outline import STEP_NUMBER
from jaxsim.run.program import Program

_BLOCK = 16
"""Steps in one program. Queuing it then takes the host less time than running it takes the card."""
_TEMPORARIES = 16
"""How many arrays of the widest size a step is taken to hold at once."""
_DEFAULT_MEMORY = 2**33
_MEMORY_SHARE = 1 / 2
_FEWEST_LANES = 2
"""A single lane would have no lane axis, and so would keep its own branches."""


class _Piece(NamedTuple):
    """Ticks that one program takes."""

    version: Version
    first: int
    length: int


def device_memory(device: Any) -> int:
    """The bytes that JAX may use on a device."""
    return (device.memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY)


class Gpu(Backend):
    name = "gpu"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        temporaries = _TEMPORARIES * self.cost.widest * program.carry.state.x.dtype.itemsize
        lane_bytes = 2 * self.moved_bytes + self.sample_bytes + temporaries  # The carry goes in and comes out.
        fitting = int(_MEMORY_SHARE * device_memory(workload.devices[0]) / lane_bytes)
        most_lanes = min(fitting, GPU_CARRY_BYTES // self.moved_bytes)
        self.tiling = self.paced_tiling(most_lanes, stretch=_BLOCK, least_width=_FEWEST_LANES)
        self._target = Target(self.tiling.width, cpu=False)

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        self.refuse_callbacks()
        like = (inputs.of_one_lane(), self.program.init.shapes, STEP_NUMBER)
        step = functools.partial(_step, self.program)
        with our_promotion():
            self._step = self.remembered("versions", lambda: Version(step, like), like)
            (version,) = self._step.for_ticks(inputs, np.array([1]))
        args = (*_with_lanes_last(inputs, carry), np.int64(1))
        self._stepper(device, version, 1, args)
        for name in self.program.samples:
            self._sampler(device, name, args)

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        start, end = schedule.firsts[0], schedule.lasts[schedule.legs - 1]
        with our_promotion():
            versions = self._step.for_ticks(inputs, np.arange(start, end + 1))
        inputs, carry = jax.device_put(_with_lanes_last(inputs, carry), device)
        taken: dict[tuple[str, int], Array] = {}
        for leg, (first, last) in enumerate(zip(schedule.firsts[: schedule.legs], schedule.lasts, strict=False)):
            for piece in _pieces(versions[first - start : last + 1 - start], first):
                args = (inputs, carry, np.int64(piece.first))
                carry = self._stepper(device, piece.version, piece.length, args)(*args)
            for name, wanted in schedule.wanted.items():
                if wanted[leg]:
                    args = (inputs, carry, last)
                    taken[name, leg] = self._sampler(device, name, args)(*args)
        return self._gathered(jax.device_get(carry), jax.device_get(taken), schedule.legs)

    def _stepper(self, device: Any, version: Version, length: int, args: tuple[Any, ...]) -> Any:
        def steps(inputs: Inputs, carry: Arrays, first: Array) -> Arrays:
            step = self._batched(version.step, inputs, carry, first)
            return lax.fori_loop(0, length, lambda count, carry: step(carry, first + count), carry)

        return self.compiled((version.decisions, length), device, steps, safe_options(), *args)

    def _sampler(self, device: Any, name: str, args: tuple[Any, ...]) -> Any:
        def sample(inputs: Inputs, carry: Arrays, tick: Array) -> Array:
            return self._batched(functools.partial(take_sample, self.program, name), inputs, carry, tick)(carry, tick)

        return self.compiled(list(self.program.samples).index(name), device, sample, safe_options(), *args)

    def _batched(self, fn: Callable[..., Any], inputs: Inputs, carry: Arrays, tick: Array) -> Callable[..., Any]:
        lanes = self._target.lanes
        return self._target.batch(fn, inputs.with_lanes(lanes), lanes(carry), tick)

    def _gathered(self, carry: Arrays, taken: dict[tuple[str, int], np.ndarray], legs: int) -> Stretch:
        samples = {
            name: np.empty((self.tiling.width, legs, *sample.shapes.shape), sample.shapes.dtype)
            for name, sample in self.program.samples.items()
        }
        for (name, leg), values in taken.items():
            samples[name][:, leg] = np.moveaxis(values, -1, 0)
        return Stretch({name: np.moveaxis(array, -1, 0) for name, array in carry.items()}, samples)


def _step(program: Program, inputs: Inputs, carry: Arrays, tick: Array) -> Arrays:
    return take_step(program, inputs, carry, tick)[0]


def _with_lanes_last(inputs: Inputs, carry: Arrays) -> tuple[Inputs, Arrays]:
    def turned(tree: Any) -> Any:
        return jax.tree.map(lambda array: np.moveaxis(array, 0, -1), tree)

    return inputs.with_lanes(turned), turned(carry)


def _pieces(versions: np.ndarray, first: int) -> Iterator[_Piece]:
    """The programs for these ticks. Blocks end at multiples of their length, so a resumed job takes the same ones."""
    done = 0
    while done < len(versions):
        block = versions[done : done + _BLOCK]
        is_whole_block = (first + done) % _BLOCK == 1 and np.count_nonzero(block == block[0]) == _BLOCK
        length = _BLOCK if is_whole_block else 1
        yield _Piece(versions[done], first + done, length)
        done += length
