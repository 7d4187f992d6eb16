"""The CPU back end: tiles that fit a core's cache, with sin and cos inline."""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from jaxsim.backends.base import CALL_OVERHEAD, Inputs, Schedule, Stretch, Tiling, Workload, stretch_for
from jaxsim.backends.branches import cost_within_a_point
from jaxsim.backends.lanewise import Lanewise
from jaxsim.backends.tiles import TILE_BYTES, StepShape
from jaxsim.compiler.assumptions import require_assumptions
from jaxsim.compiler.cost import Cost
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.whole import fits_one_kernel
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.kept import once_per_jaxpr

_THREADED_SIZE = 2**17
"""From this length, XLA's threads can share one run's arrays."""
_MOST_KERNEL_DATA = 2**20
"""One kernel copies all that it reads at every call."""
_STRETCH_WORK = 4e9
"""A call then takes tens or hundreds of milliseconds."""
_LEAST_STRETCH = 1_024
"""A call copies its tile, so it should take many steps."""
_SAMPLE_BUFFER_BYTES = 2**20
_DEARER = 2
"""Costs are rough, so only such a factor between two of them counts."""
_LEAST_RUNS_ALONE = 4
"""A point of a sweep has tiles to itself if it has so many runs, and they fill one part in so many of the width."""
_BRIEF_WORK = 4e7
"""A tile costs about a millisecond of Python, in which a core would do this much."""
_MANY_POINTS = 100
"""With fewer points that cost is small, and it is better that runs of any length share one program."""


@once_per_jaxpr
def _will_fit_one_kernel(jaxpr: Jaxpr) -> bool:
    return fits_one_kernel(Graph(jaxpr, consts=[]), to_be_rewritten=True)


class Cpu(Lanewise):
    """Each thread takes one tile at a time, a few lanes after another."""

    name = "cpu"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        within_a_point = cost_within_a_point(program, workload.numbers, workload.swept) if workload.swept else None
        points_branch_apart = within_a_point is not None and self._is_dearer_mixed(within_a_point)
        if within_a_point and points_branch_apart:
            self.cost = within_a_point
        step = StepShape(
            self.cost,
            largest_carried=max(array.size for array in program.init.shapes.values()),
            itemsize=program.carry.state.x.dtype.itemsize,
            is_plain=self._suits_one_kernel(),
        )
        widest = step.most_lanes()
        has_enough_runs = workload.runs >= max(widest / _LEAST_RUNS_ALONE, _LEAST_RUNS_ALONE)
        is_better_apart = has_enough_runs and not self._has_many_brief_points()
        one_point = is_better_apart or points_branch_apart or workload.points == 1
        tiles = self.cut(widest * self._most_turns(widest), one_point=one_point)
        lanes = len(tiles[0])
        self.target = step.target(lanes)
        self.turns = math.ceil(lanes / self.target.width)
        turn_work = self.cost.work * self.target.width + (0 if self.target.one_kernel else CALL_OVERHEAD)
        self.tiling = Tiling(
            tiles,
            width=self.turns * self.target.width,
            one_point=one_point,
            stretch=stretch_for(_STRETCH_WORK, self.turns * turn_work),
            stops=self.stops_within(_SAMPLE_BUFFER_BYTES, lanes),
        )
        self.options = cpu_options(one_kernel=self.target.one_kernel, own_threads=len(tiles) >= workload.threads)

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        if device.platform != "cpu":
            raise NotImplementedError(f"the device is a {device.platform}")
        self.errands.append(require_assumptions)
        super().compile(device, inputs, carry, schedule)
        require_assumptions()

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        inline = self.run_loop(device, inputs, carry, schedule, inline_trig=True)
        if not inline.is_in_doubt.any():
            return Stretch(inline.carry, inline.samples)
        # Only the lanes that met a huge angle take XLA's own sin, so no run depends on its neighbours.
        stock = self.run_loop(device, inputs, carry, schedule, inline_trig=False)

        def by_lane(sure: np.ndarray, fast: np.ndarray) -> np.ndarray:
            return np.where(inline.is_in_doubt, sure.T, fast.T).T

        mixed = jax.tree.map(by_lane, stock, inline)
        return Stretch(mixed.carry, mixed.samples)

    def _has_many_brief_points(self) -> bool:
        point_work = self.cost.work * self.workload.runs * self.workload.ticks
        return self.workload.points >= _MANY_POINTS and point_work < _BRIEF_WORK

    def _is_dearer_mixed(self, within_a_point: Cost) -> bool:
        """A tile that mixes points computes every branch that the sweep chooses among."""
        runs = self.workload.runs
        return self.cost.work * runs > _DEARER * (within_a_point.work * runs + CALL_OVERHEAD)

    def _suits_one_kernel(self) -> bool:
        graphs = self.program.graphs[1:]
        data = self.workload.shared_numbers + sum(np.size(const) for graph in graphs for const in graph.consts)
        needs_threads = self.cost.widest >= _THREADED_SIZE and self.workload.lanes < self.workload.workers
        is_plain = all(_will_fit_one_kernel(graph.jaxpr) for graph in graphs)
        return is_plain and data <= _MOST_KERNEL_DATA and not needs_threads

    def _most_turns(self, width: int) -> int:
        """How many sets of so many lanes one call may take."""
        by_memory = TILE_BYTES / self.carry_bytes
        by_time = _STRETCH_WORK / _LEAST_STRETCH / self.cost.work
        return max(int(min(by_memory, by_time) / width), 1)
