"""Means, and smooth functions of means. Each has Student's interval, corrected for skewness."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from jaxsim.stats.estimate import Estimate
from jaxsim.stats.samples import by_run, components, floats, labelled, paired, tail


def _mean(runs: np.ndarray) -> np.ndarray:
    """Along the last axis. Equal samples give exactly their value, which their rounded sum may not."""
    are_equal = (runs == runs[..., :1]).all(-1)
    return np.where(are_equal, runs[..., 0], runs.mean(-1))


def _interval(value: np.ndarray, influence: np.ndarray, level: float, *, two_tails: bool = True) -> np.ndarray:
    """(value, low, high) for a statistic whose error is the mean of `influence` along its last axis.

    Hall's transformation (1992) corrects for skewness. Without it, heavy tails make intervals too short on the side
    of the tail. A contrast of paired samples may have `two_tails` that are both heavy. Its measured skewness is then
    mostly noise, so the correction may lengthen Student's interval but never shorten it.
    """
    n = influence.shape[-1]
    centred = influence - _mean(influence)[..., None]
    size = np.abs(centred).max(-1)
    scaled = centred / np.where(size == 0, 1, size)[..., None]  # So that no square or cube overflows.
    spread = scaled.std(-1, ddof=1)
    skew = np.where(size == 0, 0, (scaled * scaled * scaled).mean(-1) / spread**3)

    def end(chance: float) -> np.ndarray:
        plain = special.stdtrit(n - 1, chance) / np.sqrt(n)
        shifted = plain - skew / (6 * n)
        root = np.cbrt(1 + skew * shifted)
        corrected = 3 * shifted / (root**2 + root + 1)
        is_too_short = two_tails & (np.abs(corrected) < np.abs(plain))
        return value - size * spread * np.where(is_too_short, plain, corrected)

    is_known = np.isfinite(value) & np.isfinite(size)
    low, high = np.where(is_known, [end(1 - tail(level)), end(tail(level))], np.nan)
    return np.array([value, low, high])


def _mean_interval(runs: np.ndarray, level: float) -> np.ndarray:
    return _interval(_mean(runs), runs, level, two_tails=False)


@np.errstate(all="ignore")
def mean(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The mean across runs.

    Args:
        samples: A DataArray with an axis `run`, or one number a run.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. A cell with a diverged run is inf and has no interval.

    >>> print(js.stats.mean([1.0, 2.0, 3.0, 4.0, 5.0]))
    3 [1.037, 4.963]
    """
    runs = by_run(samples)
    return labelled(_mean_interval(runs.values, level), runs, "mean", level)


@np.errstate(all="ignore")
def _squared_deviations(runs: xr.DataArray) -> xr.DataArray:
    within = components(runs)
    axes = tuple(runs.dims.index(dim) for dim in within)
    values, count = runs.values, runs.sizes["run"]
    has_diverged = np.isinf(values).any(-1, keepdims=True)
    squares = np.where(has_diverged, np.inf, (values - _mean(values)[..., None]) ** 2)
    # A smaller problem is padded with NaN. If every coordinate is NaN, the runs are at fault and the NaN stays.
    is_missing = np.isnan(values).all(-1, keepdims=True)
    is_padding = is_missing & ~is_missing.all(axes, keepdims=True)
    totals = np.where(is_padding, 0, squares).sum(axes) * count / (count - 1)
    return runs.isel(dict.fromkeys(within, 0), drop=True).copy(deep=False, data=totals)


def squared_deviations(samples: ArrayLike) -> Any:
    """One number a run, whose mean is the unbiased variance, summed over the coordinates if there are any.

    Args:
        samples: As for `variance`.

    Returns:
        A DataArray for a DataArray, and otherwise an array.

    >>> js.stats.squared_deviations([1, 2, 3]).tolist()
    [1.5, 0.0, 1.5]
    """
    squares = _squared_deviations(by_run(samples, "coord"))
    return squares if isinstance(samples, xr.DataArray) or squares.ndim > 1 else squares.values


