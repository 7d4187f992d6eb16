"""The noise-free value of the points that runs were at.

They are computed after the runs. As a record, each method's program would hold one more copy of the objective, and
compiling takes most of a benchmark's time.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsim.benchmarking.problems import Problem
from jaxsim.compiler.cache import compiled
from jaxsim.objectives.base import Function, exact_value
from jaxsim.parts.base import Part
from jaxsim.parts.layout import Layout
from jaxsim.parts.values import own_view

_ROWS = 256
"""Points in a call."""


class _Held(Part):
    """Makes any function a pytree, so that those that differ only in their numbers share a program."""

    function: Function


class Judge:
    """Gives the values of flat points, with one program for all the problems that can share it."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Callable[..., Any]] = {}

    def values(self, problem: Problem, layout: Layout, points: np.ndarray) -> np.ndarray:
        """One for each point along the last axis, which may be padded. Where either is not finite, it is +inf."""
        rows = points[..., : layout.size].reshape(-1, layout.size)
        places = np.flatnonzero(np.isfinite(rows).all(axis=1))  # The objective might never return from the others.
        values = np.full(len(rows), np.inf)
        with jax.enable_x64(True):
            held = jax.tree.map(own_view, _Held(problem.objective if problem.value is None else problem.value))
            program = self._program(held, layout)
            for first in range(0, len(places), _ROWS):
                some = places[first : first + _ROWS]
                values[some] = np.asarray(program(held, rows[np.resize(some, _ROWS)]))[: len(some)]
        return np.where(np.isfinite(values), values, np.inf).reshape(points.shape[:-1])

    def _program(self, held: _Held, layout: Layout) -> Callable[..., Any]:
        def values(held: _Held, rows: Array) -> Array:
            return jax.vmap(lambda x: exact_value(held.function, layout.unravel(x)))(rows)

        leaves, structure = jax.tree.flatten(held)
        key = (structure, layout, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if key not in self._programs:
            self._programs[key] = compiled(values, held, np.zeros((_ROWS, layout.size)))
        return self._programs[key]
