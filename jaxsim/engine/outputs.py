"""The variables of a result, and whether they can be named and held. This is settled before any work."""

import collections
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxsim.backends.base import size_in_bytes
from jaxsim.engine.axes import storable
from jaxsim.engine.plan import Plan
from jaxsim.engine.request import Request
from jaxsim.host import free_memory
from jaxsim.parts.layout import Layout
from jaxsim.parts.names import named_leaves
from jaxsim.run.records import Record
from jaxsim.run.setup import View, reading
from jaxsim.tracing.user_code import new_reading

_USABLE_SHARE = 0.8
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


Outputs = dict[str, Output]


def outputs_of(plan: Plan) -> Outputs:
    """By name, the variables that come from a plan's records."""
    outputs = Outputs()
    for name in plan.setup.record:
        view, shape = _view_and_shape(plan, name)
        is_flat_view = shape == (view.layout.size,)
        entries = view.layout.unravel(np.arange(view.layout.size)) if is_flat_view else None
        if is_flat_view and view.is_like_theta:
            outputs[name] = Output(name, shape, ("coord",))
        elif isinstance(entries, dict) or hasattr(entries, "_fields"):
            first = 0
            for key, places in named_leaves(entries).items():
                full_name, columns = f"{name}.{storable(key)}", slice(first, first + places.size)
                _require_new(full_name, outputs)
                outputs[full_name] = Output(name, places.shape, _dims(full_name, places.shape), columns)
                first = columns.stop
        else:
            _require_new(name, outputs)
            outputs[name] = Output(name, shape, _dims(name, shape))
    return outputs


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
    return View(layout := Layout.of(result), is_like_theta=False), (layout.size,)


def _dims(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{name}_dim{i}" for i in range(len(shape)))


def _require_new(name: str, names: Outputs) -> None:
    if name in names:
        raise ValueError(f"The result would have two things named {name!r}. Rename the record.")


def step_axes(request: Request) -> dict[str, tuple[str, np.ndarray]]:
    """By sampled record, the name and the labels of its axis. Records with the same steps share `step`."""
    sampled = {name: record for name, record in request.setup.record.items() if record.is_sampled}
    stops = {name: record.stops(request.length) for name, record in sampled.items()}
    are_alike = all(np.array_equal(each, next(iter(stops.values()))) for each in stops.values())
    return {name: ("step" if are_alike else f"{name}_step", each) for name, each in stops.items()}


def check_names(plans: list[Plan], outputs: list[Outputs]) -> None:
    """Refuse a result in which two things would have one name. `outputs` are those of each plan."""
    request = plans[0].request
    own_dims = {dim for each in outputs for output in each.values() for dim in output.dims} - {"coord"}
    names = [
        *{name for each in outputs for name in each},
        *{name for plan in plans for name in plan.program.outline.count_names},
        *{dim for dim, _ in step_axes(request).values()},
        *own_dims,
        *(name for axis in request.axes for name in axis.coordinates),
        *("theta", "diverged", "diverged_at", "run", "coord"),
    ]
    if len({plan.program.outline.layout for plan in plans}) > 1:
        names.append("layout")
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"The result would have two things named {name!r}. Rename the record.")


def check_memory(plans: list[Plan]) -> None:
    request, needs = plans[0].request, collections.Counter[str]()
    lanes = len(request.runs) * math.prod(request.grid)
    for plan in plans:
        own_lanes = plan.group.size * len(request.runs)
        lane_bytes = size_in_bytes(plan.program.init.shapes) + _LANE_BYTES
        needs["the state of the runs"] += _COPIES_OF_THE_CARRY * own_lanes * lane_bytes
        for name, sample in plan.program.samples.items():
            sample_bytes = own_lanes * size_in_bytes(sample.shapes) + _STOP_BYTES
            needs[f"the trace {name!r}"] += plan.setup.record[name].most_samples * sample_bytes
    if len(plans) > 1 or request.on_budget:  # The result is then a copy, padded to the largest point.
        for name in plans[0].program.samples:
            widest = max(size_in_bytes(plan.program.samples[name].shapes) for plan in plans)
            needs[f"the trace {name!r}"] += request.setup.record[name].most_samples * lanes * widest
        needs["the state of the runs"] += lanes * max(size_in_bytes(plan.program.carry.state.x) for plan in plans)
    if needs.total() > _NEGLIGIBLE_BYTES and needs.total() > _USABLE_SHARE * (free := free_memory()):
        raise MemoryError(
            f"This needs {needs.total() / 1e9:,.1f} GB, most of it for {needs.most_common(1)[0][0]}, and "
            f"{free / 1e9:,.1f} GB is free. Use fewer runs or sweep points, trace fewer steps or a scalar fn, or keep "
            "a Mean."
        )
