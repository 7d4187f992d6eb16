"""Where a method will settle, how noisy it will be, and which step size will do.

`analyze` is the place to start for SPSA, and `effective_dimension` for ray methods.
"""

# The modules of SPSA's theory, each of which uses only those above it:
#
#   sequences, roots, errors    sums with geometric tails; the root of a vector field; what is refused
#   rules                       weighted points for an integral
#   laws, random_law, periodic  the rules that suit each kind of exploration
#   probe                       one step of the method, in JAX
#   field, traced               its mean over a rule: compiled for NumPy, or inside a traced function
#   settling, covariance        θ* and Σ
#   analysis, labelled, spsa    the result, a sweep of results, and the public functions
#   finite, advice              a run of finite length

from jaxsim.theory.advice import Advice, Outlook, advise, power_law
from jaxsim.theory.analysis import Analysis
from jaxsim.theory.errors import NoTheoryError
from jaxsim.theory.rays import (
    alpha_ray_change,
    best_alpha,
    effective_dimension,
    effective_dimension_at,
    probe_free_share,
)
from jaxsim.theory.spsa import analyze, asymptotic_covariance, equilibrium, mean_field

__all__ = [
    "Advice",
    "Analysis",
    "NoTheoryError",
    "Outlook",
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
