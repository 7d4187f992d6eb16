"""The base class of everything that a simulation is configured with."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, dataclass_transform

import jax
import numpy as np
from jax.tree_util import GetAttrKey

PyTree = Any
Number = Any  # A Python number, an array or a tracer.
_COUNT_TYPES = (int, int | None, "int", "int | None")


def static(**options: Any) -> Any:
    """Declare a field that changes a shape or a branch, so that a new value compiles a new program."""
    return dataclasses.field(metadata={"static": True}, **options)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray | jax.Array)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not is_number(value) or np.ndim(value) or not least <= value <= most or value % 1:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, but it is {value!r}.")
    return int(value)


def lists_as_arrays(tree: PyTree) -> PyTree:
    """Turn each (nested) list of numbers into one array. Lists of arrays stay pytrees."""

    def is_numbers(value: Any) -> bool:
        listed = isinstance(value, list | range) and len(value) > 0
        return listed and all(isinstance(v, int | float | np.number) or is_numbers(v) for v in value)

    return jax.tree.map(lambda v: np.array(v) if is_numbers(v) else v, tree, is_leaf=is_numbers)


def _holds_code(value: Any) -> bool:
    return isinstance(value, bool) or any(
        callable(v) or isinstance(v, str) or dataclasses.is_dataclass(v) for v in jax.tree.leaves(value)
    )


def _flatten(part: "Part") -> tuple[list[tuple[GetAttrKey, Any]], tuple[Any, ...]]:
    fixed_names = {field.name for field in dataclasses.fields(part) if field.metadata.get("static")}  # type: ignore[arg-type]
    fixed = {name: v for name, v in vars(part).items() if name in fixed_names or _holds_code(v)}
    free = {name: v for name, v in vars(part).items() if name not in fixed}
    children = [(GetAttrKey(name), v) for name, v in free.items()]
    return children, (tuple(free), tuple(fixed.items()), tuple(vars(part)))


def _unflatten(cls: type, layout: tuple[Any, ...], children: list[Any]) -> Any:
    free, fixed, order = layout
    values = dict(fixed) | dict(zip(free, children, strict=True))
    part: Any = object.__new__(cls)
    vars(part).update({name: values[name] for name in order})
    return part


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
class Part:
    """A frozen dataclass and a pytree. Its numbers are leaves, so they can be swept and never recompile.

    Subclasses only list their fields. Functions, strings, flags and `static()` fields are part of the program.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init="__init__" not in vars(cls))(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        counts = {field.name for field in dataclasses.fields(self) if field.type in _COUNT_TYPES}  # type: ignore[arg-type]
        for name, value in vars(self).items():
            if isinstance(value, list | range):
                vars(self)[name] = lists_as_arrays(value)
            elif type(value) is int and name not in counts:
                vars(self)[name] = float(value)  # So that 1 and 1.5 share a program.
            elif isinstance(value, float) and name in counts and value.is_integer():
                vars(self)[name] = int(value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={describe(v)}' for name, v in vars(self).items())})"

    def check(self) -> None:
        """Raise ValueError if a setting is unusable. Entry points call this with concrete values."""

    def require(self, name: str, holds: Callable[[np.ndarray], Any], wanted: str) -> None:
        """Check one numeric field."""
        value = getattr(self, name)
        if not is_number(value) or not np.all(holds(np.asarray(value))):
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, but it is {describe(value)}.")

    def require_positive(self, *names: str) -> None:
        for name in names:
            self.require(name, lambda v: np.isfinite(v) & (v > 0), "positive and finite")

    def require_count(self, name: str, least: int = 1) -> None:
        self.require(name, lambda v: v.dtype.kind in "iu" and v >= least, f"an integer of at least {least}")


def parts_of(tree: PyTree) -> Iterator[Part]:
    """Every part in a tree, inner ones first."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Part)):
        if isinstance(node, Part):
            yield from parts_of(list(vars(node).values()))
            yield node


def check_parts(tree: PyTree) -> None:
    for part in parts_of(tree):
        part.check()


def describe(value: Any) -> str:
    """A short text for a setting that is the same in every process: it has no memory addresses."""
    if isinstance(value, Part | str | jax.core.Tracer) or value is None:
        return repr(value)
    if is_number(value):
        array = np.asarray(value)
        return repr(array.tolist()) if array.size <= 16 else f"array{list(array.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {describe(v)}" for name, v in value.items()) + "}"
    if type(value) in (list, tuple):
        return "[" + ", ".join(map(describe, value)) + "]"
    return getattr(value, "__name__", type(value).__name__)


class Configured(Part):
    """A function with named parameters, which sweeps can reach."""

    fn: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], /, **params: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{type(self).__name__} takes a function first, but got {describe(fn)}.")
        if "fn" in params:
            raise ValueError(f"{type(self).__name__} cannot have a parameter named 'fn'. Rename it.")
        vars(self).update(fn=fn, **lists_as_arrays(params))

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args, **{name: v for name, v in vars(self).items() if name != "fn"})
