"""From what users pass to a DataArray whose last axis is `run`, and from numbers back to a labelled Estimate."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxsim.selection import with_labels
from jaxsim.stats.estimate import Estimate

_COMPONENT_AXIS = re.compile(r"coord|.+_dim\d+")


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
    runs = _as_data_array(samples, second_axis)
    if "run" not in runs.dims:
        raise ValueError(
            f"An interval is across the axis 'run', but these samples have the axes {runs.dims}. "
            "If one of those holds independent runs, rename it to 'run'."
        )
    if runs.sizes["run"] < 2:
        raise ValueError(f"An interval needs at least 2 runs, not {runs.sizes['run']}.")
    runs = runs.transpose(..., "run")
    return runs.copy(deep=False, data=floats(runs.values))


def _as_data_array(samples: Any, second_axis: str | None) -> xr.DataArray:
    if isinstance(samples, xr.DataArray):
        return samples
    if isinstance(samples, xr.Dataset):
        raise TypeError(f"Pick one variable of the result, as in result[{next(iter(samples), 'theta')!r}].")
    is_frame_of_runs = isinstance(samples, pd.DataFrame) and "run" in (samples.index.name, samples.columns.name)
    if isinstance(samples, xr.Variable) or is_frame_of_runs:
        return xr.DataArray(samples)
    if isinstance(samples, list | tuple) and any("run" in getattr(item, "dims", ()) for item in samples):
        raise ValueError("This list would be taken for the runs, but its items have their own. Join it with xr.concat.")
    return _with_runs_first(floats(samples), second_axis)


def _with_runs_first(array: np.ndarray, second_axis: str | None) -> xr.DataArray:
    dims = ["run"] if second_axis is None else ["run", second_axis]
    if array.ndim == 0:
        raise ValueError("An interval needs at least 2 runs, not one number.")
    if array.ndim > len(dims):
        raise ValueError(
            f"An array of shape {array.shape} does not say which axis holds the runs. "
            "Pass a DataArray with an axis 'run', such as result['loss'] without .values."
        )
    return xr.DataArray(array, dims=dims[: array.ndim])


def component_axes(samples: xr.DataArray) -> list[Any]:
    """The axes within one run's value: `coord`, and those of a record that returns an array."""
    return [dim for dim in samples.dims if _COMPONENT_AXIS.fullmatch(str(dim))]


def labelled(estimate: Estimate, runs: xr.DataArray, statistic: str, level: float) -> Estimate:
    """An estimate of plain arrays, given the axes of the samples other than `run`, and a heading for its table."""
    if runs.ndim == 1:
        return Estimate._make(float(number) for number in estimate)
    subject = f"{statistic} of {runs.name}" if runs.name else statistic
    attrs = {"heading": f"{subject} [{100 * level:g}%]"}
    coords = {name: coord.variable for name, coord in runs.coords.items() if "run" not in coord.dims}
    return Estimate._make(with_labels(array, coords, runs.dims[:-1], runs.name, attrs) for array in estimate)
