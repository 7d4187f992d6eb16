"""Settings taken apart into our own code, which never changes, and the user's functions, which may.

Each of those functions gets a stand-in that notes how it is called. The calls can then be traced again on their own.
"""

import contextlib
import contextvars
import copy
import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxsim.parts.base import Part, PyTree
from jaxsim.tracing.digests import array_digest

_PLAIN_VALUES = (type(None), bool, int, float, str, range)


class OpaqueError(Exception):
    """The user's code is used in a way that its stand-ins cannot follow."""


class Constant(NamedTuple):
    """An argument that is not traced. Its type keeps 1, 1.0 and True apart, which Python holds equal."""

    kind: type
    value: Hashable


class Call(NamedTuple):
    """One call of a user's function, with the types of its traced arguments in place of their values."""

    function: "StandIn"
    structure: Any
    """That of the pair (args, kwargs)."""
    leaves: tuple[Any, ...]
    """For each leaf of that pair, a `Constant` or the type of an array."""
    has_wide_types: bool

    @property
    def types(self) -> list[Any]:
        return [leaf for leaf in self.leaves if not isinstance(leaf, Constant)]

    def repeat(self, arrays: list[Any]) -> PyTree:
        """Make the call again, with these arrays for its traced arguments."""
        remaining = iter(arrays)
        leaves = [leaf.value if isinstance(leaf, Constant) else next(remaining) for leaf in self.leaves]
        args, kwargs = self.structure.unflatten(leaves)
        with jax.enable_x64(self.has_wide_types):
            return self.function(*args, **kwargs)


@dataclasses.dataclass
class Log:
    """What has been done with the user's functions."""

    functions: list[Callable[..., Any]]
    calls: dict[Call, None] = dataclasses.field(default_factory=dict)
    """In order, and each once."""
    is_complete: bool = True
    """Whether the calls are all that was done."""


_log: contextvars.ContextVar[Log] = contextvars.ContextVar("log")


@contextlib.contextmanager
def standing_in_for(functions: list[Callable[..., Any]]) -> Iterator[Log]:
    """In here, the stand-ins call these functions."""
    log = Log(functions)
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


@dataclasses.dataclass(frozen=True)
class StandIn:
    """Passes each call on to the user's function at its place in the settings, whichever that is today."""

    _place: int

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        log = _log.get()
        leaves, structure = jax.tree.flatten((args, kwargs))
        try:
            call = Call(self, structure, tuple(map(_noted, leaves)), has_wide_types=jax.config.jax_enable_x64)
            log.calls[call] = None
        except OpaqueError:
            log.is_complete = False
        return log.functions[self._place](*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(_log.get().functions[self._place])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        log = _log.get()
        value = getattr(log.functions[self._place], name)
        log.is_complete = False  # The attribute may change, and no call would show it.
        return value


def _noted(argument: Any) -> Hashable:
    """What a `Call` keeps of one leaf of its arguments."""
    if isinstance(argument, jax.core.Tracer):
        return jax.typeof(argument)
    if type(argument) in _PLAIN_VALUES or isinstance(argument, StandIn | np.generic):
        return Constant(type(argument), argument)
    if inspect.isfunction(argument):  # Optax is handed the loss, and as a rule ignores it.
        return Constant(type(argument), _not_to_be_called)
    raise OpaqueError


def _not_to_be_called(*args: Any, **kwargs: Any) -> NoReturn:
    raise OpaqueError


class Separated:
    """Settings with stand-ins for the user's functions.

    Args:
        settings: A tree of parts. The numbers that are traced have been replaced by their shapes.

    Raises:
        OpaqueError: If they hold the user's code or data in any other form, such as a part of the user's own class.
    """

    def __init__(self, settings: PyTree) -> None:
        self.functions: list[Callable[..., Any]] = []
        self._words: list[Hashable] = []
        self.settings = self._copy(settings)
        self.form = tuple(self._words)
        """Equal for settings that differ only in what the functions compute."""

    def _copy(self, node: Any) -> Any:
        """A node of the settings with its stand-ins. All else about it is added to the words of the form."""
        kind: Any = type(node)
        self._words.append(kind)
        if isinstance(node, Part) and _is_our_module(kind.__module__):
            self._words.extend(_class_flags(kind))
            part = copy.copy(node)
            vars(part).update(self._copy(vars(node)))
            return part
        if kind is dict:
            self._words.append(repr(list(node)))
            return {key: self._copy(value) for key, value in node.items()}
        if kind in (list, tuple):
            self._words.append(len(node))
            return kind(map(self._copy, node))
        if _is_bare_named_tuple(kind):
            return node._make(map(self._copy, node))
        return self._copy_leaf(node)

    def _copy_leaf(self, leaf: Any) -> Any:
        if type(leaf) in _PLAIN_VALUES:
            self._words.append(repr(leaf))
        elif isinstance(leaf, np.ndarray | np.generic | jax.Array) and leaf.dtype != object:
            self._words.append(array_digest(leaf))
        elif isinstance(leaf, jax.ShapeDtypeStruct) or _is_our_fixed_function(leaf):
            self._words.append(leaf)
        elif callable(leaf) and not isinstance(leaf, type) and jax.tree_util.all_leaves([leaf]):
            self._words.append(_outward_form(leaf))
            self.functions.append(leaf)
            return StandIn(len(self.functions) - 1)
        else:
            raise OpaqueError
        return leaf


def is_plain_tree(structure: Any) -> bool:
    """Whether a pytree with this structure is made and taken apart without any of the user's code."""
    if structure.node_data() is None:  # A leaf.
        return True
    kind, _ = structure.node_data()
    is_plain = kind in (type(None), dict, list, tuple) or _is_bare_named_tuple(kind)
    return is_plain and all(map(is_plain_tree, structure.children()))


def _is_our_module(name: str) -> bool:
    return name.startswith("jaxsim.")


def _is_our_function(function: Any) -> bool:
    """`functools.wraps` copies `__module__`, so the globals say where a function was written."""
    return _is_our_module(function.__globals__.get("__name__", ""))


def _is_our_fixed_function(leaf: Any) -> bool:
    """Whether this is a function of ours that can hold nothing of the user's."""
    return inspect.isfunction(leaf) and _is_our_function(leaf) and not leaf.__closure__ and not leaf.__defaults__


def _class_flags(kind: type) -> Iterator[Hashable]:
    """The flags of one of our classes, which a user may have changed. One with a method of theirs is opaque."""
    for owner in kind.__mro__[:-1]:
        for name, value in vars(owner).items():
            is_generated = name.startswith("__") and name != "__call__"  # By dataclasses.
            if inspect.isfunction(value) and not is_generated and not _is_our_function(value):
                raise OpaqueError
            if isinstance(value, int | float):
                yield value


def _is_bare_named_tuple(kind: type) -> bool:
    """Whether it has no methods or properties of its own."""
    if not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return False
    own = {name for name in dir(kind) if not name.startswith("_") or name == "__call__"}
    return own <= {*kind._fields, *dir(tuple)}


def _outward_form(function: Callable[..., Any]) -> Hashable:
    """All that can be learnt of a function through its stand-in, without a trace in the log."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError) as error:
        raise OpaqueError from error
    return *dir(function), *((parameter.name, parameter.kind) for parameter in parameters)
