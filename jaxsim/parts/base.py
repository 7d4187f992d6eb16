"""Parts: the methods, objectives, records and all else that a simulation is configured with."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from jaxsim.parts.closures import optax_call
from jaxsim.parts.pytrees import is_part, register_part
from jaxsim.parts.streams import is_key
from jaxsim.parts.values import is_number, is_table, lists_as_arrays, refuse_masks

PyTree = Any
Number = Any  # A Python number, an array or a tracer.
LONGEST_SPELLED_ARRAY = 16
_COUNT_TYPES = (int, int | None, "int", "int | None")
"""A field with one of these annotations keeps an integer. Any other makes a float of it."""


def static(**options: Any) -> Any:
    """Declare a field of a part that changes a shape or a branch, so that a new value compiles a new program.

    Args:
        **options: Those of `dataclasses.field`, such as `default`.

    Returns:
        The field, to assign in the class's body.

    Example:
        >>> import jax
        >>> import jaxsim as js
        >>> class Batched(js.Part):
        ...     rate: float
        ...     size: int = js.static(default=8)
        >>> jax.tree.leaves(Batched(0.5))
        [0.5]
    """
    return dataclasses.field(metadata={"static": True}, **options)


def optional(*, default: Any, **options: Any) -> Any:
    """Declare a field that the part leaves out of its numbers and its description while it equals its default.

    So the default costs nothing at run time, and files that were written before the field existed still match.
    """
    return dataclasses.field(default=default, metadata={"optional": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static, optional))
class Part:
    """The base of methods, gains, explorations, objectives and records: a frozen dataclass that is also a pytree.

    A subclass only lists its fields, and needs no decorator. Its numbers are leaves, so a sweep can reach them and a
    new value compiles nothing. Functions, strings, flags and `static()` fields are part of the program.

    A list of numbers becomes an array, and an integer becomes a float unless its field is annotated `int`.

    Example:
        >>> import jaxsim as js
        >>> class Bowl(js.Part):
        ...     depth: float
        ...     def __call__(self, theta):
        ...         return self.depth * theta**2
        ...     def check(self):
        ...         self.require_positive("depth")
        >>> deeper = Bowl(1).with_setting("depth", 5)
        >>> deeper, deeper(2.0)
        (Bowl(depth=5.0), 20.0)
    """

    def __init_subclass__(cls) -> None:
        has_own_init = "__init__" in vars(cls)
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=not has_own_init)(cls)
        register_part(cls)

    def __post_init__(self) -> None:
        settings = vars(self)  # The class is frozen, so they are written here.
        counts = {field.name for field in _declared(self) if field.type in _COUNT_TYPES}
        for name, value in settings.items():
            settings[name] = _in_standard_type(value, is_count=name in counts)
        for field in _optional_fields(self):
            if _is_default(getattr(self, field.name), field.default):
                settings.pop(field.name, None)  # The class still has it.

    def __repr__(self) -> str:
        return describe(self)

    def with_setting(self, name: str, value: Any) -> Self:
        """Change one field.

        Args:
            name: The field's name.
            value: Its new value.

        Returns:
            A copy with that value. The part itself stays as it is.
        """
        changed = copy.copy(self)
        vars(changed)[name] = value
        changed.__post_init__()
        return changed

    def check(self) -> None:
        """Raise `ValueError` if a setting is unusable.

        `simulate` and the other entry points call this with concrete values. Validate here and not on construction,
        since JAX rebuilds parts with tracers in place of their numbers.
        """

    def require(self, name: str, holds: Callable[[np.ndarray], Any], wanted: str) -> None:
        """Check one numeric field, within `check`.

        Args:
            name: The field's name.
            holds: Given the value as a NumPy array, it returns a flag, or an array of flags that must all be true.
            wanted: What the value must be, in words for the message, such as "at most 1".

        Raises:
            ValueError: If the value is not numeric, or fails the test.
        """
        value = getattr(self, name)
        is_numeric = is_number(value) or is_table(value)
        if not (is_numeric and np.all(holds(np.asarray(value)))):
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, but it is {describe(value)}.")

    def require_positive(self, *names: str) -> None:
        """Check that some fields are positive and finite, as `require` does.

        Args:
            *names: The fields' names.
        """
        for name in names:
            self.require(name, lambda v: np.isfinite(v) & (v > 0), "positive and finite")

    def require_count(self, name: str, least: int = 1) -> None:
        """Check that a field is an integer, as `require` does.

        Args:
            name: The field's name.
            least: The smallest value allowed.
        """
        self.require(name, lambda v: v.dtype.kind in "iu" and v >= least, f"an integer of at least {least}")


def require_function(part: Part, name: str) -> None:
    """Check that a field can be called."""
    value = getattr(part, name)
    if not callable(value):
        raise TypeError(f"{type(part).__name__}: {name} must be a function, but it is {describe(value)}.")


def _declared(part: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(part)


def _optional_fields(part: Part) -> list[dataclasses.Field[Any]]:
    return [field for field in _declared(part) if field.metadata.get("optional")]


def _in_standard_type(value: Any, *, is_count: bool) -> Any:
    if isinstance(value, list | range):
        return lists_as_arrays(value)
    if type(value) is int and not is_count:
        return float(value)  # So that 1 and 1.5 share a program.
    if isinstance(value, float) and is_count and value.is_integer():
        return int(value)
    return value


def _is_default(value: Any, default: Any) -> bool:
    if value is default:
        return True
    is_known_number = is_number(value) and not isinstance(value, jax.core.Tracer) and np.ndim(value) == 0
    return is_known_number and is_number(default) and bool(value == default)


def fields_of(part: Part) -> dict[str, Any]:
    """Every setting by name, including the optional ones that stand at their default."""
    defaults = {field.name: field.default for field in _optional_fields(part) if field.name not in vars(part)}
    return vars(part) | defaults


def parts_of(tree: PyTree) -> Iterator[Part]:
    """Every part in a tree, inner ones first."""
    for node in jax.tree.leaves(tree, is_leaf=is_part):
        if is_part(node):
            yield from parts_of(list(vars(node).values()))
            yield node


def check_parts(tree: PyTree) -> None:
    """Raise an error if any part in the tree has an unusable setting."""
    for part in parts_of(tree):
        for name, value in vars(part).items():
            if not is_part(value):
                refuse_masks(f"{type(part).__name__}: {name}", value)
        part.check()


def describe(value: Any, *, open_optax: bool = True) -> str:
    """A short text for a setting that is the same in every process: it has no memory addresses.

    With `open_optax`, an Optax optimizer or schedule shows its settings. That text depends on Optax's version.
    """

    def inner(item: Any) -> str:
        return describe(item, open_optax=open_optax)

    def as_call(name: str, arguments: dict[str, Any]) -> str:
        listed = ", ".join(f"{key}={inner(argument)}" for key, argument in arguments.items())
        return f"{name}({listed})"

    is_plain_part = type(value).__repr__ is Part.__repr__
    if is_plain_part:
        return as_call(type(value).__name__, vars(value))
    if isinstance(value, Part | str | range | jax.core.Tracer) or value is None:
        return repr(value)
    if isinstance(value, jax.Array) and is_key(value):
        return f"key({inner(jax.random.key_data(value))})"
    if is_number(value) or is_table(value):
        array = np.asarray(value)
        return repr(array.tolist()) if array.size <= LONGEST_SPELLED_ARRAY else f"array{list(array.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {inner(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        return "[" + ", ".join(map(inner, value)) + "]"
    if open_optax and (call := optax_call(value)):
        return as_call(call.name, call.arguments)
    return getattr(value, "__name__", type(value).__name__)
