"""What the theory covers, and one step of that: f(θ, ξ) = −ξ·y/ε, from the method's own probes and gain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.descent import is_optimizer
from jaxsim.methods.spsa.simultaneous import SPSA
from jaxsim.objectives.base import Function, RandomObjective
from jaxsim.objectives.noise import Noisy, Stochastic, noise_free
from jaxsim.objectives.oracle import Oracle
from jaxsim.objectives.stateful import Stateful
from jaxsim.objectives.varying import is_time_varying
from jaxsim.parts import streams
from jaxsim.parts.base import Number, Part, describe, static
from jaxsim.parts.exploration import Cycle, Independent, ZigZag
from jaxsim.parts.gains import as_gain
from jaxsim.parts.layout import Layout
from jaxsim.parts.sinusoid import Sinusoid
from jaxsim.theory.laws import Law, RandomLaw
from jaxsim.theory.periodic import PeriodicLaw
from jaxsim.theory.rules import Rule

CHANGING_GAIN = "The gain changes with the step, and θ* and Σ with it. Pass n= to fix it at step n."
_NOISE_WORD = np.uint64(0x5851F42D4C957F2D)


class NoTheoryError(ValueError):
    """There is no theory here for this method or objective."""


def added_noises(objective: Function) -> list[Noisy]:
    return [objective, *added_noises(objective.objective)] if isinstance(objective, Noisy) else []


def has_own_noise(objective: Function) -> bool:
    """Whether it has noise other than `Noisy`'s, which can only be sampled."""
    return isinstance(noise_free(objective), RandomObjective)


def refuse_uncovered(method: Any, objective: Function, n: Number | None) -> None:
    if not isinstance(method, SPSA):
        raise NoTheoryError(f"This theory covers SPSA1 and SPSA2, not {type(method).__name__}.")
    inner, noises = noise_free(objective), added_noises(objective)
    if isinstance(inner, Stochastic) and inner.mean is None:
        raise NoTheoryError("For noise other than js.Noisy's, the theory needs the mean: js.Stochastic(fn, mean=…).")
    if n is None and is_time_varying(objective):
        raise NoTheoryError("The objective changes with the step, and θ* and Σ with it. Pass n= to fix it at step n.")
    needs_level, is_covered = as_gain(method.gain).needs_level, Independent | ZigZag | Cycle | Sinusoid
    uncovered = {
        "projection": method.project is not None,
        "an Optax optimizer as the step size": is_optimizer(method.step_size),
        f"the exploration {describe(method.exploration)}": not isinstance(method.exploration, is_covered),
        "a Stateful objective": isinstance(inner, Stateful),
        "ObjectiveGain under noise other than js.Noisy's": needs_level and has_own_noise(objective),
        "ObjectiveGain under correlated noise": needs_level and any(noise.is_correlated for noise in noises),
    }
    for feature, is_used in uncovered.items():
        if is_used:
            raise NoTheoryError(f"There is no theory here for {feature}. Remove it, or measure with js.simulate.")


class Probe(Part):
    """One probe at θ along ξ. Its numbers are arguments of the compiled programs, so new ones compile nothing."""

    method: SPSA
    objective: Function
    """As it is at step n."""
    n: int
    layout: Layout = static()
    offset: Number = 0.0
    """A baseline that never moves."""

    @property
    def noise_variance(self) -> Number:
        """What `Noisy` adds to that of one measurement."""
        return sum(noise.sigma**2 for noise in added_noises(self.objective))

    def law(self, *, is_traced: bool) -> Law:
        method = self.method
        is_noisy = bool(added_noises(self.objective)) and (is_traced or bool(self.noise_variance > 0))
        with_normal = as_gain(method.gain).needs_level and is_noisy
        if with_normal and method.centred:
            raise NoTheoryError(
                "There is no theory here for ObjectiveGain with both noise and centring. Use js.DistanceGain, or "
                "measure with js.simulate."
            )
        kind = PeriodicLaw if isinstance(method.exploration, Cycle | Sinusoid) else RandomLaw
        return kind(
            method.exploration, self.layout.size, with_normal, method.baseline if method.centred else None, is_traced
        )

    def loss(self, x: Array) -> Array:
        return Oracle(self.objective, self.layout, jax.random.key(0)).value(x)

    def gradient(self, x: Array) -> Array:
        return jax.grad(self.loss)(x)

    def local(self, x: Array) -> tuple[Array, Array, Array]:
        return self.loss(x), self.gradient(x), jax.hessian(self.loss)(x)

    def radius(self, x: Array, z: Array) -> Array:
        gain = as_gain(self.method.gain)
        level = self.loss(x) + self.noise_variance**0.5 * z if gain.needs_level else None
        return gain.radius(x, level, jnp.asarray(self.n))

    def terms(self, x: Array, xi: Array, z: Array) -> tuple[Array, Array]:
        """The noise-free y/ε, and 1/ε. Centring removes any constant from y, so there Γ(θ) is taken out at once."""
        eps = self.radius(x, z)
        y = self.method.signal(jnp.array([self.loss(point) for point in self.method.probes(x, eps * xi)]))
        return (y - (self.loss(x) if self.method.centred else self.offset)) / eps, 1 / eps

    def slope_gradient(self, x: Array, xi: Array, z: Array) -> Array:
        """That of y/ε, in θ."""
        return jax.grad(lambda x: self.terms(x, xi, z)[0])(x)

    def smoothed_gradient(self, x: Array, directions: Array) -> Array:
        """The mean of ∇Γ over the probes along these directions."""
        points = x[None] + self.radius(x, jnp.zeros(())) * directions
        return jax.vmap(self.gradient)(points).mean(axis=0)

    def residuals(self, x: Array, xi: Array, number: Array) -> tuple[Array, Array]:
        """Draw `number` of the objective's own noise: in y/ε, and in the first measurement."""
        oracle = Oracle(noise_free(self.objective), self.layout, streams.step_key(_NOISE_WORD, number))
        eps = self.radius(x, jnp.zeros(()))
        points = self.method.probes(x, eps * xi)
        noise = jnp.array([oracle.measure(point, index) - self.loss(point) for index, point in enumerate(points)])
        return self.method.signal(noise) / eps, noise[0]


def mean_update(law: Law, rule: Rule, slopes: Any, derivative: Callable[[], Any]) -> Any:
    """−E[η·slopesᵀ]. It is f̄(θ) for the one column y/ε, and its Jacobian for the columns of that's gradient.

    Args:
        law: The rule's.
        rule: The points.
        slopes: A row for each point.
        derivative: Gives ∇Γ as a column, or the Hessian. With it the part that is linear in ξ is exact, so that
            sampling error falls on the O(ε²) rest alone.
    """
    level = rule.mean(slopes)[None]
    exact, rest = law.drift(rule)[:, None] * level, slopes - level
    if (response := law.response(rule)) is not None:
        linear = derivative()
        exact, rest = exact + response * linear, rest - rule.xi @ linear
    return -(exact + rule.outer(rule.points.eta, rest))
