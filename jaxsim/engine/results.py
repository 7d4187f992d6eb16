"""From the lanes' final state to a labelled Dataset, and back to pytrees."""

import functools
import inspect
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from jaxsim.engine import identity
from jaxsim.engine.axes import is_numeric
from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.budget import endless_error
from jaxsim.engine.outputs import Outputs, step_axes
from jaxsim.engine.plan import Plan
from jaxsim.engine.request import Request
from jaxsim.methods.base import COUNTS
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.layout import read_layout, spell_layout
from jaxsim.parts.names import from_arrays
from jaxsim.run.records import Mean, Record
from jaxsim.run.run import all_counts, finished, spent
from jaxsim.tracing.user_code import new_reading

FORMAT_VERSION = 2
StepAxes = dict[str, tuple[str, np.ndarray]]


class RunWarning(UserWarning):
    """Some runs diverged, or met a condition that the method reports."""


class Piece(NamedTuple):
    """One batch's share of a variable."""

    values: np.ndarray
    """With the lane as the first axis."""
    dims: tuple[str, ...] = ()
    """The other axes."""


def provenance() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **identity.versions()}


def build(plans: list[Plan], outputs: dict[Plan, Outputs], batches: list[Batch]) -> xr.Dataset:
    request, axes = plans[0].request, step_axes(plans[0].request)
    pieces = {batch: _pieces(batch.plan, outputs[batch.plan], batch.snapshot(), axes) for batch in batches}
    names = dict.fromkeys(name for own in pieces.values() for name in own)
    data = {name: _joined(request, {b: own.pop(name) for b, own in pieces.items() if name in own}) for name in names}
    coords = {name: coord for axis in request.axes for name, coord in axis.coordinates.items()}
    coords["run"] = np.arange(request.runs.start, request.runs.stop)
    coords["coord"] = np.arange(data["theta"].sizes["coord"])
    for dim, stops in axes.values():
        coords[dim] = (dim, stops, {"long_name": "evaluations"} if request.on_budget else {})
    attrs = _attributes(plans) | {
        "diverged_runs": int(data["diverged"].values.sum()),
        "backend": ", ".join(sorted({batch.backend.name for batch in batches})),
    }
    layouts = [spell_layout(plan.program.outline.layout) for plan in plans]
    if len(set(layouts)) == 1:
        attrs["layout"] = layouts[0]
    else:
        by_point = np.empty(request.grid, np.array(layouts).dtype)
        for plan, layout in zip(plans, layouts, strict=True):
            by_point[plan.group.mesh] = layout
        coords["layout"] = ([axis.name for axis in request.axes], by_point)
    return xr.Dataset(data, coords, attrs)


def _pieces(plan: Plan, outputs: Outputs, snapshot: Snapshot, axes: StepAxes) -> dict[str, Piece]:
    request, carry = plan.request, from_arrays(plan.program.carry, snapshot.carry)
    diverged, taken = np.asarray(carry.diverged), np.asarray(carry.taken, np.int64)
    if carry.next_due is not None and np.any(~diverged & (carry.next_due <= request.length)):
        raise endless_error(type(plan.setup.method).__name__)
    counts = all_counts(plan.program.outline, carry.counts, taken)
    pieces = {
        "theta": Piece(_infinite_where(diverged, carry.state.x), ("coord",)),
        "diverged": Piece(diverged),
        "diverged_at": Piece(np.where(diverged, taken, np.inf)),
    }
    pieces |= {name: Piece(counts[name]) for name in dict.fromkeys([*COUNTS, *counts])}
    values = {}
    for name, record in plan.setup.record.items():
        is_lost = diverged & (not record.outlives_divergence)
        if record.is_sampled:
            ended_at = spent(counts) if request.on_budget else taken
            values[name] = _at_every_stop(snapshot, name, plan.stops[name])
            values[name][is_lost] = _infinite_where(axes[name][1] >= ended_at[is_lost, None], values[name][is_lost])
        else:
            assert isinstance(record, Record)
            clock = spent(counts) if request.on_budget else request.length
            with new_reading():
                finish = jax.vmap(functools.partial(finished, record), (0, 0 if request.on_budget else None))
                values[name] = _infinite_where(is_lost, np.asarray(finish(carry.totals[name], clock)))
    for name, output in outputs.items():
        array, step_dim = values[output.record], axes[output.record][:1] if output.record in axes else ()
        if output.columns is not None:
            array = array[..., output.columns].reshape(*array.shape[:-1], *output.shape)
        pieces[name] = Piece(array, step_dim + output.dims)
    return pieces


def _at_every_stop(snapshot: Snapshot, name: str, stops: np.ndarray) -> np.ndarray:
    samples, ticks = snapshot.traces[name], snapshot.ticks[name]
    return samples if len(ticks) == len(stops) else samples[:, ticks.searchsorted(stops)]


def _infinite_where(mask: np.ndarray, array: np.ndarray) -> np.ndarray:
    """No mean or median skips +inf, as xarray's skip NaN."""
    if array.dtype.kind == "f" and not mask.any():
        return np.require(array, requirements="W")
    return np.where(mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim)), np.inf, array)


