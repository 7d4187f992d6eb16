"""Σ, the sum over all lags of the autocovariance of f(θ*, ξ_n), part by part. See laws.py for the symbols."""

import warnings
from typing import NamedTuple

import numpy as np

from jaxsim.theory.field import Field
from jaxsim.theory.laws import REPLICATES, RandomLaw
from jaxsim.theory.rules import Points, Rule
from jaxsim.theory.sequences import Tailed

_MOST_STANDARD_ERRORS = 6
_ROUNDING = 1e-9


class Parts(NamedTuple):
    """As `Analysis` names them. The noise is that of `Noisy` alone."""

    nu: np.ndarray
    rest: np.ndarray
    cross: np.ndarray
    noise: np.ndarray


def covariance_parts(field: Field, x: np.ndarray, rule: Rule) -> Parts:
    """ν never enters a sum over lags, where it would swamp the answer."""
    law, (slopes, inverse_gains) = field.law, field.terms(x, rule.xi, rule.z)
    nu, cross, noise = np.zeros((3, len(x), len(x)))
    if law.telescopes or law.rate is not None:
        # A constant in y then adds nothing. Taking out the mean leaves the least sampling error.
        level = rule.mean(slopes)
    else:
        level = field.unprobed(float(field.local(x)[0])) * rule.mean(inverse_gains)
        nu = (level**2 + field.offset_variance * rule.mean(inverse_gains) ** 2) * law.covariance(rule)
        cross = 2 * level * rule.outer(rule.xi, rule.xi * (slopes - level)[:, None])

    def updates_and_slopes(points: Points) -> np.ndarray:
        own = (slopes if points is rule.points else field.terms(x, points.xi, points.z)[0])[:, None] - level
        return np.hstack([points.eta * own, own])

    lagged = rule.lagged(updates_and_slopes)
    rest = rule.over_lags([each[:, :-1] for each in lagged])
    if law.rate is not None and isinstance(law, RandomLaw):
        rest += _later_draws(law, rule, lagged[0][:, :-1], [each[:, -1] for each in lagged])
    for autocovariance in field.noise_autocovariances:
        noise += rule.mean(inverse_gains**2) * law.added_noise(rule, autocovariance)
    return Parts(nu, rest, cross, noise)


def _later_draws(law: RandomLaw, rule: Rule, updates: np.ndarray, slopes: list[np.ndarray]) -> np.ndarray:
    """What the baseline adds by passing each measurement on to the draws after it.

    That is the martingale M_n = W_n·Σ_{j ≥ 1} g_j·y_{n−j}/ε: its variance, and its covariance with the `updates`
    η_n·y_n/ε of the steps that still hold W_n. `slopes` is y/ε by lag. Both have had their means taken out.
    """
    autocovariance = Tailed(np.array([rule.mean(slopes[0] * each) for each in slopes]), 0.0)
    variance = autocovariance.two_sided_dot(law.draw_weights(1).autocorrelation()) * law.draw_covariance(rule)
    cross = np.zeros_like(variance)
    for age in range(law.lags):
        passed_on = np.sum([law.draw_weight(lag - age) * slopes[lag] for lag in range(age + 1, law.lags + 1)], axis=0)
        cross += rule.outer(updates, rule.points.draws[:, age] * passed_on[:, None])
    return variance + cross + cross.T


def own_noise_replicates(field: Field, x: np.ndarray, rules: list[Rule], samples: int) -> np.ndarray:
    """Independent estimates of what a `Stochastic` objective's noise adds to Σ, from about so many draws in all."""
    if isinstance(field.law, RandomLaw) and len(rules) < REPLICATES:  # A grid would waste draws on light points.
        rules = field.law.replicates(samples)
    estimates, misfits, drawn = [], [], 0
    for rule in rules if len(rules) == REPLICATES else rules[:1] * REPLICATES:
        repeats = -(-samples // (REPLICATES * len(rule.weights)))
        in_slopes, in_values = field.residuals(x, np.tile(rule.xi, (repeats, 1)), drawn)
        estimates.append(field.law.own_noise(rule, np.mean(in_slopes.reshape(repeats, -1) ** 2, axis=0)))
        misfits.append(in_values)
        drawn += len(in_values)
    _check_mean(np.concatenate(misfits), level=float(field.local(x)[0]))
    return np.array(estimates)


def _check_mean(misfits: np.ndarray, level: float) -> None:
    if not np.isfinite(misfits).all():
        raise ValueError("Some of the objective's measurements near θ* are not finite, so there is no Σ.")
    bias, error = misfits.mean(), misfits.std() / np.sqrt(len(misfits))
    if abs(bias) > _MOST_STANDARD_ERRORS * error + _ROUNDING * (1 + abs(level)):
        warnings.warn(
            f"Near θ* the objective's measurements average {bias:.3g} ± {2 * error:.1g} above its noise-free value. "
            "The theory holds only if `mean` is their expected value.",
            stacklevel=2,
        )
