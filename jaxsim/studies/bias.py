"""How far θ* lies from the optimum, against the gain ε•.

θ* is measured as the mean of the Polyak–Ruppert averages, along the direction of the exact bias. 1SPSA and 2SPSA
share their mean field, so the i.i.d. case is simulated with 2SPSA: 1SPSA's own wandering would hide so small a bias.
A finite step size shifts the mean in proportion, so each run is repeated at twice the size and extrapolated to zero.
The interval is widened by that correction. If it is then too wide for a verdict, take more steps.
"""

import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import signed
from jaxsim.studies._options import distinct, option

SMALL_GAINS = [0.005, 0.02]
"""Between these the slope is computed. No simulation could resolve so small a bias."""
_ROUNDING = 1e-14
SIMULATED_BY = {"i.i.d.": js.SPSA2, "zig-zag": js.SPSA1}


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(256, "Runs for each case.", full=1_024),
    steps: int = option(1_000_000, "Steps in a run.", full=5_000_000),
    eps: list[float] = option((0.1, 0.14, 0.2), "The gains ε• to simulate.", full=(0.05, 0.07, 0.1, 0.14, 0.2)),
) -> None:
    eps = distinct("eps", eps)
    (ax,) = study.axes(1)
    for name, exploration in _spsa.EXPLORATIONS.items():
        limits = {e: theory.analyze(_spsa.method(exploration, e), objective, start) for e in SMALL_GAINS + eps}
        _check_slope(study, name, *(limits[e] for e in SMALL_GAINS))

        step_size = theory.power_law(limits[eps[-1]], _spsa.burn_in(steps), relaxations=12)
        doubled = js.PowerLaw(2 * step_size.scale, step_size.power, cap=2 * step_size.cap)
        method = _spsa.method(exploration, eps[0], step_size, SIMULATED_BY[name])
        sweep = {"method.gain.eps": eps} | _spsa.step_size_sweep([step_size, doubled])
        record = {"average": js.Mean(after=_spsa.burn_in(steps))}
        averages = signed(_spsa.simulate(study, name, method, sweep=sweep, record=record), "average")
        measured = [_check_bias(study, name, e, averages.sel(eps=e), limits[e], doubled) for e in eps]
        plots.intervals(eps, measured, predicted=[_size(limits[e]) for e in eps], label=name, ax=ax)
    ax.set(xlabel="ε•", ylabel="‖θ* − θ_opt‖", title="Measured (markers) and exact (lines)")
    if all(estimate.value > 0 for estimate in measured):
        plots.log_axes(ax, eps)


def _size(limit: theory.Analysis) -> float:
    """The length of the exact bias."""
    return float(np.linalg.norm(limit.bias))


def _error(limit: theory.Analysis) -> float:
    """A bound on the error of `_size`, from integration and from rounding."""
    return float(np.linalg.norm(limit.theta_error) + _ROUNDING * (1 + np.linalg.norm(limit.theta)))


def _slope(small: theory.Analysis, large: theory.Analysis) -> stats.Estimate:
    """The bias's log-log slope between the two small gains, with the range that their errors allow."""
    if _size(small) <= _error(small) or _size(large) <= _error(large):
        return stats.UNKNOWN
    ratios = [
        _size(large) / _size(small),
        (_size(large) - _error(large)) / (_size(small) + _error(small)),
        (_size(large) + _error(large)) / (_size(small) - _error(small)),
    ]
    value, low, high = np.log(ratios) / np.log(SMALL_GAINS[1] / SMALL_GAINS[0])
    return stats.Estimate(value, low, high)


def _check_slope(study: Study, name: str, small: theory.Analysis, large: theory.Analysis) -> None:
    if _size(large) <= _error(large):
        study.notes.append(f"{name}: the exact bias is zero to rounding, so it has no slope.")
    claim = "The bias is O(ε•²): its log-log slope, by integration"
    study.check(claim, f"{name}, ε• ≤ 0.02", _slope(small, large), 2, low=1.95, source=SPSA_PAPER)


def _forecast(study: Study, name: str, eps: float, limit: theory.Analysis, step_size: js.PowerLaw) -> stats.Estimate:
    """Jitter lengthens the probes, and so moves the mean, by more than an extrapolation can take out."""
    objective, start, steps = (study.settings[key] for key in ("objective", "start", "steps"))
    method = _spsa.method(_spsa.EXPLORATIONS[name], eps, step_size, SIMULATED_BY[name])
    jitter = float(_finite.departure(method, objective, start, steps=steps, limit=limit)["jitter"])
    reach = np.expm1(_finite.leeway(np.log(jitter)))
    return stats.Estimate(jitter, 1 - reach, 1 + reach).scaled(_size(limit))


def _check_bias(
    study: Study, name: str, eps: float, averages: xr.DataArray, limit: theory.Analysis, doubled: js.PowerLaw
) -> stats.Estimate:
    """Measure one gain's bias, from the averages by step size (single, then double) and run."""
    claim, case = "Runs settle at the exact θ*", f"{name}, ε• = {eps:g}"
    offsets, size = averages.values - limit.optimum, _size(limit)
    if size > _error(limit):
        single, double = offsets @ limit.bias / size
        measured = _extrapolated(single, double)
        forecast = _forecast(study, name, eps, limit, doubled)
        study.check(claim, case, measured, size, within=0.1, forecast=forecast)
    else:  # The objective is symmetric about its optimum.
        single, double = offsets[..., 0]
        measured = _extrapolated(single, double)
        margin = 0.01 * eps**2
        study.check(claim, case, measured, 0, low=-margin, high=margin)
    return measured


def _extrapolated(single: np.ndarray, double: np.ndarray) -> stats.Estimate:
    """The mean at a step size of zero. Its interval is widened by the correction."""
    value, low, high = stats.mean(2 * single - double)
    correction = abs(np.mean(single - double))
    return stats.Estimate(value, low - correction, high + correction)
