"""The cross-covariances that the proof leaves open, and zig-zag of higher order.

The update at θ* is split into ν = −ξ·Γ(θ*)/ε and the rest. Simulations hold the iterate at θ* and measure
N·Cov of the two means. By default the objectives are aθ²/2 + c·sin kθ + b, summed over the coordinates.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option, signed

FAMILY = [(1, 2.0, 0.2, 2.0, 3.0), (1, 1.0, 0.1, 3.0, -2.0), (3, 2.0, 0.2, 2.0, 3.0)]
"""d, a, c, k, b"""


def family(theta: Array, a: float, c: float, k: float, b: float) -> Array:
    return jnp.sum(a * theta**2 / 2 + c * jnp.sin(k * theta)) + b


def _held(study: Study, label: str, exploration: Any, problem: Any, eps: list[float], runs: int, steps: int) -> Any:
    """For each gain the theory, and √N times each run's mean of ν and of the rest."""
    objective, start = problem
    limits = [theory.analyze(_spsa.method(exploration, e), objective, start) for e in eps]
    sweep = {("method.gain.eps", "theta0"): [(e, limit.theta) for e, limit in zip(eps, limits, strict=True)]}
    names = ("direction", "gradient")
    record = {name: js.Mean(lambda step, name=name: step.diagnostics[name], whole_step=True) for name in names}  # type: ignore[misc]
    method = _spsa.method(exploration, eps[0], optax.set_to_zero())
    result = study.simulate(label, method, objective, start, runs=runs, steps=steps, sweep=sweep, record=record)
    direction, gradient = (signed(result, name).values for name in names)
    nu = -direction * np.array([limit.value / limit.gain for limit in limits])[:, None, None]
    return limits, np.sqrt(steps) * nu, np.sqrt(steps) * (-gradient - nu)


def run(
    study: Study,
    objective: Function = _spsa.objective_option(None),
    start: list[float] = _spsa.start_option(None),
    runs: int = option(4_096, "Runs for each case.", full=20_000),
    steps: int = option(4_000, "Steps in a run.", full=50_000),
    eps: list[float] = option((0.02, 0.08), "Two or more gains ε•.", full=(0.01, 0.02, 0.04, 0.08)),
) -> None:
    if len(eps := _spsa.distinct("eps", eps)) < 2:
        raise ValueError("eps needs at least two gains, for the slopes.")
    problems: dict[str, Any] = {"your objective": (objective, start)}
    if objective is None:
        problems = {
            f"d={d} a={a:g} c={c:g} k={k:g} b={b:g}": (js.Objective(family, a=a, c=c, k=k, b=b), np.zeros(d))
            for d, a, c, k, b in FAMILY
        }
    left, right = study.axes(2)
    for name, problem in problems.items():
        for kind, exploration in _spsa.EXPLORATIONS.items():
            limits, nu, rest = _held(study, f"{kind} {name}", exploration, problem, eps, runs, steps)
            products = 2 * np.sum(nu * rest, axis=-1)  # Both have mean zero.
            measured, exact = [stats.mean(row) for row in products], [limit.cross.trace() for limit in limits]
            if kind == "i.i.d.":
                claim, margin = "For i.i.d. the cross terms are O(1), as computed", 0.02 * np.abs(exact).max()
                for e, estimate, predicted in zip(eps, measured, exact, strict=True):
                    study.check(claim, f"{name}, ε• = {e:g}", estimate, predicted, within=0.15)
                study.check(claim, f"{name}, log-log slope", stats.loglog_slope(eps, products.T), 0, low=-0.2)
                plots.intervals(eps, measured, predicted=exact, label=f"i.i.d., {name}", ax=left)
                continue
            for e, estimate, predicted in zip(eps, measured, exact, strict=True):
                study.check(
                    "For zig-zag the cross terms vanish",
                    f"{name}, ε• = {e:g}",
                    estimate,
                    predicted,
                    low=-margin,
                    high=margin,
                )
    plots.intervals(eps, measured, predicted=exact, label=f"zig-zag, {name}", ax=left)
    for order in (1, 2, 3):
        exploration, problem = js.ZigZag(js.Uniform(), order), next(iter(problems.values()))
        limits, _, rest = _held(study, f"order {order}", exploration, problem, eps, runs, steps)
        squares, exact = np.sum(rest**2, axis=-1), [limit.covariance.trace() for limit in limits]
        measured, slope = [stats.mean(row) for row in squares], stats.loglog_slope(eps, squares.T)
        study.check(
            "Zig-zag of order k has Σ = O(ε•^2k) (the log-log slope)",
            f"k = {order}",
            slope,
            2 * order,
            low=2 * order - 0.2,
        )
        for e, estimate, predicted in zip(eps, measured, exact, strict=True):
            study.check(
                "Zig-zag of every order has the computed Σ",
                f"k = {order}, ε• = {e:g}",
                estimate,
                predicted,
                within=0.15,
            )
        plots.intervals(eps, measured, predicted=exact, label=f"order {order}", ax=right)
    plots.log_axes(left, eps).set(yscale="linear", xlabel="ε•", ylabel="summed cross-covariance", title="Cross terms")
    plots.log_axes(right, eps).set(xlabel="ε•", ylabel="Σ", title="Zig-zag of higher order")
