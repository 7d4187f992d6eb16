"""Closed forms for ray methods on a quadratic, with the gradient g and the Hessian H in d dimensions.

All but `probe_free_share` are means over one direction that is uniform on the sphere.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxsim.methods import geometry
from jaxsim.objectives.base import Function
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.layout import Layout, ravel
from jaxsim.parts.values import is_number

_STRONGEST_CORRELATION = 0.999
"""Beyond it, the grid of `probe_free_share` would need thousands of points."""
_TAIL = 6
"""How many standard deviations that grid covers."""
_POINTS_PER_DEVIATION = 8


class _Invariants(NamedTuple):
    """All that the α-ray's laws need of g and H."""

    d: int
    square: float
    """‖g‖²."""
    trace: float
    """tr H."""
    along: float
    """λ_g = gᵀHg/‖g‖², the curvature along the gradient."""


def _invariants(g: ArrayLike, H: ArrayLike) -> _Invariants:
    g, H = np.asarray(g, float).ravel(), np.asarray(H, float)
    is_diagonal = H.shape == (g.size,)
    if not is_diagonal and H.shape != (g.size, g.size):
        raise ValueError(f"H must be a {g.size}×{g.size} matrix or its diagonal, but its shape is {H.shape}.")
    g_H_g = g @ (H * g if is_diagonal else H @ g)
    if not g_H_g > 0:
        raise ValueError(f"The curvature along the gradient must be positive, but gᵀHg is {g_H_g}.")
    trace = H.sum() if is_diagonal else H.trace()
    return _Invariants(d=g.size, square=g @ g, trace=trace, along=g_H_g / (g @ g))


def _effective_dimension(d: int, trace: Number, along: Number) -> Number:
    return d / (d + 2) * (trace / along + 2)


def effective_dimension(g: ArrayLike, H: ArrayLike) -> float:
    """How many dimensions the α-ray pays for: it makes 1/(2 d_eff) of the progress of exact gradient line search.

        d_eff = d/(d + 2)·(tr H/λ_g + 2),    λ_g = gᵀHg/‖g‖²

    Args:
        g: The gradient. The curvature along it must be positive.
        H: The Hessian, as a matrix or as the vector of its diagonal.

    Returns:
        d_eff. It is d if all curvatures are equal, and close to r + 2 if r of many are equal and the rest are 0.

    Source: chemokinetic optimization.

    Example:
        >>> import numpy as np
        >>> import jaxsim as js
        >>> js.theory.effective_dimension(np.ones(6), np.eye(6))
        6.0
    """
    d, _, trace, along = _invariants(g, H)
    return float(_effective_dimension(d, trace, along))


def effective_dimension_at(objective: Function, theta: PyTree) -> Array:
    """`effective_dimension` of any JAX objective at a point. It can be traced, so records can use it.

        d_eff = d/(d + 2)·(tr H/λ_g + 2),    g = ∇L(θ),    H = ∇²L(θ)

    H is never formed. Its trace takes d Hessian-vector products, unless the objective has a `hessian_trace` method.

    Args:
        objective: The loss L. Of a noisy one, the noise-free part is used.
        theta: The point θ, as an array or a pytree of arrays.

    Returns:
        d_eff as a JAX scalar. It means something only where the curvature along the gradient is positive.

    Source: chemokinetic optimization.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> round(float(js.theory.effective_dimension_at(js.Quadratic.low_rank(6, rank=2), jnp.ones(6))), 4)
        3.0
    """
    oracle = Oracle(objective, Layout.of(theta), jax.random.key(0))  # The key is for noise, which is not drawn.
    x = ravel(theta)
    _, along = geometry.gradient_curvature(oracle.value, x)
    return _effective_dimension(x.size, geometry.hessian_trace(oracle, x), along)


