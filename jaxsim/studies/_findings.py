"""A finding, who made its claim, and the rules that give verdicts."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxsim import stats
from jaxsim.stats import Estimate, Verdict

SPSA_PAPER = "Lauand and Meyn"
RAY_NOTES = "chemokinetic optimization"
_WORST_FIRST = (Verdict.FAILS, Verdict.NOT_YET_ASYMPTOTIC, Verdict.NOT_RESOLVED, Verdict.HOLDS)


class Finding(NamedTuple):
    """One case of a claim: a row of its table."""

    claim: str
    case: str
    predicted: float
    measured: Estimate
    allowed: str = ""
    """The range that passes, as text."""
    verdict: Verdict | None = None
    """None for a measurement that tests nothing."""
    source: str = ""
    """Who made the claim. It is empty for a question of our own."""
    forecast: Estimate | None = None
    """What theory expects of a run of this length, if the claim is about a limit."""


def judged(measured: Estimate, low: float, high: float, forecast: Estimate | None) -> Verdict:
    """The verdict on one case, given what theory forecasts for a run of its length.

    A forecast excuses only a miss that it explains. A measurement that is outside its range too still fails.
    """
    verdict = stats.verdict(measured, low, high)
    has_interval = measured.low <= measured.high
    if forecast is None or verdict == Verdict.HOLDS or not has_interval:
        return verdict
    if verdict == Verdict.FAILS:  # The measurement must meet the forecast's range.
        is_too_short = measured.high >= forecast.low and measured.low <= forecast.high
    else:  # More runs would not resolve it, if the forecast itself is not allowed.
        is_too_short = forecast.value < low or forecast.value > high
    return Verdict.NOT_YET_ASYMPTOTIC if is_too_short else verdict


def overall(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """A claim fails if one case does, and holds only if all do."""
    found = set(verdicts)
    return next((verdict for verdict in _WORST_FIRST if verdict in found), None)
