"""Pytrees as flat dicts of plain arrays, which is how state is passed to back ends and stored."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxsim.parts import streams
from jaxsim.parts.base import PyTree

Arrays = dict[str, Any]


def named_leaves(tree: PyTree, **options: Any) -> dict[str, Any]:
    """Each leaf under its dotted path, in the tree's order. `options` are those of `jax.tree.leaves`."""
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree, **options):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        while name in named:  # Keys may hold dots themselves.
            name += "'"
        named[name] = leaf
    return named


def with_leaves(tree: PyTree, leaves: Mapping[str, Any]) -> PyTree:
    """The tree, with each leaf that is named in `leaves` replaced."""
    chosen = [leaves.get(name, leaf) for name, leaf in named_leaves(tree).items()]
    return jax.tree.unflatten(jax.tree.structure(tree), chosen)


def to_arrays(tree: PyTree) -> Arrays:
    """Like `named_leaves`, with each random key as its words."""
    return dict(zip(named_leaves(tree), streams.plain_leaves(tree), strict=True))


def from_arrays(like: PyTree, arrays: Mapping[str, Any]) -> PyTree:
    """The inverse of `to_arrays`, for a tree with the structure and dtypes of `like`."""
    return streams.from_plain_leaves(like, [arrays[name] for name in named_leaves(like)])
