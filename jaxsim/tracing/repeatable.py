"""A traced function runs once, so what it draws outside JAX would be frozen into the program. That is refused."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsim.tracing import kept
from jaxsim.tracing.callbacks import refuse_sourceless_callbacks
from jaxsim.tracing.digests import digest
from jaxsim.tracing.python_code import reachable
from jaxsim.tracing.user_code import HasGraphs, Result, read_afresh

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_TRIES_IF_DRAWING = 100
"""A coin or a rare outlier can come out the same twice, so code that is seen to draw is traced this often."""


class Generators:
    """Watches the global generators of NumPy and Python, and any others that some code refers to."""

    def __init__(self, code: Any) -> None:
        found = [item for item in reachable(code) if isinstance(item, _GENERATORS)]
        self._own = [generator for generator in found if not isinstance(generator, random.SystemRandom)]
        self._last_states = self._states()

    def have_drawn(self) -> bool:
        """Whether any has drawn since this was made or last asked."""
        before, self._last_states = self._last_states, self._states()
        return self._last_states != before

    def _states(self) -> bytes:
        return pickle.dumps([np.random.get_state(legacy=False), random.getstate(), *self._own])


def identity(result: HasGraphs) -> tuple[str, ...]:
    """Equal for results that compute the same."""
    return tuple(digest(graph, consts=True) for graph in result.graphs)


def trace_faithfully(
    trace: Callable[[], Result], code: Any, dtype: Any, second_trace: Callable[[Result], bool] | None = None
) -> Result:
    """What `trace` gives, with today's values, if it gives the same each time.

    Args:
        trace: Traces the user's functions.
        code: Holds those functions. It is searched for random generators.
        dtype: The floats that the functions are traced with.
        second_trace: Is given the first result. It may trace the functions again for its own ends, and returns True
            if it did and found the same.
    """
    generators = Generators(code)
    first = read_afresh(trace, dtype)
    for graph in first.graphs:
        refuse_sourceless_callbacks(graph)
    if generators.have_drawn():
        for _ in range(_TRIES_IF_DRAWING):
            _require_same(first, read_afresh(trace, dtype))
            if not generators.have_drawn():  # The code seeds its generator, or another thread drew.
                break
        return first
    # A generator that the code makes for itself cannot be watched, so each new program is traced a second time.
    is_confirmed = second_trace is not None and second_trace(first)
    verdict_name = ("repeatable", identity(first))
    if not is_confirmed and not kept.get(verdict_name):
        _require_same(first, read_afresh(trace, dtype))
    kept.put(verdict_name, True)
    return first


def _require_same(first: HasGraphs, again: HasGraphs) -> None:
    if identity(again) != identity(first):
        raise ValueError(
            "The objective, theta0, a record or the method changes from call to call, as it does if it draws "
            "from numpy.random. JAX would freeze one draw for all steps and runs. Draw with jax.random from the "
            "key that theta0 and js.Stochastic are given, or use js.Noisy, js.PerRun or js.minimize."
        )
