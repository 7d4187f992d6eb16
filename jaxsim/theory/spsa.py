"""θ*, its bias and the asymptotic covariance of SPSA, for any JAX objective (Lauand and Meyn, arXiv 2509.04424)."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import special

from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree
from jaxsim.theory import roots
from jaxsim.theory.field import Field, NoTheoryError
from jaxsim.theory.rules import Rule

__all__ = ["Analysis", "NoTheoryError", "analyze", "asymptotic_covariance", "equilibrium", "mean_field"]
SAMPLES = 2**17
_FLOW_SAMPLES = 2**11


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The limit of a method near θ*. Vectors and matrices are over the flat coordinates.

    Errors bound the integration error: the gap to a coarser quadrature, or a 95% interval over replicates.
    """

    theta: np.ndarray
    """θ*, the root of the mean field."""
    theta_error: np.ndarray
    optimum: np.ndarray
    """The stationary point of Γ that gradient flow reaches from θ*. It is NaN if there is none, as at a kink."""
    value: float
    """Γ(θ*)."""
    gain: float
    """ε(θ*)."""
    jacobian: np.ndarray
    """A, the derivative of the mean field at θ*."""
    hessian: np.ndarray
    exploration_covariance: np.ndarray
    nu: np.ndarray
    """Σ's part from ν_n = −ξ_n·Γ(θ*)/ε."""
    rest: np.ndarray
    """Σ's part from f − ν."""
    cross: np.ndarray
    """Σ's part from the covariances of ν and the rest, both ways and over all lags."""
    noise: np.ndarray
    """Σ's part from measurement noise."""
    covariance_error: np.ndarray
    integration: str

    @property
    def bias(self) -> np.ndarray:
        return self.theta - self.optimum

    @property
    def eigenvalues(self) -> np.ndarray:
        return np.linalg.eigvals(self.jacobian)

    @property
    def stable(self) -> bool:
        """Whether every eigenvalue of A has a negative real part, beyond rounding."""
        return bool(self.eigenvalues.real.max() < -1e-12 * np.abs(self.eigenvalues).max())

    @property
    def covariance(self) -> np.ndarray:
        """Σ, the limit of N·Cov of the mean of f̄(θ_k) over N steps."""
        return self.nu + self.rest + self.cross + self.noise

    @property
    def average_covariance(self) -> np.ndarray:
        """A⁻¹ΣA⁻ᵀ, the limit of N·Cov of the Polyak–Ruppert average."""
        self.require_stable()
        return np.linalg.solve(self.jacobian, np.linalg.solve(self.jacobian, self.covariance).T)

    def require_stable(self) -> None:
        if not self.stable:
            raise NoTheoryError(
                f"Runs do not settle at θ* = {self.theta}: the mean field's largest eigenvalue there is "
                f"{self.eigenvalues.real.max():.3g}. Start elsewhere, or remove flat directions from the objective."
            )


