"""Between a user's pytree and the flat vector that methods work on."""

import dataclasses
import json
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Part, PyTree, describe
from jaxsim.parts.pytrees import Fixed
from jaxsim.parts.values import is_number, is_table, lists_as_arrays, refuse_masks

_custom_layouts: dict[str, "Layout"] = {}
"""By their text, the layouts with a user's own node types, which a file cannot hold without pickle."""


def is_model(node: Any) -> bool:
    """Whether this is a callable pytree of weights, such as an Equinox module."""
    if not callable(node) or isinstance(node, Part | jax.tree_util.Partial):
        return False
    return any(map(_is_weight, jax.tree.leaves(node)))


def _is_weight(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray | jax.Array | jax.ShapeDtypeStruct)
    return is_array and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _take_apart(tree: PyTree) -> tuple[list[Any], dict[int, Fixed]]:
    """The leaves that hold coordinates, and by their place the others: all in a model but its arrays of floats."""
    coordinates: list[Any] = []
    fixed: dict[int, Fixed] = {}
    for node in jax.tree.leaves(tree, is_leaf=is_model):
        is_within_model = is_model(node)
        for leaf in jax.tree.leaves(node):
            if is_within_model and not _is_weight(leaf):
                place = len(coordinates) + len(fixed)
                fixed[place] = Fixed(leaf)
            else:
                coordinates.append(leaf)
    return coordinates, fixed


def coordinates_of(tree: PyTree) -> list[Any]:
    """The leaves that a method may change."""
    coordinates, _ = _take_apart(tree)
    return coordinates


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure and shapes of a pytree. Unlike `ravel_pytree`'s closure it can be compared and stored."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    """Those of the leaves that hold coordinates."""
    fixed: tuple[tuple[int, Fixed], ...] = ()
    """The leaves that hold no coordinates, such as a model's activation functions, with their places."""

    @classmethod
    def of(cls, tree: PyTree) -> "Layout":
        coordinates, fixed = _take_apart(tree)
        shapes = tuple(map(jnp.shape, coordinates))
        return cls(structure=jax.tree.structure(tree), shapes=shapes, fixed=tuple(fixed.items()))

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return sum(map(math.prod, self.shapes))

    def assemble(self, coordinates: list[Any], *, weights_only: bool = False) -> PyTree:
        """The pytree with these leaves. With `weights_only` it has None for each fixed one, as Optax needs."""
        leaves = list(coordinates)
        for place, fixed in self.fixed:
            leaves.insert(place, None if weights_only else fixed.value)
        return self.structure.unflatten(leaves)

    def unravel(self, x: Any, *, weights_only: bool = False) -> PyTree:
        """The pytree for a NumPy or JAX array whose last axis is the coordinate."""
        leaves, start = [], 0
        for shape in self.shapes:
            end = start + math.prod(shape)
            leaves.append(x[..., start:end].reshape((*x.shape[:-1], *shape)))
            start = end
        return self.assemble(leaves, weights_only=weights_only)


def map_coordinates(fn: Callable[[Any], Any], tree: PyTree) -> PyTree:
    """Like `jax.tree.map`, but it leaves alone what holds no coordinates."""
    return Layout.of(tree).assemble(list(map(fn, coordinates_of(tree))))


def ravel(tree: PyTree) -> Array:
    """All the coordinates as one vector of floats."""
    x = jnp.concatenate([jnp.ravel(jnp.asarray(leaf)) for leaf in coordinates_of(tree)])
    return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float)


def checked_start(start: PyTree, name: str = "theta0") -> PyTree:
    """A start as a pytree of float64 NumPy arrays, copied. Anything but finite real numbers is refused."""
    if type(start) is tuple and all(isinstance(v, int | float) for v in start):
        start = list(start)
    refuse_masks(name, start)
    start = jax.tree.map(lambda leaf: np.asarray(leaf) if is_table(leaf) else leaf, lists_as_arrays(start))
    leaves = coordinates_of(start)
    if not all(map(_is_real, leaves)):
        raise TypeError(f"{name} must be real numbers, as an array or a pytree of arrays, but it is {describe(start)}.")
    if sum(map(np.size, leaves)) == 0:
        raise ValueError(f"{name} is empty. Give at least one coordinate.")
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError(f"{name} holds NaN or infinity. Start from finite numbers.")
    return map_coordinates(lambda leaf: np.array(leaf, np.float64), start)


def _is_real(leaf: Any) -> bool:
    return is_number(leaf) and np.can_cast(np.asarray(leaf).dtype, np.longdouble)


def spell_layout(layout: Layout) -> str:
    """A layout as JSON."""
    try:
        example = layout.unravel(np.empty(layout.size, bool))
        return json.dumps(_spell_node(example))
    except TypeError:
        without_addresses = re.sub(r" at 0x[0-9a-fA-F]+", "", f"{layout.structure} {layout.shapes}")
        text = json.dumps({"custom": without_addresses})
        _custom_layouts[text] = layout
        return text


def read_layout(text: str, like: PyTree = None) -> Layout:
    """The inverse of `spell_layout`. Node types of the user's own need `like`, unless this process spelled them."""
    if like is not None:
        return Layout.of(checked_start(like, "like"))
    if text in _custom_layouts:
        return _custom_layouts[text]
    return Layout.of(_read_node(json.loads(text)))


def _spell_node(node: Any) -> Any:
    if node is None:
        return None
    if isinstance(node, np.ndarray):
        return {"shape": node.shape}
    if type(node) is dict and all(isinstance(key, str | int) for key in node):
        return {"dict": [[key, _spell_node(value)] for key, value in node.items()]}
    if type(node) in (list, tuple):
        return {type(node).__name__: list(map(_spell_node, node))}
    raise TypeError(f"JSON cannot hold a {type(node).__name__}.")


def _read_node(node: Any) -> Any:
    match node:
        case {"dict": items}:
            return {key: _read_node(value) for key, value in items}
        case {"list": items}:
            return list(map(_read_node, items))
        case {"tuple": items}:
            return tuple(map(_read_node, items))
        case {"shape": shape}:
            return np.empty(shape, bool)
        case {"custom": name}:
            raise ValueError(f"A file cannot hold the types in {name}. Pass the start as like=.")
    return None
