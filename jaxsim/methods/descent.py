"""Moving along a gradient or its estimate, by a step size or by an Optax optimizer."""

from typing import Any

from jax import Array

from jaxsim.methods.base import State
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
    import optax  # Whoever has an optimizer has paid for this import already.

    takes_extra = isinstance(rule, Optax | optax.GradientTransformationExtraArgs)
    return rule.update(gradient, memory, theta, **(extra if takes_extra else {}))


def is_optimizer(rule: Any) -> bool:
    return hasattr(rule, "init") and hasattr(rule, "update")


def init_descent(rule: Any, state: State) -> PyTree:
    return rule.init(state.theta) if is_optimizer(rule) else None


def descend(rule: Any, state: State, memory: PyTree, gradient: Array, n: Array, **extra: Any) -> tuple[Array, PyTree]:
    """The next flat iterate and the rule's next memory. Optax sees the user's pytree, so its masks work."""
    if not is_optimizer(rule):
        return state.x - value_at(rule, n, state.x.dtype) * gradient, memory
    updates, memory = _update(rule, state.layout.unravel(gradient), memory, state.theta, **extra)
    return state.x + ravel(updates).astype(state.x.dtype), memory


def check_descent(owner: Part, name: str) -> None:
    if not is_optimizer(getattr(owner, name)):
        check_schedule(owner, name, may_start_at_zero=True)
