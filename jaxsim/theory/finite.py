"""A run of finite length near θ*: by what factors its variance is off the limit Σ.

The run is linearised, mode by mode of A, with corrections for its main nonlinear effects. Nothing is simulated.
"""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsim.parts.schedules import Schedule, value_at
from jaxsim.theory.field import Field
from jaxsim.theory.spsa import SAMPLES, Analysis, analyze_field

TOLERANCE = 0.2
"""A run is asymptotic while its effects together are within this share."""
_SPANS_BEFORE, _SPANS_KEPT = 300, 700
"""The steps are grouped into so many spans, in each of which the step size and the gain count as constant."""
_JITTER_POWER, _TAILS = 3, 2.5
"""Both are fitted to simulations. The tails are at so many of the iterate's standard deviations."""
_POINTS = 2**11


class FiniteRun:
    """The steps from `first` to `steps`, of which those past `after` are kept. Use it with 64-bit types enabled.

    Args:
        field: The method on its objective. A gain that changes with the step is fixed at one step.
        limit: Its analysis. The factors are relative to this Σ.
        field_at: The same field with the gain fixed at another step. It is called only if the gain changes.
        first: The step at which the errors that `factors` takes are known.
        after: The last step to leave out.
        steps: The last step.
    """

    def __init__(
        self, field: Field, limit: Analysis, field_at: Callable[[int], Field], *, first: int, after: int, steps: int
    ) -> None:
        self.steps, self.after = steps, after
        edges = np.r_[np.geomspace(first, after, _SPANS_BEFORE), np.linspace(after, steps, _SPANS_KEPT)]
        self.edges = np.unique(edges.round().astype(np.int64))
        self.lengths, self.is_kept = np.diff(self.edges), self.edges[1:] > after
        self.middles = (self.edges[:-1] + self.edges[1:] + 1) // 2
        self.typical = int(np.searchsorted(self.edges, (after + steps) / 2)) - 1  # The span amid the kept steps.

        # The model is built for the typical span. The other spans' gain and Σ are multiples of its own.
        radii = _radii(field, limit.theta, np.r_[self.middles, field.n])
        self.gains, self.sigmas = radii[:-1] / radii[self.typical], np.ones(len(self.middles))
        self.field, self.analysis = field, limit
        if np.ptp(radii) > 0:
            self.field = field_at(int(self.middles[self.typical]))
            self.analysis = analyze_field(self.field, SAMPLES)
            self.sigmas = self._sigmas(field_at)
        self.typical_over_limit = self.analysis.covariance.trace() / limit.covariance.trace()

        eigenvalues, self.modes = np.linalg.eig(self.analysis.jacobian)
        self.rates, self.to_modes = -eigenvalues.real, np.linalg.inv(self.modes)
        self.level = self.field.unprobed(self.analysis.value) / self.analysis.gain
        self.variances = self._by_mode(self.analysis.covariance)
        self.telescoping = self._by_mode(self.level**2 * self.analysis.exploration_covariance) * field.law.telescopes
        self.rule = field.law.rules(_POINTS, quick=True)[0][0]

    def _sigmas(self, field_at: Callable[[int], Field]) -> np.ndarray:
        """Each span's tr Σ over the typical one's: exact at the extremes of the gain, and a power of it between."""
        kept = np.flatnonzero(self.is_kept)
        extremes = {kept[self.gains[kept].argmin()], kept[self.gains[kept].argmax()], self.gains.argmax()}
        known = {1.0: self.analysis.covariance.trace()}
        for span in extremes:
            if self.gains[span] not in known:
                known[self.gains[span]] = analyze_field(field_at(int(self.middles[span])), SAMPLES).covariance.trace()
        gains, traces = np.array(sorted(known.items())).T
        return np.exp(np.interp(np.log(self.gains), np.log(gains), np.log(traces / known[1.0])))

    def _by_mode(self, covariance: np.ndarray) -> np.ndarray:
        return np.einsum("ij,jk,ik->i", self.to_modes, covariance, self.to_modes.conj()).real

    @np.errstate(all="ignore")
    def factors(self, schedule: Schedule, thetas: np.ndarray) -> dict[str, float]:
        """By cause, what the run multiplies Σ by, given some runs' iterates at step `first`, one to a row."""
        alphas = _values(schedule, self.middles)
        relaxations = self.rates * ((alphas * self.lengths) @ self.is_kept)
        window = (1 + np.expm1(-relaxations) / relaxations) @ self.variances / self.variances.sum()
        kept_sigma = np.average(self.sigmas, weights=self.lengths * self.is_kept)
        errors = (thetas - self.analysis.theta) @ self.to_modes.T
        return {
            "window": float(window),
            "start": float(self._transient(alphas, errors) / window / kept_sigma),
            "jitter": self._jitter(alphas[self.typical]),
            "spread": self._spread(alphas[self.typical]),
            "gain": float(kept_sigma * self.typical_over_limit),
        }

    def _jitter(self, alpha: float) -> float:
        """Zig-zag's telescoping term shakes the iterate, which lengthens the probes."""
        shake = abs(alpha * self.level) if self.field.law.telescopes else 0
        return float((1 + shake / (2 * self.analysis.gain)) ** _JITTER_POWER)

    def _transient(self, alphas: np.ndarray, errors: np.ndarray) -> float:
        """The variance of the kept sum of Aθ̃ over its limit. Going backwards, `reach` is the weight in that sum
        of a unit error in θ, so α·reach is the weight of that step's disturbance."""
        by_span = (alphas, self.lengths, self.is_kept, self.gains, self.sigmas)
        alpha, count, is_kept, gain, sigma = (values[::-1, None] for values in by_span)
        decays = np.abs(1 - alpha * self.rates) ** count
        gained = is_kept * (1 - decays) / alpha
        reaches = list(itertools.accumulate(zip(decays, gained, strict=True), lambda r, a: a[0] * r + a[1], initial=0))
        reach, weight = reaches[-1], alpha * np.array(reaches[1:])
        mean_weight = weight - np.diff(weight, axis=0, prepend=0) / 2
        # A telescoping term cancels, but for the changes in its weight, which goes as 1/ε.
        change = np.diff(weight / gain, axis=0, prepend=0)
        total = np.sum(count * sigma * self.variances * mean_weight**2 + self.telescoping * change**2 / (2 * count), 0)
        variance = (total + errors.var(0) * reach**2).sum() / (self.steps - self.after) / self.variances.sum()
        # An offset that all the runs share adds no variance, but while it rivals the gain they are not at θ*.
        offset = np.abs(errors.mean(0)) * np.exp(-self.rates * ((alphas * self.lengths) @ ~self.is_kept))
        return float(variance + np.sum(offset**2) / self.analysis.gain**2)

    def _offsets(self, alpha: float) -> np.ndarray:
        """A symmetric sample of θ − θ* under the iterate's stationary law, one to a row."""
        normals = np.random.default_rng(0).standard_normal((8, len(self.rates)))
        deviations = np.sqrt(alpha * self.variances / (2 * self.rates))
        offsets = ((normals / normals.std() * deviations) @ self.modes.T).real
        return np.concatenate([offsets, -offsets])

    def _spread(self, alpha: float) -> float:
        """How much larger the updates are over the iterate's stationary law than at θ*."""
        rule, theta = self.rule, self.analysis.theta

        def power(x: np.ndarray) -> float:
            slope, inverse_gain = self.field.terms(x, rule.xi, rule.z)
            value, gradient, _ = self.field.local(x)
            slope = slope - rule.xi @ gradient - self.field.law.telescopes * self.field.unprobed(value) * inverse_gain
            return float(rule.mean((slope**2 + self.field.signal_variance * inverse_gain**2) * np.sum(rule.xi**2, 1)))

        return float(np.mean([power(theta + offset) for offset in self._offsets(alpha)]) / np.float64(power(theta)))

    def softening(self, schedule: Schedule) -> float:
        """By what factor a mean field that weakens away from θ* multiplies the variance of the iterates' average.

        That variance goes as 1/A². It is led by the excursions that are slow to return, so A is taken in the tails.
        """
        offsets = _TAILS * self._offsets(_values(schedule, self.middles)[self.typical])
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
    rule = field.law.rules(_POINTS, quick=True)[0][0]
    updates = -rule.xi * field.terms(far, rule.xi, rule.z)[0][:, None]
    edges = np.unique(np.geomspace(1, steps + 1, _SPANS_BEFORE).round().astype(np.int64))
    mean = variance = 0.0
    for alpha, length in zip(_values(schedule, (edges[:-1] + edges[1:]) // 2), np.diff(edges), strict=True):
        growth = np.log(np.linalg.norm(far + alpha * updates, axis=1) / np.linalg.norm(far))
        mean += float(length * rule.mean(growth))
        variance += float(length * rule.mean((growth - rule.mean(growth)) ** 2))
    return mean, float(np.sqrt(variance))


def _at_each(fn: Callable[[jax.Array], jax.Array], steps: np.ndarray) -> np.ndarray:
    """The steps are padded to one length, since JAX compiles each operation anew for another."""
    padded = np.resize(steps, _SPANS_BEFORE + _SPANS_KEPT)
    return np.asarray(jax.vmap(fn)(jnp.asarray(padded)))[: len(steps)]


def _values(schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    return _at_each(lambda n: value_at(schedule, n, float), steps)


def _radii(field: Field, theta: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The gain at θ, at each of these steps."""
    level = jnp.asarray(field.local(theta)[0])
    return _at_each(lambda n: field.gain.radius(jnp.asarray(theta), level, n), steps)
