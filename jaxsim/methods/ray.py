"""Ray methods that are told about the objective: oracles, which bound what a causal controller can do.

The world offers a direction u, uniform on the unit sphere. A method picks only a length s ≥ 0, and θ ← θ + s·u.
Slopes and curvatures are those of the noise-free objective, by automatic differentiation. H is never formed.
In the counts, an oracle pays one evaluation a move.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.methods.geometry import (
    NO_CURVATURE,
    best_alpha,
    hessian_trace,
    line_minimum,
    orthonormal_rows,
    slope_and_curvature,
)
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts import streams
from jaxsim.parts.base import Number, PyTree, static
from jaxsim.parts.exploration import Sphere


def offered_direction(key: Array, x: Array) -> Array:
    return Sphere().sample(key, x)


def move(state: State, direction: Array, length: Array, counts: dict[str, Number]) -> tuple[State, Info]:
    info = Info({"direction": direction, "length": length}, counts)
    return state.replace(x=state.x + length * direction), info


class RayOracle(Method):
    """s = (−gᵀu)₊ / uᵀHu: on a quadratic, the best move along the ray.

    Where uᵀHu ≤ 0 the quadratic model has no minimum. The run then stays put, and `no_curvature` counts the move.

    >>> result = js.simulate(js.RayOracle(), lambda x: x @ x, [1.0, 1.0], runs=4, steps=200)
    >>> bool(abs(result["theta"]).max() < 1e-6)
    True
    """

    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        u = offered_direction(key, state.x)
        slope, curvature = slope_and_curvature(oracle.value, state.x, u)
        length, stuck = line_minimum(jnp.minimum(slope, 0), curvature)
        return move(state, u, length, {"evaluations": 1, "no_curvature": stuck})


class AlphaRay(Method):
    """s = α·(−gᵀu)₊.

    With `alpha=None` each move takes the best α for the local quadratic, (d+2)‖g‖² / (tr H·‖g‖² + 2gᵀHg), at the
    cost of a gradient. The trace takes d Hessian-vector products, unless the objective has a `hessian_trace`
    method. If the denominator is not positive the run stays put, and `no_curvature` counts the move.

    >>> result = js.simulate(js.AlphaRay(1.0), lambda x: x @ x / 2, [1.0, 1.0], runs=4, steps=200)
    >>> bool(abs(result["theta"]).max() < 1e-6)
    True
    """

    alpha: Number | None = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        u = offered_direction(key, state.x)
        alpha = self.alpha
        counts: dict[str, Number] = {"evaluations": 1}
        if alpha is None:
            alpha, stuck = best_alpha(oracle.value, state.x, hessian_trace(oracle, state.x))
            counts |= {"gradient_evaluations": 1, "no_curvature": stuck}
        slope = jax.jvp(oracle.value, (state.x,), (u,))[1]
        return move(state, u, alpha * jnp.maximum(-slope, 0), counts)

    def check(self) -> None:
        if self.alpha is not None:
            self.require_positive("alpha")


class ProjectedRay(Method):
    """s = (−uᵀP g)₊ / uᵀHu, where P projects on a measured subspace.

    Give `dimension` for a random subspace of each run's own, or `basis`, whose rows span it. With constant
    curvature a random one keeps dimension/d of the ray oracle's progress. Curvature ≤ 0 is as in `RayOracle`.

    >>> result = js.simulate(js.ProjectedRay(basis=[[1.0, 0.0]]), lambda x: x @ x, [1.0, 1.0], runs=4, steps=500)
    >>> bool(abs(result["theta"].isel(coord=0)).max() < 1e-6)
    True
    """

    dimension: int | None = static(default=None)
    basis: Number | None = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def remember(self, x: Array, key: Array) -> PyTree:
        """Orthonormal rows, with zeros in place of any that the basis does not span."""
        shape = (self.dimension or 0, x.size) if self.basis is None else jnp.shape(self.basis)
        if shape[1] != x.size or (self.dimension or 0) > x.size:
            raise ValueError(f"ProjectedRay: a subspace of shape {shape} does not fit {x.size} coordinates.")
        if self.basis is None:
            return orthonormal_rows(streams.normal(key, shape, x.dtype))
        _, sizes, rows = jnp.linalg.svd(jnp.asarray(self.basis, x.dtype), full_matrices=False)
        return rows * (sizes > sizes[0] * x.size * jnp.finfo(x.dtype).eps)[:, None]

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        u, rows = offered_direction(key, state.x), state.memory
        slope = jax.jvp(oracle.value, (state.x,), ((rows @ u) @ rows,))[1]
        curvature = slope_and_curvature(oracle.value, state.x, u)[1]
        length, stuck = line_minimum(jnp.minimum(slope, 0), curvature)
        return move(state, u, length, {"evaluations": 1, "no_curvature": stuck})

    def check(self) -> None:
        if (self.dimension is None) == (self.basis is None):
            raise ValueError("ProjectedRay: give either dimension or basis.")
        if self.basis is None:
            self.require_count("dimension")
        else:
            self.require("basis", lambda v: v.ndim == 2 and v.size and np.isfinite(v), "a finite matrix")
