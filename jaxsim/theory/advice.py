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
from jaxsim.theory.analysis import Analysis, analyze_field
from jaxsim.theory.errors import NoTheoryError
from jaxsim.theory.field import Field
from jaxsim.theory.finite import TOLERANCE, FiniteRun, distortion

_FEWEST_STEPS = 100
_PILOT_RUNS, _PILOT_STEPS = 128, 10_000
_PILOT_SEED = 2**62
"""Far from any that a user would take, so that the advice does not fit the user's own draws."""
_POWER = 0.6
"""That of the paper's step size."""
_CAPPED_PART = 100
"""A power law is flat over the first hundredth of its steps."""
_LARGEST_STEP = 0.5
"""In relaxation times of the fastest mode."""
_TRIED_RELAXATIONS = np.geomspace(4, 600, 28)
_ROUNDING = 1e-10
_CAUSES = {
    "window": "the steps are too small for the kept ones to span many relaxation times",
    "start": "the steps are too small to forget the start",
    "jitter": "each step moves the iterate by α·Γ(θ*)/ε, which is not small beside the gain ε",
    "steepening": "each step moves the iterate by α·Γ(θ*)/ε, which steepens the mean field and so damps the noise",
    "spread": "the iterate wanders so far from θ* that the objective is no longer as it is there",
    "gain": "the gain changes with the step, so the kept steps do not have the Σ of step n",
}


@dataclasses.dataclass(frozen=True)
class Outlook:
    """What to expect of a run with one step size. It prints as a sentence, and `advise` makes it.

        measured Σ ≈ excess·exact Σ,    excess = window·start·jitter·steepening·spread·gain

    Args:
        step_size: The step size.
        overflow: The share of the pilot's runs that overflowed.
        factors: By cause, what the finite run multiplies Σ by. The keys are the six words above.

    Example:
        >>> import jaxsim as js
        >>> factors = {"window": 0.5, "start": 1.0, "jitter": 1.0, "steepening": 1.0, "spread": 1.0, "gain": 1.0}
        >>> outlook = js.theory.Outlook(1e-6, js.stats.Estimate(0.0, 0.0, 0.03), factors)
        >>> outlook.excess, outlook.asymptotic, outlook.worst_cause
        (0.5, False, 'window')
    """

    step_size: Schedule
    overflow: stats.Estimate
    factors: dict[str, float]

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
        """Whether no pilot run overflowed, and the effects together are within 20%."""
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
    """What `advise` returns. It prints as a judgement of the method's step size, and a better one.

    Args:
        analysis: The limit that a run should reach.
        given: The outlook for the method's own step size.
        best: The outlook for the best power law found.

    Example:
        >>> import jaxsim as js
        >>> timid = js.SPSA1(js.PowerLaw(1e-4, 0.6), 0.5, js.Rademacher())
        >>> advice = js.theory.advise(timid, lambda x: x**2 + 1, 0.0, steps=10_000)
        >>> advice.given.asymptotic, advice.best.step_size.scale > 1e-4
        (False, True)
    """

    analysis: Analysis
    given: Outlook
    best: Outlook

    def __str__(self) -> str:
        if self.best.asymptotic:
            better = "A step size that will do"
        elif self.best.worst_cause == "gain":
            better = "No step size mends that: hold the gain, or take an n amid the kept steps. The best one found"
        else:
            better = "This needs more steps. The best step size found"
        return f"{self.given}\n{better}: {self.best.step_size!r}. {self.best}"


def power_law(analysis: Analysis, steps: int, relaxations: float) -> PowerLaw:
    """A step size under which a run forgets its start within a given number of steps.

        α_n = min(cap, scale·n^−0.6),    scale = 0.4·relaxations / (λ·steps^0.4)

    Here λ is the rate of the mean field's slowest mode. The cap holds α flat over the first hundredth of the steps,
    and under half of the fastest mode's relaxation time.

    Args:
        analysis: The method's limit, from `analyze`.
        steps: The steps in which to forget the start.
        relaxations: About how many times the slowest mode is to shrink by a factor of e in those steps.

    Returns:
        The step size, with its scale and cap rounded to two digits.

    Raises:
        NoTheoryError: If the analysis is not stable.

    Example:
        >>> import jaxsim as js
        >>> limit = js.theory.analyze(js.SPSA2(0.1, 0.1, js.Rademacher()), lambda x: x**2, 1.0)
        >>> step_size = js.theory.power_law(limit, steps=100_000, relaxations=20)
        >>> step_size.scale, step_size.cap
        (0.04, 0.00063)
    """
    analysis.require_stable()
    slowest_rate = -analysis.eigenvalues.real.max()
    fastest_rate = np.abs(analysis.eigenvalues).max()
    scale = _two_digits(relaxations * (1 - _POWER) / steps ** (1 - _POWER) / slowest_rate)
    cap = min(scale * (steps / _CAPPED_PART) ** -_POWER, _LARGEST_STEP / fastest_rate)
    return PowerLaw(scale, _POWER, cap=_two_digits(cap))


