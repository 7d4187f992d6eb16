"""Estimates as markers with their intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxsim import stats
from jaxsim.plots import style, sweeps
from jaxsim.stats.samples import components
from jaxsim.stats.tables import axis_title

_MOST_TICKS = 8
_MOST_LEVEL_CHARACTERS = 40
"""Names along an axis are slanted once they have more characters than this in all."""


def _markers(ax: Axes, x: np.ndarray, numbers: np.ndarray, predicted: Any, label: str, legend: str) -> None:
    """One series, from its values, lows and highs. What is infinite is marked on the panel's edge."""
    color, line, marker = style.style_of(label, ax)
    value, low, high = style.drawable(numbers)
    are_names = x.dtype.kind in "OU"
    if are_names:
        x = np.array([style.literal(name) for name in x])
        ax.set_xmargin(0.2)
        if sum(map(len, x)) > _MOST_LEVEL_CHARACTERS:
            ax.tick_params(axis="x", labelrotation=30)
    ax.vlines(x, np.where(np.isnan(low), value, low), np.where(np.isnan(high), value, high), color=color)
    joined = ":" if predicted is None and not are_names else "none"
    ax.plot(x, value, color=color, marker=marker, markersize=5, linestyle=joined, label=style.legend_entry(legend))
    if predicted is not None:
        look: dict[str, Any] = {"linestyle": line, "linewidth": 1}
        if are_names:
            look = {"linestyle": "none", "marker": "_", "markersize": 18}
        ax.plot(x, np.asarray(predicted), color=color, **look)
    is_lost = np.isnan(value)
    edges = (("v", 0, ~is_lost & np.isinf(numbers[1])), ("^", 1, ~is_lost & np.isinf(numbers[2])), ("x", 1, is_lost))
    for sign, height, is_marked in edges:
        if is_marked.any():
            heights = np.full(is_marked.sum(), height)
            ax.plot(x[is_marked], heights, sign, color=color, transform=ax.get_xaxis_transform(), clip_on=False)


def _positions(result: xr.Dataset, name: str) -> np.ndarray:
    """Where the points of an axis lie: at its numbers, or else side by side under its labels."""
    if name not in result.coords and name not in result.dims:
        raise ValueError(f"There is no axis {name!r}. There are {', '.join(map(str, result.dims))}.")
    return result[name].values if sweeps.is_numeric(result, name) else np.array(sweeps.labels(result, name))


def intervals(
    x: ArrayLike,
    estimates: Sequence[stats.Estimate] | stats.Estimate,
    *,
    predicted: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Estimates as markers with their intervals, and a prediction as a line.

    A value that is inf or NaN shows as × on the top edge, and an interval without an end as a triangle on its edge.

    Args:
        x: Numbers or names, one for each estimate; or the name of an axis of the estimate.
        estimates: A list of estimates, or one with axes. Each point along its other axes is a series.
        predicted: One number for each x, or a DataArray along any of the estimate's axes.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    if not isinstance(estimates, stats.Estimate):
        _markers(ax, np.asarray(x), np.array(estimates, float).T, predicted, label or "", label or "")
        return style.with_legend(ax)
    table = xr.Dataset(estimates._asdict())
    if isinstance(x, str):
        positions, dim = _positions(table, x), table[x].dims[0]
        ax.set_xlabel(style.literal(axis_title(table, x)))
    elif len(estimates.dims) == 1:
        positions, dim = np.asarray(x), estimates.dims[0]
    else:
        raise ValueError(f"This estimate has the axes {estimates.dims}. Give the name of one in place of x.")
    others = [other for other in estimates.dims if other != dim]
    grid = None if predicted is None else sweeps.on_grid(predicted, table, [*others, dim], "predicted")
    for point in sweeps.points(table, others, label):
        line = None if grid is None else grid.isel(point.at)
        _markers(ax, positions, point.result.to_dataarray().values, line, point.label, point.label)
    ax.set_ylabel(style.literal(estimates.value.attrs.get("heading", "")))
    return style.with_legend(ax)


def log_axes(ax: Axes, x: ArrayLike | None = None) -> Axes:
    """Make both axes logarithmic.

    Args:
        ax: The axes.
        x: Where to put the ticks, if they are few. If one is not positive, or they are names, x keeps its scale.

    Returns:
        The axes.
    """
    ax.set_yscale("log")
    if x is None:
        ax.set_xscale("log")
        return ax
    ticks = np.asarray(x)
    if ticks.dtype.kind in "OU":
        return ax
    ax.set_xscale("log" if ticks.min() > 0 else "linear")
    if len(ticks) <= _MOST_TICKS:
        ax.set_xticks(ticks, [f"{tick:.3g}" if tick < 1 else f"{tick:g}" for tick in ticks])
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    return ax


def scaling(
    result: xr.Dataset,
    name: str,
    *,
    over: str,
    statistic: Callable[[np.ndarray], stats.Estimate] = stats.variance,
    predicted: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A statistic across runs against a swept axis or the step, with 95% intervals and a predicted line.

    It is log-log, unless some x or value is not positive. A trace's step 0 is left out.

    Args:
        result: What `simulate` returned.
        name: The variable.
        over: The axis to lay along x. Each point along the other sweep axes is a series.
        statistic: From one number a run to an `Estimate`. The default, the variance, sums over coordinates.
        predicted: One number for each x, an array with a row for each series, or a DataArray along any of the axes.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    swept, x = sweeps.sweep_axes(result), _positions(result, over)
    dim = result[over].dims[0]
    others = [other for other in swept if other != dim]
    is_shown = x != 0 if dim == sweeps.step_axis(result, name) else np.full(len(x), True)
    grid = None if predicted is None else _predictions(predicted, result, others, dim, is_shown)
    ax, x, result = style.prepared(ax), x[is_shown], result.isel({dim: is_shown})
    is_positive = ax.get_yscale() == "log" or not ax.lines or ax.dataLim.y0 > 0
    for point in sweeps.points(result, others, label):
        numbers = _estimates(point.result, name, dim, statistic)
        _markers(ax, x, numbers, None if grid is None else grid.isel(point.at), point.label, point.legend)
        is_positive &= not np.any(numbers[0] <= 0)
    log_axes(ax, x).set(xlabel=style.literal(axis_title(result, over)), ylabel=style.title_of(statistic, name))
    if not is_positive or not np.isfinite(ax.dataLim.y1):
        ax.set_yscale("linear")
    return style.with_legend(ax)


def _predictions(predicted: Any, result: xr.Dataset, others: list[Any], dim: Any, is_shown: np.ndarray) -> xr.DataArray:
    """The prediction at the points that are shown. It may have been given for step 0 too, or not."""
    covers_all = not isinstance(predicted, xr.DataArray) and np.shape(predicted)[-1:] == is_shown.shape
    if covers_all:
        predicted = np.asarray(predicted)[..., is_shown]
    return sweeps.on_grid(predicted, result.isel({dim: is_shown}), [*others, dim], "predicted")


def _estimates(point: xr.Dataset, name: str, dim: Any, statistic: Callable[..., stats.Estimate]) -> np.ndarray:
    """The values, lows and highs along one axis."""
    within = components(sweeps.variable(point, name)) if statistic is stats.variance else []
    if within:
        point, statistic = point.assign({name: stats.squared_deviations(point[name])}), stats.mean
    return np.array([statistic(runs) for runs in sweeps.values(point, name, dim, "run")], float).T
