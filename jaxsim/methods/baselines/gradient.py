"""Gradient descent, for comparison."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.methods.descent import check_descent, descend, init_descent, is_optimizer
from jaxsim.methods.geometry import NO_CURVATURE, gradient_curvature, line_minimum
from jaxsim.objectives.base import Measurement, without_noise_memory
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import PyTree


class GradientDescent(Method):
    """Steps along the gradient by an Optax optimizer, a number or a schedule.

    With None, the step is ‖g‖²/gᵀHg: exact line search on a quadratic. Curvature ≤ 0 is as in `RayOracle`.
    The trials of an Optax line search count as evaluations.

    >>> js.simulate(js.GradientDescent(), lambda x: 3 * x @ x, [3.0, 4.0], runs=1, steps=1)["theta"].values.round(9) + 0
    array([[0., 0.]])
    """

    optimizer: Any = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def first_state(self, theta0: PyTree, key: Array) -> State:
        state = super().first_state(theta0, key)
        return state.replace(memory=init_descent(self.optimizer, state))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        counts: dict[str, Any] = {"gradient_evaluations": 1}
        if self.optimizer is None:
            g, curvature = gradient_curvature(oracle.value, state.x)
            rate, stuck = line_minimum(-jnp.sign(g @ g), curvature)
            return state.replace(x=state.x - rate * g), Info({"gradient": g}, counts | {"no_curvature": stuck})
        if without_noise_memory(state.objective_state) is not None:
            raise TypeError("A Stateful objective needs a method that only measures, such as js.SPSA2.")

        def measure(x: Array) -> Measurement:
            """The step draws its noise once, so a line search compares its trials under the same."""
            return oracle.measure_from(state.objective_state, x, 0)

        (value, objective_state), g = jax.value_and_grad(measure, has_aux=True)(state.x)
        x, memory = descend(self.optimizer, state, state.memory, g, n, value=value, loss=lambda x: measure(x).value)
        if is_optimizer(self.optimizer):
            counts |= _line_search_counts(memory)
        state = state.replace(x=x, memory=memory, objective_state=objective_state)
        return state, Info({"gradient": g}, counts, watched=(value, g))

    def check(self) -> None:
        if self.optimizer is not None:
            check_descent(self, "optimizer")


def _line_search_counts(memory: PyTree) -> dict[str, Array]:
    import optax

    trials = optax.tree.get(memory, "num_linesearch_steps")
    if trials is None:
        return {}
    takes_gradients = optax.tree.get(memory, "curvature_error") is not None  # The zoom search does.
    return {"evaluations": trials, "gradient_evaluations": 1 + trials * takes_gradients}
