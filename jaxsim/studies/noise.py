"""Whether 1SPSA converges under observation noise, and at what σ zig-zag's advantage ends.

White noise adds σ²·Σ_ξ/ε² to Σ for every exploration. Zig-zag's Σ has doubled at the σ where that term equals it.
Its advantage over i.i.d. is down to a factor of 2 much later, near σ = |Γ(θ*)|.
"""

import dataclasses

import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined, signed
from jaxsim.studies._options import distinct, option

CASE = "{exploration}, σ = {sigma:g}"
ITERATE_SLOPE = -0.6
"""The iterate's mean-square error falls as the step size, which has this power."""


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(1_280, "Runs for each case.", full=10_000),
    steps: int = option(150_000, "Steps in a run.", full=500_000),
    eps: float = option(0.1, "The gain ε•."),
    sigma: list[float] = option((0.01, 0.1, 1.0, 5.0), "The noise levels σ. Zero is always added."),
) -> None:
    sigma = distinct("sigma", [*{0.0, *sigma}])
    if len(sigma) < 2:
        raise ValueError("sigma needs a level above zero.")
    found = joined("exploration", {name: _measure(study, name, sigma) for name in _spsa.EXPLORATIONS})
    _check_convergence(study, found.isel(sigma=-1), steps)
    measured = stats.mean(found["sample"])
    forecast = _finite.of_variance(found["exact"], found["excess"], found["distortion"])
    study.check("Noise adds σ²·Σ_ξ/ε² to Σ", CASE, measured, found["exact"], within=0.2, forecast=forecast)
    _check_thresholds(study, found.sel(exploration="i.i.d."), found.sel(exploration="zig-zag"))

    (ax,) = study.axes(1)
    plots.intervals("sigma", measured, predicted=found["exact"], ax=ax)
    ax.set_xscale("symlog", linthresh=sigma[1])
    ax.set(xlim=(-0.1 * sigma[1], None), yscale="log")
    ax.set(xlabel="σ", ylabel="N·Var", title="Measured (markers) and exact Σ (lines)")


def _measure(study: Study, name: str, sigma: list[float]) -> xr.Dataset:
    """By σ: each run's sample of Σ and its iterate's square error, the exact Σ, and the run's departure from its limit.

    `per_variance` is what a unit of σ² adds to the exact Σ.
    """
    objective, start, steps, eps = (study.settings[key] for key in ("objective", "start", "steps", "eps"))
    exploration, after = _spsa.EXPLORATIONS[name], _spsa.burn_in(steps)
    noisy = js.Noisy(objective, 1.0)
    limit = theory.analyze(_spsa.method(exploration, eps), noisy, start)
    method = _spsa.method(exploration, eps, theory.power_law(limit, after, relaxations=20))
    record = _spsa.mean_gradient(objective, steps) | {"iterate": js.Trace(at=[after, steps])}
    result = _spsa.simulate(study, name, method, objective=noisy, sweep={"objective.sigma": sigma}, record=record)

    by_level = {}
    for level in sigma:
        at_level = dataclasses.replace(limit, noise=level**2 * limit.noise)
        departure = _finite.departure(method, js.Noisy(objective, level), start, steps=steps, limit=at_level)
        by_level[level] = departure.assign(exact=at_level.variance)
    return joined("sigma", by_level).assign(
        sample=_spsa.sigma_samples(signed(result, "gradient"), limit, _spsa.kept(steps)),
        error=_spsa.square_error(result["iterate"], limit.theta),
        per_variance=limit.noise.trace(),
    )


def _check_convergence(study: Study, loudest: xr.Dataset, steps: int) -> None:
    claim = "Convergence survives noise (the log-log slope of the iterate's mean-square error)"
    slope = stats.loglog_slope("step", loudest["error"])
    reach = _finite.leeway(loudest["distortion"]) / np.log(steps / _spsa.burn_in(steps))
    forecast = stats.Estimate(ITERATE_SLOPE, ITERATE_SLOPE - reach, ITERATE_SLOPE + reach)
    study.check(claim, CASE, slope, ITERATE_SLOPE, high=-0.4, forecast=forecast)


def _check_thresholds(study: Study, iid: xr.Dataset, zigzag: xr.Dataset) -> None:
    """Each threshold is the σ at which the noise's term equals a margin that Σ has without noise."""
    quiet, loudest, quiet_iid = zigzag.sel(sigma=0), zigzag.isel(sigma=-1), iid.sel(sigma=0)
    per_variance = (loudest["sample"] - quiet["sample"]) / loudest["sigma"] ** 2

    def check(case: str, margin: xr.Dataset, main_part: xr.Dataset) -> None:
        """`main_part` is the case that makes up most of the margin, and so sets its forecast."""
        if not margin["exact"] > 0:
            return
        squared = stats.ratio(margin["sample"], per_variance)
        measured = stats.Estimate._make(np.sqrt(np.maximum(squared, 0)))
        predicted = np.sqrt(margin["exact"] / zigzag["per_variance"])
        excess = np.sqrt(main_part["excess"] / loudest["excess"])
        distortion = (main_part["distortion"] + loudest["distortion"]) / 2
        forecast = _finite.of_variance(predicted, excess, distortion)
        claim = "Noise ends zig-zag's advantage at the predicted σ"
        study.check(claim, case, measured, predicted, within=0.2, forecast=forecast)

    check("zig-zag's Σ has doubled", margin=quiet, main_part=quiet)
    check("its advantage is down to 2×", margin=quiet_iid - 2 * quiet, main_part=quiet_iid)
