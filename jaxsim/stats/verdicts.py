"""What an interval says of a claim."""

import enum
from typing import Any

import numpy as np
import xarray as xr

from jaxsim.selection import with_labels
from jaxsim.stats.estimate import Estimate


class Verdict(enum.StrEnum):
    """What an interval says of the claim that a quantity lies in some range. Each verdict equals its own text.

    Example:
        >>> import jaxsim as js
        >>> js.stats.Verdict.NOT_RESOLVED == "not resolved"
        True
    """

    HOLDS = "holds"
    """The whole interval lies in the range."""
    FAILS = "fails"
    """None of the interval does."""
    NOT_RESOLVED = "not resolved"
    """Part of the interval does, or there is no interval."""
    NOT_YET_ASYMPTOTIC = "not yet asymptotic"
    """A study's word for a miss that theory expects of so short a run. `verdict` never returns it."""


def verdict(estimate: Estimate, low: Any = -np.inf, high: Any = np.inf) -> Any:
    """Judge the claim that a quantity lies from `low` to `high`.

    The claim holds if the whole interval lies in that range, and fails if none of it does. Otherwise it is not
    resolved. Choose the range before you see the estimate.

    Args:
        estimate: The quantity.
        low: The least value allowed: a number, or a DataArray of one for each label.
        high: The greatest, likewise.

    Returns:
        A `Verdict`. For an estimate with axes, a DataArray of their texts.

    Example:
        >>> import jaxsim as js
        >>> estimate = js.stats.Estimate(value=1.0, low=0.9, high=1.1)
        >>> print(js.stats.verdict(estimate, low=0.8, high=1.2))
        holds
        >>> print(js.stats.verdict(estimate, high=1.05))
        not resolved
    """
    is_inside = (estimate.low >= low) & (estimate.high <= high)
    is_outside = (estimate.high < low) | (estimate.low > high)
    texts = xr.where(is_outside, Verdict.FAILS.value, Verdict.NOT_RESOLVED.value)
    texts = xr.where(is_inside, Verdict.HOLDS.value, texts)
    if texts.ndim == 0:
        return Verdict(texts.item())
    return with_labels(texts.values, texts.coords, texts.dims, "verdict")
