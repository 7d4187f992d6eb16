"""Decides which values of a step are computed once, before the loop, and which are stored during it.

A kernel that XLA makes for a CPU has one output and recomputes all its cheap inputs. Left alone, it would run the
random generator again for each use of a draw, and a per-run scalar again for each coordinate.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxsim.compiler.graph import VIEWS, Graph, bind, is_elementwise, live_equations, read, shape_of, size_of, variables

_CHEAP = frozenset(
    """abs add add_any and bitcast_convert_type convert_element_type eq ge gt integer_pow is_finite le lt max min
    mul ne neg not or round select_n shift_left shift_right_arithmetic shift_right_logical square stop_gradient sub
    xor""".split()  # noqa: SIM905
)
# In cheap operations.
_LOAD = 3
_WORTH_STORING = 6


def _fuses(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in VIEWS or is_elementwise(eqn)


def _merges_last_axis(eqn: JaxprEqn) -> bool:
    """Fused into its user, such a reshape would need a division to index each element, and would not vectorise."""
    if eqn.primitive.name != "reshape":
        return False
    before, after = ([size for size in shape_of(var) if size > 1][-1:] for var in (eqn.invars[0], eqn.outvars[0]))
    return before != after


def _is_matvec(eqn: JaxprEqn) -> bool:
    ranks = [len(shape_of(var)) for var in variables(eqn.invars)]
    return (
        eqn.primitive.name == "dot_general"
        and ranks == [2, 1]
        and eqn.params["dimension_numbers"] == (((1,), (0,)), ((), ()))
    )


def is_cheap(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _CHEAP


def _cost(eqn: JaxprEqn) -> int:
    return 0 if eqn.primitive.name in VIEWS else 1 if is_cheap(eqn) else _WORTH_STORING


def _shared_values(eqns: list[JaxprEqn], outputs: Sequence[Any]) -> tuple[set[Any], set[Any]]:
    """The values that several kernels need, and those that one kernel would compute many times over."""
    kernels: dict[Any, set[Any]] = defaultdict(set, {var: {var} for var in outputs})
    shared, stretched = set(), set()
    for eqn in reversed(eqns):
        out = eqn.outvars[0] if eqn.outvars else None
        if _merges_last_axis(eqn):
            stretched.update(variables(eqn.invars))
        if not _fuses(eqn):
            for var in variables(eqn.invars):
                kernels[var].add(var)
            continue
        is_view = eqn.primitive.name in VIEWS
        if not is_view and (len(kernels[out]) > 1 or out in stretched):
            shared.add(out)
            kernels[out] = {out}
        for var in variables(eqn.invars):
            kernels[var] |= kernels[out]
            if size_of(var) < size_of(out) or (is_view and out in stretched):
                stretched.add(var)
    return shared, stretched


def stored_values(eqns: list[JaxprEqn], outputs: Sequence[Any]) -> set[Any]:
    shared, stretched = _shared_values(eqns, outputs)
    stored: set[Any] = set()
    work: dict[Any, dict[Any, int]] = {}  # For each value, the cost of each operation since the last stored ones.
    for eqn in filter(_fuses, eqns):
        out = eqn.outvars[0]
        steps = {out: _cost(eqn)}
        for var in variables(eqn.invars):
            steps |= work.get(var, {var: _LOAD if size_of(var) > 1 else 0})
        is_worth_it = out in stretched or out in outputs or sum(steps.values()) >= _WORTH_STORING
        if (out in shared and is_worth_it) or _merges_last_axis(eqn):
            stored.add(out)
        else:
            work[out] = steps
    return stored


@jax.jit
def _copies(*values: Any) -> list[Array]:
    return [jnp.copy(value) for value in values]


def fence(*values: Any) -> list[Array]:
    """The values, stored: XLA fuses nothing across a call that it may not inline, and drops the copies."""
    return set_xla_metadata(_copies(*values), inlineable="false")


def _emit(eqn: JaxprEqn, ins: list[Any], cpu: bool) -> list[Any]:
    """XLA would drop a barrier before it fuses, and cannot have one inside a kernel."""
    if eqn.primitive.name == "optimization_barrier":
        return fence(*ins) if cpu else ins
    return bind(eqn, ins)


def stage(graph: Graph, fixed: Sequence[Any], *, cpu: bool) -> Callable[..., list[Any]]:
    """Compute all that follows from the first arguments now. Returns the rest, as a function of the others."""
    known = dict(zip(graph.inputs, [*graph.consts, *fixed], strict=False))
    changing = graph.inputs[len(known) :]
    inside = []
    for eqn in live_equations(graph.jaxpr):
        invariant = not eqn.effects and all(var in known for var in variables(eqn.invars))
        if invariant:
            known.update(zip(eqn.outvars, _emit(eqn, read(known, eqn.invars), cpu), strict=True))
        if not invariant or eqn.primitive.name in VIEWS:  # A view costs nothing inside, and memory outside.
            inside.append(eqn)
    # XLA multiplies a row by a matrix several times faster than a matrix by a vector.
    turned = {eqn: known[eqn.invars[0]].T for eqn in inside if cpu and _is_matvec(eqn) and eqn.invars[0] in known}
    stored = stored_values(inside, variables(graph.jaxpr.outvars)) if cpu else set()

    def rest(*args: Any) -> list[Any]:
        env = known | dict(zip(changing, args, strict=True))
        for eqn in inside:
            ins = read(env, eqn.invars)
            if eqn in turned:
                dtype = eqn.params["preferred_element_type"]
                outs = [jnp.matmul(ins[1][None], turned[eqn], preferred_element_type=dtype)[0]]
            else:
                outs = _emit(eqn, ins, cpu)
            for var, out in zip(eqn.outvars, outs, strict=True):
                env[var] = fence(out)[0] if var in stored else out
        return read(env, graph.jaxpr.outvars)

    return rest
