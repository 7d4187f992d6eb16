"""Error against evaluations for i.i.d., zig-zag and centred 1SPSA and for 2SPSA, with and without noise.

The error is the squared distance of the average over the last 70% of the steps from the optimum, so it includes
the bias. Each method takes the best of seven step sizes, chosen on another seed. Predictions are bias² + tr Cov/N.
"""

import dataclasses

import numpy as np

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option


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
    methods = {f"{name} 1SPSA": (_spsa.method(kind, eps, laws[0]), 1) for name, kind in _spsa.EXPLORATIONS.items()}
    methods["centred 1SPSA"] = _spsa.method(js.Uniform(), eps, laws[0], baseline=0.05), 1
    methods["2SPSA"] = _spsa.method(js.Uniform(), eps, laws[0], js.SPSA2), 2
    axes, noisy = study.axes(2), js.Noisy(objective, 1.0)
    final: list[dict[str, np.ndarray]] = [{}, {}]
    for name, (method, cost) in methods.items():
        ends = (budgets - method.centred) // cost
        sweep = {"objective.sigma": sigmas} | _spsa.step_size_sweep(laws)
        options = {"runs": runs, "steps": int(ends[-1]), "sweep": sweep, "record": _spsa.windows(ends)}
        trial = study.simulate(f"{name}, tuning", method, noisy, start, seed=study.seed + 1, **options)
        best = _spsa.window_errors(trial, limit.optimum)[..., -1].mean("run").values.argmin(1)
        errors = _spsa.window_errors(study.simulate(name, method, noisy, start, **options), limit.optimum).values
        own = None if method.centred else theory.analyze(method, noisy, start)
        for i, (level, ax) in enumerate(zip(sigmas, axes, strict=True)):
            final[i][name] = errors[i, best[i], :, -1]
            measured = [stats.mean(column) for column in errors[i, best[i]].T]
            predicted = np.nan if own is None else _predicted_error(own, level, int(ends[-1]))
            case = f"{name}, σ = {level:g}, scale {laws[best[i]].scale:g}"
            study.show(f"Mean-square error after {steps:,} evaluations", case, measured[-1], predicted)
            plots.intervals(budgets, measured, label=name, ax=ax)
    for level, by_method, ax in zip(sigmas, final, axes, strict=True):
        _check_ratios(study, level, by_method)
        plots.log_axes(ax).set(xlabel="evaluations", ylabel="mean-square error", title=f"σ = {level:g}")


def _predicted_error(at_unit_noise: theory.Analysis, sigma: float, steps: int) -> float:
    analysis = dataclasses.replace(at_unit_noise, noise=sigma**2 * at_unit_noise.noise)
    return analysis.bias @ analysis.bias + analysis.average_covariance.trace() / (steps - _spsa.burn_in(steps))


def _check_ratios(study: Study, sigma: float, errors: dict[str, np.ndarray]) -> None:
    for name in ("zig-zag 1SPSA", "centred 1SPSA"):
        case = f"{name}, σ = {sigma:g}"
        to_iid, to_two = (stats.ratio(errors[name], errors[other]) for other in ("i.i.d. 1SPSA", "2SPSA"))
        study.check("Zig-zag and centring cut 1SPSA's error tenfold (the ratio to i.i.d.)", case, to_iid, high=0.1)
        study.check("They come within 3× of 2SPSA at equal evaluations (the ratio)", case, to_two, high=3)
