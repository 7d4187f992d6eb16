"""The points of a sweep, and a label for each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxsim.stats.labels import axis_title, holds_numbers, is_label, spell

_ARRAY_DIGITS = 3
_MOST_ENTRIES_SHOWN = 4


class Point(NamedTuple):
    """One point of a sweep."""

    result: xr.Dataset
    position: dict[Any, int]
    """Its index along each axis."""
    label: str

    @property
    def legend(self) -> str:
        """The label, and how many of the runs diverged."""
        diverged = self.result.get("diverged")
        if diverged is None or not diverged.any():
            return self.label
        return _joined([self.label, f"{int(diverged.sum()):,} of {diverged.size:,} diverged"])


def points_of(result: xr.Dataset, dims: Sequence[Any], opening: str | None) -> Iterator[Point]:
    """Each point of the grid along these axes. Its label begins with the caller's `opening`, if there is one."""
    if opening is None:
        # A method that was picked beforehand keeps its name, and so its colour.
        opening = "" if dims else _joined(_picked_names(result))
    labels = {dim: _legend_labels(result, dim, dims) for dim in dims}
    for indices in np.ndindex(*(result.sizes[dim] for dim in dims)):
        position = dict(zip(dims, indices, strict=True))
        own_labels = [labels[dim][index] for dim, index in position.items()]
        yield Point(result.isel(position), position, label=_joined([str(opening), *own_labels]))


def labels_along(result: xr.Dataset, name: Any, digits: int = 6) -> list[str]:
    """A distinct text for each place along a coordinate. A swept array is told by its entries."""
    shown = f"{name}.values" if _counts_arrays(result, name) else name
    labels = _spelled(result[shown], digits)
    for companion in _companions(result, name):
        if _are_distinct(labels):
            break
        extras = _spelled(result[companion], digits)
        labels = [f"{label}, {_short_name(companion)} = {extra}" for label, extra in zip(labels, extras, strict=True)]
    if _are_distinct(labels):
        return labels
    return [f"{label} (#{index})" for index, label in enumerate(labels)]


def is_numeric(result: xr.Dataset, name: Any) -> bool:
    """Whether a coordinate holds swept numbers, and not names or a count of swept arrays."""
    return holds_numbers(result[name]) and not _counts_arrays(result, name)


def is_text(array: np.ndarray | xr.DataArray) -> bool:
    """Whether its entries are strings, of any of NumPy's kinds."""
    return array.dtype.kind in "OUT"


def _picked_names(result: xr.Dataset) -> list[str]:
    """The names at which axes were picked, as by `sel`."""
    scalars = [coord for name, coord in result.coords.items() if coord.ndim == 0 and is_label(name)]
    return [str(coord.item()) for coord in scalars if is_text(coord)]


def _legend_labels(result: xr.Dataset, dim: Any, all_dims: Sequence[Any]) -> list[str]:
    """In a legend, a number needs the name of what it is."""
    labels = labels_along(result, dim)
    if is_text(result[dim]):
        return labels
    name = _short_name(axis_title(result, dim))
    is_ambiguous = sum(_short_name(other) == name for other in all_dims) > 1
    return [f"{dim if is_ambiguous else name} = {label}" for label in labels]


def _counts_arrays(result: xr.Dataset, name: Any) -> bool:
    """Whether a coordinate is only 0, 1, 2, … for swept arrays, which `<name>.values` holds."""
    swept_values = result.coords.variables.get(f"{name}.values")  # xarray's own look-up reads a dot as an attribute.
    sweeps_arrays = swept_values is not None and swept_values.ndim > result[name].ndim
    is_users_own = result[name].dtype.kind not in "iu" or "labels" in result[name].attrs
    return sweeps_arrays and not is_users_own


def _companions(result: xr.Dataset, name: Any) -> list[Any]:
    """The coordinates that were swept along with this one."""
    dim = result[name].dims[0]
    along_same_axis = [other for other, coord in result.coords.items() if coord.dims[:1] == (dim,)]
    return [other for other in along_same_axis if other not in (dim, name, f"{name}.values", "layout")]


def _spelled(coord: xr.DataArray, digits: int) -> list[str]:
    if coord.ndim == 1:
        return spell(coord.values, digits)
    return [_spelled_array(array) for array in coord.values.astype(float)]


def _spelled_array(array: np.ndarray) -> str:
    without_padding = array[~np.isnan(array)]
    entries = [f"{entry:.{_ARRAY_DIGITS}g}" for entry in without_padding]
    if len(entries) > _MOST_ENTRIES_SHOWN:
        entries = [entries[0], entries[1], "…", entries[-1]]
    return f"[{', '.join(entries)}]"


def _short_name(path: Any) -> str:
    """That of "method.gain" is "gain"."""
    return str(path).removesuffix(".values").rpartition(".")[2]


def _are_distinct(labels: list[str]) -> bool:
    return len(set(labels)) == len(labels)


def _joined(parts: list[str]) -> str:
    return ", ".join(part for part in parts if part)