def _two_digits(number: float) -> float:
    return float(f"{number:.2g}")


def advise(
    method: Any, objective: Function, theta0: PyTree, *, steps: int, after: int | None = None, n: int | None = None
) -> Advice:
    """Judge whether the method's step size brings a run to its limit in time, and find one that does.

    The judgement is for statistics over the last steps of the run. A short pilot simulation looks for overflow, and
    a linear model near θ* estimates how far the variance of those steps is from Σ.

    Args:
        method: `SPSA1` or `SPSA2`, as for `analyze`.
        objective: What it minimises.
        theta0: Its start.
        steps: The length of the run, at least 100.
        after: The last step that the statistics leave out. By default, 30% of the steps.
        n: For a gain that changes with the step, the step whose Σ the run is set beside. The run's own gain goes on
            changing, which the factor "gain" allows for. A `TimeVarying` objective is held at step n throughout, so
            the advice says nothing of how well a run follows it.

    Returns:
        The limit, and an outlook for the method's step size and for the best of 28 power laws.

    Raises:
        NoTheoryError: If `analyze` does not cover the case, θ* is not stable, or Σ is zero.

    Example:
        >>> import jaxsim as js
        >>> method = js.SPSA1(js.PowerLaw(1.0, 0.6), 0.1, js.Uniform())
        >>> advice = js.theory.advise(method, lambda x: x**2 + 1, 1.0, steps=100_000)
        >>> advice.given.overflow.value > 0.5, advice.best.asymptotic
        (True, True)
    """
    steps = whole("steps", steps, _FEWEST_STEPS, MAX_STEPS)
    after = whole("after", 3 * steps // 10 if after is None else after, 1, steps - 1)
    with jax.enable_x64(True):
        field = Field(method, objective, theta0, n)
        analysis = analyze_field(field)
        analysis.require_stable()
        _require_variance(analysis)

        fixed_objective = field.probe.objective
        field_at = functools.partial(Field, method, fixed_objective, theta0)
        model = FiniteRun(field, analysis, field_at, first=min(after, _PILOT_STEPS), after=after, steps=steps)
        outlooks = functools.partial(_outlooks, model, method, fixed_objective, theta0)
        candidates = [power_law(analysis, after, relaxations) for relaxations in _TRIED_RELAXATIONS]
        if type(method.step_size) is PowerLaw:  # One pilot serves them all, which saves compiling another.
            given, *others = outlooks([method.step_size, *candidates])
        else:
            (given,) = outlooks([method.step_size])
            others = outlooks(candidates)
    best = min(others, key=lambda outlook: (outlook.distortion, outlook.overflow.value))
    return Advice(analysis, given, best)


def _require_variance(analysis: Analysis) -> None:
    typical_update = analysis.gain * np.abs(analysis.eigenvalues).max()
    if analysis.variance <= (_ROUNDING * typical_update) ** 2:
        raise NoTheoryError(
            "Σ is zero: at θ* the updates vanish or cancel, so there is no variance for a run to settle to. "
            "If the measurements have noise, say so with js.Noisy."
        )


def _outlooks(model: FiniteRun, method: Any, objective: Function, theta0: PyTree, schedules: list) -> list[Outlook]:
    """A pilot simulation takes each step size up to the model's first step, and the model takes it from there.

    `schedules` holds power laws, or one schedule of any kind.
    """
    sweep = None
    if isinstance(schedules[0], PowerLaw):
        paths = tuple(f"method.step_size.{name}" for name in vars(schedules[0]))
        sweep = {paths: [tuple(vars(schedule).values()) for schedule in schedules]}
    method = dataclasses.replace(method, step_size=schedules[0])
    record = {"end": Mean(after=model.first * 49 // 50)}  # A short mean, to leave out the jitter.
    with warnings.catch_warnings(action="ignore", category=RunWarning):
        pilot = simulate(
            method, objective, theta0, runs=_PILOT_RUNS, steps=model.first, seed=_PILOT_SEED, sweep=sweep, record=record
        )
    # A run that overflowed has no error to model, so the factor that rests on it is NaN.
    ends = pilot["end"].where(~pilot["diverged"]).values.reshape(len(schedules), _PILOT_RUNS, -1)
    diverged = pilot["diverged"].values.reshape(len(schedules), _PILOT_RUNS)
    return [
        Outlook(schedule, overflow=stats.proportion(flags), factors=model.factors(schedule, thetas))
        for schedule, flags, thetas in zip(schedules, diverged, ends, strict=True)
    ]
