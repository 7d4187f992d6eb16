"""What the theory finds."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxsim.theory.probe import NoTheoryError
from jaxsim.theory.roots import spell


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
    """Σ's part from ν_n = −ξ_n·Γ(θ*)/ε. Centring removes it, and so does any exploration but an i.i.d. one."""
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

    @functools.cached_property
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

    @property
    def variance(self) -> float:
        """The trace of Σ."""
        return float(self.covariance.trace())

    @property
    def average_variance(self) -> float:
        """The trace of `average_covariance`: the limit of N times the average's mean-square distance from θ*."""
        return float(self.average_covariance.trace())

    def as_dict(self) -> dict[str, Any]:
        """Every number and array by name, but for the complex eigenvalues. Without stability the average's are NaN."""
        names = [*(field.name for field in dataclasses.fields(self)), "bias", "stable", "covariance", "variance"]
        average = self.average_covariance if self.stable else np.full_like(self.jacobian, np.nan)
        own = {name: getattr(self, name) for name in names}
        return own | {"average_covariance": average, "average_variance": average.trace()}

    def require_stable(self) -> None:
        if not self.stable:
            raise NoTheoryError(
                f"Runs do not settle at θ* = {spell(self.theta)}: the mean field's largest eigenvalue there is "
                f"{self.eigenvalues.real.max():.3g}. Start elsewhere, or remove flat directions from the objective."
            )
