"""The points of a sweep, their labels, and a variable's values at one of them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxsim.stats.tables import axis_title, is_label, spell

_ARRAY_DIGITS = 3
_MOST_NUMBERS_SPELLED = 4


class Point(NamedTuple):
    """One point of a sweep."""

    result: xr.Dataset
    at: dict[Any, int]
    """Its position along each axis."""
    label: str

    @property
    def legend(self) -> str:
        """The label, and how many of the runs diverged."""
        flags = self.result.get("diverged", np.array(False))
        count = f"{int(flags.sum()):,} of {flags.size:,} diverged" if flags.any() else ""
        return ", ".join(filter(None, [self.label, count]))


def sweep_axes(result: xr.Dataset) -> list[Any]:
    """The names of the result's sweep axes."""
    if not isinstance(result, xr.Dataset) or "diverged" not in result:
        raise TypeError("A plot takes the whole result, with its variable 'diverged', and then a variable's name.")
    if "run" not in result.dims:
        raise ValueError("A plot is across the axis 'run', which this result lacks. For one run, use .isel(run=[0]).")
    return [dim for dim in result["diverged"].dims if dim != "run"]


def points(result: xr.Dataset, dims: Sequence[Any], label: str | None) -> Iterator[Point]:
    """Each point of the grid along these axes. The caller's label comes first in that of each."""
    names = [_named_labels(result, dim, dims) for dim in dims]
    # A method that was picked beforehand keeps its name, and so its colour.
    scalars = [coord for name, coord in result.coords.items() if coord.ndim == 0 and is_label(name)]
    picked = [str(coord.item()) for coord in scalars if _is_text(coord)]
    opening = [] if dims else picked
    if label is not None:
        opening = [str(label)]
    for position in np.ndindex(*(result.sizes[dim] for dim in dims)):
        index = dict(zip(dims, position, strict=True))
        words = opening + [along[i] for along, i in zip(names, position, strict=True)]
        yield Point(result.isel(index), index, ", ".join(filter(None, words)))


def _is_text(coord: xr.DataArray) -> bool:
    return coord.dtype.kind in "OUT"


def _named_labels(result: xr.Dataset, dim: Any, dims: Sequence[Any]) -> list[str]:
    """Labels for a legend, where a number needs the name of what it is."""
    if _is_text(result[dim]):
        return labels(result, dim)
    name = _last_word(axis_title(result, dim))
    is_shared = [_last_word(other) for other in dims].count(name) > 1
    return [f"{dim if is_shared else name} = {word}" for word in labels(result, dim)]


def _last_word(path: Any) -> str:
    return str(path).removesuffix(".values").rsplit(".")[-1]


def is_numeric(result: xr.Dataset, name: Any) -> bool:
    """Whether a coordinate holds swept numbers, and not names or the positions of swept arrays."""
    return result[name].dtype.kind in "iuf" and not _numbers_arrays(result, name)


def _numbers_arrays(result: xr.Dataset, name: Any) -> bool:
    """Whether a coordinate only counts swept arrays. Floats, and numbers that stand for numbers, are the user's."""
    behind = result.coords.get(f"{name}.values")
    could_be_positions = result[name].dtype.kind in "iu" and "labels" not in result[name].attrs
    return could_be_positions and behind is not None and behind.ndim > result[name].ndim


def labels(result: xr.Dataset, name: Any, digits: int = 6) -> list[str]:
    """A distinct text for each place along a coordinate. A swept array is told by its numbers."""
    words = _spelled(result[f"{name}.values" if _numbers_arrays(result, name) else name], digits)
    dim = result[name].dims[0]
    for other, coord in result.coords.items():  # What was swept along with it may tell the repeats apart.
        is_companion = coord.dims[:1] == (dim,) and other not in (dim, name, f"{name}.values", "layout")
        if is_companion and len(set(words)) < len(words):
            more = _spelled(coord, digits)
            words = [f"{word}, {_last_word(other)} = {extra}" for word, extra in zip(words, more, strict=True)]
    return words if len(set(words)) == len(words) else [f"{word} (#{i})" for i, word in enumerate(words)]


def _spelled(coord: xr.DataArray, digits: int) -> list[str]:
    if coord.ndim == 1:
        return spell(coord.values, digits)
    texts = []
    for array in coord.values.astype(float):
        words = [f"{number:.{_ARRAY_DIGITS}g}" for number in array[~np.isnan(array)]]  # NaN is padding.
        if len(words) > _MOST_NUMBERS_SPELLED:
            words = [*words[:2], "…", words[-1]]
        texts.append(f"[{', '.join(words)}]")
    return texts


def variable(result: xr.Dataset, name: str) -> xr.DataArray:
    """A variable in which every diverged run reads +inf. Results of format 1 hold NaN there."""
    if name not in result:
        raise ValueError(f"The result has no {name!r}. It has {', '.join(map(str, result.data_vars))}.")
    found = result[name].astype(float)
    return found.where(found.notnull() | ~result["diverged"].astype(bool), np.inf)


def values(result: xr.Dataset, name: str, *dims: Any) -> np.ndarray:
    """A variable as an array with these axes, which must be all that it varies along."""
    found = variable(result, name)
    if missing := [dim for dim in dims if dim not in found.dims]:
        raise ValueError(f"{name!r} does not lie along {missing[0]!r}. Its axes are {found.dims}.")
    others = [dim for dim in found.dims if dim not in dims]
    if wide := [dim for dim in others if found.sizes[dim] > 1]:
        raise ValueError(f"{name!r} also varies along {wide[0]!r}. Choose one, as in result.isel({{{wide[0]!r}: 0}}).")
    return found.squeeze(others).transpose(*dims).values


def step_axis(result: xr.Dataset, name: str) -> str | None:
    """The axis of a trace's steps, or None if the variable is no trace."""
    if name not in result:
        variable(result, name)  # Refuses, with the names that there are.
    return next((str(dim) for dim in result[name].dims if dim == "step" or str(dim).endswith("_step")), None)


def on_grid(given: Any, result: xr.Dataset, dims: Sequence[Any], what: str) -> xr.DataArray:
    """A prediction for each point along these axes: from a DataArray by its labels, or else from an array by shape."""
    shape = tuple(result.sizes[dim] for dim in dims)
    if isinstance(given, dict) and len(dims) == 1:
        given = xr.DataArray([np.asarray(value).item() for value in given.values()], [(dims[0], list(given))])
    if isinstance(given, xr.DataArray):
        given = given.squeeze([dim for dim in given.dims if dim not in dims and given.sizes[dim] == 1])
    if isinstance(given, xr.DataArray) and set(given.dims) <= set(dims):
        wanted = {dim: result[dim].values for dim in given.indexes if not given[dim].variable.equals(result[dim])}
        try:
            given = given.sel(wanted)
        except KeyError:
            raise ValueError(f"{what} lacks some of the result's labels, which are {wanted}.") from None
        given = given.expand_dims([dim for dim in dims if dim not in given.dims]).transpose(*dims)
    array = np.asarray(given, float)
    if array.size == np.prod(shape) and np.squeeze(array).shape in ((array.size,), np.empty(shape).squeeze().shape):
        array = array.reshape(shape)
    try:
        return xr.DataArray(np.broadcast_to(array, shape), dims=dims)
    except ValueError:
        sizes = dict(zip(dims, shape, strict=True))
        raise ValueError(f"{what} needs one number, or one for each of {sizes}, not the shape {array.shape}.") from None
