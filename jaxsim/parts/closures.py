"""Reading what functions have closed over, which is the only place where Optax keeps its settings."""

import contextlib
import inspect
from types import FunctionType
from typing import Any, NamedTuple

import jax

_IDLE_WRAPPER = "with_extra_args_support"
"""Optax wraps many optimizers in this function, which changes nothing in them."""


class Call(NamedTuple):
    """The call that made an object, as far as the object shows it."""

    name: str
    arguments: dict[str, Any]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that this one reads. Any that was never assigned is left out."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            variables[name] = cell.cell_contents
    return variables


def optax_call(value: Any) -> Call | None:
    """The call that made an Optax optimizer or schedule, or None if this is neither."""
    function = getattr(value, "update", value)  # A schedule is itself a function.
    module = getattr(function, "__module__", None) or ""
    if not module.startswith("optax"):
        return None
    if inspect.ismethod(function):
        attributes = vars(function.__self__)
        return Call(type(value).__name__, {name.lstrip("_"): setting for name, setting in attributes.items()})
    if not inspect.isfunction(function) or "<locals>" not in function.__qualname__:
        return None

    maker = function.__qualname__.partition(".")[0]
    settings = _settings_in(function)
    if maker == _IDLE_WRAPPER:
        (wrapped,) = settings.values()
        return optax_call(wrapped) or Call(maker, settings)
    for name, setting in _settings_in(getattr(value, "init", None)).items():
        holds_functions = any(map(callable, jax.tree.leaves(setting)))
        if not holds_functions:
            settings[name] = setting
    return Call(maker, settings)


def _settings_in(function: Any) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    settings = {name: value for name, value in sorted(closure_of(function).items()) if value is not function}
    # Some schedules turn their own integers into floats at their first call.
    return {name: float(value) if type(value) is int else value for name, value in settings.items()}
