"""Two classics that SPSA is measured against: Kiefer and Wolfowitz's differences, and Spall's Newton method."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import Exchange, Proposal
from jaxsim.methods.spsa.probing import Probing, Projection, remembering, require_exploration
from jaxsim.parts.base import Number, PyTree, describe, static
from jaxsim.parts.exploration import Exploration, Rademacher
from jaxsim.parts.values import is_square_matrix

# Blocking's default allowance, as in Qiskit: twice the standard deviation of 25 measurements at the start.
_NOISE_SAMPLES, _ALLOWED_DEVIATIONS = 25, 2


class Memory(NamedTuple):
    """What the two methods remember. Each field is None unless it is needed."""

    descent: PyTree = None
    """The state of an Optax optimizer."""
    level: Array | None = None
    """The value at the iterate, for a gain that needs it."""
    explorations: tuple[PyTree, PyTree] | None = None
    """The memories of ξ and ζ."""
    hessian: Array | None = None
    candidate: Array | None = None
    """The next iterate, unless it is blocked."""
    accepted_value: Array | None = None
    """The value of the last iterate that was not blocked."""
    allowed_increase: Array | None = None


class Perturbations(NamedTuple):
    """What a step of `SecondOrderSPSA` drew for its probes."""

    xi: Array
    zeta: Array
    eps: Array
    explorations: tuple[PyTree, PyTree]
    """Their memories after the draws."""


class Differencing(Probing):
    """What the two classics share."""

    project: Projection | None = dataclasses.field(default=None, kw_only=True)

    def remember(self, x: Array, key: Array) -> Memory:
        return Memory(level=self._first_level(x))


class FiniteDifferences(Differencing):
    """Kiefer and Wolfowitz's method, which measures the objective Γ on both sides along each axis e_i.

        g_i = [Γ(θ + ε·e_i) − Γ(θ − ε·e_i)] / 2ε,    θ ← θ − α·g

    A step costs 2d evaluations, and one more with an `ObjectiveGain`. Diagnostics: `gradient`, `gain`, `values`.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes g.
        gain: ε: a number, a schedule or a `Gain`.
        project: Maps each new iterate, but not the probes.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.FiniteDifferences(0.25, 0.1), lambda x: x @ x, [4, -8], runs=1, steps=2)
        >>> result["theta"].values.round(6).tolist(), result["evaluations"].item()
        ([[1.0, -2.0]], 8)
    """

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        eps = self.radius(state, n)
        offsets = eps * jnp.eye(state.x.size, dtype=state.x.dtype)
        return Proposal(state.x[None] + jnp.concatenate([offsets, -offsets]), memo=eps)

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        eps = memo
        above, below = values.reshape(2, -1)
        gradient = (above - below) / (2 * eps)
        return self._move(state, gradient, n, {"gradient": gradient, "gain": eps, "values": values})


class SecondOrderSPSA(Differencing):
    """Spall's Newton method, which estimates the gradient g and the Hessian H from four measurements a step.

        θ_n = θ_{n−1} − α_n·(|H_n| + λI)⁻¹·g

    A step measures at θ ± εξ and at θ ± εξ + εζ. The first pair gives 2SPSA's gradient estimate g. The change in
    slope between the pairs, times (ξζᵀ + ζξᵀ)/2, is a sample of the Hessian. H_n is the mean of `initial_hessian` and
    the n samples, and |H| has the absolute values of its eigenvalues. Spall and Qiskit call this method 2SPSA.
    Diagnostics: `gradient`, `direction`, `gain`, `values`. The state's `memory.hessian` is H_n.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes the Newton direction.
        gain: ε: a number, a schedule or a `Gain`.
        exploration: What gives the directions ξ.
        second_exploration: What gives ζ. It must be independent of ξ, with covariance I, for H to be scaled as g is.
        regularization: λ, which keeps the step finite where H_n is nearly singular.
        initial_hessian: A matrix, or a number that multiplies I.
        hessian_delay: The number of first steps that follow g alone, while H is being learned.
        blocking: Whether to measure each new iterate, and refuse it if its value is `allowed_increase` or more above
            the last one accepted. That makes five evaluations a step. The result counts refusals as `blocked`.
        allowed_increase: By default, twice the standard deviation of 25 measurements at the start.
        project: Maps each new iterate, but not the probes.

    Source: Spall's method, in the form and with the defaults of Qiskit's `SPSA(second_order=True)`.

    Example:
        >>> import jaxsim as js
        >>> method = js.SecondOrderSPSA(0.1, 0.1, blocking=True, allowed_increase=0.1)
        >>> result = js.simulate(method, js.Quadratic([1.0, 10.0]), [1, 1], runs=8, steps=1_000)
        >>> bool(abs(result["theta"]).max() < 1e-3), int(result["evaluations"][0])
        (True, 5001)
    """

    exploration: Exploration = Rademacher()
    second_exploration: Exploration = Rademacher()
    regularization: Number = 0.01
    initial_hessian: Number = 1.0
    hessian_delay: int = 0
    blocking: bool = static(default=False)
    allowed_increase: Number | None = None

    def remember(self, x: Array, key: Array) -> Memory:
        hessian = jnp.asarray(self.initial_hessian, x.dtype)
        if hessian.shape not in ((), (x.size, x.size)):
            raise ValueError(f"SecondOrderSPSA: initial_hessian has shape {hessian.shape}, but theta0 has {x.size}.")
        memory = super().remember(x, key)
        explorations = self.exploration.init(key, x), self.second_exploration.init(_zeta_key(key), x)
        if hessian.ndim == 0:
            hessian = hessian * jnp.eye(x.size, dtype=x.dtype)
        memory = memory._replace(explorations=explorations, hessian=hessian)
        if not self.blocking:
            return memory
        unmeasured = jnp.zeros((), x.dtype)
        return memory._replace(candidate=x, accepted_value=unmeasured, allowed_increase=unmeasured)

    def opening(self) -> list[Exchange]:
        return [Exchange(self._propose_start, self._set_allowance)] if self.blocking else []

    def exchanges(self) -> list[Exchange]:
        if self.blocking:
            return [*super().exchanges(), Exchange(_propose_candidate, _accept_or_block)]
        return super().exchanges()

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        x, eps = state.x, self.radius(state, n)
        xi_memory, zeta_memory = state.memory.explorations
        xi, xi_memory = self.exploration.draw(xi_memory, key, n, x)
        zeta, zeta_memory = self.second_exploration.draw(zeta_memory, _zeta_key(key), n, x)
        points = [x + eps * xi, x - eps * xi, x + eps * (zeta + xi), x + eps * (zeta - xi)]
        return Proposal(points, memo=Perturbations(xi, zeta, eps, explorations=(xi_memory, zeta_memory)))

    def update(self, state: State, memo: Perturbations, values: Array, n: Array) -> tuple[State, Info]:
        xi, zeta, eps, explorations = memo
        slope = (values[0] - values[1]) / (2 * eps)
        shifted_slope = (values[2] - values[3]) / (2 * eps)
        curvature = (shifted_slope - slope) / eps  # ξᵀHζ
        sample = curvature * (jnp.outer(xi, zeta) + jnp.outer(zeta, xi)) / 2
        hessian = state.memory.hessian + (sample - state.memory.hessian) / (n + 1).astype(sample.dtype)
        gradient = slope * xi

        trusts_hessian = n > self.hessian_delay
        uphill = jnp.where(trusts_hessian, self._newton_direction(hessian, gradient), gradient)
        diagnostics = {"gradient": gradient, "direction": xi, "gain": eps, "values": values}
        state = remembering(state, explorations=explorations, hessian=hessian)
        moved, info = self._move(state, uphill, n, diagnostics)
        if self.blocking:  # The run stays where it is until the new point has been measured.
            return remembering(moved, candidate=moved.x).replace(x=state.x), info
        return moved, info

    def _newton_direction(self, hessian: Array, gradient: Array) -> Array:
        curvatures, axes = jnp.linalg.eigh(hessian)
        slopes = gradient @ axes
        return axes @ (slopes / (jnp.abs(curvatures) + self.regularization))

    def _propose_start(self, state: State, key: Array, n: Array) -> Proposal:
        """Once for its value, and more often if the allowance is to come from the noise."""
        repeats = _NOISE_SAMPLES if self.allowed_increase is None else 0
        return Proposal([state.x] * (1 + repeats))

    def _set_allowance(self, state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
        allowed = self.allowed_increase
        if allowed is None:
            allowed = _ALLOWED_DEVIATIONS * jnp.std(values[1:])
        allowed = jnp.asarray(allowed, values.dtype)
        return remembering(state, accepted_value=values[0], allowed_increase=allowed), Info()

    def check(self) -> None:
        super().check()
        require_exploration(self, "exploration")
        require_exploration(self, "second_exploration")
        self.require("regularization", lambda v: np.isfinite(v) & (v >= 0), "finite and at least 0")
        self.require("initial_hessian", _is_symmetric, "a finite number or a finite symmetric matrix")
        self.require_count("hessian_delay", least=0)
        if not isinstance(self.blocking, bool):
            raise TypeError(f"SecondOrderSPSA: blocking must be True or False, but it is {describe(self.blocking)}.")
        if self.allowed_increase is not None:
            self.require("allowed_increase", lambda v: v >= 0, "at least 0")
            if not self.blocking:
                raise ValueError("SecondOrderSPSA: allowed_increase does nothing without blocking=True.")


def _zeta_key(key: Array) -> Array:
    """ζ's key. ξ takes the step's own, so that it draws as it does in SPSA2."""
    return jax.random.fold_in(key, 1)


def _is_symmetric(matrix: np.ndarray) -> bool:
    if matrix.ndim == 0:
        return bool(np.isfinite(matrix))
    return is_square_matrix(matrix) and np.allclose(matrix, matrix.T)


def _propose_candidate(state: State, key: Array, n: Array) -> Proposal:
    return Proposal([state.memory.candidate])


def _accept_or_block(state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
    memory = state.memory
    is_accepted = values[0] < memory.accepted_value + memory.allowed_increase
    x = jnp.where(is_accepted, memory.candidate, state.x)
    accepted_value = jnp.where(is_accepted, values[0], memory.accepted_value)
    return remembering(state, accepted_value=accepted_value).replace(x=x), Info(counts={"blocked": ~is_accepted})
