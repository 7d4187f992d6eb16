"""Objectives that remember their earlier measurements."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import Function, Measurement, Occasion, RandomObjective, as_scalar
from jaxsim.objectives.varying import call
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree, describe, require_function
from jaxsim.parts.layout import Layout
from jaxsim.parts.values import lists_as_arrays
from jaxsim.tracing.user_code import user_code


class Stateful(RandomObjective):
    """An objective with a memory, such as a plant that is never reset. It suits any method that only measures.

    Args:
        fn: `fn(theta, state, key)` returns the value and the next state. It is called once for each measurement, in
            order, with a key of its own.
        state: The first state, a pytree of numbers and arrays. Its shapes and dtypes never change.

    Example:
        >>> import jaxsim as js
        >>> worn = js.Stateful(lambda theta, wear, key: (theta**2 + wear, wear + 1), state=0.0)
        >>> record = {"wear": js.Trace(lambda step: step.state.objective_state, at=3, whole_step=True)}
        >>> js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), worn, 1.0, runs=1, steps=3, record=record)["wear"].item()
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
            before, after = jax.tree.map(jnp.shape, (occasion.state, state))
            raise ValueError(f"Stateful: fn must keep the shapes of the state, but {before} became {after}.")
        return Measurement(as_scalar(value), jax.tree.map(_next_leaf, occasion.state, state))

    def check(self) -> None:
        require_function(self, "fn")
        if not jax.tree.leaves(self.state):
            raise ValueError("Stateful: state holds no number. For an objective without a memory, use js.Stochastic.")


def _next_leaf(old: Array, new: Any) -> Array:
    """The new value of one of the state's arrays, in its old dtype. A float is never rounded to an integer."""
    if not streams.is_key(old) and _is_float(new) and not _is_float(old):
        raise TypeError("Stateful: fn turned an integer of the state into a float. Start it as a float, such as 0.0.")
    return streams.in_dtype_of(old, new)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
