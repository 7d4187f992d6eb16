"""Cuts a request into tiles that fit a cache or a device, and its steps into stretches."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, PartitionSpec

from jaxsim.compiler.cost import Cost, estimate
from jaxsim.compiler.options import cores
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import fits_one_kernel
from jaxsim.engine.model import Model

# The CPU sizes were tuned on Zen 5.
_KERNEL_ARRAY_BYTES, _KERNEL_WIDTH = 2**12, 64  # Within one kernel, a step's arrays should stay in the L1 cache.
_ARRAY_BYTES, _MAX_LANE_BYTES = 2**17, 10 * 2**10  # Separate kernels need more work each, from the L2 cache.
_MIN_WIDTH = 32  # LLVM unrolls a shorter loop over lanes in full, and then leaves it scalar.
_SCALAR_WIDTH = 7  # More lanes than this are better padded to that width.
_OWN_VECTORS = 128  # From this length, one run's own arrays vectorise better than lanes do.
_THREADED_SIZE = 2**17  # From this length, XLA's threads can share one run's arrays.
_KERNEL_DATA = 2**20  # One kernel copies all that it reads at every call.
_PRODUCT_WIDTH = 64
_TILE_BYTES, _LEAST_STRETCH = 2**19, 256  # A call copies its tile, so it should take many steps.
_STEP_OVERHEAD = 5_000
_GPU_UNROLL = 16


@dataclasses.dataclass(frozen=True)
class Tiling:
    target: Target
    mesh: Mesh
    threads: int
    turns: int
    """How many times a device runs the target in one call, on one set of lanes after another."""
    tiles: list[range]
    """The lanes of each tile. A short tile is padded with copies of its last lane."""
    one_point: bool
    """Whether each tile lies within one point of the sweep, so that swept numbers are shared by its lanes."""
    stretch: int
    """Steps in one call. Stretches end at its multiples, so a resumed run repeats an unbroken one exactly."""
    stops: int
    """Samples in one call."""

    @property
    def width(self) -> int:
        return self.target.width * self.turns * self.mesh.size

    @property
    def fills_cores(self) -> bool:
        return len(self.tiles) >= self.threads

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.target, self.turns, self.mesh, self.fills_cores

    def spec(self, ndim: int) -> PartitionSpec:
        return PartitionSpec(*[None] * (ndim - 1), "lanes")

    def padded(self, tile: range) -> np.ndarray:
        return np.minimum(tile.start + np.arange(self.width), tile.stop - 1)

    def pack(self, array: np.ndarray) -> np.ndarray:
        """From a tile's (lane, …) to the program's (turn, …, lane)."""
        return np.moveaxis(array.reshape(self.turns, self.width // self.turns, *array.shape[1:]), 1, -1)

    def unpack(self, array: Any, tile: range) -> np.ndarray:
        """The inverse of `pack`, without the padding."""
        return np.moveaxis(np.asarray(array), -1, 1).reshape(self.width, *array.shape[1:-1])[: len(tile)]


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def device_memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def _suits_one_kernel(model: Model, cost: Cost, workers: int) -> bool:
    graphs = [model.step, *model.samples.values()]
    data = sum(np.size(array) for array in (*model.leaves, *(const for graph in graphs for const in graph.consts)))
    needs_threads = cost.widest >= _THREADED_SIZE and model.request.lanes < workers
    return data <= _KERNEL_DATA and not needs_threads and all(fits_one_kernel(g, to_be_rewritten=True) for g in graphs)


class _Cpu:
    """How a CPU takes this model's lanes."""

    stretch_work, buffer_bytes = 1e9, 2**20  # A stretch takes tens of milliseconds.

    def __init__(self, model: Model, cost: Cost, workers: int) -> None:
        self.cost, itemsize = cost, model.dtype.itemsize
        largest = max(array.size for array in model.arrays)
        self.is_plain = _suits_one_kernel(model, cost, workers)
        # A product with a run's own matrix is written out. Any other, across lanes, is a call to a library.
        self.has_shared_matrix = cost.matrix > largest
        if self.is_plain and not self.has_shared_matrix:
            fills_vectors = cost.widest >= _OWN_VECTORS or largest * itemsize * _KERNEL_WIDTH > _TILE_BYTES
            self.widest = 1 if fills_vectors else max(_KERNEL_ARRAY_BYTES // (cost.widest * itemsize), _KERNEL_WIDTH)
        else:
            fitting = min(_ARRAY_BYTES // cost.widest, _MAX_LANE_BYTES) // itemsize
            self.widest = fitting if fitting >= _MIN_WIDTH else 1
            # A matrix is read once for all the lanes of a loop.
            if self.has_shared_matrix and cost.products > cost.work / 8:
                self.widest = max(fitting, min(_PRODUCT_WIDTH, max(2**22 // cost.widest, 1)))
        turns = min(_TILE_BYTES / _bytes(model.carry), self.stretch_work / _LEAST_STRETCH / cost.work) / self.widest
        self.most_lanes = self.widest * max(int(turns), 1)

    def shares_points(self, runs: int) -> bool:
        """Whether a tile should span points of the sweep, since one point has too few runs for it."""
        return runs < max(self.widest / 4, 4)

    def target(self, lanes: int) -> Target:
        width = math.ceil(lanes / math.ceil(lanes / self.widest))
        if width < _MIN_WIDTH <= self.cost.widest and self.cost.products < self.cost.work / 2:
            width = 1  # Too few lanes to fill vectors, while one run's own arrays do.
        if width > _SCALAR_WIDTH:
            width += -width % (8 if self.has_shared_matrix else _MIN_WIDTH)
        return Target(width, cpu=True, one_kernel=self.is_plain and (width == 1 or not self.has_shared_matrix))


class _Gpu:
    """A GPU takes as many lanes at once as its memory holds."""

    stretch_work, buffer_bytes = 5e11, 2**27

    def __init__(self, model: Model, cost: Cost, device: Any) -> None:
        temporaries = 16 * cost.widest * model.dtype.itemsize
        lane_bytes = 2 * _bytes(model.carry) + _sample_bytes(model) + temporaries
        self.most_lanes = max(device_memory(device) // 2 // lane_bytes, 1)

    def shares_points(self, runs: int) -> bool:
        return True

    def target(self, lanes: int) -> Target:
        return Target(lanes, cpu=False, unroll=_GPU_UNROLL)


def plan(model: Model, devices: Sequence[Any]) -> Tiling:
    _check_memory(model)
    request, cost = model.request, estimate(model.step.jaxpr)
    threads = max(cores() // len(devices), 1) if is_cpu(devices[0]) else 1
    workers = threads * jax.process_count()
    device = _Cpu(model, cost, workers) if is_cpu(devices[0]) else _Gpu(model, cost, devices[0])
    one_point = not (request.axes and device.shares_points(request.runs // len(devices)))
    group = request.runs if one_point else request.lanes
    groups, count = request.lanes // group, math.ceil(group / (device.most_lanes * len(devices)))
    if groups < 4 * workers and cost.work * group > workers * _STEP_OVERHEAD:
        count += -count % (workers // math.gcd(workers, groups))  # Give each worker an equal share.
    lanes = math.ceil(group / (count * len(devices)))
    size, target = lanes * len(devices), device.target(lanes)
    tiles = [
        range(g * group + i, g * group + min(i + size, group)) for g in range(groups) for i in range(0, group, size)
    ]
    turns = math.ceil(lanes / target.width)
    step_work = turns * (cost.work * target.width + (0 if target.one_kernel else _STEP_OVERHEAD))
    stretch = 2 ** int(np.clip(math.log2(device.stretch_work / step_work), 0, 18))
    stops = int(np.clip(device.buffer_bytes // (_sample_bytes(model) * lanes), 1, 4096)) if model.samples else 1
    return Tiling(target, Mesh(np.array(devices), ["lanes"]), threads, turns, tiles, one_point, stretch, stops)


def _sample_bytes(model: Model) -> int:
    return max(_bytes([graph.jaxpr.outvars[0].aval for graph in model.samples.values()]), 1)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _check_memory(model: Model) -> None:
    request, free = model.request, psutil.virtual_memory().available
    needs = {"the state of the runs": 4 * request.lanes * (_bytes(model.carry) + 32)}
    for name, trace in model.traces.items():
        sample = _bytes(model.samples[name].jaxpr.outvars[0].aval)
        needs[f"the trace {name!r}"] = request.lanes * len(trace.stops(request.steps)) * sample
    if sum(needs.values()) > 0.8 * free:
        largest = max(needs, key=lambda name: needs[name])
        raise MemoryError(
            f"This needs {sum(needs.values()) / 1e9:,.1f} GB, most of it for {largest}, and {free / 1e9:,.1f} GB is "
            "free. Use fewer runs or sweep points, trace fewer steps or a scalar fn, or keep a Mean."
        )
