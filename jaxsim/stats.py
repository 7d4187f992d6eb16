"""Estimates with confidence intervals, slope fits and verdicts.

Samples are independent runs. A NaN among them, which is how a diverged run reads, makes the estimate NaN and any
verdict on it "not resolved": nothing is dropped.
"""

import enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Estimate(NamedTuple):
    """A value and its confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if not np.isfinite(self).all() or self.low == self.high:
            digits = 5
        else:  # Enough to tell the ends apart.
            digits = int(np.clip(2 + np.log10(max(abs(self.value) / (self.high - self.low), 1)) + 1, 4, 9))
        return f"{self.value:.{digits}g} [{self.low:.{digits}g}, {self.high:.{digits}g}]"

    def scaled(self, factor: float) -> "Estimate":
        """The estimate of a positive multiple."""
        return Estimate(*(float(number * factor) for number in self))


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    NOT_RESOLVED = "not resolved"


def verdict(estimate: Estimate, low: float = -np.inf, high: float = np.inf) -> Verdict:
    """Whether the quantity lies from `low` to `high`: it holds if the whole interval does, and fails if none does.

    >>> str(js.stats.verdict(js.stats.Estimate(1.0, 0.9, 1.1), 0.8, 1.05))
    'not resolved'
    """
    if low <= estimate.low and estimate.high <= high:
        return Verdict.HOLDS
    return Verdict.FAILS if estimate.high < low or estimate.low > high else Verdict.NOT_RESOLVED


def _runs(samples: ArrayLike, most_axes: int = 1) -> np.ndarray:
    array = np.asarray(samples, float)
    if array.ndim > most_axes:
        axes = getattr(samples, "dims", array.shape)
        raise ValueError(f"An interval is for one quantity across runs, not axes {axes}. Pick one with .sel or .isel.")
    if not array.ndim or len(array) < 2:
        raise ValueError(f"An interval needs at least 2 runs, not {array.shape}.")
    return array


def _tail(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, but it is {level}.")
    return (1 - level) / 2


def _interval(value: Any, influence: np.ndarray, level: float) -> Estimate:
    """Student's interval for a statistic whose error is the mean of `influence`, corrected for skewness by Hall's
    transformation (1992). Without it, heavy tails make intervals too short on the side of the tail."""
    n, centred = len(influence), influence - influence.mean()
    quantiles = special.stdtrit(n - 1, [1 - _tail(level), _tail(level)]) / np.sqrt(n)
    if not np.isfinite(centred).all() or not np.isfinite(value):
        return Estimate(float(value), np.nan, np.nan)
    if (size := np.abs(centred).max()) == 0:
        return Estimate(float(value), float(value), float(value))
    spread = size * (centred / size).std(ddof=1)
    skew = np.mean((centred / spread) ** 3)
    shifted = quantiles - skew / (6 * n)
    root = np.cbrt(1 + skew * shifted)
    low, high = value - spread * 3 * shifted / (root**2 + root + 1)
    return Estimate(float(value), float(low), float(high))


@np.errstate(all="ignore")
def mean(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The mean of one number a run.

    >>> print(js.stats.mean([1.0, 2.0, 3.0, 4.0, 5.0]))
    3 [1.037, 4.963]
    """
    runs = _runs(samples)
    return _interval(runs.mean(), runs, level)


def squared_deviations(samples: ArrayLike) -> np.ndarray:
    """One number a run, whose mean is the unbiased variance (summed over coordinates, if there are any)."""
    runs = _runs(samples, 2)
    return ((runs - runs.mean(0)) ** 2).reshape(len(runs), -1).sum(1) * len(runs) / (len(runs) - 1)


@np.errstate(all="ignore")
def variance(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The variance, or for (run, coordinate) samples the trace of the covariance. It does not assume normality."""
    return mean(squared_deviations(samples), level)


@np.errstate(all="ignore")
def ratio(numerators: ArrayLike, denominators: ArrayLike, level: float = 0.95) -> Estimate:
    """The ratio of two means, from one pair a run."""
    top, bottom = _runs(numerators), _runs(denominators)
    value = top.mean() / bottom.mean()
    if value > 0 and bottom.min() >= 0 and top.min() >= 0:  # On a log scale, the interval stays positive.
        return Estimate(*map(float, np.exp(_interval(np.log(value), top / top.mean() - bottom / bottom.mean(), level))))
    return _interval(value, (top - value * bottom) / bottom.mean(), level)


def proportion(flags: ArrayLike, level: float = 0.95) -> Estimate:
    """The share of runs with a true flag, with Wilson's interval."""
    runs, z = _runs(flags), -special.ndtri(_tail(level))
    share, prior = runs.mean(), z**2 / len(runs)
    centre, half = share + prior / 2, np.sqrt(prior * (share * (1 - share) + prior / 4))
    low, high = (centre - half) / (1 + prior), (centre + half) / (1 + prior)
    return Estimate(float(share), 0.0 if share == 0 else float(low), 1.0 if share == 1 else float(high))


def median(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The median, with the interval of order statistics that holds for any law. Samples may be inf."""
    runs = np.sort(_runs(samples))
    if np.isnan(runs).any():
        return UNKNOWN
    outside = int(np.sum(special.bdtr(np.arange(len(runs)), len(runs), 0.5) <= _tail(level)))
    low, high = (runs[outside - 1], runs[-outside]) if outside else (-np.inf, np.inf)
    return Estimate(float(np.median(runs)), float(low), float(high))


@np.errstate(all="ignore")
def loglog_slope(x: ArrayLike, samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The least-squares slope of log |mean| against log x, from samples of shape (run, len(x)).

    A run's samples may be correlated across x, as they are in a sweep or a trace. For the slope of a variance,
    pass `squared_deviations`.

    >>> round(js.stats.loglog_slope([1, 2, 4], [[1, 4, 16], [3, 12, 48]]).value, 9)
    2.0
    """
    runs, logs = _runs(samples, 2), np.log(np.asarray(x, float))
    if runs.shape[1:] != logs.shape or not np.isfinite(logs).all() or np.ptp(logs) == 0:
        raise ValueError(
            f"A slope needs two or more distinct positive x, and a column of samples for each; x is {x!r}."
        )
    weights = (logs - logs.mean()) / np.sum((logs - logs.mean()) ** 2)
    means = runs.mean(0)
    return _interval(weights @ np.log(np.abs(means)), (runs / means) @ weights, level)
