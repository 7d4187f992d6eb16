"""Reusing a traced program for as long as the user's functions compute the same.

A program follows from the form of the settings, and from what those functions do when it calls them. So a later call
traces just the functions, once each. Whatever is in doubt is traced in full.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxsim.parts.base import PyTree
from jaxsim.parts.values import own_view
from jaxsim.tracing import kept
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.digests import digest
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.repeatable import identity, trace_faithfully
from jaxsim.tracing.stand_ins import Call, OpaqueError, Separated, is_plain_tree, standing_in_for
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import Result, read_afresh, user_code

Calls = tuple[Call, ...]


def trace_or_reuse(
    trace: Callable[[PyTree], Result], settings: PyTree, *, variant: Hashable, dtype: Any, differentiates: bool
) -> Result:
    """What `trace(settings)` gives today.

    Args:
        trace: Traces the settings. It reaches the user's code through them alone.
        settings: A tree of parts, with shapes in place of the numbers that the programs take as arguments.
        variant: Names all else that `trace` depends on.
        dtype: The floats that the functions are traced with.
        differentiates: Whether `trace` may take derivatives of the user's functions.
    """
    in_full = functools.partial(trace_faithfully, lambda: trace(settings), settings, dtype)
    try:
        separated = Separated(settings)
    except OpaqueError:
        return in_full()
    form = (separated.name, variant, dtype, repr(jax.config.values))
    tracing = _Tracing(trace, separated, form, dtype, differentiates)
    if (result := tracing.recall()) is None:
        result = in_full(repeats=tracing.repeats_with_stand_ins)
        tracing.keep(result)
    return result


class _Program:
    """A kept result. Some of its arrays are views of the user's, who may write to them later."""

    def __init__(self, result: Any) -> None:
        self.result = result
        self._arrays = [array for graph in result.graphs for array in _arrays_in(graph)]
        self._first_content = self._content()

    @property
    def held_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    @property
    def is_intact(self) -> bool:
        return self._content() == self._first_content

    def _content(self) -> bytes:
        content = hashlib.sha256()
        for array in self._arrays:
            if isinstance(array, np.ndarray):
                content.update(array.tobytes())
            elif array.is_deleted():
                return b""
        return content.digest()


@dataclasses.dataclass
class _Tracing(Generic[Result]):
    """One call of `trace_or_reuse`. Under the `form` are kept its last calls, and under their `_name` the program."""

    trace: Callable[[PyTree], Result]
    separated: Separated
    form: Hashable
    dtype: Any
    differentiates: bool
    calls: Calls | None = None
    """Those that the program makes of the user's functions, once they are known to be all that it takes from them."""

    def recall(self) -> Result | None:
        """The kept result, if it is today's."""
        calls = kept.get(self.form)
        program = None if calls is None else kept.get(self._name(calls))
        return program.result if program and program.is_intact else None

    def repeats_with_stand_ins(self, result: Result) -> bool:
        """Whether a trace with stand-ins gives the same. It shows how the user's functions are called."""
        if any(map(calls_python, result.graphs)) or kept.get(self._refusal(result)):
            return False
        try:
            with standing_in_for(self.separated.functions) as log:
                again = read_afresh(lambda: self.trace(self.separated.settings), self.dtype)
        except Exception:  # The settings themselves could be traced, so the stand-ins are at fault.
            return False
        is_same = identity(again) == identity(result)
        if is_same and log.is_complete:
            self.calls = tuple(log.calls)
        return is_same

    def keep(self, result: Result) -> None:
        """Keep the result, or else a note that saves trying again."""
        name = None if self.calls is None else self._name(self.calls)
        if name is None or (program := _Program(result)).held_bytes > kept.MOST_BYTES // 2:
            kept.put(self._refusal(result), True)
            return
        kept.put(name, program, program.held_bytes)
        kept.put(self.form, self.calls)

    def _refusal(self, result: Result) -> Hashable:
        return self.form, "cannot be kept", identity(result)

    def _name(self, calls: Calls) -> Hashable:
        """Names what the user's functions compute today in these calls, or is None if that is in doubt."""
        types = [call.types for call in calls]
        try:
            with standing_in_for(self.separated.functions):
                traced = read_afresh(lambda: Traced.of(functools.partial(_repeat, calls), types), self.dtype)
        except Exception:  # If the error is the user's, the full trace raises it in its context.
            return None
        structure = jax.tree.structure(traced.shapes)
        if calls_python(traced.graph) or traced.graph.has(self._hides_code) or not is_plain_tree(structure):
            return None
        result_types = tuple(var.aval for var in traced.graph.jaxpr.outvars)
        return self.form, calls, digest(traced.graph, consts=True), structure, result_types

    def _hides_code(self, eqn: JaxprEqn) -> bool:
        """Whether the program may run a rule of this operation, which is Python that no digest covers."""
        name = eqn.primitive.name
        is_derivative_rule = name.startswith(("custom_jvp", "custom_vjp"))
        return self.differentiates if is_derivative_rule else name.startswith("custom_")


def _repeat(calls: Calls, arguments: list[list[Any]]) -> list[PyTree]:
    with user_code():
        results = [call.repeat(arrays) for call, arrays in zip(calls, arguments, strict=True)]
    return jax.tree.map(lambda leaf: own_view(leaf) if type(leaf) is np.ndarray else leaf, results)


def _arrays_in(graph: Graph) -> Iterator[Any]:
    """Every array that a program holds, at any depth."""
    atoms = [*graph.jaxpr.outvars, *(atom for eqn in graph.jaxpr.eqns for atom in eqn.invars)]
    literals = [atom.val for atom in atoms if isinstance(atom, Literal)]
    yield from (value for value in (*graph.consts, *literals) if isinstance(value, np.ndarray | jax.Array))
    for eqn in graph.jaxpr.eqns:
        for param in jax.tree.leaves(eqn.params):
            if isinstance(param, Jaxpr | ClosedJaxpr):
                yield from _arrays_in(Graph.of(param))
