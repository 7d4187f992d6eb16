"""The CPU back end: tiles that fit a core's cache, with sin and cos inline."""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from jaxsim.backends.base import CALL_OVERHEAD, Inputs, Schedule, Stretch, Tiling, Workload, stretch_for
from jaxsim.backends.branches import cost_within_a_point
from jaxsim.backends.lanewise import Lanewise
from jaxsim.compiler.assumptions import require_assumptions
from jaxsim.compiler.cost import Cost
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import fits_one_kernel
from jaxsim.host import first_cache_bytes
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.kept import once_per_jaxpr

# The sizes were tuned on Zen 5.
# Within one kernel, a step's arrays should stay in the L1 cache. That holds 48 KiB on Zen 5, and 32 on Zen 3.
_KERNEL_ARRAY_BYTES = 2**11 if first_cache_bytes() == 2**15 else 2**12
_KERNEL_WIDTH = 64
_ARRAY_BYTES, _MAX_LANE_BYTES = 2**17, 10 * 2**10  # Separate kernels need more work each, from the L2 cache.
_MIN_WIDTH = 32  # LLVM unrolls a shorter loop over lanes in full, and then leaves it scalar.
_SCALAR_WIDTH = 7  # More lanes than this are better padded to that width.
_OWN_VECTORS = 128  # From this length, one run's own arrays vectorise better than lanes do.
_THREADED_SIZE = 2**17  # From this length, XLA's threads can share one run's arrays.
_KERNEL_DATA = 2**20  # One kernel copies all that it reads at every call.
_PRODUCT_WIDTH, _PRODUCT_SIZE, _PRODUCT_MULTIPLE = 64, 2**22, 8  # Lanes that share a matrix, and their numbers.
_TILE_BYTES, _LEAST_STRETCH = 2**19, 1_024  # A call copies its tile, so it should take many steps.
_STRETCH_WORK = 4e9  # A call takes tens or hundreds of milliseconds.
_BUFFER_BYTES = 2**20
_DEARER = 2  # Costs are rough, so only such a factor between two of them counts.


@once_per_jaxpr
def _will_fit_one_kernel(jaxpr: Jaxpr) -> bool:
    return fits_one_kernel(Graph(jaxpr, consts=[]), to_be_rewritten=True)


class Cpu(Lanewise):
    name = "cpu"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        within_a_point = cost_within_a_point(program, workload.numbers, workload.swept) if workload.swept else None
        points_branch_apart = within_a_point is not None and self._is_dearer_mixed(within_a_point)
        if within_a_point and points_branch_apart:
            self.cost = within_a_point
        largest = max(array.size for array in program.init.shapes.values())
        # A product with a run's own matrix is written out. Any other, across lanes, is a call to a library.
        self._has_shared_matrix = self.cost.matrix > largest
        self._is_plain = self._suits_one_kernel()
        widest = self._widest(largest, program.carry.state.x.dtype.itemsize)
        most_lanes = min(_TILE_BYTES / self.carry_bytes, _STRETCH_WORK / _LEAST_STRETCH / self.cost.work)
        one_point = workload.runs >= max(widest / 4, 4) or workload.points == 1 or points_branch_apart
        tiles = self.cut(widest * max(int(most_lanes / widest), 1), one_point=one_point)
        lanes = len(tiles[0])
        self.target = self._target(lanes, widest)
        self.turns = math.ceil(lanes / self.target.width)
        turn_work = self.cost.work * self.target.width + (0 if self.target.one_kernel else CALL_OVERHEAD)
        self.tiling = Tiling(
            tiles,
            width=self.turns * self.target.width,
            one_point=one_point,
            stretch=stretch_for(_STRETCH_WORK, self.turns * turn_work),
            stops=self.stops_within(_BUFFER_BYTES, lanes),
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
        mixed = jax.tree.map(lambda sure, fast: np.where(inline.is_in_doubt, sure.T, fast.T).T, stock, inline)
        return Stretch(mixed.carry, mixed.samples)

    def _is_dearer_mixed(self, within_a_point: Cost) -> bool:
        """A tile that mixes points computes every branch that the sweep chooses among."""
        runs = self.workload.runs
        return self.cost.work * runs > _DEARER * (within_a_point.work * runs + CALL_OVERHEAD)

    def _suits_one_kernel(self) -> bool:
        graphs = self.program.graphs[1:]
        data = self.workload.shared_numbers + sum(np.size(const) for graph in graphs for const in graph.consts)
        needs_threads = self.cost.widest >= _THREADED_SIZE and self.workload.lanes < self.workload.workers
        is_plain = all(_will_fit_one_kernel(graph.jaxpr) for graph in graphs)
        return is_plain and data <= _KERNEL_DATA and not needs_threads

    def _widest(self, largest: int, itemsize: int) -> int:
        """The most lanes to have side by side, if the carry's largest array has so many numbers."""
        cost = self.cost
        if self._is_plain and not self._has_shared_matrix:
            fills_vectors = cost.widest >= _OWN_VECTORS or largest * itemsize * _KERNEL_WIDTH > _TILE_BYTES
            return 1 if fills_vectors else max(_KERNEL_ARRAY_BYTES // (cost.widest * itemsize), _KERNEL_WIDTH)
        fitting = min(_ARRAY_BYTES // cost.widest, _MAX_LANE_BYTES) // itemsize
        if self._has_shared_matrix and cost.products > cost.work / 8:  # The matrix is read once for all the lanes.
            return max(fitting, min(_PRODUCT_WIDTH, max(_PRODUCT_SIZE // cost.widest, 1)))
        return fitting if fitting >= _MIN_WIDTH else 1

    def _target(self, lanes: int, widest: int) -> Target:
        width = math.ceil(lanes / math.ceil(lanes / widest))
        if width < _MIN_WIDTH <= self.cost.widest and self.cost.products < self.cost.work / 2:
            width = 1  # Too few lanes to fill vectors, while one run's own arrays do.
        if width > _SCALAR_WIDTH:
            width += -width % (_PRODUCT_MULTIPLE if self._has_shared_matrix else _MIN_WIDTH)
        return Target(width, cpu=True, one_kernel=self._is_plain and (width == 1 or not self._has_shared_matrix))
