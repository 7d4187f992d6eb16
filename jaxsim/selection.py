"""xarray objects from which `sel(method="zig-zag")` picks a method, as users expect it to."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

_WAYS_TO_MATCH = ("nearest", "pad", "ffill", "backfill", "bfill")
"""What xarray's `sel` takes for its own option `method`."""


class ArrayByMethod(xr.DataArray):
    """A DataArray whose `sel(method="zig-zag")` picks along its axis `method`.

    xarray's own `sel` has an option of that name, so there the same call silently selects nothing.
    """

    __slots__ = ()

    def sel(self, indexers: Any = None, method: Any = None, *args: Any, **more: Any) -> Any:
        return _select(xr.DataArray.sel, self, indexers, method, *args, **more)

    # xarray keeps a subclass through arithmetic and reductions, but not through these.
    def where(self, *args: Any, **more: Any) -> Any:
        return _by_method(super().where(*args, **more))

    def __array_ufunc__(self, *args: Any, **more: Any) -> Any:
        return _by_method(super().__array_ufunc__(*args, **more))


class DatasetByMethod(xr.Dataset):
    """A Dataset that picks along its axis `method` as an `ArrayByMethod` does. So do its variables."""

    __slots__ = ()

    def sel(self, indexers: Any = None, method: Any = None, *args: Any, **more: Any) -> Any:
        return _select(xr.Dataset.sel, self, indexers, method, *args, **more)

    def __getitem__(self, key: Any) -> Any:
        return _by_method(super().__getitem__(key))


def _by_method(found: Any) -> Any:
    """An array with an axis `method` as an `ArrayByMethod`. Anything else stays as it is."""
    if isinstance(found, xr.DataArray) and "method" in found.dims:
        return ArrayByMethod(found)
    return found


def _select(sel: Callable[..., Any], data: Any, indexers: Any, method: Any, *args: Any, **more: Any) -> Any:
    """xarray's `sel`, except that `method` is a label of that axis unless it is a way to match, like "nearest"."""
    is_way_to_match = method is None or (isinstance(method, str) and method in _WAYS_TO_MATCH)
    if is_way_to_match or "method" not in data.dims:
        return sel(data, indexers, method, *args, **more)
    picked = sel(data, {"method": method}, drop=more.get("drop", False))
    return sel(picked, indexers, None, *args, **more)


def with_labels(array: np.ndarray, coords: Any, dims: Any, name: Any, attrs: Any = None) -> xr.DataArray:
    """A DataArray from which `sel` picks along any of its axes by keyword."""
    return _by_method(xr.DataArray(array, coords, dims, name, attrs))


def selectable_by_method(data: xr.Dataset) -> xr.Dataset:
    """The same data, from which `sel` picks along the axis `method` by keyword."""
    if "method" not in data.dims:
        return data
    return DatasetByMethod(data.data_vars, data.coords, data.attrs)
