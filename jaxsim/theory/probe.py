"""One step of SPSA, f(θ, ξ) = −ξ·y/ε, from the method's own probes and gain.

Here y/ε is called the quotient. laws.py defines the other symbols.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.spsa.simultaneous import SPSA
from jaxsim.objectives.base import Function
from jaxsim.objectives.noise import noise_free
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts import streams
from jaxsim.parts.base import Number, Part, static
from jaxsim.parts.exploration import Cycle
from jaxsim.parts.gains import as_gain
from jaxsim.parts.layout import Layout
from jaxsim.parts.sinusoid import Sinusoid
from jaxsim.theory.errors import added_noises, objective_gain_error
from jaxsim.theory.laws import Law
from jaxsim.theory.periodic import PeriodicLaw
from jaxsim.theory.random_law import RandomLaw
from jaxsim.theory.rules import Rule

_NOISE_WORD = np.uint64(0x5851F42D4C957F2D)
"""The key of the objective's own noise. It is fixed, so that the theory gives the same answer each time."""


class Taylor(NamedTuple):
    """Γ and its derivatives at a point."""

    value: Any
    gradient: Any
    hessian: Any


class Terms(NamedTuple):
    quotient: Any
    """y/ε, without noise in y."""
    inverse_gain: Any
    """1/ε."""


class OwnNoise(NamedTuple):
    """A draw of the noise of a `Stochastic` objective."""

    in_quotient: Any
    in_measurement: Any
    """In the step's first."""


class Probe(Part):
    """One probe at θ along ξ. Its numbers are arguments of the compiled programs, so new ones compile nothing."""

    method: SPSA
    objective: Function
    """As it is at step n."""
    n: int
    layout: Layout = static()
    fixed_baseline: Number = 0.0
    """A baseline that never moves."""

    @property
    def noise_variance(self) -> Number:
        """What `Noisy` adds to that of one measurement."""
        return sum(noise.sigma**2 for noise in added_noises(self.objective))

    def law(self, *, is_traced: bool) -> Law:
        method = self.method
        # A traced σ may be anything.
        is_noisy = bool(added_noises(self.objective)) and (is_traced or bool(self.noise_variance > 0))
        has_noisy_gain = as_gain(method.gain).needs_level and is_noisy
        if has_noisy_gain and method.centred:
            raise objective_gain_error("with both noise and centring")
        kind = PeriodicLaw if isinstance(method.exploration, Cycle | Sinusoid) else RandomLaw
        return kind(
            exploration=method.exploration,
            d=self.layout.size,
            has_noisy_gain=has_noisy_gain,
            baseline_rate=method.baseline if method.centred else None,
            is_traced=is_traced,
        )

    def loss(self, x: Array) -> Array:
        """Γ without noise, so the key is not used."""
        return Oracle(self.objective, self.layout, jax.random.key(0)).value(x)

    def gradient(self, x: Array) -> Array:
        return jax.grad(self.loss)(x)

    def taylor(self, x: Array) -> Taylor:
        return Taylor(self.loss(x), self.gradient(x), jax.hessian(self.loss)(x))

    def radius(self, x: Array, z: Array) -> Array:
        """ε. If the gain measures Γ(θ), z is the standard normal in that measurement."""
        gain = as_gain(self.method.gain)
        measured = self.loss(x) + self.noise_variance**0.5 * z if gain.needs_level else None
        return gain.radius(x, measured, jnp.asarray(self.n))

    def terms(self, x: Array, xi: Array, z: Array) -> Terms:
        eps = self.radius(x, z)
        values = [self.loss(point) for point in self.method.probes(x, eps * xi)]
        y = self.method.signal(jnp.array(values))
        # Centring removes any constant from y, so there Γ(θ) is taken out at once.
        baseline = self.loss(x) if self.method.centred else self.fixed_baseline
        return Terms(quotient=(y - baseline) / eps, inverse_gain=1 / eps)

    def quotient_gradient(self, x: Array, xi: Array, z: Array) -> Array:
        """In θ."""
        return jax.grad(lambda x: self.terms(x, xi, z).quotient)(x)

    def smoothed_gradient(self, x: Array, directions: Array) -> Array:
        """The mean of ∇Γ over the probes along these directions."""
        points = x[None] + self.radius(x, jnp.zeros(())) * directions
        return jax.vmap(self.gradient)(points).mean(axis=0)

    def own_noise(self, x: Array, xi: Array, number: Array) -> OwnNoise:
        """The draw with this number."""
        oracle = Oracle(noise_free(self.objective), self.layout, streams.step_key(_NOISE_WORD, number))
        eps = self.radius(x, jnp.zeros(()))
        points = self.method.probes(x, eps * xi)
        noise = jnp.array([oracle.measure(point, index) - self.loss(point) for index, point in enumerate(points)])
        return OwnNoise(in_quotient=self.method.signal(noise) / eps, in_measurement=noise[0])


def mean_update(law: Law, rule: Rule, quotients: Any, gradient: Callable[[], Any]) -> Any:
    """f̄(θ) = −E[η·y/ε], from y/ε at each of the rule's points and a function that gives ∇Γ(θ)."""
    return mean_updates(law, rule, quotients[:, None], lambda: gradient()[:, None])[:, 0]


def mean_updates(law: Law, rule: Rule, columns: Any, derivative: Callable[[], Any]) -> Any:
    """−E[η·columnsᵀ]. For the columns of the gradient of y/ε, that is the Jacobian of f̄.

    Args:
        law: The rule's.
        rule: The points.
        columns: y/ε or its gradient, with a row for each point.
        derivative: Gives ∇Γ as a column, or the Hessian. With it the part that is linear in ξ is exact, so that
            sampling error falls on the O(ε²) rest alone.
    """
    constant = rule.mean(columns)[None]
    exact = law.mean_direction(rule)[:, None] * constant
    rest = columns - constant
    if (response := law.linear_response(rule)) is not None:
        linear = derivative()
        exact = exact + response * linear
        rest = rest - rule.xi @ linear
    return -(exact + rule.outer(rule.eta, rest))
