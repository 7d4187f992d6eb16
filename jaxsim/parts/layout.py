"""Between a user's pytree and the flat vector that methods work on."""

import dataclasses
import json
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import PyTree, describe, is_number, lists_as_arrays

_layouts: dict[str, "Layout"] = {}
"""Those with a user's own node types, which a file cannot hold without pickle."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure and shapes of a pytree. Unlike `ravel_pytree`'s closure it can be compared and stored."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: PyTree) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple(jnp.shape(leaf) for leaf in leaves))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def unravel(self, x: Any) -> PyTree:
        """The pytree for a NumPy or JAX array whose last axis is the coordinate."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        pieces = zip([0, *ends], ends, self.shapes, strict=False)
        return self.structure.unflatten([x[..., a:b].reshape((*x.shape[:-1], *shape)) for a, b, shape in pieces])


def ravel(tree: PyTree) -> Array:
    """All the leaves as one vector of floats."""
    x = jnp.concatenate([jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(tree)])
    return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float)


def checked_start(start: PyTree, name: str = "theta0") -> PyTree:
    """A start as a pytree of float64 NumPy arrays, copied. Anything but finite real numbers is refused."""
    if isinstance(start, tuple) and type(start) is tuple and all(isinstance(v, int | float) for v in start):
        start = list(start)
    start = lists_as_arrays(start)
    leaves = jax.tree.leaves(start)
    if any(not is_number(leaf) or np.iscomplexobj(leaf) for leaf in leaves):
        raise TypeError(f"{name} must be real numbers, as an array or a pytree of arrays, but it is {describe(start)}.")
    if not sum(map(np.size, leaves)):
        raise ValueError(f"{name} is empty. Give at least one coordinate.")
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError(f"{name} holds NaN or infinity. Start from finite numbers.")
    return jax.tree.map(lambda leaf: np.array(leaf, np.float64), start)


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
        text = json.dumps({"custom": f"{layout.structure} {layout.shapes}"})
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
