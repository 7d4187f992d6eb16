"""The mean-square error of 1SPSA's iterate and of its Polyak–Ruppert average, against the step.

Exploration is i.i.d. uniform. The average at step n is over the last 70% of the steps up to n. Errors are about θ*.
"""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import linalg, special

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined, signed
from jaxsim.studies._options import option

Z_95 = 1.96
WINDOWS = 5
"""Each ends at twice the step of the one before."""
SKEW_PER_LEEWAY, KURTOSIS_PER_LEEWAY = 3, 30
"""How far a nonlinear mean field may bend the average's law. Rare long excursions weigh most in the kurtosis."""


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(12_288, "Runs.", full=20_000),
    steps: int = option(400_000, "Steps in a run.", full=2_000_000),
    eps: float = option(0.2, "The gain ε•."),
) -> None:
    ends = steps // 2 ** np.arange(WINDOWS)[::-1]
    limit = theory.analyze(_spsa.method(js.Uniform(), eps), objective, start)
    step_size = theory.power_law(limit, _spsa.burn_in(int(ends[0])), relaxations=15)
    method = _spsa.method(js.Uniform(), eps, step_size)
    result = _spsa.simulate(study, "runs", method, record=_spsa.windows(ends) | {"iterate": js.Trace(at=ends)})
    departures = {end: _finite.departure(method, objective, start, steps=end, limit=limit) for end in ends.tolist()}
    against_step, across_runs = study.axes(2)

    iterate_errors = _spsa.square_error(result["iterate"], limit.theta)
    average_errors = _spsa.window_errors(result, limit.theta, ends)
    _check_slopes(study, average_errors, iterate_errors, step_size.power, joined("step", departures))
    _draw_errors(average_errors, iterate_errors, limit, step_size, against_step)
    _check_last_average(study, result, limit, departures[steps], across_runs)


def _check_slopes(
    study: Study, average_errors: xr.DataArray, iterate_errors: xr.DataArray, power: float, departures: xr.Dataset
) -> None:
    softening, distortion = departures["softening"], departures["distortion"]

    claim = "The average's mean-square error falls as 1/n (the log-log slope)"
    slope = stats.loglog_slope("step", average_errors)
    forecast = _finite.of_slope(-1, "step", departures["excess"] * softening, distortion)
    study.check(claim, "average", slope, -1, within=0.15, forecast=forecast, source=SPSA_PAPER)

    claim = "The iterate's mean-square error falls as the step size (the log-log slope)"
    slope = stats.loglog_slope("step", iterate_errors)
    forecast = _finite.of_slope(-power, "step", softening**0.5, distortion)  # Its variance goes as 1/A, not 1/A².
    study.check(claim, "iterate", slope, -power, within=0.15, forecast=forecast)


def _draw_errors(
    average_errors: xr.DataArray, iterate_errors: xr.DataArray, limit: theory.Analysis, step_size: js.PowerLaw, ax: Axes
) -> None:
    ends = average_errors["step"].values
    # The iterate's covariance is α·P, where AP + PAᵀ + Σ = 0.
    of_iterate = linalg.solve_continuous_lyapunov(limit.jacobian, -limit.covariance).trace() * step_size.at(ends)
    of_average = limit.average_variance / _spsa.kept(ends)
    plots.intervals("step", stats.mean(iterate_errors), predicted=of_iterate, label="iterate", ax=ax)
    plots.intervals("step", stats.mean(average_errors), predicted=of_average, label="average", ax=ax)
    plots.log_axes(ax, ends).set(ylabel="mean-square error", title="Measured (markers) and predicted (lines)")


def _check_last_average(
    study: Study, result: xr.Dataset, limit: theory.Analysis, departure: xr.Dataset, ax: Axes
) -> None:
    """The law of the average at the last step: its variance, and its shape."""
    last, kept = f"average_{WINDOWS - 1}", _spsa.kept(study.settings["steps"])
    excess = _finite.of_variance(1, departure["excess"] * departure["softening"], departure["distortion"])
    claim = "N·Cov of the average is A⁻¹ΣA⁻ᵀ (its trace)"
    measured, exact = stats.variance(result[last]).scaled(kept), limit.average_variance
    study.check(claim, f"N = {kept:,}", measured, exact, within=0.2, forecast=excess.scaled(exact))

    first_coordinate = result.isel(coord=0)
    centre, variance = limit.theta[0], limit.average_covariance[0, 0] / kept
    averages = signed(first_coordinate, last).values
    _check_normal(study, averages, centre, variance, excess, float(departure["softening"]))
    plots.histogram(first_coordinate, last, mean=centre, variance=variance, ax=ax)
    ax.set(xlabel="average at the last step", title="Across runs")


def _check_normal(
    study: Study, averages: np.ndarray, centre: float, variance: float, excess: stats.Estimate, softening: float
) -> None:
    """`excess` is the forecast of the averages' variance over `variance`."""
    claim = "The average is normal (its first coordinate)"
    z = (averages - averages.mean()) / averages.std()
    bend = stats.Estimate(0, -1, 1).scaled(_finite.leeway(abs(np.log(softening))))
    # Hermite polynomials carry the error of the estimated mean and variance into the intervals.
    skewness, kurtosis = stats.mean(z**3 - 3 * z), stats.mean(z**4 - 6 * z**2 + 3)
    study.check(claim, "skewness", skewness, 0, low=-0.3, high=0.3, forecast=bend.scaled(SKEW_PER_LEEWAY))
    study.check(claim, "excess kurtosis", kurtosis, 0, low=-0.5, high=0.5, forecast=bend.scaled(KURTOSIS_PER_LEEWAY))

    is_inside = abs(averages - centre) < Z_95 * np.sqrt(variance)
    share = stats.proportion(np.where(np.isnan(averages), np.nan, is_inside))
    forecast = stats.Estimate(_share_inside(excess.value), _share_inside(excess.high), _share_inside(excess.low))
    study.check(claim, "share in the predicted 95% range", share, 0.95, low=0.925, high=0.975, forecast=forecast)


@np.errstate(divide="ignore")
def _share_inside(excess: float) -> float:
    """The share of a normal law in the predicted 95% range, if its variance is so many times the predicted one."""
    return special.erf(Z_95 / np.sqrt(2 * excess))