def best_alpha(g: ArrayLike, H: ArrayLike) -> float:
    """The α at which one α-ray move lowers the loss most, on average. `AlphaRay()` takes it at every move.

        α = (d + 2)‖g‖² / (tr H·‖g‖² + 2gᵀHg)

    Args:
        g: The gradient. The curvature along it must be positive.
        H: The Hessian, as a matrix or as the vector of its diagonal.

    Returns:
        The α at which `alpha_ray_change` is lowest.

    Source: chemokinetic optimization.

    Example:
        >>> import jaxsim as js
        >>> js.theory.best_alpha([1.0, 0.0], H=[4.0, 4.0])
        0.25
    """
    d, _, trace, along = _invariants(g, H)
    return float(d / (along * _effective_dimension(d, trace, along)))


def alpha_ray_change(alpha: ArrayLike, g: ArrayLike, H: ArrayLike) -> np.ndarray:
    """The expected change in loss from one α-ray move.

        E ΔL = −α‖g‖²/(2d) + α²(tr H·‖g‖² + 2gᵀHg)/(4d(d + 2))

    Args:
        alpha: α, or an array of them.
        g: The gradient. The curvature along it must be positive.
        H: The Hessian, as a matrix or as the vector of its diagonal.

    Returns:
        E ΔL for each α. It is negative where the move helps.

    Source: chemokinetic optimization.

    Example:
        >>> import jaxsim as js
        >>> js.theory.alpha_ray_change([1.0, 2.0], g=[1.0, 0.0], H=[1.0, 1.0]).tolist()
        [-0.125, 0.0]
    """
    d, square, trace, along = _invariants(g, H)
    alpha = np.asarray(alpha)
    fall_from_slope = alpha / (2 * d)
    rise_from_curvature = alpha**2 * (trace + 2 * along) / (4 * d * (d + 2))
    return square * (rise_from_curvature - fall_from_slope)


def probe_free_share(correlation: float) -> float:
    """The progress of `ProbeFreeRay` along whole runs under `Persistent(c)`, for large d and a known, equal curvature.

    Let b be the slope along the last direction at the end of a move, in units of ‖g‖/√d. A move uses up the slope
    that was expected downhill, and the turn adds a standard normal z. So b is a Markov chain:

        b′ = (c·b)₊ + √(1 − c²)·z,    share = 2·E (−c·b)₊²

    The mean is over the chain's stationary law, which is solved for on a grid, to about three digits.

    Args:
        correlation: c, from −0.999 to 0.999.

    Returns:
        The share of the progress that the ray oracle makes with independent directions. The barrier is 1/d.

    Source: our own; the manual's page on the probe-free controller derives it.

    Example:
        >>> import jaxsim as js
        >>> round(js.theory.probe_free_share(0.7), 2)
        0.14
    """
    c = correlation
    if not (is_number(c) and np.ndim(c) == 0 and abs(c) <= _STRONGEST_CORRELATION):
        raise ValueError(f"correlation must be one number within ±{_STRONGEST_CORRELATION}, but it is {c!r}.")
    c = float(c)
    deviation = math.sqrt(1 - c**2)
    spacing = deviation / _POINTS_PER_DEVIATION
    # The midpoints of cells. One edge lies at 0, where the chain has its kink.
    slopes = spacing * (np.arange(-_TAIL * _POINTS_PER_DEVIATION, _TAIL / spacing) + 0.5)
    left_over = np.maximum(c * slopes, 0)
    transitions = np.exp(-(((slopes[:, None] - left_over) / deviation) ** 2) / 2)
    law = _stationary_law(transitions / transitions.sum(axis=0))
    return float(2 * law @ np.minimum(c * slopes, 0) ** 2)


def _stationary_law(transitions: np.ndarray) -> np.ndarray:
    """The p with Tp = p and Σp = 1, where each column of T sums to 1. The two together are (I − T + 11ᵀ)p = 1."""
    size = len(transitions)
    return np.linalg.solve(np.eye(size) - transitions + 1, np.ones(size))
