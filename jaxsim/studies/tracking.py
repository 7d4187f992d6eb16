"""How far 1SPSA lags a drifting optimum, and its error, against a constant step size α, for four kinds of probing.

The objective is (θ − v·n)²/2 + level, with white noise. The mean iterate lags by v(1 − αλ)/(αλ), where −λ is the mean
field's slope. The mean-square error is the lag's square plus α·Σ/(2λ), and zig-zag and the sinusoid add a jitter of
order α². The lag is measured as what the drift changes in a run that has the same draws and no drift. Both laws are
for small steps: the jitter steepens the mean field by a share α·level/(2ε²).
"""

import numpy as np
import xarray as xr
from jax import Array

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import along, signed

BASELINE_RATE = 0.1
STEP_SIZES = (1.25e-4, 2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3)
PROBING = {  # Each has variance 1, so that all have the same λ.
    "i.i.d.": (js.Gaussian(), None),
    "zig-zag": (js.ZigZag(js.Gaussian()), None),
    "centred": (js.Gaussian(), BASELINE_RATE),
    "sinusoid": (js.Sinusoid(), None),
}


def drifting(theta: Array, n: Array, drift: float, level: float) -> Array:
    return (theta - drift * n) ** 2 / 2 + level


def _behind(step: js.Step) -> Array:
    return step.objective.objective.fn.drift * step.n - step.theta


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
    step_size = _spsa.distinct("step_size", step_size)
    if not drift > 0 or not 0 < step_size[0] <= step_size[-1] < 1:
        raise ValueError(f"drift must be positive and each step_size within (0, 1), but they are {drift}, {step_size}.")
    methods = {name: js.SPSA1(step_size[0], eps, *probing) for name, probing in PROBING.items()}
    objective = js.Noisy(js.TimeVarying(js.Objective(drifting, drift=drift, level=level)), sigma)
    exact = _predicted(study, methods, objective, step_size)

    after = _spsa.burn_in(steps)
    record = {
        "lag": js.Mean(_behind, after, whole_step=True),
        "error": js.Mean(lambda step: _behind(step) ** 2, after, whole_step=True),
    }
    sweep = {"method": methods, "method.step_size": step_size, "objective.drift": [0.0, drift]}
    result = study.simulate("runs", None, objective, 0.0, runs=runs, steps=steps, sweep=sweep, record=record)
    result = result.rename({"method.step_size": "step_size", "objective.drift": "drift"}).squeeze("coord", drop=True)
    lags = signed(result, "lag").isel(drift=1, drop=True) - signed(result, "lag").isel(drift=0, drop=True)
    errors = result["error"].isel(drift=1, drop=True)

    lag, error, case = stats.mean(lags), stats.mean(errors), "{method}, α = {step_size:g}"
    study.check("The mean iterate lags by v(1 − αλ)/(αλ)", case, lag, exact["lag"], within=0.1)
    study.check("The mean-square error is lag² + α·Σ/(2λ) + jitter", case, error, exact["error"], within=0.2)
    _check_best(study, errors, exact)

    panels = [(lag, exact["lag"], "mean lag"), (error, exact["error"], "mean-square error")]
    for ax, (measured, predicted, name) in zip(study.axes(2), panels, strict=True):
        plots.intervals("step_size", measured, predicted=predicted, ax=ax)
        plots.log_axes(ax, step_size).tick_params(axis="x", labelsize="small")
        ax.set(xlabel="step size α", ylabel=name, title="Measured (markers) and predicted (lines)")


def _predicted(study: Study, methods: dict[str, js.SPSA1], objective: js.Noisy, step_size: list[float]) -> xr.Dataset:
    """The `lag` and `error` of the linearised run over its kept steps, and the error's `limit` in a long run.

    A run starts on the optimum, so its lag and its variance build up as 1 − (1 − αλ)ⁿ and 1 − (1 − αλ)²ⁿ.
    """
    steps, drift, eps, level = (study.settings[key] for key in ("steps", "drift", "eps", "level"))
    limits = theory.analyze(None, objective, 0.0, n=1, sweep={"method": methods}).squeeze(["coord", "other_coord"])
    alpha, rate = along("step_size", {each: each for each in step_size}), -limits["jacobian"]
    kept_share, after = 1 - alpha * rate, _spsa.burn_in(steps)

    def mean_power(ratio: xr.DataArray) -> xr.DataArray:
        """Of ratioⁿ, over the kept steps."""
        return (ratio ** (after + 1) - ratio ** (steps + 1)) / (1 - ratio) / (steps - after)

    left, left_squared = mean_power(kept_share), mean_power(kept_share**2)
    lag, variance = drift * kept_share / (alpha * rate), alpha * limits["variance"] / (2 * rate)
    swing, offset, offset_squared = _swings(eps, level)
    settled = lag**2 + variance + alpha**2 * swing
    unsettled = (
        lag**2 * (left_squared - 2 * left)
        + (alpha**2 * offset_squared - variance) * left_squared
        - 2 * lag * alpha * offset * (left - left_squared)
    )
    found = xr.Dataset({"lag": lag * (1 - left), "error": settled + unsettled, "limit": settled})
    return found.reset_coords(drop=True).transpose("method", "step_size")


def _swings(eps: float, level: float) -> list[xr.DataArray]:
    """By method, the mean square of S_n, and the mean and the mean square of S_0.

    With zig-zag and the sinusoid, most of ξ_n·y_n/ε is S_n − S_{n−1}, for a bounded S. So θ_n jitters by α·S_n, and
    starts off by α·S_0. The probe's own rise, ε²ξ²/2, adds to the level, since ξ³ holds a multiple of ξ.
    """
    (frequency,), (phase,) = js.Sinusoid().waves(1)
    zigzag = (level / eps + 3 * eps / 2) ** 2 / 2
    amplitude = (level / eps + 3 * eps / 4) / (np.sqrt(2) * np.sin(np.pi * frequency))
    first = amplitude * np.sin(np.pi * frequency + phase)
    moments = dict.fromkeys(PROBING, (0.0, 0.0, 0.0))
    moments |= {"zig-zag": (zigzag, 0.0, zigzag), "sinusoid": (amplitude**2 / 2, first, first**2)}
    return [along("method", {name: own[i] for name, own in moments.items()}) for i in range(3)]


def _check_best(study: Study, errors: xr.DataArray, exact: xr.Dataset) -> None:
    """Each method is taken at the step size that is predicted to be its best, so none is chosen by its own runs."""
    best = exact["limit"].argmin("step_size")
    errors, exact = errors.isel(step_size=best), exact.isel(step_size=best)
    others = {"method": [name for name in PROBING if name != "i.i.d."]}
    ratio = stats.ratio(errors.sel(others), errors.sel({"method": "i.i.d."}, drop=True))
    predicted = exact.sel(others) / exact.sel({"method": "i.i.d."}, drop=True)
    short, limit = predicted["error"], predicted["limit"]
    forecast = stats.Estimate(short, np.minimum(short / 1.5, limit), np.maximum(short * 1.5, limit))
    claim = "At its best α, each other probing has under a tenth of i.i.d.'s least error"
    study.check(claim, "{method}", ratio, limit, high=0.1, forecast=forecast)
