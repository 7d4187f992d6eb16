"""What repeated measurements at the start and at the answer show."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

DOUBTFUL, CLEAR = 0.25, 0.02
"""Below the first p-value the start is returned in place of the answer. Below the second the run has failed."""
_GLITCH = 50
"""One value that lies this many ranges of the others away from them says nothing of the point."""
_ROUNDING = 1e-12
_COMPARABLE_SHARE = 0.75
"""The means are compared if the start has at least this share of the answer's number of values."""
_PLAINLY_BETTER = 0.99
"""A p-value by ranks."""


def usable(values: Sequence[float], all_values: Sequence[float]) -> np.ndarray:
    """The finite values, without a lone glitch. A value that the run met elsewhere too, as a count may be, is none."""
    finite = np.array([value for value in values if math.isfinite(value)])
    if finite.size < 3:
        return finite
    furthest = abs(finite - np.median(finite)).argmax()
    others = np.delete(finite, furthest)
    is_glitch = abs(finite[furthest] - others.mean()) > _GLITCH * np.ptp(others)
    is_rare_outcome = not np.ptp(others) and all_values.count(finite[furthest]) > 1
    return others if is_glitch and not is_rare_outcome else finite


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """The mean and its standard error. Either is NaN if there are too few values."""
    if values.size < 2:
        return (float(values[0]) if values.size else math.nan), math.nan
    if not (size := np.ptp(values)):
        return float(values[0]), 0.0
    deviations = (values - values[0]) / size  # Squares of the values themselves might underflow.
    return float(values[0] + size * deviations.mean()), float(size * deviations.std(ddof=1) / values.size**0.5)


def chance_if_no_worse(answer: np.ndarray, start: np.ndarray) -> float:
    """A one-sided p-value: the smaller of that for the ranks, which heavy tails do not fool, and that for the means.

    The means count only if the start was measured about as often. A few values there would miss the rare spikes that
    many at the answer meet. Against an answer that is plainly better by ranks, they count only if they are clear.
    """
    if not (answer.size and start.size):
        return 1.0
    if not (np.ptp(answer) or np.ptp(start)) or min(answer.size, start.size) < 2:
        highest_alike = start.max() + np.ptp(start) + _ROUNDING * abs(start.max())  # There is no scatter to test by.
        return 0.0 if answer.min() > highest_alike else 1.0
    import scipy.stats  # It is slow to import, and a run without noise needs none of it.

    size = np.ptp(np.append(answer, start))
    answer, start = (answer - start[0]) / size, (start - start[0]) / size
    by_ranks = float(scipy.stats.mannwhitneyu(answer, start, alternative="greater").pvalue)
    if start.size < _COMPARABLE_SHARE * answer.size:
        return by_ranks
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        by_means = scipy.stats.ttest_ind(answer, start, equal_var=False, alternative="greater").pvalue
    if by_ranks > _PLAINLY_BETTER and not by_means < CLEAR:
        return by_ranks
    return float(np.fmin(by_means, by_ranks))
