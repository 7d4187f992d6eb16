"""Rewrites one run's traced step into operations that XLA compiles well."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.graph import bind, shape_of, size_of
from jaxsim.parts import fastmath
from jaxsim.parts.streams import Stream

REDUCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_FAN_IN = 16
_SMALL_PRODUCT = 128


def fold(x: Array, axes: Sequence[int], combine: Callable[[Array, Array], Array]) -> Array:
    """A reduction as a tree of slices. It vectorises across the other axes, which XLA's own reduction does not."""
    for axis in sorted(axes, reverse=True):
        leftovers = []
        while (length := x.shape[axis]) > 1:
            size = max(length // _FAN_IN, 1) if length > 2 * _FAN_IN or length <= _FAN_IN else length // 4
            whole = length - length % size
            if whole < length:
                leftovers.append(fold(lax.slice_in_dim(x, whole, length, axis=axis), [axis], combine))
            pieces = [lax.slice_in_dim(x, start, start + size, axis=axis) for start in range(0, whole, size)]
            while len(pieces) > 1:
                pieces = [functools.reduce(combine, pieces[i : i + 2]) for i in range(0, len(pieces), 2)]
            x = lax.optimization_barrier(pieces[0]) if size > 1 else pieces[0]
        x = functools.reduce(combine, leftovers, lax.squeeze(x, [axis]))
    return x


def product_size(eqn: JaxprEqn) -> int:
    """The number of multiplications in a dot_general."""
    contracted = eqn.params["dimension_numbers"][0][0]
    return math.prod(shape_of(eqn.outvars[0])) * math.prod(shape_of(eqn.invars[0])[axis] for axis in contracted)


def multiply_and_fold(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    """A dot_general as a product and a sum, which can fuse with their neighbours."""
    contracted, batch = eqn.params["dimension_numbers"]
    out = eqn.outvars[0].aval
    summed = [left.shape[axis] for axis in contracted[0]]
    position, factors = len(summed) + len(batch[0]), []
    for side, x in enumerate((left, right)):
        shared = [*contracted[side], *batch[side]]
        free = [axis for axis in range(x.ndim) if axis not in shared]
        places = [*range(len(shared)), *range(position, position + len(free))]
        position += len(free)
        x = jnp.transpose(x.astype(out.dtype), shared + free)  # type: ignore[attr-defined]
        factors.append(lax.broadcast_in_dim(x, (*summed, *out.shape), places))  # type: ignore[attr-defined]
    return fold(factors[0] * factors[1], range(len(summed)), lax.add)


class Rewriter:
    """A rule for `evaluate`. Keys become their three words, and on CPU slow operations are replaced.

    With `inline_trig`, sin and cos are right only where `in_range` says so.
    """

    def __init__(self, *, cpu: bool, inline_trig: bool) -> None:
        self.cpu, self.inline_trig = cpu, cpu and inline_trig
        self.in_range: list[Array] = []

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        outs = self._random(eqn, args)
        if outs is None:
            args = [arg.key() if isinstance(arg, Stream) else arg for arg in args]
            outs = self._pieces(eqn, args)
        if outs is None and self.cpu:
            outs = self._faster(eqn, args)
        return bind(eqn, args) if outs is None else outs

    def _random(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any] | None:
        name, params = eqn.primitive.name, eqn.params
        if not args or not isinstance(stream := args[0], Stream):
            return None
        if name in ("slice", "squeeze", "unstack"):
            picked = [self(eqn, [word]) for word in stream[:2]]
            return [Stream(k0, k1, stream.n) for k0, k1 in zip(*picked, strict=True)]
        if any(shape_of(var) for var in eqn.invars):
            return None
        if name == "random_fold_in":
            return [stream.fold_in(jnp.asarray(args[1]))]
        if name == "random_split":
            return [stream.split(params["shape"])]
        if name == "random_bits":
            return [stream.bits(params["bit_width"], params["shape"])]
        return None

    def _pieces(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any] | None:
        """Joining and splitting, in terms of slice and concatenate alone."""
        name, axis = eqn.primitive.name, eqn.params.get("axis", 0)
        if name == "stack":
            return [lax.concatenate([lax.expand_dims(arg, [axis]) for arg in args], axis)]
        if name == "unstack":
            return [lax.index_in_dim(args[0], i, axis, keepdims=False) for i in range(len(eqn.outvars))]
        if name == "split":
            ends = np.cumsum(eqn.params["sizes"]).tolist()
            return [lax.slice_in_dim(args[0], a, b, axis=axis) for a, b in zip([0, *ends], ends, strict=False)]
        return None

    def _faster(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any] | None:
        name = eqn.primitive.name
        if not args or not all(map(size_of, eqn.invars)):
            return None
        dtype = getattr(eqn.invars[0].aval, "dtype", None)
        if name in REDUCTIONS:
            return [fold(jnp.asarray(args[0]), eqn.params["axes"], REDUCTIONS[name])]
        if dtype not in (np.float32, np.float64):
            return None
        if name == "dot_general" and (product_size(eqn) <= _SMALL_PRODUCT or size_of(eqn.outvars[0]) == 1):
            return [multiply_and_fold(eqn, *map(jnp.asarray, args))]
        if name in ("sin", "cos") and self.inline_trig:
            x = jnp.asarray(args[0], dtype)
            self.in_range.append(fold(abs(x) <= fastmath.TRIG_LIMIT[x.dtype.itemsize], range(x.ndim), lax.bitwise_and))
            return [getattr(fastmath, name)(x)]
        if name == "log" and dtype == np.float64:
            return [fastmath.log(jnp.asarray(args[0], dtype))]
        return None
