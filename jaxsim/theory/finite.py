"""A run of finite length near θ*: by what factors its variance is off the limit Σ.

The run is linearised, mode by mode of A, with corrections for its main nonlinear effects. Nothing is simulated.
The kept steps are those that the statistics cover. A relaxation time is how long a mode takes to shrink by e.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsim.parts.schedules import Schedule, value_at
from jaxsim.theory.analysis import Analysis, analyze_field
from jaxsim.theory.errors import has_own_noise
from jaxsim.theory.field import Field

TOLERANCE = 0.2
"""A run is asymptotic while its effects together are within this share."""
_SPANS_BEFORE, _SPANS_KEPT = 300, 700
_JITTER_POWER, _TAILS = 3, 2.5
"""Both are fitted to simulations. The tails are at so many of the iterate's standard deviations."""
_POINTS = 2**11
_OFFSET_PAIRS = 8


class Spans(NamedTuple):
    """The steps, in groups within which the step size and the gain count as constant."""

    lengths: np.ndarray
    middles: np.ndarray
    is_kept: np.ndarray
    typical: int
    """The index of the span amid the kept steps."""

    @classmethod
    def of(cls, first: int, after: int, steps: int) -> "Spans":
        early = np.geomspace(first, after, _SPANS_BEFORE)
        kept = np.linspace(after, steps, _SPANS_KEPT)
        edges = _whole_steps(np.concatenate([early, kept]))
        return cls(
            lengths=np.diff(edges),
            middles=(edges[:-1] + edges[1:] + 1) // 2,
            is_kept=edges[1:] > after,
            typical=int(np.searchsorted(edges, (after + steps) / 2)) - 1,
        )


