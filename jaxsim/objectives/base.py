"""Parameters, noise and memory for objectives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts import streams
from jaxsim.parts.base import Configured, Number, Part, PyTree, describe, lists_as_arrays, parts_of, static
from jaxsim.parts.layout import Layout
from jaxsim.tracing.user_code import user_code

Function = Callable[..., Any]


class Objective(Configured):
    """A plain function `fn(theta, **params)` whose parameters can be swept as `objective.<name>`.

    Floats and arrays are arguments of the compiled program. An integer is part of it, so it can set a shape or be an
    exponent, and each new value compiles a new program.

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
        key, common_key = (jax.random.fold_in(key, number) for key in (self.key, self.common_key))
        return self._replace(key=key, common_key=common_key)

    @property
    def own_key(self) -> Array:
        """A key that no other measurement has."""
        return jax.random.fold_in(self.key, self.index)


class Measurement(NamedTuple):
    value: Array
    state: PyTree
    """The objective's state after it."""


class RandomObjective(Part):
    """An objective whose measurements depend on more than the point."""

    def first_state(self) -> PyTree:
        """What the objective remembers before its first measurement, or None if it never remembers anything."""
        return None

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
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

    def first_state(self) -> PyTree:
        return first_state(self.objective)

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        value, state = measure(self.objective, theta, occasion.fold_in(0))
        noise = streams.normal(occasion.fold_in(1).own_key, (), jnp.result_type(value, float))
        return Measurement(value + self.sigma * noise, state)

    def __call__(self, theta: PyTree) -> Array:
        return self.objective(theta)

    def check(self) -> None:
        self.require("sigma", lambda v: v.ndim == 0 and np.isfinite(v) and v >= 0, "one finite number, at least 0")


class Stochastic(RandomObjective):
    """Any `fn(theta, key)`. With `common`, the measurements that the method compares share their key."""

    fn: Function
    common: bool = static(default=False)

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        key = occasion.common_key if self.common else occasion.own_key
        with user_code():
            value = streams.call_with_key(lambda key: self.fn(theta, key), key)
        return Measurement(as_scalar(value), occasion.state)


class Stateful(RandomObjective):
    """An objective with a memory, such as a plant that is never reset. It suits any method that only measures.

    Args:
        fn: `fn(theta, state, key)` returns the value and the next state. It is called once for each measurement, in
            order, with a key of its own.
        state: The first state, a pytree of numbers and arrays. Its shapes and dtypes never change.

    >>> worn = js.Stateful(lambda theta, wear, key: (theta**2 + wear, wear + 1), state=0.0)
    >>> wear = js.Trace(lambda step: step.state.objective_state, at=3, whole_step=True)
    >>> js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), worn, 1.0, runs=1, steps=3, record={"w": wear})["w"].item()
    6.0
    """

    fn: Function
    state: PyTree

    def __post_init__(self) -> None:
        vars(self)["state"] = lists_as_arrays(self.state)  # An integer stays one, so that it can be an index.

    def first_state(self) -> PyTree:
        return jax.tree.map(jnp.asarray, self.state)

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        with user_code():
            outcome = streams.call_with_key(lambda key: self.fn(theta, occasion.state, key), occasion.own_key)
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise TypeError(f"Stateful: fn must return the pair (value, state), but it returned {describe(outcome)}.")
        value, state = outcome
        if Layout.of(state) != Layout.of(occasion.state):
            before, after = (jax.tree.map(jnp.shape, each) for each in (occasion.state, state))
            raise ValueError(f"Stateful: fn must keep the shapes of the state, but {before} became {after}.")
        return Measurement(as_scalar(value), jax.tree.map(_in_dtype_of, occasion.state, state))

    def check(self) -> None:
        if not jax.tree.leaves(self.state):
            raise ValueError("Stateful: state holds no number. For an objective without a memory, use js.Stochastic.")


def _in_dtype_of(old: Array, new: Any) -> Array:
    if streams.is_key(old):
        return new
    if jnp.issubdtype(jnp.result_type(new), jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise TypeError("Stateful: fn turned an integer of the state into a float. Start it as a float, such as 0.0.")
    return jnp.asarray(new, old.dtype)


def noise_free(objective: Function) -> Function:
    return noise_free(objective.objective) if isinstance(objective, Noisy) else objective


def has_common_noise(objective: Function) -> bool:
    return any(isinstance(part, Stochastic) and part.common for part in parts_of(objective))


def first_state(objective: Function) -> PyTree:
    return objective.first_state() if isinstance(objective, RandomObjective) else None


def as_scalar(value: Any) -> Array:
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or jnp.iscomplexobj(value):
        raise TypeError(f"The objective must return one real number, but it returned {describe(value)}.")
    if jnp.size(value) != 1:
        raise ValueError(
            f"The objective must return a scalar, but it returned shape {jnp.shape(value)}. "
            "Reduce it, for example with jnp.sum."
        )
    return jnp.reshape(value, ())


def exact_value(objective: Function, theta: PyTree) -> Array:
    with user_code():
        return as_scalar(objective(theta))


def measure(objective: Function, theta: PyTree, occasion: Occasion) -> Measurement:
    if isinstance(objective, RandomObjective):
        return objective.measure(theta, occasion)
    return Measurement(exact_value(objective, theta), occasion.state)
