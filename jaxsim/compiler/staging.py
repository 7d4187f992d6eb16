"""Splits a step into what is computed once, before the loop, and what is left for every trip."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxsim.compiler.fusion import stored_values
from jaxsim.tracing.graph import VIEWS, Graph, bind, live_equations, read, shape_of, variables


def stage(graph: Graph, fixed: Sequence[Any], *, cpu: bool) -> Callable[..., list[Any]]:
    """Compute all that follows from a graph's first arguments now.

    Args:
        graph: A step, or the body of a loop within one.
        fixed: The first arguments, which no trip changes.
        cpu: Whether to say which values are stored. On a GPU, XLA chooses well.

    Returns:
        The rest of the graph, as a function of its other arguments.
    """
    known = dict(zip(graph.inputs, [*graph.consts, *fixed], strict=False))
    changing = graph.inputs[len(known) :]
    inside = []
    for eqn in live_equations(graph.jaxpr):
        is_fixed = not eqn.effects and all(var in known for var in variables(eqn.invars))
        if is_fixed:
            known.update(zip(eqn.outvars, _emit(eqn, read(known, eqn.invars), cpu), strict=True))
        if not is_fixed or eqn.primitive.name in VIEWS:  # A view costs nothing inside, and memory outside.
            inside.append(eqn)
    transposes = _transposed_matrices(inside, known) if cpu else {}
    stored = stored_values(inside, variables(graph.jaxpr.outvars)) if cpu else set()

    def rest(*args: Any) -> list[Any]:
        env = known | dict(zip(changing, args, strict=True))
        for eqn in inside:
            ins = read(env, eqn.invars)
            outs = [_matvec(eqn, ins[1], transposes[eqn])] if eqn in transposes else _emit(eqn, ins, cpu)
            for var, out in zip(eqn.outvars, outs, strict=True):
                env[var] = _stored(out) if var in stored else out
        return read(env, graph.jaxpr.outvars)

    return rest


@jax.jit
def _copies(*values: Any) -> list[Array]:
    return [jnp.copy(value) for value in values]


def fence(*values: Any) -> list[Array]:
    """The values, stored: XLA fuses nothing across a call that it may not inline, and drops the copies."""
    return set_xla_metadata(_copies(*values), inlineable="false")


def _stored(value: Array) -> Array:
    return fence(value)[0]


def _emit(eqn: JaxprEqn, ins: list[Any], cpu: bool) -> list[Any]:
    if eqn.primitive.name == "optimization_barrier":
        # XLA would drop a barrier before it fuses, and cannot have one inside a kernel.
        return fence(*ins) if cpu else ins
    if cpu and _is_matvec(eqn):
        return [_matvec(eqn, *ins)]
    return bind(eqn, ins)


def _is_matvec(eqn: JaxprEqn) -> bool:
    """Whether this is `matrix @ vector` or `vector @ matrix`."""
    if eqn.primitive.name != "dot_general":
        return False
    ranks = [len(shape_of(var)) for var in eqn.invars]
    last_with_first = ((ranks[0] - 1,), (0,))
    no_batch = ((), ())
    return sorted(ranks) == [1, 2] and eqn.params["dimension_numbers"] == (last_with_first, no_batch)


def _matvec(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    """As a product of two matrices that nothing fuses into. Fused, it would be computed number by number."""
    if left.ndim == 1:
        left = _stored(left[None])
    else:
        right = _stored(right[:, None])
    product = jnp.matmul(left, right, preferred_element_type=eqn.params["preferred_element_type"])
    return _stored(product).ravel()


def _transposed_matrices(eqns: list[JaxprEqn], known: dict[Any, Any]) -> dict[JaxprEqn, Array]:
    """For each `matrix @ vector` with a known matrix, its transpose. `vector @ matrix` is several times faster."""
    transposes = {}
    for eqn in filter(_is_matvec, eqns):
        for left in variables(eqn.invars[:1]):
            if left in known and len(shape_of(left)) == 2:
                transposes[eqn] = _stored(known[left].T)
    return transposes
