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
            name, numbers = storable(path), _stacked(values)
            has_own_labels = name == self.name and self.labels is not None
            if numbers is None:
                if not has_own_labels:
                    coords[name] = (self.name, _descriptions(values))
            elif numbers.size == len(self):
                coords[f"{name}.values" if has_own_labels else name] = (self.name, numbers.ravel())
            else:
                coords[f"{name}.values"] = ([self.name, *(f"{name}.dim{i}" for i in range(numbers.ndim - 1))], numbers)
        return coords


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
    leaves = list(map(jax.tree.leaves, values))
    rows = [own[0] if len(own) == 1 else np.concatenate(list(map(np.ravel, own))) for own in leaves]
    return np.array(rows) if len(set(map(np.shape, rows))) == 1 else None


def _descriptions(values: list[Any]) -> np.ndarray:
    seen, labels = collections.Counter[str](), []
    for value in values:
        text = value if isinstance(value, str) else describe(value)
        seen[text] += 1
        labels.append(text if seen[text] == 1 else f"{text} ({seen[text]})")
    return np.array(labels)


def read_axes(sweep: Any) -> list[Axis]:
    if not isinstance(sweep, Mapping):
        raise TypeError("sweep must be a dict, such as {'method.gain.eps': [0.05, 0.1]}.")
    return [_read_axis(key, points) for key, points in sweep.items()]


def _read_axis(key: Any, points: Any) -> Axis:
    labels = _checked_labels(key, list(points)) if isinstance(points, Mapping) else None
    if labels is not None:
        points = list(points.values())
    refuse_masks(f"sweep[{key!r}]", points)
    if is_table(points):  # Iterating over a DataFrame would give its column labels.
        points = np.asarray(points)
    if isinstance(points, str) or not np.iterable(points) or not (points := list(points)):
        raise ValueError(f"sweep[{key!r}] must be a list of at least one value, or a dict of values by label.")
    if not isinstance(key, tuple):
        key, points = (key,), [(point,) for point in points]
    if len(set(key)) < len(key) or any(not np.iterable(point) or len([*point]) != len(key) for point in points):
        raise ValueError(f"sweep[{key!r}] must be a list of tuples, each with one value for each of {len(key)} paths.")
    if not all(isinstance(path, str) for path in key):
        raise TypeError(f"A sweep's key must be a path, such as 'method.gain.eps', or a tuple of paths, not {key!r}.")
    columns = zip(key, zip(*points, strict=True), strict=True)
    return Axis({path: [_plain(path, value) for value in column] for path, column in columns}, labels)


def _checked_labels(key: Any, labels: list[Any]) -> list[Any]:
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
