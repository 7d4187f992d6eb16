"""A traced function runs once, so what it draws outside JAX would be frozen into the program. That is refused."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsim.tracing.callbacks import refuse_sourceless_callbacks
from jaxsim.tracing.digests import digest
from jaxsim.tracing.python_code import reachable
from jaxsim.tracing.user_code import HasGraphs, Result, read_afresh

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_TRIES_IF_DRAWING = 100
"""A coin or a rare outlier can come out the same twice, so code that is seen to draw is traced this often."""
_MOST_REMEMBERED = 4_096
_repeatable: set[tuple[str, ...]] = set()


def identity(result: HasGraphs) -> tuple[str, ...]:
    """Equal for results that compute the same."""
    return tuple(digest(graph, consts=True) for graph in result.graphs)


def trace_faithfully(
    trace: Callable[[], Result], code: Any, dtype: Any, repeats: Callable[[Result], bool] = lambda first: False
) -> Result:
    """What `trace` gives, with today's values, if it gives the same each time.

    Args:
        trace: Traces the user's functions.
        code: Holds those functions. It is searched for random generators.
        dtype: The floats that the functions are traced with.
        repeats: May trace the functions again for its own ends, and says whether it did and found the same.
    """
    generators = [item for item in reachable(code) if isinstance(item, _GENERATORS)]
    before = _states(generators)
    first = read_afresh(trace, dtype)
    name, has_drawn = identity(first), _states(generators) != before
    is_repeated = not has_drawn and repeats(first)
    if name in _repeatable:
        return first
    for graph in first.graphs:
        refuse_sourceless_callbacks(graph)
    for _ in range(0 if is_repeated else _TRIES_IF_DRAWING):
        before = _states(generators)
        if identity(read_afresh(trace, dtype)) != name:
            raise ValueError(
                "The objective, theta0, a record or the method changes from call to call, as it does if it draws "
                "from numpy.random. JAX would freeze one draw for all steps and runs. Draw with jax.random from the "
                "key that theta0 and js.Stochastic are given, or use js.Noisy, js.PerRun or js.minimize."
            )
        if not has_drawn or _states(generators) == before:
            break
    if len(_repeatable) >= _MOST_REMEMBERED:
        _repeatable.clear()
    _repeatable.add(name)
    return first


def _states(generators: list[Any]) -> bytes:
    own = [generator for generator in generators if not isinstance(generator, random.SystemRandom)]
    return pickle.dumps([np.random.get_state(legacy=False), random.getstate(), *own])