def _pooled(fn: Callable[[Rule], Any], rules: list[Rule], is_quadrature: bool) -> tuple[np.ndarray, np.ndarray]:
    """An integral and its error."""
    values = np.array([fn(rule) for rule in rules])
    if is_quadrature:
        return values[0], np.abs(values[0] - values[1])
    return values.mean(0), special.stdtrit(len(rules) - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(len(rules))


def _covariance_parts(field: Field, x: np.ndarray, rule: Rule) -> list[np.ndarray]:
    """Σ's four parts, and their sum. ν never enters a sum over lags, where it would swamp the answer."""
    slope, inverse_gain = field.terms(x, rule.xi, rule.z)
    level = field.unprobed(field.local(x)[0]) * rule.mean(inverse_gain)
    spread = field.law.covariance(rule)
    # Where ξ telescopes, so does any multiple of it. Taking out the largest leaves the least sampling error.
    centre = rule.mean(slope) if field.law.telescopes else level
    rest = rule.long_run_covariance(lambda xi, z: -xi * (field.terms(x, xi, z)[0] - centre)[:, None])
    nu, cross = np.zeros((2, *rest.shape))
    if not field.law.telescopes:
        nu, cross = level**2 * spread, 2 * level * rule.outer(rule.xi, rule.xi * (slope - level)[:, None])
    noise = field.signal_variance * rule.mean(inverse_gain**2) * spread
    return [nu, rest, cross, noise, nu + rest + cross + noise]


def _optimum(field: Field, x: np.ndarray) -> np.ndarray:
    descent = (lambda y: -field.local(y)[1], lambda y: -field.local(y)[2])
    try:
        return roots.polish(*descent, roots.follow(*descent, x))
    except roots.Stalled:
        return np.full_like(x, np.nan)


def analyze_field(field: Field, samples: int) -> Analysis:
    quick = field.law.rules(_FLOW_SAMPLES * 2, quick=True)[0][0]
    rules, is_quadrature = field.law.rules(samples)
    used = rules[:1] if is_quadrature else rules

    def pooled(fn: Callable[..., np.ndarray]) -> roots.Map:
        return lambda x: np.mean([fn(x, rule) for rule in used], axis=0)

    rough_jacobian = functools.partial(field.jacobian, rule=quick)
    x = roots.follow(functools.partial(field.mean, rule=quick), rough_jacobian, field.start)
    x = roots.polish(pooled(field.mean), rough_jacobian, x)
    jacobian, (value, _, hessian) = pooled(field.jacobian)(x), field.local(x)
    x = roots.polish(pooled(field.mean), lambda _: jacobian, x)
    step, error = _pooled(lambda rule: roots.newton_step(field.mean(x, rule), jacobian), rules, is_quadrature)
    parts, errors = _pooled(functools.partial(_covariance_parts, field, x), rules, is_quadrature)
    points = sum(len(rule.weights) for rule in used)
    return Analysis(
        theta=x,
        theta_error=error + np.abs(step),
        optimum=_optimum(field, x),
        value=float(value),
        gain=float(1 / quick.mean(field.terms(x, quick.xi, quick.z)[1])),
        jacobian=jacobian,
        hessian=hessian,
        exploration_covariance=field.law.covariance(rules[0]),
        nu=parts[0],
        rest=parts[1],
        cross=parts[2],
        noise=parts[3],
        covariance_error=errors[4],
        integration=f"{'quadrature' if is_quadrature else 'quasi-Monte Carlo'} on {points:,} points",
    )


def analyze(
    method: Any, objective: Function, theta0: PyTree, *, n: int | None = None, samples: int = SAMPLES
) -> Analysis:
    """All that theory says of `SPSA1` or `SPSA2` near the root that the mean flow reaches from `theta0`.

    A gain that changes with the step is fixed at step `n`. `samples` sets the cost where quadrature does not fit.
    The step size plays no part in the limit; see `advise` for finite runs.

    >>> method = js.SPSA1(0.01, 0.5, js.Rademacher())
    >>> analysis = js.theory.analyze(method, lambda x: x**2 + 1, 3.0)
    >>> analysis.stable, round(analysis.nu.item(), 9), round(analysis.covariance.item(), 9)
    (True, 4.0, 6.25)
    """
    if samples < 2**6:
        raise ValueError(f"samples must be at least 64, but it is {samples}.")
    with jax.enable_x64(True):
        return analyze_field(Field(method, objective, theta0, n), samples)


def equilibrium(method: Any, objective: Function, theta0: PyTree, **options: Any) -> PyTree:
    """θ*, in the shape of `theta0`. `analyze` takes the same options, and also gives the error and the stability."""
    with jax.enable_x64(True):
        field = Field(method, objective, theta0, options.pop("n", None))
        return field.layout.unravel(analyze_field(field, options.pop("samples", SAMPLES), **options).theta)


def asymptotic_covariance(method: Any, objective: Function, theta0: PyTree, **options: Any) -> np.ndarray:
    """Σ, as a d×d matrix. `analyze` takes the same options, and also gives its error and its parts."""
    analysis = analyze(method, objective, theta0, **options)
    analysis.require_stable()
    error, size = analysis.covariance_error.trace(), analysis.covariance.trace()
    if error > 0.05 * size and error > 1e-20:
        warnings.warn(f"Σ has trace {size:.3g} ± {error:.2g}. Pass more samples, or see theory.analyze.", stacklevel=2)
    return analysis.covariance


def mean_field(
    method: Any, objective: Function, theta: PyTree, *, n: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """f̄(θ), which is about −Σ_ξ∇Γ(θ), and its integration error, over the flat coordinates."""
    with jax.enable_x64(True):
        field = Field(method, objective, theta, n)
        return _pooled(functools.partial(field.mean, field.start), *field.law.rules(SAMPLES))
