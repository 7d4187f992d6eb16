"""What a back end is. A lane is one run at one point of a sweep, and a tile is the lanes of one call."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from jaxsim.compiler.cache import cached, name_of
from jaxsim.compiler.cost import estimate
from jaxsim.compiler.lapack import leaving_threads_free
from jaxsim.host import cores
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.kept import once_per_jaxpr

LONGEST_STRETCH = 2**18
_MOST_STOPS = 4_096
_ROWS_THAT_EVEN_OUT = 4
"""With so many rows of tiles for each worker, one more or less hardly matters."""
CALL_OVERHEAD = 5_000
"""What it costs XLA's runtime to take one step of a loop, in cheap operations on one number."""
GPU_CARRY_BYTES = 2**27
"""A tile's carry crosses to a card and back at each call. This much takes a few hundredths of a second."""
_GPU_SAMPLE_BYTES = 2**27
Errand = Callable[[], Any]
_cost_of = once_per_jaxpr(estimate)


@dataclasses.dataclass(frozen=True)
class Workload:
    """The size of a job."""

    points: int
    runs: int
    shared_numbers: int
    """How many numbers one point's settings hold."""
    swept_bytes: int
    """The size of those that differ between points."""
    devices: Sequence[Any]
    processes: int
    numbers: tuple[str, ...] = ()
    """The paths of the numbers that a step takes."""
    swept: tuple[str, ...] = ()
    """The paths of the numbers that differ between points."""
    ticks: float = math.inf
    """The length of a run."""

    @property
    def lanes(self) -> int:
        return self.points * self.runs

    @property
    def is_on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def threads(self) -> int:
        """How many tiles a process works on at once."""
        return max(cores(), len(self.devices)) if self.is_on_cpu else len(self.devices)

    @property
    def workers(self) -> int:
        return self.threads * self.processes


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How a back end wants a job cut up."""

    tiles: list[range]
    """The lanes of each tile, with the points in order and each point's runs together."""
    width: int
    """Lanes in a call. A short tile is padded with copies of its last lane."""
    one_point: bool
    """Whether each tile lies within one point of the sweep, so that its lanes share the swept numbers."""
    stretch: int
    """Calls end at multiples of this many ticks, so a resumed job repeats an unbroken one exactly."""
    stops: int
    """The most legs in a call."""
    is_paced: bool = False
    """Whether a call may pass some of those multiples, as time allows, since that changes no result."""


class Inputs(NamedTuple):
    """What does not change while a tile runs. Arrays that differ between lanes have the lane as their first axis."""

    constants: list[list[Any]]
    """The program's."""
    shared: Arrays
    """The numbers that all the lanes have in common."""
    own: Arrays
    """The other numbers."""
    words: Any
    """The word of each lane's key."""

    def with_lanes(self, change: Callable[[Any], Any]) -> "Inputs":
        """With a change to the pytrees that differ between lanes."""
        return self._replace(own=change(self.own), words=change(self.words))

    def of_one_lane(self) -> "Inputs":
        """The shapes and dtypes of what one run takes."""

        def first(tree: Any) -> Any:
            return jax.tree.map(lambda array: array[0, ...], tree)

        return shapes_of(self.with_lanes(first))


class Schedule(NamedTuple):
    """One call's work, in legs. Its arrays have `Tiling.stops` entries, so that every call has the same shapes."""

    legs: Any
    """How many entries are used."""
    firsts: Any
    """The first tick of each leg."""
    lasts: Any
    """Its last tick. A leg with last < first takes no step."""
    wanted: Arrays
    """By record, whether to sample it at the end of each leg."""


class Stretch(NamedTuple):
    """What one call gives, with the lane as the first axis."""

    carry: Arrays
    samples: Arrays
    """By record, (lane, leg, …). Only the wanted legs mean anything."""


