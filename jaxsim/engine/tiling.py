"""Cuts a request into tiles that fit a cache or a device, and its steps into stretches."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, PartitionSpec

from jaxsim.compiler.cost import Cost, estimate
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import fits_one_kernel
from jaxsim.engine.model import Model

# The CPU sizes were tuned on Zen 5.
_MAX_LANE_BYTES = 10 * 2**10
_ARRAY_BYTES = 2**17  # Between kernels, a step's arrays together should stay in the L2 cache.
_KERNEL_ARRAY_BYTES = 2**12  # Within one kernel, in the L1 cache.
_VECTOR = 16
_MIN_WIDTH = 48  # LLVM unrolls a shorter loop over lanes in full, and then leaves it scalar.
_OWN_VECTORS = 128  # From this length, one run's own arrays vectorise better than lanes do.
_THREADED_SIZE = 2**17  # From this length, XLA's threads can share one run's arrays.
_PRODUCT_WIDTH = 64
_TILE_BYTES = 2**19
_STEP_OVERHEAD, _KERNEL_STEP_OVERHEAD = 5_000, 200
_CPU_STRETCH_WORK, _GPU_STRETCH_WORK = 1e9, 5e11  # Tens of milliseconds.
_CPU_BUFFER_BYTES, _GPU_BUFFER_BYTES = 2**20, 2**27
_GPU_UNROLL = 16


@dataclasses.dataclass(frozen=True)
class Tiling:
    target: Target
    mesh: Mesh
    threads: int
    turns: int
    """How many times a device runs the target in one call, on one set of lanes after another."""
    one_kernel: bool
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
        return self.target, self.turns, self.one_kernel, self.mesh, self.fills_cores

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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def device_memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def plan(model: Model, devices: Sequence[Any]) -> Tiling:
    request, cpu, cost = model.request, is_cpu(devices[0]), estimate(model.step.jaxpr)
    sample_bytes = _bytes([graph.jaxpr.outvars[0].aval for graph in model.samples.values()])
    _check_memory(model)
    threads = max(cores() // len(devices), 1) if cpu else 1
    workers = threads * jax.process_count()
    is_plain = cpu and all(map(fits_one_kernel, [model.step, *model.samples.values()]))
    is_plain &= cost.widest < _THREADED_SIZE or request.lanes >= workers
    if cpu:
        limit = _cache_width(cost, request.dtype.itemsize, is_plain)
        most = limit * max(_TILE_BYTES // (limit * _bytes(model.carry)), 1)
        most = min(most, limit * max(int(_CPU_STRETCH_WORK / 256 / (cost.work * limit + _STEP_OVERHEAD)), 1))
    else:  # Two carries, and room for the step's temporaries.
        lane_bytes = 2 * _bytes(model.carry) + sample_bytes + 16 * cost.widest * request.dtype.itemsize
        most = limit = max(device_memory(devices[0]) // 2 // lane_bytes, 1)
    one_point = not request.axes or (cpu and request.runs >= max(limit / 4, 4) * len(devices))
    group = request.runs if one_point else request.lanes
    groups = request.lanes // group
    count = math.ceil(group / (most * len(devices)))
    if groups < 4 * workers and (is_plain or cost.work * group > workers * _STEP_OVERHEAD):
        count += -count % (workers // math.gcd(workers, groups))  # Give each worker an equal share.
    lanes = math.ceil(group / (count * len(devices)))
    width = _cpu_width(cost, math.ceil(lanes / math.ceil(lanes / limit))) if cpu else lanes
    turns = math.ceil(lanes / width)
    size = lanes * len(devices)
    tiles = [
        range(g * group + i, g * group + min(i + size, group)) for g in range(groups) for i in range(0, group, size)
    ]
    one_kernel = is_plain and (width == 1 or not cost.products)
    overhead = _KERNEL_STEP_OVERHEAD if one_kernel else _STEP_OVERHEAD
    steps = (_CPU_STRETCH_WORK if cpu else _GPU_STRETCH_WORK) / turns / (cost.work * width + overhead)
    stretch = 2 ** int(np.clip(math.log2(steps), 0, 20))
    stops = np.clip((_CPU_BUFFER_BYTES if cpu else _GPU_BUFFER_BYTES) // max(sample_bytes * lanes, 1), 1, 4096)
    mesh = Mesh(np.array(devices), ["lanes"])
    target = Target(width, cpu, 1 if cpu else _GPU_UNROLL)
    return Tiling(
        target, mesh, threads, turns, one_kernel, tiles, one_point, stretch, int(stops) if sample_bytes else 1
    )


def _cache_width(cost: Cost, itemsize: int, is_plain: bool) -> int:
    """The most lanes that one CPU loop should hold."""
    if is_plain and not cost.products:
        return 1 if cost.widest >= _OWN_VECTORS else max(_KERNEL_ARRAY_BYTES // (cost.widest * itemsize), 64)
    width = min(_ARRAY_BYTES // cost.widest, _MAX_LANE_BYTES) // itemsize
    if cost.products > cost.work / 2:  # A matrix is read once for all the lanes of a loop.
        return max(width, min(_PRODUCT_WIDTH, max(2**22 // cost.widest, 1)))
    return width if width >= _MIN_WIDTH else 1


def _cpu_width(cost: Cost, width: int) -> int:
    if width < _MIN_WIDTH <= cost.widest and cost.products < cost.work / 2:
        return 1  # Too few lanes to fill vectors, while one run's own arrays do.
    return width + -width % _VECTOR if width > _VECTOR else width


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
