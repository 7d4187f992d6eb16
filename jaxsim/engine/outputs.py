"""The variables of a result, and whether they can be named and held. This is settled before any work."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxsim.backends.base import size_in_bytes
from jaxsim.engine.axes import storable
from jaxsim.engine.plan import Plan
from jaxsim.engine.request import FIXED_NAMES, Request
from jaxsim.host import free_memory
from jaxsim.parts.layout import Layout
from jaxsim.parts.names import named_leaves
from jaxsim.run.records import Record
from jaxsim.run.setup import View, reading
from jaxsim.tracing.user_code import new_reading

_USABLE_SHARE = 0.8
"""Of the free memory."""
_NEGLIGIBLE_BYTES = 2**20
"""A job this small is over sooner than the system can say how much memory is free."""
_COPIES_OF_THE_CARRY = 4
_LANE_BYTES = 32
"""What a lane takes in the result, beside its carry and its traces."""
_STOP_BYTES = 40
"""What a sampled step takes, whatever the lanes."""


class Output(NamedTuple):
    """One variable that comes from a record."""

    record: str
    shape: tuple[int, ...]
    """For one run, at one step."""
    dims: tuple[str, ...]
    columns: slice | None = None
    """Its place in the record's flat array, if it is one entry of a dict."""


class StepAxis(NamedTuple):
    """The axis along which a record is sampled."""

    name: str
    labels: np.ndarray
    """Steps or, under a budget, evaluations."""


Outputs = dict[str, Output]
"""By variable."""
StepAxes = dict[str, StepAxis]
"""By sampled record."""


def outputs_of(plan: Plan) -> Outputs:
    """The variables that come from a plan's records."""
    outputs = Outputs()
    for record in plan.setup.record:
        for name, output in _outputs_of_record(plan, record):
            if name in outputs:
                raise _name_clash(name)
            outputs[name] = output
    return outputs


def _outputs_of_record(plan: Plan, record: str) -> Iterator[tuple[str, Output]]:
    """A value like θ lies along `coord`. A dict or a named tuple gives a variable for each entry."""
    view, shape = _view_and_shape(plan, record)
    is_flattened = shape == (view.layout.size,)
    if is_flattened and view.is_like_theta:
        yield record, Output(record, shape, ("coord",))
        return
    entries = view.layout.unravel(np.arange(view.layout.size)) if is_flattened else None
    has_named_entries = isinstance(entries, dict) or hasattr(entries, "_fields")
    if not has_named_entries:
        yield record, Output(record, shape, _dims(record, shape))
        return
    first = 0
    for key, entry in named_leaves(entries).items():
        name, columns = f"{record}.{storable(key)}", slice(first, first + entry.size)
        yield name, Output(record, entry.shape, _dims(name, entry.shape), columns)
        first = columns.stop


def _view_and_shape(plan: Plan, name: str) -> tuple[View, tuple[int, ...]]:
    """How a record's flat array was laid out before, and its shape."""
    record, view = plan.setup.record[name], plan.program.outline.views[name]
    if not isinstance(record, Record):
        return view, plan.program.samples[name].shapes.shape
    total, length = plan.program.carry.totals[name], plan.request.length
    with new_reading(), reading(record):
        result = jax.eval_shape(lambda total: record.finish(total, length), total)
    if isinstance(result, jax.ShapeDtypeStruct):
        return view, result.shape
    layout = Layout.of(result)
    return View(layout, is_like_theta=False), (layout.size,)


def _dims(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{name}_dim{i}" for i in range(len(shape)))


def _name_clash(name: str) -> ValueError:
    return ValueError(f"The result would have two things named {name!r}. Rename the record.")


def step_axes(request: Request) -> StepAxes:
    """If all the sampled records have the same steps they share the axis `step`. Otherwise each has its own."""
    sampled = {name: record for name, record in request.setup.record.items() if record.is_sampled}
    stops = {name: record.stops(request.length) for name, record in sampled.items()}
    if all(itertools.starmap(np.array_equal, itertools.pairwise(stops.values()))):
        return {name: StepAxis("step", labels) for name, labels in stops.items()}
    return {name: StepAxis(f"{name}_step", labels) for name, labels in stops.items()}


def check_names(plans: list[Plan], outputs: list[Outputs]) -> None:
    """Refuse a result in which two things would have one name. `outputs` are those of each plan."""
    request = plans[0].request
    variables = {name for own in outputs for name in own}
    own_dims = {dim for own in outputs for output in own.values() for dim in output.dims} - {"coord"}
    counts = {name for plan in plans for name in plan.program.outline.count_names}
    step_dims = {axis.name for axis in step_axes(request).values()}
    sweep_coords = [name for axis in request.axes for name in axis.coordinates]
    names = [*variables, *counts, *step_dims, *own_dims, *sweep_coords, *FIXED_NAMES]
    if len({plan.program.outline.layout for plan in plans}) > 1:
        names.append("layout")
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise _name_clash(name)


def check_memory(plans: list[Plan]) -> None:
    """Raise MemoryError if the runs and their result would not fit."""
    needs = _needed_bytes(plans)
    if needs.total() <= _NEGLIGIBLE_BYTES:
        return
    free = free_memory()
    if needs.total() > _USABLE_SHARE * free:
        largest_need, _ = needs.most_common(1)[0]
        raise MemoryError(
            f"This needs {needs.total() / 1e9:,.1f} GB, most of it for {largest_need}, and {free / 1e9:,.1f} GB is "
            "free. Use fewer runs or sweep points, trace fewer steps or a scalar fn, or keep a Mean."
        )


def _needed_bytes(plans: list[Plan]) -> collections.Counter[str]:
    """By what they are needed for."""
    request, needs = plans[0].request, collections.Counter[str]()
    for plan in plans:
        own_lanes = plan.group.size * len(request.runs)
        lane_bytes = size_in_bytes(plan.program.init.shapes) + _LANE_BYTES
        needs["the state of the runs"] += _COPIES_OF_THE_CARRY * own_lanes * lane_bytes
        for name, sample in plan.program.samples.items():
            sample_bytes = own_lanes * size_in_bytes(sample.shapes) + _STOP_BYTES
            needs[f"the trace {name!r}"] += plan.setup.record[name].most_samples * sample_bytes
    if len(plans) > 1 or request.on_budget:  # The result is then a copy, padded to the largest point.
        lanes = len(request.runs) * math.prod(request.grid)
        for name in plans[0].program.samples:
            widest = max(size_in_bytes(plan.program.samples[name].shapes) for plan in plans)
            needs[f"the trace {name!r}"] += request.setup.record[name].most_samples * lanes * widest
        needs["the state of the runs"] += lanes * max(size_in_bytes(plan.program.carry.state.x) for plan in plans)
    return needs
