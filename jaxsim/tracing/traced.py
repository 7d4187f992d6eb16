"""A function of pytrees, traced once and then called like the original."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jaxsim.parts.base import PyTree
from jaxsim.parts.values import own_view
from jaxsim.tracing.callbacks import with_wide_callbacks
from jaxsim.tracing.graph import Graph, Rule, evaluate, live_equations, replay, variables


@dataclasses.dataclass(frozen=True)
class Traced:
    """Calling it runs none of the original's Python."""

    graph: Graph
    shapes: PyTree
    """The results, with a shape and a dtype in place of each array."""

    @classmethod
    def of(cls, fn: Callable[..., PyTree], *like: PyTree) -> "Traced":
        """Trace `fn` for arguments with the structure, shapes and dtypes of `like`."""
        # The new lambda defeats JAX's cache, which would miss a changed global.
        closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*like)
        # A plain view does not keep JAX's own copy of the user's array alive, to go stale.
        consts = list(map(own_view, closed.consts))
        return cls(with_wide_callbacks(Graph(closed.jaxpr, consts)), shapes)

    @property
    def graphs(self) -> list[Graph]:
        return [self.graph]

    def with_constants(self, consts: list[Any]) -> "Traced":
        """With these in place of the arrays that it closed over, so that one compiled program serves any data."""
        return Traced(Graph(self.graph.jaxpr, consts), self.shapes)

    def reads(self, *like: PyTree) -> tuple[PyTree, ...]:
        """For each leaf of the arguments, whether the results or the effects depend on it."""
        jaxpr = self.graph.jaxpr
        operands = [atom for eqn in live_equations(jaxpr) for atom in eqn.invars]
        used = set(variables([*jaxpr.outvars, *operands]))
        arguments = self.graph.inputs[len(self.graph.consts) :]
        return jax.tree.unflatten(jax.tree.structure(like), [var in used for var in arguments])

    def __call__(self, *args: PyTree, rule: Rule | None = None) -> PyTree:
        """The results. A `rule` stands in for each operation."""
        inputs = [*self.graph.consts, *jax.tree.leaves(args)]
        outs = replay(self.graph, inputs) if rule is None else evaluate(self.graph, inputs, rule)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), outs)
