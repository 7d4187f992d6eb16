"""Gradient descent, for comparison."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.methods.descent import check_descent, descend, init_descent, is_optimizer
from jaxsim.methods.geometry import NO_CURVATURE, gradient_curvature, line_minimum
from jaxsim.objectives.base import Measurement
from jaxsim.objectives.noise import without_noise_memory
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import PyTree


class GradientDescent(Method):
    """Steps against the gradient g, which comes from automatic differentiation. It is a yardstick for the others.

        θ ← θ − α·g

    With a step size or an optimizer, g is the gradient of one measurement. So on a `Stochastic` objective this is
    stochastic gradient descent. A step costs one gradient, and the trials of an Optax line search count as evaluations.

    Args:
        optimizer: α as a number or a schedule, or an Optax optimizer. By default α = ‖g‖²/gᵀHg, with the gradient
            and the Hessian H of the noise-free objective, which is an exact line search on a quadratic. Where
            gᵀHg ≤ 0 the run then stays put, and `no_curvature` counts the step.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.GradientDescent(), lambda x: 3 * x @ x, [3.0, 4.0], runs=1, steps=1)
        >>> bool(abs(result["theta"]).max() < 1e-9)
        True
    """

    optimizer: Any = None
    notices: ClassVar[dict[str, str]] = NO_CURVATURE

    def first_state(self, theta0: PyTree, key: Array) -> State:
        state = super().first_state(theta0, key)
        return state.replace(memory=init_descent(self.optimizer, state))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        if self.optimizer is None:
            return _exact_step(state, oracle)
        if without_noise_memory(state.objective_state) is not None:
            raise TypeError("A Stateful objective needs a method that only measures, such as js.SPSA2.")

        def measure(x: Array) -> Measurement:
            """The step draws its noise once, so a line search compares its trials under the same."""
            return oracle.measure_from(state.objective_state, x, 0)

        def loss(x: Array) -> Array:
            return measure(x).value

        (value, objective_state), gradient = jax.value_and_grad(measure, has_aux=True)(state.x)
        x, memory = descend(self.optimizer, state, state.memory, gradient, n, value=value, loss=loss)
        counts: dict[str, Any] = {"gradient_evaluations": 1}
        if is_optimizer(self.optimizer):
            counts |= _line_search_counts(memory)
        info = Info(diagnostics={"gradient": gradient}, counts=counts, watched=(value, gradient))
        return state.replace(x=x, memory=memory, objective_state=objective_state), info

    def check(self) -> None:
        if self.optimizer is not None:
            check_descent(self, "optimizer")


def _exact_step(state: State, oracle: Oracle) -> tuple[State, Info]:
    gradient, curvature = gradient_curvature(oracle.value, state.x)
    # The loss is a parabola in α. Over ‖g‖², its slope is −1 and its curvature is that along g.
    slope = -jnp.sign(gradient @ gradient)
    step_size, is_stuck = line_minimum(slope, curvature)
    info = Info(diagnostics={"gradient": gradient}, counts={"gradient_evaluations": 1, "no_curvature": is_stuck})
    return state.replace(x=state.x - step_size * gradient), info


def _line_search_counts(memory: PyTree) -> dict[str, Array]:
    """What a step cost, if the optimizer with this memory has a line search."""
    import optax  # It is slow to import, and a plain step size does not need it.

    trials = optax.tree.get(memory, "num_linesearch_steps")
    if trials is None:
        return {}
    takes_gradients = optax.tree.get(memory, "curvature_error") is not None  # The zoom search does.
    return {"evaluations": trials, "gradient_evaluations": 1 + trials * takes_gradients}
