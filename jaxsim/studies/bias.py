"""How far θ* lies from the optimum, against the gain ε•.

θ* is measured as the mean of the Polyak–Ruppert averages, along the direction of the exact bias. 1SPSA and 2SPSA
share their mean field, so the i.i.d. case is simulated with 2SPSA: 1SPSA's own wandering would hide so small a bias.
"""

import numpy as np

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option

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
        study.check("The bias is O(ε•²): its log-log slope, by integration", f"{name}, ε• ≤ 0.02", slope, 2, low=1.95)
        method = _spsa.method(exploration, eps[0], theory.power_law(limits[-1], after, relaxations=12), kind)
        options = {"sweep": {"method.gain.eps": eps}, "record": {"average": js.Mean(after=after)}}
        result = study.simulate(name, method, objective, start, runs=runs, steps=steps, **options)
        measured = []
        for e, average, limit, size, error in zip(
            eps, result["average"], limits[2:], exact[2:], errors[2:], strict=True
        ):
            claim, case, offsets = "Runs settle at the exact θ*", f"{name}, ε• = {e:g}", average.values - limit.optimum
            if size > error:
                measured.append(stats.mean(offsets @ limit.bias / size))
                study.check(claim, case, measured[-1], size, within=0.1)
            else:  # The objective is symmetric about its optimum.
                measured.append(stats.mean(offsets[:, 0]))
                study.check(claim, case, measured[-1], 0, low=-0.01 * e**2, high=0.01 * e**2)
        plots.intervals(eps, measured, predicted=exact[2:], label=name, ax=ax)
    ax.set(xlabel="ε•", ylabel="‖θ* − θ_opt‖", title="Measured (markers) and exact (lines)")
    if min(estimate.value for estimate in measured) > 0:
        plots.log_axes(ax, eps)
