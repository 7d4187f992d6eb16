"""From what users pass to a DataArray whose last axis is `run`, and from numbers back to a labelled Estimate."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxsim.stats.estimate import Estimate, with_labels

_COMPONENT = re.compile(r"coord|.+_dim\d+")


def tail(level: float) -> float:
    """The chance that an interval misses on one given side."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, but it is {level!r}.")
    return (1 - level) / 2


def floats(numbers: Any) -> np.ndarray:
    """An array of floats, or a refusal where making one would lose something."""
    array = np.ma.asarray(numbers)
    if np.ma.is_masked(array):
        raise ValueError(
            f"{np.ma.count_masked(array):,} of these {array.size:,} numbers are masked, and no run is dropped "
            "unasked. Pass .compressed() to leave them out, or .filled(np.inf) to count them as diverged."
        )
    if np.iscomplexobj(array):
        raise TypeError("These numbers are complex. Pass their real part or their size.")
    return np.asarray(array, float)


def by_run(samples: Any, second_axis: str | None = None) -> xr.DataArray:
    """The samples as floats, with `run` last. A plain array may have a second axis only if it is given a name."""
    if isinstance(samples, xr.Dataset):
        raise TypeError(f"Pick one variable of the result, as in result[{next(iter(samples), 'theta')!r}].")
    if isinstance(samples, xr.Variable) or _is_frame_of_runs(samples):
        samples = xr.DataArray(samples)
    if not isinstance(samples, xr.DataArray):
        samples = _named(samples, second_axis)
    if "run" not in samples.dims:
        raise ValueError(
            f"An interval is across the axis 'run', but these samples have the axes {samples.dims}. "
            "If one of those holds independent runs, rename it to 'run'."
        )
    if samples.sizes["run"] < 2:
        raise ValueError(f"An interval needs at least 2 runs, not {samples.sizes['run']}.")
    samples = samples.transpose(..., "run")
    return samples.copy(deep=False, data=floats(samples.values))


def _is_frame_of_runs(samples: Any) -> bool:
    return isinstance(samples, pd.DataFrame) and "run" in (samples.index.name, samples.columns.name)


def _named(samples: Any, second_axis: str | None) -> xr.DataArray:
    if isinstance(samples, list | tuple) and any("run" in getattr(row, "dims", ()) for row in samples):
        raise ValueError("This list would be taken for the runs, but its items have their own. Join it with xr.concat.")
    array = floats(samples)
    dims = ["run"] if second_axis is None else ["run", second_axis]
    if not array.ndim:
        raise ValueError("An interval needs at least 2 runs, not one number.")
    if array.ndim > len(dims):
        raise ValueError(
            f"An array of shape {array.shape} does not say which axis holds the runs. "
            "Pass a DataArray with an axis 'run', such as result['loss'] without .values."
        )
    return xr.DataArray(array, dims=dims[: array.ndim])


def components(samples: xr.DataArray) -> list[Any]:
    """The axes within one run's value: `coord`, and those of a record that returns an array."""
    return [dim for dim in samples.dims if _COMPONENT.fullmatch(str(dim))]


def paired(first: Any, second: Any, between: Any, along: str | None) -> tuple[xr.DataArray, xr.DataArray]:
    """Two sets of samples with the same axes, run beside run: as given, or as two labels of one array."""
    if (second is None) == (between is None) or (along is not None and between is None):
        raise ValueError("Give two sets of samples, or one with two of its labels, as in between=('a', 'b').")
    first, second = (by_run(first), by_run(second)) if between is None else _two_labels(by_run(first), between, along)
    second = _in_order_of(first, second)
    if first.ndim == second.ndim == 1:
        return first, second
    differing = [name for name in first.coords if name in second.coords and not first[name].equals(second[name])]
    scalars = [name for name in differing if first[name].ndim == second[name].ndim == 0]
    first, second = xr.broadcast(first.drop_vars(scalars), second.drop_vars(scalars))
    return first.transpose(..., "run"), second.transpose(..., "run")


def _two_labels(samples: xr.DataArray, between: Any, along: str | None) -> tuple[xr.DataArray, xr.DataArray]:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise ValueError(f"between takes two labels, as in between=('a', 'b'), but it is {between!r}.")
    labels = {dim: samples[dim].values.tolist() for dim in samples.dims if dim != "run"}
    holders = [dim for dim in labels if along in (None, dim) and all(label in labels[dim] for label in between)]
    if not holders:
        which = "No axis" if along is None else f"No axis named {along!r}"
        raise ValueError(f"{which} has both {between[0]!r} and {between[1]!r}. The axes and labels are {labels}.")
    if len(holders) > 1:
        raise ValueError(f"The axes {holders} all have these labels. Name one, as in along={holders[0]!r}.")
    dim = holders[0]
    if any(labels[dim].count(label) > 1 for label in between):
        raise ValueError(f"{dim!r} repeats one of these labels. Pass the two sets of samples, picked with .isel.")
    first, second = (samples.isel({dim: labels[dim].index(label)}, drop=True) for label in between)
    return first, second


def _in_order_of(first: xr.DataArray, second: xr.DataArray) -> xr.DataArray:
    """The second samples, with each shared axis labelled and ordered as the first's."""
    for dim in (dim for dim in first.dims if dim in second.dims):
        if first.sizes[dim] != second.sizes[dim]:
            raise ValueError(f"Pairs need one length along {dim!r}, not {first.sizes[dim]} and {second.sizes[dim]}.")
        if dim not in first.indexes or dim not in second.indexes or first.indexes[dim].equals(second.indexes[dim]):
            continue
        shared = first.indexes[dim].isin(second.indexes[dim])
        if shared.all():
            second = second.sel({dim: first[dim].values})
        elif dim == "run" and not shared.any():  # Independent batches may be paired in any way.
            second = second.assign_coords(run=first["run"].values)
        else:
            raise ValueError(f"The two sets of samples have different labels along {dim!r}, so they do not pair up.")
    return second


def labelled(numbers: Any, samples: xr.DataArray, statistic: str, level: float) -> Estimate:
    """An Estimate of the arrays (value, low, high), with the axes of the samples other than `run`."""
    if samples.ndim == 1:
        return Estimate(*map(float, numbers))
    heading = f"{statistic}{f' of {samples.name}' if samples.name else ''} [{100 * level:g}%]"
    coords = {key: coord.variable for key, coord in samples.coords.items() if "run" not in coord.dims}
    attrs = {"heading": heading}
    return Estimate(*(with_labels(array, coords, samples.dims[:-1], samples.name, attrs) for array in numbers))
