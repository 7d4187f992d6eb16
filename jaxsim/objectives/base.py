"""What an objective is, and what it is to measure one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree, describe
from jaxsim.parts.configured import Configured
from jaxsim.tracing.user_code import user_code

Function = Callable[..., Any]
NOISE_STREAM = np.uint32(0x9E3779B9)
"""Folded into a step's key for the noise. It is far from the small numbers that methods fold in."""


class Objective(Configured):
    """A function `fn(theta, **params)` with values for its parameters, which a sweep can reach as `objective.<name>`.

    Args:
        fn: A JAX function of the point, and then of the parameters by name.
        **params: Their values. Floats and arrays are arguments of the compiled program. An integer is part of the
            program, so it can set a shape or be an exponent, and each new value compiles a new one.

    Example:
        >>> import jaxsim as js
        >>> js.Objective(lambda theta, a: a * theta**2, a=3.0)(2.0)
        12.0
    """

    __init__ = Configured.__init__


class Occasion(NamedTuple):
    """All that one measurement depends on, beside its point."""

    key: Array
    """The step's own key."""
    common_key: Array
    """The same for all the steps whose values the method compares."""
    index: Number
    """Which of the step's measurements this is."""
    state: PyTree
    """The objective's own, as the last measurement left it."""

    def fold_in(self, number: Number) -> "Occasion":
        """The same occasion, with keys for another source of noise."""
        key = jax.random.fold_in(self.key, number)
        common_key = jax.random.fold_in(self.common_key, number)
        return self._replace(key=key, common_key=common_key)

    @property
    def own_key(self) -> Array:
        """A key that no other measurement has."""
        return jax.random.fold_in(self.key, self.index)


class Measurement(NamedTuple):
    """What came of measuring at one point."""

    value: Array
    state: PyTree
    """The objective's state after it."""


class RandomObjective(Part):
    """An objective whose measurements depend on more than the point. Calling it gives its value without noise."""

    def first_state(self, key: Array) -> PyTree:
        """Begin a run.

        Args:
            key: The random key of the run's step 0.

        Returns:
            What the objective remembers before its first measurement, or None if it never remembers anything.
        """
        return None

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        """Take one measurement, as a method does.

        Args:
            theta: The point.
            occasion: The measurement's random keys, and the objective's state before it.

        Returns:
            The value, and the objective's next state.
        """
        raise NotImplementedError

    def __call__(self, theta: PyTree) -> Array:
        raise TypeError(
            f"{type(self).__name__} has no noise-free value, which slopes and theory need. "
            "Use js.Noisy(objective, sigma), js.Stochastic(fn, mean=…), or a method that only measures."
        )


def first_state(objective: Function, key: Array) -> PyTree:
    """What any objective remembers before its first measurement. A plain function remembers None."""
    return objective.first_state(key) if isinstance(objective, RandomObjective) else None


def measure(objective: Function, theta: PyTree, occasion: Occasion) -> Measurement:
    """One measurement of any objective."""
    if isinstance(objective, RandomObjective):
        return objective.measure(theta, occasion)
    return Measurement(exact_value(objective, theta), occasion.state)


def exact_value(objective: Function, theta: PyTree) -> Array:
    """The value of any objective, without noise."""
    with user_code():
        return as_scalar(objective(theta))


def as_scalar(value: Any) -> Array:
    """What a user's objective returned, as an array with no axes."""
    is_numeric = isinstance(value, int | float | np.number | np.ndarray | Array)
    if not is_numeric or jnp.iscomplexobj(value):
        raise TypeError(f"The objective must return one real number, but it returned {describe(value)}.")
    if jnp.size(value) != 1:
        raise ValueError(
            f"The objective must return a scalar, but it returned shape {jnp.shape(value)}. "
            "Reduce it, for example with jnp.sum."
        )
    return jnp.reshape(value, ())