def _joined(request: Request, pieces: dict[Batch, Piece]) -> xr.Variable:
    """The pieces, each in its place. A short one is padded with NaN, and a count that a method lacks is 0."""
    lane_shape = (*request.grid, len(request.runs))
    # A value that is like θ at only some points does not lie along `coord`.
    dims = max((piece.dims for piece in pieces.values()), key=lambda dims: (len(dims), "coord" not in dims))
    all_dims = [*(axis.name for axis in request.axes), "run", *dims]
    arrays = {b: p.values.reshape(p.values.shape + (1,) * (len(dims) - len(p.dims))) for b, p in pieces.items()}
    first = next(iter(arrays.values()))
    if len(first) == np.prod(lane_shape):
        return xr.Variable(all_dims, first.reshape(*lane_shape, *first.shape[1:]))
    shape = np.max([array.shape for array in arrays.values()], axis=0)[1:]
    dtype = np.result_type(*{array.dtype for array in arrays.values()})
    whole = np.full((*lane_shape, *shape), np.nan if dtype.kind == "f" else 0, dtype)
    for batch, array in arrays.items():
        group, start = batch.plan.group, batch.runs.start - request.runs.start
        place: Any = (*group.mesh, slice(start, start + len(batch.runs)), *map(slice, array.shape[1:]))
        whole[place] = array.reshape(*group.shape, len(batch.runs), *array.shape[1:])
    return xr.Variable(all_dims, whole)


def _attributes(plans: list[Plan]) -> dict[str, Any]:
    request = plans[0].request
    swept = {path: values for axis in request.axes for path, values in axis.values.items()}
    settings = {name: describe(value) for name, value in vars(request.setup).items()}
    for path, values in swept.items():
        if path in settings and not all(map(is_numeric, values)):
            settings[path] = describe(values)
    return {
        **settings,
        "runs": len(request.runs),
        request.length_name: request.length,
        "seed": request.seed,
        "dtype": request.dtype.name,
        **identity.fingerprints(plans),
        **provenance(),
    }


def announce(result: xr.Dataset, batches: list[Batch]) -> None:
    total, messages = result["diverged"].size, []
    if count := result.attrs["diverged_runs"]:
        messages.append(
            f"{count:,} of {total:,} runs diverged, the first at step {result['diverged_at'].values.min():,.0f}. Their "
            "values read +inf; see result['diverged']. A smaller step size or a state-dependent gain may help."
        )
    for name in sorted({name for batch in batches for name in _empty_means(batch)}):
        messages.append(f"In some runs no step ends between the `after` and `until` of {name!r}, so it reads NaN.")
    notices = {name: meaning for batch in batches for name, meaning in batch.plan.setup.method.notices.items()}
    for name, meaning in notices.items():
        if name in result and (count := np.count_nonzero(result[name])):
            messages.append(f"In {count:,} of {total:,} runs {meaning} See result[{name!r}].")
    for message in messages:
        # With no registry the warning is shown for every call, not just the first from each line.
        caller = inspect.stack(context=0)[2]
        warnings.warn_explicit(message, RunWarning, caller.filename, caller.lineno)


def _empty_means(batch: Batch) -> Iterator[str]:
    """Under a budget, a costly step can leap over a whole window."""
    means = [name for name, record in batch.plan.setup.record.items() if isinstance(record, Mean)]
    for name, carry in itertools.product(means if batch.plan.request.on_budget else [], batch.carries):
        if np.any((carry[f"totals.{name}.terms"] == 0) & ~carry["diverged"]):
            yield name


def unravel(result: xr.Dataset, name: str = "theta", *, like: PyTree = None) -> PyTree:
    """A variable that lies along `coord`, as a pytree like the start. Each leaf keeps the other axes in front.

    Args:
        result: What `simulate` returned. If its starts differ in shape, first select points that have one shape.
        name: The variable.
        like: The start, if the result comes from a file and the start had node types of your own.

    >>> start = {"w": jnp.ones((2, 3)), "b": 0.0}
    >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), lambda p: p["b"] ** 2, start, runs=5, steps=1)
    >>> js.unravel(result)["w"].shape
    (5, 2, 3)
    """
    is_padded = "layout" not in result.attrs
    layouts = np.unique(result["layout"]) if is_padded else [result.attrs["layout"]]
    if len(layouts) > 1:
        raise ValueError("The starts differ in shape along the sweep. Select one point first, with .sel or .isel.")
    layout, variable = read_layout(str(layouts[0]), like), result[name]
    if is_padded and "coord" in variable.dims:
        variable = variable.isel(coord=slice(layout.size))
    if variable.sizes.get("coord") != layout.size:
        raise ValueError(
            f"{name!r} must have a `coord` axis of {layout.size}, but its axes are {dict(variable.sizes)}."
        )
    return layout.unravel(variable.transpose(..., "coord").values)
