"""Compiling a function whole, as one CPU kernel. On small arrays, calling a kernel costs more than running it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxsim.compiler import graph as graphs
from jaxsim.compiler.graph import Graph
from jaxsim.compiler.rewrite import REDUCTIONS, is_small_product
from jaxsim.parts import streams

_PLAIN = {*graphs.CALLS, *graphs.VIEWS, *REDUCTIONS, "concatenate", "stack", "unstack", "split", "transpose", "pad"}
_PLAIN |= {"dynamic_slice", "bitcast_convert_type", "random_bits", "random_fold_in", "random_split", "random_wrap"}


def fits_one_kernel(graph: Graph) -> bool:
    """Whether the graph surely compiles to plain loops, with no call into a library or the runtime."""

    def is_plain(eqn: JaxprEqn) -> bool:
        if eqn.primitive.name == "dot_general":
            return is_small_product(eqn) or sorted(len(graphs.shape_of(var)) for var in eqn.invars) == [1, 2]
        if eqn.primitive.name == "cond":
            return not graphs.is_optional(eqn)
        return graphs.is_elementwise(eqn) or eqn.primitive.name in _PLAIN

    equations = list(graphs.all_equations(graph.jaxpr))
    kinds = {getattr(var.aval, "dtype", np.dtype(complex)) for eqn in equations for var in eqn.invars}
    return all(map(is_plain, equations)) and not any(jax.dtypes.issubdtype(kind, np.complexfloating) for kind in kinds)


def as_one_kernel(fn: Callable[..., Sequence[Array]], *args: Array) -> list[Array]:
    """Call `fn`, marked as XLA itself marks the very smallest loops.

    jaxlib 0.10 aborts if such a call has an operand that optimisation leaves unused. So there is just one operand,
    which holds the arguments and all that `fn` closed over.
    """
    graph = Graph.trace(fn, *args)
    inputs = [*graph.consts, *args]
    arrays = [jnp.asarray(array) for array in streams.plain_leaves(inputs)]

    def unpacking(packed: Array) -> list[Array]:
        pieces = jnp.split(packed, np.cumsum([array.size for array in arrays])[:-1])
        plain = [_from_words(piece, like.dtype).reshape(like.shape) for piece, like in zip(pieces, arrays, strict=True)]
        return graphs.evaluate(graph, streams.from_plain_leaves(inputs, plain), graphs.bind)

    outs = jax.jit(unpacking)(jnp.concatenate([_to_words(array).ravel() for array in arrays]))
    return set_xla_metadata(outs, xla_cpu_small_call="true", inlineable="false")


def _to_words(array: Array) -> Array:
    bits = array if array.dtype == bool else lax.bitcast_convert_type(array, f"uint{8 * array.dtype.itemsize}")
    return bits.astype(np.uint64)


def _from_words(words: Array, dtype: Any) -> Array:
    return (
        words > 0 if dtype == np.bool_ else lax.bitcast_convert_type(words.astype(f"uint{8 * dtype.itemsize}"), dtype)
    )
