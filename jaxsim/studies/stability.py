"""Which gains keep 1SPSA from overflowing, from starts of 1 to 10¹⁰.

Exploration is i.i.d. uniform and the step size is min(0.5, n^−0.6). A run has converged if it ends within ε•, or
five of the iterate's predicted standard deviations, of θ*. θ⁴ has no Lipschitz gradient, so the theorem omits it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from scipy import special

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study, option
from jaxsim.theory import finite
from jaxsim.theory.field import Field

SIZES = 10.0 ** np.array([0, 1, 2, 4, 6, 10])
STEP_SIZE = js.PowerLaw(1.0, 0.6, cap=0.5)
DEVIATIONS_OF_LEEWAY = 2
"""How far off, in its own standard deviations, the forecast of a run's final log ‖θ‖ may be."""


def square(theta: Array) -> Array:
    return jnp.sum(theta**2)


def run(
    study: Study,
    objective: Function = _spsa.objective_option(square),
    start: list[float] = _spsa.start_option((1.0,)),
    runs: int = option(1_000, "Runs for each case.", full=10_000),
    steps: int = option(20_000, "Steps in a run.", full=100_000),
    eps: float = option(0.1, "The gain ε•."),
    floor: float = option(None, "The objective gain's floor. By default, just below the minimum near the start."),
) -> None:
    if not np.any(start):
        raise ValueError("The start is multiplied by 1 to 10¹⁰, so it must not be zero.")
    lowest = theory.analyze(js.SPSA2(STEP_SIZE, eps / 100, js.Uniform()), objective, start).value
    oblivious = {f"ε = {eps:g}": eps, "ε = n^−0.3": js.PowerLaw(1.0, 0.3)}
    floor = lowest - 1e-6 * (1 + abs(lowest)) if floor is None else floor
    gains = oblivious | {"distance": js.DistanceGain(eps), "objective": js.ObjectiveGain(eps, floor)}
    sweep = {"theta0": {size: size * np.array(start) for size in SIZES}}
    record = {"size": js.Trace(lambda theta: jnp.max(jnp.abs(theta)))}
    left, right = study.axes(2)
    for name, gain in gains.items():
        method = js.SPSA1(STEP_SIZE, gain, js.Uniform())
        result = _spsa.simulate(study, name, method, sweep=sweep, record=record)
        overflows, case = stats.proportion(result["diverged"]), name + ", start × {theta0:g}"
        if name in oblivious:
            study.check(
                "An oblivious gain can overflow (the share of runs)", case, overflows, low=0.001, source=SPSA_PAPER
            )
        else:
            _check_convergence(study, name, method, result)
        plots.intervals("theta0", overflows, label=name, ax=left)
        plots.paths(result.sel(theta0=10), "size", label=name, ax=right)
    method = js.SPSA1(STEP_SIZE, gains["distance"], js.Uniform())
    quartic = study.simulate("quartic", method, lambda theta: theta**4, 10.0, runs=runs, steps=steps)
    share = stats.proportion(quartic["diverged"])
    study.check("The distance gain also tames θ⁴ (the share that overflows)", "start 10", share, high=0.01)
    left.set(xscale="log", xlabel="multiple of the start", ylabel="share that overflows", title="Overflow")
    right.set(ylim=(1e-12, 1e24), yscale="log", ylabel="largest |θ|", title="Paths from 10 × the start")


def _check_convergence(study: Study, name: str, method: js.SPSA1, result: xr.Dataset) -> None:
    objective, start, steps, eps = (study.settings[key] for key in ("objective", "start", "steps", "eps"))
    limit = theory.analyze(method, objective, start)
    slowest_rate = -limit.eigenvalues.real.max()
    variance = float(STEP_SIZE.at(steps)) * limit.covariance.trace() / slowest_rate / 2
    radius = max(eps, 5 * np.sqrt(variance))
    converged = stats.proportion(_spsa.square_error(result["theta"], limit.theta) < radius**2)

    # A run may still be on its way in. Its log ‖θ‖ is a sum of many independent terms, so it is about normal.
    with jax.enable_x64(True):
        field = Field(method, objective, start, None)
        change, deviation = finite.contraction(field, SIZES[-1] * field.start, STEP_SIZE, steps)
    spare = (np.log(radius / (SIZES * np.linalg.norm(start))) - change) / deviation
    forecast = stats.Estimate(special.ndtr(spare), special.ndtr(spare - DEVIATIONS_OF_LEEWAY), 1)

    claim, case = "A state-dependent gain converges from every start (the share of runs)", name + ", start × {theta0:g}"
    study.check(claim, case, converged, 1, low=0.99, forecast=forecast, source=SPSA_PAPER)
    # More steps would not bring back a run that overflowed, so nothing excuses that.
    finite_share = stats.proportion(~result["diverged"].any("theta0"))
    study.check(claim, f"{name}, stays finite from all starts", finite_share, 1, low=0.99, source=SPSA_PAPER)
