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
from jaxsim.compiler.graph import all_equations, is_choice
from jaxsim.compiler.target import Target
from jaxsim.compiler.whole import fits_one_kernel
from jaxsim.engine.model import Model

# The CPU sizes were tuned on Zen 5.
_MAX_LANE_BYTES = 10 * 2**10
_ARRAY_BYTES = 2**17  # A step's arrays together should stay in the L2 cache.
_VECTOR = 16
_MIN_WIDTH = 48  # LLVM unrolls a shorter loop over lanes in full, and then leaves it scalar.
_PRODUCT_WIDTH = 64
_TURNS, _TURNS_BYTES = 16, 2**21
_ONE_KERNEL_SIZE = 256
_STEP_OVERHEAD = 5_000
_CPU_STRETCH_WORK, _GPU_STRETCH_WORK = 1e9, 5e11  # Tens of milliseconds.
_CPU_BUFFER_BYTES, _GPU_BUFFER_BYTES = 2**20, 2**27
_GPU_UNROLL = 16


@dataclasses.dataclass(frozen=True)
class Tiling:
    target: Target
    mesh: Mesh
    threads: int
    turns: int
    """If the target has one lane, how many a device takes one after another. They share the cost of a call."""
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
    if cpu:
        limit = _cache_width(cost, request.dtype.itemsize)
    else:  # Two carries, and room for the step's temporaries.
        lane_bytes = 2 * _bytes(model.carry) + sample_bytes + 16 * cost.widest * request.dtype.itemsize
        limit = max(device_memory(devices[0]) // 2 // lane_bytes, 1)
    most = int(np.clip(_TURNS_BYTES // _bytes(model.carry), 1, _TURNS)) if cpu and limit == 1 else limit
    one_point = not request.axes or (cpu and request.runs >= most * len(devices) / 4)
    group = request.runs if one_point else request.lanes
    groups, workers = request.lanes // group, threads * jax.process_count()
    count = math.ceil(group / (most * len(devices)))
    if groups < 4 * workers and cost.work * group > workers * _STEP_OVERHEAD:  # Give each worker an equal share.
        count += -count % (workers // math.gcd(workers, groups))
    lanes = math.ceil(group / (count * len(devices)))
    target = _cpu_target(model, cost, min(lanes, limit)) if cpu else Target(lanes, False, _GPU_UNROLL)
    turns = math.ceil(lanes / target.width)
    size = (lanes if turns > 1 else target.width) * len(devices)
    tiles = [
        range(g * group + i, g * group + min(i + size, group)) for g in range(groups) for i in range(0, group, size)
    ]
    steps = (_CPU_STRETCH_WORK if cpu else _GPU_STRETCH_WORK) / turns / (cost.work * target.width + _STEP_OVERHEAD)
    stretch = 2 ** int(np.clip(math.log2(steps), 0, 16))
    stops = np.clip((_CPU_BUFFER_BYTES if cpu else _GPU_BUFFER_BYTES) // max(sample_bytes * lanes, 1), 1, 1024)
    mesh = Mesh(np.array(devices), ["lanes"])
    return Tiling(target, mesh, threads, turns, tiles, one_point, stretch, int(stops) if sample_bytes else 1)


def _cache_width(cost: Cost, itemsize: int) -> int:
    """The most lanes that one CPU loop should hold."""
    width = min(_ARRAY_BYTES // cost.widest, _MAX_LANE_BYTES) // itemsize
    if cost.products > cost.work / 2:  # A matrix is read once for all the lanes of a loop.
        return max(width, min(_PRODUCT_WIDTH, max(2**22 // cost.widest, 1)))
    return width if width >= _MIN_WIDTH else 1


def _cpu_target(model: Model, cost: Cost, width: int) -> Target:
    if (
        width < _MIN_WIDTH
        and cost.widest * width >= 8 * _MIN_WIDTH
        and cost.widest >= _MIN_WIDTH
        and cost.products < cost.work / 2
    ):
        width = 1  # Too few lanes to fill vectors, while one run's own arrays do.
    elif width > _VECTOR:
        width += -width % _VECTOR
    is_small = width * cost.widest <= _ONE_KERNEL_SIZE or (
        width == 1 and any(map(is_choice, all_equations(model.step.jaxpr)))
    )
    return Target(width, True, one_kernel=is_small and fits_one_kernel(model.step))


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
