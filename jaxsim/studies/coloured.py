"""Whether zig-zag, which white noise defeats, wins again when the noise is slow.

AR(1) noise of variance σ² and correlation ρ adds σ²·Σ_ξ/ε² to 1SPSA's Σ with i.i.d. exploration, and 1 − ρ times
that with zig-zag. The noise's part is measured as what it changes in a run that has the same exploration and no noise.
"""

import dataclasses

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _finite, _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined, signed
from jaxsim.studies._options import distinct, option

TOLERANCE = 0.2


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(1_536, "Runs for each case.", full=10_000),
    steps: int = option(60_000, "Steps in a run.", full=500_000),
    eps: float = option(0.1, "The gain ε•."),
    sigma: float = option(1.0, "The noise's standard deviation σ."),
    correlation: list[float] = option((-0.5, 0.0, 0.5, 0.9, 0.99), "The correlations ρ, above −1 and below 1."),
) -> None:
    correlation = distinct("correlation", correlation)
    if not sigma > 0:
        raise ValueError(f"sigma must be positive, but it is {sigma}.")
    found = joined("exploration", {name: _measure(study, name, correlation) for name in _spsa.EXPLORATIONS})
    found = found.assign_coords(renewal=1 - found["correlation"])
    noise_law = joined("exploration", {"i.i.d.": xr.ones_like(found["renewal"]), "zig-zag": found["renewal"]})

    def check_and_draw(claim: str, samples: xr.DataArray, exact: xr.DataArray, ax: Axes) -> None:
        measured = stats.mean(samples)
        forecast = _finite.of_variance(exact, found["excess"], found["distortion"])
        study.check(claim, "{exploration}, ρ = {correlation:g}", measured, exact, within=TOLERANCE, forecast=forecast)
        plots.intervals("renewal", measured, predicted=exact, ax=ax)
        plots.log_axes(ax, found["renewal"]).set(xlabel="1 − ρ")

    left, right = study.axes(2)
    claim = "The noise adds 1 − ρ to zig-zag's Σ, and 1 to i.i.d.'s (in units of σ²·Σ_ξ/ε²)"
    check_and_draw(claim, found["noise_sample"], noise_law, left)
    left.set(ylabel="in units of σ²·Σ_ξ/ε²", title="The noise's part: measured (markers), exact (lines)")
    check_and_draw("N·Var under correlated noise is the exact Σ", found["sample"], found["exact"], right)
    right.set(ylabel="N·Var", title="All of Σ: measured (markers), exact (lines)")


def _measure(study: Study, name: str, correlation: list[float]) -> xr.Dataset:
    """By ρ: each run's sample of Σ and of the noise's part, the exact Σ, and the run's departure from its limit."""
    objective, start, steps, eps, sigma = (study.settings[k] for k in ("objective", "start", "steps", "eps", "sigma"))
    method = _spsa.method(_spsa.EXPLORATIONS[name], eps)
    noisy = js.Noisy(objective, sigma)
    sweep = {"objective.correlation": correlation}
    limits = theory.analyze(method, noisy, start, sweep=sweep).rename({"objective.correlation": "correlation"})
    white = theory.analyze(method, noisy, start)  # θ* and A do not depend on the noise.
    method = dataclasses.replace(method, step_size=theory.power_law(white, _spsa.burn_in(steps), relaxations=20))

    record = _spsa.mean_gradient(objective, steps)
    loud = signed(_spsa.simulate(study, name, method, objective=noisy, sweep=sweep, record=record), "gradient")
    quiet = signed(_spsa.simulate(study, f"{name} without noise", method, record=record), "gradient")

    departures = {}
    for rho in correlation:
        limit = dataclasses.replace(white, noise=limits["noise"].sel(correlation=rho).values)
        departures[rho] = _finite.departure(method, noisy, start, steps=steps, limit=limit)
    unit = sigma**2 * np.trace(white.exploration_covariance) / white.gain**2
    return joined("correlation", departures).assign(
        sample=_spsa.sigma_samples(loud, white, _spsa.kept(steps)),
        noise_sample=_spsa.sigma_samples(loud - quiet, white, _spsa.kept(steps)) / unit,
        exact=limits["variance"],
    )
