"""The view of an objective that a method gets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import NOISE_STREAM, Function, Measurement, Occasion, exact_value, has_memory, measure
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
        return self.is_running & jnp.isfinite(x).all()

    def harmless(self, x: Array) -> Array:
        return jnp.where(self.admits(x), x, self.start)


@dataclasses.dataclass(frozen=True)
class Oracle:
    """An objective as a method sees it during one step: a function of the flat iterate."""

    objective: Function
    layout: Layout
    key: Array
    common_key: Array | None = None
    shield: Shield | None = None

    def value(self, x: Array) -> Array:
        """The noise-free value, to differentiate."""
        return self._at(x, lambda theta: Measurement(exact_value(self.objective, theta), None)).value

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
        occasion = Occasion(self.key, common_key, index, state).fold_in(NOISE_STREAM)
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
        rows = (jnp.asarray(points), first_index + jnp.arange(len(points)))
        if state is not None:
            state, values = jax.lax.scan(lambda state, row: self.measure_from(state, *row)[::-1], state, rows)
            return values, state
        if self.shield is not None:
            return over_rows(self.measure, *rows), state
        return jax.vmap(self.measure)(*rows), state

    def _at(self, x: Array, evaluate: Callable[[PyTree], Measurement]) -> Measurement:
        if self.shield is None:
            value, state = evaluate(self.layout.unravel(x))
        else:
            value, state = evaluate(self.layout.unravel(self.shield.harmless(x)))
            value = jnp.where(self.shield.admits(x), value, jnp.nan)
        return Measurement(value.astype(x.dtype), state)
