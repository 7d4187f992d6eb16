"""Batches one run's graph with the runs on the last axis of every array, where they vectorise.

`jax.vmap` would move that axis to the front at the first broadcast. It still serves operations with no rule here.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxsim.compiler.algebra import REDUCTIONS, multiply_and_fold, product_size
from jaxsim.compiler.fusion import fence, stage
from jaxsim.parts import fastmath
from jaxsim.tracing.callbacks import over_rows
from jaxsim.tracing.graph import (
    Graph,
    all_equations,
    bind,
    instead,
    is_choice,
    is_elementwise,
    is_optional,
    shape_of,
    size_of,
)

_NEED_EQUAL_SHAPES = ("select_n", "clamp", "add_any")
"""Other elementwise operations take a scalar beside an array."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Lanes:
    """A value that differs between lanes. Any other value is shared by all of them."""

    array: Array


def spread(value: Any, width: int) -> Array:
    """The array of a value, with a lane axis whether it needs one or not."""
    if isinstance(value, Lanes):
        return value.array
    return lax.broadcast_in_dim(value, (*jnp.shape(value), width), range(jnp.ndim(value)))


def _holds_loop_in_branch(eqn: JaxprEqn) -> bool:
    within = [inner for jaxpr in jaxprs_in_params(eqn.params) for inner in all_equations(jaxpr)]
    names = {inner.primitive.name for inner in (eqn, *within)}
    return {"cond", "while"} <= names


@dataclasses.dataclass(frozen=True)
class Batcher:
    """A rule for `evaluate`."""

    width: int
    cpu: bool

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        name, varies = eqn.primitive.name, any(isinstance(arg, Lanes) for arg in args)
        if is_choice(eqn) and not isinstance(args[0], Lanes):
            return self._shared_branch(eqn, args, varies)
        if name == "pow" and self.cpu and self._is_many_powers(eqn, varies):
            return instead(fastmath.power, eqn, args, self)
        if not varies:
            return bind(eqn, args)
        if name == "dot_general" and self.cpu and self._is_private_matvec(eqn, args):
            return instead(functools.partial(multiply_and_fold, eqn), eqn, args, self)
        if is_elementwise(eqn):
            outs = bind(eqn, [self._operand(eqn, arg) for arg in args])
        elif name in REDUCTIONS or name in ("squeeze", "concatenate", "rev", "optimization_barrier"):
            outs = bind(eqn, [spread(arg, self.width) for arg in args])
        elif (view := self._view(eqn, args[0])) is not None:
            outs = [view]
        elif _holds_loop_in_branch(eqn):
            outs = self._control_flow(eqn, args)
        else:
            axes = [-1 if isinstance(arg, Lanes) else None for arg in args]
            arrays = [arg.array if isinstance(arg, Lanes) else arg for arg in args]
            outs = jax.vmap(lambda *one: bind(eqn, one), axes, -1)(*arrays)
        return [Lanes(out) for out in outs]

    @staticmethod
    def _control_flow(eqn: JaxprEqn, args: list[Any]) -> list[Array]:
        """As the reference batches it, so that a loop in a branch that is not taken does not run."""
        rows = {place: jnp.moveaxis(arg.array, -1, 0) for place, arg in enumerate(args) if isinstance(arg, Lanes)}
        outs = over_rows(lambda own: bind(eqn, [own.get(place, arg) for place, arg in enumerate(args)]), rows)
        return [jnp.moveaxis(out, 0, -1) for out in outs]

    def _operand(self, eqn: JaxprEqn, value: Any) -> Any:
        shape = (*shape_of(eqn.outvars[0]), self.width)
        if isinstance(value, Lanes):
            return lax.broadcast_in_dim(value.array, shape, [*range(value.array.ndim - 1), len(shape) - 1])
        if jnp.ndim(value) == 0 and eqn.primitive.name not in _NEED_EQUAL_SHAPES:
            return value
        return lax.broadcast_in_dim(value, shape, range(jnp.ndim(value)))

    def _view(self, eqn: JaxprEqn, value: Any) -> Array | None:
        name, params = eqn.primitive.name, eqn.params
        if len(eqn.invars) != 1 or len(eqn.outvars) != 1:
            return None
        x, shape = value.array, (*shape_of(eqn.outvars[0]), self.width)
        if name == "broadcast_in_dim":
            return lax.broadcast_in_dim(x, shape, [*params["broadcast_dimensions"], len(shape) - 1])
        if name == "reshape" and params["dimensions"] is None:
            return lax.reshape(x, shape)
        if name == "transpose":
            return lax.transpose(x, [*params["permutation"], x.ndim - 1])
        if name == "slice":
            strides = params["strides"] and (*params["strides"], 1)
            return lax.slice(x, (*params["start_indices"], 0), (*params["limit_indices"], self.width), strides)
        return None

    @staticmethod
    def _is_many_powers(eqn: JaxprEqn, varies: bool) -> bool:
        """XLA calls a library for each. That is fine for a single one, such as a step size."""
        kinds = {str(getattr(var.aval, "dtype", None)) for var in eqn.invars}
        return kinds in ({"float32"}, {"float64"}) and (varies or size_of(eqn.outvars[0]) > 1)

    @staticmethod
    def _is_private_matvec(eqn: JaxprEqn, args: list[Any]) -> bool:
        """Each lane has its own matrix, so a library product would transpose them all at every step."""
        return all(isinstance(arg, Lanes) for arg in args) and 0 < product_size(eqn) <= max(map(size_of, eqn.invars))

    def _shared_branch(self, eqn: JaxprEqn, args: list[Any], varies: bool) -> list[Any]:
        index, *operands = args
        graphs = [Graph.of(branch) for branch in eqn.params["branches"]]

        def take(graph: Graph, operands: list[Any]) -> list[Array]:
            def batched() -> list[Array]:
                return [spread(out, self.width) if varies else out for out in graph(*operands, rule=self)]

            whole = Graph.trace(batched)
            return stage(Graph(whole.jaxpr, []), [], cpu=self.cpu)(*whole.consts)

        def mark(arrays: Sequence[Array]) -> list[Any]:
            return [Lanes(array) if varies else array for array in arrays]

        if not is_optional(eqn):
            return mark(lax.switch(index, [functools.partial(take, graph, operands) for graph in graphs]))
        # XLA's conditional copies what it leaves unchanged. A loop of no trips or one works in place.
        skip, work = graphs

        def trip(count: Array, held: list[Array]) -> list[Array]:
            kept = {id(var): value for var, value in zip(skip.jaxpr.outvars, mark(held), strict=True)}
            values = [kept.get(id(var), value) for var, value in zip(skip.jaxpr.invars, operands, strict=True)]
            # Tied to the count, the work cannot be hoisted out of this loop and so be done at every step.
            arrays, structure = jax.tree.flatten(values)
            tied = fence(count, *arrays) if self.cpu else lax.optimization_barrier([count, *arrays])
            return take(work, jax.tree.unflatten(structure, tied[1:]))

        return mark(lax.fori_loop(0, jnp.clip(index, 0, 1), trip, take(skip, operands)))
