"""Σ, the sum over all lags of the autocovariance of f(θ*, ξ_n), part by part.

ν = −ξ·Γ(θ*)/ε is the part of f that comes from the constant in y/ε. It is treated in closed form, since in a sum over
lags it would swamp the answer. laws.py defines the other symbols.
"""

import functools
import warnings
from typing import NamedTuple

import numpy as np

from jaxsim.theory.errors import has_own_noise
from jaxsim.theory.field import Field
from jaxsim.theory.random_law import REPLICATES, RandomLaw
from jaxsim.theory.rules import Integral, Integrator, Points, Rule, mean_of_replicates
from jaxsim.theory.sequences import Tailed

_MOST_STANDARD_ERRORS = 6
"""How far a `Stochastic` objective's measurements may average from its `mean`, before a warning."""
_ROUNDING = 1e-9


class Parts(NamedTuple):
    """Σ's parts, as `Analysis` names them."""

    nu: np.ndarray
    rest: np.ndarray
    cross: np.ndarray
    noise: np.ndarray


def covariance_at(field: Field, x: np.ndarray, integrator: Integrator, samples: int) -> tuple[Parts, np.ndarray]:
    """Σ's parts at the root x, and the error of their sum."""
    by_rule = integrator.by_rule(functools.partial(_parts, field, x))
    by_part = zip(*by_rule, strict=True)
    parts = Parts._make(integrator.pooled(values).value for values in by_part)
    error = integrator.pooled([sum(each) for each in by_rule]).error
    if has_own_noise(field.probe.objective):
        own = _own_noise(field, x, integrator, samples)
        parts = parts._replace(noise=parts.noise + own.value)
        error = error + own.error
    return parts, error


def _parts(field: Field, x: np.ndarray, rule: Rule) -> Parts:
    """By one rule. The noise is that of `Noisy` alone."""
    law = field.law
    quotients, inverse_gains = field.terms(x, rule.xi, rule.z)
    nu, cross, noise = np.zeros((3, len(x), len(x)))
    if law.telescopes or law.is_centred:
        # A constant in y then adds nothing. Taking out the mean leaves the least sampling error.
        constant = rule.mean(quotients)
    else:
        inverse_gain = rule.mean(inverse_gains)
        constant = field.unprobed_signal(float(field.taylor(x).value)) * inverse_gain
        nu = (constant**2 + field.fixed_baseline_variance * inverse_gain**2) * law.covariance(rule)
        cross = 2 * constant * rule.outer(rule.xi, rule.xi * (quotients - constant)[:, None])
    for autocovariance in field.noise_autocovariances:
        noise += rule.mean(inverse_gains**2) * law.added_noise(rule, autocovariance)
    return Parts(nu=nu, rest=_rest(field, x, rule, quotients, constant), cross=cross, noise=noise)


def _rest(field: Field, x: np.ndarray, rule: Rule, quotients: np.ndarray, constant: float) -> np.ndarray:
    """The part from f − ν. `quotients` is y/ε at the rule's own points."""

    def update_and_quotient(points: Points) -> np.ndarray:
        """Both are taken in one pass, since each lag costs new evaluations. The quotient is the last column."""
        at_points = quotients if points is rule.points else field.terms(x, points.xi, points.z).quotient
        varying = at_points[:, None] - constant
        return np.hstack([points.eta * varying, varying])

    lagged = rule.lagged(update_and_quotient)
    updates = [columns[:, :-1] for columns in lagged]
    rest = rule.over_lags(updates)
    if field.law.is_centred and isinstance(field.law, RandomLaw):
        rest += _through_baseline(field.law, rule, updates[0], [columns[:, -1] for columns in lagged])
    return rest


def _through_baseline(law: RandomLaw, rule: Rule, updates: np.ndarray, quotients: list[np.ndarray]) -> np.ndarray:
    """What the baseline adds by passing each measurement on to the draws after it.

    That is the martingale M_n = W_n·Σ_{j ≥ 1} g_j·y_{n−j}/ε: its variance, and its covariance with the `updates`
    η_n·y_n/ε of the steps that still hold W_n. `quotients` is y/ε by lag. Both have had their means taken out.
    """
    autocovariance = Tailed(np.array([rule.mean(quotients[0] * earlier) for earlier in quotients]), ratio=0.0)
    variance = autocovariance.two_sided_dot(law.draw_weights(1).autocorrelation()) * law.draw_covariance(rule)
    cross = np.zeros_like(variance)
    for age in range(law.lags):
        older_lags = range(age + 1, law.lags + 1)
        passed_on = np.sum([law.draw_weight(lag - age) * quotients[lag] for lag in older_lags], axis=0)
        cross += rule.outer(updates, rule.points.draws[:, age] * passed_on[:, None])
    return variance + cross + cross.T


def _own_noise(field: Field, x: np.ndarray, integrator: Integrator, samples: int) -> Integral:
    """What a `Stochastic` objective's noise adds to Σ, from about so many draws in all."""
    if not integrator.is_quadrature:
        rules = integrator.rules
    elif isinstance(field.law, RandomLaw):  # A grid would waste draws on points of little weight.
        rules = field.law.replicates(samples)
    else:
        rules = [integrator.rules[0]] * REPLICATES

    estimates, misfits, drawn = [], [], 0
    for rule in rules:
        noise = field.own_noise(x, rule, draws=samples // REPLICATES, first_draw=drawn)
        estimates.append(field.law.own_noise(rule, variances=np.mean(noise.in_quotient**2, axis=0)))
        misfits.append(noise.in_measurement.ravel())
        drawn += noise.in_measurement.size
    _check_mean(np.concatenate(misfits), float(field.taylor(x).value))
    return mean_of_replicates(estimates)


def _check_mean(misfits: np.ndarray, value: float) -> None:
    """Warn if the measurements less their `mean` do not average to zero."""
    if not np.isfinite(misfits).all():
        raise ValueError("Some of the objective's measurements near θ* are not finite, so there is no Σ.")
    bias = misfits.mean()
    standard_error = misfits.std() / np.sqrt(len(misfits))
    if abs(bias) > _MOST_STANDARD_ERRORS * standard_error + _ROUNDING * (1 + abs(value)):
        warnings.warn(
            f"Near θ* the objective's measurements average {bias:.3g} ± {2 * standard_error:.1g} above its noise-free "
            "value. The theory holds only if `mean` is their expected value.",
            stacklevel=2,
        )
