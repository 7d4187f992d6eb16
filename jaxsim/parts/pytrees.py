"""How JAX takes a part apart. Its numbers become leaves, and all else belongs to the pytree's structure."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from jaxsim.parts.values import is_number, is_table

_part_classes: set[type] = set()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Fixed:
    """A value that belongs to a pytree's structure, and so is never traced. Any two can be compared."""

    value: Any

    def _identity(self) -> Any:
        try:
            hash(self.value)
        except TypeError:
            return id(self.value)
        return type(self.value), self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


class Structure(NamedTuple):
    """All of a part but its leaves."""

    traced: tuple[str, ...]
    """The names of the settings that hold the leaves."""
    fixed: tuple[tuple[str, Fixed], ...]
    """The other settings, with their names."""
    order: tuple[str, ...]
    """Every name, in the order in which the part describes itself."""


def register_part(cls: type) -> None:
    """Make a dataclass a pytree."""
    _part_classes.add(cls)
    jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))  # type: ignore[arg-type]


def is_part(value: Any) -> bool:
    return type(value) in _part_classes


def _flatten(part: Any) -> tuple[list[tuple[GetAttrKey, Any]], Structure]:
    declared = {field.name: field for field in dataclasses.fields(part)}
    traced, fixed = {}, {}
    for name, value in vars(part).items():
        is_static = name in declared and declared[name].metadata.get("static")
        if is_static or _holds_code(value):
            fixed[name] = Fixed(value)
        elif name in declared and is_number(value):  # A declared integer is a count, and can be traced.
            traced[name] = value
        else:
            traced[name] = _fix_integers(value)
    children = [(GetAttrKey(name), value) for name, value in traced.items()]
    return children, Structure(traced=tuple(traced), fixed=tuple(fixed.items()), order=tuple(vars(part)))


def _unflatten(cls: type, structure: Structure, children: list[Any]) -> Any:
    settings = {name: fixed.value for name, fixed in structure.fixed}
    for name, child in zip(structure.traced, children, strict=True):
        settings[name] = _release_integers(child)
    part: Any = object.__new__(cls)  # JAX may put anything in place of the leaves, which `__init__` could refuse.
    vars(part).update({name: settings[name] for name in structure.order})
    return part


def _holds_code(value: Any) -> bool:
    """Whether a setting is a flag, or holds anything but data. A part within it sorts its own settings."""
    leaves = jax.tree.leaves(value, is_leaf=is_part)
    return isinstance(value, bool) or not all(is_part(leaf) or _is_data(leaf) for leaf in leaves)


def _is_data(leaf: Any) -> bool:
    if callable(leaf) or isinstance(leaf, str):
        return False
    # JAX fills pytrees with bare objects and with shapes as it works.
    stands_for_array = type(leaf) is object or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))
    return stands_for_array or is_number(leaf) or is_table(leaf) or isinstance(leaf, complex)


def _fix_integers(value: Any) -> Any:
    """Traced integers wrap, and have no negative powers. Fixed ones behave as they do in Python."""

    def fix(leaf: Any) -> Any:
        return Fixed(leaf) if isinstance(leaf, int | np.integer | np.bool_) else leaf

    return jax.tree.map(fix, value, is_leaf=is_part)


def _release_integers(value: Any) -> Any:
    """The inverse of `_fix_integers`."""

    def release(leaf: Any) -> Any:
        return leaf.value if isinstance(leaf, Fixed) else leaf

    return jax.tree.map(release, value, is_leaf=lambda node: isinstance(node, Fixed) or is_part(node))
