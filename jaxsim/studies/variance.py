"""1SPSA's variance against the gain ε•, for i.i.d. and zig-zag exploration, beside the exact Σ.

The statistic is N·Var of the mean of A·H⁻¹·∇Γ(θ_k) over the last 70% of the steps, summed over coordinates. Each
case takes the step size that theory.advise finds, unless you give one. Lines in the figure are exact.
"""

import math

import jax
import numpy as np

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option, signed

SLOPES = {"i.i.d.": -2, "zig-zag": 2}


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(2_048, "Runs for each case.", full=10_000),
    steps: int = option(300_000, "Steps in a run.", full=1_000_000),
    eps: list[float] = option((0.05, 0.07, 0.1), "The gains ε•.", full=(0.01, 0.02, 0.05)),
    scale: float = option(
        None, "Use the step size min(cap, scale·n^−power) in every case; scale is then 1 by default."
    ),
    power: float = option(None, "See --scale; 0.6 by default."),
    cap: float = option(None, "See --scale; none by default."),
) -> None:
    eps, after = _spsa.distinct("eps", eps), _spsa.burn_in(steps)
    chosen = {name: v for name, v in {"scale": scale, "power": power, "cap": cap}.items() if v is not None}
    given = js.PowerLaw(**{"scale": 1.0, "power": 0.6, "cap": math.inf} | chosen) if chosen else None
    left, right = study.axes(2)
    for name, exploration in _spsa.EXPLORATIONS.items():
        methods = [_spsa.method(exploration, e, given or js.PowerLaw(1.0, 0.6, cap=1e-4)) for e in eps]
        advice = [theory.advise(method, objective, start, steps=steps, after=after) for method in methods]
        outlooks = [one.given if given else one.best for one in advice]
        sweep = _spsa.paired_sweep("method.gain.eps", eps, [outlook.step_size for outlook in outlooks])
        record = {"gradient": js.Mean(jax.grad(objective), after=after)}
        result = study.simulate(name, methods[0], objective, start, runs=runs, steps=steps, sweep=sweep, record=record)
        gradients = signed(result, "gradient")
        samples = [_spsa.sigma_samples(g, a.analysis, steps - after) for g, a in zip(gradients, advice, strict=True)]
        exact = [one.analysis.covariance.trace() for one in advice]
        measured = [stats.mean(one) for one in samples]
        excess = [estimate.scaled(1 / sigma) for estimate, sigma in zip(measured, exact, strict=True)]
        for i, (e, outlook) in enumerate(zip(eps, outlooks, strict=True)):
            case = f"{name}, ε• = {e:g}"
            study.check("N·Var is the exact Σ", case, measured[i], exact[i], within=0.2)
            law = "min({cap:g}, {scale:g}·n^−{power:g})".format(**vars(outlook.step_size))
            study.show("Finite-run excess: measured over exact Σ", f"{case}, α = {law}", excess[i], outlook.excess)
            if not outlook.asymptotic:
                study.notes.append(f"{case}: {advice[i] if given else outlook}")
        if len(eps) > 1:
            claim = "The log-log slope in ε• is −2 for i.i.d. and 2 for zig-zag"
            slope, fitted = stats.loglog_slope(eps, np.transpose(samples)), np.polyfit(np.log(eps), np.log(exact), 1)[0]
            study.check(claim, name, slope, fitted, low=SLOPES[name] - 0.3, high=SLOPES[name] + 0.3)
        plots.intervals(eps, measured, predicted=exact, label=name, ax=left)
        plots.intervals(eps, excess, label=name, ax=right)
    plots.log_axes(left, eps).set(xlabel="ε•", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")
    right.axhspan(0.8, 1.2, color="0.92", zorder=0)
    right.axhline(1, color="black", linewidth=0.7)
    scale_name = "log" if right.get_ylim()[1] > 5 else "linear"
    plots.log_axes(right, eps).set(xlabel="ε•", ylabel="measured / exact", yscale=scale_name, title="Finite-run excess")
