"""From the lanes' final state to a labelled Dataset, and back to pytrees."""

import inspect
import warnings
from typing import Any

import jax
import numpy as np
import xarray as xr

import jaxsim
from jaxsim.engine.batch import Snapshot
from jaxsim.engine.model import NEVER, Model
from jaxsim.engine.setup import Request
from jaxsim.methods.base import COUNTS
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.layout import read_layout, spell_layout

FORMAT_VERSION = 1


class RunWarning(UserWarning):
    """Some runs diverged, or met a condition that the method reports."""


def provenance() -> dict[str, Any]:
    versions = {"jax_version": jax.__version__, "jaxlib_version": jax.lib.__version__, "numpy_version": np.__version__}
    return {"format_version": FORMAT_VERSION, "jaxsim_version": jaxsim.__version__, **versions}


def build(model: Model, snapshot: Snapshot) -> xr.Dataset:
    request, carry = model.request, model.unpack(snapshot.carry)
    lane_dims = [*(axis.name for axis in request.axes), "run"]
    diverged = np.asarray(carry.diverged_at != NEVER)
    diverged_at = np.where(diverged, carry.diverged_at, np.inf)
    coords = _sweep_coords(request) | {"run": np.arange(request.runs), "coord": np.arange(model.layout.size)}

    def variable(array: Any, *dims: str, name: str = "") -> tuple[list[str], np.ndarray]:
        extra = [f"{name}_dim{i}" for i in range(array.ndim - 1 - len(dims))]
        if name in model.per_coordinate and array.shape[1 + len(dims) :] == (model.layout.size,):
            extra = ["coord"]
        return [*lane_dims, *dims, *extra], array.reshape(*request.shape, *array.shape[1:])

    data = {
        "theta": variable(_blanked(carry.state.x, diverged), "coord"),
        "diverged": variable(diverged),
        "diverged_at": variable(diverged_at),
    }
    taken = np.minimum(diverged_at, request.steps).astype(np.int64)
    for name in dict.fromkeys([*COUNTS, *carry.counts]):
        data[name] = variable(carry.counts[name] + model.rates.get(name, 0) * taken)
    for name, record in model.records.items():
        value = np.asarray(jax.vmap(record.finish, (0, None))(carry.totals[name], request.steps))
        data[name] = variable(value if record.outlives_divergence else _blanked(value, diverged), name=name)
    stops = {name: trace.stops(request.steps) for name, trace in model.traces.items()}
    alike = len({at.tobytes() for at in stops.values()}) == 1
    for name, samples in snapshot.traces.items():
        dim = "step" if alike else f"{name}_step"
        samples[diverged] = _blanked(samples[diverged], stops[name] >= diverged_at[diverged, None])
        data[name], coords[dim] = variable(samples, dim, name=name), stops[name]
    return xr.Dataset(data, coords, _attributes(model) | {"diverged_runs": int(diverged.sum())})


def _blanked(array: Any, mask: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and not mask.any():
        return np.require(array, requirements="W")
    return np.where(mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim)), np.nan, array)


def _sweep_coords(request: Request) -> dict[str, Any]:
    """A number labels its axis. Arrays are numbered, and kept whole as `<path>.values`."""
    coords: dict[str, Any] = {}
    for axis in request.axes:
        coords[axis.name] = np.arange(len(axis))
        for path, values in axis.values.items():
            if values.size == len(axis):
                coords[path] = (axis.name, values.ravel())
            else:
                coords[f"{path}.values"] = ([axis.name, *(f"{path}.dim{i}" for i in range(values.ndim - 1))], values)
    return coords


def _attributes(model: Model) -> dict[str, Any]:
    request, setup = model.request, model.request.setup
    return {
        "method": describe(setup.method),
        "objective": describe(setup.objective),
        "theta0": "PerRun" if request.per_run else describe(setup.theta0),
        "record": describe(setup.record),
        "runs": request.runs,
        "steps": request.steps,
        "seed": request.seed,
        "dtype": request.dtype.name,
        "layout": spell_layout(model.layout),
        **provenance(),
    }


def announce(result: xr.Dataset, notices: dict[str, str]) -> None:
    total, messages = result["diverged"].size, []
    if count := result.attrs["diverged_runs"]:
        messages.append(
            f"{count:,} of {total:,} runs diverged, the first at step {result['diverged_at'].values.min():,.0f}. Their "
            "values are NaN, which xarray skips unless you pass skipna=False; see result['diverged']. A smaller step "
            "size or a state-dependent gain may help."
        )
    for name, meaning in notices.items():
        if name in result and (count := np.count_nonzero(result[name])):
            messages.append(f"In {count:,} of {total:,} runs {meaning} See result[{name!r}].")
    for message in messages:
        # With no registry the warning is shown for every call, not just the first from each line.
        caller = inspect.stack(context=0)[2]
        warnings.warn_explicit(message, RunWarning, caller.filename, caller.lineno)


def unravel(result: xr.Dataset, name: str = "theta", *, like: PyTree = None) -> PyTree:
    """A variable that lies along `coord`, as a pytree like the start. Each leaf keeps the other axes in front.

    >>> start = {"w": jnp.ones((2, 3)), "b": 0.0}
    >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), lambda p: p["b"] ** 2, start, runs=5, steps=1)
    >>> js.unravel(result)["w"].shape
    (5, 2, 3)
    """
    layout = read_layout(result.attrs["layout"], like)
    if result[name].sizes.get("coord") != layout.size:
        raise ValueError(
            f"{name!r} must have a `coord` axis of {layout.size}, but its axes are {dict(result[name].sizes)}."
        )
    return layout.unravel(result[name].transpose(..., "coord").values)