class FiniteRun:
    """The steps from `first` to `steps`, of which those past `after` are kept. Use it with 64-bit types enabled.

    Args:
        field: The method on its objective. A gain that changes with the step is fixed at one step.
        limit: Its analysis. The factors are relative to this Σ.
        field_at: The same field with the gain fixed at another step. It is called only if the gain changes.
        first: The step at which the iterates that `factors` takes are known.
        after: The last step to leave out.
        steps: The last step.
    """

    def __init__(
        self, field: Field, limit: Analysis, field_at: Callable[[int], Field], *, first: int, after: int, steps: int
    ) -> None:
        self.first = first
        self.kept_steps = steps - after
        self.spans = spans = Spans.of(first, after, steps)

        # The model is built for the typical span. The other spans' gain and Σ are multiples of its own.
        gains = _gains(field, limit.theta, np.append(spans.middles, field.n))
        self.relative_gains = gains[:-1] / gains[spans.typical]
        if np.ptp(gains) > 0:
            self.field = field_at(int(spans.middles[spans.typical]))
            self.analysis = analyze_field(self.field)
            self.relative_variances = self._relative_variances(field_at)
        else:
            self.field, self.analysis = field, limit
            self.relative_variances = np.ones(len(spans.middles))
        self.typical_over_limit = self.analysis.variance / limit.variance
        self.rule = field.law.quick_rule(_POINTS)

        eigenvalues, self.modes = np.linalg.eig(self.analysis.jacobian)
        self.to_modes = np.linalg.inv(self.modes)
        self.rates = -eigenvalues.real
        self.mode_variances = self._by_mode(self.analysis.covariance)
        # The constant in y/ε, if its updates cancel from step to step. Otherwise it is a part of Σ.
        self.telescoping = self._telescoping_signal(self.analysis.value) / self.analysis.gain
        self.telescoping_variances = self._by_mode(self.telescoping**2 * self.analysis.exploration_covariance)

    def _relative_variances(self, field_at: Callable[[int], Field]) -> np.ndarray:
        """Each span's tr Σ over the typical one's: exact at the extremes of the gain, and a power of it between."""
        kept = np.flatnonzero(self.spans.is_kept)
        kept_gains = self.relative_gains[kept]
        extremes = {kept[kept_gains.argmin()], kept[kept_gains.argmax()], self.relative_gains.argmax()}
        by_gain = {1.0: self.analysis.variance}
        for span in extremes:
            gain = self.relative_gains[span]
            if gain not in by_gain:
                by_gain[gain] = analyze_field(field_at(int(self.spans.middles[span]))).variance
        gains, variances = np.array(sorted(by_gain.items())).T
        logs = np.interp(np.log(self.relative_gains), np.log(gains), np.log(variances / self.analysis.variance))
        return np.exp(logs)

    def _by_mode(self, covariance: np.ndarray) -> np.ndarray:
        """The variance along each mode."""
        return np.einsum("ij,jk,ik->i", self.to_modes, covariance, self.to_modes.conj()).real

    def _telescoping_signal(self, value: float) -> float:
        return self.field.unprobed_signal(value) if self.field.law.telescopes else 0.0

    @np.errstate(all="ignore")
    def factors(self, schedule: Schedule, thetas: np.ndarray) -> dict[str, float]:
        """By cause, what the run multiplies Σ by, given some runs' iterates at step `first`, one to a row."""
        spans = self.spans
        alphas = _step_sizes(schedule, spans.middles)
        errors = (thetas - self.analysis.theta) @ self.to_modes.T
        window = self._window(alphas)
        kept_variance = np.average(self.relative_variances, weights=spans.lengths * spans.is_kept)
        linear = self._linear_variance(alphas, errors) + self._shared_offset(alphas, errors)
        jitter, steepening = self._jitter_and_steepening(alphas[spans.typical])
        return {
            "window": float(window),
            "start": float(linear / window / kept_variance),  # What the other two linear factors leave.
            "jitter": jitter,
            "steepening": steepening,
            "spread": self._spread(alphas[spans.typical]),
            "gain": float(kept_variance * self.typical_over_limit),
        }

    def _relaxations(self, alphas: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
        """By mode, how many relaxation times these spans last."""
        return self.rates * ((alphas * self.spans.lengths) @ is_counted)

    def _window(self, alphas: np.ndarray) -> float:
        """The variance of a stationary run's mean over the kept steps, over its limit."""
        relaxations = self._relaxations(alphas, self.spans.is_kept)
        by_mode = 1 + np.expm1(-relaxations) / relaxations
        return by_mode @ self.mode_variances / self.mode_variances.sum()

    def _influences(self, alphas: np.ndarray) -> np.ndarray:
        """The weight in the kept sum of A·(θ − θ*) of a unit error in θ, as (edge of a span, mode)."""
        spans = self.spans
        decays = np.abs(1 - alphas[:, None] * self.rates) ** spans.lengths[:, None]
        within_span = spans.is_kept[:, None] * (1 - decays) / alphas[:, None]
        influences = np.zeros((len(alphas) + 1, len(self.rates)))
        for span in reversed(range(len(alphas))):
            influences[span] = decays[span] * influences[span + 1] + within_span[span]
        return influences

    def _linear_variance(self, alphas: np.ndarray, errors: np.ndarray) -> float:
        """The variance of the kept sum of A·(θ − θ*), over its limit."""
        lengths = self.spans.lengths[:, None]
        influences = self._influences(alphas)
        from_first_errors = errors.var(axis=0) * influences[0] ** 2

        # A step's disturbance moves θ by α times itself. These are its weights as each span begins and ends.
        opening = alphas[:, None] * influences[:-1]
        closing = _next_rows(opening)
        variances = self.relative_variances[:, None] * self.mode_variances
        from_disturbances = lengths * variances * ((opening + closing) / 2) ** 2

        # A telescoping term cancels, but for the changes in its weight, which goes as 1/ε.
        telescoping_weights = opening / self.relative_gains[:, None]
        changes = telescoping_weights - _next_rows(telescoping_weights)
        from_telescoping = self.telescoping_variances * changes**2 / (2 * lengths)

        total = from_first_errors.sum() + from_disturbances.sum() + from_telescoping.sum()
        return total / self.kept_steps / self.mode_variances.sum()

    def _shared_offset(self, alphas: np.ndarray, errors: np.ndarray) -> float:
        """An error that all the runs share adds no variance, but while it rivals the gain they are not at θ*."""
        surviving_share = np.exp(-self._relaxations(alphas, ~self.spans.is_kept))
        offset = np.abs(errors.mean(axis=0)) * surviving_share
        return np.sum(offset**2) / self.analysis.gain**2

    def _jitter_and_steepening(self, alpha: float) -> tuple[float, float]:
        """A telescoping term shakes the iterate, which lengthens the probes.

        Longer probes feel more of the objective's curvature, which raises Σ. They also steepen the mean field, so
        that the same noise moves θ less. These are two factors, or a large shake could pass for none.
        """
        shake = abs(alpha * self.telescoping)
        lengthening = 1 + shake / (2 * self.analysis.gain)
        noise_share = self.analysis.noise.trace() / self.analysis.variance
        raised = (1 - noise_share) * lengthening**_JITTER_POWER
        jitter = raised + noise_share
        both = raised + noise_share / lengthening**2
        return float(jitter), float(both / jitter)

    def _offsets(self, alpha: float) -> np.ndarray:
        """A symmetric sample of θ − θ* under the iterate's stationary law, one to a row."""
        normals = np.random.default_rng(0).standard_normal((_OFFSET_PAIRS, len(self.rates)))
        deviations = np.sqrt(alpha * self.mode_variances / (2 * self.rates))
        along_modes = normals / normals.std() * deviations
        offsets = (along_modes @ self.modes.T).real
        return np.concatenate([offsets, -offsets])

    def _spread(self, alpha: float) -> float:
        """How much larger the disturbances are over the iterate's stationary law than at θ*."""
        theta = self.analysis.theta
        around = np.mean([self._disturbance(theta + offset) for offset in self._offsets(alpha)])
        return float(around / self._disturbance(theta))

    def _disturbance(self, x: np.ndarray) -> np.float64:
        """The mean square of an update at x, without the gradient's pull or a telescoping term."""
        field, rule = self.field, self.rule
        quotients, inverse_gains = field.terms(x, rule.xi, rule.z)
        value, gradient, _ = field.taylor(x)
        rest = quotients - rule.xi @ gradient - self._telescoping_signal(value) * inverse_gains
        squares = rest**2 + field.added_variance * inverse_gains**2
        if has_own_noise(field.probe.objective):  # Every x has the same draws, so their error cancels in a ratio.
            squares += np.mean(field.own_noise(x, rule, draws=_POINTS).in_quotient ** 2, axis=0)
        return rule.mean(squares * np.sum(rule.xi**2, axis=1))

    def softening(self, schedule: Schedule) -> float:
        """By what factor a mean field that weakens away from θ* multiplies the variance of the iterates' average.

        That variance goes as 1/A². It is led by the excursions that are slow to return, so A is taken in the tails.
        """
        alpha = _step_sizes(schedule, self.spans.middles)[self.spans.typical]
        offsets = _TAILS * self._offsets(alpha)
        pulls = np.array([self.field.mean(self.analysis.theta + offset, self.rule) for offset in offsets])
        linear_pulls = offsets @ self.analysis.jacobian.T
        return float(np.sum(offsets * linear_pulls) / np.sum(offsets * pulls)) ** 2


@np.errstate(all="ignore")
def distortion(factors: dict[str, float]) -> float:
    """Like the log of the factors' product, but effects of opposite sign do not cancel.

    Only a mild shortage of relaxation times may be made up for by what is left of the start, as it is in any run
    with falling steps.
    """
    logs = {cause: np.log(factor) for cause, factor in factors.items()}
    if factors["window"] > 1 - TOLERANCE:
        logs["start"] += logs.pop("window")
    total = float(np.abs(list(logs.values())).sum())
    return np.inf if np.isnan(total) else total


@np.errstate(all="ignore")
def contraction(field: Field, far: np.ndarray, schedule: Schedule, steps: int) -> tuple[float, float]:
    """The mean and the deviation of the change in log ‖θ‖ over a run, while the run is as far out as `far`.

    Out there a Lipschitz update is proportional to θ, so each step multiplies ‖θ‖ by a factor of its own.
    """
    rule = field.law.quick_rule(_POINTS)
    updates = -rule.xi * field.terms(far, rule.xi, rule.z).quotient[:, None]
    edges = _whole_steps(np.geomspace(1, steps + 1, _SPANS_BEFORE))
    alphas = _step_sizes(schedule, (edges[:-1] + edges[1:]) // 2)
    mean = variance = 0.0
    for alpha, length in zip(alphas, np.diff(edges), strict=True):
        growth = np.log(np.linalg.norm(far + alpha * updates, axis=1) / np.linalg.norm(far))
        mean += float(length * rule.mean(growth))
        variance += float(length * rule.mean((growth - rule.mean(growth)) ** 2))
    return mean, float(np.sqrt(variance))


def _whole_steps(times: np.ndarray) -> np.ndarray:
    return np.unique(times.round().astype(np.int64))


def _next_rows(rows: np.ndarray) -> np.ndarray:
    """The row after each one. Past the last there are zeros."""
    return np.pad(rows[1:], [(0, 1), (0, 0)])


def _at_each(fn: Callable[[jax.Array], jax.Array], steps: np.ndarray) -> np.ndarray:
    """The steps are padded to one length, since JAX compiles each operation anew for another."""
    padded = np.resize(steps, _SPANS_BEFORE + _SPANS_KEPT)
    return np.asarray(jax.vmap(fn)(jnp.asarray(padded)))[: len(steps)]


def _step_sizes(schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    return _at_each(lambda n: value_at(schedule, n, float), steps)


def _gains(field: Field, theta: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """ε at θ, at each of these steps."""
    value = jnp.asarray(field.taylor(theta).value)
    return _at_each(lambda n: field.gain.radius(jnp.asarray(theta), value, n), steps)
