"""Branches and loops for many lanes at once. What is inside them is batched and staged as a step is."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.lanes import Lanes, pick, spread, varies
from jaxsim.compiler.staging import fence, stage
from jaxsim.tracing.flow import Scan, While, reached_state
from jaxsim.tracing.graph import Graph, is_optional, reached
from jaxsim.tracing.traced import Traced


@dataclasses.dataclass(frozen=True)
class Control:
    """The part of a rule for `evaluate` that deals with control flow. A subclass does the other operations."""

    width: int
    cpu: bool
    active: Array | None = None
    """Which lanes are meant to be here, if not all are. The others compute along, but keep no loop going."""

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def branches(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        """A `cond`. If the lanes choose apart, each computes every branch."""
        index, *operands = args
        graphs = [Graph.of(branch) for branch in eqn.params["branches"]]
        if varies(index):
            results = [graph(*operands, rule=self._only(index.array == case)) for case, graph in enumerate(graphs)]
            return [pick(index, *options) for options in zip(*results, strict=True)]
        flags = [any(map(varies, operands))] * len(eqn.outvars)

        def take(graph: Graph, operands: list[Any]) -> list[Any]:
            def branch(operands: list[Any]) -> list[Any]:
                return self._marked(graph(*operands, rule=self), flags)

            return self._staged(branch, operands)(operands)

        if is_optional(eqn):
            skip, work = graphs
            return self._optional(index, skip, work, operands, take)
        return lax.switch(index, [functools.partial(take, graph, operands) for graph in graphs])

    def scan(self, loop: Scan) -> Sequence[Any]:
        """A loop of known length. Its counter, and whatever else no lane touches, stays shared."""
        flags = _varying_state(loop.body, loop.fixed, loop.first, loop.rows)

        def trip(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            state, row_out = loop.state_and_row(loop.body(*loop.fixed, *state, *row, rule=self))
            return self._marked(state, flags), row_out

        first = self._marked(loop.first, flags)
        one_row = jax.tree.map(lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype), loop.rows)
        last, rows_out = lax.scan(self._staged(trip, first, one_row), first, loop.rows, loop.length, loop.reverse)
        return [*last, *rows_out]

    def loop(self, loop: While) -> Sequence[Any]:
        """A loop of unknown length. It goes on while any lane does, and the others keep their state."""
        flags = _varying_state(loop.body, loop.fixed, loop.first)
        (end_apart,) = reached(loop.condition, [*map(varies, loop.condition_fixed), *flags])
        flags = [flag or end_apart for flag in flags]

        def with_condition(state: list[Any]) -> tuple[list[Any], Array]:
            (holds,) = loop.condition(*loop.condition_fixed, *state, rule=self)
            holds = spread(holds, self.width) if end_apart else holds
            if self.active is None:
                return state, holds
            return state, holds & (self.active if end_apart else self.active.any())

        def trip(held: tuple[list[Any], Array]) -> tuple[list[Any], Array]:
            state, holds = held
            if not end_apart:
                return with_condition(self._marked(loop.body(*loop.fixed, *state, rule=self), flags))
            after = loop.body(*loop.fixed, *state, rule=self._only(holds))
            return with_condition([pick(Lanes(holds), old, new) for old, new in zip(state, after, strict=True)])

        first = with_condition(self._marked(loop.first, flags))
        return lax.while_loop(lambda held: jnp.any(held[1]), self._staged(trip, first), first)[0]

    def _optional(
        self, index: Array, skip: Graph, work: Graph, operands: list[Any], take: Callable[..., list[Any]]
    ) -> Sequence[Any]:
        """XLA's conditional copies what it leaves unchanged. A loop of no trips or one works in place."""

        def trip(count: Array, held: list[Any]) -> list[Any]:
            kept = {id(var): value for var, value in zip(skip.jaxpr.outvars, held, strict=True)}
            values = [kept.get(id(var), value) for var, value in zip(skip.jaxpr.invars, operands, strict=True)]
            # Tied to the count, the work cannot be hoisted out of this loop and so be done at every step.
            arrays, structure = jax.tree.flatten(values)
            _, *tied = fence(count, *arrays) if self.cpu else lax.optimization_barrier([count, *arrays])
            return take(work, jax.tree.unflatten(structure, tied))

        return lax.fori_loop(0, jnp.clip(index, 0, 1), trip, take(skip, operands))

    def _only(self, lanes: Array) -> Any:
        """The same rule, for those of its active lanes that are flagged."""
        return dataclasses.replace(self, active=lanes if self.active is None else self.active & lanes)

    def _marked(self, values: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
        """The values, with a lane axis on those that are flagged."""
        return [Lanes(spread(value, self.width)) if flag else value for value, flag in zip(values, flags, strict=True)]

    def _staged(self, fn: Callable[..., Any], *like: Any) -> Callable[..., Any]:
        """`fn` for arguments like these. All that it can compute without them is computed now, and just once."""
        traced = Traced.of(fn, *like)
        rest = stage(traced.graph, [], cpu=self.cpu)
        return lambda *args: jax.tree.unflatten(jax.tree.structure(traced.shapes), rest(*jax.tree.leaves(args)))


def _varying_state(body: Graph, fixed: list[Any], first: list[Any], rows: Sequence[Any] = ()) -> list[bool]:
    """For each entry of a loop's state, whether it may differ between lanes after any number of trips."""
    return reached_state(body, list(map(varies, fixed)), list(map(varies, first)), list(map(varies, rows)))
