"""One call from a result to a figure. Each function takes optional Matplotlib axes and returns them.

Series differ in line and marker as well as in colour (Okabe and Ito's), and every figure says which runs diverged.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxsim import stats

_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P")
_SERIES = "jaxsim series"


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # Only here, since it picks a window system.

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
    return ax


def _next_style(ax: Axes) -> tuple[str, str, str]:
    index = sum(line.get_gid() == _SERIES for line in ax.lines)
    return _COLORS[index % len(_COLORS)], _LINES[index % len(_LINES)], _MARKERS[index % len(_MARKERS)]


def _legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[1]:
        for text in ax.legend(fontsize="small", framealpha=0.7, edgecolor="none").get_texts():
            text.set_parse_math(False)
    return ax


def _points(result: xr.Dataset, label: str | None, keep: Sequence[str] = ()) -> Iterator[tuple[xr.Dataset, str]]:
    """Each point of the sweep, and a label that counts its diverged runs."""
    dims = [dim for dim in result["diverged"].dims if dim not in ("run", *keep)]
    for index in itertools.product(*(range(result.sizes[dim]) for dim in dims)):
        point = result.isel(dict(zip(dims, index, strict=True)))
        words = [label] * bool(label) + [f"{str(dim).rsplit('.')[-1]} = {point[dim].item():g}" for dim in dims]
        if count := int(point["diverged"].sum()):
            words.append(f"{count:,} of {point['diverged'].size:,} diverged")
        yield point, ", ".join(map(str, words))


def _values(result: xr.Dataset, name: str, *dims: str) -> np.ndarray:
    if name not in result:
        raise ValueError(f"The result has no {name!r}. It has {', '.join(map(str, result.data_vars))}.")
    variable = result[name]
    others = [dim for dim in variable.dims if dim not in dims]
    if wide := [dim for dim in others if variable.sizes[dim] > 1]:
        raise ValueError(f"{name!r} also varies along {wide[0]!r}. Choose one, as in result.isel({wide[0]}=0).")
    return variable.squeeze(others).transpose(*dims).values


def _step_axis(result: xr.Dataset, name: str) -> str:
    for dim in ("step", f"{name}_step"):
        if name not in result or dim in result[name].dims:
            return dim
    raise ValueError(f"{name!r} is not a Trace.")


def _band(ax: Axes, x: np.ndarray, values: np.ndarray, label: str, samples: int = 0) -> None:
    """The median, and the 10% to 90% and 25% to 75% ranges. A diverged run ranks above all others, so a line ends
    where too many have diverged for it to exist."""
    color, line, _ = _next_style(ax)
    quantiles = np.quantile(
        np.where(np.isnan(values), np.inf, values), [0.1, 0.25, 0.5, 0.75, 0.9], 0, method="nearest"
    )
    quantiles[np.isinf(quantiles)] = np.nan
    for inner in range(2):
        ax.fill_between(x, quantiles[inner], quantiles[-1 - inner], color=color, alpha=0.15, linewidth=0)
    for path in values[:samples]:
        ax.plot(x, path, color=color, linewidth=0.5, alpha=0.5)
        if np.isnan(path).any() and (last := np.argmax(np.isnan(path)) - 1) >= 0:
            ax.plot(x[last], path[last], "x", color=color)
    ax.plot(x, quantiles[2], color=color, linestyle=line, label=label or None, gid=_SERIES)


def paths(result: xr.Dataset, name: str, *, samples: int = 3, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A `Trace` against the step: its median, 50% and 80% bands, and some runs, which end in × if they diverged."""
    ax, dim = _axes(ax), _step_axis(result, name)
    for point, words in _points(result, label):
        values = _values(point, name, "run", dim)
        _band(ax, point[dim].values, values, words, samples)
    steps = result[dim].values
    if len(steps) > 2 and np.median(steps) < steps[-1] / 10:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="step", ylabel=name, xmargin=0)
    return _legend(ax)


