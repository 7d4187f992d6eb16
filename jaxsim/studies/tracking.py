"""How far 1SPSA lags a drifting optimum, and its error, against a constant step size α, for four kinds of probing.

The objective is (θ − v·n)²/2 + level, with white noise. The mean iterate lags by v(1 − αλ)/(αλ), where −λ is the mean
field's slope. The mean-square error is the lag's square plus α·Σ/(2λ), and zig-zag and the sinusoid add a jitter of
order α². The lag is measured as what the drift changes in a run that has the same draws and no drift. Both laws are
for small steps: the jitter steepens the mean field by a share α·level/(2ε²).
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from jax import Array

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import along, signed
from jaxsim.studies._options import distinct, option

BASELINE_RATE = 0.1
STEP_SIZES = (1.25e-4, 2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3)
PROBING = {
    "i.i.d.": (js.Gaussian(), None),
    "zig-zag": (js.ZigZag(js.Gaussian()), None),
    "centred": (js.Gaussian(), BASELINE_RATE),
    "sinusoid": (js.Sinusoid(), None),
}
"""An exploration and a baseline's rate. Each exploration has variance 1, so that all have the same λ."""
FORECAST_FACTOR = 1.5
"""How far off, either way, the forecast of a ratio of two errors may be."""


def drifting(theta: Array, n: Array, drift: float, level: float) -> Array:
    return (theta - drift * n) ** 2 / 2 + level


def _behind(step: js.Step) -> Array:
    """How far the iterate is behind the optimum."""
    time_varying = step.objective.objective  # Inside the noise.
    return time_varying.fn.drift * step.n - step.theta


def run(
    study: Study,
    runs: int = option(128, "Runs for each case.", full=1_024),
    steps: int = option(200_000, "Steps in a run.", full=1_000_000),
    step_size: list[float] = option(STEP_SIZES, "The step sizes α."),
    drift: float = option(4e-6, "How far the optimum moves in a step, v."),
    eps: float = option(0.2, "The gain ε."),
    level: float = option(1.0, "The objective's least value."),
    sigma: float = option(0.01, "The noise's standard deviation."),
) -> None:
    step_size = distinct("step_size", step_size)
    if not drift > 0 or not 0 < step_size[0] <= step_size[-1] < 1:
        raise ValueError(f"drift must be positive and each step_size within (0, 1), but they are {drift}, {step_size}.")
    methods = {name: js.SPSA1(step_size[0], eps, *probing) for name, probing in PROBING.items()}
    objective = js.Noisy(js.TimeVarying(js.Objective(drifting, drift=drift, level=level)), sigma)
    exact = _predicted(study, methods, objective, step_size)
    lags, errors = _measure(study, methods, objective, step_size)

    lag, error = stats.mean(lags), stats.mean(errors)
    case = "{method}, α = {step_size:g}"
    study.check("The mean iterate lags by v(1 − αλ)/(αλ)", case, lag, exact["lag"], within=0.1)
    study.check("The mean-square error is lag² + α·Σ/(2λ) + jitter", case, error, exact["error"], within=0.2)
    _check_best(study, errors, exact)

    panels = [(lag, exact["lag"], "mean lag"), (error, exact["error"], "mean-square error")]
    for ax, (measured, predicted, name) in zip(study.axes(2), panels, strict=True):
        plots.intervals("step_size", measured, predicted=predicted, ax=ax)
        plots.log_axes(ax, step_size).tick_params(axis="x", labelsize="small")
        ax.set(xlabel="step size α", ylabel=name, title="Measured (markers) and predicted (lines)")


def _measure(
    study: Study, methods: dict[str, js.SPSA1], objective: js.Noisy, step_size: list[float]
) -> tuple[xr.DataArray, xr.DataArray]:
    """Each run's mean lag and mean-square error over the kept steps, by method and step size."""
    runs, steps, drift = (study.settings[key] for key in ("runs", "steps", "drift"))
    after = _spsa.burn_in(steps)
    record = {
        "lag": js.Mean(_behind, after, whole_step=True),
        "error": js.Mean(lambda step: _behind(step) ** 2, after, whole_step=True),
    }
    sweep = {"method": methods, "method.step_size": step_size, "objective.drift": [0.0, drift]}
    result = study.simulate("runs", None, objective, 0.0, runs=runs, steps=steps, sweep=sweep, record=record)
    result = result.rename({"method.step_size": "step_size", "objective.drift": "drift"}).squeeze("coord", drop=True)
    still, moving = result.isel(drift=0, drop=True), result.isel(drift=1, drop=True)
    return signed(moving, "lag") - signed(still, "lag"), moving["error"]


