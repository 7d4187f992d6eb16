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
from jaxsim.engine.model import Model

# Measured on Zen 5; see docs/performance.md.
_MAX_WIDTH = int(os.environ.get("W", 512))
_ARRAY_BYTES = int(os.environ.get("AB", 2**15))
_VECTOR = 16
_PRODUCT_WIDTH = 64
_STEP_OVERHEAD = 5_000
_STRETCH_WORK = {True: 5e8, False: 5e11}  # About 20 ms on a core, and by arithmetic under 100 ms on a large GPU.
_BUFFER_BYTES = {True: 2**20, False: 2**27}
_GPU_UNROLL = 16


@dataclasses.dataclass(frozen=True)
class Tiling:
    target: Target
    mesh: Mesh
    threads: int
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
        return self.target.width * self.mesh.size

    @property
    def fills_cores(self) -> bool:
        return len(self.tiles) >= self.threads

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.target, self.mesh, self.fills_cores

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
    request, cpu = model.request, is_cpu(devices[0])
    cost, carry_bytes = estimate(model.step.jaxpr), _bytes(model.carry)
    sample_bytes = _bytes([graph.jaxpr.outvars[0].aval for graph in model.samples.values()])
    _check_memory(model, carry_bytes)
    threads = max(cores() // len(devices), 1) if cpu else 1
    if cpu:
        limit = _cache_width(cost, request.dtype.itemsize)
    else:  # Two carries, and room for the step's temporaries.
        lane_bytes = 2 * carry_bytes + sample_bytes + 16 * cost.widest * request.dtype.itemsize
        limit = max(device_memory(devices[0]) // 2 // lane_bytes, 1)
    one_point = not request.axes or (cpu and request.runs >= limit * len(devices) / 4)
    group = request.runs if one_point else request.lanes
    groups, workers = request.lanes // group, threads * jax.process_count()
    count = math.ceil(group / (limit * len(devices)))
    if groups < 4 * workers and cost.work * group > workers * _STEP_OVERHEAD:  # Give each worker an equal share.
        count += -count % (workers // math.gcd(workers, groups))
    width = math.ceil(group / (count * len(devices)))
    if cpu and width > 1:
        width = 1 if _better_alone(cost, width) else width + -width % (_VECTOR if width > 8 else 4)
    size = width * len(devices)
    tiles = [range(g * group + i, g * group + min(i + size, group)) for g in range(groups) for i in range(0, group, size)]
    stretch = 2 ** max(int(math.log2(_STRETCH_WORK[cpu] / (cost.work * width + _STEP_OVERHEAD))), 0)
    stops = int(np.clip(_BUFFER_BYTES[cpu] // (sample_bytes * width), 1, 1024)) if sample_bytes else 1
    target = Target(width, cpu, 1 if cpu else _GPU_UNROLL)
    return Tiling(target, Mesh(np.array(devices), ["lanes"]), threads, tiles, one_point, min(stretch, 2**16), stops)


def _cache_width(cost: Cost, itemsize: int) -> int:
    width = min(_ARRAY_BYTES // (cost.widest * itemsize), _MAX_WIDTH * 8 // itemsize)
    if cost.products > cost.work / 2:  # A matrix is read once for all the lanes of a tile.
        return max(width, min(_PRODUCT_WIDTH, max(2**22 // cost.widest, 1)))
    return width if width >= _VECTOR else 1


def _better_alone(cost: Cost, width: int) -> bool:
    """Too few lanes to fill a vector, while one run's own arrays do."""
    return width < 8 and cost.widest >= 64


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _check_memory(model: Model, carry_bytes: int) -> None:
    request, free = model.request, psutil.virtual_memory().available
    needs = {"the state of the runs": 4 * request.lanes * (carry_bytes + 32)}
    for name, trace in model.traces.items():
        sample = _bytes(model.samples[name].jaxpr.outvars[0].aval)
        needs[f"the trace {name!r}"] = request.lanes * len(trace.stops(request.steps)) * sample
    if sum(needs.values()) > 0.8 * free:
        largest = max(needs, key=lambda name: needs[name])
        raise MemoryError(
            f"This needs {sum(needs.values()) / 1e9:,.1f} GB, most of it for {largest}, and {free / 1e9:,.1f} GB is "
            "free. Use fewer runs or sweep points, trace fewer steps or a scalar fn, or keep a Mean."
        )
