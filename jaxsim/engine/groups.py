"""The points of a sweep, in groups that differ only in their numbers and so share a program."""

import dataclasses
import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsim.engine.axes import Axis, is_numeric
from jaxsim.engine.paths import Keys, is_within, replaced, resolve, search, setting_at
from jaxsim.methods.base import Method
from jaxsim.parts import streams
from jaxsim.parts.base import Part, PyTree, check_parts, describe
from jaxsim.parts.layout import checked_start, map_coordinates
from jaxsim.parts.names import named_leaves, with_leaves
from jaxsim.parts.values import is_number
from jaxsim.run.setup import Calls, Setup, is_drawn
from jaxsim.tracing.digests import array_digest


@dataclasses.dataclass(frozen=True, eq=False)
class PerRun:
    """A start for each run: an array, or a pytree of arrays, whose first axis is the run.

    >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), jnp.square, js.PerRun([1, 2]), runs=2, steps=0)
    >>> result["theta"].values.tolist()
    [[1.0], [2.0]]
    """

    starts: PyTree


class Column(NamedTuple):
    """The values of one swept number."""

    axis: int
    values: np.ndarray
    """One for each of the group's indices along that axis."""


@dataclasses.dataclass(frozen=True)
class Group:
    """A grid within the sweep's grid."""

    setup: Setup
    """That of its first point."""
    indices: dict[int, np.ndarray]
    """By axis, the points that it covers."""
    columns: dict[str, Column]
    """By path."""

    @property
    def mesh(self) -> tuple[np.ndarray, ...]:
        """Picks the group out of an array over the whole sweep."""
        return np.ix_(*(self.indices[axis] for axis in sorted(self.indices)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.indices[axis]) for axis in sorted(self.indices))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def split(self, paths: set[str]) -> list["Group"]:
        """Smaller groups, within each of which these numbers are the same."""
        axes = sorted({self.columns[path].axis for path in paths & self.columns.keys()})
        if not axes:
            return [self]
        places = itertools.product(*(range(len(self.indices[axis])) for axis in axes))
        return [self._at(dict(zip(axes, place, strict=True))) for place in places]

    def _at(self, places: dict[int, int]) -> "Group":
        def cut(axis: int, array: np.ndarray) -> np.ndarray:
            return array[[places[axis]]] if axis in places else array

        columns = {path: Column(axis, cut(axis, values)) for path, (axis, values) in self.columns.items()}
        setup = with_leaves(self.setup, {path: column.values[0] for path, column in columns.items()})
        return Group(setup, {axis: cut(axis, indices) for axis, indices in self.indices.items()}, columns)


def make_groups(setup: Setup, axes: list[Axis]) -> list[Group]:
    """Apply the axes in turn, outer paths first, so that "method.step_size" can be swept within "method"."""
    groups = [(Group(setup, {}, {}), list[str]())]
    by_depth = sorted(range(len(axes)), key=lambda number: min(path.count(".") for path in axes[number].values))
    for number in by_depth:
        axis = axes[number]
        groups = [(part, swept) for group, swept in groups for part in group.split(_feeding(group, axis))]
        groups = [part for group, swept in groups for part in _along(group, swept, number, axis)]
    for group, _ in groups:
        _check(group)
    return [group for group, _ in groups]


def checked_theta0(theta0: Any, name: str = "theta0") -> Any:
    return theta0 if isinstance(theta0, PerRun) or is_drawn(theta0) else checked_start(theta0, name)


def _feeding(group: Group, axis: Axis) -> set[str]:
    """The swept numbers of any part that this axis changes too, if that part may derive others from them."""
    feeding = set()
    for path in axis.values:
        outer: Any = group.setup
        keys = search(group.setup, path) or ()
        for depth, key in enumerate(keys[:-1], 1):
            outer = setting_at(outer, (key,))
            if isinstance(outer, Part) and not type(outer).__post_init__.__module__.startswith("jaxsim."):
                feeding |= {column for column in group.columns if is_within(column, ".".join(keys[:depth]))}
    return feeding


def _along(group: Group, swept: list[str], number: int, axis: Axis) -> list[tuple[Group, list[str]]]:
    """The groups that one axis makes of one group, each with the full paths that have been swept in it."""
    setups, paths = _apply(group.setup, axis)
    before = named_leaves(group.setup)
    members: dict[Hashable, list[tuple[int, dict[str, Any]]]] = {}
    for index, (setup, own_paths) in enumerate(zip(setups, paths, strict=True)):
        if clash := next((path for path in own_paths if any(is_within(other, path) for other in swept)), None):
            raise ValueError(f"The sweep path {clash!r} is already set, in whole or in part, by another path.")
        key, numbers = _program_key(setup, own_paths, before)
        members.setdefault(key, []).append((index, numbers))
    groups = []
    for points in members.values():
        indices, numbers_by_point = zip(*points, strict=True)
        own_paths = paths[indices[0]]
        columns = {path: c for path, c in group.columns.items() if not any(is_within(path, own) for own in own_paths)}
        for path in numbers_by_point[0]:
            columns[path] = Column(number, np.array([numbers[path] for numbers in numbers_by_point]))
        part = Group(setups[indices[0]], group.indices | {number: np.array(indices)}, columns)
        groups.append((part, swept + own_paths))
    return groups


