"""Finding θ*: a rough flow leads to its basin, and Newton's method on the full rules takes it from there."""

import functools

import numpy as np

from jaxsim.parts.exploration import Cycle
from jaxsim.theory import roots
from jaxsim.theory.field import Field
from jaxsim.theory.rules import Rule, by_rule, pooled

_FLOW_SAMPLES = 2**12
_MOST_NEWTON_STEPS, _MOST_RESTARTS = 60, 2
_MOST_PROBED_DIMENSIONS = 128
"""A sampled mean field is off by √(d/points), so above this the quick rule's would lead nowhere."""
_SMOOTHING_PAIRS = 64
_ROUNDING = 1e-13


def quick_rule(field: Field) -> Rule:
    return field.law.rules(_FLOW_SAMPLES, quick=True)[0][0]


def find_root(field: Field, quick: Rule, rules: list[Rule], is_quadrature: bool) -> tuple[np.ndarray, ...]:
    """θ*, its error, and the Jacobian there."""
    used = rules[:1] if is_quadrature else rules

    def jacobian_at(x: np.ndarray) -> np.ndarray:
        return np.sum([field.jacobian(x, rule) for rule in used], axis=0) / len(used)

    if len(field.start) <= _MOST_PROBED_DIMENSIONS or isinstance(field.method.exploration, Cycle):
        rough = (functools.partial(field.mean, rule=quick), functools.partial(field.jacobian, rule=quick))
        x = roots.polish(*rough, roots.follow(*rough, field.start))
        jacobian = field.jacobian(x, quick)
    else:
        x = _end_of_smoothed_flow(field, quick)
        jacobian = jacobian_at(x)
    for _ in range(_MOST_RESTARTS):
        x, error, is_done = _refined(field, x, jacobian, rules, is_quadrature)
        jacobian = jacobian_at(x)
        if is_done:
            break
    return x, error, jacobian


def _end_of_smoothed_flow(field: Field, quick: Rule) -> np.ndarray:
    """Follow −E[ηξᵀ]·E∇Γ(θ + εξ). It is f̄ for Gaussian draws, near it for others, and its error has no factor √d."""
    picked = quick.xi[np.random.default_rng(0).choice(len(quick.xi), _SMOOTHING_PAIRS, replace=False)]
    directions, response = np.concatenate([picked, -picked]), quick.mean(quick.points.eta * quick.xi)
    return roots.follow(
        lambda x: -response * field.smoothed_gradient(x, directions),
        lambda x: -response[:, None] * field.local(x)[2],
        field.start,
    )


def _refined(
    field: Field, x: np.ndarray, jacobian: np.ndarray, rules: list[Rule], is_quadrature: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A root and its error by Newton's steps with one Jacobian, and whether they ended well within that error."""
    last, gain = np.inf, 1 / field.terms(x, rules[0].xi[:1], rules[0].z[:1])[1][0]
    for _ in range(_MOST_NEWTON_STEPS):
        means = np.array(by_rule(functools.partial(field.mean, x), rules))
        step, error = pooled(roots.newton_step(means.T, jacobian).T, is_quadrature)
        size = np.linalg.norm(step)
        enough = _ROUNDING * (np.linalg.norm(x) + gain) + (0 if is_quadrature else 0.1 * np.linalg.norm(error))
        is_done = size <= enough
        if is_done or size >= 0.9 * last:
            break
        x, last = x + step, size
    return x + step * is_done, error + np.abs(step), bool(is_done)


def optimum_near(field: Field, x: np.ndarray) -> np.ndarray:
    """The stationary point of Γ that gradient flow reaches from x, or NaN."""
    descent = (lambda y: -field.gradient(y), lambda y: -field.local(y)[2])
    try:
        return roots.polish(*descent, roots.follow(*descent, x))
    except roots.Stalled:
        return np.full_like(x, np.nan)
