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
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined
from jaxsim.studies._options import distinct, option

LEAST_LEAD = 0.01
_POLISHING_STEPS = 2_000
_TINY_GAIN = 1e-3
"""With it, θ* is the bottom of a basin."""
_LEAST_IMPROVEMENT = 1e-6
"""A basin must be better than the first by this share of its value, or it may be the same one."""
_SAME_DEPTH = 1e-3
"""A run has reached the best basin if it is within this share of the way down from the first."""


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
    eps = distinct("eps", eps)
    landscapes: dict[str, Any] = {"your objective": (objective, start)}
    if objective is None:
        landscapes = {
            "best at the centre": (js.Objective(rastrigin, centre=0.0), [3.0, 3.0]),
            "best away from it": (js.Objective(rastrigin, centre=3.0), [0.0, 0.0]),
        }
    step_size = js.PowerLaw(scale, 0.6, cap=scale * 100**-0.6)
    for ax, (title, (loss, theta0)) in zip(study.axes(len(landscapes)), landscapes.items(), strict=True):
        retired = [f"{title}, wide", f"{title}, wide, polished"]
        _released.note_unread(study, retired, "Each gain now has its own control.")
        problem = _Problem(study, title, loss, theta0, step_size)
        depths = problem.depths_by_gain(eps, floor)
        _report(study, title, problem.reached_best(depths), ax)


class _Problem:
    """One objective and start. A run's depth is the value at the bottom of the basin that it ends in."""

    def __init__(self, study: Study, title: str, loss: Function, start: list[float], step_size: js.PowerLaw) -> None:
        self.study = study
        self.title = title
        self.loss = loss
        self.start = start
        self.step_size = step_size
        self.first_basin = theory.analyze(js.SPSA2(step_size, _TINY_GAIN, js.Uniform()), loss, start)

    def depths_by_gain(self, eps: list[float], floor: float) -> xr.DataArray:
        """For a constant gain, both state-dependent ones, and the control of each."""
        depths = {"constant": self._depths("constant", eps[0], {"method.gain": eps})}
        for name, gain in {"distance": js.DistanceGain(eps[0]), "objective": js.ObjectiveGain(eps[0], floor)}.items():
            depths[name] = self._depths(name, gain, {"method.gain.eps": eps})
            widening = self._width(gain) / eps[0]
            widened = {e: e * widening for e in eps}
            depths[f"{name} control"] = self._depths(f"{name} control", eps[0], {"method.gain": widened})
        return joined("gain", depths)

    def _width(self, gain: js.Gain) -> float:
        """The gain's ε at the bottom of the first basin, to three digits, so that rounding cannot change a sweep."""
        bottom = self.first_basin
        width = gain.radius(jnp.asarray(bottom.theta), jnp.asarray(bottom.value), jnp.asarray(1))
        return float(f"{width:.3g}")

    def _depths(self, name: str, gain: Any, sweep: dict[str, Any]) -> xr.DataArray:
        """By ε• and run. A run that diverged has +inf."""
        label = f"{self.title}, {name}"
        method = js.SPSA1(self.step_size, gain, js.ZigZag(js.Uniform()))
        result = _spsa.simulate(self.study, label, method, objective=self.loss, theta0=self.start, sweep=sweep)
        result = result.rename({result["diverged"].dims[0]: "eps"})
        diverged = result["diverged"]
        ends = result["theta"].where(~diverged, 0).values.reshape(diverged.size, -1)
        depths = self._polished(f"{label}, polished", ends)
        return xr.where(diverged, np.inf, depths.reshape(diverged.shape))

    def _polished(self, label: str, starts: np.ndarray) -> np.ndarray:
        """The value at which gradient descent ends, from each of these rows."""
        greatest_curvature = np.abs(self.first_basin.hessian).sum(axis=1).max()  # Gershgorin's bound.
        rate = _released.as_saved(self.study, label, "method.optimizer", 0.25 / greatest_curvature)
        record = {"depth": js.Trace(self.loss, at=_POLISHING_STEPS)}
        options = {"runs": len(starts), "steps": _POLISHING_STEPS, "record": record}
        result = self.study.simulate(label, js.GradientDescent(rate), self.loss, js.PerRun(starts), **options)
        return result["depth"].values

    def reached_best(self, depths: xr.DataArray) -> xr.DataArray:
        first = self.first_basin.value
        best = min(first, float(depths.min()))
        if best > first - _LEAST_IMPROVEMENT * (1 + abs(best)):
            raise ValueError(
                f"No run found a better basin than the start's ({self.title}). "
                "Start in a poor one, or raise scale or eps."
            )
        return depths <= best + _SAME_DEPTH * (first - best)


def _report(study: Study, title: str, reached: xr.DataArray, ax: Axes) -> None:
    shares = stats.proportion(reached)
    study.show("The share of runs that end in the best basin", title + ", {gain}, ε• = {eps:g}", shares)
    for name in ("distance", "objective"):
        claim = f"The {name} gain reaches the best basin more often than its control"
        claim += f" in {study.settings['steps']:,} steps (the lead)"
        lead = stats.difference(reached, between=(name, f"{name} control"))
        study.check(claim, title + ", ε• = {eps:g}", lead, low=LEAST_LEAD)
    plots.intervals("eps", shares, ax=ax)
    plots.log_axes(ax, reached["eps"])
    ax.set(yscale="linear", ylim=(0, 1.04), xlabel="ε•", ylabel="share in the best basin", title=title.capitalize())
