"""Data profiles and winners, from the share of its tolerances that each run has met."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxsim.benchmarking.problems import EVERY_GROUP
from jaxsim.selection import with_labels
from jaxsim.stats import Estimate, Verdict
from jaxsim.stats.intervals import student_factor

_LEVEL = 0.95


class _ExtraUnit(NamedTuple):
    """The score of the unit that is added to find each end of an interval."""

    for_low: float
    for_high: float


_FAILURE_OR_SUCCESS = _ExtraUnit(for_low=0, for_high=1)
_TIE = _ExtraUnit(for_low=0, for_high=0)
_LOSS_OR_WIN = _ExtraUnit(for_low=-1, for_high=1)


class Contest(NamedTuple):
    """How one group ended."""

    leader: str
    """The method that solved the most."""
    leads: dict[str, Estimate]
    """By each other method, the leader's share less its own."""

    @property
    def winner(self) -> str | None:
        """The leader, if it has a rival and each of its leads lies above zero."""
        if self.leads and all(lead.low > 0 for lead in self.leads.values()):
            return self.leader
        return None

    @property
    def outcome(self) -> str:
        """The winner, or else "not resolved"."""
        return str(Verdict.NOT_RESOLVED) if self.winner is None else self.winner

    @property
    def closest_rival(self) -> str:
        """The method over which the lead is least certain."""
        return min(self.leads, key=lambda method: self.leads[method].low)


def profile(solved: xr.DataArray) -> Estimate:
    """The share of runs solved, along `group`, `method` and `evaluations`."""
    by_group = {group: interval(shares) for group, shares in _by_group(solved)}
    coords = {"group": list(by_group), "method": solved["method"].values, "evaluations": solved["evaluations"].values}
    value_low_high = np.stack(list(by_group.values()), axis=1).clip(0, 1)
    return Estimate._make(with_labels(numbers, coords, list(coords), "share solved") for numbers in value_low_high)


def contests(solved: xr.DataArray) -> dict[str, Contest]:
    """How each group stood at the end of the budget."""
    methods = solved["method"].values.tolist()
    at_end = solved.isel(evaluations=[-1])
    return {group: contest_of(shares[:, 0], methods) for group, shares in _by_group(at_end)}


def contest_of(shares: np.ndarray, methods: list[str]) -> Contest:
    """From one group's last shares, as (method, family, run)."""
    shares_of = dict(zip(methods, shares, strict=True))
    leader = methods[shares.mean((1, 2)).argmax()]
    leads = {}
    for rival in methods:
        if rival != leader:
            differences = shares_of[leader] - shares_of[rival]
            extra = _TIE if differences.any() else _LOSS_OR_WIN
            leads[rival] = Estimate._make(map(float, interval(differences, extra)))
    return Contest(leader, leads)


def interval(scores: np.ndarray, extra: _ExtraUnit = _FAILURE_OR_SUCCESS) -> Estimate:
    """The mean of (…, family, run), for shares or for differences of shares.

    Families are the units, since all the runs of one tend to end alike. With just one family, its runs are.
    A few units that happen to agree would give an interval of no width. So each end is found with one extra unit.
    """
    by_family, by_run = scores.mean(-1), scores.mean(-2)
    if by_family.shape[-1] > 1:
        units = by_family
        # Run r has the same draws on every problem, so its luck does not average out over them.
        common_luck = _half_width(by_run)
    else:
        units = by_run
        common_luck = np.zeros(())

    def end(extra_score: float, side: int) -> np.ndarray:
        with_extra = np.concatenate([units, np.full_like(units[..., :1], extra_score)], axis=-1)
        return with_extra.mean(-1) + side * np.hypot(_half_width(with_extra), common_luck)

    value = scores.mean((-2, -1))
    low = np.clip(end(extra.for_low, side=-1), -1, value)
    high = np.clip(end(extra.for_high, side=+1), value, 1)
    return Estimate(value=value, low=low, high=high)


def _half_width(units: np.ndarray) -> np.ndarray:
    """Of Student's interval for the mean along the last axis."""
    return student_factor(units.shape[-1], _LEVEL) * units.std(-1, ddof=1)


def _by_group(solved: xr.DataArray) -> Iterator[tuple[str, np.ndarray]]:
    """Each group's shares as (method, evaluations, family, run), and then those of all groups if there are several."""
    shares = solved.transpose("method", "evaluations", "problem", "run").values
    groups, families = solved["group"].values, solved["family"].values
    members = {group: groups == group for group in groups.tolist()}
    if len(members) > 1:
        members[EVERY_GROUP] = np.full(len(groups), True)
    for group, is_member in members.items():
        means = [shares[:, :, is_member & (families == family)].mean(2) for family in np.unique(families[is_member])]
        yield group, np.stack(means, axis=2)
