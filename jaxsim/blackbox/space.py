"""Between the user's points, with their own order of keys and their labels, and flat vectors."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from jaxsim.parts.base import PyTree
from jaxsim.parts.layout import Layout, checked_start, coordinates_of
from jaxsim.parts.values import is_table, refuse_masks


class Space:
    """JAX sorts a dict's keys and drops a table's labels. `like`, a point as the user wrote it, restores them."""

    def __init__(self, layout: Layout, like: PyTree) -> None:
        self.layout, self.like = layout, like
        self.is_array = layout.structure.num_nodes == 1 and not is_table(like)

    @classmethod
    def of(cls, x0: PyTree) -> "Space":
        layout = Layout.of(checked_start(x0, "x0"))
        # Rebuilt, so that a later change to the user's own dict changes nothing here.
        return cls(layout, _dressed(layout.unravel(np.zeros(layout.size)), x0, has_rows=False))

    def point(self, flat: np.ndarray) -> PyTree:
        """A new point, or one whose arrays have a first axis of points."""
        if self.is_array:
            return flat.reshape(flat.shape[:-1] + self.layout.shapes[0]).copy()
        return _dressed(self.layout.unravel(flat.copy()), self.like, has_rows=flat.ndim > 1)

    def flat(self, point: PyTree, name: str = "x") -> np.ndarray:
        return np.concatenate([leaf.ravel() for leaf in coordinates_of(checked_start(point, name))])

    def limits(self, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds by coordinate."""
        refuse_masks("bounds", bounds)
        low, high = _by_coordinate("bounds", bounds, self.like, _limits).T
        if not np.all(low <= high):
            raise ValueError(f"Each lower bound must be at most its upper bound, but they are {low} and {high}.")
        return low, high

    def scales(self, scale: Any) -> np.ndarray:
        """By coordinate, with NaN where none is given."""
        refuse_masks("scale", scale)
        return _by_coordinate("scale", scale, self.like, _scales)[:, 0]


def _is_series(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def _dressed(plain: PyTree, like: PyTree, *, has_rows: bool) -> PyTree:
    """A plain pytree, with the order of keys and the labels of `like`."""
    if type(like) is dict:
        return {key: _dressed(plain[key], like[key], has_rows=has_rows) for key in like}
    if type(like) in (list, tuple) and type(plain) is type(like):
        return type(like)(_dressed(*pair, has_rows=has_rows) for pair in zip(plain, like, strict=True))
    if has_rows:
        return sys.modules["pandas"].DataFrame(plain, columns=like.index) if _is_series(like) else plain
    if is_table(like) and hasattr(like, "axes"):  # From pandas.
        return type(like)(plain, *like.axes)
    if is_table(like) and hasattr(like, "coords"):  # From xarray.
        return like.copy(data=plain)
    return plain


def spell_labels(like: PyTree) -> Any:
    """The order of the keys, and the labels of any Series, for JSON."""
    if type(like) is dict and all(isinstance(key, str | int) for key in like):
        return {"dict": [[key, spell_labels(value)] for key, value in like.items()]}
    if type(like) in (list, tuple) and any(inner := [spell_labels(value) for value in like]):
        return {type(like).__name__: inner}
    if _is_series(like) and all(isinstance(label, str | int) for label in like.index.tolist()):
        return {"series": like.index.tolist()}
    return None


def read_labels(spelled: Any) -> PyTree:
    """The inverse of `spell_labels`, with None for each array."""
    match spelled:
        case {"dict": items}:
            return {key: read_labels(value) for key, value in items}
        case {"list": items}:
            return list(map(read_labels, items))
        case {"tuple": items}:
            return tuple(map(read_labels, items))
        case {"series": labels}:
            import pandas as pd

            return pd.Series(0.0, labels)
    return None


def _by_coordinate(name: str, given: Any, like: PyTree, read: Callable[[Any, int], np.ndarray]) -> np.ndarray:
    """One row for each flat coordinate. A mapping goes by key or label, and may leave some out."""
    is_keyed = isinstance(like, Mapping) or _is_series(like)
    if isinstance(given, Mapping) or (is_keyed and _is_series(given)):
        known = list(like.keys()) if is_keyed else []
        if unknown := [key for key in given.keys() if key not in known]:  # noqa: SIM118
            raise ValueError(f"{name} has the keys {unknown}, but those of x0 are {known}.")
        keys = sorted(known) if type(like) is dict else known
        return np.concatenate([_by_coordinate(name, given.get(key), like[key], read) for key in keys])
    if _has_mappings(given) and type(like) in (list, tuple) and len(given) == len(like):
        return np.concatenate([_by_coordinate(name, *pair, read) for pair in zip(given, like, strict=True)])
    rows = read(given, sum(map(np.size, coordinates_of(like))))
    is_uniform = np.array_equal(rows, np.broadcast_to(rows[:1], rows.shape), equal_nan=True)
    if not (is_uniform or _has_sorted_keys(like)):
        raise ValueError(f"The keys of x0 are not in sorted order, so a list is ambiguous. Give {name} as a dict.")
    return rows


def _has_mappings(tree: Any) -> bool:
    return isinstance(tree, Mapping) or (type(tree) in (list, tuple) and any(map(_has_mappings, tree)))


def _has_sorted_keys(like: PyTree) -> bool:
    if type(like) is dict:
        return list(like) == sorted(like) and all(map(_has_sorted_keys, like.values()))
    return type(like) not in (list, tuple) or all(map(_has_sorted_keys, like))


def _limits(bounds: Any, size: int) -> np.ndarray:
    wanted = f"bounds must be a scipy Bounds, or (low, high) for each of the {size} coordinates"
    try:
        if isinstance(bounds, Bounds):
            bounds = np.stack(np.broadcast_arrays(np.ravel(bounds.lb), np.ravel(bounds.ub)), 1)
        pairs = np.array((None, None) if bounds is None else bounds, object)
        if pairs.shape[-1:] != (2,):
            raise ValueError
        pairs = np.broadcast_to(pairs.reshape(-1, 2), (size, 2))
        return np.where(np.equal(pairs, np.array(None)), [-np.inf, np.inf], pairs).astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, but it is {bounds!r}.") from None


def _scales(scale: Any, size: int) -> np.ndarray:
    if scale is None:
        return np.full((size, 1), np.nan)
    try:
        flat = np.concatenate([np.ravel(leaf) for leaf in coordinates_of(scale)]).astype(float)
    except (TypeError, ValueError):
        flat = np.array([])
    if flat.size not in (1, size) or not np.all(np.isfinite(flat) & (flat > 0)):
        raise ValueError(f"scale must be one positive number or {size}, but it is {scale!r}.")
    return np.broadcast_to(flat, size)[:, None]
