"""Slopes and curvatures by automatic differentiation, without forming the Hessian."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.noise import noise_free
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.directions import unit

Flat = Callable[[Array], Array]
"""A loss as a function of the flat iterate."""
NO_CURVATURE = {
    "no_curvature": "a move was skipped, because the objective fell along a direction whose curvature was not "
    "positive. AlphaRay with a given alpha needs no curvature."
}
_AXES_AT_ONCE = 32
"""How many of H's diagonal entries are computed together. It bounds the memory that a trace takes."""


def slope_along(loss: Flat, x: Array, u: Array) -> Array:
    """gᵀu at x."""
    _, slope = jax.jvp(loss, (x,), (u,))
    return slope


def slope_and_curvature(loss: Flat, x: Array, u: Array) -> tuple[Array, Array]:
    """gᵀu and uᵀHu at x."""
    return jax.jvp(lambda point: slope_along(loss, point, u), (x,), (u,))


def line_minimum(slope: Array, curvature: Array) -> tuple[Array, Array]:
    """The lowest point of the parabola slope·s + curvature·s²/2.

    Returns:
        Its s, or 0 if it has none; and whether a descent was thus forgone. A NaN passes through, so that the run is
        flagged as diverged.
    """
    has_no_minimum = curvature <= 0
    length = -slope * jnp.where(has_no_minimum, 0, 1 / curvature)
    is_stuck = has_no_minimum & (slope != 0)
    return length, is_stuck


def hessian_trace(oracle: Oracle, x: Array) -> Array:
    """tr H at x: from the objective's own `hessian_trace` if it has one, and otherwise axis by axis."""
    objective = noise_free(oracle.objective)
    if hasattr(objective, "hessian_trace"):
        return jnp.asarray(objective.hessian_trace(oracle.layout.unravel(x)), x.dtype)

    def diagonal_entry(i: Array) -> Array:
        axis = (jnp.arange(x.size) == i).astype(x.dtype)
        _, curvature = slope_and_curvature(oracle.value, x, axis)
        return curvature

    diagonal = jax.lax.map(diagonal_entry, jnp.arange(x.size), batch_size=min(x.size, _AXES_AT_ONCE))
    return diagonal.sum()


def gradient_curvature(loss: Flat, x: Array) -> tuple[Array, Array]:
    """The gradient, and the curvature λ_g = gᵀHg/‖g‖² along it, which is 0 where g is."""
    gradient = jax.grad(loss)(x)
    _, curvature = slope_and_curvature(loss, x, unit(gradient))
    return gradient, curvature


def best_alpha(loss: Flat, x: Array, trace: Array) -> tuple[Array, Array]:
    """The α-ray's best α at x, for a direction that is uniform on the sphere.

    Returns:
        (d + 2)/(tr H + 2λ_g), or 0 where that is not positive; and whether a descent was thus forgone.
    """
    gradient, along_gradient = gradient_curvature(loss, x)
    # The mean change in loss is a parabola in α. These are its slope and curvature, up to a common factor.
    slope, curvature = jnp.asarray(-(x.size + 2), x.dtype), trace + 2 * along_gradient
    alpha, is_stuck = line_minimum(slope, curvature)
    return alpha, is_stuck & (gradient @ gradient > 0)


def orthonormal_rows(rows: Array) -> Array:
    """As many orthonormal rows, with the same span."""
    columns, _ = jnp.linalg.qr(rows.T)
    return columns.T
