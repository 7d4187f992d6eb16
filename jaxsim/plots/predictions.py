"""A prediction, in any of the forms that a user may give, laid on the grid of a sweep."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr


def on_grid(given: Any, result: xr.Dataset, dims: Sequence[Any], argument: str) -> xr.DataArray:
    """One number for each point along these axes. `argument` names what was given, in an error.

    A DataArray, or a dict along one axis, is matched by its labels. Anything else is matched by its shape.
    """
    if isinstance(given, dict) and len(dims) == 1:
        numbers = [np.asarray(number).item() for number in given.values()]
        given = xr.DataArray(numbers, coords=[(dims[0], list(given))])
    if isinstance(given, xr.DataArray):
        given = given.squeeze([dim for dim in given.dims if dim not in dims and given.sizes[dim] == 1])
        if set(given.dims) <= set(dims):
            given = _matched_by_labels(given, result, dims, argument)
    sizes = {dim: result.sizes[dim] for dim in dims}
    return xr.DataArray(_matched_by_shape(np.asarray(given, float), sizes, argument), dims=dims)


def _matched_by_labels(given: xr.DataArray, result: xr.Dataset, dims: Sequence[Any], argument: str) -> xr.DataArray:
    wanted = {dim: result[dim].values for dim in given.indexes if not given[dim].variable.equals(result[dim])}
    try:
        given = given.sel(wanted)
    except KeyError:
        raise ValueError(f"{argument} lacks some of the result's labels, which are {wanted}.") from None
    lacking = [dim for dim in dims if dim not in given.dims]
    return given.expand_dims(lacking).transpose(*dims)


def _matched_by_shape(array: np.ndarray, sizes: dict[Any, int], argument: str) -> np.ndarray:
    shape = tuple(sizes.values())
    squeezed = np.squeeze(array).shape
    is_flat_list = squeezed == (math.prod(shape),)
    is_grid = squeezed == tuple(size for size in shape if size != 1)
    if is_flat_list or is_grid:
        return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        problem = f"{argument} needs one number, or one for each of {sizes}, not the shape {array.shape}."
        raise ValueError(problem) from None
