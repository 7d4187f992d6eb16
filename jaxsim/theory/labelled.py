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
from jaxsim.theory.field import Field, Programs

Sweep = Mapping[Any, Any]
_COORDINATE_AXES = ("coord", "other_coord")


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
    setup = Setup(method, objective, None if theta0 is None else checked_theta0(theta0), {})
    programs: Programs = {}
    found = {}
    with jax.enable_x64(True):
        for place, own in _points(setup, axes):
            try:
                found[place] = compute(Field(own.method, own.objective, own.theta0, n, programs))
            except ValueError as error:
                error.add_note(f"That is at the sweep's point {_spell(axes, place)}.")
                raise
    data = {name: _joined(axes, {place: own[name] for place, own in found.items()}) for name in found[min(found)]}
    dataset = xr.Dataset(data, {name: coord for axis in axes for name, coord in axis.coordinates.items()})
    return dataset.assign_coords(
        {dim: np.arange(dataset.sizes[dim]) for dim in _COORDINATE_AXES if dim in dataset.dims}
    )


def _points(setup: Setup, axes: list[Axis]) -> Iterator[tuple[tuple[int, ...], Setup]]:
    """Each point's place in the grid, and its settings."""
    for group in make_groups(setup, axes):
        for within in np.ndindex(group.shape):
            numbers = {path: column.values[within[column.axis]] for path, column in group.columns.items()}
            place = tuple(int(group.indices[axis][index]) for axis, index in enumerate(within))
            yield place, with_leaves(group.setup, numbers)


def _spell(axes: list[Axis], place: tuple[int, ...]) -> str:
    labels = [(axis.labels or next(iter(axis.values.values())))[i] for axis, i in zip(axes, place, strict=True)]
    return ", ".join(f"{axis.name} = {describe(label)}" for axis, label in zip(axes, labels, strict=True))


def _joined(axes: list[Axis], by_place: dict[tuple[int, ...], Any]) -> xr.Variable:
    arrays = {place: np.asarray(value) for place, value in by_place.items()}
    shape = max(array.shape for array in arrays.values())
    dtype = np.result_type(*{array.dtype for array in arrays.values()})
    whole = np.full((*map(len, axes), *shape), np.nan if shape else 0, dtype)
    for place, array in arrays.items():
        corner: Any = (*place, *map(slice, array.shape))
        whole[corner] = array
    return xr.Variable([*(axis.name for axis in axes), *_COORDINATE_AXES[: len(shape)]], whole)
