"""The mean-square error of 1SPSA's iterate and of its Polyak–Ruppert average, against the step.

Exploration is i.i.d. uniform. The average at step n is over the last 70% of the steps up to n. Errors are about θ*.
"""

import numpy as np
from scipy import linalg

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import signed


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
    record = _spsa.windows(ends) | {"iterate": js.Trace(at=ends)}
    result = _spsa.simulate(study, "runs", _spsa.method(js.Uniform(), eps, step_size), record=record)

    iterate = _spsa.square_error(result["iterate"], limit.theta)
    average = _spsa.window_errors(result, limit.theta, ends)
    claim = "The average's mean-square error falls as 1/n, and the iterate's as the step size (log-log slopes)"
    study.check(claim, "average", stats.loglog_slope("step", average), -1, within=0.15)
    study.check(claim, "iterate", stats.loglog_slope("step", iterate), -step_size.power, within=0.15)

    last, covariance = f"average_{len(ends) - 1}", limit.average_covariance
    claim, measured = "N·Cov of the average is A⁻¹ΣA⁻ᵀ (its trace)", stats.variance(result[last]).scaled(kept[-1])
    study.check(claim, f"N = {kept[-1]:,}", measured, covariance.trace(), within=0.2)
    first, centre, variance = result.isel(coord=0), limit.theta[0], covariance[0, 0] / kept[-1]
    _check_normal(study, signed(first, last).values, centre, variance)

    left, right = study.axes(2)
    spread = linalg.solve_continuous_lyapunov(limit.jacobian, -limit.covariance).trace()
    plots.intervals("step", stats.mean(iterate), predicted=spread * step_size.at(ends), label="iterate", ax=left)
    plots.intervals("step", stats.mean(average), predicted=covariance.trace() / kept, label="average", ax=left)
    plots.log_axes(left, ends).set(ylabel="mean-square error", title="Measured (markers) and predicted (lines)")
    plots.histogram(first, last, mean=centre, variance=variance, ax=right)
    right.set(xlabel="average at the last step", title="Across runs")


def _check_normal(study: Study, averages: np.ndarray, centre: float, variance: float) -> None:
    claim = "The average is normal (its first coordinate)"
    z = (averages - averages.mean()) / averages.std()
    # Hermite polynomials carry the error of the estimated mean and variance into the intervals.
    study.check(claim, "skewness", stats.mean(z**3 - 3 * z), 0, low=-0.3, high=0.3)
    study.check(claim, "excess kurtosis", stats.mean(z**4 - 6 * z**2 + 3), 0, low=-0.5, high=0.5)
    is_inside = abs(averages - centre) < 1.96 * np.sqrt(variance)
    share = stats.proportion(np.where(np.isnan(averages), np.nan, is_inside))
    study.check(claim, "share in the predicted 95% range", share, 0.95, low=0.925, high=0.975)
