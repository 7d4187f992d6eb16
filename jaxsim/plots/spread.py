"""How one number is spread: across runs, and across a grid."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes

from jaxsim import stats
from jaxsim.plots import style, sweeps
from jaxsim.stats.tables import axis_title

_FEWEST_BINS, _MOST_BINS = 5, 50
_MOST_TICKS = 8
_WIDE = 30
"""Cells that differ by more than this factor get a log scale of colours."""


def histogram(
    result: xr.Dataset,
    name: str,
    *,
    mean: Any = None,
    variance: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A number's density across runs, against the predicted normal. Diverged runs leave their share of area empty.

    Args:
        result: What `simulate` returned.
        name: The variable.
        mean: The predicted mean. It is one number, or one for each point of the sweep: an array, a DataArray, or a
            dict by label. Without a mean and a variance, no prediction is drawn.
        variance: The predicted variance, likewise.
        label: Words to open each legend entry with.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    swept = sweeps.sweep_axes(result)
    normals = _normals(result, swept, mean, variance)
    ax, shades = style.prepared(ax), []
    for point in sweeps.points(result, swept, label):
        values = style.drawable(sweeps.values(point.result, name, "run"))
        bins = int(np.clip(np.sqrt(len(values)), _FEWEST_BINS, _MOST_BINS))
        counts, edges = np.histogram(values[np.isfinite(values)], bins)
        color, line, _ = style.style_of(point.label, ax)
        heights = np.r_[0, counts / len(values) / np.diff(edges), 0]
        x = np.r_[edges, edges[-1]] if counts.any() else np.full(len(heights), np.nan)
        ax.step(x, heights, color=color, linestyle=line, label=style.legend_entry(point.legend or "measured"))
        shades.append(color)
    if len(set(normals)) == 1:
        normals, shades = normals[:1], ["black"]
    z = np.linspace(-4, 4, 200)
    for index, ((centre, spread), color) in enumerate(zip(normals, shades, strict=False)):
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / spread
        ax.plot(centre + spread * z, density, ":", color=color, label=None if index else "predicted")
    ax.set(xlabel=style.literal(name), ylabel="density")
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    return style.with_legend(ax)


def _normals(result: xr.Dataset, swept: list[Any], mean: Any, variance: Any) -> list[tuple[float, float]]:
    """The predicted mean and standard deviation at each point of the sweep."""
    if mean is None and variance is None:
        return []
    if mean is None or variance is None:
        raise ValueError("A predicted normal needs both mean= and variance=.")
    means = sweeps.on_grid(mean, result, swept, "mean").values.ravel()
    variances = sweeps.on_grid(variance, result, swept, "variance").values.ravel()
    if np.any(variances <= 0):
        raise ValueError(f"variance must be positive, but it is {variance}.")
    return list(zip(means, np.sqrt(variances), strict=True))


def heatmap(
    result: xr.Dataset, name: str, *, statistic: Callable[..., Any] = np.median, ax: Axes | None = None
) -> Axes:
    """A statistic across runs over two axes. Diverged runs count as inf, and each cell shows their share.

    Args:
        result: What `simulate` returned, with two sweep axes, or with one if the variable is a trace.
        name: The variable.
        statistic: A NumPy reduction that takes `axis=`, or a function of `js.stats`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    dims = _map_axes(result, name)
    ax, values = style.prepared(ax), sweeps.values(result, name, *dims, "run")
    cells = np.ma.masked_invalid(style.drawable(_reduced(values, statistic)))
    is_wide = cells.count() and cells.min() > 0 and cells.max() > _WIDE * cells.min()
    image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis", norm=colors.LogNorm() if is_wide else None)
    ax.figure.colorbar(image, ax=ax, label=style.title_of(statistic, name))
    for axis, dim in zip((ax.yaxis, ax.xaxis), dims, strict=True):
        words = sweeps.labels(result, dim, digits=3)
        stride = -(-len(words) // _MOST_TICKS) if sweeps.is_numeric(result, dim) else 1
        axis.set_ticks(range(0, len(words), stride), [style.literal(word) for word in words[::stride]])
        axis.set_label_text(style.literal(axis_title(result, dim)))
    _mark_diverged(ax, _diverged_shares(result, name, dims))
    ax.grid(False)
    return ax


def _map_axes(result: xr.Dataset, name: str) -> list[Any]:
    """The axes of a map's rows and columns."""
    dims = sweeps.sweep_axes(result)
    if len(dims) > 2:
        dims = [dim for dim in dims if result.sizes[dim] > 1]
    if len(dims) == 1 and (steps := sweeps.step_axis(result, name)):
        dims.append(steps)
    if len(dims) != 2:
        raise ValueError(f"A map needs two sweep axes, or one and a trace's steps, but the result has {dims}.")
    return dims


@np.errstate(invalid="ignore")
def _reduced(values: np.ndarray, statistic: Callable[..., Any]) -> np.ndarray:
    is_ours = getattr(statistic, "func", statistic) in vars(stats).values()
    if is_ours:
        return statistic(xr.DataArray(values, dims=("row", "column", "run"))).value.values
    return statistic(values, axis=-1)


def _diverged_shares(result: xr.Dataset, name: str, dims: list[Any]) -> np.ndarray:
    lost = result["diverged"]
    if dims[1] not in lost.dims:  # Along a trace, only those that have diverged by then.
        lost = lost & ~np.isfinite(result[name])
    return lost.mean([dim for dim in lost.dims if dim not in dims]).transpose(*dims).values


def _mark_diverged(ax: Axes, shares: np.ndarray) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, column in np.argwhere(shares > 0).tolist():
        ax.text(column, row, f"×{100 * shares[row, column]:.3g}%", ha="center", va="center", size="x-small", bbox=box)
    if shares.any():
        ax.set_title("× share of runs that diverged", loc="right", size="small")
