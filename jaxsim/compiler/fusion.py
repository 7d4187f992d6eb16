"""Decides which values of a step are computed once, before the loop, and which are stored during it.

A kernel that XLA makes for a CPU has one output and recomputes all its cheap inputs. Left alone, it would run the
random generator again for each use of a draw, and a per-run scalar again for each coordinate.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from jaxsim.tracing.graph import VIEWS, Graph, bind, is_elementwise, live_equations, read, shape_of, size_of, variables

_CHEAP = frozenset(
    """abs add add_any and bitcast_convert_type convert_element_type eq ge gt integer_pow is_finite le lt max min
    mul ne neg not one_minus_square or round select_n shift_left shift_right_arithmetic shift_right_logical square
    stop_gradient sub xor""".split()  # noqa: SIM905
)
_LONG = frozenset({"erf", "erf_inv", "erfc", "exp", "expm1", "log", "log1p", "logistic", "tanh"})
# In cheap operations.
_LOAD = 3
_WORTH_STORING = 6
_LONGEST_CHAIN = 32  # A longer chain of dependent operations outgrows the CPU's look-ahead.


def _fuses(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in VIEWS or is_elementwise(eqn)


def _merges_last_axis(eqn: JaxprEqn) -> bool:
    """Fused into its user, such a reshape would need a division to index each element, and would not vectorise."""
    if eqn.primitive.name != "reshape":
        return False
    before, after = ([size for size in shape_of(var) if size > 1][-1:] for var in (eqn.invars[0], eqn.outvars[0]))
    return before != after


def _is_matvec(eqn: JaxprEqn) -> bool:
    """Whether this is `matrix @ vector` or `vector @ matrix`."""
    ranks = [len(shape_of(var)) for var in eqn.invars]
    numbers = eqn.params.get("dimension_numbers")
    return (
        eqn.primitive.name == "dot_general"
        and sorted(ranks) == [1, 2]
        and numbers == (((ranks[0] - 1,), (0,)), ((), ()))
    )


def is_cheap(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _CHEAP


def _cost(eqn: JaxprEqn) -> int:
    if eqn.primitive.name in _LONG:
        return _LONGEST_CHAIN
    return 0 if eqn.primitive.name in VIEWS else 1 if is_cheap(eqn) else _WORTH_STORING


def _shared_values(eqns: list[JaxprEqn], outputs: Collection[Any]) -> tuple[set[Any], set[Any]]:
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
    """The values to keep in memory. Cutting a long chain makes new kernels, and what they share is stored in turn."""
    shared, stretched = _shared_values(eqns, outputs)
    stored = _worth_storing(eqns, outputs, shared, stretched)
    shared |= _shared_values(eqns, {*outputs, *stored})[0]
    return _worth_storing(eqns, outputs, shared, stretched)


def _worth_storing(eqns: list[JaxprEqn], outputs: Sequence[Any], shared: set[Any], stretched: set[Any]) -> set[Any]:
    stored: set[Any] = set()
    work: dict[Any, dict[Any, int]] = {}  # For each value, the cost of each operation since the last stored ones.
    for eqn in filter(_fuses, eqns):
        out = eqn.outvars[0]
        steps = {out: _cost(eqn)}
        for var in variables(eqn.invars):
            steps |= work.get(var, {var: _LOAD if size_of(var) > 1 else 0})
        is_worth_it = out in stretched or out in outputs or sum(steps.values()) >= _WORTH_STORING
        if (out in shared and is_worth_it) or _merges_last_axis(eqn) or sum(steps.values()) >= _LONGEST_CHAIN:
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


def _matvec(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    """As a product of two matrices that nothing fuses into. Fused, it would be computed number by number."""
    left, right = (*fence(left[None]), right) if left.ndim == 1 else (left, *fence(right[:, None]))
    return fence(jnp.matmul(left, right, preferred_element_type=eqn.params["preferred_element_type"]))[0].ravel()


def _emit(eqn: JaxprEqn, ins: list[Any], cpu: bool) -> list[Any]:
    """XLA would drop a barrier before it fuses, and cannot have one inside a kernel."""
    if eqn.primitive.name == "optimization_barrier":
        return fence(*ins) if cpu else ins
    return [_matvec(eqn, *ins)] if cpu and _is_matvec(eqn) else bind(eqn, ins)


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
    by_fixed = [eqn for eqn in inside if cpu and _is_matvec(eqn) and len(shape_of(eqn.invars[0])) == 2]
    turned = {eqn: fence(known[eqn.invars[0]].T)[0] for eqn in by_fixed if known.keys() & variables(eqn.invars[:1])}
    stored = stored_values(inside, variables(graph.jaxpr.outvars)) if cpu else set()

    def rest(*args: Any) -> list[Any]:
        env = known | dict(zip(changing, args, strict=True))
        for eqn in inside:
            ins = read(env, eqn.invars)
            outs = [_matvec(eqn, ins[1], turned[eqn])] if eqn in turned else _emit(eqn, ins, cpu)
            for var, out in zip(eqn.outvars, outs, strict=True):
                env[var] = fence(out)[0] if var in stored else out
        return read(env, graph.jaxpr.outvars)

    return rest
