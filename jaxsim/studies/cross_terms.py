"""The cross-covariances that the proof leaves open, and zig-zag of higher order.

The update at θ* is split into ν = −ξ·Γ(θ*)/ε and the rest. Simulations hold the iterate at θ* and measure
N·Cov of the two means. By default the objectives are aθ²/2 + c·sin kθ + b, summed over the coordinates.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import Array
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _released, _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import along, joined, signed
from jaxsim.studies._options import distinct, option

FAMILY = [(1, 2.0, 0.2, 2.0, 3.0), (1, 1.0, 0.1, 3.0, -2.0), (3, 2.0, 0.2, 2.0, 3.0)]
"""The dimension d, and the parameters a, c, k and b of `family`."""
MEANS = {
    "direction": js.Mean(lambda step: step.diagnostics["direction"], whole_step=True),
    "gradient": js.Mean(lambda step: step.diagnostics["gradient"], whole_step=True),
}


def family(theta: Array, a: float, c: float, k: float, b: float) -> Array:
    return jnp.sum(a * theta**2 / 2 + c * jnp.sin(k * theta)) + b


def run(
    study: Study,
    objective: Function = _spsa.objective_option(None),
    start: list[float] = _spsa.start_option(None),
    runs: int = option(4_096, "Runs for each case.", full=20_000),
    steps: int = option(4_000, "Steps in a run.", full=50_000),
    eps: list[float] = option((0.02, 0.08), "Two or more gains ε•.", full=(0.01, 0.02, 0.04, 0.08)),
) -> None:
    eps = distinct("eps", eps)
    if len(eps) < 2:
        raise ValueError("eps needs at least two gains, for the slopes.")
    problems: dict[str, Any] = {"your objective": (objective, start)}
    if objective is None:
        problems = {
            f"d={d} a={a:g} c={c:g} k={k:g} b={b:g}": (js.Objective(family, a=a, c=c, k=k, b=b), np.zeros(d))
            for d, a, c, k, b in FAMILY
        }
    left, right = study.axes(2)
    for name, problem in problems.items():
        iid = _measure(study, f"i.i.d. {name}", _spsa.EXPLORATIONS["i.i.d."], problem, eps)
        zigzag = _measure(study, f"zig-zag {name}", _spsa.EXPLORATIONS["zig-zag"], problem, eps)
        _check_cross_terms(study, name, iid, zigzag)
        _draw_cross_terms(iid, f"i.i.d., {name}", left)
    _draw_cross_terms(zigzag, f"zig-zag, {name}", left)  # All of zig-zag's lie at 0, so the last stands for them.

    first = next(iter(problems.values()))
    orders = {k: _measure(study, f"order {k}", js.ZigZag(js.Uniform(), k), first, eps) for k in (1, 2, 3)}
    _check_orders(study, joined("order", orders), right)
    plots.log_axes(left, eps).set(yscale="linear", xlabel="ε•", ylabel="summed cross-covariance", title="Cross terms")
    plots.log_axes(right, eps).set(xlabel="ε•", ylabel="Σ", title="Zig-zag of higher order")


def _measure(study: Study, label: str, exploration: js.Exploration, problem: Any, eps: list[float]) -> xr.Dataset:
    """By gain: each run's sample of the summed cross-covariance and of the rest's variance, and their exact values."""
    objective, start = problem
    limits = {e: theory.analyze(_spsa.method(exploration, e), objective, start) for e in eps}
    roots = np.array([limit.theta for limit in limits.values()])
    errors = np.array([limit.theta_error for limit in limits.values()])
    roots = _released.as_saved(study, label, "theta0", roots, errors)

    motionless = _spsa.method(exploration, eps[0], optax.set_to_zero())
    sweep = {("method.gain.eps", "theta0"): list(zip(eps, roots, strict=True))}
    result = _spsa.simulate(study, label, motionless, objective=objective, theta0=start, sweep=sweep, record=MEANS)
    nu = -signed(result, "direction") * along("eps", {e: limit.value / limit.gain for e, limit in limits.items()})
    rest = -signed(result, "gradient") - nu
    # Both have mean zero, so a product's mean is a covariance.
    return xr.Dataset(
        {
            "cross": 2 * result.steps * (nu * rest).sum("coord", skipna=False),
            "rest": result.steps * (rest**2).sum("coord", skipna=False),
            "exact_cross": ("eps", [limit.cross.trace() for limit in limits.values()]),
            "exact_sigma": ("eps", [limit.variance for limit in limits.values()]),
        }
    )


def _check_cross_terms(study: Study, name: str, iid: xr.Dataset, zigzag: xr.Dataset) -> None:
    case = f"{name}, ε• = {{eps:g}}"
    claim = "For i.i.d. the cross terms are O(1), as computed"
    study.check(claim, case, stats.mean(iid["cross"]), iid["exact_cross"], within=0.15)
    study.check(claim, f"{name}, log-log slope", stats.loglog_slope("eps", iid["cross"]), 0, low=-0.2)

    claim = "For zig-zag the cross terms vanish"
    margin = 0.02 * abs(iid["exact_cross"]).max()
    study.check(claim, case, stats.mean(zigzag["cross"]), zigzag["exact_cross"], low=-margin, high=margin)


def _draw_cross_terms(found: xr.Dataset, label: str, ax: Axes) -> None:
    plots.intervals("eps", stats.mean(found["cross"]), predicted=found["exact_cross"], label=label, ax=ax)


def _check_orders(study: Study, found: xr.Dataset, ax: Axes) -> None:
    claim = "Zig-zag of order k has Σ = O(ε•^2k) (the log-log slope)"
    power = 2 * found["order"]
    study.check(claim, "k = {order}", stats.loglog_slope("eps", found["rest"]), power, low=power - 0.2)

    claim = "Zig-zag of every order has the computed Σ"
    measured = stats.mean(found["rest"])
    study.check(claim, "k = {order}, ε• = {eps:g}", measured, found["exact_sigma"], within=0.15)
    plots.intervals("eps", measured, predicted=found["exact_sigma"], ax=ax)
