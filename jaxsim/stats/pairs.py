"""Two sets of samples, lined up run beside run and label beside label."""

from typing import Any

import xarray as xr

from jaxsim.stats.samples import by_run

Pair = tuple[xr.DataArray, xr.DataArray]


def paired(first: Any, second: Any, between: Any, along: str | None) -> Pair:
    """Two sets of samples with the same axes: those given, or those at two labels of the first."""
    has_two_sets = second is not None and between is None and along is None
    has_two_labels = second is None and between is not None
    if has_two_sets:
        return _lined_up(by_run(first), by_run(second))
    if has_two_labels:
        return _lined_up(*_at_two_labels(by_run(first), between, along))
    raise ValueError("Give two sets of samples, or one with two of its labels, as in between=('a', 'b').")


def _at_two_labels(samples: xr.DataArray, between: Any, along: str | None) -> Pair:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise ValueError(f"between takes two labels, as in between=('a', 'b'), but it is {between!r}.")
    dim = _axis_with_both(samples, between, along)
    labels = samples[dim].values.tolist()
    if any(labels.count(label) > 1 for label in between):
        raise ValueError(f"{dim!r} repeats one of these labels. Pass the two sets of samples, picked with .isel.")
    first, second = (samples.isel({dim: labels.index(label)}, drop=True) for label in between)
    return first, second


def _axis_with_both(samples: xr.DataArray, between: Any, along: str | None) -> Any:
    first, second = between
    labels = {dim: samples[dim].values.tolist() for dim in samples.dims if dim != "run"}
    candidates = [dim for dim in labels if first in labels[dim] and second in labels[dim]]
    if along is not None:
        candidates = [dim for dim in candidates if dim == along]
    if not candidates:
        which = "No axis" if along is None else f"No axis named {along!r}"
        raise ValueError(f"{which} has both {first!r} and {second!r}. The axes and labels are {labels}.")
    if len(candidates) > 1:
        raise ValueError(f"The axes {candidates} all have these labels. Name one, as in along={candidates[0]!r}.")
    return candidates[0]


def _lined_up(first: xr.DataArray, second: xr.DataArray) -> Pair:
    for dim in first.dims:
        if dim in second.dims:
            second = _in_order_of(first, second, dim)
    if first.ndim == second.ndim == 1:
        return first, second
    # Where each set was picked at its own label, neither label describes the comparison.
    picked = [name for name in first.coords if name in second.coords and first[name].ndim == second[name].ndim == 0]
    differing = [name for name in picked if not first[name].equals(second[name])]
    first, second = xr.broadcast(first.drop_vars(differing), second.drop_vars(differing))
    return first.transpose(..., "run"), second.transpose(..., "run")


def _in_order_of(first: xr.DataArray, second: xr.DataArray, dim: Any) -> xr.DataArray:
    """The second samples, labelled and ordered along this axis as the first are."""
    if first.sizes[dim] != second.sizes[dim]:
        raise ValueError(f"Pairs need one length along {dim!r}, not {first.sizes[dim]} and {second.sizes[dim]}.")
    both_have_labels = dim in first.indexes and dim in second.indexes
    if not both_have_labels or first.indexes[dim].equals(second.indexes[dim]):
        return second
    is_shared = first.indexes[dim].isin(second.indexes[dim])
    if is_shared.all():
        return second.sel({dim: first[dim].values})
    if dim == "run" and not is_shared.any():  # Independent batches may be paired in any way.
        return second.assign_coords(run=first["run"].values)
    raise ValueError(f"The two sets of samples have different labels along {dim!r}, so they do not pair up.")
