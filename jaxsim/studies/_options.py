"""A study's options. They are the parameters of its module's `run`, so a command can be made from that signature."""

import importlib
import inspect
from typing import Any, NamedTuple

from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole

_LEAST = {"runs": 8, "steps": 1_000}


class Option(NamedTuple):
    default: Any
    help: str
    full: Any = None
    """The default with --full, if it is another."""


def option(default: Any, help: str, full: Any = None) -> Any:
    """Declare a study's option, as the default of a parameter of its `run`."""
    return Option(default, help, full)


def module_of(name: str) -> Any:
    return importlib.import_module(f"jaxsim.studies.{name.replace('-', '_')}")


def parameters_of(name: str) -> list[inspect.Parameter]:
    _study, *options = inspect.signature(module_of(name).run).parameters.values()
    return options


def settings_of(name: str, given: dict[str, Any], *, full: bool) -> dict[str, Any]:
    """The value of every option: the one given, or else its default."""
    settings = {}
    for parameter in parameters_of(name):
        declared = parameter.default
        is_enlarged = full and declared.full is not None
        settings[parameter.name] = declared.full if is_enlarged else declared.default
    if unknown := given.keys() - settings.keys():
        raise ValueError(f"{name} has no option {unknown.pop()!r}. It has: {', '.join(settings)}.")
    if "objective" in given and "start" not in given:
        raise ValueError("An objective of your own needs a start too, which sets its dimension.")
    settings |= given
    for size in _LEAST.keys() & settings.keys():
        settings[size] = whole(size, settings[size], _LEAST[size], MAX_STEPS)
    return settings


def distinct(name: str, values: list[float]) -> list[float]:
    """An option's numbers in rising order."""
    if len(set(values)) != len(values) or not values:
        raise ValueError(f"{name} must list distinct numbers, but it is {values}.")
    return sorted(values)
