"""Labelled results, as the studies read and join them."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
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


def cases(template: str, measured: Estimate, **quantities: Any) -> Iterator[tuple[str, Estimate, dict[str, Any]]]:
    """For each cell of an estimate: its name, its estimate, and its own value of each of the quantities.

    The name is the template filled with the cell's labels, as in "σ = {sigma:g}". A lone cell is named as given.
    A quantity is a number, an array along the estimate's axes, an `Estimate` of either, or None.
    """
    if not measured.dims:
        yield template, measured, jax.tree.map(float, quantities, is_leaf=_is_array)
        return
    zeros = xr.zeros_like(measured.value)
    with xr.set_options(arithmetic_join="exact"):
        grids = jax.tree.map(lambda quantity: zeros + quantity, quantities, is_leaf=_is_array)
    for position in np.ndindex(zeros.shape):
        at = dict(zip(measured.dims, position, strict=True))
        labels = {name: coord.values[()] for name, coord in measured.value[at].coords.items()}
        yield template.format(**labels), measured.isel(at), _cell_of(grids, at)


def _is_array(quantity: Any) -> bool:
    """A list of numbers is one quantity, not several."""
    return isinstance(quantity, list | xr.DataArray)


def _cell_of(grids: dict[str, Any], at: dict[Any, int]) -> dict[str, Any]:
    return jax.tree.map(lambda grid: float(grid[at]), grids, is_leaf=_is_array)
