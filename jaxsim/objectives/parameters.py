"""Handing the parameters of one function to another, so that a sweep moves a `Stochastic` objective's mean too."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxsim.objectives.varying import TimeVarying
from jaxsim.parts.configured import Configured, params_of


def parameters_of(fn: Callable[..., Any]) -> dict[str, Any]:
    """Those that an `Objective` names. A plain function has none."""
    if isinstance(fn, TimeVarying):
        return parameters_of(fn.fn)
    return params_of(fn) if isinstance(fn, Configured) else {}


def with_parameters(fn: Callable[..., Any], offered: dict[str, Any], leading: int = 1) -> Callable[..., Any]:
    """`fn` with these values for the parameters that it names, past its `leading` arguments."""
    if not offered:
        return fn
    if isinstance(fn, TimeVarying):
        return fn.with_setting("fn", with_parameters(fn.fn, offered, leading + 1))
    if isinstance(fn, Configured):
        for name in _named(fn.fn, offered, leading):
            fn = fn.with_setting(name, offered[name])
        return fn
    return functools.partial(fn, **{name: offered[name] for name in _named(fn, offered, leading)})


def _named(fn: Callable[..., Any], offered: dict[str, Any], leading: int) -> list[str]:
    """Those of the offered parameters that `fn` takes."""
    parameters = list(inspect.signature(fn).parameters.values())[leading:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return list(offered)
    return [parameter.name for parameter in parameters if parameter.name in offered]
