"""The points of a sweep, in groups that differ only in their numbers and so share a program."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsim.engine.axes import Axis, is_numeric
from jaxsim.engine.paths import Keys, changes, is_within, replaced, resolve, search, setting_at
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
    """A start for each run, to pass as `theta0`.

    Args:
        starts: An array, or a pytree of arrays, whose first axis is the run. With `runs=range(a, b)` it holds just
            those b − a starts.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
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
    """By path, the numbers that differ between its points."""
    swept: tuple[str, ...] = ()
    """The full paths that its axes set."""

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
        indices = {axis: cut(axis, own) for axis, own in self.indices.items()}
        return Group(setup, indices, columns, self.swept)


class _Point(NamedTuple):
    """One point of one axis."""

    setup: Setup
    paths: list[str]
    """The full paths that the axis has set."""


class _Form(NamedTuple):
    """A point, taken apart."""

    program: Hashable
    """Equal for points that can be lanes of one program."""
    numbers: dict[str, Any]
    """By path, the numbers in which such points may differ."""


def make_groups(setup: Setup, axes: list[Axis]) -> list[Group]:
    """Apply the axes in turn, outer paths first, so that "method.step_size" can be swept within "method"."""

    def depth(number: int) -> int:
        return min(path.count(".") for path in axes[number].values)

    groups = [Group(setup, indices={}, columns={})]
    for number in sorted(range(len(axes)), key=depth):
        axis = axes[number]
        groups = [part for group in groups for part in group.split(_feeding(group, axis))]
        groups = [part for group in groups for part in _along(group, number, axis)]
    for group in groups:
        _check(group)
    return groups


def checked_theta0(theta0: Any, name: str = "theta0") -> Any:
    """A start as NumPy arrays. A `PerRun` or a function of a key is checked later, and stays as it is."""
    return theta0 if isinstance(theta0, PerRun) or is_drawn(theta0) else checked_start(theta0, name)


def _feeding(group: Group, axis: Axis) -> set[str]:
    """The swept numbers of any part that this axis changes too, if that part may derive others from them."""
    feeding = set()
    for path in axis.values:
        outer: Any = group.setup
        keys = search(group.setup, path) or ()
        for depth, key in enumerate(keys[:-1], 1):
            outer = setting_at(outer, (key,))
            may_derive = isinstance(outer, Part) and not type(outer).__post_init__.__module__.startswith("jaxsim.")
            if may_derive:
                feeding |= {column for column in group.columns if is_within(column, ".".join(keys[:depth]))}
    return feeding


def _along(group: Group, number: int, axis: Axis) -> Iterator[Group]:
    """The groups that the axis with this number makes of one group."""
    points = _apply(group.setup, axis)
    forms = list(_forms(points, group.setup))
    members: dict[Hashable, list[int]] = {}
    for index, form in enumerate(forms):
        members.setdefault(form.program, []).append(index)
    for indices in members.values():
        first = points[indices[0]]
        columns = dict(group.columns)
        for path in first.paths:
            if any(is_within(earlier, path) for earlier in group.swept):
                raise ValueError(f"The sweep path {path!r} is already set, in whole or in part, by another path.")
            columns = {name: column for name, column in columns.items() if not is_within(name, path)}
        for path in forms[indices[0]].numbers:
            columns[path] = Column(number, np.array([forms[index].numbers[path] for index in indices]))
        yield Group(first.setup, group.indices | {number: np.array(indices)}, columns, (*group.swept, *first.paths))


def _apply(setup: Setup, axis: Axis) -> list[_Point]:
    """The settings at each point of an axis."""
    points = [_Point(setup, paths=[])] * len(axis)
    for path in sorted(axis.values, key=lambda path: path.count(".")):
        points = list(_with_values(points, path, axis.values[path]))
    return points


def _with_values(points: list[_Point], path: str, values: list[Any]) -> Iterator[_Point]:
    """Each point with its own value at one path."""
    are_scalars = all(is_number(value) and np.ndim(value) == 0 for value in values)
    are_floats = are_scalars and any(isinstance(value, float) for value in values)
    searched = None
    for point, value in zip(points, values, strict=True):
        if point.setup is not searched:  # For the first path of an axis, every point has the same settings.
            searched, keys = point.setup, resolve(point.setup, path)
            old, full_path = setting_at(searched, keys), ".".join(keys)
        if full_path in point.paths:
            raise ValueError(f"The sweep path {path!r} is already set by another path.")
        if _is_start(point.setup, keys):
            value = _as_start(point.setup, old, value, path)
        elif are_floats and not isinstance(value, bool):
            value = float(value)
        else:
            value = _in_kind_of(old, value)
        yield _Point(replaced(point.setup, keys, value), [*point.paths, full_path])


def _is_start(setup: Setup, keys: Keys) -> bool:
    return keys[0] == "theta0" and (len(keys) == 1 or not is_drawn(setup.theta0))


def _as_start(setup: Setup, old: PyTree, value: Any, path: str) -> Any:
    """One number starts every coordinate that it stands for."""
    start = checked_theta0(value, f"A value of {path}")
    has_lone_number = is_numeric(start) and not all(map(np.ndim, jax.tree.leaves(start)))
    if old is None or not has_lone_number:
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
        is_integer_for_float = np.asarray(old).dtype.kind == "f" and np.asarray(new).dtype.kind in "iu"
        if not is_integer_for_float:
            return new
        return float(new) if np.ndim(new) == 0 else np.asarray(new, float)

    is_alike = is_numeric(old) and is_numeric(value) and _have_one_structure(old, value)
    return jax.tree.map(convert, old, value) if is_alike else value


def _have_one_structure(*trees: PyTree) -> bool:
    return len(set(map(jax.tree.structure, trees))) == 1


def _forms(points: list[_Point], unswept: Setup) -> Iterator[_Form]:
    """The form of each point. Taking a point apart is slow, so one that just renumbers a model borrows its form."""
    before = named_leaves(unswept)
    model, model_form = points[0], _form_of(points[0], before)
    for point in points:
        form = _renumbered(model, model_form, point)
        if form is None:
            model = point
            form = model_form = _form_of(point, before)
        yield form


def _form_of(point: _Point, before: dict[str, Any]) -> _Form:
    """`before` holds the leaves of the settings that the axis was applied to."""
    words: list[Hashable] = [jax.tree.structure(point.setup), *point.paths]
    numbers = {}
    for path, leaf in named_leaves(point.setup).items():
        if any(is_within(path, outer) for outer in point.paths) and not streams.is_key(leaf):
            numbers[path] = leaf
            words.append(_number_type(leaf))
        elif leaf is not before.get(path):  # A random key, or a number that a part derives from a swept one.
            words.append(array_digest(leaf))
    return _Form(program=tuple(words), numbers=numbers)


def _renumbered(model: _Point, model_form: _Form, point: _Point) -> _Form | None:
    """A point's form, if it differs from the model only in having other numbers of the same types."""
    if point.paths != model.paths:
        return None
    numbers = dict(model_form.numbers)
    for path, old, new in changes(model.setup, point.setup):
        is_swept_number = path in numbers and numbers[path] is old
        if not is_swept_number or type(new) is not type(old) or _number_type(new) != _number_type(old):
            return None
        numbers[path] = new
    return _Form(model_form.program, numbers)


def _number_type(leaf: Any) -> Hashable:
    array = np.asarray(leaf)
    return array.shape, array.dtype.kind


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
