"""Rewrites one run's traced step, with all its branches and loops, into operations that compile well."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler import fastmath, keys, pieces
from jaxsim.compiler.algebra import fold
from jaxsim.compiler.finite import Spoilage
from jaxsim.compiler.substitutes import on_any_device, on_cpu
from jaxsim.parts.streams import Stream
from jaxsim.tracing import marks
from jaxsim.tracing.flow import Scan, While, with_one_flag
from jaxsim.tracing.graph import Graph, bind, dtype_of, instead, is_choice, mark_of, shape_of, size_of
from jaxsim.tracing.traced import Traced

_INLINE_TRIG = {"sin": fastmath.sin, "cos": fastmath.cos}


def rewritten(fn: Traced, args: Sequence[Any], *, cpu: bool, inline_trig: bool) -> tuple[Any, Array]:
    """`fn(*args)` by faster operations, and whether every angle was small enough for inline sin and cos.

    Args:
        fn: A function of one run.
        args: Its arguments.
        cpu: Whether to replace the operations that XLA makes slow on a CPU.
        inline_trig: Whether sin and cos become polynomials. If an angle is too large, the results mean nothing.
    """
    rewriter = _Rewriter(cpu=cpu, inline_trig=inline_trig)
    return fn(*args, rule=rewriter), rewriter.is_in_range()


def has_trig(eqn: JaxprEqn) -> bool:
    """Whether `inline_trig` changes this operation."""
    is_trig = eqn.primitive.name in _INLINE_TRIG
    return is_trig and size_of(eqn.invars[0]) > 0 and dtype_of(eqn.invars[0]) in fastmath.FLOATS


class _Rewriter:
    """A rule for one pass of `evaluate`."""

    def __init__(self, *, cpu: bool, inline_trig: bool) -> None:
        self.cpu, self.inline_trig = cpu, inline_trig
        self._squares: dict[tuple[str, tuple[int, ...]], Array] = {}
        """By dtype and shape, the sum of the squared angles of inline sines and cosines."""
        self._inner_flags: list[Array] = []
        """For each branch and loop with such angles, whether they were in range."""
        self._spoilage = Spoilage()

    def __call__(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        name = eqn.primitive.name
        if mark_of(eqn) == marks.STEP_KEY:
            word, n = args
            return [Stream(word, jnp.asarray(n).astype(np.uint64))]
        if mark_of(eqn) == marks.ALL_FINITE:
            return [self._spoilage.all_finite(args, cpu=self.cpu)]
        if is_choice(eqn):
            return self._choice(eqn, args)
        if name == "scan" and self.cpu and pieces.rebuilds_its_state(eqn):
            return instead(functools.partial(pieces.scan_in_pieces, eqn), eqn, args, self)
        if name == "scan":
            return self._scan(Scan.of(eqn, list(map(keys.in_full, args))))
        if name == "while":
            return self._while(eqn, args)
        if (outs := keys.on_streams(eqn, args, self._plain)) is not None:
            return outs
        return self._plain(eqn, list(map(keys.as_key, args)))

    def is_in_range(self) -> Any:
        """Whether all the angles so far were small enough. It is the constant True if there were none."""
        flags = list(self._inner_flags)
        for total in self._squares.values():
            is_small = total <= fastmath.TRIG_LIMIT[total.dtype.itemsize] ** 2
            flags.append(fold(is_small, range(total.ndim), lax.bitwise_and) if self.cpu else is_small.all())
        return functools.reduce(jnp.logical_and, flags) if flags else np.True_

    def _plain(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        """An operation on arrays."""
        if self.inline_trig and has_trig(eqn):
            return [self._trig(eqn, args[0])]
        outs = on_any_device(eqn, args, self)
        if outs is None and self.cpu:
            outs = on_cpu(eqn, args, self)
        if outs is None:
            outs = bind(eqn, args)
        self._spoilage.note(eqn, args, outs)
        return outs

    def _trig(self, eqn: JaxprEqn, angle: Any) -> Array:
        angle = jnp.asarray(angle, dtype_of(eqn.invars[0]))
        kind = (angle.dtype.name, angle.shape)
        total = angle * angle
        if kind in self._squares:
            total = self._squares[kind] + total
        self._squares[kind] = total
        return _INLINE_TRIG[eqn.primitive.name](angle)

    def _inside(self, graph: Graph, args: Sequence[Any]) -> tuple[list[Any], Any]:
        """The results of a branch or of a loop's body, and whether its angles were in range."""
        inner = _Rewriter(cpu=self.cpu, inline_trig=self.inline_trig)
        outs = graph(*args, rule=inner)
        return list(map(keys.in_full, outs)), inner.is_in_range()

    def _first_flags(self, *graphs: Graph) -> list[Any]:
        """A branch or a loop carries a flag for its angles only if it has any."""
        return [np.True_] if self.inline_trig and any(graph.has(has_trig) for graph in graphs) else []

    def _choice(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        index, *operands = args
        branches = [Graph.of(branch) for branch in eqn.params["branches"]]
        flags = self._first_flags(*branches)

        def take(branch: Graph) -> tuple[list[Any], list[Any]]:
            outs, is_in_range = self._inside(branch, operands)
            return outs, [is_in_range for _ in flags]

        outs, last_flags = lax.switch(index, [functools.partial(take, branch) for branch in branches])
        self._inner_flags += last_flags
        return outs

    def _scan(self, loop: Scan) -> Sequence[Any]:
        def trip(held: tuple[list[Any], list[Any]], row: list[Any]) -> tuple[Any, list[Any]]:
            state, flags = held
            outs, is_in_range = self._inside(loop.body, [*loop.fixed, *state, *row])
            state, row_out = loop.state_and_row(outs)
            return (state, [flag & is_in_range for flag in flags]), row_out

        first = (loop.first, self._first_flags(loop.body))
        (last, flags), rows_out = lax.scan(trip, first, loop.rows, loop.length, reverse=loop.reverse)
        self._inner_flags += flags
        return [*last, *rows_out]

    def _while(self, eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        loop = While.of(eqn, list(map(keys.in_full, args)))
        if shape_of(loop.condition.jaxpr.outvars[0]):
            return instead(functools.partial(with_one_flag, eqn), eqn, args, self)

        def goes_on(held: tuple[list[Any], list[Any]]) -> Array:
            state, flags = held
            exact = _Rewriter(cpu=self.cpu, inline_trig=False)
            (holds,) = loop.condition(*loop.condition_fixed, *state, rule=exact)
            return functools.reduce(jnp.logical_and, flags, holds)  # With a wrong sine, the loop might never end.

        def trip(held: tuple[list[Any], list[Any]]) -> tuple[list[Any], list[Any]]:
            state, flags = held
            state, is_in_range = self._inside(loop.body, [*loop.fixed, *state])
            return state, [is_in_range for _ in flags]

        last, flags = lax.while_loop(goes_on, trip, (loop.first, self._first_flags(loop.body)))
        self._inner_flags += flags
        return last
