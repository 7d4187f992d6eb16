"""Error against evaluations for i.i.d., zig-zag and centred 1SPSA and for 2SPSA, with and without noise.

The error is the squared distance of the average over the last 70% of the steps from the optimum, so it includes
the bias. Each method takes the best of seven step sizes, chosen on another seed. Predictions are bias² + tr Cov/N.

The claims are made for 100,000 evaluations. A shorter run needs steps so large that they throw it far from the
optimum, where no theory bounds the error. So there a miss is "not yet asymptotic", unless the predictions miss too.
"""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _released, _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import along, joined
from jaxsim.studies._options import distinct, option

CLAIMED_BUDGET = 100_000
TRIED_RELAXATIONS = np.geomspace(10, 640, 7)
BASELINE_RATE = 0.05
IMPROVED = ["zig-zag 1SPSA", "centred 1SPSA"]


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option((1.0,)),
    runs: int = option(256, "Runs for each case.", full=2_048),
    steps: int = option(CLAIMED_BUDGET, "Evaluations in a run.", full=400_000),
    eps: float = option(0.05, "The gain ε•."),
    sigma: float = option(0.1, "The noise level of the noisy case."),
) -> None:
    sigmas = distinct("0 and sigma", [0.0, sigma])
    limit = theory.analyze(_spsa.method(js.Uniform(), eps), objective, start)
    step_sizes = [theory.power_law(limit, _spsa.burn_in(steps), relaxations) for relaxations in TRIED_RELAXATIONS]
    methods = _methods(eps, step_sizes[0])
    sweep = {"objective.sigma": sigmas} | _spsa.step_size_sweep(step_sizes)

    tuning = _errors(study, methods, sweep, limit.optimum, suffix=", tuning", seed=study.seed + 1)
    best = tuning.sel(step=steps, drop=True).mean("run").argmin("scale")
    errors = _errors(study, methods, sweep, limit.optimum, suffix="", seed=study.seed).isel(scale=best)

    final = errors.sel(step=steps)
    predicted = joined("method", {name: _predicted(study, method, sigmas) for name, method in methods.items()})
    claim = f"Mean-square error after {steps:,} evaluations"
    study.show(claim, "{method}, σ = {sigma:g}, scale {scale:g}", stats.mean(final), predicted)
    final = final.reset_coords(drop=True).transpose("sigma", ...)
    _check_ratio(study, "cut i.i.d. 1SPSA's error tenfold", final, predicted, rival="i.i.d. 1SPSA", most=0.1)
    _check_ratio(study, "come within 3× of 2SPSA's error", final, predicted, rival="2SPSA", most=3)

    for level, ax in zip(sigmas, study.axes(2), strict=True):
        plots.intervals("step", stats.mean(errors.sel(sigma=level)), ax=ax)
        plots.log_axes(ax).set(xlabel="evaluations", ylabel="mean-square error", title=f"σ = {level:g}")


def _methods(eps: float, step_size: js.PowerLaw) -> dict[str, Any]:
    methods = {f"{name} 1SPSA": _spsa.method(kind, eps, step_size) for name, kind in _spsa.EXPLORATIONS.items()}
    methods["centred 1SPSA"] = _spsa.method(js.Uniform(), eps, step_size, baseline=BASELINE_RATE)
    methods["2SPSA"] = _spsa.method(js.Uniform(), eps, step_size, js.SPSA2)
    return methods


def _errors(
    study: Study, methods: dict[str, Any], sweep: dict, optimum: np.ndarray, *, suffix: str, seed: int
) -> xr.DataArray:
    """Each run's square error by method and along the sweep, at four budgets. The suffix ends the label."""
    budget = study.settings["steps"]
    budgets = budget // np.array([64, 16, 4, 1])
    options = {"objective": js.Noisy(study.settings["objective"], 1.0), "seed": seed}
    if _released.files(study, [f"{name}, tuning" for name in methods]):
        result = _released.method_by_method(study, suffix, methods, budgets, sweep=sweep, **options)
    else:
        sweep, record = {"method": methods} | sweep, _spsa.windows(budgets)
        result = _spsa.simulate(study, f"methods{suffix}", None, budget=budget, sweep=sweep, record=record, **options)
    return _spsa.window_errors(result, optimum, budgets)


def _predicted(study: Study, method: js.SPSA1, sigmas: list[float]) -> xr.DataArray:
    """The mean-square error at each noise level."""
    at_unit_noise = theory.analyze(method, js.Noisy(study.settings["objective"], 1.0), study.settings["start"])
    kept = _spsa.kept(_spsa.steps_within(study.settings["steps"], method))
    errors = {}
    for sigma in sigmas:
        limit = dataclasses.replace(at_unit_noise, noise=sigma**2 * at_unit_noise.noise)
        errors[sigma] = limit.bias @ limit.bias + limit.average_variance / kept
    return along("sigma", errors)


def _check_ratio(
    study: Study, words: str, errors: xr.DataArray, predicted: xr.DataArray, *, rival: str, most: float
) -> None:
    """Test that zig-zag and centring each have at most so many times the rival's error."""
    budget = study.settings["steps"]
    ratio = stats.ratio(errors.sel({"method": IMPROVED}), errors.sel({"method": rival}, drop=True))
    forecast = None
    if budget < CLAIMED_BUDGET:
        expected = predicted.sel({"method": IMPROVED}) / predicted.sel({"method": rival}, drop=True)
        forecast = stats.Estimate(expected, 0, xr.where(expected <= most, np.inf, np.nan))  # NaN excuses nothing.
    claim = f"Zig-zag and centring {words} after {budget:,} evaluations (the ratio)"
    study.check(claim, "{method}, σ = {sigma:g}", ratio, high=most, forecast=forecast)
