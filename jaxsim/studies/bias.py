"""How far θ* lies from the optimum, against the gain ε•.

θ* is measured as the mean of the Polyak–Ruppert averages, along the direction of the exact bias. 1SPSA and 2SPSA
share their mean field, so the i.i.d. case is simulated with 2SPSA: 1SPSA's own wandering would hide so small a bias.
A finite step size shifts the mean in proportion, so each run is repeated at twice the size and extrapolated to zero.
The interval is widened by that correction. If it is then too wide for a verdict, take more steps.
"""

import numpy as np

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option, signed

SMALL_GAINS = [0.005, 0.02]


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(256, "Runs for each case.", full=1_024),
    steps: int = option(1_000_000, "Steps in a run.", full=5_000_000),
    eps: list[float] = option((0.1, 0.14, 0.2), "The gains ε• to simulate.", full=(0.05, 0.07, 0.1, 0.14, 0.2)),
) -> None:
    eps, after, (ax,) = _spsa.distinct("eps", eps), _spsa.burn_in(steps), study.axes(1)
    for (name, exploration), kind in zip(_spsa.EXPLORATIONS.items(), (js.SPSA2, js.SPSA1), strict=True):
        limits = [theory.analyze(_spsa.method(exploration, e), objective, start) for e in SMALL_GAINS + eps]
        exact = [float(np.linalg.norm(limit.bias)) for limit in limits]
        errors = [np.linalg.norm(limit.theta_error) + 1e-14 * (1 + np.linalg.norm(limit.theta)) for limit in limits]
        slope = _spsa.exact_slope(SMALL_GAINS, exact[:2], errors[:2])
        if exact[1] <= errors[1]:
            study.notes.append(f"{name}: the exact bias is zero to rounding, so it has no slope.")
        study.check("The bias is O(ε•²): its log-log slope, by integration", f"{name}, ε• ≤ 0.02", slope, 2, low=1.95)
        method = _spsa.method(exploration, eps[0], theory.power_law(limits[-1], after, relaxations=12), kind)
        averages, measured = _at_two_step_sizes(study, name, method, eps), []
        for e, average, limit, size, error in zip(eps, averages, limits[2:], exact[2:], errors[2:], strict=True):
            claim, case, offsets = "Runs settle at the exact θ*", f"{name}, ε• = {e:g}", average - limit.optimum
            if size > error:
                measured.append(_extrapolated(*offsets @ limit.bias / size))
                study.check(claim, case, measured[-1], size, within=0.1)
            else:  # The objective is symmetric about its optimum.
                measured.append(_extrapolated(*offsets[..., 0]))
                study.check(claim, case, measured[-1], 0, low=-0.01 * e**2, high=0.01 * e**2)
        plots.intervals(eps, measured, predicted=exact[2:], label=name, ax=ax)
    ax.set(xlabel="ε•", ylabel="‖θ* − θ_opt‖", title="Measured (markers) and exact (lines)")
    if min(estimate.value for estimate in measured) > 0:
        plots.log_axes(ax, eps)


def _at_two_step_sizes(study: Study, label: str, method: js.SPSA1, eps: list[float]) -> np.ndarray:
    """The Polyak–Ruppert averages by ε•, step size (single, then double) and run."""
    objective, start, runs, steps = (study.settings[name] for name in ("objective", "start", "runs", "steps"))
    law = method.step_size
    doubled = js.PowerLaw(2 * law.scale, law.power, cap=2 * law.cap)
    sweep = {"method.gain.eps": eps} | _spsa.step_size_sweep([law, doubled])
    record = {"average": js.Mean(after=_spsa.burn_in(steps))}
    result = study.simulate(label, method, objective, start, runs=runs, steps=steps, sweep=sweep, record=record)
    return signed(result, "average").values


def _extrapolated(single: np.ndarray, double: np.ndarray) -> stats.Estimate:
    (value, low, high), correction = stats.mean(2 * single - double), abs(np.mean(single - double))
    return stats.Estimate(value, low - correction, high + correction)
