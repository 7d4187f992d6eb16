"""Dotted paths to settings, such as "method.gain.eps"."""

import difflib
from collections.abc import Iterator
from typing import Any

import jax

from jaxsim.parts.base import Part, fields_of
from jaxsim.parts.names import named_leaves
from jaxsim.run.setup import Setup

Keys = tuple[str, ...]
"""The names that lead to a setting, outermost first. A key of a dict may hold dots itself."""
_WRAPPED = ("objective", "fn")
"""The parameters of a wrapped objective can be named without these fields of its wrappers."""


def _children(node: Any) -> dict[str, Any]:
    """By name, the fields of a part or the items of any other pytree. Records cannot be swept."""
    if isinstance(node, Setup):
        return {name: value for name, value in fields_of(node).items() if name != "record"}
    if isinstance(node, Part):
        return fields_of(node)
    named = named_leaves(node, is_leaf=lambda child: child is not node)
    return {name: child for name, child in named.items() if child is not node}


def search(node: Any, path: str) -> Keys | None:
    """The fields and keys that lead to a setting, if there is one."""
    children = _children(node)
    if path in children:
        return (path,)
    for name, child in children.items():
        if path.startswith(name + ".") and (rest := search(child, path.removeprefix(name + "."))):
            return (name, *rest)
    for name in _WRAPPED:
        is_wrapper = isinstance(children.get(name), Part) and not isinstance(node, Setup)
        if is_wrapper and (rest := search(children[name], path)):
            return (name, *rest)
    return None


def _all_paths(node: Any) -> Iterator[str]:
    for name, child in _children(node).items():
        yield name
        yield from (f"{name}.{path}" for path in _all_paths(child))


def resolve(setup: Setup, path: Any) -> Keys:
    """Like `search`, with a helpful error."""
    if isinstance(path, str) and (keys := search(setup, path)):
        return keys
    known = list(_all_paths(setup))
    close = difflib.get_close_matches(str(path), known, n=1)
    suggestion = f"Did you mean {close[0]!r}? " if close else ""
    raise ValueError(
        f"The sweep path {path!r} names no setting of {type(setup.method).__name__} or of the objective. "
        f"{suggestion}These can be swept: {', '.join(known)}. "
        "Wrap a function in js.Objective to expose its parameters."
    )


def setting_at(node: Any, keys: Keys) -> Any:
    return setting_at(_children(node)[keys[0]], keys[1:]) if keys else node


def replaced(node: Any, keys: Keys, value: Any) -> Any:
    """A copy with another value at these keys."""
    if not keys:
        return value
    name = keys[0]
    if isinstance(node, Part):
        return node.with_setting(name, replaced(getattr(node, name), keys[1:], value))
    children = _children(node)
    children[name] = replaced(children[name], keys[1:], value)
    structure = jax.tree.structure(node, is_leaf=lambda child: child is not node)
    return jax.tree.unflatten(structure, children.values())


def changes(old: Any, new: Any, keys: Keys = ()) -> Iterator[tuple[str, Any, Any]]:
    """Each path at which two settings hold different objects, with both. Only like parts and dicts are looked into."""
    if old is new:
        return
    old_items, new_items = _items(old), _items(new)
    if type(old) is type(new) and old_items is not None and list(old_items) == list(new_items or ()):
        for name, item in old_items.items():
            yield from changes(item, new_items[name], (*keys, str(name)))
    else:
        yield ".".join(keys), old, new


def _items(node: Any) -> Any:
    if isinstance(node, Part):
        return vars(node)
    return node if type(node) is dict else None


def is_within(path: str, outer: str) -> bool:
    """Whether a path is the outer one, or leads on from it."""
    return path == outer or path.startswith(outer + ".")
