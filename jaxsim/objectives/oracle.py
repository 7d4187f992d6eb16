"""The view of an objective that a method gets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import NOISE_STREAM, Function, Measurement, Occasion, exact_value, measure
from jaxsim.objectives.noise import has_memory
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.layout import Layout
from jaxsim.tracing.callbacks import over_rows

_MOST_WRITTEN_OUT = 4
"""More points than this are measured by one copy of the objective, so that the program stays short."""


class Shield(NamedTuple):
    """Keeps a diverged run from code that could hang or raise on it: a loop until convergence, or a callback."""

    start: Array
    """The run's flat start. It stands in for any point that is kept back."""
    is_running: Array

    def admits(self, x: Array) -> Array:
        """Whether this point may be shown to the user's code."""
        return self.is_running & jnp.isfinite(x).all()

    def harmless(self, x: Array) -> Array:
        """The point if it is admitted, and otherwise the start."""
        return jnp.where(self.admits(x), x, self.start)


@dataclasses.dataclass(frozen=True)
class Oracle:
    """An objective as a method sees it during one step: a function of the flat iterate."""

    objective: Function
    layout: Layout
    key: Array
    """The step's."""
    common_key: Array | None = None
    """For common random numbers. By default, `key`."""
    shield: Shield | None = None

    def value(self, x: Array) -> Array:
        """The noise-free value, to differentiate."""

        def evaluate(theta: PyTree) -> Measurement:
            return Measurement(exact_value(self.objective, theta), state=None)

        return self._at(x, evaluate).value

    def measure(self, x: Array, index: Number = 0) -> Array:
        """One measurement. Give each measurement of a step its own index."""
        if has_memory(self.objective):
            raise TypeError(
                "A Stateful objective, or correlated noise, needs a method that only measures: a js.MeasuringMethod "
                "such as js.SPSA2."
            )
        return self.measure_from(None, x, index).value

    def measure_from(self, state: PyTree, x: Array, index: Number) -> Measurement:
        """One measurement of an objective that is in this state."""
        common_key = self.key if self.common_key is None else self.common_key
        occasion = Occasion(key=self.key, common_key=common_key, index=index, state=state).fold_in(NOISE_STREAM)
        return self._at(x, lambda theta: measure(self.objective, theta, occasion))

    def measure_all(
        self, points: Sequence[Array] | Array, state: PyTree, *, first_index: int, dtype: Any
    ) -> tuple[Array, PyTree]:
        """The values at some points, measured in order, and the objective's state after them."""
        if len(points) <= _MOST_WRITTEN_OUT:
            written_out = []
            for index, x in enumerate(points, first_index):
                value, state = self.measure_from(state, x, index)
                written_out.append(value)
            return jnp.array(written_out, dtype), state
        rows = jnp.asarray(points)
        indices = first_index + jnp.arange(len(points))
        if state is not None:
            return self._measure_in_turn(rows, indices, state)
        if self.shield is not None:  # It has loops or callbacks, whose meaning `vmap` could change.
            return over_rows(self.measure, rows, indices), None
        return jax.vmap(self.measure)(rows, indices), None

    def _measure_in_turn(self, rows: Array, indices: Array, state: PyTree) -> tuple[Array, PyTree]:
        def measure_next(state: PyTree, row_and_index: tuple[Array, Array]) -> tuple[PyTree, Array]:
            value, state = self.measure_from(state, *row_and_index)
            return state, value

        state, values = jax.lax.scan(measure_next, state, (rows, indices))
        return values, state

    def _at(self, x: Array, evaluate: Callable[[PyTree], Measurement]) -> Measurement:
        """Evaluate at a flat point. One that the shield keeps back reads NaN."""
        if self.shield is None:
            value, state = evaluate(self.layout.unravel(x))
        else:
            value, state = evaluate(self.layout.unravel(self.shield.harmless(x)))
            value = jnp.where(self.shield.admits(x), value, jnp.nan)
        return Measurement(value.astype(x.dtype), state)
