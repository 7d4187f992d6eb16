"""The α-ray's progress on quadratics against 1/(2 d_eff), over dimension, rank and spectrum.

Progress is the fall in loss from one move at θ = (1, …, 1), over that of an exact gradient line search. Each run
tries many directions from that one point. Along trajectories, each move is scored against its own d_eff.
"""

import numpy as np
from jax import Array

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.methods.geometry import gradient_curvature
from jaxsim.studies._frame import Study, option
from jaxsim.studies._held import FALL, Held

RANK = 4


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


def run(
    study: Study,
    runs: int = option(64, "Runs for each case.", full=128),
    steps: int = option(1_000, "Directions in a run.", full=2_000),
    dimensions: list[int] = option(
        (2, 8, 32, 128, 512), "The dimensions d.", full=(2, 4, 8, 16, 64, 256, 1_024, 4_096)
    ),
) -> None:
    def falls(label: str, method: js.Method, d: int, sweep: dict) -> np.ndarray:
        options = {"runs": runs, "steps": steps, "sweep": sweep, "record": FALL}
        return study.simulate(label, Held(method), js.Quadratic.isotropic(d), np.ones(d), **options)["fall"].values

    progress, parabola, plateau, along = study.axes(4)
    series: dict[str, list[tuple[stats.Estimate, float, stats.Estimate]]] = {}
    for d in (dimensions := sorted(set(dimensions))):
        sweep = {"objective.spectrum": list(spectra(d).values())}
        pairs = zip(
            falls(f"alpha ray {d}", js.AlphaRay(), d, sweep),
            falls(f"oracle {d}", js.RayOracle(), d, sweep),
            strict=True,
        )
        for (name, h), (ray, oracle) in zip(spectra(d).items(), pairs, strict=True):
            case, exact, d_eff = f"d = {d}, {name}", (h @ h) ** 2 / (2 * h @ h**2), theory.effective_dimension(h, h)
            series.setdefault(name, []).append((stats.mean(ray / exact), 1 / (2 * d_eff), stats.mean(oracle / exact)))
            study.check(
                "The best α-ray makes 1/(2 d_eff) of line search's progress", case, *series[name][-1][:2], within=0.05
            )
            study.show(
                "The ray oracle's progress, beside the α-ray's prediction", case, series[name][-1][2], 1 / (2 * d_eff)
            )
    for name, rows in series.items():
        plots.intervals(
            dimensions, [row[0] for row in rows], predicted=[row[1] for row in rows], label=name, ax=progress
        )
    flat = {d: row for d, row in zip(dimensions, series[f"rank {RANK}"], strict=True) if d >= RANK}
    for column, name in ((0, "α-ray"), (2, "ray oracle")):
        implied = [
            stats.Estimate(0.5 / e.value, 0.5 / e.high, 0.5 / e.low) for e in (row[column] for row in flat.values())
        ]
        predicted = None if column else [d * (RANK + 2) / (d + 2) for d in flat]
        for d, estimate, value in zip(flat, implied, predicted or [], strict=False):
            study.check(
                "Flat coordinates are free: d_eff = d(r+2)/(d+2)", f"r = {RANK}, d = {d}", estimate, value, within=0.05
            )
        if flat:
            plots.intervals(list(flat), implied, predicted=predicted, label=name, ax=plateau)
    plateau.axhline(RANK + 2, color="black", linewidth=0.7)
    plots.log_axes(progress, dimensions).set(
        xlabel="d", ylabel="progress", title="α-ray (markers) and 1/(2 d_eff) (lines)"
    )
    plots.log_axes(plateau, list(flat)).set(
        yscale="linear", xlabel="d", ylabel="1/(2·progress)", title=f"Rank {RANK}: the plateau at r + 2"
    )

    d = dimensions[len(dimensions) // 2]
    h = spectra(d)["λ = 1/i"]
    alphas = theory.best_alpha(h, h) * np.linspace(0.25, 2.25, 9)
    changes = -falls("parabola", js.AlphaRay(1.0), d, {"objective.spectrum": [h], "method.inner.alpha": alphas})[0]
    expected, claim = theory.alpha_ray_change(alphas, h, h), "One move's mean change is the predicted parabola in α"
    measured, margin = [stats.mean(row) for row in changes], -0.1 * expected.min()
    for alpha, estimate, value in zip(alphas, measured, expected, strict=True):
        study.check(claim, f"d = {d}, α = {alpha:.3g}", estimate, value, low=value - margin, high=value + margin)
    linear, square = np.linalg.lstsq(np.c_[alphas, alphas**2], changes)[0]
    study.check(claim, "the best α", stats.ratio(-linear, 2 * square), theory.best_alpha(h, h), within=0.05)
    plots.intervals(alphas, measured, predicted=expected, ax=parabola).set(
        xlabel="α", ylabel="E ΔL", title=f"d = {d}, λ = 1/i"
    )

    chosen, moves = {name: spectra(d)[name] for name in ("λ = 1/i", "condition 100")}, 40 * d
    d_eff = js.Trace(lambda step: theory.effective_dimension_at(step.objective, step.theta), whole_step=True)
    record = {"score": js.Mean(score, whole_step=True), "d_eff": d_eff}
    options = {
        "runs": 2 * runs,
        "steps": moves,
        "sweep": {"objective.spectrum": list(chosen.values())},
        "record": record,
    }
    result = study.simulate("trajectories", js.AlphaRay(), js.Quadratic(h), np.ones(d), **options)
    for i, name in enumerate(chosen):
        point, case = result.isel({"objective.spectrum": i}), f"d = {d}, {name}, {moves:,} moves"
        study.check(
            "The law holds along whole trajectories (progress over prediction)",
            case,
            stats.mean(point["score"]),
            1,
            within=0.05,
        )
        plots.paths(point, "d_eff", samples=0, label=name, ax=along).set(title=f"d_eff along trajectories, d = {d}")
