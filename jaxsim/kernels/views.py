"""Operations that only rearrange numbers. Most write no code: they change the index at which an array is read."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn

from jaxsim.kernels.places import coordinates, flat_index, with_place
from jaxsim.kernels.scalars import c_type
from jaxsim.kernels.writer import Value, Writer
from jaxsim.tracing.graph import dtype_of, shape_of


def number_at(value: Value, places: Sequence[str]) -> str:
    """The number at these places of a value that is not dealt."""
    return value.at(flat_index(places, value.shape))


def view(writer: Writer, source: Value, shape: tuple[int, ...], origin: Callable[[list[str]], list[str]]) -> Value:
    """An array whose number at some places is that of `source` at `origin(places)`."""
    source = writer.reusable(source) if math.prod(shape) > source.size else writer.anywhere(source)
    return dataclasses.replace(source, shape=shape, at=lambda i: number_at(source, origin(coordinates(i, shape))))


def broadcast(writer: Writer, source: Value, shape: tuple[int, ...], axes: Sequence[int]) -> Value:
    """`source`, whose axes become these `axes` of a larger shape."""
    if math.prod(shape) == source.size and list(axes) == sorted(axes):
        return _reshaped(source, shape)
    return view(writer, source, shape, lambda places: [places[axis] for axis in axes])


def row(rows: Value, number: str) -> Value:
    """One row of a value that is not dealt."""
    size = math.prod(rows.shape[1:])
    return dataclasses.replace(rows, shape=rows.shape[1:], at=lambda i: rows.at(f"{number} * {size} + ({i})"))


def transposed(writer: Writer, source: Value, order: Sequence[int]) -> Value:
    """`source`, with its axes in this order."""
    shape = tuple(source.shape[axis] for axis in order)
    long_axes = [axis for axis in order if source.shape[axis] > 1]
    if long_axes == sorted(long_axes):
        return _reshaped(source, shape)
    return view(writer, source, shape, lambda places: [places[list(order).index(axis)] for axis in range(len(shape))])


def formula(eqn: JaxprEqn, at: Callable[[str], str], *, is_dealt: bool = False) -> Value:
    """The result of an operation, from a function of its flat index."""
    (out,) = eqn.outvars
    return Value(shape_of(out), dtype_of(out), at, is_dealt=is_dealt, is_formula=True)


def _reshaped(source: Value, shape: tuple[int, ...]) -> Value:
    return source if shape == source.shape else dataclasses.replace(source, shape=shape)


def _result_shape(eqn: JaxprEqn) -> tuple[int, ...]:
    return shape_of(eqn.outvars[0])


def _reshape(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    if eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None:
        source = transposed(writer, source, eqn.params["dimensions"])
    return _reshaped(source, _result_shape(eqn))


def _broadcast(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    return broadcast(writer, source, _result_shape(eqn), eqn.params["broadcast_dimensions"])


def _transpose(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    return transposed(writer, source, eqn.params["permutation"])


def _slice(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    if _result_shape(eqn) == source.shape:
        return source
    starts = eqn.params["start_indices"]
    strides = eqn.params["strides"] or [1] * len(starts)

    def origin(places: list[str]) -> list[str]:
        return [f"{start} + {place} * {stride}" for start, place, stride in zip(starts, places, strides, strict=True)]

    return view(writer, source, _result_shape(eqn), origin)


def _reverse(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    def origin(places: list[str]) -> list[str]:
        for axis in eqn.params["dimensions"]:
            places[axis] = f"{source.shape[axis] - 1} - {places[axis]}"
        return places

    return view(writer, source, source.shape, origin)


def _tile(writer: Writer, eqn: JaxprEqn, source: Value) -> Value:
    def origin(places: list[str]) -> list[str]:
        return [f"{place} % {length}" for place, length in zip(places, source.shape, strict=True)]

    return view(writer, source, _result_shape(eqn), origin)


def _iota(writer: Writer, eqn: JaxprEqn) -> Value:
    shape, dtype, axis = _result_shape(eqn), eqn.params["dtype"], eqn.params["dimension"]
    return Value(shape, dtype, lambda i: f"({c_type(dtype)})({coordinates(i, shape)[axis]})")


def _concatenate(writer: Writer, eqn: JaxprEqn, *pieces: Value) -> Value:
    *others, last = [piece for piece in pieces if piece.size]
    if not others:
        return last
    axis, readable = eqn.params["dimension"], [writer.anywhere(piece) for piece in (*others, last)]

    def at(index: str) -> str:
        places, start, text = coordinates(index, _result_shape(eqn)), 0, ""
        for count, piece in enumerate(readable):
            number = number_at(piece, with_place(places, axis, f"{places[axis]} - {start}"))
            start += piece.shape[axis]
            text += f"{places[axis]} < {start} ? {number} : " if count < len(others) else number
        return f"({text})"

    return formula(eqn, at)


def _pad(writer: Writer, eqn: JaxprEqn, source: Value, padding: Value) -> Value:
    source = writer.anywhere(source)

    def at(index: str) -> str:
        tests, origin = [], []
        places = coordinates(index, _result_shape(eqn))
        for place, length, (before, _, between) in zip(places, source.shape, eqn.params["padding_config"], strict=True):
            offset, pitch = f"({place} - ({before}))", between + 1
            tests += [f"is_within({offset}, {(length - 1) * pitch})", f"{offset} % {pitch} == 0"]
            origin.append(f"{offset} / {pitch}")
        return f"({all_of(tests)} ? {number_at(source, origin)} : {padding.at('0')})"

    return formula(eqn, at)


def all_of(tests: Sequence[str]) -> str:
    """Whether every test holds."""
    return " && ".join(tests) or "true"


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "squeeze": _reshape,
    "tile": _tile,
    "transpose": _transpose,
}
