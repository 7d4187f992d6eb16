"""Ray methods that are told about the objective: oracles, which bound what a causal controller can do.

The world offers a unit direction u. A method picks only a length s ≥ 0, and θ ← θ + s·u. The gradient g and the
Hessian H are those of the noise-free objective, by automatic differentiation, and H is never formed.
In the counts, an oracle pays one evaluation a move.
"""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.geometry import (
    NO_CURVATURE,
    best_alpha,
    hessian_trace,
    line_minimum,
    orthonormal_rows,
    slope_along,
    slope_and_curvature,
)
from jaxsim.methods.rays.world import RayMethod, move, next_offer, own_memory
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts import streams
from jaxsim.parts.base import Number, static
from jaxsim.parts.directions import is_uniform_on_sphere
from jaxsim.parts.values import is_finite_matrix


class RayOracle(RayMethod):
    """The best move along the offered ray, on a quadratic. No controller of lengths makes a better one.

        s = (−gᵀu)₊ / uᵀHu

    Where uᵀHu ≤ 0 the quadratic model has no minimum. The run then stays put, and `no_curvature` counts the move.

    Args:
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the ray oracle of chemokinetic optimization; see docs/rays.md.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.RayOracle(), lambda x: x @ x, [1.0, 1.0], runs=4, steps=200)
        >>> bool(abs(result["theta"]).max() < 1e-6)
        True
    """

    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        offer = next_offer(self.directions, state, key, n)
        slope, curvature = slope_and_curvature(oracle.value, state.x, offer.direction)
        length, is_stuck = line_minimum(jnp.minimum(slope, 0), curvature)
        return move(state, offer, length, {"evaluations": 1, "no_curvature": is_stuck})


class AlphaRay(RayMethod):
    """A move in proportion to how steeply the loss falls along the offered ray.

        s = α·(−gᵀu)₊

    Without `alpha`, each move takes the α that is best on the local quadratic for a u uniform on the sphere:

        α = (d + 2)‖g‖² / (tr H·‖g‖² + 2gᵀHg)

    That costs a gradient, and d Hessian-vector products unless the objective has a `hessian_trace` method.
    If the denominator is not positive the run stays put, and `no_curvature` counts the move.

    Args:
        alpha: α. It must be given unless each direction is uniform on the sphere, as those of `Sphere`, `Gaussian`
            and `Persistent` are.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the α-ray of chemokinetic optimization; see docs/rays.md.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.AlphaRay(1.0), lambda x: x @ x / 2, [1.0, 1.0], runs=4, steps=200)
        >>> bool(abs(result["theta"]).max() < 1e-6)
        True
    """

    alpha: Number | None = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        offer = next_offer(self.directions, state, key, n)
        alpha = self.alpha
        counts: dict[str, Number] = {"evaluations": 1}
        if alpha is None:
            self._require_uniform_directions(state.x)
            alpha, is_stuck = best_alpha(oracle.value, state.x, hessian_trace(oracle, state.x))
            counts |= {"gradient_evaluations": 1, "no_curvature": is_stuck}
        slope = slope_along(oracle.value, state.x, offer.direction)
        return move(state, offer, alpha * jnp.maximum(-slope, 0), counts)

    def _require_uniform_directions(self, x: Array) -> None:
        """In one dimension the best α is 1/H, whatever the directions."""
        if x.size > 1 and not is_uniform_on_sphere(self.directions):
            raise ValueError(
                "AlphaRay: the best alpha is known only for directions that are each uniform on the sphere, "
                f"not for {type(self.directions).__name__}. Give alpha, or use RayOracle."
            )

    def check(self) -> None:
        if self.alpha is not None:
            self.require_positive("alpha")


class ProjectedRay(RayMethod):
    """The ray oracle, told only the part of the gradient that lies in a measured subspace.

        s = (−uᵀPg)₊ / uᵀHu

    P projects on the subspace. With constant curvature and uniform directions, it keeps ‖Pg‖²/‖g‖² of the ray
    oracle's progress: on average m/d for a random subspace of dimension m. Curvature ≤ 0 is as in `RayOracle`.

    Args:
        dimension: m, for a random subspace of each run's own.
        basis: In place of `dimension`, a matrix whose rows span the subspace. They may depend on each other.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the projected oracle of chemokinetic optimization; see docs/rays.md.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.ProjectedRay(basis=[[1.0, 0.0]]), lambda x: x @ x, [1.0, 1.0], runs=4, steps=500)
        >>> bool(abs(result["theta"].isel(coord=0)).max() < 1e-6)
        True
    """

    dimension: int | None = static(default=None)
    basis: Number | None = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def remember(self, x: Array, key: Array) -> Array:
        """Orthonormal rows that span the subspace, with zeros in place of any that the basis does not need."""
        random_rows = self.dimension or 0
        shape = (random_rows, x.size) if self.basis is None else jnp.shape(self.basis)
        fits = shape[1] == x.size and random_rows <= x.size
        if not fits:
            raise ValueError(f"ProjectedRay: a subspace of shape {shape} does not fit {x.size} coordinates.")
        if self.basis is None:
            return orthonormal_rows(streams.normal(key, shape, x.dtype))
        _, singular_values, rows = jnp.linalg.svd(jnp.asarray(self.basis, x.dtype), full_matrices=False)
        rounding = singular_values[0] * x.size * jnp.finfo(x.dtype).eps
        is_spanned = singular_values > rounding
        return rows * is_spanned[:, None]

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        offer, rows = next_offer(self.directions, state, key, n), own_memory(state)
        projected = (rows @ offer.direction) @ rows  # uᵀPg is the slope along Pu, so no gradient is needed.
        slope = slope_along(oracle.value, state.x, projected)
        _, curvature = slope_and_curvature(oracle.value, state.x, offer.direction)
        length, is_stuck = line_minimum(jnp.minimum(slope, 0), curvature)
        return move(state, offer, length, {"evaluations": 1, "no_curvature": is_stuck})

    def check(self) -> None:
        if (self.dimension is None) == (self.basis is None):
            raise ValueError("ProjectedRay: give either dimension or basis.")
        if self.basis is None:
            self.require_count("dimension")
        else:
            self.require("basis", is_finite_matrix, "a finite matrix")
