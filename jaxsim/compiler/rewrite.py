"""Rewrites one run's traced step into operations that XLA compiles well."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.algebra import (
    REDUCTIONS,
    fold,
    is_finite,
    is_small_product,
    is_small_solve,
    multiply_and_fold,
    small_solve,
)
from jaxsim.parts import fastmath
from jaxsim.parts.streams import Stream
from jaxsim.tracing import marks
from jaxsim.tracing.graph import Graph, bind, instead, is_choice, is_literal, mark_of, shape_of, size_of
from jaxsim.tracing.traced import Traced

_ARITHMETIC = {"add": np.add, "sub": np.subtract}
_TRIG = ("sin", "cos")


def _simple_power(x: Array, y: float) -> list[Array] | None:
    if y.is_integer() and abs(y) <= 8:
        return [lax.integer_pow(x, int(y))]
    return {0.5: [lax.sqrt(x)], -0.5: [1 / lax.sqrt(x)]}.get(y)


def _spoilers(eqn: JaxprEqn, args: list[Any]) -> list[Any]:
    """The arguments in which any NaN or infinity is sure to leave one in the result."""
    name = eqn.primitive.name
    if len(eqn.outvars) != 1 or not size_of(eqn.outvars[0]):
        return []
    if name == "div" or (name == "slice" and size_of(eqn.invars[0]) == size_of(eqn.outvars[0])):
        return args[:1]
    return args if name in ("add", "sub", "mul", "neg", "broadcast_in_dim", "reshape", "squeeze", "concatenate") else []


def rewritten(fn: Traced, args: Sequence[Any], *, cpu: bool, inline_trig: bool) -> tuple[Any, Array]:
    """`fn(*args)` by faster operations, and whether every angle was small enough for inline sin and cos."""
    rewriter = _Rewriter(cpu=cpu, inline_trig=inline_trig)
    results, is_in_range = fn(*args, rule=rewriter), jnp.asarray(True)
    for total in rewriter.squares.values():
        is_small = total <= fastmath.TRIG_LIMIT[total.dtype.itemsize] ** 2
        is_in_range &= fold(is_small, range(total.ndim), lax.bitwise_and)
    return results, is_in_range


class _Rewriter:
    """A rule for one pass of `evaluate`. Keys become `Stream`s, and on CPU slow operations are replaced."""

    def __init__(self, *, cpu: bool, inline_trig: bool) -> None:
        self.cpu, self.inline_trig = cpu, cpu and inline_trig
        self.squares: dict[tuple[str, tuple[int, ...]], Array] = {}
        """By dtype and shape, the sum of the squared arguments of inline sines and cosines."""
        self._sources: dict[int, tuple[Any, list[Any]]] = {}

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        if mark_of(eqn) == marks.STEP_KEY:
            word, n = args
            return [Stream(word, jnp.asarray(n).astype(np.uint64))]
        if mark_of(eqn) == marks.ALL_FINITE:
            return [self._all_finite(args)]
        outs = self._branches(eqn, args) if is_choice(eqn) else self._random(eqn, args)
        if outs is None:
            args = [arg.key() if isinstance(arg, Stream) else arg for arg in args]
            outs = self._pieces(eqn, args)
        if outs is None and self.cpu:
            outs = self._faster(eqn, args)
        outs = bind(eqn, args) if outs is None else outs
        if spoilers := [arg for arg in _spoilers(eqn, args) if arg is not outs[0]]:
            self._sources.setdefault(id(outs[0]), (outs[0], spoilers))
        return outs

    def _all_finite(self, values: Sequence[Array]) -> Any:
        """Whether the values are finite. One is skipped if it would spoil another, so it need not be stored."""
        distinct = {id(value): value for value in values if jnp.size(value)}
        upstream: set[int] = set()
        pending = list(distinct)
        while pending:
            for source in self._sources.get(pending.pop(), (None, []))[1]:
                if id(source) not in upstream:
                    upstream.add(id(source))
                    pending.append(id(source))
        checked = [jnp.asarray(value) for name, value in distinct.items() if name not in upstream]
        flags = [is_finite(value) if self.cpu else jnp.isfinite(value).all() for value in checked]
        return functools.reduce(jnp.logical_and, flags, jnp.asarray(True))

    def _branches(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        def take(branch: Any) -> list[Any]:
            outs = Graph.of(branch)(*args[1:], rule=_Rewriter(cpu=self.cpu, inline_trig=False))
            return [out.key() if isinstance(out, Stream) else out for out in outs]

        return lax.switch(args[0], [functools.partial(take, branch) for branch in eqn.params["branches"]])

    def _random(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any] | None:
        name, params = eqn.primitive.name, eqn.params
        if not args or not isinstance(stream := args[0], Stream):
            return None
        if name in ("slice", "squeeze", "unstack"):
            return [Stream(word, stream.n) for word in self(eqn, [stream.word])]
        if any(shape_of(var) for var in eqn.invars):
            return None
        if name == "random_fold_in":
            return [stream.fold_in(args[1])]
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
        if name == "dot_general" and is_small_product(eqn):
            return [multiply_and_fold(eqn, *map(jnp.asarray, args))]
        if is_small_solve(eqn):
            return instead(functools.partial(small_solve, eqn), eqn, args, self)
        if name in _ARITHMETIC and all(map(is_literal, args)):  # So that a derivative's exponent is a literal too.
            return [np.asarray(_ARITHMETIC[name](*(np.asarray(arg, dtype) for arg in args)))]
        if name == "pow" and is_literal(args[1]) and shape_of(eqn.invars[0]) == shape_of(eqn.outvars[0]):
            return _simple_power(jnp.asarray(args[0], dtype), float(args[1]))
        if name in _TRIG and self.inline_trig:
            x = jnp.asarray(args[0], dtype)
            kind = (x.dtype.name, x.shape)
            self.squares[kind] = self.squares[kind] + x * x if kind in self.squares else x * x
            return [getattr(fastmath, name)(x)]
        if name == "convert_element_type" and dtype == np.float32 and eqn.params["new_dtype"] == np.float64:
            return bind(eqn, [lax.optimization_barrier(args[0])])  # The widest type in a kernel sets its vector length.
        if name in ("log", "log1p") and dtype == np.float64:
            return [getattr(fastmath, name)(jnp.asarray(args[0], dtype))]
        return None
