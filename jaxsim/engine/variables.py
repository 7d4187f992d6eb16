"""The variables of a result: each batch's share of them, and the shares joined along the sweep."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.budget import endless_error
from jaxsim.engine.outputs import Output, Outputs, StepAxes, StepAxis
from jaxsim.engine.request import Request
from jaxsim.methods.base import COUNTS
from jaxsim.parts.base import PyTree
from jaxsim.parts.names import from_arrays
from jaxsim.run.records import Record
from jaxsim.run.run import all_counts, finished, spent
from jaxsim.tracing.user_code import new_reading


class Share(NamedTuple):
    """One batch's share of a variable."""

    values: np.ndarray
    """With the lane as the first axis."""
    dims: tuple[str, ...] = ()
    """The names of the other axes."""

    def with_axes(self, count: int) -> np.ndarray:
        """The values, with axes of length 1 added at the end until so many follow the lane."""
        return self.values.reshape(self.values.shape + (1,) * (count - len(self.dims)))


def shares_of(batch: Batch, outputs: Outputs, step_axes: StepAxes) -> dict[str, Share]:
    """By variable, what a finished batch holds."""
    plan, request, snapshot = batch.plan, batch.plan.request, batch.snapshot()
    carry = from_arrays(plan.program.carry, snapshot.carry)
    diverged, taken = np.asarray(carry.diverged), np.asarray(carry.taken, np.int64)
    if carry.next_due is not None and np.any(~diverged & (carry.next_due <= request.length)):
        raise endless_error(type(plan.setup.method).__name__)
    counts = all_counts(plan.program.outline, carry.counts, taken)
    shares = {
        "theta": Share(_infinite_where(diverged, carry.state.x), ("coord",)),
        "diverged": Share(diverged),
        "diverged_at": Share(np.where(diverged, taken, np.inf)),
    }
    for name in (*COUNTS, *counts):  # The counts that every method has come first.
        shares[name] = Share(counts[name])

    ended_at = spent(counts) if request.on_budget else taken
    recorded = {}
    for name, record in plan.setup.record.items():
        is_lost = diverged & (not record.outlives_divergence)
        if record.is_sampled:
            samples = _at_every_stop(snapshot, name, plan.stops[name])
            is_too_late = step_axes[name].labels >= ended_at[is_lost, None]
            samples[is_lost] = _infinite_where(is_too_late, samples[is_lost])
            recorded[name] = samples
        else:
            assert isinstance(record, Record)
            recorded[name] = _infinite_where(is_lost, _finished(record, carry.totals[name], request, ended_at))
    for name, output in outputs.items():
        shares[name] = _share_of_record(output, recorded[output.record], step_axes.get(output.record))
    return shares


def _at_every_stop(snapshot: Snapshot, name: str, stops: np.ndarray) -> np.ndarray:
    """Under a budget several stops may fall on one tick, which is sampled once."""
    samples, ticks = snapshot.traces[name], snapshot.ticks[name]
    return samples if len(ticks) == len(stops) else samples[:, ticks.searchsorted(stops)]


def _finished(record: Record, totals: PyTree, request: Request, ended_at: np.ndarray) -> np.ndarray:
    """What a record makes of each lane's total."""
    finish = functools.partial(finished, record)
    with new_reading():
        if request.on_budget:
            return np.asarray(jax.vmap(finish)(totals, ended_at))
        return np.asarray(jax.vmap(finish, in_axes=(0, None))(totals, request.length))


def _share_of_record(output: Output, values: np.ndarray, step_axis: StepAxis | None) -> Share:
    if output.columns is not None:
        values = values[..., output.columns].reshape(*values.shape[:-1], *output.shape)
    return Share(values, output.dims if step_axis is None else (step_axis.name, *output.dims))


def _infinite_where(mask: np.ndarray, array: np.ndarray) -> np.ndarray:
    """+inf where a mask over the first axes is set. xarray's means and medians skip NaN, but not that."""
    if array.dtype.kind == "f" and not mask.any():
        return np.require(array, requirements="W")
    mask = np.expand_dims(mask, tuple(range(mask.ndim, array.ndim)))
    return np.where(mask, np.inf, array)


def joined(request: Request, shares: dict[Batch, Share]) -> xr.Variable:
    """One variable, with the axes (sweep axes…, run, its own axes…), from the batches that have a share of it."""
    own_dims = _common_dims(list(shares.values()))
    dims = [*(axis.name for axis in request.axes), "run", *own_dims]
    arrays = {batch: share.with_axes(len(own_dims)) for batch, share in shares.items()}
    lanes_shape = (*request.grid, len(request.runs))

    first = next(iter(arrays.values()))
    holds_every_lane = len(first) == math.prod(lanes_shape)
    if holds_every_lane:  # Then nothing need be copied.
        return xr.Variable(dims, first.reshape(*lanes_shape, *first.shape[1:]))

    whole = _blank(lanes_shape, list(arrays.values()))
    for batch, array in arrays.items():
        own_shape = array.shape[1:]
        whole[_place(batch, own_shape)] = array.reshape(*batch.plan.group.shape, len(batch.runs), *own_shape)
    return xr.Variable(dims, whole)


def _common_dims(shares: list[Share]) -> tuple[str, ...]:
    """Those of the share with most axes. A value that is like θ at only some points does not lie along `coord`."""
    most = max(len(share.dims) for share in shares)
    candidates = [share.dims for share in shares if len(share.dims) == most]
    without_coord = [dims for dims in candidates if "coord" not in dims]
    return (without_coord or candidates)[0]


def _blank(lanes_shape: tuple[int, ...], arrays: list[np.ndarray]) -> np.ndarray:
    """Room for the largest of these arrays in every lane. Padding reads NaN, and a count that a method lacks 0."""
    own_shape = np.max([array.shape for array in arrays], axis=0)[1:]
    dtype = np.result_type(*{array.dtype for array in arrays})
    return np.full((*lanes_shape, *own_shape), np.nan if dtype.kind == "f" else 0, dtype)


def _place(batch: Batch, own_shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index of a batch's values within the whole variable."""
    first_run = batch.runs.start - batch.plan.request.runs.start
    runs = slice(first_run, first_run + len(batch.runs))
    unpadded = [slice(length) for length in own_shape]
    return *batch.plan.group.mesh, runs, *unpadded
