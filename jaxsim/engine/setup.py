"""A checked request: what each lane simulates. A lane is one run at one point of the sweep."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsim.engine.records import Record, Trace, Watcher
from jaxsim.methods.base import COUNTS, Method
from jaxsim.parts import streams
from jaxsim.parts.base import Part, PyTree, check_parts, describe, is_number, lists_as_arrays, whole
from jaxsim.parts.layout import checked_start

MAX_LANES = 2**31 - 1
_RESERVED = ("theta", "diverged", "diverged_at", "run", "coord", "step", *COUNTS)


@dataclasses.dataclass(frozen=True)
class PerRun:
    """A start for each run: an array, or a pytree of arrays, whose first axis is the run.

    >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), jnp.square, js.PerRun([1, 2]), runs=2, steps=0)
    >>> result["theta"].values.tolist()
    [[1.0], [2.0]]
    """

    starts: PyTree


class Setup(Part):
    """One lane's settings. Its leaves are the program's arguments."""

    method: Method
    objective: Any
    theta0: PyTree
    record: dict[str, Watcher]


@dataclasses.dataclass(frozen=True)
class Axis:
    """One axis of a sweep. It is named after its first path."""

    values: dict[str, np.ndarray]
    """By path, as given: one entry along the first axis for each point."""
    leaves: dict[int, np.ndarray]
    """The same, by the position of the leaf in the setup."""

    @property
    def name(self) -> str:
        return next(iter(self.values))

    def __len__(self) -> int:
        return len(self.values[self.name])


@dataclasses.dataclass(frozen=True)
class Request:
    setup: Setup
    axes: list[Axis]
    per_run: dict[int, np.ndarray]
    runs: int
    steps: int
    seed: int
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.axes), self.runs)

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    def cast(self, leaf: Any) -> Any:
        if streams.is_key(leaf):
            return leaf
        array = np.asarray(leaf)
        if array.dtype == np.int64:
            return array.astype(f"int{8 * self.dtype.itemsize}", copy=False)
        return array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array

    def varying_leaves(self, lanes: np.ndarray) -> dict[int, np.ndarray]:
        """The leaves that differ between lanes, for these lanes, with the lane axis first."""
        *points, run = np.unravel_index(lanes, self.shape)
        picked = {i: values[run] for i, values in self.per_run.items()}
        for axis, point in zip(self.axes, points, strict=True):
            picked |= {i: values[point] for i, values in axis.leaves.items()}
        return {i: self.cast(picked[i]) for i in sorted(picked)}

    def example_leaves(self) -> list[Any]:
        first = self.varying_leaves(np.zeros(1, int))
        return [first[i][0] if i in first else self.cast(leaf) for i, leaf in enumerate(jax.tree.leaves(self.setup))]


def make_request(
    method: Any, objective: Any, theta0: Any, runs: Any, steps: Any, seed: Any, sweep: Any, record: Any, dtype: Any
) -> Request:
    """Check everything that can be checked without tracing."""
    if not isinstance(method, Method):
        raise TypeError(f"method must be a method such as js.SPSA1(...), but it is {describe(method)}.")
    if not callable(objective):
        raise TypeError(f"objective must be a function of theta, but it is {describe(objective)}.")
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be 'float64' or 'float32', but it is {dtype!r}.")
    runs, steps = whole("runs", runs, 1, MAX_LANES), whole("steps", steps, 0, streams.MAX_STEPS)
    streams.run_words(seed, np.zeros(0))
    starts = _per_run_starts(theta0, runs) if isinstance(theta0, PerRun) else None
    if starts is not None:
        theta0 = jax.tree.map(lambda leaf: leaf[0, ...], starts)
    start = theta0 if callable(theta0) else checked_start(theta0)
    setup = Setup(method, objective, start, _checked_records(record or {}, steps))
    check_parts(setup)
    paths = leaf_paths(setup)
    per_run = {} if starts is None else dict(zip(_under(paths, "theta0"), jax.tree.leaves(starts), strict=True))
    axes = _axes(setup, sweep or {}, taken=set(per_run))
    request = Request(setup, axes, per_run, runs, steps, int(seed), np.dtype(dtype))
    if request.lanes > MAX_LANES:
        raise ValueError(f"The sweep and runs make {request.lanes:,} lanes, and the limit is {MAX_LANES:,}.")
    return request


def _per_run_starts(theta0: PerRun, runs: int) -> PyTree:
    starts = checked_start(theta0.starts, "PerRun")
    if any(leaf.shape[:1] != (runs,) for leaf in jax.tree.leaves(starts)):
        shapes = [leaf.shape for leaf in jax.tree.leaves(starts)]
        raise ValueError(f"PerRun needs a first axis of length runs ({runs}), but its shapes are {shapes}.")
    return starts


def _checked_records(records: Any, steps: int) -> dict[str, Watcher]:
    if not isinstance(records, Mapping):
        raise TypeError("record must be a dict, such as {'average': js.Mean()}.")
    for name, record in records.items():
        if not isinstance(name, str) or not name or "/" in name or name in _RESERVED:
            raise ValueError(f"A record cannot be named {name!r}. Use a text without '/' that is none of {_RESERVED}.")
        if not isinstance(record, Record | Trace):
            raise TypeError(f"record[{name!r}] must be like js.Mean(fn) or js.Trace(fn), but is {describe(record)}.")
        record.check_steps(steps)
    return dict(records)


def leaf_paths(setup: Setup) -> list[str]:
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in jax.tree.leaves_with_path(setup)]


def _under(paths: list[str], prefix: str) -> list[int]:
    return [i for i, path in enumerate(paths) if path == prefix or path.startswith(prefix + ".")]


def _axes(setup: Setup, sweep: Any, taken: set[int]) -> list[Axis]:
    if not isinstance(sweep, Mapping):
        raise TypeError("sweep must be a dict, such as {'method.gain.eps': [0.05, 0.1]}.")
    leaves, structure = jax.tree.flatten(setup)
    axes = []
    for key, points in sweep.items():
        axis = Axis({}, {})
        for path, values in _columns(key, points).items():
            for index, column in _swept_leaves(setup, path, values).items():
                if index in taken:
                    raise ValueError(f"The sweep path {path!r} is already set, by another path or by PerRun.")
                taken.add(index)
                axis.leaves[index] = column
            axis.values[path] = _labels(values)
        for point in range(len(axis)):
            changed = [axis.leaves[i][point] if i in axis.leaves else leaf for i, leaf in enumerate(leaves)]
            check_parts(jax.tree.unflatten(structure, changed))
        axes.append(axis)
    return axes


def _columns(key: Any, points: Any) -> dict[str, list[Any]]:
    """The values of each path on one axis."""
    if isinstance(points, str) or not np.iterable(points) or not (points := list(points)):
        raise ValueError(f"sweep[{key!r}] must be a list of at least one value.")
    if not isinstance(key, tuple):
        return {key: points}
    if len(set(key)) < len(key) or any(not np.iterable(point) or len([*point]) != len(key) for point in points):
        raise ValueError(f"sweep[{key!r}] must be a list of tuples, each with one value for each of {len(key)} paths.")
    return dict(zip(key, map(list, zip(*points, strict=True)), strict=True))


def _labels(values: list[Any]) -> np.ndarray:
    leaves = [jax.tree.leaves(lists_as_arrays(value)) for value in values]
    return np.array([one[0] if len(one) == 1 else np.concatenate(list(map(np.ravel, one))) for one in leaves])


def _swept_leaves(setup: Setup, path: str, values: list[Any]) -> dict[int, np.ndarray]:
    paths, leaves = leaf_paths(setup), jax.tree.leaves(setup)
    indices = _find(paths, path)
    is_start = path.startswith("theta0")
    points = [
        jax.tree.leaves(checked_start(v, f"A value of {path}") if is_start else lists_as_arrays(v)) for v in values
    ]
    columns = {}
    for position, index in enumerate(indices):
        if any(len(point) != len(indices) or not is_number(point[position]) for point in points):
            raise ValueError(f"The values of {path!r} must be numbers, or arrays, laid out like the setting itself.")
        if len({np.shape(point[position]) for point in points}) > 1:
            raise ValueError(f"The values of {path!r} differ in shape. Pad them, or call simulate once for each shape.")
        column = np.array([point[position] for point in points])
        if np.isnan(column).any():
            raise ValueError(f"The values of {path!r} hold NaN.")
        if is_start and column.ndim == 1:  # One number starts every coordinate.
            column = np.multiply.outer(column, np.ones(np.shape(leaves[index])))
        columns[index] = column.astype(float) if np.asarray(leaves[index]).dtype.kind == "f" else column
    return columns


def _find(paths: list[str], path: Any) -> list[int]:
    known = [known for known in paths if not known.startswith("record.")]
    if isinstance(path, str) and not path.startswith("record"):
        # The parameters of a wrapped objective can be named without the wrappers.
        short = [p.replace("objective.objective.", "objective.").replace("objective.fn.", "objective.") for p in paths]
        if indices := _under(paths, path) or _under(short, path):
            return indices
    close = difflib.get_close_matches(str(path), known, n=1)
    raise ValueError(
        f"The sweep path {path!r} names no number. {f'Did you mean {close[0]!r}? ' if close else ''}"
        f"These can be swept: {', '.join(known)}. Wrap a function in js.Objective to expose its parameters."
    )
