"""Batches one run's graph with the runs on the last axis of every array, where they vectorise.

`jax.vmap` would move that axis to the front at the first broadcast. It still serves operations with no rule here.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler import fastmath
from jaxsim.compiler.algebra import REDUCTIONS, multiply_and_fold, product_size
from jaxsim.compiler.control import Control
from jaxsim.compiler.lanes import Lanes, spread, varies
from jaxsim.tracing.flow import Scan, While
from jaxsim.tracing.graph import bind, instead, is_choice, is_elementwise, shape_of, size_of

_NEED_EQUAL_SHAPES = ("select_n", "clamp", "add_any")
"""Other elementwise operations take a scalar beside an array."""


class Batcher(Control):
    """A rule for `evaluate`."""

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        name, any_varies = eqn.primitive.name, any(map(varies, args))
        if is_choice(eqn):
            return self.branches(eqn, args)
        if name == "scan":
            return self.scan(Scan.of(eqn, args))
        if name == "while":
            return self.loop(While.of(eqn, args))
        if name == "pow" and self.cpu and self._is_many_powers(eqn, any_varies):
            return instead(fastmath.power, eqn, args, self)
        if not any_varies:
            return bind(eqn, args)
        if name == "dot_general" and self.cpu and self._is_private_matvec(eqn, args):
            return instead(functools.partial(multiply_and_fold, eqn), eqn, args, self)
        if is_elementwise(eqn):
            outs = bind(eqn, [self._operand(eqn, arg) for arg in args])
        elif name in REDUCTIONS or name in ("squeeze", "concatenate", "rev", "optimization_barrier"):
            outs = bind(eqn, [spread(arg, self.width) for arg in args])
        elif (view := self._view(eqn, args[0])) is not None:
            outs = [view]
        else:
            axes = [-1 if varies(arg) else None for arg in args]
            arrays = [arg.array if varies(arg) else arg for arg in args]
            outs = jax.vmap(lambda *one: bind(eqn, one), axes, -1)(*arrays)
        return [Lanes(out) for out in outs]

    def _operand(self, eqn: JaxprEqn, value: Any) -> Any:
        shape = (*shape_of(eqn.outvars[0]), self.width)
        if varies(value):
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
    def _is_many_powers(eqn: JaxprEqn, any_varies: bool) -> bool:
        """XLA calls a library for each. That is fine for a single one, such as a step size."""
        kinds = {str(getattr(var.aval, "dtype", None)) for var in eqn.invars}
        return kinds in ({"float32"}, {"float64"}) and (any_varies or size_of(eqn.outvars[0]) > 1)

    @staticmethod
    def _is_private_matvec(eqn: JaxprEqn, args: list[Any]) -> bool:
        """Each lane has its own matrix, so a library product would transpose them all at every step."""
        return all(varies(arg) for arg in args) and 0 < product_size(eqn) <= max(map(size_of, eqn.invars))
