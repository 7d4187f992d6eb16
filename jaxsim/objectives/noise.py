"""Objectives with noise: Gaussian noise that is added, or any that the user's function draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.objectives.base import (
    NOISE_STREAM,
    Function,
    Measurement,
    Occasion,
    RandomObjective,
    as_scalar,
    first_state,
    measure,
)
from jaxsim.objectives.parameters import parameters_of, with_parameters
from jaxsim.objectives.stateful import Stateful
from jaxsim.objectives.varying import call
from jaxsim.parts import streams
from jaxsim.parts.base import Number, PyTree, describe, optional, parts_of, require_function, static
from jaxsim.tracing.user_code import user_code

_INNER_KEYS, _OWN_KEYS = 0, 1
"""Folded into a measurement's keys, so that `Noisy` and the objective within it draw apart."""


class NoiseMemory(NamedTuple):
    """The state of an objective with correlated noise."""

    last: Array
    """The last measurement's noise, over sigma."""
    inner: PyTree
    """The state of the objective that the noise is added to."""


class Noisy(RandomObjective):
    """Adds Gaussian noise σ·e to each measurement. Calling it gives the noise-free value.

    From one measurement to the next, with a fresh standard normal z,

        e ← ρ·e + √(1 − ρ²)·z

    The noise is stationary from the start, so every e is standard normal.

    Args:
        objective: Any objective, another `Noisy` included.
        sigma: σ, the noise's standard deviation.
        correlation: ρ, that of the noise in two measurements in a row, above −1 and below 1.

    Example:
        >>> import jaxsim as js
        >>> js.Noisy(lambda theta: theta**2, sigma=0.1, correlation=0.9)(3.0)
        9.0
    """

    objective: Function
    sigma: Number
    correlation: Number = optional(default=0.0)

    @property
    def is_correlated(self) -> bool:
        """Whether it has a correlation other than 0, or one that is swept."""
        return "correlation" in vars(self)

    def first_state(self, key: Array) -> PyTree:
        if not self.is_correlated:
            return first_state(self.objective, key)
        own_key, inner_key = jax.random.split(jax.random.fold_in(key, NOISE_STREAM))
        noise = streams.normal(own_key, (), jnp.result_type(float))
        return NoiseMemory(last=noise, inner=first_state(self.objective, inner_key))

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        inner = occasion._replace(state=occasion.state.inner) if self.is_correlated else occasion
        value, state = measure(self.objective, theta, inner.fold_in(_INNER_KEYS))
        noise = streams.normal(occasion.fold_in(_OWN_KEYS).own_key, (), jnp.result_type(value, float))
        if self.is_correlated:
            last = occasion.state.last
            fresh_share = jnp.sqrt(1 - self.correlation**2)
            noise = (self.correlation * last + fresh_share * noise).astype(last.dtype)
            state = NoiseMemory(last=noise, inner=state)
        return Measurement(value + self.sigma * noise, state)

    def __call__(self, theta: PyTree) -> Array:
        return self.objective(theta)

    def check(self) -> None:
        require_function(self, "objective")
        self.require("sigma", lambda v: v.ndim == 0 and np.isfinite(v) and v >= 0, "one finite number, at least 0")
        self.require("correlation", lambda v: v.ndim == 0 and abs(v) < 1, "one number above -1 and below 1")


class Stochastic(RandomObjective):
    """An objective with noise of your own, such as a loss on a random batch. Calling it gives its `mean`.

    Args:
        fn: `fn(theta, key)`, which draws with `jax.random`.
        common: Whether the measurements that the method compares share their key, as common random numbers.
        mean: `mean(theta)`, the expected value of `fn`. Oracles, records and the theory need it. If `fn` is an
            `Objective`, then `mean` is given those of its parameters that it names, so a sweep moves both.

    Example:
        >>> import jax
        >>> import jaxsim as js
        >>> def measured(theta, key, scale):
        ...     return scale * theta**2 * (1 + jax.random.normal(key))
        >>> js.Stochastic(js.Objective(measured, scale=2.0), mean=lambda theta, scale: scale * theta**2)(3.0)
        18.0
    """

    fn: Function
    common: bool = static(default=False)
    mean: Function | None = optional(default=None)

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        key = occasion.common_key if self.common else occasion.own_key
        with user_code():
            value = streams.call_with_key(lambda key: call(self.fn, theta, key), key)
        return Measurement(as_scalar(value), occasion.state)

    def __call__(self, theta: PyTree) -> Array:
        if self.mean is None:
            return super().__call__(theta)
        mean = with_parameters(self.mean, parameters_of(self.fn))
        return mean(theta)

    def check(self) -> None:
        require_function(self, "fn")
        if self.mean is not None:
            require_function(self, "mean")
        if callable(self.common):
            raise TypeError(f"Stochastic: common must be True or False, not {describe(self.common)}. Name mean=.")


def noise_free(objective: Function) -> Function:
    """The objective within any `Noisy`."""
    return noise_free(objective.objective) if isinstance(objective, Noisy) else objective


def has_common_noise(objective: Function) -> bool:
    return any(isinstance(part, Stochastic) and part.common for part in parts_of(objective))


def has_memory(objective: Function) -> bool:
    """Whether a measurement depends on the earlier ones."""
    if isinstance(objective, Noisy):
        return objective.is_correlated or has_memory(objective.objective)
    return isinstance(objective, Stateful)


def without_noise_memory(state: PyTree) -> PyTree:
    """Of an objective's state, what `Stateful` keeps."""
    return without_noise_memory(state.inner) if isinstance(state, NoiseMemory) else state
