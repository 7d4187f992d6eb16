"""An estimate with axes, laid out as a table. A cell is one value with its interval: (value, low, high)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxsim.stats.labels import axis_title, holds_numbers, is_label, spell


def as_frame(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
    """A row for each cell, indexed by its labels. The arrays have the same axes."""
    first = next(iter(columns.values()))
    names = _label_names(first)
    labels = {name: _for_each_cell(first, name, first[name].values) for name in names}
    numbers = {name: array.values.ravel() for name, array in columns.items()}
    return pd.DataFrame(labels | numbers).set_index(names)


def as_rows(
    estimate: Sequence[Any],
    *,
    write_label: Callable[[str], str],
    write_cell: Callable[[Sequence[float]], str],
    across: str | None = None,
) -> list[list[str]]:
    """The headings, and then the rows. The axis `across` gives the columns; without one, each cell has a row."""
    arrays = [xr.DataArray(numbers) for numbers in estimate]
    if across is None:
        first_column = arrays[0]
        headings = [first_column.attrs.get("heading", "estimate")]
    else:
        arrays = [array.transpose(..., across) for array in arrays]
        first_column = arrays[0].isel({across: 0})
        headings = _headings_along(arrays[0], across)

    names = _label_names(first_column)
    titles = [axis_title(first_column, name) for name in names]
    label_columns = [_for_each_cell(first_column, name, spell(first_column[name].values)) for name in names]
    cells = np.stack(arrays, axis=-1).reshape(first_column.size, len(headings), len(arrays))

    rows = [[write_label(text) for text in titles + headings]]
    for index, row_of_cells in enumerate(cells.tolist()):
        labels = [write_label(column[index]) for column in label_columns]
        rows.append(labels + [write_cell(cell) for cell in row_of_cells])
    return rows


def _headings_along(array: xr.DataArray, dim: str) -> list[str]:
    labels = spell(array[dim].values)
    if holds_numbers(array[dim]):  # A number needs the name of what it is.
        return [f"{axis_title(array, dim)} = {label}" for label in labels]
    return labels


def _label_names(array: xr.DataArray) -> list[Any]:
    """The axes, and the numbers that were swept along with them."""
    companions = [name for name, coord in array.coords.items() if coord.ndim == 1 and name not in array.dims]
    return [*array.dims, *filter(is_label, companions)]


def _for_each_cell(array: xr.DataArray, name: Any, labels: Any) -> np.ndarray:
    """The labels along a coordinate, repeated for each cell of the array."""
    along_its_axis = xr.Variable(array[name].dims, labels)
    return along_its_axis.set_dims(dict(array.sizes)).values.ravel()
