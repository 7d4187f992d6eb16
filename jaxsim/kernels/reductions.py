"""Sums, products, extremes, and `all` and `any`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from jaxsim.kernels.places import coordinates, flat_index
from jaxsim.kernels.scalars import c_type, operation
from jaxsim.kernels.views import row, transposed
from jaxsim.kernels.writer import Value, Writer, filled
from jaxsim.tracing.graph import shape_of

_COMBINED_BY = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "and",
    "reduce_or": "or",
}


def _reduce(writer: Writer, eqn: JaxprEqn, terms: Value) -> Value:
    name = _COMBINED_BY[eqn.primitive.name]
    shape, dtype = shape_of(eqn.outvars[0]), terms.dtype
    summed = list(eqn.params["axes"])
    kept = [axis for axis in range(len(terms.shape)) if axis not in summed]
    totals = writer.copy(filled(shape, dtype, _neutral(name, np.dtype(dtype))))

    def combined(total: str, term: str) -> str:
        return operation(name, [total, term], dtype, dtype, {})

    if writer.team.deals(terms.size) and not totals.is_dealt:
        # Each thread gathers its own terms, and then the team gathers those totals.
        with writer.each(terms.size) as index:
            places = coordinates(index, terms.shape)
            total = totals.at(flat_index([places[axis] for axis in kept], shape))
            writer.line(f"{total} = {combined(total, terms.at(index))};")
        combine = f"[]({c_type(dtype)} a, {c_type(dtype)} b) {{ return {combined('a', 'b')}; }}"
        with writer.each(totals.size) as index:
            writer.line(f"{totals.at(index)} = across_team({totals.at(index)}, {combine});")
        return totals

    # Each total is gathered by one thread.
    length = math.prod(terms.shape[axis] for axis in summed)
    in_order = writer.anywhere(transposed(writer, terms, kept + summed))
    by_total = Value((totals.size, length), dtype, in_order.at)
    with writer.each(totals.size, work=length) as index, writer.loop("j", length) as term:
        writer.line(f"{totals.at(index)} = {combined(totals.at(index), row(by_total, index).at(term))};")
    return totals


def _neutral(name: str, dtype: np.dtype) -> Any:
    """The result for no terms."""
    if dtype.kind == "f":
        least, most = -np.inf, np.inf
    elif dtype.kind == "b":
        least, most = False, True
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    all_bits = -1 if dtype.kind == "i" else most
    return {"add": 0, "mul": 1, "max": least, "min": most, "and": all_bits, "or": 0}[name]


RULES: dict[str, Callable[..., Any]] = dict.fromkeys(_COMBINED_BY, _reduce)
