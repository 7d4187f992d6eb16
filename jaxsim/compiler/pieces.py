"""Loops over a short vector that is built entry by entry, as in `jnp.array([speed, force])`.

XLA would store such a vector each time that it is built, only to take it apart again. So its entries are kept apart.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.fastmath import FLOATS
from jaxsim.compiler.substitutes import JOINS_AND_SPLITS, by_slices
from jaxsim.tracing.flow import Scan
from jaxsim.tracing.graph import bind, instead, is_elementwise, shape_of, size_of

_MOST_ENTRIES = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Pieces:
    """A short vector, as one scalar for each entry."""

    entries: list[Array]


def rebuilds_its_state(eqn: JaxprEqn) -> bool:
    """Whether this `scan` has a short vector in its state, and builds one like it from entries."""
    loop = Scan.of(eqn, [var.aval for var in eqn.invars])
    shapes = {entry.shape for entry in loop.first if _is_short(entry)}

    def builds_one(inner: JaxprEqn) -> bool:
        return inner.primitive.name in ("concatenate", "stack") and shape_of(inner.outvars[0]) in shapes

    return loop.body.has(builds_one)


def scan_in_pieces(eqn: JaxprEqn, *args: Any) -> list[Any]:
    """The results of a `scan`, from one whose state has scalars in place of its short vectors."""
    loop = Scan.of(eqn, args)

    def trip(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        state, row_out = loop.state_and_row(loop.body(*loop.fixed, *state, *row, rule=_piecewise))
        return list(map(_apart, state)), list(map(_whole, row_out))

    last, rows_out = lax.scan(trip, list(map(_apart, loop.first)), loop.rows, loop.length, loop.reverse)
    return [*map(_whole, last), *rows_out]


def _piecewise(eqn: JaxprEqn, args: list[Any]) -> Sequence[Any]:
    """A rule for `evaluate`. It keeps entries apart for as long as the operations allow."""
    name = eqn.primitive.name
    if name in JOINS_AND_SPLITS:
        return instead(functools.partial(by_slices, eqn), eqn, args, _piecewise)
    if name == "concatenate" and _is_short(eqn.outvars[0].aval):
        return [_Pieces([entry for arg in args for entry in _entries(arg)])]
    if not any(isinstance(arg, _Pieces) for arg in args):
        return bind(eqn, args)
    if name == "slice":
        (start,), (stop,) = eqn.params["start_indices"], eqn.params["limit_indices"]
        (stride,) = eqn.params["strides"] or (1,)
        if start < stop:
            return [_Pieces(args[0].entries[start:stop:stride])]
    if name == "squeeze" and not shape_of(eqn.outvars[0]):
        return args[0].entries
    if is_elementwise(eqn) and 0 < (length := size_of(eqn.outvars[0])) <= _MOST_ENTRIES:
        columns = [_stretched(_entries(arg), length) for arg in args]
        return [_Pieces([bind(eqn, operands)[0] for operands in zip(*columns, strict=True)])]
    return bind(eqn, list(map(_whole, args)))


def _is_short(value: Any) -> bool:
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 1 and 0 < shape[0] <= _MOST_ENTRIES and value.dtype in FLOATS


def _entries(value: Any) -> list[Any]:
    """Those of a vector. A scalar has just one."""
    if isinstance(value, _Pieces):
        return value.entries
    if jnp.ndim(value) == 0:
        return [value]
    return [lax.index_in_dim(value, index, keepdims=False) for index in range(len(value))]


def _stretched(entries: list[Any], length: int) -> list[Any]:
    return entries * length if len(entries) == 1 else entries


def _apart(value: Any) -> Any:
    """An entry of a loop's state, in the one form that it has on every trip."""
    if isinstance(value, _Pieces):
        return value if jnp.result_type(value.entries[0]) in FLOATS else _whole(value)
    return _Pieces(_entries(value)) if _is_short(value) else value


def _whole(value: Any) -> Any:
    return jnp.stack(value.entries) if isinstance(value, _Pieces) else value
