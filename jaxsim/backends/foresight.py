"""Branches that follow from the settings and the tick alone, such as "refit every tenth step".

XLA would ask the host about each, at every step. The host can work them out beforehand instead, and launch for each
tick a version of the step in which they are already taken.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jaxsim.backends.base import Inputs
from jaxsim.parts.names import Arrays
from jaxsim.tracing.graph import Graph, bind, is_choice, live_equations, reached, replay
from jaxsim.tracing.traced import Traced

_MOST_DECISIONS = 6
"""Each can double the number of versions to compile."""
_TICKS_AT_ONCE = 2**12


class Version:
    """A step of one run, `(inputs, carry, tick) → carry`, with some of its branches taken."""

    def __init__(
        self, step: Callable[..., Arrays], like: tuple[Inputs, Arrays, Any], decisions: tuple[int, ...] = ()
    ) -> None:
        self.step = Traced.of(step, *like)
        self.decisions = decisions
        """The index of each branch that is taken already."""
        self._like = like
        self._next: dict[Hashable, Version] = {}
        choices = filter(is_choice, live_equations(self.step.graph.jaxpr))
        foreseeable = [eqn for eqn in choices if not self._depends_on_the_run(eqn)]
        self._choice = foreseeable[0] if foreseeable and len(decisions) < _MOST_DECISIONS else None
        self._indices = jax.jit(jax.vmap(self._index, (None, None, 0)))

    def for_ticks(self, inputs: Inputs, ticks: np.ndarray) -> np.ndarray:
        """For each tick, the version with no such branch left."""
        versions = np.full(len(ticks), self, object)
        if self._choice is None or not len(ticks):
            return versions
        padding = -len(ticks) % _TICKS_AT_ONCE  # One shape needs one compilation.
        batches = np.pad(ticks, (0, padding), "edge").reshape(-1, _TICKS_AT_ONCE)
        indices = np.concatenate([self._indices(inputs.constants, inputs.shared, some) for some in batches])
        for index in np.unique(indices).tolist():
            is_chosen = indices[: len(ticks)] == index
            versions[is_chosen] = self._after(index).for_ticks(inputs, ticks[is_chosen])
        return versions

    def _after(self, index: int) -> "Version":
        def taking(eqn: JaxprEqn, args: list[Any]) -> list[Any]:
            if eqn is not self._choice:
                return bind(eqn, args)
            _, *operands = args
            return Graph.of(eqn.params["branches"][index])(*operands)

        if index not in self._next:
            self._next[index] = Version(functools.partial(self.step, rule=taking), self._like, (*self.decisions, index))
        return self._next[index]

    def _index_graph(self, choice: JaxprEqn) -> Graph:
        graph = self.step.graph
        return Graph(graph.jaxpr.replace(outvars=choice.invars[:1]), graph.consts)

    def _with_run(self, constants: Any, shared: Any, tick: Any, of_the_run: Any) -> list[Any]:
        """The step's flat arguments, with one stand-in for all those that belong to a run."""
        inputs, carry, _ = self._like
        count = len(jax.tree.leaves((inputs.own, inputs.words, carry)))
        return [*jax.tree.leaves((constants, shared)), *[of_the_run] * count, tick]

    def _depends_on_the_run(self, choice: JaxprEqn) -> bool:
        constants, shared = jax.tree.map(lambda _: False, (self._like[0].constants, self._like[0].shared))
        return reached(self._index_graph(choice), self._with_run(constants, shared, tick=False, of_the_run=True))[0]

    def _index(self, constants: list[list[Any]], shared: Arrays, tick: Array) -> Array:
        assert self._choice is not None
        graph = self._index_graph(self._choice)
        return replay(graph, [*graph.consts, *self._with_run(constants, shared, tick, of_the_run=None)])[0]
