"""Derives the keys that a loop inside a step will need just once, ahead of all the steps.

A loop that splits or folds a key on each trip spends most of its draw's time on that. A derived key's word does not
depend on the step (see `parts/streams.py`), so one earlier loop can put the words of all the trips in a table.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxsim.tracing.flow import Scan, reached_state
from jaxsim.tracing.graph import Graph, call_in_place_of, dependents, dtype_of, live_equations, size_of, variables

_LARGEST_TABLE = 4_096
"""In words for each run. A larger one would come from memory too slowly to pay."""


def with_words_ahead(step: Graph, fixed_count: int) -> Graph:
    """The same step, with each loop that derives keys split in two. Its first `fixed_count` arguments never change."""
    flags = [index >= fixed_count for index in range(len(step.inputs) - len(step.consts))]
    changing = dependents(step, flags)

    def split_in_two(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive.name != "scan" or eqn.effects:
            return eqn
        changes = Scan.of(eqn, [bool(changing.intersection(variables([atom]))) for atom in eqn.invars])
        changes = changes._replace(first=reached_state(changes.body, changes.fixed, changes.first, changes.rows))
        words = _steady_words(changes)
        if not 0 < changes.length * sum(map(size_of, words)) <= _LARGEST_TABLE:
            return eqn
        return call_in_place_of(eqn, functools.partial(_two_loops, eqn, changes, words))

    return Graph(step.jaxpr.replace(eqns=list(map(split_in_two, step.jaxpr.eqns))), step.consts)


def _steady_words(changes: Scan) -> list[Any]:
    """The words that differ between trips but not between steps, and are used with something that does.

    Args:
        changes: The loop, with a flag for each argument: whether it may differ between steps.
    """
    body = changes.body
    by_step = dependents(body, [*changes.fixed, *changes.first, *changes.rows])
    by_trip = dependents(body, [False] * len(changes.fixed) + [True] * (len(changes.first) + len(changes.rows)))
    equations = live_equations(body.jaxpr)
    wanted = {var for eqn in equations if by_step.intersection(eqn.outvars) for var in variables(eqn.invars)}
    computed = [eqn.outvars[0] for eqn in equations if len(eqn.outvars) == 1]
    return [var for var in computed if dtype_of(var) == np.uint64 and var in (wanted & by_trip) - by_step]


def _two_loops(eqn: JaxprEqn, changes: Scan, words: list[Any], *args: Any) -> list[Any]:
    loop = Scan.of(eqn, args)
    tables = _tables(loop, changes, words)
    jaxpr = loop.body.jaxpr
    others = [inner for inner in jaxpr.eqns if not set(words).intersection(inner.outvars)]
    body = Graph(jaxpr.replace(invars=[*jaxpr.invars, *words], eqns=others), loop.body.consts)

    def trip(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        return loop.state_and_row(body(*loop.fixed, *state, *row))

    last, rows_out = lax.scan(trip, loop.first, [*loop.rows, *tables], loop.length, loop.reverse)
    return [*last, *rows_out]


def _tables(loop: Scan, changes: Scan, words: list[Any]) -> list[Any]:
    """For each of the words, its value on every trip. This reads nothing that changes between steps."""
    next_state, _ = loop.state_and_row(loop.body.jaxpr.outvars)
    steady_state = [atom for atom in _steady(next_state, changes.first) if atom is not None]
    body = Graph(loop.body.jaxpr.replace(outvars=[*steady_state, *words]), loop.body.consts)
    fixed = _steady(loop.fixed, changes.fixed)

    def trip(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = iter(body(*fixed, *state, *row))
        state = [None if entry is None else next(results) for entry in state]
        return state, list(results)

    first, rows = _steady(loop.first, changes.first), _steady(loop.rows, changes.rows)
    return lax.scan(trip, first, rows, loop.length, loop.reverse)[1]


def _steady(values: Sequence[Any], changes: Sequence[bool]) -> list[Any]:
    """The values, with None in place of those that change."""
    return [None if flag else value for value, flag in zip(values, changes, strict=True)]
