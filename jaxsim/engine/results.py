"""From the lanes' final state to a labelled Dataset, and back to pytrees."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from jaxsim.engine import identity
from jaxsim.engine.axes import is_numeric
from jaxsim.engine.batch import Batch
from jaxsim.engine.outputs import Outputs, step_axes
from jaxsim.engine.plan import Plan
from jaxsim.engine.variables import joined, shares_of
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.layout import read_layout, spell_layout
from jaxsim.run.records import Mean
from jaxsim.selection import selectable_by_method

FORMAT_VERSION = 2


class RunWarning(UserWarning):
    """Some runs diverged, or met a condition that the method reports. The message names the variable that says which.

    Example:
        >>> import warnings
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = js.simulate(js.GradientDescent(1e200), jnp.square, 1.0, runs=2, steps=5)
        >>> caught[0].category is js.RunWarning, result["diverged"].values.tolist()
        (True, [True, True])
    """


def provenance() -> dict[str, Any]:
    """The versions that a saved result notes."""
    return {"format_version": FORMAT_VERSION, **identity.versions()}


def build(plans: list[Plan], outputs: dict[Plan, Outputs], batches: list[Batch]) -> xr.Dataset:
    """The result of some finished batches."""
    request = plans[0].request
    sampled_along = step_axes(request)
    shares = {batch: shares_of(batch, outputs[batch.plan], sampled_along) for batch in batches}
    data = {}
    for name in dict.fromkeys(name for own in shares.values() for name in own):
        # Each share is let go once it is copied.
        data[name] = joined(request, {batch: own.pop(name) for batch, own in shares.items() if name in own})

    coords = {name: coord for axis in request.axes for name, coord in axis.coordinates.items()}
    coords["run"] = np.arange(request.runs.start, request.runs.stop)
    coords["coord"] = np.arange(data["theta"].sizes["coord"])
    for axis in sampled_along.values():
        coords[axis.name] = (axis.name, axis.labels, {"long_name": "evaluations"} if request.on_budget else {})

    attrs = _attributes(plans)
    attrs["diverged_runs"] = int(data["diverged"].values.sum())
    attrs["backend"] = ", ".join(sorted({batch.backend.name for batch in batches}))
    layouts = [spell_layout(plan.program.outline.layout) for plan in plans]
    if len(set(layouts)) == 1:
        attrs["layout"] = layouts[0]
    else:
        coords["layout"] = _along_the_sweep(plans, layouts)
    return selectable_by_method(xr.Dataset(data, coords, attrs))


def _along_the_sweep(plans: list[Plan], texts: list[str]) -> xr.Variable:
    """Each plan's text at each of its points."""
    request = plans[0].request
    by_point = np.empty(request.grid, np.array(texts).dtype)
    for plan, text in zip(plans, texts, strict=True):
        by_point[plan.group.mesh] = text
    return xr.Variable([axis.name for axis in request.axes], by_point)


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
    """Warn the caller of `simulate` about the runs that need a look."""
    for message in _messages(result, batches):
        caller = inspect.stack(context=0)[2]  # Past this function and `simulate`.
        # With no registry the warning is shown for every call, not just the first from each line.
        warnings.warn_explicit(message, RunWarning, caller.filename, caller.lineno)


def _messages(result: xr.Dataset, batches: list[Batch]) -> Iterator[str]:
    if count := result.attrs["diverged_runs"]:
        total, first = result["diverged"].size, result["diverged_at"].values.min()
        yield (
            f"{count:,} of {total:,} runs diverged, the first at step {first:,.0f}. Their values read +inf; see "
            "result['diverged']. A smaller step size or a state-dependent gain may help."
        )
    for name in sorted({name for batch in batches for name in _empty_means(batch)}):
        yield f"In some runs no step ends between the `after` and `until` of {name!r}, so it reads NaN."
    notices = {name: meaning for batch in batches for name, meaning in batch.plan.setup.method.notices.items()}
    for name, meaning in notices.items():
        if name in result and (count := np.count_nonzero(result[name])):
            yield f"In {count:,} of {result['diverged'].size:,} runs {meaning} See result[{name!r}]."


def _empty_means(batch: Batch) -> Iterator[str]:
    """Under a budget, a costly step can leap over a whole window."""
    if not batch.plan.request.on_budget:
        return
    means = [name for name, record in batch.plan.setup.record.items() if isinstance(record, Mean)]
    for name in means:
        for carry in batch.carries:
            has_no_terms = carry[f"totals.{name}.terms"] == 0
            if np.any(has_no_terms & ~carry["diverged"]):
                yield name


def unravel(result: xr.Dataset, name: str = "theta", *, like: PyTree = None) -> PyTree:
    """Give a variable of a result the structure of the start again.

    A result holds each point as one flat vector, along `coord`, even if the start was a matrix or a dict of arrays.

    Args:
        result: What `simulate` returned. If its starts differ in shape, first select points that have one shape.
        name: A variable that lies along `coord`.
        like: The start, if the result comes from a file and the start had node types of your own.

    Returns:
        A pytree like the start, of NumPy arrays. Each has the variable's other axes, such as `run`, in front.

    Raises:
        ValueError: If the variable does not lie along `coord`, or the starts differ in shape.

    Example:
        >>> import jaxsim as js
        >>> import numpy as np
        >>> start = {"w": np.ones((2, 3)), "b": 0.0}
        >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), lambda p: p["b"] ** 2, start, runs=5, steps=1)
        >>> result["theta"].shape, js.unravel(result)["w"].shape
        ((5, 7), (5, 2, 3))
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
