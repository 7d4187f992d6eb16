"""Programs that call back into Python."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxsim.tracing.graph import Graph, all_equations, call_in_place_of, live_equations, variables, with_each_equation
from jaxsim.tracing.kept import once_per_jaxpr

_WORD = np.dtype(np.uint32)


def _is_callback(eqn: JaxprEqn) -> bool:
    return "callback" in eqn.params


def callbacks_of(graph: Graph) -> list[Any]:
    """The Python functions that a program calls as it runs."""
    if not calls_python(graph):
        return []
    return [eqn.params["callback"] for eqn in all_equations(graph.jaxpr) if _is_callback(eqn)]


def calls_python(graph: Graph) -> bool:
    """Whether the program does more than its text says."""
    return _calls_python(graph.jaxpr)


@once_per_jaxpr
def _calls_python(jaxpr: Jaxpr) -> bool:
    return any(_is_callback(eqn) or eqn.effects for eqn in all_equations(jaxpr))


def refuse_sourceless_callbacks(graph: Graph) -> None:
    """Raise ValueError if a callback gives results and takes no arguments."""
    if not calls_python(graph):
        return
    for eqn in all_equations(graph.jaxpr):
        if _is_callback(eqn) and eqn.outvars and not variables(eqn.invars):
            raise ValueError(
                "A callback that takes no arguments cannot tell the runs apart, so JAX may give them all one result. "
                "Pass it the point, or jax.random.key_data of the key that js.Stochastic gives you."
            )


def _is_delicate(eqn: JaxprEqn) -> bool:
    """Whether it could raise, hang or be seen if it ran where the code means to skip it."""
    return _is_callback(eqn) or eqn.primitive.name in ("debug_print", "while")


def _unguarded(jaxpr: Jaxpr) -> int:
    """How many delicate operations lie outside every branch."""
    eqns = [eqn for eqn in live_equations(jaxpr) if eqn.primitive.name != "cond"]
    nested = [inner for eqn in eqns for inner in jaxprs_in_params(eqn.params)]
    return sum(map(_is_delicate, eqns)) + sum(map(_unguarded, nested))


def over_rows(fn: Callable[..., Any], *arrays: Any) -> Any:
    """`jax.vmap(fn)(*arrays)`, unless that would change what it means. The rows are then taken one at a time.

    Under vmap a `cond` whose answer differs between rows takes both branches, with any callback or loop in them.
    And an impure callback with the same arguments for all rows is called just once.
    """
    first = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), arrays)
    if _survives_vmap(fn, arrays, Graph.of(jax.make_jaxpr(fn)(*first))):
        return jax.vmap(fn)(*arrays)
    return lax.map(lambda row: fn(*row), arrays)


def _has_guarded_work(jaxpr: Jaxpr) -> bool:
    """Whether a branch holds a callback or a loop of unknown length."""
    return sum(map(_is_delicate, all_equations(jaxpr))) > _unguarded(jaxpr)


def _survives_vmap(fn: Callable[..., Any], arrays: Any, alone: Graph) -> bool:
    """Whether `fn`, whose graph for one row is `alone`, means the same under vmap."""
    if any(eqn.primitive.name == "io_callback" for eqn in all_equations(alone.jaxpr)):
        return False
    if not calls_python(alone) and not _has_guarded_work(alone.jaxpr):
        return True
    try:
        together = Graph.of(jax.make_jaxpr(jax.vmap(fn))(*arrays))
    except (NotImplementedError, ValueError):  # JAX batches only some kinds of callback.
        return False
    return _unguarded(together.jaxpr) <= _unguarded(alone.jaxpr)


def with_wide_callbacks(graph: Graph) -> Graph:
    """The same program, in which callbacks take and give 64-bit numbers whole.

    XLA calls back on threads of its own. There JAX has its default settings, and would round those numbers to 32 bits.
    So each crosses over as two 32-bit words.
    """
    return with_each_equation(graph, _widen) if callbacks_of(graph) else graph


def _is_wide(array: Any) -> bool:
    return array.dtype in (np.float64, np.int64, np.uint64)


def _widen(eqn: JaxprEqn) -> JaxprEqn:
    if not _is_callback(eqn):
        return eqn
    argument_types: list[Any] = [var.aval for var in eqn.invars]
    result_types: list[Any] = [var.aval for var in eqn.outvars]
    if not any(map(_is_wide, argument_types + result_types)):
        return eqn
    params = dict(eqn.params)
    params["callback"] = functools.partial(_call_on_words, eqn.params["callback"], argument_types, result_types)
    if result_types:
        params["result_avals"] = tuple(map(_type_as_words, result_types))

    def crossing(*values: Any) -> list[Any]:
        words = [lax.bitcast_convert_type(value, _WORD) if _is_wide(value) else value for value in values]
        pairs = zip(eqn.primitive.bind(*words, **params), result_types, strict=True)
        return [lax.bitcast_convert_type(out, like.dtype) if _is_wide(like) else out for out, like in pairs]

    return call_in_place_of(eqn, crossing)


def _type_as_words(like: Any) -> Any:
    return like.update(shape=(*like.shape, 2), dtype=_WORD) if _is_wide(like) else like


def _call_on_words(
    callback: Callable[..., Any], argument_types: list[Any], result_types: list[Any], *words: Any
) -> list[Any]:
    """Python's side of the crossing."""
    with jax.enable_x64(True):
        results = callback(*map(_from_words, words, argument_types))
        return list(map(_to_words, results or [], result_types))


def _from_words(array: Any, like: Any) -> Any:
    if not _is_wide(like):
        return array
    return jnp.asarray(np.ascontiguousarray(array).view(like.dtype)[..., 0])


def _to_words(array: Any, like: Any) -> Any:
    if not _is_wide(like):
        return array
    return np.array(array, like.dtype, order="C")[..., None].view(_WORD)
