"""Moving against a gradient or its estimate. The rule for that is a step size or an Optax optimizer."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxsim.methods.base import State
from jaxsim.parts import streams
from jaxsim.parts.base import Part, PyTree
from jaxsim.parts.configured import Configured
from jaxsim.parts.layout import ravel
from jaxsim.parts.schedules import check_schedule, value_at


class Optax(Configured):
    """An Optax optimizer whose numbers can be swept, for use as a method's step size.

    A plain `optax.adam(0.1)` works as a step size too, but its numbers are then part of the program.

    Args:
        fn: A function that makes an optimizer, such as `optax.adam`.
        **params: Its arguments. Floats can be swept by name, as `method.step_size.learning_rate`.

    Example:
        >>> import jax.numpy as jnp
        >>> import optax
        >>> import jaxsim as js
        >>> method = js.SPSA2(js.Optax(optax.sgd, learning_rate=0.1), 0.1, js.Rademacher())
        >>> sweep = {"method.step_size.learning_rate": [0.125, 0.25]}
        >>> result = js.simulate(method, jnp.square, 8.0, runs=1, steps=1, sweep=sweep)
        >>> result["theta"].values.ravel().round(6).tolist()
        [6.0, 4.0]
    """

    __init__ = Configured.__init__

    def init(self, theta: PyTree) -> PyTree:
        """As the optimizer's own `init`.

        Args:
            theta: The start.

        Returns:
            The optimizer's first state.
        """
        return self().init(theta)

    def update(self, gradient: PyTree, memory: PyTree, theta: PyTree, **extra: Any) -> tuple[PyTree, PyTree]:
        """As the optimizer's own `update`.

        Args:
            gradient: The gradient or its estimate, shaped like `theta`.
            memory: The optimizer's state.
            theta: The iterate.
            **extra: Optax's extra arguments, such as `value`. They are passed on if the optimizer takes any.

        Returns:
            What to add to `theta`, and the optimizer's next state.
        """
        return _update(self(), gradient, memory, theta, **extra)


def is_optimizer(rule: Any) -> bool:
    """Whether a rule is an Optax optimizer, and not a number or a schedule."""
    return hasattr(rule, "init") and hasattr(rule, "update")


def init_descent(rule: Any, state: State) -> PyTree:
    """The rule's first memory. A step size has None."""
    return rule.init(_as_optax_sees(state, state.x)) if is_optimizer(rule) else None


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
    """The next flat iterate and the rule's next memory.

    Some optimizers ask for the `value` at the iterate, and a line search for the `loss` at any flat point.
    """
    if not is_optimizer(rule):
        step_size = value_at(rule, n, state.x.dtype)
        return state.x - step_size * gradient, memory

    def value_fn(theta: PyTree) -> Array:
        if loss is None:
            raise TypeError("An Optax line search needs the objective itself. Use it with js.GradientDescent.")
        return loss(ravel(theta))

    grad = _as_optax_sees(state, gradient)
    theta = _as_optax_sees(state, state.x)
    updates, after = _update(rule, grad, memory, theta, value=value, grad=grad, value_fn=value_fn)
    after = jax.tree.map(streams.in_dtype_of, memory, after)
    return state.x + ravel(updates).astype(state.x.dtype), after


def check_descent(owner: Part, name: str) -> None:
    """Raise an error unless this field is a rule."""
    if not is_optimizer(getattr(owner, name)):
        check_schedule(owner, name, may_start_at_zero=True)


def _as_optax_sees(state: State, flat: Array) -> PyTree:
    """A flat vector as the user's pytree, so that Optax's masks work."""
    return state.layout.unravel(flat, weights_only=True)


def _update(rule: Any, gradient: PyTree, memory: PyTree, theta: PyTree, **extra: Any) -> tuple[PyTree, PyTree]:
    parameters = inspect.signature(rule.update).parameters.values()
    takes_extra = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if takes_extra:
        return rule.update(gradient, memory, theta, **extra)
    return rule.update(gradient, memory, theta)
