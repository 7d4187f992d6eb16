"""The text of a kernel, and where its arrays live.

A team of threads works on each run. Every thread holds the whole of a small array, and computes it for itself. A
large array is dealt out like cards: thread t holds numbers t, t + TEAM, t + 2·TEAM and so on, in its registers.
Where a thread needs another's numbers, the array is first put in memory that they share. A team of one deals nothing.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxsim.kernels.scalars import UncoveredError, c_type, literal

_MOST_UNROLLED = 32
"""An array can stay in registers only if the loops over it are written out in full."""
_MOST_TRIPS = 2**16
"""XLA does larger arrays and products better, since it takes all the runs at once."""
_MOST_SHARED_BYTES = 40 * 2**10
"""Any card gives a block 48 KiB on the chip. What does not fit goes to the run's scratch space in main memory."""
_MOST_STACK_BYTES = 16 * 2**10
"""A launch sets this much aside for every thread that the card could hold."""
_MOST_LINES = 40_000
"""A longer kernel could take minutes to compile."""
_ALIGNMENT = 8


@dataclasses.dataclass(frozen=True)
class Team:
    """The threads that work on one run."""

    threads: int
    warp: int = 32
    """How many threads can exchange registers."""
    most_undealt: int = 8
    """The size of the largest array that every thread holds whole."""

    def deals(self, size: int) -> bool:
        """Whether the work on an array of this size is shared out."""
        return self.threads > 1 and size > self.most_undealt


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array of one run."""

    shape: tuple[int, ...]
    dtype: Any
    at: Callable[[str], str]
    """From a flat index to the number there, both as C expressions."""
    is_dealt: bool = False
    """If so, it can be read only at the index that `Writer.each` gives."""
    is_formula: bool = False
    """If so, each reading computes the number anew."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def filled(shape: tuple[int, ...], dtype: Any, number: Any) -> Value:
    """An array with the same number everywhere."""
    text = literal(number, dtype)
    return Value(shape, dtype, lambda index: text)


def in_memory(pointer: str, shape: tuple[int, ...], dtype: Any) -> Value:
    """The array at an address."""
    return Value(shape, dtype, lambda index: f"{pointer}[{index}]")


