"""Estimates with confidence intervals, slope fits and verdicts.

Samples are independent runs. A DataArray is reduced over its axis `run`, and the estimate keeps the other axes and
their labels. A plain array has its runs along the first axis.

No run is dropped. A diverged run reads +inf: a mean of it has no interval, so its verdict is "not resolved", and a
quantile ranks it above all others. A NaN makes any estimate NaN.
"""

from jaxsim.stats.estimate import UNKNOWN, Estimate, Verdict, verdict
from jaxsim.stats.means import difference, loglog_slope, mean, ratio, squared_deviations, variance
from jaxsim.stats.ranks import median, proportion, quantile

__all__ = [
    "UNKNOWN",
    "Estimate",
    "Verdict",
    "difference",
    "loglog_slope",
    "mean",
    "median",
    "proportion",
    "quantile",
    "ratio",
    "squared_deviations",
    "variance",
    "verdict",
]