def _apply(setup: Setup, axis: Axis) -> tuple[list[Setup], list[list[str]]]:
    """For each point of an axis, its settings and the full paths that were set."""
    setups, paths = [setup] * len(axis), [list[str]() for _ in range(len(axis))]
    for path in sorted(axis.values, key=lambda path: path.count(".")):
        values = axis.values[path]
        is_one_number = all(is_number(value) and np.ndim(value) == 0 for value in values)
        has_floats = is_one_number and any(isinstance(value, float) for value in values)
        searched = None
        for index, value in enumerate(values):
            if setups[index] is not searched:  # For the first path of an axis, every point has the same settings.
                searched, keys = setups[index], resolve(setups[index], path)
                old = setting_at(searched, keys)
            if ".".join(keys) in paths[index]:
                raise ValueError(f"The sweep path {path!r} is already set by another path.")
            if _is_start(setups[index], keys):
                value = _as_start(setups[index], old, value, path)
            elif has_floats and not isinstance(value, bool):
                value = float(value)
            else:
                value = _in_kind_of(old, value)
            setups[index] = replaced(setups[index], keys, value)
            paths[index].append(".".join(keys))
    return setups, paths


def _is_start(setup: Setup, keys: Keys) -> bool:
    return keys[0] == "theta0" and (len(keys) == 1 or not is_drawn(setup.theta0))


def _as_start(setup: Setup, old: PyTree, value: Any, path: str) -> Any:
    """One number starts every coordinate that it stands for."""
    start = checked_theta0(value, f"A value of {path}")
    if not is_numeric(start) or old is None or all(map(np.ndim, jax.tree.leaves(start))):
        return start
    if isinstance(old, PerRun):
        old = map_coordinates(lambda leaf: leaf[0], checked_start(old.starts, "PerRun"))
    elif is_drawn(old):
        old = jax.eval_shape(Calls(setup, np.dtype(float)).start, np.uint64(0))
    if is_number(start):
        return map_coordinates(lambda leaf: np.full(leaf.shape, start), old)
    if not _have_one_structure(old, start):
        return start
    return jax.tree.map(lambda leaf, new: new if new.ndim else np.full(leaf.shape, new), old, start)


def _in_kind_of(old: PyTree, value: PyTree) -> PyTree:
    """Integers that take the place of floats become floats, and so stay numbers of the same program."""

    def convert(old: Any, new: Any) -> Any:
        if np.asarray(old).dtype.kind != "f" or np.asarray(new).dtype.kind not in "iu":
            return new
        return float(new) if np.ndim(new) == 0 else np.asarray(new, float)

    is_alike = is_numeric(old) and is_numeric(value) and _have_one_structure(old, value)
    return jax.tree.map(convert, old, value) if is_alike else value


def _have_one_structure(*trees: PyTree) -> bool:
    return len(set(map(jax.tree.structure, trees))) == 1


def _program_key(setup: Setup, swept: list[str], before: dict[str, Any]) -> tuple[Hashable, dict[str, Any]]:
    """What points must have in common to be lanes of one program, and the numbers in which they may differ."""
    key: list[Hashable] = [jax.tree.structure(setup), *swept]
    numbers = {}
    for path, leaf in named_leaves(setup).items():
        if any(is_within(path, outer) for outer in swept) and not streams.is_key(leaf):
            numbers[path] = np.asarray(leaf)
            key.append((numbers[path].shape, numbers[path].dtype.kind))
        elif leaf is not before.get(path):  # A random key, or a number that a part derives from a swept one.
            key.append(array_digest(leaf))
    return tuple(key), numbers


def _check(group: Group) -> None:
    """Check the first point, and each point that differs from it along one axis."""
    setup = group.setup
    if not isinstance(setup.method, Method):
        raise TypeError(f"method must be a method such as js.SPSA1(...), but it is {describe(setup.method)}.")
    if not callable(setup.objective):
        raise TypeError(f"objective must be a function of theta, but it is {describe(setup.objective)}.")
    check_parts(setup)
    for axis, indices in group.indices.items():
        columns = {path: column.values for path, column in group.columns.items() if column.axis == axis}
        changed = {field: getattr(setup, field) for field in {path.partition(".")[0] for path in columns}}
        leaves, structure = named_leaves(changed), jax.tree.structure(changed)
        for place in range(1, len(indices)):
            own = leaves | {path: values[place] for path, values in columns.items()}
            check_parts(jax.tree.unflatten(structure, own.values()))
