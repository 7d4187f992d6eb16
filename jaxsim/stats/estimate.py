"""A value with its interval, for one quantity or for each cell of a sweep, and verdicts on it."""

import enum
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxsim.stats import tables

_WAYS_TO_MATCH = ("nearest", "pad", "ffill", "backfill", "bfill")
_MOST_ROWS_SHOWN = 200
_FEWEST_DIGITS, _PLAIN_DIGITS, _MOST_DIGITS = 4, 5, 9


class ByMethod(xr.DataArray):
    """A DataArray with an axis named `method`.

    xarray's `sel` has an option of that name, so there `sel(method="zig-zag")` silently selects nothing.
    """

    __slots__ = ()

    def sel(self, indexers: Any = None, method: Any = None, *args: Any, **more: Any) -> Any:
        """As in xarray, except that `method=` picks along that axis unless it is a way to match, like "nearest"."""
        is_way_to_match = method is None or (isinstance(method, str) and method in _WAYS_TO_MATCH)
        if is_way_to_match or "method" not in self.dims:
            return super().sel(indexers, method, *args, **more)
        return super().sel({"method": method}, drop=more.get("drop", False)).sel(indexers, None, *args, **more)


class Estimate(NamedTuple):
    """A value and its confidence interval: three floats, or three DataArrays with the same axes and labels.

    With axes it prints as a table, and `sel` and `isel` pick cells from it.

    >>> import xarray as xr
    >>> errors = xr.DataArray([[1, 2, 3], [5, 5, 5]], {"method": ["a", "b"], "run": range(3)}, name="error")
    >>> js.stats.mean(errors)
    method  mean of error [95%]
    a       2 [-0.4841, 4.484]
    b       5 [5, 5]
    >>> js.stats.mean(errors).sel(method="b")
    Estimate(value=5.0, low=5.0, high=5.0)
    """

    value: Any
    low: Any
    high: Any

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of its axes. One quantity has none."""
        return getattr(self.value, "dims", ())

    def scaled(self, factor: Any) -> "Estimate":
        """The estimate of a positive multiple. The factor is a number, or a DataArray of one for each label."""
        return self._map(lambda numbers: numbers * factor)

    def sel(self, labels: dict[str, Any] | None = None, **more: Any) -> "Estimate":
        """The cells with these labels. Every keyword names an axis, `method` too."""
        return self._map(lambda numbers: numbers.sel((labels or {}) | more))

    def isel(self, positions: dict[str, Any] | None = None, **more: Any) -> "Estimate":
        """The cells at these positions, as in xarray."""
        return self._map(lambda numbers: numbers.isel((positions or {}) | more))

    def to_pandas(self) -> pd.DataFrame:
        """A row for each cell, indexed by the axes, with the columns `value`, `low` and `high`."""
        if not self.dims:
            return pd.DataFrame([self], columns=self._fields)
        labels = _labels(self.value)
        columns = {name: _by_cell(self.value, name, self.value[name].values) for name in labels}
        columns |= {name: numbers.values.ravel() for name, numbers in self._asdict().items()}
        return pd.DataFrame(columns).set_index(labels)

    def to_csv(self, path: tables.File | None = None) -> str:
        """`to_pandas()` as CSV with every digit. It is also written to `path`, if you give one."""
        frame = self.to_pandas().reset_index(drop=not self.dims)
        return tables.as_csv(frame, path)

    def to_latex(self, path: tables.File | None = None, *, columns: str | None = None) -> str:
        """The table as a LaTeX tabular, which needs the package booktabs.

        Args:
            path: A file to write it to as well.
            columns: An axis to lay across the table. By default each cell has a row.

        Returns:
            The LaTeX.
        """
        return tables.written(tables.as_latex(_rows(self, tables.latex_text, as_formula, columns)), path)

    def __str__(self) -> str:
        return "\n".join(tables.as_text(_rows_to_show(self))) if self.dims else _as_text(self)

    def __repr__(self) -> str:
        return str(self) if self.dims else f"Estimate(value={self.value!r}, low={self.low!r}, high={self.high!r})"

    def _repr_html_(self) -> str:
        return tables.as_html(_rows_to_show(self))

    def _map(self, fn: Callable[[Any], Any]) -> "Estimate":
        with xr.set_options(keep_attrs=True):
            return Estimate(*(numbers if np.ndim(numbers) else float(numbers) for numbers in map(fn, self)))


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Verdict(enum.StrEnum):
    """What an interval says of a claim."""

    HOLDS = "holds"
    FAILS = "fails"
    NOT_RESOLVED = "not resolved"
    NOT_YET_ASYMPTOTIC = "not yet asymptotic"
    """A study's word for a miss that theory expects of so short a run. `verdict` never returns it."""


