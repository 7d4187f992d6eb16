"""A whole kernel: its parameters, the prelude, and the body that a `Writer` holds."""

import dataclasses
import math
from importlib import resources
from typing import Any

import numpy as np

from jaxsim.kernels.scalars import c_type
from jaxsim.kernels.writer import Team, Value, Writer, in_memory

ENTRY = "advance"
"""The kernel's name."""


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A kernel. Its parameters are the addresses of the arrays that `inputs` lists, of its outputs, and of scratch."""

    text: str
    team: Team
    tables: list[np.ndarray]
    scratch_bytes: int
    """For each lane."""

    def inputs(self, lanes: int, arrays: list[Any]) -> list[np.ndarray]:
        """All that a launch reads, given the arrays of `KernelWriter.input`."""
        return [np.ascontiguousarray(array) for array in (np.int64(lanes), *self.tables, *arrays)]

    def grid(self, lanes: int) -> tuple[int, int]:
        """The number of blocks, and of threads in each."""
        threads = _block_size(self.team)
        return math.ceil(lanes * self.team.threads / threads), threads


class KernelWriter(Writer):
    """A `Writer` that also gathers the kernel's parameters. Its lines may use `lane`, the number of the team's run."""

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self._inputs: list[str] = []
        self._outputs: list[str] = []

    def input(self, like: Any, *, by_lane: bool) -> Value:
        """The next array that the kernel reads. `like` has one lane's shape. With `by_lane`, each has its own."""
        name = self.name("in")
        self._inputs.append(_readable(name, like.dtype))
        if by_lane:
            self.line(f"{name} += lane * {like.size};")
        value = in_memory(name, like.shape, like.dtype)
        return self.copy(value) if like.size == 1 else value

    def output(self, like: Any, rows: str = "1") -> Value:
        """The next array that the kernel writes. Each lane has so many rows like this, and is given its first."""
        name = self.name("out")
        self._outputs.append(f"{c_type(like.dtype)}* __restrict__ {name}")
        self.line(f"{name} += lane * {rows} * {like.size};")
        return in_memory(name, like.shape, like.dtype)

    def finish(self) -> Source:
        """The kernel."""
        tables = [_readable(name, table.dtype) for name, table in self.tables.items()]
        parameters = [_readable("lanes", "int64"), *tables, *self._inputs, *self._outputs, "char* scratch"]
        lines = [
            f"constexpr int TEAM = {self.team.threads}, WARP = {self.team.warp}, BLOCK = {_block_size(self.team)};",
            resources.files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8"),
            f'extern "C" __global__ void __launch_bounds__(BLOCK) {ENTRY}(',
            ",\n".join(f"    {parameter}" for parameter in parameters),
            ") {",
            "    const int thread = threadIdx.x % TEAM;",
            "    const int64 lane = TEAM > 1 ? blockIdx.x : int64(blockIdx.x) * BLOCK + threadIdx.x;",
            "    if (lane >= *lanes) return;",
            f"    scratch += lane * {self.scratch_bytes};",
            *self.lines,
            "}\n",
        ]
        return Source("\n".join(lines), self.team, list(self.tables.values()), self.scratch_bytes)


def _block_size(team: Team) -> int:
    """A team is a block. Lone threads go in blocks of one warp, so that even a few thousand reach every processor."""
    return team.threads if team.threads > 1 else team.warp


def _readable(name: str, dtype: Any) -> str:
    return f"const {c_type(dtype)}* __restrict__ {name}"
