"""Means and variances across runs."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxsim.stats import intervals
from jaxsim.stats.estimate import Estimate
from jaxsim.stats.samples import by_run, component_axes, labelled


@np.errstate(all="ignore")
def mean(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The mean across runs, with Student's interval corrected for skewness.

    The interval rests on a finite variance. For samples that have none, use `median`.

    Args:
        samples: A DataArray with an axis `run`, or one number a run.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis. A cell with a diverged run is inf and has no interval.

    Raises:
        ValueError: If there are fewer than 2 runs, or it is not clear which axis holds them.

    Source: Hall (1992), for the correction.

    Example:
        >>> import jaxsim as js
        >>> print(js.stats.mean([1.0, 2.0, 3.0, 4.0, 5.0]))
        3 [1.037, 4.963]
    """
    runs = by_run(samples)
    return labelled(intervals.of_mean(runs.values, level), runs, "mean", level)


@np.errstate(all="ignore")
def variance(samples: ArrayLike, level: float = 0.95) -> Estimate:
    """The variance across runs, or for vectors the trace of their covariance.

    For n runs xᵢ with the mean x̄, it is

        Σᵢ ‖xᵢ − x̄‖² / (n − 1)

    Its interval is that of the mean of `squared_deviations`, so it does not assume a normal law.

    Args:
        samples: A DataArray with an axis `run`, or an array of shape (run,) or (run, coordinate). The norm is over
            `coord` and a record's own axes, `<name>_dim0` and so on. A coordinate that is NaN in every run is padding.
        level: The chance that the interval holds the truth.

    Returns:
        The estimate, along every other axis.

    Example:
        >>> import jaxsim as js
        >>> js.stats.variance([[0, 0], [1, 2], [2, 4]]).value
        5.0
    """
    squares = _squared_deviations(by_run(samples, second_axis="coord"))
    estimate = intervals.of_mean(squares.values, level)
    if squares.sizes["run"] == 2:  # Two runs deviate equally, which says nothing of the variance's error.
        unbounded = Estimate(estimate.value, np.zeros_like(estimate.low), np.full_like(estimate.high, np.inf))
        estimate = intervals.choose(estimate.high > 0, unbounded, estimate)
    return labelled(estimate, squares, "variance", level)


def squared_deviations(samples: ArrayLike) -> Any:
    """One number a run, whose mean is the variance. Pass it to `ratio` or `loglog_slope` to compare variances.

    For n runs xᵢ with the mean x̄, it is

        ‖xᵢ − x̄‖² · n / (n − 1)

    Args:
        samples: As for `variance`.

    Returns:
        A DataArray for labelled samples, and otherwise an array.

    Example:
        >>> import jaxsim as js
        >>> js.stats.squared_deviations([1, 2, 3]).tolist()
        [1.5, 0.0, 1.5]
    """
    squares = _squared_deviations(by_run(samples, second_axis="coord"))
    is_labelled = isinstance(samples, xr.DataArray) or squares.ndim > 1
    return squares if is_labelled else squares.values


@np.errstate(all="ignore")
def _squared_deviations(runs: xr.DataArray) -> xr.DataArray:
    summed_dims = component_axes(runs)
    summed_axes = runs.get_axis_num(summed_dims)
    values, count = runs.values, runs.sizes["run"]

    squares = (values - intervals.exact_mean(values)[..., None]) ** 2
    has_diverged = np.isinf(values).any(-1, keepdims=True)
    squares = np.where(has_diverged, np.inf, squares)

    # A smaller problem is padded with NaN. If every coordinate is NaN, the runs are at fault and the NaN stays.
    is_missing = np.isnan(values).all(-1, keepdims=True)
    is_padding = is_missing & ~is_missing.all(summed_axes, keepdims=True)
    squares = np.where(is_padding, 0, squares)

    without_components = runs.isel(dict.fromkeys(summed_dims, 0), drop=True)
    return without_components.copy(deep=False, data=squares.sum(summed_axes) * count / (count - 1))
