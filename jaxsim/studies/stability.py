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
from jaxsim.studies import _released, _spsa
from jaxsim.studies._findings import SPSA_PAPER
from jaxsim.studies._frame import Study
from jaxsim.studies._options import option
from jaxsim.theory import finite
from jaxsim.theory.field import Field

SIZES = 10.0 ** np.array([0, 1, 2, 4, 6, 10])
"""The multiples of the start."""
CASE = ", start × {theta0:g}"
STEP_SIZE = js.PowerLaw(1.0, 0.6, cap=0.5)
CONVERGED_DEVIATIONS = 5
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
    if floor is None:
        lowest = theory.analyze(js.SPSA2(STEP_SIZE, eps / 100, js.Uniform()), objective, start).value
        floor = _released.as_saved(study, "objective", "method.gain.floor", lowest - 1e-6 * (1 + abs(lowest)))
    oblivious = {f"ε = {eps:g}": eps, "ε = n^−0.3": js.PowerLaw(1.0, 0.3)}
    state_dependent = {"distance": js.DistanceGain(eps), "objective": js.ObjectiveGain(eps, floor)}
    sweep = {"theta0": {size: size * np.array(start) for size in SIZES}}
    record = {"size": js.Trace(lambda theta: jnp.max(jnp.abs(theta)))}

    left, right = study.axes(2)
    for name, gain in (oblivious | state_dependent).items():
        method = js.SPSA1(STEP_SIZE, gain, js.Uniform())
        result = _spsa.simulate(study, name, method, sweep=sweep, record=record)
        overflows = stats.proportion(result["diverged"])
        if name in oblivious:
            claim = "An oblivious gain can overflow (the share of runs)"
            study.check(claim, name + CASE, overflows, low=0.001, source=SPSA_PAPER)
        else:
            _check_convergence(study, name, method, result)
        plots.intervals("theta0", overflows, label=name, ax=left)
        plots.paths(result.sel(theta0=10), "size", label=name, ax=right)
    _check_quartic(study, state_dependent["distance"], runs, steps)
    left.set(xscale="log", xlabel="multiple of the start", ylabel="share that overflows", title="Overflow")
    right.set(ylim=(1e-12, 1e24), yscale="log", ylabel="largest |θ|", title="Paths from 10 × the start")


def _check_convergence(study: Study, name: str, method: js.SPSA1, result: xr.Dataset) -> None:
    objective, start, steps, eps = (study.settings[key] for key in ("objective", "start", "steps", "eps"))
    limit = theory.analyze(method, objective, start)
    slowest_rate = -limit.eigenvalues.real.max()
    iterate_variance = float(STEP_SIZE.at(steps)) * limit.variance / slowest_rate / 2
    radius = max(eps, CONVERGED_DEVIATIONS * np.sqrt(iterate_variance))

    claim = "A state-dependent gain converges from every start (the share of runs)"
    converged = stats.proportion(_spsa.square_error(result["theta"], limit.theta) < radius**2)
    forecast = _share_arrived(study, method, radius)
    study.check(claim, name + CASE, converged, 1, low=0.99, forecast=forecast, source=SPSA_PAPER)
    # More steps would not bring back a run that overflowed, so nothing excuses that.
    stayed_finite = stats.proportion(~result["diverged"].any("theta0"))
    study.check(claim, f"{name}, stays finite from all starts", stayed_finite, 1, low=0.99, source=SPSA_PAPER)


def _share_arrived(study: Study, method: js.SPSA1, radius: float) -> stats.Estimate:
    """By start, the forecast of the share of runs that have come within this radius.

    On its way in, a run's log ‖θ‖ is a sum of many independent terms, so it is about normal.
    """
    objective, start, steps = (study.settings[key] for key in ("objective", "start", "steps"))
    with jax.enable_x64(True):
        field = Field(method, objective, start, None)
        change, deviation = finite.contraction(field, SIZES[-1] * field.start, STEP_SIZE, steps)
    needed_change = np.log(radius / (SIZES * np.linalg.norm(start)))
    spare = (needed_change - change) / deviation
    return stats.Estimate(special.ndtr(spare), low=special.ndtr(spare - DEVIATIONS_OF_LEEWAY), high=1)


def _check_quartic(study: Study, gain: js.Gain, runs: int, steps: int) -> None:
    method = js.SPSA1(STEP_SIZE, gain, js.Uniform())
    result = study.simulate("quartic", method, lambda theta: theta**4, 10.0, runs=runs, steps=steps)
    overflows = stats.proportion(result["diverged"])
    study.check("The distance gain also tames θ⁴ (the share that overflows)", "start 10", overflows, high=0.01)
