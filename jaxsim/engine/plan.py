"""For each group of points: its program, its numbers, and the ticks at which it is sampled and ends."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsim.compiler.cache import compiled
from jaxsim.engine.budget import price_paths, require_opening_fits, steps_within
from jaxsim.engine.groups import Group, PerRun
from jaxsim.engine.request import Request
from jaxsim.parts import streams
from jaxsim.parts.layout import checked_start, coordinates_of, map_coordinates
from jaxsim.parts.names import Arrays, named_leaves
from jaxsim.parts.values import is_table, own_view
from jaxsim.run.outline import WORD
from jaxsim.run.program import Program, trace_objective, trace_program, without_start
from jaxsim.run.setup import Setup
from jaxsim.tracing.loops import with_ending_loops
from jaxsim.tracing.traced import Traced


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """All that is needed to run one group, whatever the back end.

    A *tick* is one pass of its program: a step or, where a budget must be metered as it is spent, an evaluation.
    """

    request: Request
    group: Group
    setup: Setup
    """The group's, with the first run's start in place of any `PerRun`."""
    per_run: Arrays
    """By path, those starts, for each of the request's runs."""
    program: Program
    numbers: Arrays
    """By path, the numbers of the group's first lane."""

    @functools.cached_property
    def objective(self) -> Traced:
        """(numbers, carry, word) → one measurement where a run stands."""
        return trace_objective(self.setup, self.numbers, self.request.dtype, self.program)

    @functools.cached_property
    def measure(self) -> Callable[..., Any]:
        """`objective`, compiled, and safe at a point where it overflows."""
        objective = Traced(with_ending_loops(self.objective.graph), self.objective.shapes)
        return compiled(objective, without_start(self.numbers), self.program.init.shapes, WORD)

    @functools.cached_property
    def length(self) -> int:
        """In ticks."""
        return int(self._ticks["the end"][0])

    @functools.cached_property
    def stops(self) -> Arrays:
        """By sampled record, the tick of each of its samples. Under a budget, neighbours may be equal."""
        return {name: self._ticks[f"the trace {name}"] for name in self.program.samples}

    @functools.cached_property
    def _ticks(self) -> Arrays:
        """The end and each record's samples, turned from the user's steps or evaluations into ticks."""
        length = self.request.length
        times = {f"the trace {name}": self.setup.record[name].stops(length) for name in self.program.samples}
        times["the end"] = np.array([length])
        if self.program.price is None:
            return times
        return steps_within(self.program, self.numbers, times, type(self.setup.method).__name__)

    def varying(self, points: np.ndarray, runs: np.ndarray, *, only_starts: bool = False) -> Arrays:
        """The numbers that differ between lanes, by path.

        Args:
            points: For each lane, its place among the group's points.
            runs: For each lane, the index of its run.
            only_starts: Whether to leave out the swept numbers, and give just those of `PerRun`.
        """
        places = np.unravel_index(points, self.group.shape or (1,))
        columns = {} if only_starts else self.group.columns
        picked = {path: column.values[places[column.axis]] for path, column in columns.items()}
        picked |= {path: starts[runs - self.request.runs.start] for path, starts in self.per_run.items()}
        return {path: _cast(path, values, self.request.dtype) for path, values in picked.items()}


def make_plans(request: Request) -> list[Plan]:
    """Trace each group. One whose points pay different prices for a step is split, since they end apart."""
    plans = []
    for group in request.groups:
        setup, per_run = _with_first_start(group.setup, request.runs)
        numbers = _numbers(setup, request.dtype)
        program = trace_program(setup, numbers, request.dtype, on_budget=request.on_budget)
        if request.on_budget:
            require_opening_fits(program, request.length, type(setup.method).__name__)
        for part in group.split(price_paths(program, numbers)):
            if part is not group:
                setup, _ = _with_first_start(part.setup, request.runs)
                numbers = _numbers(setup, request.dtype)
            plans.append(Plan(request, part, setup, per_run, program, numbers))
    return plans


def _with_first_start(setup: Setup, runs: range) -> tuple[Setup, Arrays]:
    """The settings with the first run's start in place of any `PerRun`, and all its starts by path."""
    if not isinstance(setup.theta0, PerRun):
        return setup, {}
    starts = checked_start(setup.theta0.starts, "PerRun")
    shapes = [leaf.shape for leaf in coordinates_of(starts)]
    if any(shape[:1] != (len(runs),) for shape in shapes):
        raise ValueError(f"PerRun needs a first axis of length runs ({len(runs)}), but its shapes are {shapes}.")
    first = setup.with_setting("theta0", map_coordinates(lambda leaf: leaf[0, ...], starts))
    per_run = named_leaves({"theta0": starts})
    if not per_run.keys() <= named_leaves(first).keys():
        raise TypeError("PerRun takes only arrays. To start each run from its own model, make it from a key.")
    return first, per_run


def _numbers(setup: Setup, dtype: np.dtype) -> Arrays:
    return {path: _cast(path, leaf, dtype) for path, leaf in named_leaves(setup).items()}


def _cast(path: str, leaf: Any, dtype: np.dtype) -> Any:
    """With the width that JAX gives its numbers under this dtype."""
    if not is_table(leaf) and streams.is_key(leaf):
        return leaf
    array = own_view(np.asarray(leaf))
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False)
    if array.dtype.kind not in "iu" or array.dtype.itemsize <= dtype.itemsize:
        return array
    narrow = array.astype(f"{array.dtype.kind}{dtype.itemsize}")
    if np.any(narrow != array):
        raise ValueError(f"{path} holds integers that do not fit in 32 bits. Give floats, or use dtype='float64'.")
    return narrow
