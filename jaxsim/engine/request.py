"""The arguments of `simulate`, checked as far as they can be without tracing."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsim.engine.axes import Axis, read_axes
from jaxsim.engine.groups import Group, checked_theta0, make_groups
from jaxsim.methods.base import COUNTS
from jaxsim.parts import streams
from jaxsim.parts.base import describe
from jaxsim.parts.values import whole
from jaxsim.run.records import Record, Trace
from jaxsim.run.setup import Setup

MAX_LANES = 2**31 - 1
FIXED_NAMES = ("theta", "diverged", "diverged_at", "run", "coord")
"""Every result has these variables and axes."""
_RESERVED = (*FIXED_NAMES, "step", *COUNTS)


@dataclasses.dataclass(frozen=True)
class Request:
    """What one call of `simulate` asks for."""

    setup: Setup
    """Before the sweep is applied."""
    axes: list[Axis]
    groups: list[Group]
    runs: range
    length: int
    """The steps of a run, or its budget."""
    on_budget: bool
    seed: int
    dtype: np.dtype

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of the sweep."""
        return tuple(map(len, self.axes))

    @property
    def length_name(self) -> str:
        return "budget" if self.on_budget else "steps"

    def points_of(self, group: Group) -> np.ndarray:
        """The places of a group's points in the flattened grid."""
        return np.ravel_multi_index(group.mesh, self.grid).ravel() if self.axes else np.zeros(1, int)


def make_request(
    method: Any,
    objective: Any,
    theta0: Any,
    *,
    runs: Any,
    steps: Any,
    budget: Any,
    seed: Any,
    sweep: Any,
    record: Any,
    dtype: Any,
) -> Request:
    """Check the arguments of `simulate`, and sort the sweep's points into groups."""
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be 'float64' or 'float32', but it is {dtype!r}.")
    if (steps is None) == (budget is None):
        raise TypeError("Give either steps, or a budget of evaluations.")
    if budget is None:
        length = whole("steps", steps, 0, streams.MAX_STEPS)
    else:
        length = whole("budget", budget, 1, streams.MAX_STEPS)
    runs = _checked_runs(runs)
    seed = streams.checked_seed(seed)
    axes = read_axes({} if sweep is None else sweep)
    if (lanes := len(runs) * math.prod(map(len, axes))) > MAX_LANES:
        raise ValueError(f"The sweep and runs make {lanes:,} lanes, and the limit is {MAX_LANES:,}.")
    is_start_swept = theta0 is None and any("theta0" in axis.values for axis in axes)
    start = None if is_start_swept else checked_theta0(theta0)
    records = _checked_records({} if record is None else record, length)
    setup = Setup(method, objective, start, records)
    return Request(
        setup=setup,
        axes=axes,
        groups=make_groups(setup, axes),
        runs=runs,
        length=length,
        on_budget=budget is not None,
        seed=seed,
        dtype=np.dtype(dtype),
    )


def _checked_runs(runs: Any) -> range:
    if not isinstance(runs, range):
        return range(whole("runs", runs, 1, MAX_LANES))
    if runs.step != 1 or not 0 <= runs.start < runs.stop < 2**63:
        raise ValueError(f"runs must be a count, or range(a, b) with 0 ≤ a < b, but it is {runs!r}.")
    return runs


def _checked_records(records: Any, length: int) -> dict[str, Record | Trace]:
    if not isinstance(records, Mapping):
        raise TypeError("record must be a dict, such as {'average': js.Mean()}.")
    for name, record in records.items():
        is_storable = isinstance(name, str) and name.strip(". ") and name.isprintable() and "/" not in name
        if not is_storable or name in _RESERVED:
            raise ValueError(f"A record cannot be named {name!r}. Use a text without '/' that is none of {_RESERVED}.")
        if not isinstance(record, Record | Trace):
            raise TypeError(f"record[{name!r}] must be like js.Mean(fn) or js.Trace(fn), but is {describe(record)}.")
        record.check_stops(length)
        record.check_steps(length)
    return dict(records)
