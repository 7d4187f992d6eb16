"""Reading and writing at indices that are known only at run time. No index, however wild, leaves its array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import lax
from jax.extend.core import JaxprEqn

from jaxsim.kernels.places import coordinates, flat_index
from jaxsim.kernels.scalars import literal, operation
from jaxsim.kernels.views import all_of, formula, number_at, view
from jaxsim.kernels.writer import Value, Writer
from jaxsim.tracing.graph import shape_of

_COMBINED_BY = {
    "scatter": None,
    "scatter-add": "add",
    "scatter-sub": "sub",
    "scatter-mul": "mul",
    "scatter-min": "min",
    "scatter-max": "max",
}


class _Windows(NamedTuple):
    """How a gather or a scatter cuts windows from its array. The fields are in the order of JAX's dimension numbers."""

    window_axes: Sequence[int]
    """The axes of the gathered or scattered numbers that run within a window. The others choose the window."""
    dropped_axes: Sequence[int]
    """The array's axes along which a window has one number, and no axis."""
    indexed_axes: Sequence[int]
    """The array's axis for each entry of an index."""
    paired_axes: Sequence[int]
    """The array's axes that go along with `paired_index_axes` of the indices."""
    paired_index_axes: Sequence[int]

    def locate(self, index: str, shape: Sequence[int], indices: Value, array: Value) -> tuple[str, str]:
        """For one of the numbers of this shape, its flat index in the array, and whether its window lies inside."""
        places = coordinates(index, shape)
        window = [place for axis, place in enumerate(places) if axis not in self.window_axes]
        origin, lengths = ["0"] * len(array.shape), [1] * len(array.shape)
        kept = [axis for axis in range(len(array.shape)) if axis not in (*self.dropped_axes, *self.paired_axes)]
        for axis, window_axis in zip(kept, self.window_axes, strict=True):
            origin[axis], lengths[axis] = places[window_axis], shape[window_axis]
        for axis, index_axis in zip(self.paired_axes, self.paired_index_axes, strict=True):
            origin[axis] = window[index_axis]
        tests = []
        for entry, axis in enumerate(self.indexed_axes):
            start, last = number_at(indices, [*window, str(entry)]), array.shape[axis] - lengths[axis]
            origin[axis] += f" + clamped({start}, {last})"
            tests.append(f"is_within({start}, {last})")
        return flat_index(origin, array.shape), all_of(tests)


def _gather(writer: Writer, eqn: JaxprEqn, array: Value, indices: Value) -> Value:
    array, indices = writer.reusable(array), writer.reusable(indices)
    windows = _Windows(*eqn.params["dimension_numbers"])

    def at(index: str) -> str:
        origin, is_inside = windows.locate(index, shape_of(eqn.outvars[0]), indices, array)
        if eqn.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return array.at(origin)
        return f"({is_inside} ? {array.at(origin)} : {literal(eqn.params['fill_value'], array.dtype)})"

    return formula(eqn, at)


def _scatter(writer: Writer, eqn: JaxprEqn, array: Value, indices: Value, updates: Value) -> Value:
    """Each number looks through the updates for its own, so that no two threads write to one place."""
    indices, updates, result = writer.reusable(indices), writer.reusable(updates), writer.copy(array)
    windows, combine = _Windows(*eqn.params["dimension_numbers"]), _COMBINED_BY[eqn.primitive.name]
    with writer.each(array.size, work=updates.size) as index, writer.loop("j", updates.size) as update:
        target, is_inside = windows.locate(update, updates.shape, indices, array)
        counts = "true" if eqn.params["mode"] == lax.GatherScatterMode.CLIP else is_inside
        old, new = result.at(index), updates.at(update)
        if combine:
            new = operation(combine, [old, new], array.dtype, array.dtype, {})
        writer.line(f"if ({counts} && {target} == {index}) {old} = {new};")
    return result


def _corner(starts: Sequence[Value], window: Sequence[int], array: Value) -> list[str]:
    """Where a window starts, once it is moved inside its array."""
    room = [whole - part for whole, part in zip(array.shape, window, strict=True)]
    return [f"clamped({start.at('0')}, {last})" for start, last in zip(starts, room, strict=True)]


def _dynamic_slice(writer: Writer, eqn: JaxprEqn, array: Value, *starts: Value) -> Value:
    shape = shape_of(eqn.outvars[0])
    corner = _corner(starts, shape, array)
    return view(writer, array, shape, lambda places: [f"{a} + {b}" for a, b in zip(corner, places, strict=True)])


def _dynamic_update(writer: Writer, eqn: JaxprEqn, array: Value, update: Value, *starts: Value) -> Value:
    update, corner = writer.anywhere(update), _corner(starts, update.shape, array)

    def at(index: str) -> str:
        offsets = [f"{place} - {start}" for place, start in zip(coordinates(index, array.shape), corner, strict=True)]
        tests = [f"is_within({offset}, {length - 1})" for offset, length in zip(offsets, update.shape, strict=True)]
        return f"({all_of(tests)} ? {number_at(update, offsets)} : {array.at(index)})"

    return formula(eqn, at, is_dealt=array.is_dealt)


RULES: dict[str, Callable[..., Any]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    **dict.fromkeys(_COMBINED_BY, _scatter),
}
