"""The difference and the ratio of two means, from one pair of samples a run."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxsim.stats import intervals
from jaxsim.stats.estimate import Estimate
from jaxsim.stats.pairs import paired
from jaxsim.stats.samples import labelled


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

    Each side of the interval is the longer of Student's and its correction for skewness. Two sets of flags, each
    0 or 1, get Bonett and Price's interval, which has a width even if no pair differs.

    Args:
        first: The samples to subtract from; with `between`, a DataArray that holds both sets.
        second: The samples to subtract. They are repeated along any axis that they lack.
        level: The chance that the interval holds the truth.
        between: In place of `second`, two labels (a, b) of one axis, for a − b.
        along: That axis, if more than one has both labels.

    Returns:
        The estimate, along every other axis.

    Raises:
        ValueError: If the two sets do not pair up, run by run and label by label.

    Source: Hall (1992); Bonett and Price (2012).

    Example:
        >>> import jaxsim as js
        >>> print(js.stats.difference([11, 22, 33], [10, 20, 30]))
        2 [-0.4841, 4.484]
    """
    left, right = paired(first, second, between, along)
    leads = left.values - right.values
    of_numbers = intervals.of_contrast(intervals.exact_mean(leads), leads, level)
    are_flags = _are_flags(left.values) & _are_flags(right.values)
    estimate = intervals.choose(are_flags, _lead_of_flags(leads, level), of_numbers)
    statistic = "difference" if between is None else f"difference ({between[0]} - {between[1]})"
    return labelled(estimate, left, statistic, level)


def _are_flags(runs: np.ndarray) -> np.ndarray:
    return np.isin(runs, (0, 1)).all(-1)


def _lead_of_flags(leads: np.ndarray, level: float) -> Estimate:
    """The mean of leads that are −1, 0 or 1. Its interval is Wald's, after one more win and one more loss."""
    count = leads.shape[-1] + 2
    wins = ((leads == 1).sum(-1) + 1) / count
    losses = ((leads == -1).sum(-1) + 1) / count
    centre = wins - losses
    half_width = -special.ndtri(intervals.tail(level)) * np.sqrt((wins + losses - centre**2) / count)

    value = intervals.exact_mean(leads)
    low = np.maximum(centre - half_width, -1)
    high = np.minimum(centre + half_width, 1)
    return Estimate(value=value, low=np.minimum(low, value), high=np.maximum(high, value))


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

    The interval is that of `difference`, for the ratio's error to first order. If no sample is negative it is found
    on a log scale, so it stays positive. If the denominators take both signs it is lengthened to hold Fieller's,
    which has no ends while their mean could be zero.

    Args:
        numerators: The samples above the line; with `between`, a DataArray that holds both sets.
        denominators: Those below it. They are repeated along any axis that they lack.
        level: The chance that the interval holds the truth.
        between: In place of `denominators`, two labels (a, b) of one axis, for a / b.
        along: That axis, if more than one has both labels.

    Returns:
        The estimate, along every other axis.

    Raises:
        ValueError: If the two sets do not pair up, run by run and label by label.

    Example:
        >>> import jaxsim as js
        >>> print(js.stats.ratio([2, 4, 8], [1, 2, 4]))
        2 [2, 2]
        >>> print(js.stats.ratio([2, 4, 8], [-1, 2, 1]))
        7 [-inf, inf]
    """
    left, right = paired(numerators, denominators, between, along)
    statistic = "ratio" if between is None else f"ratio ({between[0]} / {between[1]})"
    return labelled(_ratio(left.values, right.values, level), left, statistic, level)


def _ratio(top: np.ndarray, bottom: np.ndarray, level: float) -> Estimate:
    top_mean = intervals.exact_mean(top)[..., None]
    bottom_mean = intervals.exact_mean(bottom)[..., None]
    value = (top_mean / bottom_mean)[..., 0]

    influence = (top - value[..., None] * bottom) / bottom_mean
    estimate = intervals.of_contrast(value, influence, level)

    may_divide_by_zero = intervals.has_both_signs(bottom)
    if may_divide_by_zero.any():
        lengthened = _with_fiellers(estimate, influence, bottom / bottom_mean, level)
        estimate = intervals.choose(may_divide_by_zero, lengthened, estimate)

    log_influence = top / top_mean - bottom / bottom_mean
    log_error = intervals.of_contrast(np.zeros_like(value), log_influence, level)
    on_log_scale = Estimate._make(value * np.exp(log_error))
    is_positive = (value > 0) & (top.min(-1) >= 0) & (bottom.min(-1) >= 0)
    return intervals.choose(is_positive, on_log_scale, estimate)


def _with_fiellers(estimate: Estimate, influence: np.ndarray, relative_bottom: np.ndarray, level: float) -> Estimate:
    """The interval of a ratio, lengthened to hold every r for which the mean of top − r·bottom could be zero.

    For r = value + s, Student's test allows that while s² ≤ factor²·variance(influence − s·relative_bottom).
    This is the quadratic a·s² + 2·b·s − c ≤ 0.
    """
    count = influence.shape[-1]
    weight = intervals.student_factor(count, level) ** 2 / (count - 1)
    bottom_error = relative_bottom - 1
    a = 1 - weight * (bottom_error**2).sum(-1)
    b = weight * (influence * bottom_error).sum(-1)
    c = weight * (influence**2).sum(-1)

    is_bounded = a > 0  # Student's interval for the denominators' mean leaves out zero.
    root = np.sqrt(b**2 + a * c)
    low = np.where(is_bounded, estimate.value - (b + root) / a, -np.inf)
    high = np.where(is_bounded, estimate.value - (b - root) / a, np.inf)
    return estimate._replace(low=np.minimum(estimate.low, low), high=np.maximum(estimate.high, high))