class Backend:
    """A subclass sets `tiling`, and writes `compile` and `advance`."""

    name: ClassVar[str]
    trial_name: Hashable = None
    """If `compile` sets this, the code that it names must first agree with the reference, on any number of lanes."""
    tiling: Tiling
    errands: list[Errand]
    """Work that must be done soon anyway, and is kept once done. It fills the time in which XLA compiles."""

    def __init__(self, program: Program, workload: Workload) -> None:
        self.program, self.workload = program, workload
        self.cost = _cost_of(program.step.graph.jaxpr)
        self._step_names = tuple(name_of(graph) for graph in program.graphs[1:])
        self._compiled: dict[Hashable, Any] = {}
        self.errands = []

    def compile(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> None:
        """Get ready for calls like this, or raise if this back end cannot run the program."""
        raise NotImplementedError

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        """Take a tile through a schedule. The carry comes and goes as NumPy arrays. Threads may call this at once."""
        raise NotImplementedError

    @property
    def carry_bytes(self) -> int:
        """The size of one lane's carry."""
        return size_in_bytes(self.program.init.shapes)

    @property
    def sample_bytes(self) -> int:
        """The size of one sample of every record, for one lane."""
        return size_in_bytes([sample.shapes for sample in self.program.samples.values()])

    @property
    def moved_bytes(self) -> int:
        """What goes to a device for each lane at each call."""
        return self.carry_bytes + self.workload.swept_bytes

    def refuse_callbacks(self) -> None:
        """Raise if the program calls back into Python, as only the reference's may."""
        if any(map(calls_python, self.program.graphs[1:])):
            raise NotImplementedError("it calls back into Python")

    def paced_tiling(self, most_lanes: int, *, stretch: int, least_width: int = 1) -> Tiling:
        """For a GPU: tiles as large as they may be, whatever points of the sweep they hold."""
        fitting_samples = _GPU_SAMPLE_BYTES // max(self.sample_bytes, 1)
        tiles = self.cut(max(min(most_lanes, fitting_samples), 1), one_point=False)
        width = max(len(tiles[0]), least_width)
        stops = self.stops_within(_GPU_SAMPLE_BYTES, width)
        return Tiling(tiles, width, one_point=False, stretch=stretch, stops=stops, is_paced=True)

    def cut(self, most_lanes: int, *, one_point: bool) -> list[range]:
        """Tiles of one size, or nearly, and of such a number that each worker gets an equal share."""
        workload = self.workload
        workers = workload.workers
        # A row is a span of lanes that no tile crosses: one point's, or all of them.
        row_length = workload.runs if one_point else workload.lanes
        rows = workload.lanes // row_length
        tiles_in_row = math.ceil(row_length / most_lanes)
        is_worth_sharing = self.cost.work * row_length > workers * CALL_OVERHEAD
        if rows < _ROWS_THAT_EVEN_OUT * workers and is_worth_sharing:
            multiple = workers // math.gcd(workers, rows)
            tiles_in_row = multiple * math.ceil(tiles_in_row / multiple)
        size = math.ceil(row_length / tiles_in_row)
        tiles = []
        for row_start in range(0, workload.lanes, row_length):
            row = range(row_start, row_start + row_length)
            tiles += [row[start : start + size] for start in range(0, row_length, size)]
        return tiles

    def stops_within(self, buffer_bytes: int, lanes: int) -> int:
        """How many legs' samples, for so many lanes, fit in a buffer."""
        if not self.sample_bytes:
            return 1
        return int(np.clip(buffer_bytes // (self.sample_bytes * lanes), 1, _MOST_STOPS))

    def compiled(self, variant: Hashable, device: Any, fn: Callable[..., Any], options: Any, *args: Any) -> Any:
        """`fn`, which runs the program in a way that `variant` names, compiled for arguments like these."""
        if (variant, device) not in self._compiled:
            name = (self.name, variant, self._step_names)
            self._compiled[variant, device] = compile_once(name, device, fn, options, *args, errands=self.errands)
        return self._compiled[variant, device]

    def remembered(self, variant: Hashable, build: Callable[[], Any], *args: Any) -> Any:
        """What `build` gave for the same program, the same `variant`, and arguments like these."""
        return cached((self.name, variant, self._step_names, _signature(args)), build)


def compile_once(
    name: Hashable, device: Any, fn: Callable[..., Any], options: Any, *args: Any, errands: Sequence[Errand] = ()
) -> Any:
    """`fn` compiled for this device and for arguments like these. `name` must say all that it computes."""

    def build() -> Any:
        is_cpu = device.platform == "cpu"
        with jax.default_device(device), our_promotion():
            traced = jax.jit(fn, compiler_options=options if is_cpu else None).trace(*shapes_of(args))
            lowered = traced.lower()
            # Tracing and lowering need Python's lock, and compiling does not. So the errands begin only now.
            with ThreadPoolExecutor(1) as pool:
                for errand in errands:  # One that fails is run again where it is needed, and raises there.
                    pool.submit(_run_errand, errand)
                program = lowered.compile()
        return leaving_threads_free(program, Graph.of(traced.jaxpr)) if is_cpu else program

    return cached((name, device, str(options), _signature(args)), build)


def _run_errand(errand: Errand) -> None:
    with jax.enable_x64(True):
        errand()


@contextlib.contextmanager
def our_promotion() -> Iterator[None]:
    """The caller's strict promotion rules are for the caller's code, which is traced before a back end gets it."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def shapes_of(tree: Any) -> Any:
    """The tree, with a shape and a dtype in place of each array."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _signature(args: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, *((leaf.shape, leaf.dtype) for leaf in leaves)


def stretch_for(work: float, step_work: float) -> int:
    """The power of two whose steps take about so much work."""
    return 2 ** int(np.clip(math.log2(work / step_work), 0, math.log2(LONGEST_STRETCH)))


def size_in_bytes(tree: Any) -> int:
    """That of all the tree's arrays together."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
