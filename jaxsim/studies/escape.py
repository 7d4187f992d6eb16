"""How often each gain takes zig-zag 1SPSA from a poor basin to the best one.

No theory predicts this. Each run's end is polished by gradient descent, and the best basin is the lowest that any
run found. A diverged run counts as a miss. The default is a Rastrigin function in two dimensions, with its best basin
first at the distance gain's centre and then away from it.

A state-dependent gain is wider than ε• in the poor basin, and width alone helps a run to leave. So each is judged,
at each ε•, against its control: a constant gain that is as wide as it is at the bottom of that basin.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from matplotlib.axes import Axes

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _released, _spsa
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import joined

_POLISH = 2_000
LEAST_LEAD = 0.01


def rastrigin(theta: Array, centre: float) -> Array:
    return jnp.sum((theta - centre) ** 2 + 2 * (1 - jnp.cos(2 * jnp.pi * (theta - centre))))


def run(
    study: Study,
    objective: Function = _spsa.objective_option(None),
    start: list[float] = _spsa.start_option(None),
    runs: int = option(1_000, "Runs for each case.", full=10_000),
    steps: int = option(20_000, "Steps in a run.", full=100_000),
    eps: list[float] = option((0.1, 0.2, 0.4, 0.8), "The gains ε•."),
    floor: float = option(0.0, "A lower bound on the objective, for the objective gain."),
    scale: float = option(0.3, "The step size is scale·n^−0.6, capped at its value at step 100."),
) -> None:
    eps, problems = _spsa.distinct("eps", eps), {"your objective": (objective, start)}
    if objective is None:
        problems = {
            "best at the centre": (js.Objective(rastrigin, centre=0.0), [3.0, 3.0]),
            "best away from it": (js.Objective(rastrigin, centre=3.0), [0.0, 0.0]),
        }
    step_size = js.PowerLaw(scale, 0.6, cap=scale * 100**-0.6)
    for ax, (title, (loss, first)) in zip(study.axes(len(problems)), problems.items(), strict=True):
        problem = _Problem(study, title, loss, first, step_size)
        gains: dict[str, tuple[Any, dict[str, Any]]] = {"constant": (eps[0], {"method.gain": eps})}
        for name, gain in {"distance": js.DistanceGain(eps[0]), "objective": js.ObjectiveGain(eps[0], floor)}.items():
            widening = problem.width(gain) / eps[0]
            gains[name] = (gain, {"method.gain.eps": eps})
            gains[f"{name} control"] = (eps[0], {"method.gain": {e: e * widening for e in eps}})
        _released.note_unread(
            study, [f"{title}, wide", f"{title}, wide, polished"], "Each gain now has its own control."
        )
        depths = joined("gain", {name: problem.depths(name, *gain) for name, gain in gains.items()})
        _report(study, title, problem.reached_best(depths), ax)


class _Problem:
    def __init__(self, study: Study, title: str, loss: Function, start: list[float], step_size: js.PowerLaw) -> None:
        self.study, self.title, self.loss, self.start, self.step_size = study, title, loss, start, step_size
        self.first_basin = theory.analyze(js.SPSA2(step_size, 1e-3, js.Uniform()), loss, start)

    def width(self, gain: js.Gain) -> float:
        """The gain's ε at the bottom of the first basin, to three digits, so that rounding cannot change a sweep."""
        bottom = self.first_basin
        return float(f"{gain.radius(jnp.asarray(bottom.theta), jnp.asarray(bottom.value), jnp.asarray(1)):.3g}")

    def depths(self, name: str, gain: Any, sweep: dict[str, Any]) -> xr.DataArray:
        """By ε• and run, the bottom of the basin that the run ends in, or +inf if it diverged."""
        label, method = f"{self.title}, {name}", js.SPSA1(self.step_size, gain, js.ZigZag(js.Uniform()))
        result = _spsa.simulate(self.study, label, method, objective=self.loss, theta0=self.start, sweep=sweep)
        diverged = result["diverged"].rename({result["diverged"].dims[0]: "eps"})
        ends = result["theta"].where(~result["diverged"], 0).values.reshape(diverged.size, -1)
        polish = js.GradientDescent(0.25 / np.abs(self.first_basin.hessian).sum(1).max())
        options = {"runs": len(ends), "steps": _POLISH, "record": {"depth": js.Trace(self.loss, at=_POLISH)}}
        polished = self.study.simulate(f"{label}, polished", polish, self.loss, js.PerRun(ends), **options)
        return xr.where(diverged, np.inf, polished["depth"].values.reshape(diverged.shape))

    def reached_best(self, depths: xr.DataArray) -> xr.DataArray:
        first = self.first_basin.value
        best = min(first, float(depths.min()))
        if best > first - 1e-6 * (1 + abs(best)):
            raise ValueError(
                f"No run found a better basin than the start's ({self.title}). "
                "Start in a poor one, or raise scale or eps."
            )
        return depths <= best + 1e-3 * (first - best)


def _report(study: Study, title: str, reached: xr.DataArray, ax: Axes) -> None:
    shares = stats.proportion(reached)
    study.show("The share of runs that end in the best basin", title + ", {gain}, ε• = {eps:g}", shares)
    for name in ("distance", "objective"):
        claim = f"The {name} gain reaches the best basin more often than its control"
        claim += f" in {study.settings['steps']:,} steps (the lead)"
        lead = stats.difference(reached, between=(name, f"{name} control"))
        study.check(claim, title + ", ε• = {eps:g}", lead, low=LEAST_LEAD)
    plots.log_axes(plots.intervals("eps", shares, ax=ax), reached["eps"])
    ax.set(yscale="linear", ylim=(0, 1.04), xlabel="ε•", ylabel="share in the best basin", title=title.capitalize())
