"""The mean-square error of 1SPSA's iterate and of its Polyak–Ruppert average, against the step.

Exploration is i.i.d. uniform. The average at step n is over the last 70% of the steps up to n. Errors are about θ*.
"""

import numpy as np
import xarray as xr
from scipy import linalg, special

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import joined, signed

Z_95 = 1.96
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
    ends = steps // 2 ** np.arange(5)[::-1]
    kept = ends - _spsa.burn_in(ends)
    limit = theory.analyze(_spsa.method(js.Uniform(), eps), objective, start)
    step_size = theory.power_law(limit, _spsa.burn_in(int(ends[0])), relaxations=15)
    method = _spsa.method(js.Uniform(), eps, step_size)
    result = _spsa.simulate(study, "runs", method, record=_spsa.windows(ends) | {"iterate": js.Trace(at=ends)})
    by_end = {n: _finite.departure(method, objective, start, steps=n, limit=limit) for n in ends.tolist()}

    iterate = _spsa.square_error(result["iterate"], limit.theta)
    average = _spsa.window_errors(result, limit.theta, ends)
    _check_slopes(study, average, iterate, step_size.power, joined("step", by_end))

    last, covariance, early = f"average_{len(ends) - 1}", limit.average_covariance, by_end[steps]
    claim, measured = "N·Cov of the average is A⁻¹ΣA⁻ᵀ (its trace)", stats.variance(result[last]).scaled(kept[-1])
    excess = _finite.of_variance(1, early["excess"] * early["softening"], early["distortion"])
    exact = covariance.trace()
    study.check(claim, f"N = {kept[-1]:,}", measured, exact, within=0.2, forecast=excess.scaled(exact))
    first, centre, variance = result.isel(coord=0), limit.theta[0], covariance[0, 0] / kept[-1]
    _check_normal(study, signed(first, last).values, centre, variance, excess, float(early["softening"]))

    left, right = study.axes(2)
    spread = linalg.solve_continuous_lyapunov(limit.jacobian, -limit.covariance).trace()
    plots.intervals("step", stats.mean(iterate), predicted=spread * step_size.at(ends), label="iterate", ax=left)
    plots.intervals("step", stats.mean(average), predicted=covariance.trace() / kept, label="average", ax=left)
    plots.log_axes(left, ends).set(ylabel="mean-square error", title="Measured (markers) and predicted (lines)")
    plots.histogram(first, last, mean=centre, variance=variance, ax=right)
    right.set(xlabel="average at the last step", title="Across runs")


def _check_slopes(study: Study, average: xr.DataArray, iterate: xr.DataArray, power: float, early: xr.Dataset) -> None:
    softening, distortion = early["softening"], early["distortion"]
    claim = "The average's mean-square error falls as 1/n (the log-log slope)"
    slope = stats.loglog_slope("step", average)
    forecast = _finite.of_slope(-1, "step", early["excess"] * softening, distortion)
    study.check(claim, "average", slope, -1, within=0.15, forecast=forecast, source=SPSA_PAPER)
    claim = "The iterate's mean-square error falls as the step size (the log-log slope)"
    forecast = _finite.of_slope(-power, "step", softening**0.5, distortion)  # Its variance goes as 1/A, not 1/A².
    study.check(claim, "iterate", stats.loglog_slope("step", iterate), -power, within=0.15, forecast=forecast)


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
    with np.errstate(divide="ignore"):
        forecast = stats.Estimate(*special.erf(Z_95 / np.sqrt(2 * np.array([excess.value, excess.high, excess.low]))))
    study.check(claim, "share in the predicted 95% range", share, 0.95, low=0.925, high=0.975, forecast=forecast)
