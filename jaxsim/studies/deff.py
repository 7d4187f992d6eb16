"""The α-ray's progress on quadratics against 1/(2 d_eff), over dimension, rank and spectrum.

Progress is the fall in loss from one move at θ = (1, …, 1), over that of an exact gradient line search. Each run
tries many directions from that one point. Along trajectories, each move is scored against its own d_eff.
"""

from collections.abc import Callable

import numpy as np
from jax import Array
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.methods.geometry import gradient_curvature
from jaxsim.studies._frame import Study, option, signed
from jaxsim.studies._held import FALL, Held

RANK = 4
Falls = Callable[[str, js.Method, int, dict], np.ndarray]
"""From a label, a method, d and a sweep to each run's mean fall in loss."""


def spectra(d: int) -> dict[str, np.ndarray]:
    named = {
        "isotropic": js.Quadratic.isotropic(d),
        f"rank {RANK}": js.Quadratic.low_rank(d, min(RANK, d)),
        "rank d/4": js.Quadratic.low_rank(d, max(d // 4, 1)),
        "λ = 1/i": js.Quadratic.power_law(d, 1.0),
        "condition 100": js.Quadratic.conditioned(d, 100.0),
    }
    return {name: np.asarray(quadratic.spectrum) for name, quadratic in named.items()}


def line_search_fall(objective: js.Quadratic, theta: Array) -> Array:
    g, curvature = gradient_curvature(objective, theta)
    return g @ g / (2 * curvature)


def score(step: js.Step) -> Array:
    """This move's fall in loss over its prediction."""
    before = step.theta - step.diagnostics["length"] * step.diagnostics["direction"]
    predicted = line_search_fall(step.objective, before) / (2 * theory.effective_dimension_at(step.objective, before))
    return (step.objective(before) - step.objective(step.theta)) / predicted


def _progress(falls: Falls, method: js.Method, d: int) -> dict[str, stats.Estimate]:
    named = spectra(d)
    samples = falls(f"{type(method).__name__} {d}", method, d, {"objective.spectrum": list(named.values())})
    line_search = [(h @ h) ** 2 / (2 * h @ h**2) for h in named.values()]
    return {name: stats.mean(fall / exact) for name, fall, exact in zip(named, samples, line_search, strict=True)}


def _law(study: Study, falls: Falls, dimensions: list[int], ax: Axes, plateau: Axes) -> None:
    ray, oracle = ({d: _progress(falls, m, d) for d in dimensions} for m in (js.AlphaRay(), js.RayOracle()))
    for name in spectra(2):
        predicted = [1 / (2 * theory.effective_dimension(*[spectra(d)[name]] * 2)) for d in dimensions]
        for d, value in zip(dimensions, predicted, strict=True):
            claim, case = "The best α-ray makes 1/(2 d_eff) of line search's progress", f"{name}, d = {d}"
            study.check(claim, case, ray[d][name], value, within=0.05)
            study.show("The ray oracle's progress, beside the α-ray's prediction", case, oracle[d][name], value)
        plots.intervals(dimensions, [ray[d][name] for d in dimensions], predicted=predicted, label=name, ax=ax)
    plots.log_axes(ax, dimensions).set(xlabel="d", ylabel="progress", title="α-ray (markers), 1/(2 d_eff) (lines)")
    if not (flat := [d for d in dimensions if d >= RANK]):
        return

    def implied(progress: dict[str, stats.Estimate]) -> stats.Estimate:
        value, low, high = progress[f"rank {RANK}"]
        return stats.Estimate(0.5 / value, 0.5 / high, 0.5 / low)

    claim, predicted = "Flat coordinates are free: d_eff = d(r+2)/(d+2)", [d * (RANK + 2) / (d + 2) for d in flat]
    for d, value in zip(flat, predicted, strict=True):
        study.check(claim, f"r = {RANK}, d = {d}", implied(ray[d]), value, within=0.05)
    plots.intervals(flat, [implied(ray[d]) for d in flat], predicted=predicted, label="α-ray", ax=plateau)
    plots.intervals(flat, [implied(oracle[d]) for d in flat], label="ray oracle", ax=plateau)
    plateau.axhline(RANK + 2, color="black", linewidth=0.7)
    title = f"Rank {RANK}: the plateau at r + 2"
    plots.log_axes(plateau, flat).set(yscale="linear", xlabel="d", ylabel="1/(2·progress)", title=title)


def _parabola(study: Study, falls: Falls, d: int, ax: Axes) -> None:
    h = spectra(d)["λ = 1/i"]
    alphas = theory.best_alpha(h, h) * np.linspace(0.25, 2.25, 9)
    changes = -falls("parabola", js.AlphaRay(1.0), d, {"objective.spectrum": [h], "method.inner.alpha": alphas})[0]
    expected, claim = theory.alpha_ray_change(alphas, h, h), "One move's mean change is the predicted parabola in α"
    measured, margin = [stats.mean(row) for row in changes], -0.1 * expected.min()
    for alpha, estimate, value in zip(alphas, measured, expected, strict=True):
        study.check(claim, f"d = {d}, α = {alpha:.3g}", estimate, value, low=value - margin, high=value + margin)
    linear, square = np.linalg.lstsq(np.c_[alphas, alphas**2], changes)[0]
    study.check(claim, "the best α", stats.ratio(-linear, 2 * square), theory.best_alpha(h, h), within=0.05)
    plots.intervals(alphas, measured, predicted=expected, ax=ax)
    ax.set(xlabel="α", ylabel="E ΔL", title=f"d = {d}, λ = 1/i")


def _trajectories(study: Study, runs: int, d: int, ax: Axes) -> None:
    chosen, moves = {name: spectra(d)[name] for name in ("λ = 1/i", "condition 100")}, 40 * d
    d_eff = js.Trace(lambda step: theory.effective_dimension_at(step.objective, step.theta), whole_step=True)
    record = {"score": js.Mean(score, whole_step=True), "d_eff": d_eff}
    options = {"runs": runs, "steps": moves, "sweep": {"objective.spectrum": list(chosen.values())}, "record": record}
    result = study.simulate("trajectories", js.AlphaRay(), js.Quadratic.isotropic(d), np.ones(d), **options)
    claim = "The law holds along whole trajectories (progress over prediction)"
    for i, name in enumerate(chosen):
        point = result.isel({"objective.spectrum": i})
        study.check(claim, f"{name}, d = {d}, {moves:,} moves", stats.mean(signed(point, "score")), 1, within=0.05)
        plots.paths(point, "d_eff", samples=0, label=name, ax=ax).set(title=f"d_eff along trajectories, d = {d}")


def run(
    study: Study,
    runs: int = option(64, "Runs for each case.", full=128),
    steps: int = option(1_000, "Directions in a run.", full=2_000),
    dimensions: list[int] = option((2, 8, 32, 128, 512), "The values of d.", full=(2, 4, 8, 16, 64, 256, 1_024, 4_096)),
) -> None:
    def falls(label: str, method: js.Method, d: int, sweep: dict) -> np.ndarray:
        options = {"runs": runs, "steps": steps, "sweep": sweep, "record": FALL}
        result = study.simulate(label, Held(method), js.Quadratic.isotropic(d), np.ones(d), **options)
        return signed(result, "fall").values

    if (dimensions := sorted(set(dimensions)))[0] < 2:
        raise ValueError(f"dimensions must be at least 2, but they are {dimensions}.")
    progress, parabola, plateau, along = study.axes(4)
    middle = dimensions[len(dimensions) // 2]
    _law(study, falls, dimensions, progress, plateau)
    _parabola(study, falls, middle, parabola)
    _trajectories(study, 2 * runs, middle, along)
