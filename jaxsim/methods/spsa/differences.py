"""Two classics that SPSA is measured against: Kiefer and Wolfowitz's differences, and Spall's Newton method."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Exchange, Info, Proposal, State
from jaxsim.methods.spsa.simultaneous import Probing, remembering
from jaxsim.parts.base import Number, PyTree, describe, static
from jaxsim.parts.exploration import Exploration, Rademacher

# Blocking's default allowance, as in Qiskit: twice the standard deviation of 25 measurements at the start.
_NOISE_SAMPLES, _ALLOWED_DEVIATIONS = 25, 2


class Memory(NamedTuple):
    descent: PyTree = None
    level: Array | None = None
    """The value at the iterate, for a gain that needs it."""
    explorations: tuple[PyTree, PyTree] | None = None
    hessian: Array | None = None
    candidate: Array | None = None
    """The next iterate, unless it is blocked."""
    accepted_value: Array | None = None
    allowed_increase: Array | None = None


class Differencing(Probing):
    """What the two classics share."""

    project: Callable[[PyTree], PyTree] | None = dataclasses.field(default=None, kw_only=True)

    def remember(self, x: Array, key: Array) -> Memory:
        return Memory(level=self.first_level(x))


class FiniteDifferences(Differencing):
    """Kiefer and Wolfowitz's method: θ_n = project(θ_{n−1} − α_n·g), with g_i = [Γ(θ + εe_i) − Γ(θ − εe_i)] / 2ε.

    A step costs 2d evaluations, and one more with an `ObjectiveGain`. Diagnostics: `gradient`, `gain`, `values`.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes g.
        gain: ε: a number, a schedule or a `Gain`.
        project: Maps each new iterate, but not the probes.

    >>> result = js.simulate(js.FiniteDifferences(0.25, 0.1), lambda x: x @ x, [4, -8], runs=1, steps=2)
    >>> result["theta"].values.round(6).tolist(), result["evaluations"].item()
    ([[1.0, -2.0]], 8)
    """

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        eps = self.radius(state, n)
        offsets = eps * jnp.eye(state.x.size, dtype=state.x.dtype)
        return Proposal(state.x[None] + jnp.concatenate([offsets, -offsets]), eps)

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        above, below = values.reshape(2, -1)
        gradient = (above - below) / (2 * memo)
        return self.move(state, gradient, n, {"gradient": gradient, "gain": memo, "values": values})


class SecondOrderSPSA(Differencing):
    """Spall's Newton method, in the form that Qiskit gives it: θ_n = project(θ_{n−1} − α_n·(|H_n| + λI)⁻¹·g).

    A step measures at θ ± εξ and at θ ± εξ + εζ. The first pair gives 2SPSA's gradient estimate g. The change in
    slope between the pairs, times (ξζᵀ + ζξᵀ)/2, is a sample of the Hessian. H_n is the mean of `initial_hessian` and
    the n samples, and |H| has the absolute values of its eigenvalues. Spall and Qiskit call this method 2SPSA.
    Diagnostics: `gradient`, `direction`, `gain`, `values`. The state's `memory.hessian` is H_n.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes the Newton direction.
        gain: ε: a number, a schedule or a `Gain`.
        exploration: ξ.
        second_exploration: ζ. It must be independent of ξ, with covariance I, for H to be scaled as g is.
        regularization: λ.
        initial_hessian: A matrix, or a number that multiplies I.
        hessian_delay: The number of first steps that follow g alone, while H is being learned.
        blocking: Whether to measure each new iterate, and refuse it if its value is `allowed_increase` or more above
            the last one accepted. That makes five evaluations a step. The result counts refusals as `blocked`.
        allowed_increase: By default, twice the standard deviation of 25 measurements at the start.
        project: Maps each new iterate, but not the probes.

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
        memory = (
            super()
            .remember(x, key)
            ._replace(
                explorations=(self.exploration.init(key, x), self.second_exploration.init(_second(key), x)),
                hessian=hessian if hessian.ndim else hessian * jnp.eye(x.size, dtype=x.dtype),
            )
        )
        if not self.blocking:
            return memory
        unmeasured = jnp.zeros((), x.dtype)
        return memory._replace(candidate=x, accepted_value=unmeasured, allowed_increase=unmeasured)

    def opening(self) -> list[Exchange]:
        repeats = _NOISE_SAMPLES if self.allowed_increase is None else 0

        def update(state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
            allowed = _ALLOWED_DEVIATIONS * jnp.std(values[1:]) if repeats else self.allowed_increase
            allowed = jnp.asarray(allowed, values.dtype)
            return remembering(state, accepted_value=values[0], allowed_increase=allowed), Info()

        measure_start = Exchange(lambda state, key, n: Proposal([state.x] * (1 + repeats)), update)
        return [measure_start] if self.blocking else []

    def exchanges(self) -> list[Exchange]:
        measure_candidate = Exchange(lambda state, key, n: Proposal([state.memory.candidate]), _accept_or_block)
        return super().exchanges() + ([measure_candidate] if self.blocking else [])

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        x, eps = state.x, self.radius(state, n)
        first, second = state.memory.explorations
        xi, first = self.exploration.draw(first, key, n, x)
        zeta, second = self.second_exploration.draw(second, _second(key), n, x)
        points = [x + eps * xi, x - eps * xi, x + eps * (zeta + xi), x + eps * (zeta - xi)]
        return Proposal(points, (xi, zeta, eps, (first, second)))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        xi, zeta, eps, explorations = memo
        slope = (values[0] - values[1]) / (2 * eps)
        shifted_slope = (values[2] - values[3]) / (2 * eps)
        sample = (shifted_slope - slope) / eps * (jnp.outer(xi, zeta) + jnp.outer(zeta, xi)) / 2
        hessian = state.memory.hessian + (sample - state.memory.hessian) / (n + 1).astype(sample.dtype)
        gradient = slope * xi
        heading = jnp.where(n > self.hessian_delay, self._newton_direction(hessian, gradient), gradient)
        diagnostics = {"gradient": gradient, "direction": xi, "gain": eps, "values": values}
        moved, info = self.move(remembering(state, explorations=explorations, hessian=hessian), heading, n, diagnostics)
        if self.blocking:
            return remembering(moved, candidate=moved.x).replace(x=state.x), info
        return moved, info

    def _newton_direction(self, hessian: Array, gradient: Array) -> Array:
        curvatures, axes = jnp.linalg.eigh(hessian)
        return axes @ (gradient @ axes / (jnp.abs(curvatures) + self.regularization))

    def check(self) -> None:
        super().check()
        self.require_exploration("exploration")
        self.require_exploration("second_exploration")
        self.require("regularization", lambda v: np.isfinite(v) & (v >= 0), "finite and at least 0")
        self.require("initial_hessian", _is_symmetric, "a finite number or a finite symmetric matrix")
        self.require_count("hessian_delay", least=0)
        if not isinstance(self.blocking, bool):
            raise TypeError(f"SecondOrderSPSA: blocking must be True or False, but it is {describe(self.blocking)}.")
        if self.allowed_increase is not None:
            self.require("allowed_increase", lambda v: v >= 0, "at least 0")
            if not self.blocking:
                raise ValueError("SecondOrderSPSA: allowed_increase does nothing without blocking=True.")


def _second(key: Array) -> Array:
    """ζ's key. ξ takes the step's own, so that it draws as it does in SPSA2."""
    return jax.random.fold_in(key, 1)


def _is_symmetric(matrix: np.ndarray) -> bool:
    is_square = matrix.ndim in (0, 2) and matrix.shape == matrix.T.shape
    return bool(is_square and np.isfinite(matrix).all() and np.allclose(matrix, matrix.T))


def _accept_or_block(state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
    memory = state.memory
    is_accepted = values[0] < memory.accepted_value + memory.allowed_increase
    x = jnp.where(is_accepted, memory.candidate, state.x)
    accepted_value = jnp.where(is_accepted, values[0], memory.accepted_value)
    return remembering(state, accepted_value=accepted_value).replace(x=x), Info(counts={"blocked": ~is_accepted})
