"""Loops that could never end.

On its way to diverging, a run overflows inside the objective. A loop that waits for convergence there would wait
for ever, and hold up every other run.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxsim.parts.streams import plain_leaves
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.flow import While
from jaxsim.tracing.graph import Graph, call_in_place_of, mark_of, variables, with_each_equation

_PATIENCE = 100_000
"""How many idle trips in a row a loop may make."""


class _Watched(NamedTuple):
    state: list[Any]
    """The loop's own."""
    idle_trips: Array
    """How many trips in a row have changed nothing that the condition reads, but for overflowed numbers."""


def with_ending_loops(graph: Graph) -> Graph:
    """The same program, but a `while` that is stuck ends, with NaN for its floats.

    It is stuck if all that bears on its condition comes round to the same state, which proves it endless. It is also
    taken to be if its condition reads nothing but overflowed or unchanging floats for very many trips in a row.
    """
    return with_each_equation(graph, _made_to_end)


def _made_to_end(eqn: JaxprEqn) -> JaxprEqn:
    if eqn.primitive.name != "while":
        return eqn
    condition, body = (Graph.of(eqn.params[name]) for name in ("cond_jaxpr", "body_jaxpr"))
    deciding = _deciding_places(condition.jaxpr, body.jaxpr)
    carried: list[Any] = [var.aval for var in eqn.outvars]
    counts_only = not any(jnp.issubdtype(carried[place].dtype, jnp.inexact) for place in deciding)
    is_meter = any(mark_of(inner) for inner in body.jaxpr.eqns)  # Our own loop over steps, which always ends.
    if counts_only or is_meter or calls_python(condition) or calls_python(body):
        return eqn
    return call_in_place_of(eqn, functools.partial(_run_to_an_end, eqn, sorted(deciding)))


def _deciding_places(condition: Jaxpr, body: Jaxpr) -> set[int]:
    """The places in a loop's state that bear on its condition, now or after any number of trips."""
    size = len(body.outvars)
    places: set[int] = set()
    found = _places_behind(condition, condition.outvars, size)
    while not found <= places:
        places |= found
        found = _places_behind(body, [body.outvars[place] for place in places], size)
    return places


def _places_behind(jaxpr: Jaxpr, results: Any, size: int) -> set[int]:
    """Which of the last `size` arguments these results are computed from."""
    needed = set(variables(results))
    for eqn in reversed(jaxpr.eqns):
        if needed.intersection(eqn.outvars):
            needed.update(variables(eqn.invars))
    return {place for place, var in enumerate(jaxpr.invars[len(jaxpr.invars) - size :]) if var in needed}


def _run_to_an_end(eqn: JaxprEqn, deciding: list[int], *args: Any) -> list[Any]:
    """The results of a `while` equation whose state bears on its condition at the `deciding` places."""
    loop = While.of(eqn, args)
    tested = _places_behind(loop.condition.jaxpr, loop.condition.jaxpr.outvars, len(loop.first))
    tests_only_floats = all(jnp.issubdtype(loop.first[place].dtype, jnp.inexact) for place in tested)

    def goes_on(watched: _Watched) -> Array:
        return loop.goes_on(watched.state) & (watched.idle_trips < _PATIENCE)

    def trip(watched: _Watched) -> _Watched:
        old, idle_trips = watched
        new = loop.trip(old)
        if tests_only_floats:
            is_idle = _has_overflowed([old[place] for place in tested], [new[place] for place in tested])
            idle_trips = jnp.where(is_idle, idle_trips + 1, 0)
        is_endless = jnp.array([_is_same(old[place], new[place]) for place in deciding]).all()
        return _Watched(state=new, idle_trips=jnp.where(is_endless, _PATIENCE, idle_trips))

    last = lax.while_loop(goes_on, trip, _Watched(state=loop.first, idle_trips=jnp.int32(0)))
    return [_spoiled_if(last.idle_trips >= _PATIENCE, value) for value in last.state]


def _has_overflowed(old: list[Array], new: list[Array]) -> Array:
    """Whether some of the new numbers are not finite, and the others are as they were."""
    is_any_lost = jnp.array([jnp.any(~jnp.isfinite(array)) for array in new]).any()
    pairs = zip(old, new, strict=True)
    is_rest_unchanged = jnp.array([jnp.all((before == after) | ~jnp.isfinite(after)) for before, after in pairs]).all()
    return is_any_lost & is_rest_unchanged


def _is_same(old: Array, new: Array) -> Array:
    old, new = plain_leaves([old, new])
    are_both_nan = (old != old) & (new != new)
    return jnp.all((old == new) | are_both_nan)


def _spoiled_if(is_stuck: Array, value: Array) -> Array:
    """An integer has no NaN. It most likely counts the trips, which had no end."""
    if jnp.issubdtype(value.dtype, jnp.inexact):
        return jnp.where(is_stuck, np.nan, value)
    if jnp.issubdtype(value.dtype, jnp.integer):
        return jnp.where(is_stuck, value.dtype.type(np.iinfo(value.dtype).max), value)
    return value
