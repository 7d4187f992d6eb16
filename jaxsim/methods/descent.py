"""Moving along a gradient or its estimate, by a step size or by an Optax optimizer."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import State
from jaxsim.parts import streams
from jaxsim.parts.base import Configured, Part, PyTree
from jaxsim.parts.layout import ravel
from jaxsim.parts.schedules import check_schedule, value_at


class Optax(Configured):
    """An Optax optimizer whose numbers can be swept: `Optax(optax.adam, learning_rate=0.1)`."""

    __init__ = Configured.__init__

    def init(self, theta: PyTree) -> PyTree:
        return self().init(theta)

    def update(self, gradient: PyTree, memory: PyTree, theta: PyTree, **extra: Any) -> tuple[PyTree, PyTree]:
        return _update(self(), gradient, memory, theta, **extra)


def _update(rule: Any, gradient: PyTree, memory: PyTree, theta: PyTree, **extra: Any) -> tuple[PyTree, PyTree]:
    parameters = inspect.signature(rule.update).parameters.values()
    takes_extra = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return rule.update(gradient, memory, theta, **(extra if takes_extra else {}))


def is_optimizer(rule: Any) -> bool:
    return hasattr(rule, "init") and hasattr(rule, "update")


def _weights(state: State, x: Array) -> PyTree:
    return state.layout.unravel(x, weights_only=True)


def init_descent(rule: Any, state: State) -> PyTree:
    return rule.init(_weights(state, state.x)) if is_optimizer(rule) else None


def descend(
    rule: Any,
    state: State,
    memory: PyTree,
    gradient: Array,
    n: Array,
    *,
    value: Array | None = None,
    loss: Callable[[Array], Array] | None = None,
) -> tuple[Array, PyTree]:
    """The next flat iterate and the rule's next memory. Optax sees the user's pytree, so its masks work.

    Some optimizers ask for the `value` at the iterate, and a line search for the `loss` at any flat point.
    """
    if not is_optimizer(rule):
        return state.x - value_at(rule, n, state.x.dtype) * gradient, memory

    def value_fn(theta: PyTree) -> Array:
        if loss is None:
            raise TypeError("An Optax line search needs the objective itself. Use it with js.GradientDescent.")
        return loss(ravel(theta))

    extra = {"value": value, "grad": _weights(state, gradient), "value_fn": value_fn}
    updates, after = _update(rule, extra["grad"], memory, _weights(state, state.x), **extra)
    after = jax.tree.map(_in_dtype_of, memory, after)
    return state.x + ravel(updates).astype(state.x.dtype), after


def _in_dtype_of(old: Any, new: Any) -> Any:
    return new if streams.is_key(old) else jnp.asarray(new, jnp.result_type(old))


def check_descent(owner: Part, name: str) -> None:
    if not is_optimizer(getattr(owner, name)):
        check_schedule(owner, name, may_start_at_zero=True)
