"""Showing that saved runs belong to this simulation, and not to one whose code or data differs."""

import functools
from typing import Any

import jax
import numpy as np

from jaxsim.engine import identity
from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.blocks import Block, Evidence
from jaxsim.parts import streams
from jaxsim.parts.names import Arrays
from jaxsim.run.program import without_start
from jaxsim.tracing.digests import digest

_TRIAL_TICKS = 3
_SPOT_CHECKS = 8
"""How many saved iterates the objective is measured at."""
_TOLERANCE_POWER = 0.4
"""Values agree within this power of the machine epsilon: 5e-7 in float64, and 2e-3 in float32."""
_NUDGE_POWER = 0.55
"""A nudge changes a number by about this power of the machine epsilon."""
_NUDGES = 12
_NUDGE_MARGIN = 10
"""A trial may be off by this many times the most that a nudge does to it."""


def gather_evidence(batch: Batch) -> Evidence:
    """All the evidence that does not change as the runs go on."""
    plan = batch.plan
    return Evidence(
        settings=identity.settings_of(plan, batch.runs),
        programs={"the objective": digest(plan.objective.graph, consts=True)} | identity.programs_of(plan),
        trial=batch.trial(_TRIAL_TICKS),
        spot_values=None,
    )


def spot_values(batch: Batch, snapshot: Snapshot) -> np.ndarray:
    """The objective where some of the runs stand. It shows a change that the first steps never meet."""
    alive = np.flatnonzero(~snapshot.carry["diverged"])
    spacing = max(len(alive) // _SPOT_CHECKS, 1)
    lanes = alive[::spacing][:_SPOT_CHECKS]
    return np.array([_measure(batch, snapshot.carry, lane) for lane in lanes.tolist()], float)


def _measure(batch: Batch, carry: Arrays, lane: int) -> Any:
    plan = batch.plan
    points, places = np.divmod([lane], len(batch.runs))
    runs = batch.runs.start + places
    own_numbers = {path: values[0, ...] for path, values in plan.varying(points, runs).items()}
    own_carry = {name: array[lane, ...] for name, array in carry.items()}
    (word,) = streams.run_words(plan.request.seed, runs)
    return plan.measure(without_start(plan.numbers | own_numbers), own_carry, word)


def code_difference(block: Block, batch: Batch, now: Evidence, *, was_traced_alike: bool) -> str | None:
    """How the code behind a saved block differs from this batch's, if it does.

    Args:
        block: The saved runs.
        batch: The same runs in this call.
        now: That batch's evidence.
        was_traced_alike: Whether the block was saved under these versions, so that programs can be compared.
    """
    then = block.evidence
    for name, program in now.programs.items():
        if was_traced_alike and then.programs.get(name) != program:
            return f"the code of {name}, or a value that it reads, has changed"
    # Otherwise we can only compare what the code does.
    has_callback = identity.CALLBACK in now.programs
    is_known_alike = was_traced_alike and not has_callback
    if not is_known_alike and then.trial is not None and not _starts_alike(then.trial, now.trial, batch):
        return "its first steps differ, so the objective or the method has changed"
    saved_types = {name: (array.shape[1:], array.dtype) for name, array in block.snapshot.carry.items()}
    if saved_types != {name: (like.shape, like.dtype) for name, like in batch.plan.program.init.shapes.items()}:
        return "the method or a record keeps another state"
    if not is_known_alike and then.spot_values is not None:
        slack = 0.0 if has_callback else _rounding_of_the_objective(batch)
        if not _agree(then.spot_values, spot_values(batch, block.snapshot), batch.plan.request.dtype, slack):
            return "the objective has other values where the runs stand"
    return None


def _rounding_of_the_objective(batch: Batch) -> float:
    """Near a minimum of 0, a value may be all rounding. The value at the start shows the size of its terms."""
    _, first_carry = batch.first_lanes(1)
    size = np.nan_to_num(abs(float(_measure(batch, first_carry, 0))), posinf=0)
    return _tolerance(batch.plan.request.dtype) * size


def _starts_alike(then: np.ndarray, now: Any, batch: Batch) -> bool:
    """A method that takes second differences amplifies rounding, so the trial is allowed what small nudges do to it."""
    dtype = batch.plan.request.dtype
    if _agree(then, now, dtype):
        return True
    share = float(np.finfo(dtype).eps) ** _NUDGE_POWER
    nudge = functools.partial(_nudged, np.random.default_rng(0), share, _largest_finite(now))
    changes = np.array([batch.trial(_TRIAL_TICKS, nudge) - now for _ in range(_NUDGES)])
    return _agree(then, now, dtype, slack=_NUDGE_MARGIN * _largest_finite(changes))


def _nudged(rng: np.random.Generator, share: float, size: float, numbers: Arrays) -> Arrays:
    """Each float is changed at random by about this share of itself. A start, often zero, moves by that of `size`."""
    nudged, starts = dict(numbers), numbers.keys() - without_start(numbers).keys()
    for path, number in numbers.items():
        if jax.dtypes.issubdtype(number.dtype, np.floating):
            shares = share * rng.uniform(-1, 1, number.shape)
            changed = number + shares * size if path in starts else np.asarray(number) * (1 + shares)
            nudged[path] = np.asarray(changed, number.dtype)
    return nudged


def _agree(then: np.ndarray, now: Any, dtype: np.dtype, slack: float = 0.0) -> bool:
    """To well above the rounding that another device or version brings."""
    if now is None or then.shape != now.shape:
        return False
    tolerance = _tolerance(dtype)
    return np.allclose(then, now, rtol=tolerance, atol=tolerance * _largest_finite(now) + slack, equal_nan=True)


def _tolerance(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) ** _TOLERANCE_POWER


def _largest_finite(array: np.ndarray) -> float:
    return np.abs(array[np.isfinite(array)]).max(initial=0)