@np.errstate(all="ignore")
def variance(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The variance across runs, or for vectors the trace of their covariance. It does not assume normality.

    Args:
        samples: A DataArray with an axis `run`, or an array of shape (run,) or (run, coordinate). The sum is over
            `coord` and a record's own axes, `<name>_dim0` and so on. A coordinate that is NaN in every run is padding.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis.

    >>> js.stats.variance([[0, 0], [1, 2], [2, 4]]).value
    5.0
    """
    squares = _squared_deviations(by_run(samples, "coord"))
    value, low, high = _mean_interval(squares.values, level)
    if squares.sizes["run"] == 2:  # Two runs deviate equally, which says nothing of the variance's error.
        low, high = np.where(low > 0, 0, low), np.where(high > 0, np.inf, high)
    return labelled((value, low, high), squares, "variance", level)


@np.errstate(all="ignore")
def difference(
    first: ArrayLike,
    second: ArrayLike | None = None,
    level: float = 0.95,
    *,
    between: tuple[Any, Any] | None = None,
    along: str | None = None,
) -> Estimate:
    """The difference of two means, from one pair a run. What the two share by common random numbers cancels.

    Two sets of flags, each 0 or 1, get Bonett and Price's interval (2012), which has a width even if no pair differs.

    Args:
        first: The samples to subtract from; with `between`, a DataArray that holds both sets.
        second: The samples to subtract. They are repeated along any axis that they lack.
        level: The chance that the interval holds the truth.
        between: In place of `second`, two labels (a, b) of one axis, for a − b.
        along: That axis, if more than one has both labels.

    Returns:
        The estimate, along every other axis.

    >>> print(js.stats.difference([11, 22, 33], [10, 20, 30]))
    2 [-0.4841, 4.484]
    """
    left, right = paired(first, second, between, along)
    statistic = "difference" if between is None else f"difference ({between[0]} - {between[1]})"
    leads = left.values - right.values
    are_flags = np.isin(left.values, (0, 1)).all(-1) & np.isin(right.values, (0, 1)).all(-1)
    numbers = np.where(are_flags, _lead_of_flags(leads, level), _interval(_mean(leads), leads, level))
    return labelled(numbers, left, statistic, level)


def _lead_of_flags(leads: np.ndarray, level: float) -> np.ndarray:
    """(value, low, high) for the mean of leads that are −1, 0 or 1: Wald's, with one more win and one more loss."""
    count, value = leads.shape[-1] + 2, _mean(leads)
    wins, losses = (((leads == sign).sum(-1) + 1) / count for sign in (1, -1))
    half = -special.ndtri(tail(level)) * np.sqrt((wins + losses - (wins - losses) ** 2) / count)
    low, high = np.clip([wins - losses - half, wins - losses + half], -1, 1)
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


@np.errstate(all="ignore")
def ratio(
    numerators: ArrayLike,
    denominators: ArrayLike | None = None,
    level: float = 0.95,
    *,
    between: tuple[Any, Any] | None = None,
    along: str | None = None,
) -> Estimate:
    """The ratio of two means, from one pair a run.

    Args:
        numerators: The samples above the line; with `between`, a DataArray that holds both sets.
        denominators: Those below it, whose mean must be clearly not zero. They are repeated along any axis that
            they lack.
        level: The chance that the interval holds the truth.
        between: In place of `denominators`, two labels (a, b) of one axis, for a / b.
        along: That axis, if more than one has both labels.

    Returns:
        The estimate, along every other axis.

    >>> print(js.stats.ratio([2, 4, 8], [1, 2, 4]))
    2 [2, 2]
    """
    left, right = paired(numerators, denominators, between, along)
    top, bottom = left.values, right.values
    top_mean, bottom_mean = _mean(top)[..., None], _mean(bottom)[..., None]
    value = (top_mean / bottom_mean)[..., 0]
    plain = _interval(value, (top - value[..., None] * bottom) / bottom_mean, level)
    # On a log scale, the interval stays positive.
    factors = np.exp(_interval(np.zeros_like(value), top / top_mean - bottom / bottom_mean, level))
    is_positive = (value > 0) & (top.min(-1) >= 0) & (bottom.min(-1) >= 0)
    statistic = "ratio" if between is None else f"ratio ({between[0]} / {between[1]})"
    return labelled(np.where(is_positive, value * factors, plain), left, statistic, level)


@np.errstate(all="ignore")
def loglog_slope(x: Any, samples: Any, level: float = 0.95) -> Estimate:
    """The least-squares slope of log |mean| against log x.

    A run's samples may be correlated across x, as they are in a sweep or a trace. A point at x = 0, such as a trace's
    step 0, has no place on a log axis and is left out. For the slope of a variance, pass `squared_deviations`.

    Args:
        x: The name of an axis of the samples, or the numbers. A name may also follow the samples.
        samples: A DataArray with an axis `run`, or an array of shape (run, len(x)).
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis.

    >>> round(js.stats.loglog_slope([1, 2, 4], [[1, 4, 16], [3, 12, 48]]).value, 9)
    2.0
    """
    if isinstance(samples, str):
        x, samples = samples, x
    runs = by_run(samples, "x")
    dim, positions = _axis_of_slope(x, runs)
    is_kept = positions != 0
    logs = np.log(positions[is_kept])
    if not np.isfinite(logs).all() or len(np.unique(logs)) < 2:
        raise ValueError(f"A slope needs two or more distinct positive x, and none below zero; x is {positions}.")
    runs = runs.isel({dim: is_kept}).transpose(..., dim, "run")
    weights = (logs - logs.mean()) / np.sum((logs - logs.mean()) ** 2)
    means = _mean(runs.values)
    numbers = _interval(np.log(np.abs(means)) @ weights, weights @ (runs.values / means[..., None]), level)
    return labelled(numbers, runs.isel({dim: 0}, drop=True), "log-log slope", level)


def _axis_of_slope(x: Any, runs: xr.DataArray) -> tuple[Any, np.ndarray]:
    """The axis of the samples that x lies along, and x as numbers."""
    others = [dim for dim in runs.dims if dim != "run"]
    if isinstance(x, str):
        if x not in runs.coords or runs[x].ndim != 1 or runs[x].dtype.kind not in "iuf":
            raise ValueError(f"{x!r} is not an axis labelled by numbers. Beside 'run', the samples have {others}.")
        x = runs[x]
    positions = floats(x)
    named = [dim for dim in others if dim in getattr(x, "dims", ())]
    candidates = named or [dim for dim in others if runs.sizes[dim] > 1]
    if len(candidates) > 1:
        raise ValueError(f"The samples have the axes {candidates}. Give the name of one in place of x.")
    if not candidates or positions.shape != (runs.sizes[candidates[0]],):
        raise ValueError(f"A slope needs two or more distinct positive x, and a column of samples for each; x is {x}.")
    return candidates[0], positions
