"""Parameters, noise and memory for objectives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.objectives.parameters import parameters_of, with_parameters
from jaxsim.objectives.varying import call
from jaxsim.parts import streams
from jaxsim.parts.base import Configured, Number, Part, PyTree, describe, lists_as_arrays, optional, parts_of, static
from jaxsim.parts.layout import Layout
from jaxsim.tracing.user_code import user_code

Function = Callable[..., Any]
NOISE_STREAM = np.uint32(0x9E3779B9)
"""Folded into a step's key for the noise. It is far from the small numbers that methods fold in."""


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

    def first_state(self, key: Array) -> PyTree:
        """What the objective remembers before its first measurement, or None if it never remembers anything."""
        return None

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        raise NotImplementedError

    def __call__(self, theta: PyTree) -> Array:
        raise TypeError(
            f"{type(self).__name__} has no noise-free value, which slopes and theory need. "
            "Use js.Noisy(objective, sigma), js.Stochastic(fn, mean=…), or a method that only measures."
        )


class NoiseMemory(NamedTuple):
    """The state of an objective with correlated noise."""

    last: Array
    """The last measurement's noise, over sigma."""
    inner: PyTree
    """The state of the objective that the noise is added to."""


class Noisy(RandomObjective):
    """Adds Gaussian noise sigma·e to each measurement. Calling it gives the noise-free value.

    From one measurement to the next, e ← correlation·e + √(1 − correlation²)·N(0, 1). It is stationary from the
    start, so every e is N(0, 1).

    Args:
        objective: Any objective, another `Noisy` included.
        sigma: The noise's standard deviation.
        correlation: That of the noise in two measurements in a row, above −1 and below 1.

    >>> js.Noisy(lambda theta: theta**2, sigma=0.1, correlation=0.9)(3.0)
    9.0
    """

    objective: Function
    sigma: Number
    correlation: Number = optional(default=0.0)

    @property
    def is_correlated(self) -> bool:
        return "correlation" in vars(self)

    def first_state(self, key: Array) -> PyTree:
        if not self.is_correlated:
            return first_state(self.objective, key)
        own_key, inner_key = jax.random.split(jax.random.fold_in(key, NOISE_STREAM))
        return NoiseMemory(streams.normal(own_key, (), jnp.result_type(float)), first_state(self.objective, inner_key))

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        inner = occasion._replace(state=occasion.state.inner) if self.is_correlated else occasion
        value, state = measure(self.objective, theta, inner.fold_in(0))
        noise = streams.normal(occasion.fold_in(1).own_key, (), jnp.result_type(value, float))
        if self.is_correlated:
            last, fresh_share = occasion.state.last, jnp.sqrt(1 - self.correlation**2)
            noise = (self.correlation * last + fresh_share * noise).astype(last.dtype)
            state = NoiseMemory(noise, state)
        return Measurement(value + self.sigma * noise, state)

    def __call__(self, theta: PyTree) -> Array:
        return self.objective(theta)

    def check(self) -> None:
        _require_function(self, "objective")
        self.require("sigma", lambda v: v.ndim == 0 and np.isfinite(v) and v >= 0, "one finite number, at least 0")
        self.require("correlation", lambda v: v.ndim == 0 and abs(v) < 1, "one number above -1 and below 1")


class Stochastic(RandomObjective):
    """An objective with noise of your own, such as a loss on a random batch. Calling it gives its `mean`.

    Args:
        fn: `fn(theta, key)`, which draws with `jax.random`.
        common: Whether the measurements that the method compares share their key.
        mean: `mean(theta)`, the expected value of `fn`. Oracles, records and the theory need it. If `fn` is an
            `Objective`, then `mean` is given those of its parameters that it names, so a sweep moves both.

    >>> import jax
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
        return with_parameters(self.mean, parameters_of(self.fn))(theta)

    def check(self) -> None:
        _require_function(self, "fn")
        if self.mean is not None:
            _require_function(self, "mean")
        if callable(self.common):
            raise TypeError(f"Stochastic: common must be True or False, not {describe(self.common)}. Name mean=.")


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

    def first_state(self, key: Array) -> PyTree:
        return jax.tree.map(jnp.asarray, self.state)

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        with user_code():
            outcome = streams.call_with_key(lambda key: call(self.fn, theta, occasion.state, key), occasion.own_key)
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise TypeError(f"Stateful: fn must return the pair (value, state), but it returned {describe(outcome)}.")
        value, state = outcome
        if Layout.of(state) != Layout.of(occasion.state):
            before, after = (jax.tree.map(jnp.shape, each) for each in (occasion.state, state))
            raise ValueError(f"Stateful: fn must keep the shapes of the state, but {before} became {after}.")
        return Measurement(as_scalar(value), jax.tree.map(_in_dtype_of, occasion.state, state))

    def check(self) -> None:
        _require_function(self, "fn")
        if not jax.tree.leaves(self.state):
            raise ValueError("Stateful: state holds no number. For an objective without a memory, use js.Stochastic.")


def _require_function(owner: Part, name: str) -> None:
    if not callable(value := getattr(owner, name)):
        raise TypeError(f"{type(owner).__name__}: {name} must be a function, but it is {describe(value)}.")


def _in_dtype_of(old: Array, new: Any) -> Array:
    if streams.is_key(old):
        return new
    if jnp.issubdtype(jnp.result_type(new), jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise TypeError("Stateful: fn turned an integer of the state into a float. Start it as a float, such as 0.0.")
    return jnp.asarray(new, old.dtype)


def noise_free(objective: Function) -> Function:
    """The objective within any `Noisy`."""
    return noise_free(objective.objective) if isinstance(objective, Noisy) else objective


def has_common_noise(objective: Function) -> bool:
    return any(isinstance(part, Stochastic) and part.common for part in parts_of(objective))


def first_state(objective: Function, key: Array) -> PyTree:
    return objective.first_state(key) if isinstance(objective, RandomObjective) else None


def without_noise_memory(state: PyTree) -> PyTree:
    """Of an objective's state, what `Stateful` keeps."""
    return without_noise_memory(state.inner) if isinstance(state, NoiseMemory) else state


def has_memory(objective: Function) -> bool:
    """Whether a measurement depends on the earlier ones."""
    if isinstance(objective, Noisy):
        return objective.is_correlated or has_memory(objective.objective)
    return isinstance(objective, Stateful)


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
