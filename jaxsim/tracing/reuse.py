"""Reusing a traced program for as long as the user's functions compute the same.

A program follows from two things: the form of the settings, and what the user's functions do when it calls them.
So the first trace notes those calls. Later, just the calls are traced again, and their digest finds the program.
Whatever is in doubt is traced in full.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxsim.parts.base import PyTree
from jaxsim.parts.values import own_view
from jaxsim.tracing import kept
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.digests import array_digest, digest
from jaxsim.tracing.graph import all_arrays
from jaxsim.tracing.repeatable import Generators, identity, trace_faithfully
from jaxsim.tracing.stand_ins import Call, OpaqueError, Separated, is_plain_tree, standing_in_for
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import Result, read_afresh, user_code

Calls = tuple[Call, ...]

_DERIVATIVE_RULES = ("custom_jvp", "custom_vjp")
_OTHER_RULES = ("custom_vmap", "custom_partitioning", "custom_transpose", "custom_dce", "call_hi_primitive")
"""Operations whose names begin with one of these hold Python functions, which no digest covers."""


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
    trace_settings = functools.partial(trace, settings)
    try:
        separated = Separated(settings)
    except OpaqueError:
        return trace_faithfully(trace_settings, settings, dtype)
    # A program holds views of the arrays that it was traced with. Their thread may write to them while another runs.
    form = (separated.form, variant, dtype, repr(jax.config.values), threading.current_thread())
    reuse = _Reuse(trace, separated, form, dtype, differentiates)
    if (result := reuse.recall()) is not None:
        return result
    return trace_faithfully(trace_settings, settings, dtype, second_trace=reuse.confirm_and_keep)


@dataclasses.dataclass(frozen=True)
class _Reuse(Generic[Result]):
    """One call of `trace_or_reuse`. The calls are kept under the `form`, and the program under the calls' `_name`."""

    trace: Callable[[PyTree], Result]
    separated: Separated
    form: Hashable
    dtype: Any
    differentiates: bool

    def recall(self) -> Result | None:
        """The kept result, if it is today's."""
        calls = kept.get(self.form)
        if calls is None:
            return None
        generators = Generators(self.separated.functions)
        name = self._name(calls)
        if name is None or generators.have_drawn():  # A rare draw leaves most traces as they were.
            return None
        program = kept.get(name)
        return program.result if program and program.is_intact else None

    def confirm_and_keep(self, result: Result) -> bool:
        """Whether a trace with stand-ins gives the same. If it also shows every call, the result is kept."""
        verdict_name = (self.form, "cannot be kept", identity(result))
        if any(map(calls_python, result.graphs)) or kept.get(verdict_name):
            return False
        try:
            with standing_in_for(self.separated.functions) as log:
                again = read_afresh(lambda: self.trace(self.separated.settings), self.dtype)
            is_confirmed = identity(again) == identity(result)
        except Exception:  # The settings themselves could be traced, so the stand-ins are at fault.
            is_confirmed = False
        is_kept = is_confirmed and log.is_complete and self._keep(result, tuple(log.calls))
        if not is_kept:
            kept.put(verdict_name, True)
        return is_confirmed

    def _keep(self, result: Result, calls: Calls) -> bool:
        """Keep the result if its calls can be named and its data is not too large, and say whether it was."""
        program = _Program(result)
        if program.held_bytes > kept.MOST_BYTES // 2 or (name := self._name(calls)) is None:
            return False
        kept.put(name, program, program.held_bytes)
        kept.put(self.form, calls)
        return True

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
        """Whether making the program may run a Python rule that this operation holds."""
        if self.differentiates and eqn.primitive.name.startswith(_DERIVATIVE_RULES):
            return True
        return eqn.primitive.name.startswith(_OTHER_RULES)


def _repeat(calls: Calls, arguments: list[list[Any]]) -> list[PyTree]:
    with user_code():
        results = [call.repeat(arrays) for call, arrays in zip(calls, arguments, strict=True)]
    return jax.tree.map(lambda leaf: own_view(leaf) if type(leaf) is np.ndarray else leaf, results)


class _Program:
    """A kept result. Some of its arrays are the user's, who may write to them or delete them later."""

    def __init__(self, result: Any) -> None:
        self.result = result
        self._arrays = [array for graph in result.graphs for array in all_arrays(graph)]
        self._first_digests = self._digests()
        owners = {id(owner): owner for owner in map(_owner, self._arrays)}
        self.held_bytes = sum(owner.nbytes for owner in owners.values())

    @property
    def is_intact(self) -> bool:
        is_any_deleted = any(array.is_deleted() for array in self._arrays if isinstance(array, jax.Array))
        return not is_any_deleted and self._digests() == self._first_digests

    def _digests(self) -> list[str]:
        return [array_digest(array) for array in self._arrays if isinstance(array, np.ndarray)]


def _owner(array: Any) -> Any:
    """The array whose memory this one keeps alive: for a slice, the whole."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array