def _predicted(study: Study, methods: dict[str, js.SPSA1], objective: js.Noisy, step_size: list[float]) -> xr.Dataset:
    """The `lag` and `error` of the linearised run over its kept steps, and the error's `limit` in a long run.

    Each step multiplies an error by the decay q = 1 − αλ. A run starts on the optimum, so its lag builds up as
    1 − qⁿ, and its variance as 1 − q²ⁿ.
    """
    steps, drift, eps, level = (study.settings[key] for key in ("steps", "drift", "eps", "level"))
    limits = theory.analyze(None, objective, 0.0, n=1, sweep={"method": methods}).squeeze(["coord", "other_coord"])
    alpha = along("step_size", {each: each for each in step_size})
    rate = -limits["jacobian"]
    decay = 1 - alpha * rate
    lag = drift * decay / (alpha * rate)
    variance = alpha * limits["variance"] / (2 * rate)
    jitter = _jitter(eps, level)
    settled = lag**2 + variance + alpha**2 * jitter.mean_square

    mean_qn, mean_q2n = _mean_power(decay, steps), _mean_power(decay**2, steps)
    lag_to_come = lag**2 * (mean_q2n - 2 * mean_qn)
    variance_to_come = (alpha**2 * jitter.first_mean_square - variance) * mean_q2n
    first_offset_times_lag = 2 * lag * alpha * jitter.first_mean * (mean_qn - mean_q2n)
    unsettled = lag_to_come + variance_to_come - first_offset_times_lag

    found = xr.Dataset({"lag": lag * (1 - mean_qn), "error": settled + unsettled, "limit": settled})
    return found.reset_coords(drop=True).transpose("method", "step_size")


def _mean_power(ratio: xr.DataArray, steps: int) -> xr.DataArray:
    """The mean of ratioⁿ over the kept steps."""
    after = _spsa.burn_in(steps)
    return (ratio ** (after + 1) - ratio ** (steps + 1)) / (1 - ratio) / (steps - after)


class _Jitter(NamedTuple):
    """With zig-zag and the sinusoid, most of ξ_n·y_n/ε is S_n − S_{n−1}, for a bounded S.

    So θ_n jitters by α·S_n, and starts off by α·S_0. These are the moments of S, by method.
    """

    mean_square: xr.DataArray
    first_mean: xr.DataArray
    first_mean_square: xr.DataArray


def _jitter(eps: float, level: float) -> _Jitter:
    """The probe's own rise, ε²ξ²/2, adds to the level, since ξ³ holds a multiple of ξ."""
    of_zigzag = (level / eps + 3 * eps / 2) ** 2 / 2
    (frequency,), (phase,) = js.Sinusoid().waves(1)
    amplitude = (level / eps + 3 * eps / 4) / (np.sqrt(2) * np.sin(np.pi * frequency))
    first = amplitude * np.sin(np.pi * frequency + phase)

    def by_method(zigzag: float, sinusoid: float) -> xr.DataArray:
        return along("method", dict.fromkeys(PROBING, 0.0) | {"zig-zag": zigzag, "sinusoid": sinusoid})

    return _Jitter(
        mean_square=by_method(zigzag=of_zigzag, sinusoid=amplitude**2 / 2),
        first_mean=by_method(zigzag=0.0, sinusoid=first),
        first_mean_square=by_method(zigzag=of_zigzag, sinusoid=first**2),
    )


def _check_best(study: Study, errors: xr.DataArray, exact: xr.Dataset) -> None:
    """Each method is taken at the step size that is predicted to be its best, so none is chosen by its own runs."""
    best = exact["limit"].argmin("step_size")
    errors, exact = errors.isel(step_size=best), exact.isel(step_size=best)
    others = {"method": [name for name in PROBING if name != "i.i.d."]}
    ratio = stats.ratio(errors.sel(others), errors.sel({"method": "i.i.d."}, drop=True))
    predicted = exact.sel(others) / exact.sel({"method": "i.i.d."}, drop=True)
    short, limit = predicted["error"], predicted["limit"]
    low, high = np.minimum(short / FORECAST_FACTOR, limit), np.maximum(short * FORECAST_FACTOR, limit)
    forecast = stats.Estimate(short, low, high)
    claim = "At its best α, each other probing has under a tenth of i.i.d.'s least error"
    study.check(claim, "{method}", ratio, limit, high=0.1, forecast=forecast)
