"""Whether a step size will reach the limit in a given number of steps, and one that will.

Overflow is decided far from θ*, where no linearisation holds, so a short pilot simulation covers the first steps.
From there on the run is modelled near θ*. The model is an estimate, good to a few tenths.
"""

import dataclasses
import itertools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsim import stats
from jaxsim.engine.results import RunWarning
from jaxsim.engine.simulate import simulate
from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree, whole
from jaxsim.parts.schedules import PowerLaw, Schedule, value_at
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.run.records import Mean
from jaxsim.theory.field import Field, NoTheoryError
from jaxsim.theory.spsa import SAMPLES, Analysis, analyze_field

TOLERANCE = 0.2
_PILOT_RUNS, _PILOT_STEPS, _PILOT_SEED = 128, 10_000, 2**62
_POWER = 0.6
_CAUSES = {
    "window": "the steps are too small for the kept ones to span many relaxation times",
    "start": "the steps are too small to forget the start",
    "jitter": "each step moves the iterate by α·Γ(θ*)/ε, which is not small beside the gain ε",
    "spread": "the iterate wanders so far from θ* that the objective is no longer as it is there",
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
        """Like log `excess`, but effects of opposite sign do not cancel. Only a mild shortage of relaxation times
        may be made up for by what is left of the start, as it is in any run with falling steps."""
        logs = {cause: np.log(factor) for cause, factor in self.factors.items()}
        if self.factors["window"] > 1 - TOLERANCE:
            logs["start"] += logs.pop("window")
        total = float(np.abs(list(logs.values())).sum())
        return np.inf if self.overflow.value > 0 or np.isnan(total) else total

    @property
    def asymptotic(self) -> bool:
        return bool(self.distortion <= np.log1p(TOLERANCE))

    def __str__(self) -> str:
        if self.overflow.value > 0:
            return (
                f"Overflows: a share of {self.overflow} of pilot runs did. Lower the first step sizes, or start nearer."
            )
        if self.asymptotic:
            return f"Asymptotic: expect about {self.excess:.2f} times the exact Σ."
        worst = max(self.factors, key=lambda cause: abs(np.log(self.factors[cause])))
        if abs(self.excess - 1) < TOLERANCE:
            return (
                f"Borderline: effects that partly cancel leave about {self.excess:.2f} times Σ, and {_CAUSES[worst]}."
            )
        return f"Not yet asymptotic: expect about {self.excess:.3g} times the exact Σ, because {_CAUSES[worst]}."


@dataclasses.dataclass(frozen=True)
class Advice:
    analysis: Analysis
    given: Outlook
    """For the method's own step size."""
    best: Outlook
    """For the best power law found."""

    def __str__(self) -> str:
        better = (
            "A step size that will do" if self.best.asymptotic else "This needs more steps. The best step size found"
        )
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
    """Judge the method's step size for statistics over the steps past `after` (by default 30%), and find a good one.

    >>> method = js.SPSA1(js.PowerLaw(1.0, 0.6), 0.1, js.Uniform())
    >>> advice = js.theory.advise(method, lambda x: x**2 + 1, 1.0, steps=100_000)
    >>> advice.given.overflow.value > 0.5, advice.best.asymptotic
    (True, True)
    """
    steps = whole("steps", steps, 100, MAX_STEPS)
    after = whole("after", 3 * steps // 10 if after is None else after, 1, steps - 1)
    with jax.enable_x64(True):
        field = Field(method, objective, theta0, n)
        analysis = analyze_field(field, SAMPLES)
        analysis.require_stable()
        if analysis.covariance.trace() <= (1e-10 * analysis.gain * np.abs(analysis.eigenvalues).max()) ** 2:
            raise NoTheoryError(
                "Σ is zero: at θ* every update vanishes, so there is no variance for a run to settle to."
            )
        model = _Model(field, analysis, steps, after)
        given = model.outlooks(method, objective, theta0, [method.step_size])[0]
        candidates = [power_law(analysis, after, relaxations) for relaxations in np.geomspace(4, 600, 28)]
        best = min(
            model.outlooks(method, objective, theta0, candidates), key=lambda o: (o.distortion, o.overflow.value)
        )
    return Advice(analysis, given, best)


class _Model:
    """The linearised run, mode by mode of A, with corrections for its two main nonlinear effects."""

    def __init__(self, field: Field, analysis: Analysis, steps: int, after: int) -> None:
        self.field, self.analysis, self.steps, self.after = field, analysis, steps, after
        eigenvalues, self.modes = np.linalg.eig(analysis.jacobian)
        self.rates, self.to_modes = -eigenvalues.real, np.linalg.inv(self.modes)
        self.level = field.unprobed(analysis.value) / analysis.gain
        self.variances = self._by_mode(analysis.covariance)
        self.telescoping = self._by_mode(self.level**2 * analysis.exploration_covariance) * field.law.telescopes
        self.first = min(after, _PILOT_STEPS)
        edges = np.r_[np.geomspace(self.first, after, 300), np.linspace(after, steps, 700)]
        self.edges = np.unique(edges.round().astype(np.int64))
        self.rule = field.law.rules(2**11, quick=True)[0][0]

    def _by_mode(self, covariance: np.ndarray) -> np.ndarray:
        return np.einsum("ij,jk,ik->i", self.to_modes, covariance, self.to_modes.conj()).real

    @np.errstate(all="ignore")
    def outlooks(self, method: Any, objective: Function, theta0: PyTree, schedules: list[Any]) -> list[Outlook]:
        sweep = None
        if isinstance(schedules[0], PowerLaw):
            paths = tuple(f"method.step_size.{name}" for name in vars(schedules[0]))
            sweep = {paths: [tuple(vars(schedule).values()) for schedule in schedules]}
        method = dataclasses.replace(method, step_size=schedules[0])
        record = {"end": Mean(after=self.first * 49 // 50)}  # A short mean, to leave out the jitter.
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            pilot = simulate(
                method,
                objective,
                theta0,
                runs=_PILOT_RUNS,
                steps=self.first,
                seed=_PILOT_SEED,
                sweep=sweep,
                record=record,
            )
        # A run that overflowed has no error to model, so the factor that rests on it is NaN.
        ends = pilot["end"].where(~pilot["diverged"]).values.reshape(len(schedules), _PILOT_RUNS, -1)
        errors = (ends - self.analysis.theta) @ self.to_modes.T
        diverged = pilot["diverged"].values.reshape(len(schedules), -1)
        return [
            Outlook(schedule, stats.proportion(flags), self._factors(schedule, error))
            for schedule, flags, error in zip(schedules, diverged, errors, strict=True)
        ]

    def _factors(self, schedule: Schedule, errors: np.ndarray) -> dict[str, float]:
        middles = jnp.asarray((self.edges[:-1] + self.edges[1:] + 1) // 2)
        alphas = np.asarray(jax.vmap(lambda n: value_at(schedule, n, float))(middles))
        typical = alphas[np.searchsorted(self.edges, (self.after + self.steps) / 2) - 1]
        # Zig-zag's telescoping term shakes the iterate, which lengthens the probes. The power 3 is fitted.
        jitter = (1 + abs(typical * self.level) / (2 * self.analysis.gain)) ** 3 if self.field.law.telescopes else 1.0
        relaxations = self.rates * ((alphas * np.diff(self.edges)) @ (self.edges[1:] > self.after))
        window = float((1 + np.expm1(-relaxations) / relaxations) @ self.variances / self.variances.sum())
        start = self._transient(alphas, errors) / np.float64(window)
        return {"window": window, "start": float(start), "jitter": float(jitter), "spread": self._spread(typical)}

    def _transient(self, alphas: np.ndarray, errors: np.ndarray) -> float:
        """The variance of the kept sum of Aθ̃ over its limit. Going backwards, `reach` is the weight in that sum
        of a unit error in θ, so α·reach is the weight of that step's disturbance."""
        alpha, count = alphas[::-1, None], np.diff(self.edges)[::-1, None]
        decays = np.abs(1 - alpha * self.rates) ** count
        gained = (self.edges[-2::-1, None] >= self.after) * (1 - decays) / alpha
        reaches = list(itertools.accumulate(zip(decays, gained, strict=True), lambda r, a: a[0] * r + a[1], initial=0))
        reach, weight = reaches[-1], alpha * np.array(reaches[1:])
        change = np.diff(weight, axis=0, prepend=0)
        total = np.sum(
            count * self.variances * (weight - change / 2) ** 2 + self.telescoping * change**2 / (2 * count), 0
        )
        variance = (total + errors.var(0) * reach**2).sum() / (self.steps - self.after) / self.variances.sum()
        # An offset that all the runs share adds no variance, but while it rivals the gain they are not at θ*.
        offset = np.abs(errors.mean(0)) * np.exp(
            -self.rates * ((alphas * np.diff(self.edges)) @ (self.edges[1:] <= self.after))
        )
        return float(variance + np.sum(offset**2) / self.analysis.gain**2)

    def _spread(self, alpha: float) -> float:
        """How much larger the updates are over the iterate's stationary law than at θ*."""
        rule, theta, rng = self.rule, self.analysis.theta, np.random.default_rng(0)
        deviations = np.sqrt(alpha * self.variances / (2 * self.rates))

        def power(x: np.ndarray) -> float:
            slope, inverse_gain = self.field.terms(x, rule.xi, rule.z)
            value, gradient, _ = self.field.local(x)
            slope = slope - rule.xi @ gradient - self.field.law.telescopes * self.field.unprobed(value) * inverse_gain
            return float(rule.mean((slope**2 + self.field.signal_variance * inverse_gain**2) * np.sum(rule.xi**2, 1)))

        normals = rng.standard_normal((8, len(theta)))
        offsets = ((normals / normals.std() * deviations) @ self.modes.T).real
        return float(np.mean([power(theta + offset) for offset in (*offsets, *-offsets)]) / np.float64(power(theta)))
