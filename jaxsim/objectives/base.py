"""Parameters and noise for objectives, and the view of an objective that a method gets."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts import streams
from jaxsim.parts.base import Configured, Number, Part, PyTree, describe, static
from jaxsim.parts.layout import Layout

Function = Callable[..., Any]
# Folded into a step's key for the noise. It is far from the small numbers that methods fold in.
_NOISE_STREAM = 0x9E3779B9


class Objective(Configured):
    """A plain function `fn(theta, **params)` whose parameters can be swept as `objective.<name>`.

    >>> js.Objective(lambda theta, a: a * theta**2, a=3.0)(2.0)
    12.0
    """

    __init__ = Configured.__init__


class RandomObjective(Part):
    """An objective whose measurements are random."""

    def measure(self, theta: PyTree, key: Array, index: Number) -> Array:
        """Measurement number `index` of the step whose noise key is `key`."""
        raise NotImplementedError

    def __call__(self, theta: PyTree) -> Array:
        raise TypeError(
            f"{type(self).__name__} has no noise-free value, which slopes and theory need. "
            "Use js.Noisy(objective, sigma), or a method that only measures."
        )


class Noisy(RandomObjective):
    """Adds N(0, sigma²) to each measurement, independently. Calling it gives the noise-free value.

    >>> js.Noisy(lambda theta: theta**2, sigma=0.1)(3.0)
    9.0
    """

    objective: Function
    sigma: Number

    def measure(self, theta: PyTree, key: Array, index: Number) -> Array:
        value = measure(self.objective, theta, jax.random.fold_in(key, 0), index)
        own_key = jax.random.fold_in(jax.random.fold_in(key, 1), index)
        return value + self.sigma * streams.normal(own_key, (), jnp.result_type(value, float))

    def __call__(self, theta: PyTree) -> Array:
        return self.objective(theta)

    def check(self) -> None:
        self.require("sigma", lambda v: v.ndim == 0 and np.isfinite(v) and v >= 0, "one finite number, at least 0")


class Stochastic(RandomObjective):
    """Any `fn(theta, key)`. With `common`, the measurements of one step share their key."""

    fn: Function
    common: bool = static(default=False)

    def measure(self, theta: PyTree, key: Array, index: Number) -> Array:
        return _scalar(self.fn(theta, key if self.common else jax.random.fold_in(key, index)))


def noise_free(objective: Function) -> Function:
    return noise_free(objective.objective) if isinstance(objective, Noisy) else objective


def _scalar(value: Any) -> Array:
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or jnp.iscomplexobj(value):
        raise TypeError(f"The objective must return one real number, but it returned {describe(value)}.")
    if jnp.size(value) != 1:
        raise ValueError(
            f"The objective must return a scalar, but it returned shape {jnp.shape(value)}. "
            "Reduce it, for example with jnp.sum."
        )
    return jnp.reshape(value, ())


def measure(objective: Function, theta: PyTree, key: Array, index: Number) -> Array:
    if isinstance(objective, RandomObjective):
        return objective.measure(theta, key, index)
    return _scalar(objective(theta))


@dataclasses.dataclass(frozen=True)
class Oracle:
    """An objective as a method sees it during one step: a function of the flat iterate."""

    objective: Function
    layout: Layout
    key: Array

    def value(self, x: Array) -> Array:
        """The noise-free value, to differentiate."""
        return _scalar(self.objective(self.layout.unravel(x))).astype(x.dtype)

    def measure(self, x: Array, index: Number = 0) -> Array:
        """One measurement. Give each measurement of a step its own index."""
        key = jax.random.fold_in(self.key, np.uint32(_NOISE_STREAM))
        return measure(self.objective, self.layout.unravel(x), key, index).astype(x.dtype)
