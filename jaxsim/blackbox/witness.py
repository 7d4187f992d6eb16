"""Whether a resumed run has the objective that its checkpoint was made with.

Code is a poor guide: a wrapper or a print changes it, and new data in a file does not. So changed code only raises a
doubt, and values decide. A call is spent on that only if the run's own repeated points have not settled the doubt.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsim.blackbox.workers import Task
from jaxsim.tracing.digests import array_digest, text_digest
from jaxsim.tracing.python_code import code_digest, reachable

_ROUNDING = 1e-9
"""Another machine may change a value by this share of its size."""
_MOST_REPEATS = 6
_FEWEST_SITES, _LATEST_SITES = 2, 4
_LONE_VALUES_NEEDED = 3
_RANGES_APART = 5
"""How far the new values at a site must lie from the old ones, in ranges of either."""


class Site(NamedTuple):
    """A point, and the values that it had before the run was resumed."""

    point: np.ndarray
    values: Sequence[float]


@dataclasses.dataclass
class Past:
    """What a resumed run had measured before, to compare with what its objective gives today."""

    is_in_doubt: bool = False
    by_point: dict[bytes, float] = dataclasses.field(default_factory=dict)
    sites: list[Site] | None = None
    """None until all the old measurements have been read."""
    all_values: Sequence[float] = ()
    is_exact: bool = False
    new_calls: int = 0

    def close(self, sites: list[Site], best: Site, all_values: Sequence[float], *, has_seeds: bool) -> None:
        """All the old measurements have been read. The first of the sites is the start."""
        latest = [Site(np.frombuffer(point), [value]) for point, value in list(self.by_point.items())[-_LATEST_SITES:]]
        self.sites = _distinct([*sites, *latest])
        # If there are downward spikes, the lowest value is surely one. So it is a witness only where others are few.
        if len(self.sites) < _FEWEST_SITES:
            self.sites = _distinct([*self.sites, best])
        self.all_values = list(all_values)
        at_start = sites[0].values
        is_coarse = 2 * len(set(all_values)) < len(all_values)
        self.is_exact = len(at_start) > 1 and len(set(at_start)) == 1 and not (is_coarse or has_seeds)

    def compare(self, point: np.ndarray, value: float) -> None:
        """Take in a measurement that the run made anyway."""
        self.new_calls += 1
        old = self.by_point.pop(point.tobytes(), math.nan)
        if math.isclose(old, value, rel_tol=_ROUNDING):
            self.is_in_doubt &= self.all_values.count(old) > _MOST_REPEATS  # Counts agree by chance.
        elif self.is_exact and math.isfinite(old) and math.isfinite(value):
            others = [site for site in self.sites or [] if not np.array_equal(site.point, point)]
            self.is_in_doubt, self.sites = True, [Site(point.copy(), [old]), *others]

    def difference(self, measure: Callable[[np.ndarray, int], float]) -> str | None:
        """Settle any doubt, by calls of `measure(point, number of the repeat)`."""
        if not self.is_in_doubt:
            return None
        self.is_in_doubt = False
        sites = self.sites or []
        # A lone old value may have been a spike. So it takes several that differ, or one site with more values.
        lone_values = sum(len(site.values) == 1 for site in sites)
        needed = min(_LONE_VALUES_NEEDED, max(lone_values, _FEWEST_SITES), len(sites))
        for site in sites:
            new = _changed_value(site, functools.partial(measure, site.point), self.all_values)
            if new is None:
                continue
            needed -= 1
            if needed == 0 or len(site.values) > 1:
                return f"it gives {new:.10g} at a point where the saved run measured {site.values[0]:.10g}"
        return None


def fingerprint(task: Task) -> str:
    """Of the objective's code, its arguments, and the settings that it reads."""
    root = (task.fun, task.args)
    settings = list(task.args)
    for item in reachable(root):
        if isinstance(item, functools.partial):
            settings += [*item.args, *item.keywords.values()]
        elif isinstance(item, str):
            settings.append(item)
        elif not isinstance(item, type) and not inspect.ismodule(item) and not inspect.isfunction(item):
            fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
            # An object's integers are left out, since they often count its calls.
            settings += [value for value in fields.values() if not isinstance(value, int)]
    name = getattr(task.fun, "__qualname__", type(task.fun).__qualname__)
    return text_digest(" ".join([name, code_digest(root), *map(_spelled, settings)]))


def _distinct(sites: list[Site]) -> list[Site]:
    """The first site at each point that has finite values, with only those."""
    kept: list[Site] = []
    for site in sites:
        is_new = not any(np.array_equal(site.point, other.point) for other in kept)
        if is_new and (values := [value for value in site.values if math.isfinite(value)]):
            kept.append(Site(site.point, values))
    return kept


def _spelled(setting: Any) -> str:
    if isinstance(setting, str):
        return ascii(setting)
    if isinstance(setting, float | np.number | np.ndarray) and np.asarray(setting).dtype != object:
        return array_digest(setting)
    return str(setting) if isinstance(setting, int) else ""


def _changed_value(site: Site, measure: Callable[[int], float], all_values: Sequence[float]) -> float | None:
    """A new value at the site, if the new ones cannot have come from the old objective."""
    old, new = site.values, list[float]()
    # Near a minimum of zero, rounding is large beside the value itself.
    first_value = next(filter(math.isfinite, all_values))
    rounding = _ROUNDING * max(abs(old[0]), abs(first_value - old[0]))
    for count in range(_MOST_REPEATS):
        new.append(measure(count))
        if not math.isfinite(new[-1]):
            return None
        distance = max(min(new) - max(old), min(old) - max(new))
        scatter = max(new) - min(new)
        may_be_a_spike = len(old) == 1 and scatter > 0
        if may_be_a_spike or distance <= _RANGES_APART * max(scatter, max(old) - min(old)) + rounding:
            return None
    is_a_common_count = all_values.count(new[0]) > _MOST_REPEATS
    return None if is_a_common_count else new[0]
