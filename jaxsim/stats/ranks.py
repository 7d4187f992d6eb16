"""Shares and quantiles. They count and rank the runs, so their intervals need no finite variance."""

import math

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from jaxsim.stats.estimate import Estimate
from jaxsim.stats.intervals import tail
from jaxsim.stats.samples import by_run, floats, labelled

_RANK_DECIMALS = 9
"""A rank is rounded to these, so that rounding error gives no weight to a diverged neighbour."""


def proportion(flags: ArrayLike, level: float = 0.95) -> Estimate:
    """The share of runs with a true flag, with Wilson's interval.

    For the share s among n runs, and the normal quantile z of the level, the interval holds each p with

        (s − p)² ≤ z²·p·(1 − p) / n

    Args:
        flags: A DataArray with an axis `run`, or one flag a run.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. It is NaN where a flag is inf or NaN.

    Raises:
        ValueError: If a flag is a number below 0 or above 1.

    Example:
        >>> import jaxsim as js
        >>> print(js.stats.proportion([True] * 3 + [False] * 7))
        0.3 [0.1078, 0.6032]
    """
    runs = by_run(flags)
    known = np.where(np.isfinite(runs.values), runs.values, np.nan)
    if np.any((known < 0) | (known > 1)):
        raise ValueError("A proportion is of true and false flags, such as result['loss'] < 0.1, not of other numbers.")
    return labelled(_wilson(known.mean(-1), runs.sizes["run"], level), runs, "proportion", level)


def _wilson(share: np.ndarray, count: int, level: float) -> Estimate:
    pull = special.ndtri(tail(level)) ** 2 / count  # The weight of ½, toward which the centre moves.
    centre = (share + pull / 2) / (1 + pull)
    half_width = np.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    # These ends are 0 and 1 in exact arithmetic, but not after rounding.
    low = np.where(share == 0, 0, centre - half_width)
    high = np.where(share == 1, 1, centre + half_width)
    return Estimate(value=share, low=low, high=high)


def median(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The median across runs, with the interval of `quantile`, which holds for any law.

    Args:
        samples: A DataArray with an axis `run`, or one number a run. A diverged run, +inf, ranks above all others.
        level: The least chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis.

    Example:
        >>> import numpy as np
        >>> import jaxsim as js
        >>> print(js.stats.median([1, 2, 3, 4, 5, 6, np.inf]))
        4 [1, inf]
    """
    runs = by_run(samples)
    return labelled(_quantile(np.sort(runs.values), 0.5, level), runs, "median", level)


def quantile(samples: ArrayLike, q: ArrayLike, level: float = 0.95) -> Estimate:
    """A quantile across runs, with an interval between two of the sorted runs that holds for any law.

    Of n runs, the number below the true quantile is binomial with the chance q. That law picks the two runs. An end
    of the interval is infinite where the runs are too few to bound it.

    Args:
        samples: A DataArray with an axis `run`, or one number a run. A diverged run, +inf, ranks above all others.
        q: The share of the law that lies below the quantile. A list of shares adds the axis `quantile`.
        level: The least chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. Its value is interpolated as NumPy's is.

    Raises:
        ValueError: If a share is not between 0 and 1.

    Example:
        >>> import jaxsim as js
        >>> print(js.stats.quantile(range(101), 0.9))
        90 [84, 96]
    """
    runs, shares = by_run(samples), floats(q)
    if shares.ndim > 1 or shares.size == 0 or not np.all((shares > 0) & (shares < 1)):
        raise ValueError(f"q must be between 0 and 1, or a list of such shares, but it is {q!r}.")
    ordered = np.sort(runs.values)
    if shares.ndim == 0:
        return labelled(_quantile(ordered, float(shares), level), runs, f"{shares:g} quantile", level)
    estimates = [_quantile(ordered, share, level) for share in shares]
    with_axis: xr.DataArray = runs.expand_dims(quantile=shares).transpose(..., "quantile", "run")
    return labelled(Estimate._make(np.stack(estimates, axis=-1)), with_axis, "quantile", level)


@np.errstate(invalid="ignore")
def _quantile(ordered: np.ndarray, share: float, level: float) -> Estimate:
    """From samples that are sorted along their last axis."""
    count = ordered.shape[-1]
    rank = round(share * (count - 1), _RANK_DECIMALS)
    below, above = ordered[..., math.floor(rank)], ordered[..., math.ceil(rank)]
    weight = rank % 1
    value = np.where(below == above, below, (1 - weight) * below + weight * above)

    surely_below = _fewest_successes(count, share, level)
    surely_above = _fewest_successes(count, 1 - share, level)
    low = ordered[..., surely_below - 1] if surely_below else -np.inf
    high = ordered[..., -surely_above] if surely_above else np.inf
    estimate = Estimate(value=value, low=np.minimum(low, value), high=np.maximum(high, value))

    has_nan = np.isnan(ordered[..., -1])  # NaN sorts last.
    return Estimate._make(np.where(has_nan, np.nan, estimate))


def _fewest_successes(trials: int, chance: float, level: float) -> int:
    """How many successes can be counted on: fewer are no likelier than one tail of the interval."""
    chances_of_at_most = special.bdtr(np.arange(trials), trials, chance)
    return int(np.sum(chances_of_at_most <= tail(level)))
