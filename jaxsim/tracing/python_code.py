"""Looking into Python functions, for what a traced program cannot show."""

import dis
import functools
import inspect
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsim.parts.base import Part
from jaxsim.parts.closures import closure_of
from jaxsim.tracing.digests import array_digest, text_digest

_LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_MOST_ITEMS = 100
"""A longer container holds data, not code."""


def _is_installed(function: types.FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_LIBRARIES) or (function.__module__ or "").startswith("jaxsim.")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """This code, and that of the functions defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _named_values(function: types.FunctionType) -> dict[str, Any]:
    """What a function reads from outside. A library's globals are left out."""
    values = dict(function.__kwdefaults__ or {})
    values |= {f"default {place}": value for place, value in enumerate(function.__defaults__ or ())}
    values |= closure_of(function)
    if not _is_installed(function):
        names = {name for code in _codes(function.__code__) for name in code.co_names}
        values |= {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    return values


def _contents(item: Any) -> list[Any]:
    """What an object refers to directly, if it may lead to code."""
    if inspect.isfunction(item):
        return list(_named_values(item).values())
    if inspect.ismethod(item):
        return [item.__func__, item.__self__]
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, dict | list | tuple):
        if len(item) > _MOST_ITEMS:
            return []
        return list(item.values() if isinstance(item, dict) else item)
    if isinstance(item, type | types.ModuleType) or not (callable(item) or isinstance(item, Part)):
        return []
    methods = [value for value in vars(type(item)).values() if inspect.isfunction(value) and not _is_installed(value)]
    slots = [getattr(item, name, None) for name in vars(type(item)).get("__slots__", ())]
    return [*methods, *slots, *getattr(item, "__dict__", {}).values()]


def reachable(root: Any) -> list[Any]:
    """The functions in `root`, and all that they refer to."""
    found, pending = {}, [root]
    while pending:
        item = pending.pop()
        if id(item) not in found:
            found[id(item)] = item
            pending += _contents(item)
    return list(found.values())


def code_digest(root: Any) -> str:
    """Names the user's functions in `root` by their instructions and by the numbers and arrays that they read.

    It depends on Python's version. A variable that one of them assigns to, such as a count of calls, is left out.
    """
    functions = [item for item in reachable(root) if inspect.isfunction(item) and not _is_installed(item)]
    codes = [code for function in functions for code in _codes(function.__code__)]
    instructions = [instruction for code in codes for instruction in dis.get_instructions(code)]
    assigned = {each.argval for each in instructions if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    words = [f"{each.opname} {each.argrepr}" for each in instructions if _is_spelled_alike(each.argval)]
    for function in functions:
        for name, value in _named_values(function).items():
            is_data = isinstance(value, int | float | np.number | np.ndarray) and np.asarray(value).dtype != object
            if is_data and name not in assigned:
                words.append(array_digest(value))
    return text_digest(" ".join(words))


def _is_spelled_alike(argument: Any) -> bool:
    """Whether its text is the same in every process."""
    return not isinstance(argument, types.CodeType | frozenset)
