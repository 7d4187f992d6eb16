"""The exponent of a power law, as a slope on log axes."""

from typing import Any

import numpy as np
import xarray as xr

from jaxsim.stats import intervals
from jaxsim.stats.estimate import Estimate
from jaxsim.stats.labels import holds_numbers
from jaxsim.stats.samples import by_run, floats, labelled

_ROUNDING = 1e-12
"""A log x this near the mean of them all is the pivot of the fit, and has no say in its slope."""


@np.errstate(all="ignore")
def loglog_slope(x: Any, samples: Any, level: float = 0.95) -> Estimate:
    """The exponent p of a power law, as the least-squares slope of log |mean| against log x.

        |mean| ≈ c·xᵖ

    A run's samples may be correlated across x, as they are in a sweep or a trace. A point at x = 0, such as a trace's
    step 0, has no place on a log axis and is left out. For the slope of a variance, pass `squared_deviations`.

    Args:
        x: The name of an axis of the samples, or the numbers. A name may also follow the samples.
        samples: A DataArray with an axis `run`, or an array of shape (run, len(x)).
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. If samples of both signs have a mean that could be zero, its logarithm
            has no lower bound, and the interval has no end on that side.

    Raises:
        ValueError: If an x is negative, or fewer than two are positive and distinct.

    Example:
        >>> import jaxsim as js
        >>> runs = [[1, 4, 16], [3, 12, 48]]
        >>> round(js.stats.loglog_slope([1, 2, 4], runs).value, 9)
        2.0
    """
    if isinstance(samples, str):
        x, samples = samples, x
    runs = by_run(samples, second_axis="x")
    dim, positions = _axis_and_positions(x, runs)
    is_kept = positions != 0
    log_x = np.log(positions[is_kept])
    if not np.isfinite(log_x).all() or len(np.unique(log_x)) < 2:
        raise ValueError(f"A slope needs two or more distinct positive x, and none below zero; x is {positions}.")
    runs = runs.isel({dim: is_kept}).transpose(..., dim, "run")
    return labelled(_slope(log_x, runs.values, level), runs.isel({dim: 0}, drop=True), "log-log slope", level)


def _slope(log_x: np.ndarray, runs: np.ndarray, level: float) -> Estimate:
    """From samples of the shape (…, x, run)."""
    centred = log_x - log_x.mean()
    weights = centred / np.sum(centred**2)  # The least-squares slope of any y is weights·y.
    means = intervals.exact_mean(runs)
    relative = runs / means[..., None]
    value, low, high = intervals.of_contrast(np.log(np.abs(means)) @ weights, weights @ relative, level)

    further_fall = _further_fall_of_log(relative, level)
    further_fall = np.where(intervals.has_both_signs(runs), further_fall, 0)
    is_right, is_left = centred > _ROUNDING, centred < -_ROUNDING
    return Estimate(
        value=value,
        low=low - further_fall[..., is_right] @ weights[is_right],
        high=high - further_fall[..., is_left] @ weights[is_left],
    )


def _further_fall_of_log(relative: np.ndarray, level: float) -> np.ndarray:
    """How much lower than to first order the log of a mean may lie, from the samples over their mean.

    If the mean may be too large by the share h, its log may be too large by −log(1 − h), and not just by h.
    From h = 1 on the mean could be zero, and this is inf.
    """
    share = intervals.student_factor(relative.shape[-1], level) * relative.std(-1, ddof=1)
    return -np.log1p(-np.minimum(share, 1)) - share


def _axis_and_positions(x: Any, runs: xr.DataArray) -> tuple[Any, np.ndarray]:
    """The axis of the samples that x lies along, and x as numbers."""
    axes = [dim for dim in runs.dims if dim != "run"]
    if isinstance(x, str):
        is_numeric_axis = x in runs.coords and runs[x].ndim == 1 and holds_numbers(runs[x])
        if not is_numeric_axis:
            raise ValueError(f"{x!r} is not an axis labelled by numbers. Beside 'run', the samples have {axes}.")
        x = runs[x]
    positions = floats(x)
    candidates = [dim for dim in axes if dim in getattr(x, "dims", ())]
    if not candidates:  # Plain numbers name no axis.
        candidates = [dim for dim in axes if runs.sizes[dim] > 1]
    if len(candidates) > 1:
        raise ValueError(f"The samples have the axes {candidates}. Give the name of one in place of x.")
    if not candidates or positions.shape != (runs.sizes[candidates[0]],):
        raise ValueError(f"A slope needs two or more distinct positive x, and a column of samples for each; x is {x}.")
    return candidates[0], positions
