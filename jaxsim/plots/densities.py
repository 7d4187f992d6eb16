"""How one number is spread across runs."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxsim.plots import style, variables
from jaxsim.plots.points import points_of
from jaxsim.plots.predictions import on_grid

_FEWEST_BINS = 5
_MOST_BINS = 50
_STANDARD_SCORES = np.linspace(-4, 4, 200)
"""Where a normal density is drawn, in standard deviations from its mean."""


class _Normal(NamedTuple):
    mean: float
    deviation: float


def histogram(
    result: xr.Dataset,
    name: str,
    *,
    mean: Any = None,
    variance: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a number's density across runs, against a predicted normal. Diverged runs leave their share of area empty.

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

    Raises:
        ValueError: If the variable is more than one number a run, or only one of `mean` and `variance` is given.

    Example:
        >>> import jaxsim as js
        >>> method = js.SPSA2(0.1, 0.1, js.Rademacher())
        >>> result = js.simulate(method, js.Noisy(lambda x: x**2, 0.1), 1.0, runs=500, steps=50)
        >>> ax = js.plots.histogram(result, "theta", mean=0, variance=1 / 72)
        >>> ax.get_legend_handles_labels()[1]
        ['measured', 'predicted']
    """
    swept = variables.sweep_axes(result)
    normals = _predicted_normals(result, swept, mean, variance)
    ax = style.prepared(ax)
    colors = []
    for point in points_of(result, swept, label):
        look = style.look_of(point.label, ax)
        x, density = _outline(variables.values(point.result, name, "run"))
        ax.step(x, density, color=look.color, linestyle=look.line, label=style.legend_entry(point.legend or "measured"))
        colors.append(look.color)
    _draw_normals(ax, normals, colors)
    ax.set(xlabel=style.literal(name), ylabel="density")
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    return style.with_legend(ax)


def _outline(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a histogram, from zero and back to it. Its area is the share of the runs that are finite."""
    bins = int(np.clip(np.sqrt(len(runs)), _FEWEST_BINS, _MOST_BINS))
    finite = style.drawable(runs[np.isfinite(runs)])
    counts, edges = np.histogram(finite, bins)
    density = np.pad(counts / len(runs) / np.diff(edges), 1)
    if len(finite) == 0:
        return np.full(len(density), np.nan), density
    return np.append(edges, edges[-1]), density


def _predicted_normals(result: xr.Dataset, swept: list[Any], mean: Any, variance: Any) -> list[_Normal]:
    """One for each point of the sweep, or none."""
    if mean is None and variance is None:
        return []
    if mean is None or variance is None:
        raise ValueError("A predicted normal needs both mean= and variance=.")
    means = on_grid(mean, result, swept, "mean").values.ravel()
    variances = on_grid(variance, result, swept, "variance").values.ravel()
    if np.any(variances <= 0):
        raise ValueError(f"variance must be positive, but it is {variance}.")
    return list(map(_Normal, means, np.sqrt(variances)))


def _draw_normals(ax: Axes, normals: list[_Normal], colors: list[str]) -> None:
    """Each in the colour of its series. One that all the series share is drawn once, in black."""
    if len(set(normals)) == 1:
        normals, colors = normals[:1], ["black"]
    standard_density = np.exp(-(_STANDARD_SCORES**2) / 2) / np.sqrt(2 * np.pi)
    for index, normal in enumerate(normals):
        x = normal.mean + normal.deviation * _STANDARD_SCORES
        entry = "predicted" if index == 0 else None
        ax.plot(x, standard_density / normal.deviation, ":", color=colors[index], label=entry)
