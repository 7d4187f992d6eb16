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

_POINTS_PER_CALL = 256


class _AsPart(Part):
    """Makes any function a pytree, so that those that differ only in their numbers share a program."""

    function: Function


class Judge:
    """Gives the values of flat points, with one program for all the problems that can share it."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Callable[..., Any]] = {}

    def values(self, problem: Problem, layout: Layout, points: np.ndarray) -> np.ndarray:
        """One for each point along the last axis, which may be padded. Where either is not finite, it is +inf."""
        rows = points[..., : layout.size].reshape(-1, layout.size)
        is_finite = np.isfinite(rows).all(axis=1)  # The objective might never return from the others.
        values = np.full(len(rows), np.inf)
        function = problem.objective if problem.value is None else problem.value
        values[is_finite] = self._evaluate(function, layout, rows[is_finite])
        values[~np.isfinite(values)] = np.inf
        return values.reshape(points.shape[:-1])

    def _evaluate(self, function: Function, layout: Layout, rows: np.ndarray) -> np.ndarray:
        values = np.empty(len(rows))
        with jax.enable_x64(True):
            part = jax.tree.map(own_view, _AsPart(function))
            program = self._program(part, layout)
            for first in range(0, len(rows), _POINTS_PER_CALL):
                batch = rows[first : first + _POINTS_PER_CALL]
                full_batch = np.resize(batch, (_POINTS_PER_CALL, layout.size))  # A short one repeats its points.
                values[first : first + len(batch)] = np.asarray(program(part, full_batch))[: len(batch)]
        return values

    def _program(self, part: _AsPart, layout: Layout) -> Callable[..., Any]:
        def values(part: _AsPart, rows: Array) -> Array:
            return jax.vmap(lambda x: exact_value(part.function, layout.unravel(x)))(rows)

        leaves, structure = jax.tree.flatten(part)
        leaf_types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = (structure, layout, leaf_types)
        if key not in self._programs:
            self._programs[key] = compiled(values, part, np.zeros((_POINTS_PER_CALL, layout.size)))
        return self._programs[key]
