"""Shares and quantiles. They count and rank the runs, so their intervals need no finite variance."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from jaxsim.stats.estimate import Estimate
from jaxsim.stats.samples import by_run, floats, labelled, tail


def proportion(flags: ArrayLike, level: float = 0.95) -> Estimate:
    """The share of runs with a true flag, with Wilson's interval.

    Args:
        flags: A DataArray with an axis `run`, or one flag a run.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. It is NaN where a flag is inf or NaN.

    >>> print(js.stats.proportion([True] * 3 + [False] * 7))
    0.3 [0.1078, 0.6032]
    """
    runs = by_run(flags)
    known = np.where(np.isfinite(runs.values), runs.values, np.nan)
    if np.any((known < 0) | (known > 1)):
        raise ValueError("A proportion is of true and false flags, such as result['loss'] < 0.1, not of other numbers.")
    share = known.mean(-1)
    prior = special.ndtri(tail(level)) ** 2 / runs.sizes["run"]
    centre = share + prior / 2
    half = np.sqrt(prior * (share * (1 - share) + prior / 4))
    low = np.where(share == 0, 0, (centre - half) / (1 + prior))
    high = np.where(share == 1, 1, (centre + half) / (1 + prior))
    return labelled((share, low, high), runs, "proportion", level)


def median(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The median across runs, with the interval of `quantile`.

    Args:
        samples: A DataArray with an axis `run`, or one number a run. A diverged run, +inf, ranks above all others.
        level: The least chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis.

    >>> print(js.stats.median([1, 2, 3, 4, 5, 6, np.inf]))
    4 [1, inf]
    """
    runs = by_run(samples)
    return labelled(_quantile(np.sort(runs.values), 0.5, level), runs, "median", level)


def quantile(samples: ArrayLike, q: ArrayLike, level: float = 0.95) -> Estimate:
    """A quantile across runs, with the interval between two order statistics that holds for any law.

    An end of the interval is infinite where the runs are too few to bound it.

    Args:
        samples: A DataArray with an axis `run`, or one number a run. A diverged run, +inf, ranks above all others.
        q: The share of the law that lies below the quantile. A list of shares adds the axis `quantile`.
        level: The least chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. Its value is interpolated as NumPy's is.

    >>> print(js.stats.quantile(range(101), 0.9))
    90 [84, 96]
    """
    runs, shares = by_run(samples), floats(q)
    if shares.ndim > 1 or not shares.size or not np.all((shares > 0) & (shares < 1)):
        raise ValueError(f"q must be between 0 and 1, or a list of such shares, but it is {q!r}.")
    ordered = np.sort(runs.values)
    if not shares.ndim:
        return labelled(_quantile(ordered, float(shares), level), runs, f"{shares:g} quantile", level)
    numbers = np.stack([_quantile(ordered, share, level) for share in shares], axis=-1)
    by_share: xr.DataArray = runs.expand_dims(quantile=shares).transpose(..., "quantile", "run")
    return labelled(numbers, by_share, "quantile", level)


@np.errstate(invalid="ignore")
def _quantile(ordered: np.ndarray, share: float, level: float) -> np.ndarray:
    """(value, low, high) from samples that are sorted along their last axis."""
    count = ordered.shape[-1]
    position = round(share * (count - 1), 9)  # Rounding error must give no weight to a diverged neighbour.
    below, above = ordered[..., int(np.floor(position))], ordered[..., int(np.ceil(position))]
    weight = position % 1
    value = np.where(below == above, below, (1 - weight) * below + weight * above)

    def surely_beyond(chance: float) -> int:
        """How many runs lie on one side of the true quantile, for sure at this level, if each does by this chance."""
        return int(np.sum(special.bdtr(np.arange(count), count, chance) <= tail(level)))

    under, over = surely_beyond(share), surely_beyond(1 - share)
    low = ordered[..., under - 1] if under else -np.inf
    high = ordered[..., -over] if over else np.inf
    has_nan = np.isnan(ordered[..., -1])  # NaN sorts last.
    return np.where(has_nan, np.nan, [value, np.minimum(low, value), np.maximum(high, value)])
