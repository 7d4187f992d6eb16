"""Estimates with confidence intervals, and verdicts on them.

Samples are independent runs. A DataArray is reduced over its axis `run`, and the estimate keeps the other axes and
their labels. A plain array has its runs along the first axis.

No run is dropped. A diverged run reads +inf: a mean of it has no interval, so its verdict is "not resolved", and a
quantile ranks it above all others. A NaN makes any estimate NaN.
"""

from jaxsim.stats.comparisons import difference, ratio
from jaxsim.stats.estimate import UNKNOWN, Estimate
from jaxsim.stats.means import mean, squared_deviations, variance
from jaxsim.stats.ranks import median, proportion, quantile
from jaxsim.stats.slopes import loglog_slope
from jaxsim.stats.verdicts import Verdict, verdict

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
