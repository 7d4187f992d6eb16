"""The theory at every point of a sweep, along the axes that `simulate` gives the same sweep."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxsim.engine.axes import Axis, read_axes
from jaxsim.engine.groups import checked_theta0, make_groups
from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.names import with_leaves
from jaxsim.run.setup import Setup
from jaxsim.selection import selectable_by_method
from jaxsim.theory.field import Field, Programs

Sweep = Mapping[Any, Any]
Place = tuple[int, ...]
"""A point's index along each axis of the sweep."""
_COORDINATE_DIMS = ("coord", "other_coord")


def over_sweep(
    compute: Callable[[Field], dict[str, Any]],
    method: Any,
    objective: Function | None,
    theta0: PyTree,
    *,
    n: int | None,
    sweep: Sweep,
) -> xr.Dataset:
    """The numbers, vectors and matrices that `compute` gives at each point. Short ones are padded with NaN."""
    axes = read_axes(sweep)
    start = None if theta0 is None else checked_theta0(theta0)
    programs: Programs = {}
    by_name: dict[str, dict[Place, np.ndarray]] = {}
    with jax.enable_x64(True):
        for place, setup in _points(Setup(method, objective, start, {}), axes):
            try:
                found = compute(Field(setup.method, setup.objective, setup.theta0, n, programs))
            except ValueError as error:
                error.add_note(f"That is at the sweep's point {_spell(axes, place)}.")
                raise
            for name, value in found.items():
                by_name.setdefault(name, {})[place] = np.asarray(value)

    variables = {name: _joined(axes, by_place) for name, by_place in by_name.items()}
    labels = {name: coordinate for axis in axes for name, coordinate in axis.coordinates.items()}
    dataset = selectable_by_method(xr.Dataset(variables, labels))
    numbered = {dim: np.arange(dataset.sizes[dim]) for dim in _COORDINATE_DIMS if dim in dataset.dims}
    return dataset.assign_coords(numbered)


def _points(setup: Setup, axes: list[Axis]) -> Iterator[tuple[Place, Setup]]:
    """Each point's place, and its settings."""
    for group in make_groups(setup, axes):
        for in_group in np.ndindex(group.shape):
            numbers = {path: column.values[in_group[column.axis]] for path, column in group.columns.items()}
            place = tuple(int(group.indices[axis][index]) for axis, index in enumerate(in_group))
            yield place, with_leaves(group.setup, numbers)


def _spell(axes: list[Axis], place: Place) -> str:
    words = []
    for axis, index in zip(axes, place, strict=True):
        labels = axis.labels or next(iter(axis.values.values()))
        words.append(f"{axis.name} = {describe(labels[index])}")
    return ", ".join(words)


def _joined(axes: list[Axis], by_place: dict[Place, np.ndarray]) -> xr.Variable:
    shape = max(array.shape for array in by_place.values())
    dtype = np.result_type(*{array.dtype for array in by_place.values()})
    padding = np.nan if shape else 0  # Single values need none, and may be flags or text.
    joined = np.full((*map(len, axes), *shape), padding, dtype)
    for place, array in by_place.items():
        corner: Any = (*place, *map(slice, array.shape))
        joined[corner] = array
    dims = [axis.name for axis in axes] + list(_COORDINATE_DIMS[: len(shape)])
    return xr.Variable(dims, joined)
