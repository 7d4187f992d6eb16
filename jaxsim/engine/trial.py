"""A generated kernel is trusted only after it has taken a few steps beside the reference, on the device itself."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsim.backends.base import Backend, Inputs, Stretch
from jaxsim.backends.reference import Reference
from jaxsim.compiler.cache import cached
from jaxsim.engine.batch import Batch
from jaxsim.parts.names import Arrays

_LANES = 48
"""More than one block of threads holds."""
_FIRST_TICKS = 3
_NUDGE = 16
"""In units of rounding. What the reference does with a carry that is nudged by this shows how far rounding can go."""
_NUDGED_TRIES = 2
_NUDGE_MARGIN = 64
"""A back end may be off by this many times what a nudge does."""
_SHARE_POWER = 1 / 3
"""A step's change may also be off by this power of the unit of rounding: 6e-6 in float64, and 5e-3 in float32."""


class DisagreementError(RuntimeError):
    """A back end does not compute what the reference does."""


def require_agreement(batch: Batch) -> None:
    """Raise `DisagreementError` unless the batch's back end matches the reference. A program is tried just once."""
    name = ("trial", batch.backend.trial_name, batch.devices[0])
    if fault := cached(name, lambda: _first_fault(batch)):
        raise DisagreementError(f"in a trial, it differed from the reference in {fault}")


def _first_fault(batch: Batch) -> str:
    """Where the back ends first differ, or nothing."""
    inputs, start = batch.first_lanes(_LANES)
    reference = Reference(batch.plan.program, batch.backend.workload)
    ours = functools.partial(_take, batch, batch.backend, inputs)
    theirs = functools.partial(_take, batch, reference, inputs)
    rounding = float(np.finfo(batch.plan.request.dtype).eps)
    # The last tick is tried too, since a record may take in nothing before it.
    last_tick = max(batch.plan.length, _FIRST_TICKS + 1)
    carry, rng = start, np.random.default_rng(0)
    for tick in (*range(1, _FIRST_TICKS + 1), last_tick):
        found, expected = ours(carry, tick, tick), theirs(carry, tick, tick)
        nudged = [theirs(_nudged(rng, _NUDGE * rounding, carry), tick, tick) for _ in range(_NUDGED_TRIES)]
        if name := _differing(carry, found, expected, nudged, rounding):
            return f"{name} at step {tick}"
        carry = expected.carry
    return "" if _is_the_same_in_one_call(ours, start) else "taking several steps in one call"


def _take(batch: Batch, backend: Backend, inputs: Inputs, carry: Arrays, first: int, last: int) -> Stretch:
    """The carry after these ticks, and every sample there."""
    schedule = batch.schedule(first - 1, [last], {name: [True] for name in batch.ticks})
    after, samples = backend.advance(batch.devices[0], inputs, carry, schedule)
    return Stretch(after, {name: values[:, 0] for name, values in samples.items()})


def _is_the_same_in_one_call(take: Callable[[Arrays, int, int], Stretch], start: Arrays) -> bool:
    one_by_one = start
    for tick in range(1, _FIRST_TICKS + 1):
        one_by_one = take(one_by_one, tick, tick).carry
    at_once = take(start, 1, _FIRST_TICKS).carry
    return all(np.array_equal(at_once[name], one_by_one[name], equal_nan=True) for name in start)


def _nudged(rng: np.random.Generator, share: float, carry: Arrays) -> Arrays:
    def nudge(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        with np.errstate(over="ignore"):
            return (array * (1 + share * rng.choice([-1, 1], array.shape))).astype(array.dtype)

    return jax.tree.map(nudge, carry)


def _differing(before: Arrays, found: Stretch, expected: Stretch, nudged: list[Stretch], rounding: float) -> str:
    """The name of an array that differs by more than rounding explains, or nothing."""

    def by_name(stretch: Stretch) -> Arrays:
        return stretch.carry | {f"the trace {name!r}": values for name, values in stretch.samples.items()}

    ours, others = by_name(found), list(map(by_name, nudged))
    is_running = ~expected.carry["diverged"]
    for name, theirs in by_name(expected).items():
        wobble = np.max([_distance(other[name], theirs) for other in others], axis=0)
        allowed = _NUDGE_MARGIN * wobble
        if theirs.dtype.kind == "f":
            allowed += _rounding_allowed(before.get(name), theirs, rounding)
        is_off = _distance(ours[name], theirs) > allowed
        if np.any(is_off if name == "diverged" else is_off & is_running):
            return name
    return ""


def _rounding_allowed(before: np.ndarray | None, after: np.ndarray, rounding: float) -> np.ndarray:
    """For each lane, a small share of what the step changed, and a few roundings of the array itself."""
    finite = np.where(np.isfinite(after), after, 0)
    size = _distance(finite, np.zeros_like(finite))
    change = size if before is None else np.minimum(_distance(after, before), size)
    return rounding**_SHARE_POWER * change + _NUDGE * rounding * size


def _distance(one: Any, other: Any) -> np.ndarray:
    """For each lane, the largest gap between two arrays. NaN is the same as NaN, and infinitely far from a number."""
    are_both_nan = (one != one) & (other != other)
    is_same = (one == other) | are_both_nan
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.nan_to_num(np.abs(one.astype(float) - other.astype(float)), nan=np.inf, posinf=np.inf)
    return np.where(is_same, 0, gaps).reshape(len(one), -1).max(axis=1, initial=0)
