"""Compiling a function whole, as one CPU kernel. On arrays that fit the L1 cache, a call costs as much as the work."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxsim.compiler.algebra import REDUCTIONS, is_small_product, is_small_solve
from jaxsim.compiler.fastmath import FLOATS
from jaxsim.parts import streams
from jaxsim.tracing import graph as graphs
from jaxsim.tracing.graph import Graph

_PLAIN = {*graphs.CALLS, *graphs.VIEWS, *REDUCTIONS} | set(
    """argmax argmin bitcast_convert_type concatenate cond dynamic_slice dynamic_update_slice empty empty2 gather pad
    platform_index random_bits random_fold_in random_split random_unwrap random_wrap rev scan split stack transpose
    unstack while xla_metadata_value""".split()  # noqa: SIM905
)
_LARGEST_MATRIX = 2**16


def _is_plain(eqn: JaxprEqn, to_be_rewritten: bool) -> bool:
    if not all(map(_has_plain_type, (*eqn.invars, *eqn.outvars))):
        return False
    if eqn.primitive.name == "dot_general":
        return _is_modest_matvec(eqn) or (to_be_rewritten and is_small_product(eqn))
    if is_small_solve(eqn):
        return to_be_rewritten
    return graphs.is_elementwise(eqn) or eqn.primitive.name in _PLAIN


def _has_plain_type(var: Any) -> bool:
    """Whether it is an array, and neither complex nor of short floats."""
    dtype = graphs.dtype_of(var)
    if dtype is None:
        return False
    return dtype in FLOATS or not jax.dtypes.issubdtype(dtype, np.inexact)


def _is_modest_matvec(eqn: JaxprEqn) -> bool:
    """XLA writes its own loops for such a product."""
    _, (batch_axes, _) = eqn.params["dimension_numbers"]
    small, large = sorted(map(graphs.size_of, eqn.invars))
    is_matvec = small * graphs.size_of(eqn.outvars[0]) == large and not batch_axes
    return is_matvec and large <= _LARGEST_MATRIX


def fits_one_kernel(graph: Graph, *, to_be_rewritten: bool = False) -> bool:
    """Whether the graph surely compiles to plain loops, with no call into a library or the runtime.

    With `to_be_rewritten`, whether it is likely to once `rewritten` has written out its small products and solves.
    """
    return all(_is_plain(eqn, to_be_rewritten) for eqn in graphs.all_equations(graph.jaxpr))


def as_one_kernel(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn`, marked as XLA itself marks the very smallest loops if it fits.

    jaxlib 0.10 aborts if such a call has an operand that optimisation leaves unused. So there is just one operand,
    which holds the arguments and all that `fn` closed over.
    """
    closed, results = jax.make_jaxpr(fn, return_shape=True)(*args)
    graph = Graph.of(closed)
    inputs = [*closed.consts, *jax.tree.leaves(args)]
    if not fits_one_kernel(graph):
        return jax.tree.unflatten(jax.tree.structure(results), graphs.replay(graph, inputs))
    arrays = [jnp.asarray(array) for array in streams.plain_leaves(inputs)]

    def unpacking(packed: Array) -> list[Array]:
        ends = np.cumsum([array.size for array in arrays])
        pieces = jnp.split(packed, ends[:-1])
        plain = [_from_words(piece, like.dtype).reshape(like.shape) for piece, like in zip(pieces, arrays, strict=True)]
        return graphs.replay(graph, streams.from_plain_leaves(inputs, plain))

    outs = jax.jit(unpacking)(jnp.concatenate([_to_words(array).ravel() for array in arrays]))
    outs = set_xla_metadata(outs, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(results), outs)


def _to_words(array: Array) -> Array:
    bits = array if array.dtype == bool else lax.bitcast_convert_type(array, f"uint{8 * array.dtype.itemsize}")
    return bits.astype(np.uint64)


def _from_words(words: Array, dtype: Any) -> Array:
    if dtype == np.bool_:
        return words > 0
    return lax.bitcast_convert_type(words.astype(f"uint{8 * dtype.itemsize}"), dtype)
