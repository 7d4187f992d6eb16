"""1SPSA's variance against the gain ε•, for i.i.d. and zig-zag exploration, beside the exact Σ.

The statistic is N·Var of the mean of A·H⁻¹·∇Γ(θ_k) over the last 70% of the steps, summed over coordinates. Each
case takes the step size that theory.advise finds, unless you give one. Lines in the figure are exact.
"""

import math

import jax
import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import along, joined, signed

SLOPES = along("exploration", {"i.i.d.": -2, "zig-zag": 2})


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
    eps = _spsa.distinct("eps", eps)
    chosen = {name: v for name, v in {"scale": scale, "power": power, "cap": cap}.items() if v is not None}
    given = js.PowerLaw(**{"scale": 1.0, "power": 0.6, "cap": math.inf} | chosen) if chosen else None
    found = joined("exploration", {name: _measure(study, name, eps, given) for name in _spsa.EXPLORATIONS})
    samples, exact = found.set_coords("law")["sample"], found["exact"]

    measured, case = stats.mean(samples), "{exploration}, ε• = {eps:g}"
    study.check("N·Var is the exact Σ", case, measured, exact, within=0.2)
    excess = measured.scaled(1 / exact)
    study.show("Finite-run excess: measured over exact Σ", case + ", α = {law}", excess, found["expected_excess"])
    if len(eps) > 1:
        claim, slopes = "The log-log slope in ε• is −2 for i.i.d. and 2 for zig-zag", stats.loglog_slope("eps", samples)
        fitted = np.polyfit(np.log(eps), np.log(exact.values.T), 1)[0]
        study.check(claim, "{exploration}", slopes, fitted, low=SLOPES - 0.3, high=SLOPES + 0.3)

    left, right = study.axes(2)
    plots.intervals("eps", measured, predicted=exact, ax=left)
    plots.log_axes(left, eps).set(xlabel="ε•", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")
    plots.intervals("eps", excess, ax=right)
    right.axhspan(0.8, 1.2, color="0.92", zorder=0)
    right.axhline(1, color="black", linewidth=0.7)
    scale_name = "log" if right.get_ylim()[1] > 5 else "linear"
    plots.log_axes(right, eps).set(xlabel="ε•", ylabel="measured / exact", yscale=scale_name, title="Finite-run excess")


def _measure(study: Study, name: str, eps: list[float], given: js.PowerLaw | None) -> xr.Dataset:
    """By gain: each run's sample of Σ, the exact Σ, the step size as text, and the excess expected of it."""
    objective, start, steps = (study.settings[key] for key in ("objective", "start", "steps"))
    after, step_size = _spsa.burn_in(steps), given or js.PowerLaw(1.0, 0.6, cap=1e-4)
    methods = {e: _spsa.method(_spsa.EXPLORATIONS[name], e, step_size) for e in eps}
    advice = {e: theory.advise(method, objective, start, steps=steps, after=after) for e, method in methods.items()}
    outlooks = {e: one.given if given else one.best for e, one in advice.items()}
    sweep = _spsa.paired_sweep("method.gain.eps", eps, [outlook.step_size for outlook in outlooks.values()])
    record = {"gradient": js.Mean(jax.grad(objective), after=after)}
    gradients = signed(_spsa.simulate(study, name, methods[eps[0]], sweep=sweep, record=record), "gradient")
    by_gain = {}
    for e, outlook in outlooks.items():
        if not outlook.asymptotic:
            study.notes.append(f"{name}, ε• = {e:g}: {advice[e] if given else outlook}")
        by_gain[e] = xr.Dataset(
            {
                "sample": _spsa.sigma_samples(gradients.sel(eps=e), advice[e].analysis, steps - after),
                "exact": advice[e].analysis.covariance.trace(),
                "law": "min({cap:g}, {scale:g}·n^−{power:g})".format(**vars(outlook.step_size)),
                "expected_excess": outlook.excess,
            }
        )
    return joined("eps", by_gain)
