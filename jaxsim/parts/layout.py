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

from jaxsim.parts.base import Fixed, Part, PyTree, describe, is_number, is_table, lists_as_arrays, refuse_masks

_layouts: dict[str, "Layout"] = {}
"""Those with a user's own node types, which a file cannot hold without pickle."""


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
    coordinates, fixed = list[Any](), dict[int, Fixed]()
    for node in jax.tree.leaves(tree, is_leaf=is_model):
        is_within_model = is_model(node)
        for leaf in jax.tree.leaves(node):
            if is_within_model and not _is_weight(leaf):
                fixed[len(coordinates) + len(fixed)] = Fixed(leaf)
            else:
                coordinates.append(leaf)
    return coordinates, fixed


def coordinates_of(tree: PyTree) -> list[Any]:
    """The leaves that a method may change."""
    return _take_apart(tree)[0]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure and shapes of a pytree. Unlike `ravel_pytree`'s closure it can be compared and stored."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    fixed: tuple[tuple[int, Fixed], ...] = ()
    """The leaves that hold no coordinates, such as a model's activation functions, with their places."""

    @classmethod
    def of(cls, tree: PyTree) -> "Layout":
        coordinates, fixed = _take_apart(tree)
        return cls(jax.tree.structure(tree), tuple(map(jnp.shape, coordinates)), tuple(fixed.items()))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def assemble(self, coordinates: list[Any], *, weights_only: bool = False) -> PyTree:
        """The pytree with these leaves. With `weights_only` it has None for each fixed one, as Optax needs."""
        leaves = list(coordinates)
        for place, held in self.fixed:
            leaves.insert(place, None if weights_only else held.value)
        return self.structure.unflatten(leaves)

    def unravel(self, x: Any, *, weights_only: bool = False) -> PyTree:
        """The pytree for a NumPy or JAX array whose last axis is the coordinate."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        pieces = zip([0, *ends], ends, self.shapes, strict=False)
        leaves = [x[..., start:end].reshape((*x.shape[:-1], *shape)) for start, end, shape in pieces]
        return self.assemble(leaves, weights_only=weights_only)


def map_coordinates(fn: Callable[[Any], Any], tree: PyTree) -> PyTree:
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
    if not all(is_number(leaf) and np.can_cast(np.asarray(leaf).dtype, np.longdouble) for leaf in leaves):
        raise TypeError(f"{name} must be real numbers, as an array or a pytree of arrays, but it is {describe(start)}.")
    if not sum(map(np.size, leaves)):
        raise ValueError(f"{name} is empty. Give at least one coordinate.")
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError(f"{name} holds NaN or infinity. Start from finite numbers.")
    return map_coordinates(lambda leaf: np.array(leaf, np.float64), start)


def spell_layout(layout: Layout) -> str:
    """A layout as JSON."""

    def spell(node: Any) -> Any:
        if type(node) is dict and all(isinstance(key, str | int) for key in node):
            return {"dict": [[key, spell(value)] for key, value in node.items()]}
        if type(node) in (list, tuple):
            return {type(node).__name__: list(map(spell, node))}
        if node is None or isinstance(node, np.ndarray):
            return None if node is None else {"shape": node.shape}
        raise TypeError

    try:
        return json.dumps(spell(layout.unravel(np.empty(layout.size, bool))))
    except TypeError:
        without_addresses = re.sub(r" at 0x[0-9a-fA-F]+", "", f"{layout.structure} {layout.shapes}")
        text = json.dumps({"custom": without_addresses})
        _layouts[text] = layout
        return text


def read_layout(text: str, like: PyTree = None) -> Layout:
    if like is not None:
        return Layout.of(checked_start(like, "like"))

    def read(node: Any) -> Any:
        match node:
            case {"dict": items}:
                return {key: read(value) for key, value in items}
            case {"list": items}:
                return list(map(read, items))
            case {"tuple": items}:
                return tuple(map(read, items))
            case {"shape": shape}:
                return np.empty(shape, bool)
            case {"custom": name}:
                raise ValueError(f"A file cannot hold the types in {name}. Pass the start as like=.")
        return None

    return _layouts.get(text) or Layout.of(read(json.loads(text)))
