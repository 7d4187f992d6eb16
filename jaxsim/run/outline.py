"""What must be known of a run before its first step. One step is rehearsed to find it out."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.parts.layout import Layout
from jaxsim.parts.names import Arrays
from jaxsim.parts.pytrees import Fixed
from jaxsim.run.setup import Calls, View
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.graph import all_equations
from jaxsim.tracing.traced import Traced

WORD = jax.ShapeDtypeStruct((), np.uint64)
"""That of a run's random key."""
STEP_NUMBER = jax.ShapeDtypeStruct((), np.int64)


class Steady(NamedTuple):
    """A count that is `opening` + `rate`·n after n steps, whatever happens. It needs no place in the carry."""

    opening: int
    rate: int


@dataclasses.dataclass(frozen=True)
class Outline:
    """What a rehearsal showed of a run."""

    state: State
    """With shapes in place of arrays, like `diagnostics`."""
    diagnostics: dict[str, Any]
    count_names: tuple[str, ...]
    opening_counts: dict[str, int]
    """What `init` adds to each count, where that is known in advance."""
    rates: dict[str, int]
    """What every step adds, likewise."""
    views: dict[str, View]
    """By record."""
    is_delicate: bool
    """Whether a step has a loop of unknown length or a callback, either of which might not survive NaN."""
    rehearsal: Traced
    """(numbers, state, word, n) → a dict whose "counts" are what step n adds."""

    @property
    def steady_counts(self) -> dict[str, Steady]:
        """The counts that are known in advance, both for `init` and for every step."""
        known = [name for name in self.rates if name in self.opening_counts]
        return {name: Steady(self.opening_counts[name], self.rates[name]) for name in known}

    @property
    def layout(self) -> Layout:
        return self.state.layout


def rehearse(calls_with: Callable[[Arrays], Calls], numbers: Arrays) -> Outline:
    """Trace a run's beginning and one step. `calls_with` puts some numbers into its settings."""
    beginning = Traced.of(functools.partial(_begin, calls_with), numbers, WORD).shapes
    state = beginning["state"]
    opening = beginning["known counts"].value
    rehearsal = Traced.of(functools.partial(_step, calls_with, tuple(opening)), numbers, state, WORD, STEP_NUMBER)
    rates = rehearsal.shapes["known counts"].value
    opening = dict.fromkeys(rates, 0) | opening
    has_open_loop = any(eqn.primitive.name == "while" for eqn in all_equations(rehearsal.graph.jaxpr))
    return Outline(
        state=state,
        diagnostics=rehearsal.shapes["info"].diagnostics,
        count_names=tuple(rates),
        opening_counts={name: count for name, count in opening.items() if count is not None},
        rates={name: rate for name, rate in rates.items() if rate is not None},
        views=rehearsal.shapes["views"].value,
        is_delicate=has_open_loop or calls_python(rehearsal.graph),
        rehearsal=rehearsal,
    )


def _begin(calls_with: Callable[[Arrays], Calls], numbers: Arrays, word: Array) -> dict[str, Any]:
    """Here and in `_step`, Python's values are returned as `Fixed`, so that they come out of a trace as they are."""
    calls = calls_with(numbers)
    state, info = calls.init(calls.start(word), word, shield=None)
    return {"state": state, "known counts": Fixed(_known_counts(info))}


def _step(
    calls_with: Callable[[Arrays], Calls],
    opening_names: tuple[str, ...],
    numbers: Arrays,
    state: State,
    word: Array,
    n: Array,
) -> dict[str, Any]:
    calls = calls_with(numbers)
    state, info = calls.step(state, word, n, shield=None)
    zeros = dict.fromkeys(opening_names, 0)  # A step need not name every count that `init` has.
    counts = zeros | info.counts
    values, views = {}, {}
    for name in calls.setup.record:
        values[name], views[name] = calls.watch(name, state, info.diagnostics, counts, n)
    return {
        "state": state,
        "info": info,
        "counts": {name: jnp.asarray(count).astype(np.int64) for name, count in counts.items()},
        "known counts": Fixed(zeros | _known_counts(info)),
        "values": values,
        "views": Fixed(views),
    }


def _known_counts(info: Info) -> dict[str, int | None]:
    """Each count if it is known without running anything, and otherwise None."""
    return {name: int(count) if isinstance(count, int) else None for name, count in info.counts.items()}
