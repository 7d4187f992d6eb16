"""A value with its interval, for one quantity or for each cell of a sweep."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxsim.stats import cells, tables

_MOST_ROWS_SHOWN = 200
_DIGITS_OF_WIDTH = 3
"""A printed interval resolves about this many digits of its own width."""
_DIGITS_WITHOUT_WIDTH = 5
_FEWEST_DIGITS = 4
_MOST_DIGITS = 9
_EXPONENT = re.compile(r"e\+?(?P<sign>-?)0*(?P<power>\d+)")


class Estimate(NamedTuple):
    """A value and its confidence interval: three floats, or three DataArrays with the same axes and labels.

    With axes it prints as a table, and `sel` and `isel` pick cells from it. It unpacks as `value, low, high`.

    Args:
        value: The best guess of the quantity.
        low: The lower end of its interval. It is −inf if the runs set no bound, and NaN if there is no interval.
        high: The upper end, likewise.

    Example:
        >>> import xarray as xr
        >>> import jaxsim as js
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
        """The estimate of a positive multiple of the quantity.

        Args:
            factor: A positive number, or a DataArray of one for each label.

        Returns:
            The value and both ends, each times the factor.

        Example:
            >>> import jaxsim as js
            >>> print(js.stats.Estimate(0.5, 0.4, 0.7).scaled(100))
            50 [40, 70]
        """
        return self._map(lambda numbers: numbers * factor)

    def sel(self, labels: dict[str, Any] | None = None, **more: Any) -> "Estimate":
        """Pick cells by their labels.

        Args:
            labels: By the name of an axis, a label or a list of labels. Use it for a name such as `"method.gain"`.
            **more: The same as keywords. Each names an axis, `method` too.

        Returns:
            The estimate of those cells. One cell is three floats.

        Example:
            >>> import xarray as xr
            >>> import jaxsim as js
            >>> errors = xr.DataArray([[1, 2, 3], [5, 5, 5]], {"method.gain": [0.1, 0.2], "run": range(3)})
            >>> print(js.stats.mean(errors).sel({"method.gain": 0.1}))
            2 [-0.4841, 4.484]
        """
        return self._map(lambda numbers: numbers.sel((labels or {}) | more))

    def isel(self, positions: dict[str, Any] | None = None, **more: Any) -> "Estimate":
        """Pick cells by their positions, as xarray's `isel` does.

        Args:
            positions: By the name of an axis, an index, a slice or a list of indices.
            **more: The same as keywords.

        Returns:
            The estimate of those cells. One cell is three floats.

        Example:
            >>> import xarray as xr
            >>> import jaxsim as js
            >>> errors = xr.DataArray([[5, 5, 5], [1, 2, 3]], {"step": [10, 100], "run": range(3)})
            >>> print(js.stats.mean(errors).isel(step=-1))
            2 [-0.4841, 4.484]
        """
        return self._map(lambda numbers: numbers.isel((positions or {}) | more))

    def to_pandas(self) -> pd.DataFrame:
        """The estimate as a DataFrame.

        Returns:
            A row for each cell, indexed by the axes, with the columns `value`, `low` and `high`.

        Example:
            >>> import jaxsim as js
            >>> js.stats.Estimate(0.5, 0.4, 0.7).to_pandas()
               value  low  high
            0    0.5  0.4   0.7
        """
        if not self.dims:
            return pd.DataFrame([self], columns=self._fields)
        return cells.as_frame(self._asdict())

    def to_csv(self, path: tables.File | None = None) -> str:
        """The table of `to_pandas` as CSV, with every digit.

        Args:
            path: A file to write it to as well.

        Returns:
            The CSV. A label that a spreadsheet would run as a formula has an apostrophe in front.

        Example:
            >>> import jaxsim as js
            >>> js.stats.Estimate(0.5, 0.4, 0.7).to_csv().splitlines()
            ['value,low,high', '0.5,0.4,0.7']
        """
        frame = self.to_pandas().reset_index(drop=not self.dims)
        return tables.as_csv(frame, path)

    def to_latex(self, path: tables.File | None = None, *, columns: str | None = None) -> str:
        r"""The table as a LaTeX tabular, which needs the package booktabs.

        Args:
            path: A file to write it to as well.
            columns: An axis to lay across the table. By default each cell has a row.

        Returns:
            The LaTeX, with every label escaped.

        Raises:
            ValueError: If `columns` is not one of its axes.

        Example:
            >>> import jaxsim as js
            >>> print(js.stats.Estimate(0.5, 0.4, 0.7).to_latex().strip())
            \begin{tabular}{l}
            \toprule
            estimate \\
            \midrule
            $0.5\;[0.4, 0.7]$ \\
            \bottomrule
            \end{tabular}
        """
        if columns is not None and columns not in self.dims:
            raise ValueError(f"columns={columns!r} is not among the estimate's axes, {self.dims}.")
        rows = cells.as_rows(self, write_label=tables.latex_text, write_cell=as_formula, across=columns)
        return tables.written(tables.as_latex(rows), path)

    def __str__(self) -> str:
        if not self.dims:
            return _as_text(self)
        return "\n".join(tables.as_text(self._rows_to_show()))

    def __repr__(self) -> str:
        if not self.dims:
            return f"Estimate(value={self.value!r}, low={self.low!r}, high={self.high!r})"
        return str(self)

    def _repr_html_(self) -> str:
        return tables.as_html(self._rows_to_show())

    def _rows_to_show(self) -> list[list[str]]:
        """The table, without its middle if it is long."""
        headings, *body = cells.as_rows(self, write_label=str, write_cell=_as_text)
        if len(body) <= _MOST_ROWS_SHOWN:
            return [headings, *body]
        half = _MOST_ROWS_SHOWN // 2
        gap = ["..."] * len(headings)
        gap[-1] = f"{len(body) - 2 * half:,} more rows are in .to_pandas()"
        return [headings, *body[:half], gap, *body[-half:]]

    def _map(self, fn: Callable[[Any], Any]) -> "Estimate":
        """Apply a function to the value and to both ends. What is left with no axes becomes a float."""
        with xr.set_options(keep_attrs=True):
            mapped = [fn(numbers) for numbers in self]
        return Estimate._make(numbers if np.ndim(numbers) else float(numbers) for numbers in mapped)


UNKNOWN = Estimate(value=np.nan, low=np.nan, high=np.nan)
"""The estimate of a quantity that could not be measured. Every verdict on it is "not resolved"."""


def _as_text(cell: Sequence[float]) -> str:
    value, low, high = map(float, cell)
    digits = _digits_for(value, width=high - low)
    return f"{value:.{digits}g} [{low:.{digits}g}, {high:.{digits}g}]"


def _digits_for(value: float, width: float) -> int:
    """Enough significant digits to tell the ends of the interval apart."""
    if not (math.isfinite(value) and 0 < width < math.inf):
        return _DIGITS_WITHOUT_WIDTH
    shared_by_both_ends = math.log10(max(abs(value) / width, 1))
    needed = int(min(shared_by_both_ends + _DIGITS_OF_WIDTH, _MOST_DIGITS))
    return max(needed, _FEWEST_DIGITS)


def as_formula(cell: Sequence[float]) -> str:
    """One value and its interval, as LaTeX."""
    text = _EXPONENT.sub(r"\\times10^{\g<sign>\g<power>}", _as_text(cell))
    text = text.replace(" [", r"\;[").replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")
    return f"${text}$"
