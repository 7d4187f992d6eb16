"""Reading a result: its axes, and a variable's values."""

from typing import Any

import numpy as np
import xarray as xr


def sweep_axes(result: xr.Dataset) -> list[Any]:
    """The names of the result's sweep axes."""
    if not isinstance(result, xr.Dataset) or "diverged" not in result:
        raise TypeError("A plot takes the whole result, with its variable 'diverged', and then a variable's name.")
    if "run" not in result.dims:
        raise ValueError("A plot is across the axis 'run', which this result lacks. For one run, use .isel(run=[0]).")
    return [dim for dim in result["diverged"].dims if dim != "run"]


def step_axis(result: xr.Dataset, name: str) -> str | None:
    """The axis of a trace's steps, or None if the variable is no trace."""
    for dim in map(str, _stored(result, name).dims):
        if dim == "step" or dim.endswith("_step"):
            return dim
    return None


def trace_axis(result: xr.Dataset, name: str) -> str:
    """The axis of the steps of a variable that has to be a trace."""
    dim = step_axis(result, name)
    if dim is None:
        raise ValueError(f"{name!r} is not a Trace.")
    return dim


def variable(result: xr.Dataset, name: str) -> xr.DataArray:
    """A variable in which every diverged run reads +inf. Results of format 1 hold NaN there."""
    stored = _stored(result, name).astype(float)
    is_nan_by_divergence = stored.isnull() & result["diverged"].astype(bool)
    return stored.where(~is_nan_by_divergence, np.inf)


def values(result: xr.Dataset, name: str, *dims: Any) -> np.ndarray:
    """A variable as an array with these axes, which must be all that it varies along."""
    found = variable(result, name)
    for dim in dims:
        if dim not in found.dims:
            raise ValueError(f"{name!r} does not lie along {dim!r}. Its axes are {found.dims}.")
    others = [dim for dim in found.dims if dim not in dims]
    for dim in others:
        if found.sizes[dim] > 1:
            raise ValueError(f"{name!r} also varies along {dim!r}. Choose one, as in result.isel({{{dim!r}: 0}}).")
    return found.squeeze(others).transpose(*dims).values


def _stored(result: xr.Dataset, name: str) -> xr.DataArray:
    if name not in result:
        raise ValueError(f"The result has no {name!r}. It has {', '.join(map(str, result.data_vars))}.")
    return result[name]
