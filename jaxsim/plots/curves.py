"""Traces against the step or against evaluations, as medians with bands."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxsim.plots import evaluations, style, variables
from jaxsim.plots.points import Point, points_of
from jaxsim.stats.labels import axis_title

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_WIDE_RANGE = 10
"""Numbers that differ by more than this factor get a log axis."""
_HEADROOM = 1e4
"""The factor by which a log axis may reach above the highest start or end of a curve."""


def paths(result: xr.Dataset, name: str, *, samples: int = 3, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a trace against the step: its median, bands that hold 50% and 80% of the runs, and a few single runs.

    A diverged run ranks above all others, so a band or the median ends where too many have diverged. A single run
    that diverged ends in ×.

    Args:
        result: What `simulate` returned.
        name: A record that lies along the step.
        samples: How many single runs to draw, for each point of the sweep.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the variable is no trace, or is more than one number a step.

    Example:
        >>> import jaxsim as js
        >>> method, record = js.SPSA2(0.1, 0.1, js.Uniform()), {"path": js.Trace()}
        >>> result = js.simulate(method, lambda x: x**2, 1.0, runs=20, steps=50, record=record)
        >>> ax = js.plots.paths(result, "path", samples=5)
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('step', 'path')
    """
    swept, dim = variables.sweep_axes(result), variables.trace_axis(result, name)
    steps = result[dim].values
    ax = style.prepared(ax)
    for point in points_of(result, swept, label):
        _draw_series(ax, steps, variables.values(point.result, name, "run", dim), point, samples)
    are_mostly_early = len(steps) > 2 and np.median(steps) < steps[-1] / _WIDE_RANGE
    if are_mostly_early:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)  # A log scale that has room for step 0.
    ax.set(xlabel=style.literal(axis_title(result, dim)), ylabel=style.literal(name), xmargin=0)
    return style.with_legend(ax)


def loss_curve(
    result: xr.Dataset, name: str, *, against: str | None = None, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a traced loss against evaluations, with the median and bands of `paths`. A gradient is one evaluation.

    Evaluations lie on a log axis. So does the loss, if it is never negative and spans more than a factor of 10.

    Args:
        result: What `simulate` returned.
        name: A record that lies along the step.
        against: A trace of the evaluations at the same steps. It is needed only if the steps differ in cost and the
            simulation had no `budget`.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the variable is no trace, or `against` is needed and missing.

    Example:
        >>> import jaxsim as js
        >>> method, record = js.SPSA2(0.1, 0.1, js.Uniform()), {"loss": js.Trace(lambda x: x**2, at=[1, 10, 50])}
        >>> result = js.simulate(method, lambda x: x**2, 1.0, runs=20, steps=50, record=record)
        >>> ax = js.plots.loss_curve(result, "loss")
        >>> ax.lines[0].get_xdata().tolist()  # Two evaluations a step.
        [2, 20, 100]
    """
    swept, dim = variables.sweep_axes(result), variables.trace_axis(result, name)
    ax = style.prepared(ax)
    for point in points_of(result, swept, label):
        if against is None:
            spent = evaluations.from_totals(point.result, dim)
        else:
            spent = evaluations.from_trace(point.result, against, dim)
        losses = variables.values(point.result, name, "run", dim)
        fits_log_axis = spent > 0
        _draw_series(ax, spent[fits_log_axis], losses[:, fits_log_axis], point, samples=0)
    ax.set(xlabel="evaluations", ylabel=style.literal(name), xscale="log")
    _choose_loss_scale(ax)
    return style.with_legend(ax)


def _draw_series(ax: Axes, x: np.ndarray, runs: np.ndarray, point: Point, samples: int) -> None:
    """The bands, the first few runs, and the median, from an array of shape (run, x)."""
    look = style.look_of(point.label, ax)
    with_nan_highest = np.where(np.isnan(runs), np.inf, runs)
    quantiles = np.quantile(with_nan_highest, _QUANTILES, axis=0, method="nearest")
    lowest, lower, median, upper, highest = style.drawable(quantiles)
    style.shade(ax, x, lowest, highest, look)
    style.shade(ax, x, lower, upper, look)
    for run in style.drawable(runs[:samples]):
        _draw_run(ax, x, run, look.color)
    marker = "o" if len(x) == 1 else ""  # One point makes no line.
    ax.plot(x, median, color=look.color, linestyle=look.line, marker=marker, label=style.legend_entry(point.legend))


def _draw_run(ax: Axes, x: np.ndarray, run: np.ndarray, color: str) -> None:
    ax.plot(x, run, color=color, linewidth=0.5, alpha=0.5)
    is_finite = np.isfinite(run)
    ends_early = is_finite.any() and not is_finite[-1]
    if ends_early:
        last = np.flatnonzero(is_finite)[-1]
        ax.plot(x[last], run[last], "x", color=color)


def _choose_loss_scale(ax: Axes) -> None:
    """Choose from all the curves in the panel, including those of earlier calls."""
    curves = [np.asarray(line.get_ydata(), float) for line in ax.lines]
    curves = [curve for curve in curves if np.isfinite(curve).any()]
    if not curves:
        return
    losses = np.concatenate(curves)
    positive = losses[losses > 0]
    if np.nanmin(losses) < 0:
        ax.set_yscale("linear")
        ax.autoscale(axis="y")
    elif len(positive) > 0 and positive.max() > _WIDE_RANGE * positive.min():
        ax.set_yscale("log")
        ax.autoscale(axis="y")
        _keep_overflow_out_of_view(ax, curves, least_loss=positive.min())


def _keep_overflow_out_of_view(ax: Axes, curves: list[np.ndarray], least_loss: float) -> None:
    """Runs on their way to overflow would squeeze all the others into a line."""
    starts = [curve[np.isfinite(curve)][0] for curve in curves]
    ends = [curve[-1] for curve in curves]  # NaN for a curve that diverged.
    ceiling = _HEADROOM * np.nanmax(starts + ends)
    highest_in_view = min(ax.get_ylim()[1], ax.dataLim.y1)
    if 0 < ceiling < highest_in_view:
        floor = min(ax.dataLim.minposy, least_loss) / 2
        ax.set_ylim(floor, ceiling)
