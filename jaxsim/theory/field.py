"""SPSA's update direction f(θ, ξ) = −ξ·y/ε, and its mean, from the method's own probes and gain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.compiler.cache import compiled
from jaxsim.host import refuse_forked_process
from jaxsim.methods.descent import is_optimizer
from jaxsim.methods.spsa import SPSA
from jaxsim.objectives.base import Function, Noisy, RandomObjective, noise_free
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import Number, Part, PyTree, check_parts, describe, own_view, static
from jaxsim.parts.exploration import Cycle, Independent, ZigZag
from jaxsim.parts.gains import as_gain
from jaxsim.parts.layout import Layout, checked_start, ravel
from jaxsim.theory.rules import Law, Rule
from jaxsim.tracing.repeatable import trace_faithfully
from jaxsim.tracing.traced import Traced

MAX_DIMENSION = 1_000
_CHUNK = 2**11


class NoTheoryError(ValueError):
    """There is no theory here for this method or objective."""


def _refuse_uncovered(method: Any, objective: Function) -> None:
    if not isinstance(method, SPSA):
        raise NoTheoryError(f"This theory covers SPSA1 and SPSA2, not {type(method).__name__}.")
    uncovered = {
        "centring (baseline)": method.centred,
        "projection": method.project is not None,
        "an Optax optimizer as the step size": is_optimizer(method.step_size),
        f"the exploration {describe(method.exploration)}": not isinstance(
            method.exploration, Independent | ZigZag | Cycle
        ),
        "noise other than js.Noisy's": isinstance(noise_free(objective), RandomObjective),
    }
    for feature, is_used in uncovered.items():
        if is_used:
            raise NoTheoryError(f"There is no theory here for {feature}. Remove it, or measure with js.simulate.")


def _noise_variance(objective: Function) -> float:
    return objective.sigma**2 + _noise_variance(objective.objective) if isinstance(objective, Noisy) else 0.0


class _Probe(Part):
    """One probe at θ along ξ. Its numbers are arguments of the compiled programs, so new ones compile nothing."""

    method: SPSA
    objective: Function
    deviation: Number
    n: int
    layout: Layout = static()

    def loss(self, x: Array) -> Array:
        return Oracle(self.objective, self.layout, jax.random.key(0)).value(x)

    def local(self, x: Array) -> tuple[Array, Array, Array]:
        return self.loss(x), jax.grad(self.loss)(x), jax.hessian(self.loss)(x)

    def signal(self, x: Array, xi: Array, z: Array) -> tuple[Array, Array]:
        """The noise-free y, and ε."""
        eps = as_gain(self.method.gain).radius(x, self.loss(x) + self.deviation * z, jnp.asarray(self.n))
        return self.method.signal(jnp.array([self.loss(point) for point in self.method.probes(x, eps * xi)])), eps

    def odd_slope(self, x: Array, xi: Array, z: Array) -> Array:
        """y/ε. Where ξ is symmetric only its odd part has a mean with ξ, and that part is free of Γ(θ)/ε."""
        y, eps = self.signal(x, xi, z)
        return y / eps if isinstance(self.method.exploration, Cycle) else (y - self.signal(x, -xi, z)[0]) / (2 * eps)


class Field:
    """Call its methods with 64-bit types enabled. They take and give NumPy arrays."""

    def __init__(self, method: Any, objective: Function, theta: PyTree, n: int | None) -> None:
        _refuse_uncovered(method, objective)
        refuse_forked_process()
        check_parts((method, objective))
        start = checked_start(theta)
        self.method, self.gain, self.layout = method, as_gain(method.gain), Layout.of(start)
        if self.layout.size > MAX_DIMENSION:
            raise ValueError(
                f"The theory forms d×d matrices and stops at d = {MAX_DIMENSION:,}, not {self.layout.size:,}."
            )
        self.start, self.n = np.asarray(ravel(start)), n or 1
        self.noise_variance = float(_noise_variance(objective))
        self.law = Law(method.exploration, self.layout.size, self.gain.needs_level and self.noise_variance > 0)
        key = jax.random.key(0)

        def trial_step() -> Array:
            """It finds shapes that do not fit."""
            return method.step(method.init(start, objective, key)[0], objective, key, 1)[0].x

        trace_faithfully(lambda: Traced.of(trial_step), (method, objective), np.float64)
        if (
            n is None
            and len({float(self.gain.radius(jnp.asarray(self.start), jnp.zeros(()), 10**k)) for k in range(10)}) > 1
        ):
            raise NoTheoryError("The gain changes with the step, and θ* and Σ with it. Pass n= to fix it at step n.")
        probe = _Probe(method, objective, self.noise_variance**0.5, self.n, self.layout)
        self.local = _as_numpy(_Probe.local, probe)
        self._terms = _over_points(_Probe.signal, probe)
        self._odd = _over_points(_Probe.odd_slope, probe)
        self._odd_gradients = _over_points(jax.value_and_grad(_Probe.odd_slope, 1), probe)

    def terms(self, x: np.ndarray, xi: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y/ε and 1/ε at each point."""
        y, eps = self._terms(x, xi, z)
        return y / eps, 1 / eps

    def unprobed(self, level: float) -> float:
        """y for a probe of length zero: Γ(θ) for 1SPSA, and 0 for 2SPSA."""
        return float(self.method.signal(np.full(self._measurements, level)))

    @property
    def _measurements(self) -> int:
        return len(self.method.probes(0.0, 0.0))

    @property
    def signal_variance(self) -> float:
        """What the noise adds to the variance of y."""
        return self.noise_variance * sum(float(self.method.signal(row)) ** 2 for row in np.eye(self._measurements))

    def mean(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        """f̄(θ). The linear part, −Σ_ξ∇Γ, is exact, so that sampling error falls on the O(ε²) rest alone."""
        gradient = self.local(x)[1]
        return -self.law.covariance(rule) @ gradient - rule.outer(
            rule.xi, self._odd(x, rule.xi, rule.z) - rule.xi @ gradient
        )

    def jacobian(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        hessian, gradients = self.local(x)[2], self._odd_gradients(x, rule.xi, rule.z)[1]
        return -self.law.covariance(rule) @ hessian - rule.outer(rule.xi, gradients - rule.xi @ hessian)


def _as_numpy(fn: Callable[..., Any], probe: _Probe) -> Callable[..., Any]:
    """`fn` with its first argument fixed. It is compiled at its first call, for arguments of those shapes."""
    leaves, structure = jax.tree.flatten(jax.device_put(jax.tree.map(own_view, probe)))
    programs: list[Callable[..., Any]] = []

    def on_leaves(leaves: list[Array], *args: Array) -> Any:
        return fn(jax.tree.unflatten(structure, leaves), *args)

    def call(*args: np.ndarray) -> Any:
        if not programs:
            programs.append(compiled(on_leaves, leaves, *args))
        return jax.tree.map(np.asarray, programs[0](leaves, *args))

    return call


def _over_points(fn: Callable[..., Any], probe: _Probe) -> Callable[..., Any]:
    """Map over (ξ, z) in chunks of one size, so that every rule shares one program and memory stays bounded."""
    on_chunk = _as_numpy(jax.vmap(fn, (None, None, 0, 0)), probe)

    def mapped(x: np.ndarray, xi: np.ndarray, z: np.ndarray) -> Any:
        chunks: list[Any] = [slice(first, first + _CHUNK) for first in range(0, len(z) - _CHUNK, _CHUNK)]
        last = np.arange(len(chunks) * _CHUNK, (len(chunks) + 1) * _CHUNK) % len(z)
        results = [on_chunk(x, xi[chunk], z[chunk]) for chunk in (*chunks, last)]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(z)], *results)

    return mapped
