"""Traces against the step or against evaluations, as medians with bands."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxsim.plots import style, sweeps
from jaxsim.stats.tables import axis_title

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_CHARGED = ("evaluations", "gradient_evaluations")
_COUNTING = (
    "Record js.Trace(lambda step: step.counts['evaluations'] + step.counts['gradient_evaluations'], at=..., "
    "whole_step=True), and pass its name as against=."
)
_WIDE = 10
"""Losses that differ by more than this factor get a log axis."""
_HEADROOM = 1e4
"""How far a log axis reaches above the highest start or end of a curve."""


def _trace_axis(result: xr.Dataset, name: str) -> str:
    if (dim := sweeps.step_axis(result, name)) is None:
        raise ValueError(f"{name!r} is not a Trace.")
    return dim


def _band(ax: Axes, x: np.ndarray, values: np.ndarray, point: sweeps.Point, samples: int = 0) -> None:
    """The median, and the 10% to 90% and 25% to 75% ranges.

    A diverged run ranks above all others, so a line ends where too many have diverged for it to exist.
    """
    color, line, _ = style.style_of(point.label, ax)
    ranked = np.where(np.isnan(values), np.inf, values)
    lowest, lower, median, upper, highest = style.drawable(np.quantile(ranked, _QUANTILES, 0, method="nearest"))
    for bottom, top in ((lowest, highest), (lower, upper)):
        ax.fill_between(x, bottom, top, color=color, alpha=0.15, linewidth=0)
    for path in style.drawable(values[:samples]):
        ax.plot(x, path, color=color, linewidth=0.5, alpha=0.5)
        finite = np.flatnonzero(np.isfinite(path))
        if len(finite) and finite[-1] < len(path) - 1:
            ax.plot(x[finite[-1]], path[finite[-1]], "x", color=color)
    marker = "o" if len(x) == 1 else ""  # One point makes no line.
    ax.plot(x, median, color=color, linestyle=line, marker=marker, label=style.legend_entry(point.legend))


def paths(result: xr.Dataset, name: str, *, samples: int = 3, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A trace against the step: its median, its 50% and 80% bands, and some runs, which end in × if they diverged.

    Args:
        result: What `simulate` returned.
        name: A record that lies along the step.
        samples: How many runs to draw, for each point of the sweep.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    swept, dim = sweeps.sweep_axes(result), _trace_axis(result, name)
    ax, steps = style.prepared(ax), result[dim].values
    for point in sweeps.points(result, swept, label):
        _band(ax, steps, sweeps.values(point.result, name, "run", dim), point, samples)
    is_spaced_by_logs = len(steps) > 2 and np.median(steps) < steps[-1] / 10
    if is_spaced_by_logs:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel=style.literal(axis_title(result, dim)), ylabel=style.literal(name), xmargin=0)
    return style.with_legend(ax)


def loss_curve(
    result: xr.Dataset, name: str, *, against: str | None = None, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """A traced loss against evaluations, with the bands of `paths`. A gradient counts as one evaluation.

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
    """
    swept, dim = sweeps.sweep_axes(result), _trace_axis(result, name)
    ax = style.prepared(ax)
    for point in sweeps.points(result, swept, label):
        spent = _evaluations(point.result, dim) if against is None else _traced_count(point.result, against, dim)
        _band(ax, spent[spent > 0], sweeps.values(point.result, name, "run", dim)[:, spent > 0], point)
    ax.set(xlabel="evaluations", ylabel=style.literal(name), xscale="log")
    _scale_losses(ax)
    return style.with_legend(ax)


def _traced_count(point: xr.Dataset, against: str, dim: str) -> np.ndarray:
    """The most that any run which has not diverged has spent, at each traced step."""
    own_dim = _trace_axis(point, against)
    if not np.array_equal(point[own_dim], point[dim]):
        raise ValueError(f"{against!r} must be traced at the same steps as the loss.")
    spent = np.fmax.reduce(style.drawable(sweeps.values(point, against, "run", own_dim)), axis=0)
    if spent[-1] == 0:
        raise ValueError(f"{against!r} is zero throughout, so it counts nothing that this method spends. {_COUNTING}")
    return spent


def _evaluations(point: xr.Dataset, dim: str) -> np.ndarray:
    """The evaluations spent by each traced step, where that follows from the totals."""
    steps = point[dim].values
    if "budget" in point.attrs or axis_title(point, dim) == "evaluations":
        return steps
    totals = sum(point[count].values for count in _CHARGED if count in point)
    finished = ~point["diverged"].values
    if not finished.any():  # The run that lasted longest tells what a step costs.
        lasted = point["diverged_at"].values
        return steps * (np.max(totals) // max(lasted.max(), 1))
    totals = np.asarray(totals)[finished]
    rate, opening = divmod(int(totals.max()), point.attrs["steps"])
    if rate == 0 or opening > 1 or totals.min() != totals.max():
        raise ValueError(f"These steps differ in cost. Simulate with budget= in place of steps=. Or: {_COUNTING}")
    return rate * steps + opening


def _scale_losses(ax: Axes) -> None:
    """Choose the scale from all the curves in the panel, including those of earlier calls."""
    drawn = [np.asarray(line.get_ydata(), float) for line in ax.lines]
    curves = [losses for losses in drawn if np.isfinite(losses).any()]
    if not curves:
        return
    losses = np.concatenate(curves)
    positive = losses[losses > 0]
    if np.nanmin(losses) < 0:
        ax.set_yscale("linear")
        ax.autoscale(axis="y")
    elif len(positive) and positive.max() > _WIDE * positive.min():
        ax.set_yscale("log")
        ax.autoscale(axis="y")
        # Runs on their way to overflow would squeeze all the others into a line.
        ceiling = _HEADROOM * np.nanmax([(curve[np.isfinite(curve)][0], curve[-1]) for curve in curves])
        if 0 < ceiling < ax.get_ylim()[1] and ceiling < ax.dataLim.y1:
            ax.set_ylim(min(ax.dataLim.minposy, positive.min()) / 2, ceiling)