def verdict(estimate: Estimate, low: Any = -np.inf, high: Any = np.inf) -> Any:
    """Whether the quantity lies from `low` to `high`: it holds if the whole interval does, and fails if none does.

    Args:
        estimate: The quantity.
        low: The least value allowed: a number, or a DataArray of one for each label.
        high: The greatest, likewise.

    Returns:
        A `Verdict`. For an estimate with axes, a DataArray of their texts.

    >>> str(js.stats.verdict(js.stats.Estimate(1.0, 0.9, 1.1), 0.8, 1.05))
    'not resolved'
    """
    is_inside = (estimate.low >= low) & (estimate.high <= high)
    is_outside = (estimate.high < low) | (estimate.low > high)
    words = xr.where(is_outside, Verdict.FAILS.value, Verdict.NOT_RESOLVED.value)
    words = xr.where(is_inside, Verdict.HOLDS.value, words)
    return with_labels(words.values, words.coords, words.dims, "verdict") if words.ndim else Verdict(words.item())


def with_labels(array: np.ndarray, coords: Any, dims: Any, name: Any, attrs: Any = None) -> xr.DataArray:
    """A DataArray from which `sel` picks along any of its axes by keyword."""
    kind = ByMethod if "method" in dims else xr.DataArray
    return kind(array, coords, dims, name, attrs)


def _as_text(cell: Estimate) -> str:
    value, low, high = map(float, cell)
    digits = _PLAIN_DIGITS
    if math.isfinite(value) and 0 < high - low < math.inf:  # Enough to tell the ends apart.
        needed = 3 + math.log10(max(abs(value) / (high - low), 1))
        digits = int(min(max(needed, _FEWEST_DIGITS), _MOST_DIGITS))
    return f"{value:.{digits}g} [{low:.{digits}g}, {high:.{digits}g}]"


def as_formula(cell: Estimate) -> str:
    """One value and its interval, as LaTeX."""
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", _as_text(cell))
    text = text.replace(" [", r"\;[").replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")
    return f"${text}$"


def _labels(array: xr.DataArray) -> list[Any]:
    """The axes, and the numbers that were swept along with them."""
    companions = [name for name, coord in array.coords.items() if coord.ndim == 1 and name not in array.dims]
    return [*array.dims, *filter(tables.is_label, companions)]


def _by_cell(array: xr.DataArray, name: Any, labels: Any) -> np.ndarray:
    """The labels along a coordinate, repeated for each cell of the array."""
    return xr.Variable(array[name].dims, labels).set_dims(dict(array.sizes)).values.ravel()


def _rows(
    estimate: Estimate, word: Callable[[str], str], cell: Callable[[Estimate], str], across: str | None = None
) -> list[list[str]]:
    """The estimate as a table. `word` writes each label, and `cell` each value with its interval."""
    if across is not None and across not in estimate.dims:
        raise ValueError(f"columns={across!r} is not among the estimate's axes, {estimate.dims}.")
    ordered = [xr.DataArray(numbers) for numbers in estimate]
    if across is None:
        down = ordered[0]
        headings = [down.attrs.get("heading", "estimate")]
    else:
        ordered = [numbers.transpose(..., across) for numbers in ordered]
        down = ordered[0].isel({across: 0})
        headings = tables.spell(ordered[0][across].values)
        if ordered[0][across].dtype.kind in "iuf":  # A number needs the name of what it is.
            headings = [f"{tables.axis_title(ordered[0], across)} = {label}" for label in headings]
    names = _labels(down)
    labels = [_by_cell(down, name, tables.spell(down[name].values)) for name in names]
    cells = np.stack(ordered, axis=-1).reshape(down.size, len(headings), 3).tolist()
    rows = [[word(tables.axis_title(down, name)) for name in names] + list(map(word, headings))]
    for index, row in enumerate(cells):
        rows.append([word(column[index]) for column in labels] + [cell(Estimate(*numbers)) for numbers in row])
    return rows


def _rows_to_show(estimate: Estimate) -> list[list[str]]:
    headings, *body = _rows(estimate, str, _as_text)
    if len(body) <= _MOST_ROWS_SHOWN:
        return [headings, *body]
    half = _MOST_ROWS_SHOWN // 2
    gap = ["..."] * (len(headings) - 1) + [f"{len(body) - 2 * half:,} more rows are in .to_pandas()"]
    return [headings, *body[:half], gap, *body[-half:]]
