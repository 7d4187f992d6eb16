"""Error against evaluations for i.i.d., zig-zag and centred 1SPSA and for 2SPSA, with and without noise.

The error is the squared distance of the average over the last 70% of the steps from the optimum, so it includes
the bias. Each method takes the best of seven step sizes, chosen on another seed. Predictions are bias² + tr Cov/N.
"""

import dataclasses

import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _released, _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import along, joined


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option((1.0,)),
    runs: int = option(256, "Runs for each case.", full=2_048),
    steps: int = option(100_000, "Evaluations in a run.", full=400_000),
    eps: float = option(0.05, "The gain ε•."),
    sigma: float = option(0.1, "The noise level of the noisy case."),
) -> None:
    sigmas, budgets = _spsa.distinct("0 and sigma", [0.0, sigma]), steps // 4 ** np.arange(4)[::-1]
    limit = theory.analyze(_spsa.method(js.Uniform(), eps), objective, start)
    laws = [theory.power_law(limit, _spsa.burn_in(steps), relaxations) for relaxations in np.geomspace(10, 640, 7)]
    methods = {f"{name} 1SPSA": _spsa.method(kind, eps, laws[0]) for name, kind in _spsa.EXPLORATIONS.items()}
    methods["centred 1SPSA"] = _spsa.method(js.Uniform(), eps, laws[0], baseline=0.05)
    methods["2SPSA"] = _spsa.method(js.Uniform(), eps, laws[0], js.SPSA2)
    noisy, sweep = js.Noisy(objective, 1.0), {"objective.sigma": sigmas} | _spsa.step_size_sweep(laws)

    def errors_of(suffix: str, seed: int) -> xr.DataArray:
        if _released.files(study, [f"{name}, tuning" for name in methods]):
            result = _released.method_by_method(
                study, suffix, methods, budgets, objective=noisy, seed=seed, sweep=sweep
            )
        else:
            options = {"budget": steps, "sweep": {"method": methods} | sweep, "record": _spsa.windows(budgets)}
            result = _spsa.simulate(study, f"methods{suffix}", None, objective=noisy, seed=seed, **options)
        return _spsa.window_errors(result, limit.optimum, budgets)

    best = errors_of(", tuning", study.seed + 1).sel(step=steps, drop=True).mean("run").argmin("scale")
    errors = errors_of("", study.seed).isel(scale=best)
    final = errors.sel(step=steps)
    predicted = joined("method", {name: _predicted(study, method, sigmas) for name, method in methods.items()})
    claim, case = f"Mean-square error after {steps:,} evaluations", "{method}, σ = {sigma:g}, scale {scale:g}"
    study.show(claim, case, stats.mean(final), predicted)
    _check_ratios(study, final.reset_coords(drop=True).transpose("sigma", ...))
    for level, ax in zip(sigmas, study.axes(2), strict=True):
        plots.intervals("step", stats.mean(errors.sel(sigma=level)), ax=ax)
        plots.log_axes(ax).set(xlabel="evaluations", ylabel="mean-square error", title=f"σ = {level:g}")


def _predicted(study: Study, method: js.SPSA1, sigmas: list[float]) -> xr.DataArray:
    """The mean-square error at each noise level. There is no theory for a centred method."""
    if method.centred:
        return along("sigma", dict.fromkeys(sigmas, np.nan))
    unit = theory.analyze(method, js.Noisy(study.settings["objective"], 1.0), study.settings["start"])
    steps = study.settings["steps"] // (2 if isinstance(method, js.SPSA2) else 1)
    limits = {sigma: dataclasses.replace(unit, noise=sigma**2 * unit.noise) for sigma in sigmas}
    variances = along("sigma", {sigma: limit.average_covariance.trace() for sigma, limit in limits.items()})
    return unit.bias @ unit.bias + variances / (steps - _spsa.burn_in(steps))


def _check_ratios(study: Study, errors: xr.DataArray) -> None:
    improved, case = errors.sel({"method": ["zig-zag 1SPSA", "centred 1SPSA"]}), "{method}, σ = {sigma:g}"
    to_iid = stats.ratio(improved, errors.sel({"method": "i.i.d. 1SPSA"}, drop=True))
    to_two = stats.ratio(improved, errors.sel({"method": "2SPSA"}, drop=True))
    budget = f"after {study.settings['steps']:,} evaluations (the ratio)"  # These are claims about no limit.
    study.check(f"Zig-zag and centring cut i.i.d. 1SPSA's error tenfold {budget}", case, to_iid, high=0.1)
    study.check(f"Zig-zag and centring come within 3× of 2SPSA's error {budget}", case, to_two, high=3)
