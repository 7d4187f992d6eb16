"""Finding θ*: a rough flow leads to its basin, and Newton's method on the full rules takes it from there."""

import functools
from typing import NamedTuple

import numpy as np

from jaxsim.parts.exploration import Cycle
from jaxsim.theory import roots
from jaxsim.theory.field import Field
from jaxsim.theory.rules import Integrator, Rule

_FLOW_SAMPLES = 2**12
_MOST_JACOBIANS = 2
"""One on the full rules is costly, so Newton's steps share it."""
_MOST_PROBED_DIMENSIONS = 128
"""A sampled mean field is off by √(d/points), so above this the rough rule's would lead nowhere."""
_SMOOTHING_PAIRS = 64
_NEGLIGIBLE_SHARE = 0.1
"""A Newton step under this share of the sampling error changes nothing."""


class Root(NamedTuple):
    theta: np.ndarray
    error: np.ndarray
    jacobian: np.ndarray


def rough_rule(field: Field) -> Rule:
    return field.law.quick_rule(_FLOW_SAMPLES)


def find_root(field: Field, rough: Rule, integrator: Integrator) -> Root:
    """The θ* that the mean flow reaches from the field's start."""

    def jacobian_at(x: np.ndarray) -> np.ndarray:
        return np.mean([field.jacobian(x, rule) for rule in integrator.counted], axis=0)

    is_rough_rule_exact = isinstance(field.method.exploration, Cycle)
    if len(field.start) <= _MOST_PROBED_DIMENSIONS or is_rough_rule_exact:
        x = roots.root_from(lambda x: field.mean(x, rough), lambda x: field.jacobian(x, rough), field.start)
        jacobian = field.jacobian(x, rough)
    else:
        x = _end_of_smoothed_flow(field, rough)
        jacobian = jacobian_at(x)
    for _ in range(_MOST_JACOBIANS):
        x, error, has_converged = _refined(field, x, jacobian, integrator)
        jacobian = jacobian_at(x)
        if has_converged:
            break
    return Root(theta=x, error=error, jacobian=jacobian)


def _end_of_smoothed_flow(field: Field, rough: Rule) -> np.ndarray:
    """Follow −E[ηξᵀ]·E∇Γ(θ + εξ). It is f̄ for Gaussian draws, near it for others, and its error has no factor √d."""
    picked = np.random.default_rng(0).choice(len(rough.xi), _SMOOTHING_PAIRS, replace=False)
    directions = np.concatenate([rough.xi[picked], -rough.xi[picked]])
    response = rough.mean(rough.eta * rough.xi)  # The diagonal of E ηξᵀ.
    return roots.follow(
        lambda x: -response * field.smoothed_gradient(x, directions),
        lambda x: -response[:, None] * field.taylor(x).hessian,
        field.start,
    )


def _refined(
    field: Field, x: np.ndarray, jacobian: np.ndarray, integrator: Integrator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A root and its error by Newton's steps with one Jacobian, and whether they ended well within that error."""
    rule = integrator.rules[0]
    gain = 1 / field.terms(x, rule.xi[:1], rule.z[:1]).inverse_gain[0]
    last_size = np.inf
    for _ in range(roots.MOST_NEWTON_STEPS):
        means = np.array(integrator.by_rule(functools.partial(field.mean, x)))
        step, error = integrator.pooled(roots.newton_step(means.T, jacobian).T)
        size = float(np.linalg.norm(step))
        negligible = roots.ROUNDING * (np.linalg.norm(x) + gain)
        if not integrator.is_quadrature:
            negligible += _NEGLIGIBLE_SHARE * np.linalg.norm(error)
        if size <= negligible:
            return x + step, error + np.abs(step), True
        if size >= roots.LEAST_SHRINKING * last_size:
            break
        x, last_size = x + step, size
    return x, error + np.abs(step), False


def optimum_near(field: Field, x: np.ndarray) -> np.ndarray:
    """The stationary point of Γ that gradient flow reaches from x. It is NaN if the flow ends at a kink."""
    try:
        return roots.root_from(lambda x: -field.gradient(x), lambda x: -field.taylor(x).hessian, x)
    except roots.Stalled:
        return np.full_like(x, np.nan)
