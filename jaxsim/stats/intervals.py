"""The interval that means and their smooth functions share: Student's, corrected for skewness.

The arrays here have their runs along the last axis, and the estimates hold plain arrays.
"""

import numpy as np
from scipy import special

from jaxsim.stats.estimate import Estimate


def tail(level: float) -> float:
    """The chance that an interval misses on one given side."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, but it is {level!r}.")
    return (1 - level) / 2


def student_factor(count: int, level: float) -> float:
    """The half-width of Student's interval for the mean of so many samples, in their standard deviations."""
    return special.stdtrit(count - 1, 1 - tail(level)) / np.sqrt(count)


def exact_mean(runs: np.ndarray) -> np.ndarray:
    """The mean. Equal samples give exactly their value, which their rounded sum may not."""
    are_equal = (runs == runs[..., :1]).all(-1)
    return np.where(are_equal, runs[..., 0], runs.mean(-1))


def has_both_signs(runs: np.ndarray) -> np.ndarray:
    """Whether some runs lie on each side of zero, so that their true mean might be zero."""
    return (runs < 0).any(-1) & (runs > 0).any(-1)


def choose(condition: np.ndarray, if_true: Estimate, if_false: Estimate) -> Estimate:
    """Cell by cell, one estimate or the other."""
    return Estimate._make(np.where(condition, if_true, if_false))


def of_mean(runs: np.ndarray, level: float) -> Estimate:
    """The mean with its interval. Uncorrected, a heavy tail would make it too short on the side of that tail."""
    return _corrected(exact_mean(runs), runs, level, may_shorten=True)


def of_contrast(value: np.ndarray, influence: np.ndarray, level: float) -> Estimate:
    """The interval of a value that compares means. To first order, its error is the mean of each run's `influence`.

    Both tails of a contrast may be heavy, and its measured skewness is then mostly noise. So the correction may
    lengthen Student's interval, but never shortens it.
    """
    return _corrected(value, influence, level, may_shorten=False)


def _corrected(value: np.ndarray, influence: np.ndarray, level: float, *, may_shorten: bool) -> Estimate:
    count = influence.shape[-1]
    deviation, skewness = _deviation_and_skewness(influence)
    is_known = np.isfinite(value) & np.isfinite(deviation)

    def end(student: float) -> np.ndarray:
        hall = _hall(student, skewness, count)
        if not may_shorten:
            hall = np.where(np.abs(hall) < np.abs(student), student, hall)
        return np.where(is_known, value - deviation * hall, np.nan)

    factor = student_factor(count, level)
    return Estimate(value=value, low=end(factor), high=end(-factor))


def _deviation_and_skewness(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviation and the skewness. Equal samples have 0 for both."""
    centred = runs - exact_mean(runs)[..., None]
    largest = np.abs(centred).max(-1)
    are_equal = largest == 0
    scaled = centred / np.where(are_equal, 1, largest)[..., None]  # So that no square or cube overflows.
    scaled_deviation = scaled.std(-1, ddof=1)
    skewness = (scaled * scaled * scaled).mean(-1) / scaled_deviation**3
    return largest * scaled_deviation, np.where(are_equal, 0, skewness)


def _hall(student: float, skewness: np.ndarray, count: int) -> np.ndarray:
    """The error u of a mean, in standard deviations, that Hall's transformation (1992) takes to Student's quantile.

    With the skewness γ, it solves u + γ·u²/3 + γ²·u³/27 + γ/(6·count) = student.
    """
    shifted = student - skewness / (6 * count)
    root = np.cbrt(1 + skewness * shifted)
    return 3 * shifted / (root**2 + root + 1)  # This is 3·(root − 1)/γ, in a form that holds at γ = 0 too.
