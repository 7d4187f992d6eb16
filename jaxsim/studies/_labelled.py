"""Labelled results, as the studies read and join them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxsim.stats import Estimate


def signed(result: xr.Dataset, name: str) -> xr.DataArray:
    """A variable that can have either sign. A diverged run has no such value, so it reads NaN in place of +inf."""
    return result[name].where(~result["diverged"])


def joined(axis: str, parts: Mapping[Any, Any]) -> Any:
    """Arrays or datasets along a new first axis, labelled by their keys."""
    bare = [part.reset_coords(drop=True) for part in parts.values()]
    return xr.concat(bare, axis, join="exact").assign_coords({axis: list(parts)})


def along(axis: str, numbers: Mapping[Any, Any]) -> xr.DataArray:
    """A number for each label of an axis."""
    return xr.DataArray(list(numbers.values()), {axis: list(numbers)})


def cases(template: str, measured: Estimate, *numbers: Any) -> Iterator[tuple[Any, ...]]:
    """For each cell of an estimate: its name, its estimate, and its own of each of the numbers.

    The name is the template filled with the cell's labels, as in "σ = {sigma:g}". One quantity is named as given.
    """
    if not measured.dims:
        yield template, measured, *map(float, numbers)
        return
    with xr.set_options(arithmetic_join="exact"):
        grids = [xr.zeros_like(measured.value) + each for each in numbers]
    for position in np.ndindex(measured.value.shape):
        at = dict(zip(measured.dims, position, strict=True))
        labels = {name: coord.values[()] for name, coord in measured.value[at].coords.items()}
        yield template.format(**labels), measured.isel(at), *(float(grid[at]) for grid in grids)
