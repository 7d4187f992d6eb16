"""The α-ray's progress on quadratics against 1/(2 d_eff), over dimension, rank and spectrum.

Progress is the fall in loss from one move at θ = (1, …, 1), over that of an exact gradient line search. Each run
tries many directions from that one point. Along trajectories, each move is scored against its own d_eff.
"""

from typing import Any

import numpy as np
import xarray as xr
from jax import Array
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.methods.geometry import gradient_curvature
from jaxsim.studies import _released
from jaxsim.studies._findings import RAY_NOTES
from jaxsim.studies._frame import Study
from jaxsim.studies._held import FALL, Held
from jaxsim.studies._labelled import signed
from jaxsim.studies._options import option

RANK = 4
MOVES_PER_DIMENSION = 40
RAYS = {"α-ray": js.AlphaRay(), "ray oracle": js.RayOracle()}
SPECTRA = {
    "isotropic": js.Quadratic.isotropic,
    f"rank {RANK}": lambda d: js.Quadratic.low_rank(d, min(RANK, d)),
    "rank d/4": lambda d: js.Quadratic.low_rank(d, max(d // 4, 1)),
    "λ = 1/i": lambda d: js.Quadratic.power_law(d, 1.0),
    "condition 100": lambda d: js.Quadratic.conditioned(d, 100.0),
}


def spectra(d: int) -> dict[str, np.ndarray]:
    """By name, a diagonal Hessian h. At θ = (1, …, 1) it is also the gradient."""
    return {name: np.asarray(quadratic(d).spectrum) for name, quadratic in SPECTRA.items()}


def line_search_fall(objective: js.Quadratic, theta: Array) -> Array:
    g, curvature = gradient_curvature(objective, theta)
    return g @ g / (2 * curvature)


def score(step: js.Step) -> Array:
    """This move's fall in loss over its prediction."""
    before = step.theta - step.diagnostics["length"] * step.diagnostics["direction"]
    predicted = line_search_fall(step.objective, before) / (2 * theory.effective_dimension_at(step.objective, before))
    return (step.objective(before) - step.objective(step.theta)) / predicted


def run(
    study: Study,
    runs: int = option(64, "Runs for each case.", full=128),
    steps: int = option(1_000, "Directions in a run.", full=2_000),
    dimensions: list[int] = option((2, 8, 32, 128, 512), "The values of d.", full=(2, 4, 8, 16, 64, 256, 1_024, 4_096)),
) -> None:
    dimensions = sorted(set(dimensions))
    if dimensions[0] < 2:
        raise ValueError(f"dimensions must be at least 2, but they are {dimensions}.")
    law_ax, parabola_ax, plateau_ax, trajectories_ax = study.axes(4)
    progress, predicted = _progress(study, dimensions)
    _check_law(study, progress, predicted, law_ax)
    if above_rank := [d for d in dimensions if d >= RANK]:
        _check_plateau(study, progress.sel(spectrum=f"rank {RANK}", d=above_rank), plateau_ax)
    middle = dimensions[len(dimensions) // 2]
    _check_parabola(study, middle, parabola_ax)
    _check_trajectories(study, 2 * runs, middle, trajectories_ax)


def _falls(study: Study, label: str, method: js.Method, d: int, sweep: dict) -> xr.DataArray:
    """Each run's mean fall in loss, over moves from θ = (1, …, 1)."""
    options = {"runs": study.settings["runs"], "steps": study.settings["steps"], "sweep": sweep, "record": FALL}
    result = study.simulate(label, Held(method), js.Quadratic.isotropic(d), np.ones(d), **options)
    del result["theta"]  # It is the start. Padded to the largest d, it would be nearly all of the study's file.
    return signed(result, "fall")


def _progress(study: Study, dimensions: list[int]) -> tuple[stats.Estimate, xr.DataArray]:
    """Each ray's progress by spectrum and d, and the α-ray's prediction."""
    _released.note_unread(study, [f"{type(ray).__name__} {d}" for ray in RAYS.values() for d in dimensions])
    hessians = [spectra(d)[name] for name in SPECTRA for d in dimensions]
    sweep = {"method.inner": RAYS, ("objective.spectrum", "theta0"): [(h, np.ones(len(h))) for h in hessians]}
    falls = _falls(study, "progress", js.AlphaRay(), dimensions[0], sweep)

    def on_grid(values: Any, **more: Any) -> xr.DataArray:
        """The sweep's one axis of Hessians becomes two, `spectrum` and `d`."""
        coords = {"spectrum": list(SPECTRA), "d": dimensions, **more}
        return xr.DataArray(np.reshape(values, [len(labels) for labels in coords.values()]), coords)

    falls = on_grid(falls.transpose("objective.spectrum", ...).values, ray=list(RAYS), run=falls["run"].values)
    line_search = on_grid([(h @ h) ** 2 / (2 * h @ h**2) for h in hessians])  # ‖g‖⁴/(2gᵀHg)
    d_eff = on_grid([theory.effective_dimension(h, h) for h in hessians])
    return stats.mean(falls / line_search), 1 / (2 * d_eff)


def _check_law(study: Study, progress: stats.Estimate, predicted: xr.DataArray, ax: Axes) -> None:
    ray, oracle = progress.sel(ray="α-ray"), progress.sel(ray="ray oracle")
    case = "{spectrum}, d = {d}"
    claim = "The best α-ray makes 1/(2 d_eff) of line search's progress"
    study.check(claim, case, ray, predicted, within=0.05, source=RAY_NOTES)
    study.show("The ray oracle's progress, beside the α-ray's prediction", case, oracle, predicted)
    plots.intervals("d", ray, predicted=predicted, ax=ax)
    plots.log_axes(ax, predicted["d"]).set(ylabel="progress", title="α-ray (markers), 1/(2 d_eff) (lines)")


def _check_plateau(study: Study, progress: stats.Estimate, ax: Axes) -> None:
    d = progress.value["d"]
    d_eff = stats.Estimate(value=0.5 / progress.value, low=0.5 / progress.high, high=0.5 / progress.low)
    claim = "Flat coordinates are free: d_eff = d(r+2)/(d+2)"
    predicted = d * (RANK + 2) / (d + 2)
    study.check(claim, f"r = {RANK}, d = {{d}}", d_eff.sel(ray="α-ray"), predicted, within=0.05, source=RAY_NOTES)
    plots.intervals("d", d_eff.sel(ray="α-ray"), predicted=predicted, label="α-ray", ax=ax)
    plots.intervals("d", d_eff.sel(ray="ray oracle"), label="ray oracle", ax=ax)
    ax.axhline(RANK + 2, color="black", linewidth=0.7)
    plots.log_axes(ax, d).set(yscale="linear", ylabel="1/(2·progress)", title=f"Rank {RANK}: the plateau at r + 2")


def _check_parabola(study: Study, d: int, ax: Axes) -> None:
    h = spectra(d)["λ = 1/i"]
    alphas = theory.best_alpha(h, h) * np.linspace(0.25, 2.25, 9)
    falls = _falls(study, "parabola", js.AlphaRay(1.0), d, {"objective.spectrum": [h], "method.inner.alpha": alphas})
    changes = -falls.squeeze("objective.spectrum").rename({"method.inner.alpha": "alpha"})
    measured, expected = stats.mean(changes), theory.alpha_ray_change(alphas, h, h)

    claim = "One move's mean change is the predicted parabola in α"
    case = f"d = {d}, α = {{alpha:.3g}}"
    margin = 0.1 * abs(expected.min())
    study.check(claim, case, measured, expected, low=expected - margin, high=expected + margin, source=RAY_NOTES)

    # Each run gets a parabola of its own, so that the vertex has an interval.
    linear, square = np.linalg.lstsq(np.column_stack([alphas, alphas**2]), changes.values)[0]
    best = stats.ratio(-linear, 2 * square)
    study.check(claim, "the best α", best, theory.best_alpha(h, h), within=0.05, source=RAY_NOTES)
    plots.intervals("alpha", measured, predicted=expected, ax=ax)
    ax.set(xlabel="α", ylabel="E ΔL", title=f"d = {d}, λ = 1/i")


def _check_trajectories(study: Study, runs: int, d: int, ax: Axes) -> None:
    moves = MOVES_PER_DIMENSION * d
    sweep = {"objective.spectrum": {name: spectra(d)[name] for name in ("λ = 1/i", "condition 100")}}
    d_eff = js.Trace(lambda step: theory.effective_dimension_at(step.objective, step.theta), whole_step=True)
    record = {"score": js.Mean(score, whole_step=True), "d_eff": d_eff}
    options = {"runs": runs, "steps": moves, "sweep": sweep, "record": record}
    result = study.simulate("trajectories", js.AlphaRay(), js.Quadratic.isotropic(d), np.ones(d), **options)
    measured = stats.mean(signed(result, "score").rename({"objective.spectrum": "spectrum"}))
    claim = "The law holds along whole trajectories (progress over prediction)"
    study.check(claim, f"{{spectrum}}, d = {d}, {moves:,} moves", measured, 1, within=0.05)
    plots.paths(result, "d_eff", samples=0, ax=ax).set(title=f"d_eff along trajectories, d = {d}")
