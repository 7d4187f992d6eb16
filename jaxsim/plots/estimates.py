"""Estimates along an axis, against their prediction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxsim import stats
from jaxsim.plots import style, variables
from jaxsim.plots.markers import draw_markers
from jaxsim.plots.points import is_numeric, is_text, labels_along, points_of
from jaxsim.plots.predictions import on_grid
from jaxsim.stats.labels import axis_title
from jaxsim.stats.samples import component_axes


def intervals(
    x: ArrayLike,
    estimates: Sequence[stats.Estimate] | stats.Estimate,
    *,
    predicted: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw estimates as markers with their intervals, and a prediction as a line.

    A value that is inf or NaN shows as × on the top edge, and an interval without an end as a triangle on its edge.

    Args:
        x: Numbers or names, one for each estimate; or the name of an axis of the estimate.
        estimates: A list of estimates, or one with axes. Each point along its other axes is a series.
        predicted: One number for each x, or a DataArray along any of the estimate's axes.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the estimate has several axes and `x` names none of them.

    Example:
        >>> import xarray as xr
        >>> import jaxsim as js
        >>> errors = xr.DataArray([[1, 2, 3], [3, 4, 5]], {"gain": [0.1, 0.2], "run": range(3)}, name="error")
        >>> ax = js.plots.intervals("gain", js.stats.mean(errors), predicted=[2.1, 4.2])
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('gain', 'mean of error [95%]')
    """
    ax = style.prepared(ax)
    if isinstance(estimates, stats.Estimate):
        _draw_labelled(ax, x, estimates, predicted, label)
    else:
        draw_markers(ax, np.asarray(x), np.array(estimates, float).T, predicted, label=label or "", legend=label or "")
    return style.with_legend(ax)


def _draw_labelled(ax: Axes, x: ArrayLike, estimate: stats.Estimate, predicted: Any, label: str | None) -> None:
    table = xr.Dataset(estimate._asdict())
    if isinstance(x, str):
        positions, dim = _positions(table, x), table[x].dims[0]
        ax.set_xlabel(style.literal(axis_title(table, x)))
    elif len(estimate.dims) == 1:
        positions, dim = np.asarray(x), estimate.dims[0]
    else:
        raise ValueError(f"This estimate has the axes {estimate.dims}. Give the name of one in place of x.")
    series_dims = [other for other in estimate.dims if other != dim]
    grid = None if predicted is None else on_grid(predicted, table, [*series_dims, dim], "predicted")
    for point in points_of(table, series_dims, label):
        prediction = None if grid is None else grid.isel(point.position)
        numbers = point.result.to_dataarray().values
        draw_markers(ax, positions, numbers, prediction, label=point.label, legend=point.label)
    ax.set_ylabel(style.literal(estimate.value.attrs.get("heading", "")))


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
    """Draw a statistic across runs against a swept axis or the step, with 95% intervals and a predicted line.

    The figure is log-log, so a power law is a straight line. An axis on which some number is not positive stays
    linear. A trace's step 0 is left out.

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

    Raises:
        ValueError: If the variable does not lie along `over`, or also varies along an axis that is not swept.

    Example:
        >>> import jaxsim as js
        >>> method, sweep = js.SPSA2(0.1, 0.1, js.Uniform()), {"method.gain": [0.1, 0.2, 0.4]}
        >>> result = js.simulate(method, js.Noisy(lambda x: x**2, 0.1), 1.0, runs=20, steps=50, sweep=sweep)
        >>> ax = js.plots.scaling(result, "theta", over="method.gain")
        >>> ax.get_ylabel(), ax.get_yscale()
        ('variance of theta', 'log')
    """
    swept, x = variables.sweep_axes(result), _positions(result, over)
    dim = result[over].dims[0]
    series_dims = [other for other in swept if other != dim]

    is_along_steps = dim == variables.step_axis(result, name)
    is_shown = x != 0 if is_along_steps else np.full(len(x), True)
    x, result = x[is_shown], result.isel({dim: is_shown})
    grid = None
    if predicted is not None:
        grid = on_grid(_where_shown(predicted, is_shown), result, [*series_dims, dim], "predicted")

    ax = style.prepared(ax)
    suits_log_scale = ax.get_yscale() == "log" or not ax.lines or ax.dataLim.y0 > 0  # For what earlier calls drew.
    for point in points_of(result, series_dims, label):
        estimates = _estimates_along(dim, point.result, name, statistic)
        prediction = None if grid is None else grid.isel(point.position)
        draw_markers(ax, x, estimates, prediction, label=point.label, legend=point.legend)
        values = estimates[0]
        if np.any(values <= 0):
            suits_log_scale = False

    log_axes(ax, x)
    is_empty = not np.isfinite(ax.dataLim.y1)
    if is_empty or not suits_log_scale:
        ax.set_yscale("linear")
    ax.set(xlabel=style.literal(axis_title(result, over)), ylabel=style.title_of(statistic, name))
    return style.with_legend(ax)


def _where_shown(predicted: Any, is_shown: np.ndarray) -> Any:
    """An array may have been given for step 0 too, or not. A DataArray is matched by its labels."""
    covers_every_x = not isinstance(predicted, xr.DataArray) and np.shape(predicted)[-1:] == is_shown.shape
    return np.asarray(predicted)[..., is_shown] if covers_every_x else predicted


def _estimates_along(dim: Any, point: xr.Dataset, name: str, statistic: Callable[..., stats.Estimate]) -> np.ndarray:
    """The rows (value, low, high)."""
    if statistic is stats.variance and component_axes(point[name]):  # This makes one number a run of a vector.
        point = point.assign({name: stats.squared_deviations(point[name])})
        statistic = stats.mean
    estimates = [statistic(runs) for runs in variables.values(point, name, dim, "run")]
    return np.array(estimates, float).T


def _positions(result: xr.Dataset, name: str) -> np.ndarray:
    """Where the points of an axis lie: at its numbers, or else side by side under its labels."""
    if name not in result.coords and name not in result.dims:
        raise ValueError(f"There is no axis {name!r}. There are {', '.join(map(str, result.dims))}.")
    if is_numeric(result, name):
        return result[name].values
    return np.array(labels_along(result, name))


def log_axes(ax: Axes, x: ArrayLike | None = None) -> Axes:
    """Make both axes logarithmic, with ticks at the numbers that were swept.

    Args:
        ax: The axes.
        x: Where to put the ticks, if there are at most 8. If one is not positive, or they are names, only the y axis
            becomes logarithmic.

    Returns:
        The axes.

    Example:
        >>> import jaxsim as js
        >>> gains, errors = [0.1, 0.2], [js.stats.Estimate(1, 0.9, 1.1), js.stats.Estimate(4, 3.5, 4.5)]
        >>> ax = js.plots.log_axes(js.plots.intervals(gains, errors), gains)
        >>> ax.get_xscale(), ax.get_xticks().tolist()
        ('log', [0.1, 0.2])
    """
    ax.set_yscale("log")
    if x is None:
        ax.set_xscale("log")
        return ax
    ticks = np.asarray(x)
    if is_text(ticks):
        return ax
    ax.set_xscale("log" if ticks.min() > 0 else "linear")
    if len(ticks) <= style.MOST_TICKS:
        ax.set_xticks(ticks, [f"{tick:.3g}" if tick < 1 else f"{tick:g}" for tick in ticks])
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    return ax
