"""The labels along an axis, and how they are written."""

from typing import Any

import numpy as np
import xarray as xr

_USUAL_DIGITS = 6
_ALL_DIGITS = 17


def spell(labels: np.ndarray, digits: int = _USUAL_DIGITS) -> list[str]:
    """Labels as text. Floats get these digits, or as many more as tell them apart."""
    if labels.dtype.kind != "f":
        return [str(label) for label in labels.tolist()]
    for count in range(digits, _ALL_DIGITS + 1):
        texts = [f"{label:.{count}g}" for label in labels.tolist()]
        if len(set(texts)) == len(np.unique(labels)):
            break
    return texts


def holds_numbers(array: np.ndarray | xr.DataArray) -> bool:
    """Whether its entries are integers or floats."""
    return array.dtype.kind in "iuf"


def is_label(name: Any) -> bool:
    """Whether a coordinate names the points of a sweep. Others hold the numbers behind a label, or a start's layout."""
    return name != "layout" and not str(name).endswith(".values")


def axis_title(array: xr.DataArray | xr.Dataset, name: Any) -> str:
    """What an axis counts. Under a budget, `step` counts evaluations and says so."""
    return str(array[name].attrs.get("long_name", name))
