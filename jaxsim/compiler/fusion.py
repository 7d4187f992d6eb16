"""Decides which values of a step are stored.

A kernel that XLA makes for a CPU has one output and recomputes all its cheap inputs. Left alone, it would run the
random generator again for each use of a draw, and a per-run scalar again for each coordinate.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from jax.extend.core import JaxprEqn

from jaxsim.tracing.graph import VIEWS, is_elementwise, shape_of, size_of, variables

_CHEAP = frozenset(
    """abs add add_any and bitcast_convert_type convert_element_type eq ge gt integer_pow is_finite le lt max min
    mul ne neg not one_minus_square or round select_n shift_left shift_right_arithmetic shift_right_logical square
    stop_gradient sub xor""".split()  # noqa: SIM905
)
_LONG = frozenset({"erf", "erf_inv", "erfc", "exp", "expm1", "log", "log1p", "logistic", "tanh"})
# These three are counted in cheap operations.
_LOAD = 3
_WORTH_STORING = 6
_LONGEST_CHAIN = 32
"""A longer chain of dependent operations outgrows the CPU's look-ahead."""


def is_cheap(eqn: JaxprEqn) -> bool:
    """Whether this takes about one instruction for each vector of numbers."""
    return eqn.primitive.name in _CHEAP


def stored_values(eqns: list[JaxprEqn], outputs: Sequence[Any]) -> set[Any]:
    """The values to keep in memory. Cutting a long chain makes new kernels, and what they share is stored in turn."""
    shared, stretched = _shared_values(eqns, outputs)
    stored = _worth_storing(eqns, outputs, shared, stretched)
    newly_shared, _ = _shared_values(eqns, {*outputs, *stored})
    return _worth_storing(eqns, outputs, shared | newly_shared, stretched)


def _fuses(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in VIEWS or is_elementwise(eqn)


def _merges_last_axis(eqn: JaxprEqn) -> bool:
    """Fused into its user, such a reshape would need a division to index each element, and would not vectorise."""
    if eqn.primitive.name != "reshape":
        return False
    return last_length(eqn.invars[0]) != last_length(eqn.outvars[0])


def last_length(var: Any) -> int:
    """The length of an array's last axis with more than one number."""
    return next((length for length in reversed(shape_of(var)) if length > 1), 1)


def _cost(eqn: JaxprEqn) -> int:
    if eqn.primitive.name in _LONG:
        return _LONGEST_CHAIN
    if eqn.primitive.name in VIEWS:
        return 0
    return 1 if is_cheap(eqn) else _WORTH_STORING


def _shared_values(eqns: list[JaxprEqn], outputs: Collection[Any]) -> tuple[set[Any], set[Any]]:
    """The values that several kernels need, and those that one kernel would compute many times over."""
    # For each value, the kernels that would compute it. A kernel is named by its output.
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


def _worth_storing(eqns: list[JaxprEqn], outputs: Sequence[Any], shared: set[Any], stretched: set[Any]) -> set[Any]:
    stored: set[Any] = set()
    work: dict[Any, dict[Any, int]] = {}  # For each value, the cost of each operation since the last stored ones.
    for eqn in filter(_fuses, eqns):
        out = eqn.outvars[0]
        steps = {out: _cost(eqn)}
        for var in variables(eqn.invars):
            steps |= work.get(var, {var: _LOAD if size_of(var) > 1 else 0})
        total = sum(steps.values())
        is_dear_to_repeat = out in stretched or out in outputs or total >= _WORTH_STORING
        is_too_long = total >= _LONGEST_CHAIN
        if (out in shared and is_dear_to_repeat) or is_too_long or _merges_last_axis(eqn):
            stored.add(out)
        else:
            work[out] = steps
    return stored