def loss_curve(
    result: xr.Dataset, name: str, *, against: str | None = None, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """A traced loss against evaluations, on a log axis, with the bands of `paths`.

    `against` names a trace of the count, at the same steps. Without it, every step must cost the same.
    """
    ax, dim = _axes(ax), _step_axis(result, name)
    for point, words in _points(result, label):
        if against is not None:
            spent = np.fmax.reduce(_values(point, against, "run", _step_axis(result, against)), axis=0)
        else:
            rate, opening = divmod(int(point["evaluations"].max()), result.attrs["steps"])
            if not point["diverged"].all() and (rate == 0 or opening > 1):
                raise ValueError(
                    "These steps differ in cost. Record js.Trace(lambda step: step.counts['evaluations'], at=..., "
                    "whole_step=True), and pass its name as against=."
                )
            spent = rate * point[dim].values + opening if not point["diverged"].all() else point[dim].values * np.nan
        _band(ax, spent[spent > 0], _values(point, name, "run", dim)[:, spent > 0], words)
    ax.set(xlabel="evaluations", ylabel=name, xscale="log")
    return _legend(ax)


def intervals(
    x: ArrayLike,
    estimates: Sequence[stats.Estimate],
    *,
    predicted: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Estimates as markers with their intervals, and a prediction at the same x as a line. NaN shows as × on top."""
    ax, x = _axes(ax), np.asarray(x)
    color, line, marker = _next_style(ax)
    value, low, high = np.array(estimates, float).T
    ax.vlines(x, low, high, color=color)
    style = ":" if predicted is None else "none"
    ax.plot(x, value, color=color, marker=marker, markersize=5, linestyle=style, label=label, gid=_SERIES)
    if predicted is not None:
        ax.plot(x, np.asarray(predicted), color=color, linestyle=line, linewidth=1)
    if (lost := np.isnan(value)).any():
        ax.plot(x[lost], np.ones(lost.sum()), "x", color=color, transform=ax.get_xaxis_transform(), clip_on=False)
    return _legend(ax)


def log_axes(ax: Axes, x: ArrayLike | None = None) -> Axes:
    """Make both axes logarithmic, with ticks at these x. If one is not positive, x stays linear."""
    ax.set(xscale="linear" if x is not None and np.min(np.asarray(x)) <= 0 else "log", yscale="log")
    if x is not None and len(ticks := np.asarray(x, float)) <= 8:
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
    """A statistic across runs against a swept number or the step, log-log, with 95% intervals and a predicted line."""
    ax = _axes(ax)
    for point, words in _points(result, label, keep=[over]):
        estimates = [statistic(runs) for runs in _values(point, name, over, "run")]
        intervals(point[over].values, estimates, predicted=predicted, label=words or None, ax=ax)
    ax.set(xlabel=over, ylabel=f"{getattr(statistic, '__name__', 'statistic')} of {name}")
    return log_axes(ax, result[over].values)


def histogram(
    result: xr.Dataset,
    name: str,
    *,
    mean: ArrayLike,
    variance: ArrayLike,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A number's density across runs, against the predicted normal. Diverged runs leave their share of area empty."""
    ax, centre, spread = _axes(ax), np.asarray(mean).item(), np.sqrt(np.asarray(variance).item())
    for point, words in _points(result, label):
        values = _values(point, name, "run")
        counts, edges = np.histogram(values[np.isfinite(values)], int(np.clip(len(values) ** 0.5, 5, 50)))
        color, line, _ = _next_style(ax)
        density = np.r_[0, counts / len(values) / np.diff(edges), 0]
        ax.step(np.r_[edges, edges[-1]], density, color=color, linestyle=line, label=words or "measured", gid=_SERIES)
    z = np.linspace(-4, 4, 200)
    ax.plot(centre + spread * z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / spread, "k:", label="predicted")
    ax.set(xlabel=name, ylabel="density", ylim=(0, None))
    return _legend(ax)


def heatmap(
    result: xr.Dataset, name: str, *, statistic: Callable[..., Any] = np.median, ax: Axes | None = None
) -> Axes:
    """A statistic across runs over two swept numbers. Diverged runs count as inf, and each cell shows their share."""
    dims = [str(dim) for dim in result["diverged"].dims if dim != "run"]
    if len(dims) != 2:
        raise ValueError(f"A map needs two sweep axes, but the result has {dims}.")
    ax, values = _axes(ax), _values(result, name, *dims, "run")
    cells = np.ma.masked_invalid(statistic(np.where(np.isnan(values), np.inf, values), axis=-1))
    is_wide = cells.count() and cells.min() > 0 and cells.max() > 30 * cells.min()
    image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis", norm=colors.LogNorm() if is_wide else None)
    ax.figure.colorbar(image, ax=ax, label=f"{getattr(statistic, '__name__', 'statistic')} of {name}")
    for axis, dim in zip((ax.yaxis, ax.xaxis), dims, strict=True):
        shown = np.arange(0, result.sizes[dim], -(-result.sizes[dim] // 8))
        axis.set_ticks(shown, [f"{value:.3g}" for value in result[dim].values[shown]])
        axis.set_label_text(dim)
    shares = result["diverged"].mean("run").transpose(*dims).values
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, column in np.argwhere(shares > 0).tolist():
        ax.text(column, row, f"×{100 * shares[row, column]:.3g}%", ha="center", va="center", size="x-small", bbox=box)
    if shares.any():
        ax.set_title("× share of runs that diverged", loc="right", size="small")
    ax.grid(False)
    return ax
