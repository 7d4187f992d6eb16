"""Closed forms for ray methods on a quadratic. H is a matrix, or a vector that is its diagonal."""

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxsim.methods import geometry
from jaxsim.objectives.base import Function
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.layout import Layout, ravel


def _invariants(g: ArrayLike, H: ArrayLike) -> tuple[int, float, float, float]:
    """d, ‖g‖², tr H and λ_g = gᵀHg/‖g‖²."""
    g, H = np.asarray(g, float).ravel(), np.asarray(H, float)
    if H.shape not in ((g.size,), (g.size, g.size)):
        raise ValueError(f"H must be a {g.size}×{g.size} matrix or its diagonal, but its shape is {H.shape}.")
    along = g @ (H * g if H.ndim == 1 else H @ g)
    if not along > 0:
        raise ValueError(f"The curvature along the gradient must be positive, but gᵀHg is {along}.")
    return g.size, g @ g, H.sum() if H.ndim == 1 else H.trace(), along / (g @ g)


def _effective_dimension(d: int, trace: Number, along: Number) -> Number:
    return d / (d + 2) * (trace / along + 2)


def effective_dimension(g: ArrayLike, H: ArrayLike) -> float:
    """d/(d+2)·(tr H/λ_g + 2). The best α-ray makes 1/(2 d_eff) of the progress of exact gradient line search.

    >>> js.theory.effective_dimension(np.ones(6), np.eye(6))
    6.0
    """
    d, _, trace, along = _invariants(g, H)
    return float(_effective_dimension(d, trace, along))


def effective_dimension_at(objective: Function, theta: PyTree) -> Array:
    """d_eff of any JAX objective at a point, without forming H. It can be traced, so records can use it."""
    oracle, x = Oracle(objective, Layout.of(theta), jax.random.key(0)), ravel(theta)
    along = geometry.gradient_curvature(oracle.value, x)[1]
    return _effective_dimension(x.size, geometry.hessian_trace(oracle, x), along)


def best_alpha(g: ArrayLike, H: ArrayLike) -> float:
    """The α at which `alpha_ray_change` is lowest."""
    d, _, trace, along = _invariants(g, H)
    return float(d / (along * _effective_dimension(d, trace, along)))


def alpha_ray_change(alpha: ArrayLike, g: ArrayLike, H: ArrayLike) -> np.ndarray:
    """The expected change in loss from one α-ray move: −α‖g‖²/(2d) + α²(tr H·‖g‖² + 2gᵀHg)/(4d(d+2))."""
    d, square, trace, along = _invariants(g, H)
    alpha = np.asarray(alpha)
    return square * (-alpha / (2 * d) + alpha**2 * (trace + 2 * along) / (4 * d * (d + 2)))