class Writer:
    """Gathers the lines of a kernel's body."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.lines: list[str] = []
        self.tables: dict[str, np.ndarray] = {}
        """By the name of its parameter, each array that is known already."""
        self.scratch_bytes = 0
        """How much main memory each run needs, at the address `scratch`."""
        self._shared_bytes = self._stack_bytes = 0
        self._numbers = itertools.count()
        self._published: list[dict[Value, Value]] = [{}]
        """For each open block, the values that it has put in shared memory."""

    def name(self, stem: str) -> str:
        """A new identifier."""
        return f"{stem}{next(self._numbers)}"

    def line(self, text: str) -> None:
        if len(self.lines) >= _MOST_LINES:
            raise UncoveredError(f"the kernel would have over {_MOST_LINES:,} lines")
        self.lines.append("    " * len(self._published) + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + " {")
        self._published.append({})
        yield
        self._published.pop()
        self.line("}")

    @contextlib.contextmanager
    def loop(self, index: str, trips: int) -> Iterator[str]:
        """A loop that this thread takes in full. It gives its index."""
        if trips <= _MOST_UNROLLED:
            self.line("#pragma unroll")
        with self.block(f"for (int {index} = 0; {index} < {trips}; {index}++)"):
            yield index

    @contextlib.contextmanager
    def each(self, size: int, work: int = 1) -> Iterator[str]:
        """A loop over this thread's numbers of an array, with so much work for each. It gives the flat index."""
        if size * work > _MOST_TRIPS:
            raise UncoveredError(f"one operation has {size * work:,} terms, and a kernel takes {_MOST_TRIPS:,}")
        if size == 1:
            yield "0"
        elif not self.team.deals(size):
            with self.loop("i", size) as index:
                yield index
        else:
            with self.loop("slot", self._slots(size)):
                self.line("const int i = thread + slot * TEAM;")
                if size % self.team.threads:
                    self.line(f"if (i >= {size}) continue;")
                yield "i"

    def barrier(self) -> None:
        """The team's threads wait for each other."""
        if self.team.threads > 1:
            self.line("__syncthreads();")

    def constant(self, array: Any, dtype: Any) -> Value:
        """An array that is known already."""
        numbers = np.asarray(array, c_type(dtype))
        if numbers.size == 1:
            return filled(numbers.shape, dtype, numbers.item())
        name = self.name("table")
        self.tables[name] = numbers
        return in_memory(name, numbers.shape, dtype)

    def variable(self, shape: tuple[int, ...], dtype: Any) -> Value:
        """A new array in the threads' own storage."""
        name, size = self.name("v"), math.prod(shape)
        if size <= 1:
            self.line(f"{c_type(dtype)} {name};")
            return Value(shape, dtype, lambda index: name)
        slots = self._slots(size)
        self.line(f"{c_type(dtype)} {name}[{slots}];")
        if slots > _MOST_UNROLLED:
            self._stack_bytes += slots * np.dtype(dtype).itemsize
        if self._stack_bytes > _MOST_STACK_BYTES:
            raise UncoveredError("a run's arrays do not fit in its threads")
        if self.team.deals(size):
            return Value(shape, dtype, lambda index: f"{name}[slot]", is_dealt=True)
        return in_memory(name, shape, dtype)

    def buffer(self, shape: tuple[int, ...], dtype: Any) -> Value:
        """A new array that any thread can read anywhere. Put a barrier on each side of writing to it."""
        size = math.prod(shape)
        if not self.team.deals(size):
            return self.variable(shape, dtype)
        name, kind, length = self.name("shared"), c_type(dtype), size * np.dtype(dtype).itemsize
        length += -length % _ALIGNMENT
        if self._shared_bytes + length <= _MOST_SHARED_BYTES:
            self.line(f"__shared__ {kind} {name}[{size}];")
            self._shared_bytes += length
        else:
            self.line(f"{kind}* {name} = ({kind}*)(scratch + {self.scratch_bytes});")
            self.scratch_bytes += length
        return in_memory(name, shape, dtype)

    def assign(self, target: Value, value: Value, *, is_common: bool = False) -> None:
        """Copy a value. If the target is common to the team, only one thread writes each number."""
        all_have_it = self.team.threads > 1 and not self.team.deals(value.size)
        guard = "if (thread == 0) " if is_common and all_have_it else ""
        with self.each(value.size) as index:
            self.line(f"{guard}{target.at(index)} = {value.at(index)};")

    def copy(self, value: Value) -> Value:
        """A new variable that holds this value."""
        variable = self.variable(value.shape, value.dtype)
        self.assign(variable, value)
        return variable

    def stored(self, value: Value) -> Value:
        """The value, computed just once however often it is read."""
        return self.copy(value) if value.is_formula else value

    def anywhere(self, value: Value) -> Value:
        """The value, readable at any index."""
        return self._publish(value) if value.is_dealt else value

    def reusable(self, value: Value) -> Value:
        """The value, computed just once and readable at any index."""
        return self._publish(value) if value.is_dealt or value.is_formula else value

    def _publish(self, value: Value) -> Value:
        if not self.team.deals(value.size):
            return self.copy(value)
        for published in self._published:
            if value in published:
                return published[value]
        buffer = self._published[-1][value] = self.buffer(value.shape, value.dtype)
        self.barrier()  # Another thread may still be reading what the last trip of a loop put there.
        self.assign(buffer, value)
        self.barrier()
        return buffer

    def _slots(self, size: int) -> int:
        """How many numbers of an array one thread holds."""
        return math.ceil(size / self.team.threads) if self.team.deals(size) else size
