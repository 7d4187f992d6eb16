"""What the theory finds for one method on one objective."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxsim.parts.values import whole
from jaxsim.theory.covariance import covariance_at
from jaxsim.theory.errors import NoTheoryError
from jaxsim.theory.field import Field
from jaxsim.theory.roots import spell
from jaxsim.theory.settling import find_root, optimum_near, rough_rule

_DEFAULT_SAMPLES = 2**17
_FEWEST_SAMPLES, _MOST_SAMPLES = 2**6, 2**31
_MOST_NUMBERS = 2**24
"""By default the samples hold no more coordinates than this, which bounds the time and the memory."""
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The limit of SPSA near its equilibrium θ*, as `analyze` returns it.

    The mean field f̄ is the expected update over the step size, and θ* is its root. Σ is the limit of N·Cov of the
    mean of f̄(θ_k) over N steps. It has four parts:

        Σ = nu + rest + cross + noise

    Vectors and matrices are over the flat coordinates. An error is that of the integration: the gap to a coarser
    quadrature, or half of a 95% interval over replicates.

    Args:
        theta: θ*.
        theta_error: Its error.
        optimum: The stationary point of the objective Γ that gradient flow reaches from θ*. It is NaN if there is
            none, as at a kink.
        value: Γ(θ*).
        gain: ε(θ*).
        jacobian: A, the derivative of the mean field at θ*.
        hessian: H, the Hessian of Γ at θ*.
        exploration_covariance: Σ_ξ, the covariance of a direction ξ.
        nu: Σ's part from ν = −ξ·Γ(θ*)/ε. Centring removes it, and so does any exploration but an i.i.d. one.
        rest: Σ's part from the update less ν.
        cross: Σ's part from the covariances of ν and the rest, both ways and over all lags.
        noise: Σ's part from measurement noise.
        covariance_error: The error of each entry of Σ.
        integration: How the integrals were taken, and on how many points.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        >>> import jaxsim as js
        >>> limit = js.theory.analyze(js.SPSA1(0.01, 0.5, js.Rademacher()), lambda x: (x - 3) ** 2 + 1, 0.0)
        >>> limit.theta.round(9).tolist(), limit.stable, round(limit.average_variance, 9)
        ([3.0], True, 1.5625)
    """

    theta: np.ndarray
    theta_error: np.ndarray
    optimum: np.ndarray
    value: float
    gain: float
    jacobian: np.ndarray
    hessian: np.ndarray
    exploration_covariance: np.ndarray
    nu: np.ndarray
    rest: np.ndarray
    cross: np.ndarray
    noise: np.ndarray
    covariance_error: np.ndarray
    integration: str

    @property
    def bias(self) -> np.ndarray:
        """θ* less the `optimum`."""
        return self.theta - self.optimum

    @functools.cached_property
    def eigenvalues(self) -> np.ndarray:
        """Those of A. They may be complex."""
        return np.linalg.eigvals(self.jacobian)

    @property
    def stable(self) -> bool:
        """Whether every eigenvalue of A has a negative real part, beyond rounding."""
        return bool(self.eigenvalues.real.max() < -_ROUNDING * np.abs(self.eigenvalues).max())

    @property
    def covariance(self) -> np.ndarray:
        """Σ, the limit of N·Cov of the mean of f̄(θ_k) over N steps."""
        return self.nu + self.rest + self.cross + self.noise

    @property
    def average_covariance(self) -> np.ndarray:
        """A⁻¹ΣA⁻ᵀ, the limit of N·Cov of the Polyak–Ruppert average. It needs a `stable` θ*."""
        self.require_stable()
        half_solved = np.linalg.solve(self.jacobian, self.covariance)
        return np.linalg.solve(self.jacobian, half_solved.T)

    @property
    def variance(self) -> float:
        """The trace of Σ."""
        return float(self.covariance.trace())

    @property
    def average_variance(self) -> float:
        """The trace of `average_covariance`: the limit of N times the average's mean-square distance from θ*."""
        return float(self.average_covariance.trace())

    def as_dict(self) -> dict[str, Any]:
        """Every field and property by name, but for the complex eigenvalues.

        Returns:
            What `analyze` stores at each point of a sweep. If θ* is not stable, the average's entries are NaN.

        Example:
            >>> import jaxsim as js
            >>> at_maximum = js.theory.analyze(js.SPSA2(0.1, 0.1, js.Rademacher()), lambda x: -(x**2), 0.0)
            >>> float(at_maximum.as_dict()["average_variance"])
            nan
        """
        names = [field.name for field in dataclasses.fields(self)] + ["bias", "stable", "covariance", "variance"]
        entries = {name: getattr(self, name) for name in names}
        average = self.average_covariance if self.stable else np.full_like(self.jacobian, np.nan)
        return entries | {"average_covariance": average, "average_variance": average.trace()}

    def require_stable(self) -> None:
        """Make sure that runs can settle at θ*.

        Raises:
            NoTheoryError: If θ* is not `stable`.

        Example:
            >>> import jaxsim as js
            >>> js.theory.analyze(js.SPSA2(0.1, 0.1, js.Rademacher()), lambda x: x**2, 1.0).require_stable()
        """
        if not self.stable:
            raise NoTheoryError(
                f"Runs do not settle at θ* = {spell(self.theta)}: the mean field's largest eigenvalue there is "
                f"{self.eigenvalues.real.max():.3g}. Start elsewhere, or remove flat directions from the objective."
            )


def checked_samples(samples: int | None) -> int | None:
    return None if samples is None else whole("samples", samples, _FEWEST_SAMPLES, _MOST_SAMPLES)


def samples_or_default(samples: int | None, field: Field) -> int:
    return checked_samples(samples) or min(_DEFAULT_SAMPLES, _MOST_NUMBERS // field.layout.size)


def analyze_field(field: Field, samples: int | None = None) -> Analysis:
    samples = samples_or_default(samples, field)
    rough, integrator = rough_rule(field), field.law.integrator(samples)
    root = find_root(field, rough, integrator)
    taylor = field.taylor(root.theta)
    parts, covariance_error = covariance_at(field, root.theta, integrator, samples)
    inverse_gain = rough.mean(field.terms(root.theta, rough.xi, rough.z).inverse_gain)
    technique = "quadrature" if integrator.is_quadrature else field.law.sampling
    points = sum(len(rule.weights) for rule in integrator.counted)
    return Analysis(
        theta=root.theta,
        theta_error=root.error,
        optimum=optimum_near(field, root.theta),
        value=float(taylor.value),
        gain=float(1 / inverse_gain),
        jacobian=root.jacobian,
        hessian=taylor.hessian,
        exploration_covariance=field.law.covariance(integrator.rules[0]),
        covariance_error=covariance_error,
        integration=f"{technique} on {points:,} points",
        **parts._asdict(),
    )
