"""How a statistic varies over two axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm

from jaxsim import stats
from jaxsim.plots import style, variables
from jaxsim.plots.points import is_numeric, labels_along
from jaxsim.stats.labels import axis_title

_WIDE_RANGE = 30
"""Cells that differ by more than this factor get a log scale of colours."""
_TICK_DIGITS = 3


def heatmap(
    result: xr.Dataset, name: str, *, statistic: Callable[..., Any] = np.median, ax: Axes | None = None
) -> Axes:
    """Draw a statistic across runs as colours over two axes. Diverged runs count as inf, and a cell shows their share.

    Args:
        result: What `simulate` returned, with two sweep axes, or with one if the variable is a trace.
        name: The variable.
        statistic: A NumPy reduction that takes `axis=`, or a function of `js.stats`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the result has too few axes or too many.

    Example:
        >>> import jaxsim as js
        >>> method = js.SPSA2(0.1, 0.1, js.Uniform())
        >>> sweep = {"method.step_size": [0.01, 0.1], "method.gain": [0.1, 0.2, 0.4]}
        >>> result = js.simulate(method, js.Noisy(lambda x: x**2, 0.1), 1.0, runs=20, steps=50, sweep=sweep)
        >>> ax = js.plots.heatmap(result, "theta", statistic=js.stats.variance)
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('method.gain', 'method.step_size')
    """
    rows, columns = _rows_and_columns(result, name)
    ax = style.prepared(ax)
    reduced = _across_runs(statistic, variables.values(result, name, rows, columns, "run"))
    cells = np.ma.masked_invalid(style.drawable(reduced))
    is_wide = cells.count() > 0 and cells.min() > 0 and cells.max() > _WIDE_RANGE * cells.min()
    image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis", norm=LogNorm() if is_wide else None)
    ax.figure.colorbar(image, ax=ax, label=style.title_of(statistic, name))
    _label_axis(ax.yaxis, result, rows)
    _label_axis(ax.xaxis, result, columns)
    _mark_diverged(ax, _diverged_shares(result, name, rows, columns))
    ax.grid(False)
    return ax


def _rows_and_columns(result: xr.Dataset, name: str) -> list[Any]:
    dims = variables.sweep_axes(result)
    if len(dims) > 2:
        dims = [dim for dim in dims if result.sizes[dim] > 1]
    if len(dims) == 1 and (steps := variables.step_axis(result, name)):
        dims.append(steps)
    if len(dims) != 2:
        raise ValueError(f"A map needs two sweep axes, or one and a trace's steps, but the result has {dims}.")
    return dims


@np.errstate(invalid="ignore")
def _across_runs(statistic: Callable[..., Any], values: np.ndarray) -> np.ndarray:
    is_ours = style.function_behind(statistic) in vars(stats).values()
    if is_ours:
        estimate = statistic(xr.DataArray(values, dims=("row", "column", "run")))
        return estimate.value.values
    return statistic(values, axis=-1)


def _label_axis(axis: Axis, result: xr.Dataset, dim: Any) -> None:
    """Every name gets a tick. Of many numbers, only some do."""
    labels = [style.literal(label) for label in labels_along(result, dim, digits=_TICK_DIGITS)]
    stride = math.ceil(len(labels) / style.MOST_TICKS) if is_numeric(result, dim) else 1
    axis.set_ticks(range(0, len(labels), stride), labels[::stride])
    axis.set_label_text(style.literal(axis_title(result, dim)))


def _diverged_shares(result: xr.Dataset, name: str, rows: Any, columns: Any) -> np.ndarray:
    diverged = result["diverged"]
    if columns not in diverged.dims:  # Along a trace, only those that have diverged by then.
        diverged = diverged & ~np.isfinite(result[name])
    others = [dim for dim in diverged.dims if dim not in (rows, columns)]
    return diverged.mean(others).transpose(rows, columns).values


def _mark_diverged(ax: Axes, shares: np.ndarray) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, column in np.argwhere(shares > 0).tolist():
        ax.text(column, row, f"×{100 * shares[row, column]:.3g}%", ha="center", va="center", size="x-small", bbox=box)
    if shares.any():
        ax.set_title("× share of runs that diverged", loc="right", size="small")
