"""1SPSA's variance against the gain ε•, for i.i.d. and zig-zag exploration, beside the exact Σ.

The statistic is N·Var of the mean of A·H⁻¹·∇Γ(θ_k) over the last 70% of the steps, summed over coordinates. Each
case takes the step size that theory.advise finds, unless you give one. Lines in the figure are exact.

Unless the objective is your own, the paper's set-up is run too, with an eighth as many runs and at least 32: the
step size min(0.5, n^−0.6), 500,000 steps, ε• = 0.05 and 0.1, and starts uniform within ±10.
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
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import along, joined, signed
from jaxsim.studies._options import distinct, option

SLOPES = along("exploration", {"i.i.d.": -2, "zig-zag": 2})
TOLERANCE, SLOPE_TOLERANCE = 0.2, 0.3
CASE = "{exploration}, ε• = {eps:g}"
RUNS = 1_024

PAPER_STEP_SIZE = js.PowerLaw(1.0, 0.6, cap=0.5)
PAPER_STEPS = 500_000
PAPER_GAINS = [0.05, 0.1]
PAPER_REACH = 10.0
"""The starts are uniform within this distance of 0."""
FEWEST_PAPER_RUNS = 32
"""With fewer, a variance's interval misses too often to rest a verdict on."""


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
    eps = distinct("eps", eps)
    given = _given_step_size(scale=scale, power=power, cap=cap)
    left, right = study.axes(2)

    found = joined("exploration", {name: _measure(study, name, eps, given) for name in _spsa.EXPLORATIONS})
    origin = "given" if given else "advised"
    _check(study, found, f"With {origin} step sizes")
    _draw(found, origin, left, right)
    gains = set(eps)
    if objective is _spsa.wavy:
        as_published = joined("exploration", {name: _measure_as_published(study, name) for name in _spsa.EXPLORATIONS})
        _check(study, as_published, "In the paper's set-up")
        _draw(as_published, "paper's", left, right)
        gains |= set(PAPER_GAINS)
    _label_axes(sorted(gains), left, right)


def _given_step_size(**options: float | None) -> js.PowerLaw | None:
    """The user's power law, if any of its options was given."""
    given = {name: value for name, value in options.items() if value is not None}
    if not given:
        return None
    defaults = {"scale": 1.0, "power": 0.6, "cap": math.inf}
    return js.PowerLaw(**(defaults | given))


def _check(study: Study, found: xr.Dataset, conditions: str) -> None:
    samples, exact, excess, distortion = (found[name] for name in ("sample", "exact", "excess", "distortion"))
    if found.sizes["eps"] > 1:
        claim = f"{conditions}, the variance goes as 1/ε•² for i.i.d. and ε•² for zig-zag (the log-log slope)"
        slopes = stats.loglog_slope("eps", samples)
        of_exact, _ = np.polyfit(np.log(found["eps"]), np.log(exact.T), deg=1)
        low, high = SLOPES - SLOPE_TOLERANCE, SLOPES + SLOPE_TOLERANCE
        forecast = _finite.of_slope(SLOPES, "eps", excess, distortion)
        study.check(claim, "{exploration}", slopes, of_exact, low=low, high=high, forecast=forecast, source=SPSA_PAPER)

    claim = f"{conditions}, N·Var is the exact Σ"
    forecast = _finite.of_variance(exact, excess, distortion)
    study.check(claim, CASE, stats.mean(samples), exact, within=TOLERANCE, forecast=forecast)

    over_exact = stats.mean(samples.assign_coords(step_size=found["step_size"]) / exact)
    study.show("Finite-run excess: measured over exact Σ", CASE + ", α = {step_size}", over_exact, excess)


def _draw(found: xr.Dataset, label: str, left: Axes, right: Axes) -> None:
    measured = stats.mean(found["sample"])
    plots.intervals("eps", measured, predicted=found["exact"], label=label, ax=left)
    plots.intervals("eps", measured.scaled(1 / found["exact"]), label=label, ax=right)


def _label_axes(gains: list[float], left: Axes, right: Axes) -> None:
    plots.log_axes(left, gains).set(xlabel="ε•", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")
    right.axhspan(1 - TOLERANCE, 1 + TOLERANCE, color="0.92", zorder=0)
    right.axhline(1, color="black", linewidth=0.7)
    yscale = "log" if right.get_ylim()[1] > 5 else "linear"
    plots.log_axes(right, gains).set(xlabel="ε•", ylabel="measured / exact", yscale=yscale, title="Finite-run excess")


def _measure(study: Study, name: str, eps: list[float], given: js.PowerLaw | None) -> xr.Dataset:
    """`_case` by gain, with the given step size or else the advised one."""
    objective, start, steps = (study.settings[key] for key in ("objective", "start", "steps"))
    exploration = _spsa.EXPLORATIONS[name]
    to_judge = given or js.PowerLaw(1.0, 0.6, cap=1e-4)  # `advise` needs one, even to find a better.
    step_sizes, limits = {}, {}
    for e in eps:
        advice = theory.advise(_spsa.method(exploration, e, to_judge), objective, start, steps=steps)
        outlook = advice.given if given else advice.best
        if not outlook.asymptotic:
            study.notes.append(f"{name}, ε• = {e:g}: {advice if given else outlook}")
        step_sizes[e], limits[e] = outlook.step_size, advice.analysis

    methods = {e: _spsa.method(exploration, e, step_sizes[e]) for e in eps}
    record = _spsa.mean_gradient(objective, steps)
    result = _spsa.simulate(study, name, methods[eps[0]], sweep=_spsa.gain_sweep(step_sizes), record=record)
    gradients = signed(result, "gradient")
    by_gain = {e: _case(gradients.sel(eps=e), methods[e], objective, start, steps, limits[e]) for e in eps}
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
        record=_spsa.mean_gradient(_spsa.wavy, PAPER_STEPS),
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
        sample=_spsa.sigma_samples(gradients, limit, _spsa.kept(steps)),
        exact=limit.variance,
        step_size="min({cap:g}, {scale:g}·n^−{power:g})".format(**vars(method.step_size)),
    )
