"""Writes a traced program of one run as C, operation by operation.

An array that is read just once stays a formula, and becomes part of its reader's loop. Any other is stored.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal

from jaxsim.kernels import lookups, reductions, views
from jaxsim.kernels.scalars import UncoveredError, c_type, operation
from jaxsim.kernels.simpler import simpler_way
from jaxsim.kernels.writer import Value, Writer, filled
from jaxsim.tracing.flow import Scan, While
from jaxsim.tracing.graph import (
    CALLS,
    Graph,
    called_graph,
    dtype_of,
    graph_for,
    is_choice,
    is_elementwise,
    live_equations,
    shape_of,
    size_of,
    variables,
)

_RULES = views.RULES | lookups.RULES | reductions.RULES
_LONGEST_FORMULA = 400
"""In characters. Compilers limit how deeply an expression may nest."""


def translate(writer: Writer, graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Write the lines that compute a graph's results from these arguments. Raises `UncoveredError` if it cannot."""
    eqns = live_equations(graph.jaxpr)
    readings = collections.Counter(variables([*graph.jaxpr.outvars, *(atom for eqn in eqns for atom in eqn.invars)]))
    known: dict[Any, Value] = {}

    def keep(names: Sequence[Any], values: Sequence[Value]) -> None:
        for var, value in zip(names, values, strict=True):
            is_cheap_to_read = readings[var] <= 1 and value.size > 1 and len(value.at("i")) <= _LONGEST_FORMULA
            known[var] = value if is_cheap_to_read else writer.stored(value)

    def read(atom: Any) -> Value:
        return writer.constant(atom.val, dtype_of(atom)) if isinstance(atom, Literal) else known[atom]

    constants = [writer.constant(array, dtype_of(var)) for array, var in zip(graph.consts, graph.inputs, strict=False)]
    keep(graph.inputs, [*constants, *args])
    for eqn in eqns:
        keep(eqn.outvars, _results(writer, eqn, list(map(read, eqn.invars))))
    return list(map(read, graph.jaxpr.outvars))


def replace_state(writer: Writer, state: Sequence[Value], values: Sequence[Value]) -> None:
    """Give variables new values, which may be computed from any of the old ones."""
    changes = [(old, writer.copy(new)) for old, new in zip(state, values, strict=True) if new is not old]
    for variable, value in changes:
        writer.assign(variable, value)


def _results(writer: Writer, eqn: JaxprEqn, args: list[Value]) -> Sequence[Value]:
    name = eqn.primitive.name
    if eqn.effects:
        raise UncoveredError(f"{name} has side effects")
    for var in eqn.outvars:
        c_type(dtype_of(var))
    if not any(map(size_of, eqn.outvars)):
        return [filled(shape_of(var), dtype_of(var), 0) for var in eqn.outvars]
    if name in CALLS:
        return translate(writer, called_graph(eqn), args)
    if simpler := simpler_way(eqn):
        return translate(writer, graph_for(functools.partial(simpler, eqn), eqn), args)
    if is_elementwise(eqn):
        return [_elementwise(writer, eqn, args)]
    if name in _RULES:
        return [_RULES[name](writer, eqn, *args)]
    if is_choice(eqn):
        return _branches(writer, eqn, *args)
    if name == "scan":
        return _scan(writer, eqn, Scan.of(eqn, list(map(writer.stored, args))))
    if name == "while":
        return _while(writer, While.of(eqn, list(map(writer.stored, args))))
    raise UncoveredError(f"a kernel has no {name}")


def _elementwise(writer: Writer, eqn: JaxprEqn, args: list[Value]) -> Value:
    (out,) = eqn.outvars
    operands = [views.broadcast(writer, arg, shape_of(out), range(len(arg.shape))) for arg in args]

    def at(index: str) -> str:
        numbers = [operand.at(index) for operand in operands]
        return operation(eqn.primitive.name, numbers, args[0].dtype, dtype_of(out), eqn.params)

    return views.formula(eqn, at, is_dealt=any(operand.is_dealt for operand in operands))


def _branches(writer: Writer, eqn: JaxprEqn, index: Value, *operands: Value) -> list[Value]:
    results = [writer.variable(shape_of(var), dtype_of(var)) for var in eqn.outvars]
    branches = eqn.params["branches"]
    for case, branch in enumerate(branches):
        test = f"if ({index.at('0')} == {case})" if case < len(branches) - 1 else ""
        with writer.block(f"else {test}" if case else test):
            for result, value in zip(results, translate(writer, Graph.of(branch), operands), strict=True):
                writer.assign(result, value)
    return results


def _scan(writer: Writer, eqn: JaxprEqn, loop: Scan) -> list[Value]:
    state, rows = list(map(writer.copy, loop.first)), list(map(writer.anywhere, loop.rows))
    rows_out = [writer.buffer(shape_of(var), dtype_of(var)) for var in eqn.outvars[len(state) :]]
    are_common = [writer.team.deals(buffer.size) for buffer in rows_out]
    trip = writer.name("trip")
    number = f"({loop.length - 1} - {trip})" if loop.reverse else trip
    if any(are_common):
        writer.barrier()
    with writer.block(f"for (int {trip} = 0; {trip} < {loop.length}; {trip}++)"):
        row = [views.row(each, number) for each in rows]
        new_state, row_out = loop.state_and_row(translate(writer, loop.body, [*loop.fixed, *state, *row]))
        for buffer, value, is_common in zip(rows_out, row_out, are_common, strict=True):
            writer.assign(views.row(buffer, number), value, is_common=is_common)
        replace_state(writer, state, new_state)
    if any(are_common):
        writer.barrier()
    return [*state, *rows_out]


def _while(writer: Writer, loop: While) -> list[Value]:
    state = list(map(writer.copy, loop.first))
    with writer.block("while (true)"):
        (holds,) = translate(writer, loop.condition, [*loop.condition_fixed, *state])
        if holds.shape:
            raise UncoveredError("a loop has a condition for each row")
        writer.line(f"if (!{holds.at('0')}) break;")
        replace_state(writer, state, translate(writer, loop.body, [*loop.fixed, *state]))
    return state
