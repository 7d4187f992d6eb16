"""Whether a step size will reach the limit in a given number of steps, and one that will.

Overflow is decided far from θ*, where no linearisation holds, so a short pilot simulation covers the first steps.
From there on the run is modelled near θ*. The model is an estimate, good to a few tenths.
"""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np

from jaxsim import stats
from jaxsim.engine.results import RunWarning
from jaxsim.engine.simulate import simulate
from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree
from jaxsim.parts.schedules import PowerLaw, Schedule
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole
from jaxsim.run.records import Mean
from jaxsim.theory.field import Field, NoTheoryError
from jaxsim.theory.finite import TOLERANCE, FiniteRun, distortion
from jaxsim.theory.spsa import SAMPLES, Analysis, analyze_field

_PILOT_RUNS, _PILOT_STEPS, _PILOT_SEED = 128, 10_000, 2**62
_POWER = 0.6
_CAUSES = {
    "window": "the steps are too small for the kept ones to span many relaxation times",
    "start": "the steps are too small to forget the start",
    "jitter": "each step moves the iterate by α·Γ(θ*)/ε, which is not small beside the gain ε",
    "spread": "the iterate wanders so far from θ* that the objective is no longer as it is there",
    "gain": "the gain changes with the step, so the kept steps do not have the Σ of step n",
}


@dataclasses.dataclass(frozen=True)
class Outlook:
    """What to expect of one step size."""

    step_size: Schedule
    overflow: stats.Estimate
    """The share of the pilot's runs that overflowed."""
    factors: dict[str, float]
    """By cause, what the finite run multiplies Σ by."""

    @property
    def excess(self) -> float:
        """The expected ratio of the measured Σ to the exact one."""
        return float(np.prod(list(self.factors.values())))

    @property
    def distortion(self) -> float:
        """Like log `excess`, but effects of opposite sign do not cancel. It is inf if a run overflowed."""
        return np.inf if self.overflow.value > 0 else distortion(self.factors)

    @property
    def asymptotic(self) -> bool:
        return bool(self.distortion <= np.log1p(TOLERANCE))

    @property
    def worst_cause(self) -> str:
        """The key of the factor that is furthest from 1."""
        return max(self.factors, key=lambda cause: abs(np.log(self.factors[cause])))

    def __str__(self) -> str:
        if self.overflow.value > 0:
            return (
                f"Overflows: a share of {self.overflow} of pilot runs did. Lower the first step sizes, or start nearer."
            )
        if self.asymptotic:
            return f"Asymptotic: expect about {self.excess:.2f} times the exact Σ."
        cause = _CAUSES[self.worst_cause]
        if abs(self.excess - 1) < TOLERANCE:
            return f"Borderline: effects that partly cancel leave about {self.excess:.2f} times Σ, and {cause}."
        return f"Not yet asymptotic: expect about {self.excess:.3g} times the exact Σ, because {cause}."


@dataclasses.dataclass(frozen=True)
class Advice:
    analysis: Analysis
    given: Outlook
    """For the method's own step size."""
    best: Outlook
    """For the best power law found."""

    def __str__(self) -> str:
        if self.best.asymptotic:
            better = "A step size that will do"
        elif self.best.worst_cause == "gain":
            better = "No step size mends that: hold the gain, or take an n amid the kept steps. The best one found"
        else:
            better = "This needs more steps. The best step size found"
        return f"{self.given}\n{better}: {self.best.step_size!r}. {self.best}"


def power_law(analysis: Analysis, steps: int, relaxations: float) -> PowerLaw:
    """A step size ∝ n^−0.6 under which the slowest mode relaxes about so many times within `steps` steps."""
    analysis.require_stable()
    scale = float(f"{relaxations * (1 - _POWER) / steps ** (1 - _POWER) / -analysis.eigenvalues.real.max():.2g}")
    cap = min(scale * (steps / 100) ** -_POWER, 0.5 / np.abs(analysis.eigenvalues).max())
    return PowerLaw(scale, _POWER, cap=float(f"{cap:.2g}"))


def advise(
    method: Any, objective: Function, theta0: PyTree, *, steps: int, after: int | None = None, n: int | None = None
) -> Advice:
    """Judge the method's step size for statistics over the last steps of a run, and find a good one.

    Args:
        method: `SPSA1` or `SPSA2`.
        objective: What it minimises.
        theta0: Its start.
        steps: The length of the run.
        after: The last step that the statistics leave out. By default, 30% of the steps.
        n: For a gain that changes with the step, the step whose Σ the run is set beside. The run's own gain goes on
            changing, which the factor "gain" allows for.

    Returns:
        The limit, and an outlook for the method's step size and for the best power law found.

    >>> method = js.SPSA1(js.PowerLaw(1.0, 0.6), 0.1, js.Uniform())
    >>> advice = js.theory.advise(method, lambda x: x**2 + 1, 1.0, steps=100_000)
    >>> advice.given.overflow.value > 0.5, advice.best.asymptotic
    (True, True)
    """
    steps = whole("steps", steps, 100, MAX_STEPS)
    after = whole("after", 3 * steps // 10 if after is None else after, 1, steps - 1)
    with jax.enable_x64(True):
        field_at = functools.partial(Field, method, objective, theta0)
        field = field_at(n)
        analysis = analyze_field(field, SAMPLES)
        analysis.require_stable()
        if analysis.covariance.trace() <= (1e-10 * analysis.gain * np.abs(analysis.eigenvalues).max()) ** 2:
            raise NoTheoryError(
                "Σ is zero: at θ* every update vanishes, so there is no variance for a run to settle to."
            )
        model = FiniteRun(field, analysis, field_at, first=min(after, _PILOT_STEPS), after=after, steps=steps)
        outlooks = functools.partial(_outlooks, model, method, objective, theta0)
        candidates = [power_law(analysis, after, relaxations) for relaxations in np.geomspace(4, 600, 28)]
        if type(method.step_size) is PowerLaw:  # One pilot serves them all, which saves compiling another.
            given, *others = outlooks([method.step_size, *candidates])
        else:
            (given,), others = outlooks([method.step_size]), outlooks(candidates)
    best = min(others, key=lambda outlook: (outlook.distortion, outlook.overflow.value))
    return Advice(analysis, given, best)


def _outlooks(model: FiniteRun, method: Any, objective: Function, theta0: PyTree, schedules: list) -> list[Outlook]:
    """A pilot simulation takes each step size up to the model's first step, and the model takes it from there."""
    first, sweep = int(model.edges[0]), None
    if isinstance(schedules[0], PowerLaw):
        paths = tuple(f"method.step_size.{name}" for name in vars(schedules[0]))
        sweep = {paths: [tuple(vars(schedule).values()) for schedule in schedules]}
    method = dataclasses.replace(method, step_size=schedules[0])
    record = {"end": Mean(after=first * 49 // 50)}  # A short mean, to leave out the jitter.
    with warnings.catch_warnings(action="ignore", category=RunWarning):
        pilot = simulate(
            method, objective, theta0, runs=_PILOT_RUNS, steps=first, seed=_PILOT_SEED, sweep=sweep, record=record
        )
    # A run that overflowed has no error to model, so the factor that rests on it is NaN.
    ends = pilot["end"].where(~pilot["diverged"]).values.reshape(len(schedules), _PILOT_RUNS, -1)
    diverged = pilot["diverged"].values.reshape(len(schedules), -1)
    return [
        Outlook(schedule, stats.proportion(flags), model.factors(schedule, thetas))
        for schedule, flags, thetas in zip(schedules, diverged, ends, strict=True)
    ]
