"""Where a method will settle, how noisy it will be, and which step size will do."""

from jaxsim.theory.advice import Advice, advise, power_law
from jaxsim.theory.rays import (
    alpha_ray_change,
    best_alpha,
    effective_dimension,
    effective_dimension_at,
    probe_free_share,
)
from jaxsim.theory.spsa import Analysis, NoTheoryError, analyze, asymptotic_covariance, equilibrium, mean_field

__all__ = [
    "Advice",
    "Analysis",
    "NoTheoryError",
    "advise",
    "alpha_ray_change",
    "analyze",
    "asymptotic_covariance",
    "best_alpha",
    "effective_dimension",
    "effective_dimension_at",
    "equilibrium",
    "mean_field",
    "power_law",
    "probe_free_share",
]
