"""Joining results that hold different runs of one simulation."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xarray as xr

from jaxsim.engine.identity import TRACING_VERSIONS
from jaxsim.selection import selectable_by_method

_SETTINGS = ("format_version", "method", "objective", "theta0", "record", "steps", "budget", "seed", "dtype", "layout")
"""The attributes that must be equal."""
_PROVENANCE = ("backend", *TRACING_VERSIONS, "jaxlib_version", "numpy_version")
"""Those that may differ. The merged result lists each value that they have."""


def merge(results: Iterable[xr.Dataset | str | os.PathLike[str]]) -> xr.Dataset:
    """Join results that differ only in their `runs`, such as those of a Slurm job array.

    Args:
        results: Results of `simulate`, or the paths of their netCDF files, in any order.

    Returns:
        One result with all the runs in order. It is what one call with those runs gives, to rounding.

    Raises:
        ValueError: If a run is there twice, or the settings or the functions differ.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> method = js.SPSA2(0.1, 0.1, js.Uniform())
        >>> first = js.simulate(method, jnp.square, 1.0, runs=range(0, 2), steps=5)
        >>> second = js.simulate(method, jnp.square, 1.0, runs=range(2, 4), steps=5)
        >>> js.merge([second, first])["run"].values.tolist()
        [0, 1, 2, 3]
    """
    if isinstance(results, xr.Dataset | str | os.PathLike):
        raise TypeError("merge takes a list of results, or of their files.")
    parts = list(map(_loaded, results))
    if not parts or not all("run" in part.dims and "seed" in part.attrs for part in parts):
        raise ValueError("merge needs one or more results of simulate, each with its `run` axis and its attributes.")
    for part in parts[1:]:
        if difference := _settings_difference(parts[0], part) or _code_difference(parts[0], part):
            raise ValueError(f"These results are of different simulations: {difference}.")
    _refuse_repeated_runs(parts)
    whole = xr.concat(parts, "run", data_vars="minimal", coords="minimal", compat="override", join="exact")
    if not whole.indexes["run"].is_monotonic_increasing:
        whole = whole.sortby("run")
    whole.attrs = parts[0].attrs | {"runs": whole.sizes["run"]}
    if "diverged" in whole:
        whole.attrs["diverged_runs"] = int(whole["diverged"].sum())
    for name in whole.attrs.keys() & _PROVENANCE:
        entries = {entry for part in parts for entry in part.attrs[name].split(", ")}
        whole.attrs[name] = ", ".join(sorted(entries))
    return selectable_by_method(whole)


def _loaded(result: xr.Dataset | str | os.PathLike[str]) -> xr.Dataset:
    return result if isinstance(result, xr.Dataset) else xr.load_dataset(Path(result).expanduser())


def _refuse_repeated_runs(parts: list[xr.Dataset]) -> None:
    runs, counts = np.unique(np.concatenate([part["run"].values for part in parts]), return_counts=True)
    repeated = runs[counts > 1]
    if repeated.size:
        raise ValueError(
            f"{repeated.size:,} runs would be counted twice, the first being run {repeated[0]}. "
            "Give each call its own runs=range(a, b)."
        )


def _settings_difference(first: xr.Dataset, other: xr.Dataset) -> str | None:
    for name in _SETTINGS:
        in_first, in_other = first.attrs.get(name, "absent"), other.attrs.get(name, "absent")
        if in_first != in_other:
            return f"{name} is {in_first} in one and {in_other} in another"
    if unshared := first.variables.keys() ^ other.variables.keys():
        return f"only one has {unshared.pop()!r}"
    for key, variable in first.variables.items():
        if "run" not in variable.dims and not variable.equals(other.variables[key]):
            return f"they differ along {key!r}"
    if first.attrs.get("settings_fingerprint") != other.attrs.get("settings_fingerprint"):
        return "a number or an array among their settings differs"
    return None


def _code_difference(first: xr.Dataset, other: xr.Dataset) -> str | None:
    if first.attrs.get("code_fingerprint") == other.attrs.get("code_fingerprint"):
        return None
    for version in TRACING_VERSIONS:
        if first.attrs.get(version) != other.attrs.get(version):
            return (
                f"their {version} differs, so their functions cannot be shown to be the same. If you know that "
                "they are, delete attrs['code_fingerprint'] from each"
            )
    return "the code of a function, or a number or an array that it reads, differs"
