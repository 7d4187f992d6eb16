"""Some runs of one group on one back end: this process's tiles, and what they have gathered.

A *lane* is one run at one point of the sweep, and a *tile* is the lanes of one compiled call. A lane's *carry* is all
that it keeps between ticks. A call takes a tile through some *legs*, each of which ends at a sample or with the call.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsim.backends.base import Backend, Inputs, Schedule, Workload, size_in_bytes
from jaxsim.backends.reference import Beginning
from jaxsim.engine import hosts
from jaxsim.engine.pace import Pace
from jaxsim.engine.plan import Plan
from jaxsim.parts import streams
from jaxsim.parts.names import Arrays
from jaxsim.parts.values import distinct
from jaxsim.run.program import without_start


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Every lane after `done` ticks, with the lane axis first. It does not depend on tiles, devices or back ends."""

    done: int
    carry: Arrays
    traces: Arrays
    """By record, (lane, sample, …)."""
    ticks: Arrays
    """By record, the tick of each of those samples."""


class Batch:
    """It is compiled, then begun or restored, and then advanced tile by tile. The driver does that."""

    def __init__(self, plan: Plan, runs: range, kind: type[Backend], devices: Sequence[Any]) -> None:
        self.plan, self.runs, self.devices = plan, runs, devices
        program = plan.program
        self.backend = kind(program, _workload(plan, runs, devices))
        self._beginning = Beginning(program)
        self.tiling = self.backend.tiling
        self.tiles = hosts.share(self.tiling.tiles)
        """Those of this process."""
        self.rows = np.cumsum([0, *map(len, self.tiles)])
        """Where each tile's lanes begin among this process's. The last entry is their number."""

        self.done = 0
        """The tick that every lane has reached."""
        self.is_sampled = False
        """Whether the samples up to `done` are taken. They are not before the first call."""
        self.carries: list[Arrays] = []
        """By tile, at `done`."""
        self.lane_ticks = [0] * len(self.tiles)
        """By tile, the ticks of all its lanes together, for the progress bar. It runs ahead of `done`."""
        self._paces = [Pace(self.tiling.stretch) for _ in self.tiles]

        self.ticks = {name: distinct(stops) for name, stops in plan.stops.items()}
        """By sampled record, the ticks at which it is sampled, each once."""
        self._all_ticks = distinct(np.concatenate([np.zeros(0, np.int64), *self.ticks.values()]))
        self.traces = {
            name: np.empty((self.rows[-1], len(self.ticks[name]), *sample.shapes.shape), sample.shapes.dtype)
            for name, sample in program.samples.items()
        }
        # A record that outlives a divergence can still be sampled after every run has diverged.
        self._may_end_early = not any(plan.setup.record[name].outlives_divergence for name in program.samples)

        varying = plan.group.columns.keys() | plan.per_run.keys()
        unvarying = {path: number for path, number in plan.numbers.items() if path not in varying}
        self._on_device = {device: jax.device_put((program.constants, unvarying), device) for device in devices}

    @property
    def is_finished(self) -> bool:
        return self.is_sampled and self.done == self.plan.length

    def compile(self) -> None:
        """Raise if the back end cannot run this batch."""
        carry = jax.tree.map(lambda like: np.zeros((self.tiling.width, *like.shape), like.dtype), self._like)
        device = self.devices[0]
        inputs = self.inputs(self.tiling.tiles[0], device)
        self.backend.errands.append(functools.partial(self._beginning.compile, device, inputs))
        self.backend.compile(device, _for_steps(inputs), carry, self.schedule(0, [], {}))

    @property
    def _like(self) -> Arrays:
        return self.plan.program.init.shapes

    def _device(self, index: int) -> Any:
        return self.devices[index % len(self.devices)]

    def _padded(self, tile: range) -> np.ndarray:
        """A tile's lanes, with the last repeated up to the width of a call."""
        return np.minimum(tile.start + np.arange(self.tiling.width), tile.stop - 1)

    def inputs(self, tile: range, device: Any) -> Inputs:
        """The numbers and the keys of a tile's lanes."""
        points, places = np.divmod(self._padded(tile), len(self.runs))
        runs = self.runs.start + places
        constants, shared = self._on_device[device]
        if self.tiling.one_point:
            first = self.plan.varying(points[:1], runs[:1])
            shared = shared | {path: first[path][0, ...] for path in self.plan.group.columns}
        own = self.plan.varying(points, runs, only_starts=self.tiling.one_point)
        return Inputs(constants, shared, own, streams.run_words(self.plan.request.seed, runs))

    def begin_tile(self, index: int) -> Arrays:
        """A tile's first carry."""
        device = self._device(index)
        return self._beginning(device, self.inputs(self.tiles[index], device))

    def restore(self, snapshot: Snapshot) -> None:
        """Take this process's lanes from a snapshot of all."""
        self.done, self.is_sampled = snapshot.done, snapshot.done > 0
        self.carries = []
        for lanes in map(self._padded, self.tiles):
            self.carries.append({name: array[lanes] for name, array in snapshot.carry.items()})
        self.lane_ticks = [self.done * len(tile) for tile in self.tiles]
        for name, saved in snapshot.traces.items():
            self.traces[name][:, : saved.shape[1]] = saved[hosts.lanes_of(self.tiles)]

    def snapshot(self) -> Snapshot:
        """The lanes of all processes, each of which must call this."""
        carry = {name: np.empty((self.rows[-1], *like.shape), like.dtype) for name, like in self._like.items()}
        for first, tile, pieces in zip(self.rows, self.tiles, self.carries, strict=False):
            for name, whole in carry.items():
                whole[first : first + len(tile)] = pieces[name][: len(tile)]
        ticks = {name: each[: self._samples_taken(each)] for name, each in self.ticks.items()}
        traces = {name: samples[:, : len(ticks[name])] for name, samples in self.traces.items()}
        carry, traces = hosts.gather((carry, traces), self.tiling.tiles)
        return Snapshot(self.done, carry, traces, ticks)

    def _samples_taken(self, ticks: np.ndarray) -> int:
        return int(ticks.searchsorted(self.done, "right")) if self.is_sampled else 0

    def advance_tile(self, index: int, end: int, stop: threading.Event) -> Arrays:
        """A tile's carry at tick `end`. It means nothing if `stop` was set meanwhile."""
        tile, device, carry = self.tiles[index], self._device(index), self.carries[index]
        inputs = _for_steps(self.inputs(tile, device))
        rows = slice(self.rows[index], self.rows[index + 1])
        taken = {name: self._samples_taken(ticks) for name, ticks in self.ticks.items()}
        for schedule in self._schedules(end, self._paces[index]):
            if stop.is_set():
                return carry
            if self._may_end_early and carry["diverged"].all():
                break
            carry, samples = self.backend.advance(device, inputs, carry, schedule)
            for name, wanted in schedule.wanted.items():
                legs, first = np.flatnonzero(wanted), taken[name]
                self.traces[name][rows, first : first + len(legs)] = _at_legs(samples[name][: len(tile)], legs)
                taken[name] += len(legs)
            self.lane_ticks[index] = int(schedule.lasts[schedule.legs - 1]) * len(tile)
        for name, first in taken.items():  # Those left out after every run had diverged.
            self.traces[name][rows, first : self.ticks[name].searchsorted(end, "right")] = np.inf
        self.lane_ticks[index] = end * len(tile)
        return carry

    def _schedules(self, end: int, pace: Pace) -> Iterator[Schedule]:
        """The calls that lead from `done` to `end`. One ends with its stretch, or once its buffers are full."""
        done = self.done
        next_sample = self._samples_taken(self._all_ticks)
        samples_by_the_end = self._all_ticks.searchsorted(end, "right")
        while done < end or next_sample < samples_by_the_end:
            limit = min(pace.begin(done), end)
            fitting = self._all_ticks[next_sample : next_sample + self.tiling.stops]
            stops = fitting[: fitting.searchsorted(limit, "right")]
            has_spare_leg = len(stops) < self.tiling.stops
            ends_at_limit = len(stops) > 0 and stops[-1] == limit
            lasts = np.append(stops, limit) if has_spare_leg and not ends_at_limit else stops
            wanted = {name: _is_among(stops, ticks) for name, ticks in self.ticks.items()}
            yield self.schedule(done, lasts, wanted)
            if self.tiling.is_paced:
                pace.note(int(lasts[-1]) - done)
            done = int(lasts[-1])
            next_sample += len(stops)

    def schedule(self, done: int, lasts: Any, wanted: Arrays) -> Schedule:
        """Legs from `done` to each of these ticks in turn. Samples that `wanted` leaves out are not taken."""

        def padded(values: Any, fill: int, dtype: Any) -> np.ndarray:
            array = np.full(self.tiling.stops, fill, dtype)
            array[: len(values)] = values
            return array

        firsts = np.append(done, lasts)[:-1] + 1
        return Schedule(
            legs=np.int64(len(lasts)),
            firsts=padded(firsts, 1, np.int64),  # An unused leg goes from 1 to 0, and so takes no step.
            lasts=padded(lasts, 0, np.int64),
            wanted={name: padded(wanted.get(name, []), False, bool) for name in self.ticks},
        )

    def first_lanes(self, count: int) -> tuple[Inputs, Arrays]:
        """The inputs and the first carry of up to so many lanes, spread over the first tile."""
        tile, device = self.tiling.tiles[0], self.devices[0]
        inputs = self.inputs(tile, device)
        carry = self._beginning(device, inputs)
        lanes = np.linspace(0, len(tile) - 1, min(count, len(tile))).round().astype(int)

        def chosen(tree: Any) -> Any:
            return jax.tree.map(lambda array: array[lanes], tree)

        return _for_steps(inputs).with_lanes(chosen), chosen(carry)

    def trial(self, ticks: int, change: Callable[[Arrays], Arrays] = lambda numbers: numbers) -> np.ndarray:
        """The first lane's iterate after its first few ticks, with a `change` to its numbers."""
        device = self.devices[0]
        inputs = self.inputs(self.tiling.tiles[0], device)
        inputs = inputs._replace(shared=change(inputs.shared), own=change(inputs.own))
        carry = self._beginning(device, inputs)
        after = self.backend.advance(device, _for_steps(inputs), carry, self.schedule(0, [ticks], {}))
        return after.carry["state.x"][0]


def _workload(plan: Plan, runs: range, devices: Sequence[Any]) -> Workload:
    return Workload(
        points=plan.group.size,
        runs=len(runs),
        shared_numbers=sum(number.size for number in plan.numbers.values()),
        swept_bytes=size_in_bytes([plan.numbers[path] for path in plan.group.columns]),
        devices=devices,
        processes=jax.process_count(),
        numbers=tuple(without_start(plan.numbers)),
        swept=tuple(plan.group.columns),
        ticks=plan.length,
    )


def _for_steps(inputs: Inputs) -> Inputs:
    """Without the numbers of theta0, which only the beginning takes."""
    return inputs._replace(shared=without_start(inputs.shared), own=without_start(inputs.own))


def _is_among(some: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """`np.isin` for sorted ticks, in time that does not grow with their number."""
    return ticks[ticks.searchsorted(some).clip(max=len(ticks) - 1)] == some


def _at_legs(samples: np.ndarray, legs: np.ndarray) -> np.ndarray:
    """Of one call's samples, (lane, leg, …), those of some legs."""
    are_first_legs = len(legs) and legs[-1] == len(legs) - 1  # Then a view will do.
    return samples[:, : len(legs)] if are_first_legs else samples[:, legs]
