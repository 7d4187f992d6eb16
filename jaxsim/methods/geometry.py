"""Slopes and curvatures by automatic differentiation, without forming the Hessian."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import noise_free
from jaxsim.objectives.oracle import Oracle

Flat = Callable[[Array], Array]
NO_CURVATURE = {
    "no_curvature": "a move was skipped, because the objective fell along a direction whose curvature was not "
    "positive. AlphaRay with a given alpha needs no curvature."
}


def slope_and_curvature(loss: Flat, x: Array, u: Array) -> tuple[Array, Array]:
    """gᵀu and uᵀHu."""
    return jax.jvp(lambda point: jax.jvp(loss, (point,), (u,))[1], (x,), (u,))


def line_minimum(slope: Array, curvature: Array) -> tuple[Array, Array]:
    """The s that minimises slope·s + curvature·s²/2, or 0 where none does; and whether a descent was thus forgone.

    A NaN passes through, so that the run is flagged as diverged.
    """
    flat = curvature <= 0
    return -slope * jnp.where(flat, 0, 1 / curvature), flat & (slope != 0)


def hessian_trace(oracle: Oracle, x: Array) -> Array:
    objective = noise_free(oracle.objective)
    if hasattr(objective, "hessian_trace"):
        return jnp.asarray(objective.hessian_trace(oracle.layout.unravel(x)), x.dtype)

    def diagonal(i: Array) -> Array:
        return slope_and_curvature(oracle.value, x, (jnp.arange(x.size) == i).astype(x.dtype))[1]

    return jax.lax.map(diagonal, jnp.arange(x.size), batch_size=min(x.size, 32)).sum()


def gradient_curvature(loss: Flat, x: Array) -> tuple[Array, Array]:
    """The gradient, and the curvature λ_g = gᵀHg/‖g‖² along it, which is 0 where g is."""
    g = jax.grad(loss)(x)
    return g, slope_and_curvature(loss, x, unit(g))[1]


def best_alpha(loss: Flat, x: Array, trace: Array) -> tuple[Array, Array]:
    """(d+2) / (tr H + 2λ_g), or 0 where that is not positive; and whether a descent was thus forgone."""
    g, along = gradient_curvature(loss, x)
    alpha, stuck = line_minimum(jnp.asarray(-(x.size + 2), x.dtype), trace + 2 * along)
    return alpha, stuck & (g @ g > 0)


def unit(v: Array) -> Array:
    """v/‖v‖, or 0."""
    norm = jnp.sqrt(v @ v)
    return v * jnp.where(norm == 0, 0, 1 / norm)


def orthonormal_rows(rows: Array) -> Array:
    return jnp.linalg.qr(rows.T)[0].T
