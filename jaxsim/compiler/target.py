"""The compiler's front door: from a function of one run to a function of a tile of runs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxsim.compiler.ahead import with_words_ahead
from jaxsim.compiler.batcher import Batcher
from jaxsim.compiler.lanes import Lanes, spread, varies
from jaxsim.compiler.staging import stage
from jaxsim.parts.base import PyTree
from jaxsim.tracing.traced import Traced


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is compiled for."""

    width: int
    """Lanes side by side."""
    cpu: bool
    one_kernel: bool = False
    """Whether to compile the whole call as one CPU kernel."""

    def lanes(self, tree: PyTree) -> PyTree:
        """Mark arrays whose last axis is the lanes. A single lane has no such axis, in or out."""
        return jax.tree.map(Lanes, tree) if self.width > 1 else tree

    def batch(self, fn: Callable[..., PyTree], fixed: PyTree, *like: PyTree) -> Callable[..., PyTree]:
        """Batch `fn(fixed, *changing)`, and return it as a function of `changing`, which must be like `like`.

        Call this outside a loop and its result inside: what depends on `fixed` alone is computed once.
        Arguments are shared by the lanes unless marked here by `lanes`. Results have a lane axis.
        """
        args = (fixed, *like)
        one_run = Traced.of(fn, *jax.tree.map(_one_lane, args, is_leaf=varies))
        graph = one_run.graph
        if self.cpu:  # A GPU's calls are too short to repay the tables, and its tiles too wide to hold them.
            graph = with_words_ahead(graph, len(jax.tree.leaves(fixed)))

        def all_lanes(*args: PyTree) -> list[Array]:
            outs = graph(*jax.tree.leaves(args, is_leaf=varies), rule=Batcher(self.width, self.cpu))
            return [spread(out, self.width) for out in outs] if self.width > 1 else outs

        rest = stage(Traced.of(all_lanes, *args).graph, jax.tree.leaves(fixed), cpu=self.cpu)
        structure = jax.tree.structure(one_run.shapes)
        return lambda *changing: jax.tree.unflatten(structure, rest(*jax.tree.leaves(changing)))


def _one_lane(value: Any) -> jax.ShapeDtypeStruct:
    if varies(value):
        return jax.ShapeDtypeStruct(value.array.shape[:-1], value.array.dtype)
    return jax.ShapeDtypeStruct(value.shape, value.dtype)
