"""The base class of everything that a simulation is configured with."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Self, dataclass_transform

import jax
import numpy as np
from jax.tree_util import GetAttrKey

PyTree = Any
Number = Any  # A Python number, an array or a tracer.
LONGEST_SPELLED_ARRAY = 16
_COUNT_TYPES = (int, int | None, "int", "int | None")


def static(**options: Any) -> Any:
    """Declare a field that changes a shape or a branch, so that a new value compiles a new program."""
    return dataclasses.field(metadata={"static": True}, **options)


def optional(*, default: Any, **options: Any) -> Any:
    """Declare a field that the part leaves out of its numbers and its description while it equals its default.

    So the default costs nothing at run time, and files that were written before the field existed still match.
    """
    return dataclasses.field(default=default, metadata={"optional": True}, **options)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray | jax.Array)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not is_number(value) or np.ndim(value) or not least <= value <= most or value % 1:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, but it is {value!r}.")
    return int(value)


def is_table(value: Any) -> bool:
    """Whether this is an array of another library, such as a DataArray, a DataFrame or a Series."""
    return hasattr(value, "__array__") and not is_number(value) and not isinstance(value, type | np.generic)


def own_view(leaf: Any) -> Any:
    """NumPy data as a new plain array object, for which JAX cannot hold a rounded or outdated copy."""
    return leaf if isinstance(leaf, jax.Array | jax.core.Tracer) else np.asarray(leaf).view()


def refuse_masks(name: str, tree: PyTree) -> None:
    """JAX would drop a mask, and compute with whatever lies under it."""
    if any(np.ma.is_masked(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ma.MaskedArray)):
        raise ValueError(f"{name} has masked entries. Fill them with .filled(value), or leave them out.")


def lists_as_arrays(tree: PyTree) -> PyTree:
    """Turn each (nested) list of numbers into one array. Lists of arrays stay pytrees."""

    def is_numbers(value: Any) -> bool:
        listed = isinstance(value, list | range) and len(value) > 0
        return listed and all(isinstance(v, int | float | np.number) or is_numbers(v) for v in value)

    def is_whole(value: Any) -> bool:
        return is_numbers(value) or callable(value)

    return jax.tree.map(lambda v: np.array(v) if is_numbers(v) else v, tree, is_leaf=is_whole)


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


def _is_part(value: Any) -> bool:
    return isinstance(value, Part)


def _is_code(leaf: Any) -> bool:
    """Whether a leaf is anything but data. JAX fills pytrees with bare objects and with shapes as it works."""
    if callable(leaf) or isinstance(leaf, str):
        return True
    stands_for_array = type(leaf) is object or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))
    return not (is_number(leaf) or is_table(leaf) or isinstance(leaf, complex) or stands_for_array)


def _holds_code(value: Any) -> bool:
    leaves = jax.tree.leaves(value, is_leaf=_is_part)
    return isinstance(value, bool) or any(_is_code(leaf) for leaf in leaves if not _is_part(leaf))


def _fix_integers(value: Any) -> Any:
    """Traced integers wrap, and have no negative powers. Fixed ones behave as they do in Python."""

    def fix(leaf: Any) -> Any:
        return Fixed(leaf) if isinstance(leaf, int | np.integer | np.bool_) else leaf

    return jax.tree.map(fix, value, is_leaf=_is_part)


def _release_integers(value: Any) -> Any:
    def release(leaf: Any) -> Any:
        return leaf.value if isinstance(leaf, Fixed) else leaf

    return jax.tree.map(release, value, is_leaf=lambda node: isinstance(node, Fixed | Part))


def _is_default(value: Any, default: Any) -> bool:
    is_known_number = is_number(value) and not isinstance(value, jax.core.Tracer) and np.ndim(value) == 0
    return value is default or (is_known_number and is_number(default) and bool(value == default))


def _flatten(part: "Part") -> tuple[list[tuple[GetAttrKey, Any]], tuple[Any, ...]]:
    declared = {field.name: field for field in dataclasses.fields(part)}  # type: ignore[arg-type]
    children, fixed = {}, {}
    for name, value in vars(part).items():
        is_static = name in declared and declared[name].metadata.get("static")
        if is_static or _holds_code(value):
            fixed[name] = Fixed(value)
        elif name in declared and is_number(value):  # A declared integer is a count, and can be traced.
            children[name] = value
        else:
            children[name] = _fix_integers(value)
    layout = (tuple(children), tuple(fixed.items()), tuple(vars(part)))
    return [(GetAttrKey(name), child) for name, child in children.items()], layout


def _unflatten(cls: type, layout: tuple[Any, ...], children: list[Any]) -> Any:
    free, fixed, order = layout
    values = {name: held.value for name, held in fixed}
    values |= {name: _release_integers(child) for name, child in zip(free, children, strict=True)}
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
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("optional") and _is_default(getattr(self, field.name), field.default):
                vars(self).pop(field.name, None)  # The class still has it.

    def __repr__(self) -> str:
        return describe(self)

    def with_setting(self, name: str, value: Any) -> Self:
        """A copy in which one field has another value."""
        changed = copy.copy(self)
        vars(changed)[name] = value
        changed.__post_init__()
        return changed

    def check(self) -> None:
        """Raise ValueError if a setting is unusable. Entry points call this with concrete values."""

    def require(self, name: str, holds: Callable[[np.ndarray], Any], wanted: str) -> None:
        """Check one numeric field."""
        value = getattr(self, name)
        if not (is_number(value) or is_table(value)) or not np.all(holds(np.asarray(value))):
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, but it is {describe(value)}.")

    def require_positive(self, *names: str) -> None:
        for name in names:
            self.require(name, lambda v: np.isfinite(v) & (v > 0), "positive and finite")

    def require_count(self, name: str, least: int = 1) -> None:
        self.require(name, lambda v: v.dtype.kind in "iu" and v >= least, f"an integer of at least {least}")


def fields_of(part: Part) -> dict[str, Any]:
    """Every setting by name, with the optional ones that are left out."""
    fields = dataclasses.fields(part)  # type: ignore[arg-type]
    left_out = [field for field in fields if field.metadata.get("optional") and field.name not in vars(part)]
    return vars(part) | {field.name: field.default for field in left_out}


def parts_of(tree: PyTree) -> Iterator[Part]:
    """Every part in a tree, inner ones first."""
    for node in jax.tree.leaves(tree, is_leaf=_is_part):
        if isinstance(node, Part):
            yield from parts_of(list(vars(node).values()))
            yield node


def check_parts(tree: PyTree) -> None:
    for part in parts_of(tree):
        for name, value in vars(part).items():
            if not _is_part(value):
                refuse_masks(f"{type(part).__name__}: {name}", value)
        part.check()


def describe(value: Any, *, open_optax: bool = True) -> str:
    """A short text for a setting that is the same in every process: it has no memory addresses.

    With `open_optax`, an Optax optimizer or schedule shows its settings. That text depends on Optax's version.
    """

    def inner(value: Any) -> str:
        return describe(value, open_optax=open_optax)

    def call(name: str, settings: dict[str, Any]) -> str:
        return f"{name}({', '.join(f'{key}={inner(v)}' for key, v in settings.items())})"

    if type(value).__repr__ is Part.__repr__:
        return call(type(value).__name__, vars(value))
    if isinstance(value, Part | str | range | jax.core.Tracer) or value is None:
        return repr(value)
    if jax.dtypes.issubdtype(value.dtype if isinstance(value, jax.Array) else float, jax.dtypes.prng_key):
        return f"key({inner(jax.random.key_data(value))})"
    if is_number(value) or is_table(value):
        array = np.asarray(value)
        return repr(array.tolist()) if array.size <= LONGEST_SPELLED_ARRAY else f"array{list(array.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {inner(v)}" for name, v in value.items()) + "}"
    if type(value) in (list, tuple):
        return "[" + ", ".join(map(inner, value)) + "]"
    if open_optax and (opened := _optax_settings(value)):
        return call(*opened)
    return getattr(value, "__name__", type(value).__name__)


def _optax_settings(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the arguments of the Optax function that made this. Optax keeps them only in closures."""
    made = getattr(value, "update", value)
    if not (getattr(made, "__module__", None) or "").startswith("optax"):
        return None
    if inspect.ismethod(made):
        return type(value).__name__, {name.lstrip("_"): v for name, v in vars(made.__self__).items()}
    if not inspect.isfunction(made) or "<locals>" not in made.__qualname__:
        return None
    maker, settings = made.__qualname__.partition(".")[0], _closure_of(made)
    if maker == "with_extra_args_support":  # This wrapper changes nothing.
        return _optax_settings(*settings.values()) or (maker, settings)
    for name, setting in _closure_of(getattr(value, "init", None)).items():
        if not any(map(callable, jax.tree.leaves(setting))):
            settings[name] = setting
    return maker, settings


def _closure_of(function: Any) -> dict[str, Any]:
    cells = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    # Some schedules turn their own integers into floats at their first call.
    return {name: float(v) if type(v) is int else v for name, v in sorted(cells.items()) if v is not function}


class Configured(Part):
    """A function with named parameters, which sweeps can reach. Floats and arrays are traced, and integers are not."""

    fn: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], /, **params: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{type(self).__name__} takes a function first, but got {describe(fn)}.")
        if "fn" in params:
            raise ValueError(f"{type(self).__name__} cannot have a parameter named 'fn'. Rename it.")
        vars(self).update(fn=fn, **params)
        self.__post_init__()

    def __post_init__(self) -> None:
        vars(self).update({name: lists_as_arrays(value) for name, value in vars(self).items()})

    def __call__(self, *args: Any) -> Any:
        params = {name: value for name, value in vars(self).items() if name != "fn"}
        try:
            return self.fn(*args, **params)
        except OverflowError:  # JAX cannot multiply an array by an integer that is too long for it.
            return self.fn(*args, **jax.tree.map(_float_if_long, params))


def _float_if_long(leaf: Any) -> Any:
    return float(leaf) if isinstance(leaf, int | np.integer) and abs(int(leaf)) > np.iinfo(np.int32).max else leaf
