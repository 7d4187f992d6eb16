"""What SPSA and finite differences share: a gain for their probes, a step size, and a projection."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.descent import check_descent, descend, init_descent
from jaxsim.methods.measuring import Exchange, MeasuringMethod, Proposal
from jaxsim.parts.base import Part, PyTree, describe
from jaxsim.parts.exploration import Exploration
from jaxsim.parts.gains import Gain, as_gain
from jaxsim.parts.layout import ravel
from jaxsim.parts.schedules import Schedule, check_schedule

Projection = Callable[[PyTree], PyTree]


class Probing(MeasuringMethod):
    """A method that probes at the distance of a gain, descends by a step size, and projects.

    A subclass declares the field `project`, since its place among the arguments varies. The memory is a named tuple
    with the fields `descent`, which is the step size's, and `level`, which is the gain's.
    """

    step_size: Any
    gain: Gain | Schedule

    notices: ClassVar[dict[str, str]] = {
        "below_floor": "the objective was measured below ObjectiveGain's floor, and the gain fell back to eps. "
        "Lower the floor."
    }

    def first_state(self, theta0: PyTree, key: Array) -> State:
        state = super().first_state(theta0, key)
        return remembering(state, descent=init_descent(self.step_size, state))

    def exchanges(self) -> list[Exchange]:
        if as_gain(self.gain).needs_level:
            return [measure_iterate_into("level"), *super().exchanges()]
        return super().exchanges()

    def radius(self, state: State, n: Array) -> Array:
        """Read the gain.

        Args:
            state: Where the run stands.
            n: The number of the step, from 1.

        Returns:
            ε, the distance at which that step probes.
        """
        return as_gain(self.gain).radius(state.x, state.memory.level, n)

    @property
    def _projection(self) -> Projection | None:
        return vars(self)["project"]

    def _first_level(self, x: Array) -> Array | None:
        """A place for the value at the iterate, if the gain needs it."""
        return jnp.zeros((), x.dtype) if as_gain(self.gain).needs_level else None

    def _move(self, state: State, uphill: Array, n: Array, diagnostics: dict[str, Array]) -> tuple[State, Info]:
        """Descend against a vector, and project. The diagnostics hold the step's `values`."""
        value = jnp.mean(diagnostics["values"])
        x, descent = descend(self.step_size, state, state.memory.descent, uphill, n, value=value)
        # A projection could hide a divergence, so the iterate is watched before it.
        info = Info(diagnostics, counts=as_gain(self.gain).events(state.memory.level), watched=(x,))
        if self._projection is not None:
            finite = jnp.where(jnp.isfinite(x), x, 0)  # A projection that iterates might never end on NaN.
            projected = self._projection(state.layout.unravel(finite))
            x = ravel(projected).astype(x.dtype)
        return remembering(state, descent=descent).replace(x=x), info

    def check(self) -> None:
        check_descent(self, "step_size")
        if not isinstance(self.gain, Gain):
            check_schedule(self, "gain")
        if self._projection is not None and not callable(self._projection):
            raise TypeError(
                f"{type(self).__name__}: project must be a function of the iterate, "
                f"but it is {describe(self._projection)}."
            )


def remembering(state: State, **changes: Any) -> State:
    """The state, with these fields of its memory replaced."""
    return state.replace(memory=state.memory._replace(**changes))


def measure_iterate_into(field: str) -> Exchange:
    """The exchange that measures the iterate, and keeps the value in this field of the memory."""

    def propose(state: State, key: Array, n: Array) -> Proposal:
        return Proposal([state.x])

    def update(state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
        return remembering(state, **{field: values[0]}), Info()

    return Exchange(propose, update)


def require_exploration(part: Part, name: str) -> None:
    value = getattr(part, name)
    if not isinstance(value, Exploration):
        raise TypeError(f"{type(part).__name__}: {name} must be like js.Uniform(), but it is {describe(value)}.")
