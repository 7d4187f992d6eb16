"""Whether 1SPSA converges under observation noise, and at what σ zig-zag's advantage ends.

White noise adds σ²·Σ_ξ/ε² to Σ for every exploration. Zig-zag's Σ has doubled at the σ where that term equals it.
Its advantage over i.i.d. is down to a factor of 2 much later, near σ = |Γ(θ*)|.
"""

import dataclasses

import jax
import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import joined, signed


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(1_280, "Runs for each case.", full=10_000),
    steps: int = option(150_000, "Steps in a run.", full=500_000),
    eps: float = option(0.1, "The gain ε•."),
    sigma: list[float] = option((0.01, 0.1, 1.0, 5.0), "The noise levels σ. Zero is always added."),
) -> None:
    sigma = _spsa.distinct("sigma", [*{0.0, *sigma}])
    if len(sigma) < 2:
        raise ValueError("sigma needs a level above zero.")
    found = joined("exploration", {name: _measure(study, name, sigma) for name in _spsa.EXPLORATIONS})
    case, loudest = "{exploration}, σ = {sigma:g}", found.isel(sigma=-1)
    claim = "Convergence survives noise (the log-log slope of the iterate's mean-square error)"
    reach = _finite.leeway(loudest["distortion"]) / np.log(steps / _spsa.burn_in(steps))
    forecast = stats.Estimate(-0.6, -0.6 - reach, -0.6 + reach)
    study.check(claim, case, stats.loglog_slope("step", loudest["error"]), -0.6, high=-0.4, forecast=forecast)
    measured = stats.mean(found["sample"])
    forecast = _finite.of_variance(found["exact"], found["excess"], found["distortion"])
    study.check("Noise adds σ²·Σ_ξ/ε² to Σ", case, measured, found["exact"], within=0.2, forecast=forecast)
    _check_thresholds(study, found.sel(exploration="i.i.d."), found.sel(exploration="zig-zag"))

    (ax,) = study.axes(1)
    plots.intervals("sigma", measured, predicted=found["exact"], ax=ax)
    ax.set_xscale("symlog", linthresh=sigma[1])
    ax.set(xlim=(-0.1 * sigma[1], None), yscale="log")
    ax.set(xlabel="σ", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")


def _measure(study: Study, name: str, sigma: list[float]) -> xr.Dataset:
    """By σ: each run's sample of Σ and its iterate's square error, the exact Σ, what a unit of σ² adds to it, and
    the run's departure from its limit."""
    objective, start, steps, eps = (study.settings[key] for key in ("objective", "start", "steps", "eps"))
    exploration, noisy, after = _spsa.EXPLORATIONS[name], js.Noisy(objective, 1.0), _spsa.burn_in(steps)
    limit = theory.analyze(_spsa.method(exploration, eps), noisy, start)
    method = _spsa.method(exploration, eps, theory.power_law(limit, after, relaxations=20))
    record = {"gradient": js.Mean(jax.grad(objective), after=after), "iterate": js.Trace(at=[after, steps])}
    result = _spsa.simulate(study, name, method, objective=noisy, sweep={"objective.sigma": sigma}, record=record)
    departures = {}
    for level in sigma:
        at_level = dataclasses.replace(limit, noise=level**2 * limit.noise)
        departures[level] = _finite.departure(method, js.Noisy(objective, level), start, steps=steps, limit=at_level)
    return joined("sigma", departures).assign(
        {
            "sample": _spsa.sigma_samples(signed(result, "gradient"), limit, steps - after),
            "error": _spsa.square_error(result["iterate"], limit.theta),
            "exact": (limit.nu + limit.rest + limit.cross).trace() + limit.noise.trace() * result["sigma"] ** 2,
            "per_variance": limit.noise.trace(),
        }
    )


def _check_thresholds(study: Study, iid: xr.Dataset, zigzag: xr.Dataset) -> None:
    """Each threshold is the σ at which the noise's term equals a margin that Σ has without noise."""
    quiet, loudest = zigzag.sel(sigma=0), zigzag.isel(sigma=-1)
    per_variance = (loudest["sample"] - quiet["sample"]) / loudest["sigma"] ** 2
    quiet_iid = iid.sel(sigma=0)
    # Each margin, and the case that is the most of it.
    margins = {
        "zig-zag's Σ has doubled": (quiet, quiet),
        "its advantage is down to 2×": (quiet_iid - 2 * quiet, quiet_iid),
    }
    for case, (margin, leader) in margins.items():
        excess = np.sqrt(leader["excess"] / loudest["excess"])
        distortion = (leader["distortion"] + loudest["distortion"]) / 2
        if margin["exact"] > 0:
            measured = stats.Estimate(*np.sqrt(np.maximum(stats.ratio(margin["sample"], per_variance), 0)))
            predicted = np.sqrt(margin["exact"] / zigzag["per_variance"])
            forecast = _finite.of_variance(predicted, excess, distortion)
            claim = "Noise ends zig-zag's advantage at the predicted σ"
            study.check(claim, case, measured, predicted, within=0.2, forecast=forecast)
