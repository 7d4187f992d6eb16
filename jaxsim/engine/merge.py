"""Joining results that hold different runs of one simulation."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xarray as xr

from jaxsim.engine.identity import TRACING_VERSIONS

_SETTINGS = ("format_version", "method", "objective", "theta0", "record", "steps", "budget", "seed", "dtype", "layout")
_PROVENANCE = ("backend", *TRACING_VERSIONS, "jaxlib_version", "numpy_version")


def merge(results: Iterable[xr.Dataset | str | os.PathLike[str]]) -> xr.Dataset:
    """Join results that differ only in their `runs`, such as those of a Slurm job array.

    Args:
        results: Results of `simulate`, or the paths of their netCDF files, in any order.

    Returns:
        One result with all the runs in order. It is what one call with those runs gives, to rounding.

    Raises:
        ValueError: If a run is there twice, or the settings differ.

    >>> method = js.SPSA2(0.1, 0.1, js.Uniform())
    >>> parts = [js.simulate(method, jnp.square, 1.0, runs=range(a, a + 2), steps=5) for a in (2, 0)]
    >>> js.merge(parts)["run"].values.tolist()
    [0, 1, 2, 3]
    """
    if isinstance(results, xr.Dataset | str | os.PathLike):
        raise TypeError("merge takes a list of results, or of their files.")
    parts = [part if isinstance(part, xr.Dataset) else xr.load_dataset(Path(part).expanduser()) for part in results]
    if not parts or not all("run" in part.dims and "seed" in part.attrs for part in parts):
        raise ValueError("merge needs one or more results of simulate, each with its `run` axis and its attributes.")
    for part in parts[1:]:
        if difference := _difference(parts[0], part):
            raise ValueError(f"These results are of different simulations: {difference}.")
    runs, counts = np.unique(np.concatenate([part["run"].values for part in parts]), return_counts=True)
    if (repeated := runs[counts > 1]).size:
        raise ValueError(
            f"{repeated.size:,} runs would be counted twice, the first being run {repeated[0]}. "
            "Give each call its own runs=range(a, b)."
        )
    whole = xr.concat(parts, "run", data_vars="minimal", coords="minimal", compat="override", join="exact")
    whole = whole if whole.indexes["run"].is_monotonic_increasing else whole.sortby("run")
    whole.attrs = parts[0].attrs | {"runs": len(runs)}
    if "diverged" in whole:
        whole.attrs["diverged_runs"] = int(whole["diverged"].sum())
    for name in set(_PROVENANCE) & whole.attrs.keys():
        whole.attrs[name] = ", ".join(sorted({word for part in parts for word in part.attrs[name].split(", ")}))
    return whole


def _difference(first: xr.Dataset, other: xr.Dataset) -> str | None:
    for name in _SETTINGS:
        if first.attrs.get(name) != other.attrs.get(name):
            return (
                f"{name} is {first.attrs.get(name, 'absent')} in one and {other.attrs.get(name, 'absent')} in another"
            )
    if odd := first.variables.keys() ^ other.variables.keys():
        return f"only one has {odd.pop()!r}"
    for key, variable in first.variables.items():
        if "run" not in variable.dims and not variable.equals(other.variables[key]):
            return f"they differ along {key!r}"
    if first.attrs.get("settings_fingerprint") != other.attrs.get("settings_fingerprint"):
        return "a number or an array among their settings differs"
    if first.attrs.get("code_fingerprint") == other.attrs.get("code_fingerprint"):
        return None
    versions = [name for name in TRACING_VERSIONS if first.attrs.get(name) != other.attrs.get(name)]
    if versions:
        return (
            f"their {versions[0]} differs, so their functions cannot be shown to be the same. If you know that "
            "they are, delete attrs['code_fingerprint'] from each"
        )
    return "the code of a function, or a number or an array that it reads, differs"
