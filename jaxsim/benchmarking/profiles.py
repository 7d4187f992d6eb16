"""Data profiles and winners, from the share of its tolerances that each run has met."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from jaxsim.benchmarking.problems import EVERY_GROUP
from jaxsim.stats import Estimate
from jaxsim.stats.samples import tail

LEVEL = 0.95
_FAILURE_AND_SUCCESS, _TIES, _LOSS_AND_WIN = (0.0, 1.0), (0.0, 0.0), (-1.0, 1.0)


class Contest(NamedTuple):
    """How one group ended."""

    leader: str
    """The method that solved the most."""
    leads: dict[str, Estimate]
    """By each other method, the leader's share less its own."""

    @property
    def winner(self) -> str | None:
        """The leader, if each of its leads lies above zero."""
        has_won = self.leads and all(lead.low > 0 for lead in self.leads.values())
        return self.leader if has_won else None

    @property
    def closest(self) -> str | None:
        """The method over which the lead is least certain."""
        return min(self.leads, key=lambda method: self.leads[method].low, default=None)


def solved(values: xr.DataArray, best: xr.DataArray, tolerances: list[float]) -> xr.DataArray:
    """The share of the tolerances τ for which value − best ≤ τ·(value at the start − best), after Moré and Wild."""
    gaps = values - best
    first_gaps = gaps.isel(evaluations=0, drop=True)
    is_met = gaps <= xr.DataArray(tolerances, dims="tolerance") * first_gaps
    return (is_met & (first_gaps > 0)).mean("tolerance")


def _half_width(units: np.ndarray) -> np.ndarray:
    """Of Student's interval for the mean along the last axis."""
    count = units.shape[-1]
    return special.stdtrit(count - 1, 1 - tail(LEVEL)) * units.std(-1, ddof=1) / np.sqrt(count)


def interval(scores: np.ndarray, imagined: tuple[float, float] = _FAILURE_AND_SUCCESS) -> Estimate:
    """The mean of (…, family, run), for shares or for differences of shares.

    Families are the units, since all the runs of one tend to end alike. With just one family, its runs are.
    A few units that happen to agree would give an interval of no width. So each end is found with one more unit,
    whose score is `imagined`.
    """
    value, by_family, by_run = scores.mean((-2, -1)), scores.mean(-1), scores.mean(-2)
    has_families = by_family.shape[-1] > 1
    units = by_family if has_families else by_run
    # Run r has the same draws on every problem, so its luck does not average out over them.
    common_luck = _half_width(by_run) if has_families else 0

    def end(score: float, side: int) -> np.ndarray:
        more = np.concatenate([units, np.full_like(units[..., :1], score)], axis=-1)
        return more.mean(-1) + side * np.hypot(_half_width(more), common_luck)

    low, high = end(imagined[0], side=-1), end(imagined[1], side=+1)
    return Estimate(value, np.clip(low, -1, value), np.clip(high, value, 1))


def by_group(shares: xr.DataArray) -> Iterator[tuple[str, xr.DataArray]]:
    """Each group's shares as (method, evaluations, family, run), and then those of all groups if there are several."""
    groups = {group: shares["group"].values == group for group in dict.fromkeys(shares["group"].values.tolist())}
    if len(groups) > 1:
        groups[EVERY_GROUP] = np.ones(shares.sizes["problem"], bool)
    for group, is_member in groups.items():
        own = shares.isel(problem=is_member).transpose("method", "evaluations", "problem", "run")
        family = own["family"].values
        means = [own.values[:, :, family == name].mean(2) for name in np.unique(family)]
        coords = {name: own[name] for name in ("method", "evaluations")}
        yield group, xr.DataArray(np.stack(means, 2), coords, ("method", "evaluations", "family", "run"))


def profile(shares: xr.DataArray) -> Estimate:
    """The share solved, along `group`, `method` and `evaluations`."""
    groups = {group: interval(own.values) for group, own in by_group(shares)}
    coords = {"group": list(groups), "method": shares["method"].values, "evaluations": shares["evaluations"].values}
    numbers = np.array(list(groups.values())).clip(0, 1)
    return Estimate(*(xr.DataArray(numbers[:, part], coords, name="share solved") for part in range(3)))


def contest_of(final: np.ndarray, methods: list[str]) -> Contest:
    """From one group's last shares, as (method, family, run)."""
    first = int(final.mean((1, 2)).argmax())
    leads = {}
    for other, method in enumerate(methods):
        if other != first:
            differences = final[first] - final[other]
            imagined = _TIES if differences.any() else _LOSS_AND_WIN
            leads[method] = Estimate(*map(float, interval(differences, imagined)))
    return Contest(methods[first], leads)
