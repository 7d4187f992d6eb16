"""This process's share of the lanes, and the threads that move them forward."""

import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxsim.engine import hosts
from jaxsim.engine.model import NEVER
from jaxsim.engine.program import OUT_OF_RANGE, Inputs, Program
from jaxsim.parts import streams

Arrays = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Every lane after `done` steps, with the lane axis first. It does not depend on tiles or devices."""

    done: int
    carry: Arrays
    traces: dict[str, np.ndarray]
    """(lane, sample, …), for the trace's steps up to `done`."""


class Batch:
    def __init__(self, program: Program) -> None:
        self.program, self.model, self.tiling = program, program.model, program.tiling
        self.request = request = self.model.request
        self.tiles = hosts.share(self.tiling.tiles)
        self.rows = np.cumsum([0, *map(len, self.tiles)])
        self.done = -1  # Not even step 0 has been sampled.
        self.carries: list[Arrays] = []
        self.lane_steps = [0] * len(self.tiles)
        """By tile, for the progress bar. It runs ahead of `done`."""
        self.stops = {name: trace.stops(request.steps) for name, trace in self.model.traces.items()}
        self.all_stops = np.unique(np.concatenate([[], *self.stops.values()])).astype(np.int64)
        self.sampled = np.array([np.isin(self.all_stops, stops) for stops in self.stops.values()]).T
        self.traces = {}
        for name, graph in self.model.samples.items():
            like: Any = graph.jaxpr.outvars[0].aval
            self.traces[name] = np.full((self.rows[-1], len(self.stops[name]), *like.shape), np.nan, like.dtype)
        varying = request.varying_leaves(np.zeros(1, int))
        self.consts = self._put([graph.consts for graph in program.graphs])
        self.leaves = self._put({i: leaf for i, leaf in enumerate(self.model.leaves) if i not in varying})

    def _put(self, tree: Any, *, lanes: bool = False) -> Any:
        def place(leaf: Any) -> Any:
            return NamedSharding(self.tiling.mesh, self.tiling.spec(leaf.ndim) if lanes else PartitionSpec())

        if self.tiling.mesh.size == 1:
            # A CPU program takes NumPy arrays for far less than a device_put costs for each tile.
            return tree if lanes and self.tiling.target.cpu else jax.device_put(tree, self.tiling.mesh.devices[0])
        return jax.device_put(tree, jax.tree.map(place, tree))

    def inputs(self, tile: range) -> Inputs:
        lanes = self.tiling.padded(tile)
        varying = self.request.varying_leaves(lanes)
        shared = {i: v[0] for i, v in varying.items() if self.tiling.one_point and i not in self.request.per_run}
        own = {i: self.tiling.pack(v) for i, v in varying.items() if i not in shared}
        words = self.tiling.pack(streams.run_words(self.request.seed, lanes % self.request.runs))
        shared = self._put(shared) if shared else {}
        return Inputs((self.consts, self.leaves | shared), self._put((own, words), lanes=True))

    def restore(self, snapshot: Snapshot) -> None:
        self.done = snapshot.done
        self.carries = [[self.tiling.pack(a[self.tiling.padded(tile)]) for a in snapshot.carry] for tile in self.tiles]
        self.lane_steps = [max(self.done, 0) * len(tile) for tile in self.tiles]
        for name, saved in snapshot.traces.items():
            self.traces[name][:, : saved.shape[1]] = saved[hosts.lanes_of(self.tiles)]

    def snapshot(self) -> Snapshot:
        carry = [np.empty((self.rows[-1], *like.shape), like.dtype) for like in self.model.arrays]
        for first, tile, pieces in zip(self.rows, self.tiles, self.carries, strict=False):
            for whole, piece in zip(carry, pieces, strict=True):
                whole[first : first + len(tile)] = self.tiling.unpack(piece, tile)
        traces = {name: a[:, : self.stops[name].searchsorted(self.done, "right")] for name, a in self.traces.items()}
        return Snapshot(self.done, *hosts.gather((carry, traces), self.tiling.tiles))

    def begin(self) -> None:
        def begin_tile(tile: range) -> Arrays:
            with jax.enable_x64(True):
                return jax.device_get(self.program.begin(self.inputs(tile)))

        with ThreadPoolExecutor(self.tiling.threads, "jaxsim") as pool:
            self.carries = list(pool.map(begin_tile, self.tiles))

    def advance(self, end: int, stop: threading.Event, tick: Callable[[], None]) -> bool:
        """Bring every lane to step `end`, calling `tick` meanwhile. If `stop` is set, return False and keep nothing."""
        pool = ThreadPoolExecutor(self.tiling.threads, "jaxsim")
        try:
            futures = [pool.submit(self._advance_tile, index, end, stop) for index in range(len(self.tiles))]
            for future in futures:
                while not stop.is_set() and not wait([future], 0.1, FIRST_EXCEPTION).done:
                    tick()
                if stop.is_set():
                    break
                future.result()
                tick()
        except BaseException:
            stop.set()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if hosts.any_of(stop.is_set()):
            return False
        self.carries, self.done = [future.result() for future in futures], end
        return True

    def _advance_tile(self, index: int, end: int, stop: threading.Event) -> Arrays:
        tile, done, stretch = self.tiles[index], self.done, self.tiling.stretch
        with jax.enable_x64(True):
            inputs, carry = self.inputs(tile), self._put(self.carries[index], lanes=True)
            while done < end and not stop.is_set() and (np.asarray(carry[0]) == NEVER).any():
                schedule = self.schedule(done, min((max(done, 0) // stretch + 1) * stretch, end))
                carry, buffers = self.stretch(inputs, carry, schedule)
                self._keep(index, done, schedule, buffers)
                done = schedule[schedule[0, 1], 0]
                self.lane_steps[index] = done * len(tile)
            self.lane_steps[index] = end * len(tile)
            return jax.device_get(carry)

    def schedule(self, done: int, end: int) -> np.ndarray:
        """The stops of one call; see `Program.advance`. It ends early if the buffers fill."""
        first, last = map(int, self.all_stops.searchsorted([done, end], "right"))
        count = min(last - first, self.tiling.stops)
        schedule = np.zeros((self.tiling.stops + 1, len(self.stops) + 2), np.int64)
        if count:
            schedule[1 : count + 1, 0] = self.all_stops[first : first + count]
            schedule[1 : count + 1, 1:-1] = self.sampled[first : first + count]
        if count < self.tiling.stops and (not count or schedule[count, 0] < end):
            count += 1
            schedule[count, 0] = end
        schedule[0, :2] = max(done, 0), count
        return schedule

    def stretch(self, inputs: Inputs, carry: Any, schedule: np.ndarray) -> Any:
        result = self.program.advance(inputs, carry, schedule)
        redo = np.asarray(result[0][0]) == OUT_OF_RANGE
        if not redo.any():
            return result
        stock = self.program.advance(inputs, carry, schedule, inline_trig=False)
        return self._put(
            jax.tree.map(lambda a, b: np.where(_along_lanes(redo, a.ndim), b, a), result, stock), lanes=True
        )

    def _keep(self, index: int, done: int, schedule: np.ndarray, buffers: list[Any]) -> None:
        for column, (name, buffer) in enumerate(zip(self.stops, buffers, strict=True), 1):
            if (rows := np.flatnonzero(schedule[1:, column])).size:
                first = self.stops[name].searchsorted(done, "right")
                samples = self.tiling.unpack(np.asarray(buffer)[:, rows], self.tiles[index])
                self.traces[name][self.rows[index] : self.rows[index + 1], first : first + rows.size] = samples


def _along_lanes(flags: np.ndarray, ndim: int) -> np.ndarray:
    return np.expand_dims(flags, tuple(range(1, ndim - 1)))
