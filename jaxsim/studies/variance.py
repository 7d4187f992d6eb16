"""1SPSA's variance against the gain ε•, for i.i.d. and zig-zag exploration, beside the exact Σ.

The statistic is N·Var of the mean of A·H⁻¹·∇Γ(θ_k) over the last 70% of the steps, summed over coordinates. Each
case takes the step size that theory.advise finds, unless you give one. Lines in the figure are exact.

Unless the objective is your own, the paper's set-up is run too, with an eighth as many runs: the step size
min(0.5, n^−0.6), 500,000 steps, ε• = 0.05 and 0.1, and starts uniform within ±10.
"""

import math

import jax
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _released, _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import along, joined, signed

SLOPES = along("exploration", {"i.i.d.": -2, "zig-zag": 2})
TOLERANCE, SLOPE_TOLERANCE = 0.2, 0.3
CASE = "{exploration}, ε• = {eps:g}"
PAPER_STEP_SIZE, PAPER_STEPS, PAPER_GAINS, PAPER_REACH = js.PowerLaw(1.0, 0.6, cap=0.5), 500_000, [0.05, 0.1], 10.0
RUNS, FEWEST_PAPER_RUNS = 1_024, 8


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(RUNS, "Runs for each case.", full=10_000),
    steps: int = option(300_000, "Steps in a run.", full=1_000_000),
    eps: list[float] = option((0.05, 0.07, 0.1), "The gains ε•.", full=(0.01, 0.02, 0.05)),
    scale: float = option(
        None, "Use the step size min(cap, scale·n^−power) in every case; scale is then 1 by default."
    ),
    power: float = option(None, "See --scale; 0.6 by default."),
    cap: float = option(None, "See --scale; none by default."),
) -> None:
    if runs == RUNS:  # The default was once larger, and a checkpoint's runs cannot be left out.
        study.settings["runs"] = max(runs, _released.runs_saved(study, "i.i.d."))
    eps = _spsa.distinct("eps", eps)
    chosen = {name: v for name, v in {"scale": scale, "power": power, "cap": cap}.items() if v is not None}
    given = js.PowerLaw(**{"scale": 1.0, "power": 0.6, "cap": math.inf} | chosen) if chosen else None
    found = joined("exploration", {name: _measure(study, name, eps, given) for name in _spsa.EXPLORATIONS})
    left, right = study.axes(2)
    steps_named = "given" if given else "advised"
    _check(study, found, f"With {steps_named} step sizes")
    _draw(found, steps_named, left, right)
    gains = set(eps)
    if objective is _spsa.wavy:
        as_published = joined("exploration", {name: _measure_as_published(study, name) for name in _spsa.EXPLORATIONS})
        _check(study, as_published, "In the paper's set-up")
        _draw(as_published, "paper's", left, right)
        gains |= set(PAPER_GAINS)

    plots.log_axes(left, sorted(gains)).set(xlabel="ε•", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")
    right.axhspan(1 - TOLERANCE, 1 + TOLERANCE, color="0.92", zorder=0)
    right.axhline(1, color="black", linewidth=0.7)
    scale_name = "log" if right.get_ylim()[1] > 5 else "linear"
    plots.log_axes(right, sorted(gains))
    right.set(xlabel="ε•", ylabel="measured / exact", yscale=scale_name, title="Finite-run excess")


def _check(study: Study, found: xr.Dataset, conditions: str) -> None:
    samples, exact, excess, distortion = (found[name] for name in ("sample", "exact", "excess", "distortion"))
    if found.sizes["eps"] > 1:
        claim = f"{conditions}, the variance goes as 1/ε•² for i.i.d. and ε•² for zig-zag (the log-log slope)"
        slopes, fitted = stats.loglog_slope("eps", samples), np.polyfit(np.log(found["eps"]), np.log(exact.T), 1)[0]
        low, high = SLOPES - SLOPE_TOLERANCE, SLOPES + SLOPE_TOLERANCE
        forecast = _finite.of_slope(SLOPES, "eps", excess, distortion)
        study.check(claim, "{exploration}", slopes, fitted, low=low, high=high, forecast=forecast, source=SPSA_PAPER)
    claim, forecast = f"{conditions}, N·Var is the exact Σ", _finite.of_variance(exact, excess, distortion)
    study.check(claim, CASE, stats.mean(samples), exact, within=TOLERANCE, forecast=forecast)
    over_exact = stats.mean(samples.assign_coords(law=found["law"]) / exact)
    study.show("Finite-run excess: measured over exact Σ", CASE + ", α = {law}", over_exact, excess)


def _draw(found: xr.Dataset, label: str, left: Axes, right: Axes) -> None:
    measured = stats.mean(found["sample"])
    plots.intervals("eps", measured, predicted=found["exact"], label=label, ax=left)
    plots.intervals("eps", measured.scaled(1 / found["exact"]), label=label, ax=right)


def _measure(study: Study, name: str, eps: list[float], given: js.PowerLaw | None) -> xr.Dataset:
    """`_case` by gain, with the given step size or else the advised one."""
    objective, start, steps = (study.settings[key] for key in ("objective", "start", "steps"))
    exploration, step_size = _spsa.EXPLORATIONS[name], given or js.PowerLaw(1.0, 0.6, cap=1e-4)
    methods = {e: _spsa.method(exploration, e, step_size) for e in eps}
    advice = {e: theory.advise(method, objective, start, steps=steps) for e, method in methods.items()}
    outlooks = {e: one.given if given else one.best for e, one in advice.items()}
    sweep = _spsa.paired_sweep("method.gain.eps", eps, [outlook.step_size for outlook in outlooks.values()])
    record = {"gradient": js.Mean(jax.grad(objective), after=_spsa.burn_in(steps))}
    gradients = signed(_spsa.simulate(study, name, methods[eps[0]], sweep=sweep, record=record), "gradient")
    by_gain = {}
    for e, outlook in outlooks.items():
        if not outlook.asymptotic:
            study.notes.append(f"{name}, ε• = {e:g}: {advice[e] if given else outlook}")
        method = _spsa.method(exploration, e, outlook.step_size)
        by_gain[e] = _case(gradients.sel(eps=e), method, objective, start, steps, advice[e].analysis)
    return joined("eps", by_gain)


def _measure_as_published(study: Study, name: str) -> xr.Dataset:
    """`_case` by gain, in the paper's set-up."""
    methods = {e: _spsa.method(_spsa.EXPLORATIONS[name], e, PAPER_STEP_SIZE) for e in PAPER_GAINS}
    result = _spsa.simulate(
        study,
        f"paper, {name}",
        methods[PAPER_GAINS[0]],
        theta0=lambda key: jax.random.uniform(key, (1,), minval=-PAPER_REACH, maxval=PAPER_REACH),
        runs=max(study.settings["runs"] // 8, FEWEST_PAPER_RUNS),
        steps=PAPER_STEPS,
        sweep={"method.gain.eps": PAPER_GAINS},
        record={"gradient": js.Mean(jax.grad(_spsa.wavy), after=_spsa.burn_in(PAPER_STEPS))},
    )
    gradients, by_gain = signed(result, "gradient"), {}
    for e, method in methods.items():
        limit = theory.analyze(method, _spsa.wavy, [0.0])
        by_gain[e] = _case(gradients.sel(eps=e), method, _spsa.wavy, [PAPER_REACH], PAPER_STEPS, limit)
    return joined("eps", by_gain)


def _case(
    gradients: xr.DataArray, method: js.SPSA1, loss: Function, start: list[float], steps: int, limit: theory.Analysis
) -> xr.Dataset:
    """Each run's sample of Σ, the exact Σ, the step size as text, and the run's departure from its limit."""
    return _finite.departure(method, loss, start, steps=steps, limit=limit).assign(
        sample=_spsa.sigma_samples(gradients, limit, steps - _spsa.burn_in(steps)),
        exact=limit.covariance.trace(),
        law="min({cap:g}, {scale:g}·n^−{power:g})".format(**vars(method.step_size)),
    )
