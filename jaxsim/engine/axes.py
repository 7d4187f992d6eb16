"""The axes of a sweep, as the user gave them, and their labels in the result."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsim.parts import streams
from jaxsim.parts.base import Part, describe
from jaxsim.parts.values import is_number, is_table, lists_as_arrays, refuse_masks


@dataclasses.dataclass(frozen=True)
class Axis:
    """One axis of a sweep. It is named after its first path."""

    values: dict[str, list[Any]]
    """By path, one for each point."""
    labels: list[Any] | None
    """The user's own, if the values came as a dict."""

    @property
    def name(self) -> str:
        return storable(next(iter(self.values)))

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    @functools.cached_property
    def coordinates(self) -> dict[str, Any]:
        """For xarray. A number labels its point. Arrays are numbered, and kept whole as `<path>.values`."""
        coords: dict[str, Any] = {self.name: np.arange(len(self))}
        if self.labels is not None:  # The attribute tells whole numbers from the positions of swept arrays.
            coords[self.name] = (self.name, np.array(self.labels), {"labels": "given"})
        for path, values in self.values.items():
            coords |= self._coordinates_of(storable(path), values)
        return coords

    def _coordinates_of(self, name: str, values: list[Any]) -> dict[str, Any]:
        """Those that show the values of one path."""
        is_name_taken = name == self.name and self.labels is not None
        numbers = _stacked(values)
        if numbers is None:
            return {} if is_name_taken else {name: (self.name, _descriptions(values))}
        if numbers.size == len(self):
            return {f"{name}.values" if is_name_taken else name: (self.name, numbers.ravel())}
        own_dims = [f"{name}.dim{i}" for i in range(numbers.ndim - 1)]
        return {f"{name}.values": ([self.name, *own_dims], numbers)}


def storable(name: str) -> str:
    """netCDF has no "/" in a name."""
    return name.replace("/", ".")


def is_numeric(value: Any) -> bool:
    """Whether this is a number, an array or a plain pytree of them."""
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Part))
    return bool(leaves) and all(is_number(leaf) and not streams.is_key(leaf) for leaf in leaves)


def _stacked(values: list[Any]) -> np.ndarray | None:
    """The values as one array, if they are numbers laid out alike."""
    if all(type(value) is float for value in values):
        return np.array(values)
    if not all(map(is_numeric, values)):
        return None
    rows = list(map(_as_one_array, values))
    return np.array(rows) if len(set(map(np.shape, rows))) == 1 else None


def _as_one_array(value: Any) -> Any:
    leaves = jax.tree.leaves(value)
    return leaves[0] if len(leaves) == 1 else np.concatenate([np.ravel(leaf) for leaf in leaves])


def _descriptions(values: list[Any]) -> np.ndarray:
    """A text for each value. One that repeats an earlier text is numbered."""
    seen, labels = collections.Counter[str](), []
    for value in values:
        text = value if isinstance(value, str) else describe(value)
        seen[text] += 1
        labels.append(text if seen[text] == 1 else f"{text} ({seen[text]})")
    return np.array(labels)


def read_axes(sweep: Any) -> list[Axis]:
    """An axis for each key of the user's `sweep`."""
    if not isinstance(sweep, Mapping):
        raise TypeError("sweep must be a dict, such as {'method.gain.eps': [0.05, 0.1]}.")
    return [_read_axis(key, points) for key, points in sweep.items()]


def _read_axis(key: Any, points: Any) -> Axis:
    labels = None
    if isinstance(points, Mapping):
        labels = _checked_labels(key, list(points))
        points = list(points.values())
    points = _listed(key, points)
    if not isinstance(key, tuple):
        key, points = (key,), [(point,) for point in points]
    has_repeated_path = len(set(key)) < len(key)
    if has_repeated_path or not all(np.iterable(point) and len([*point]) == len(key) for point in points):
        raise ValueError(f"sweep[{key!r}] must be a list of tuples, each with one value for each of {len(key)} paths.")
    if not all(isinstance(path, str) for path in key):
        raise TypeError(f"A sweep's key must be a path, such as 'method.gain.eps', or a tuple of paths, not {key!r}.")
    values = {}
    for path, column in zip(key, zip(*points, strict=True), strict=True):
        values[path] = [_plain(path, value) for value in column]
    return Axis(values, labels)


def _listed(key: Any, points: Any) -> list[Any]:
    refuse_masks(f"sweep[{key!r}]", points)
    if is_table(points):  # Iterating over a DataFrame would give its column labels.
        points = np.asarray(points)
    listed = list(points) if np.iterable(points) and not isinstance(points, str) else []
    if not listed:
        raise ValueError(f"sweep[{key!r}] must be a list of at least one value, or a dict of values by label.")
    return listed


def _checked_labels(key: Any, labels: list[Any]) -> list[Any]:
    """Labels are all numbers, or all texts."""
    if all(isinstance(label, int | float | np.number) for label in labels):
        return labels
    texts = [str(label) for label in labels]
    if len(set(texts)) < len(texts):
        raise ValueError(f"The labels of sweep[{key!r}] must differ as text, but they are {labels}.")
    return texts


def _plain(path: str, value: Any) -> Any:
    """With Python's numbers and NumPy's arrays in place of lists and of other libraries' types."""
    if isinstance(value, float) and not math.isnan(value):
        return float(value)
    value = np.asarray(value) if is_table(value) else lists_as_arrays(value)
    if is_numeric(value) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(value)):
        raise ValueError(f"The values of {path!r} hold NaN.")
    is_scalar = isinstance(value, np.generic) or (is_numeric(value) and is_number(value) and np.ndim(value) == 0)
    return np.asarray(value).item() if is_scalar else value
