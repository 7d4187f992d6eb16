"""Libraries that come with one of the package's extras, imported when first used."""

import importlib
from types import ModuleType

_PACKAGES = {"baselines": "evosax bbobax", "cuda": "cuda-bindings"}
"""What each extra adds."""


def extra_library(name: str, extra: str, needed_by: str) -> ModuleType:
    """The module `name`, or an error that says which extra has it and what it is needed by."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{needed_by} needs {name.partition('.')[0]}, which could not be imported ({error}). "
            f"Install jaxsim's `{extra}` extra, or run `pip install {_PACKAGES[extra]}`."
        ) from error


def baseline_library(name: str, needed_by: str) -> ModuleType:
    """A module of the `baselines` extra."""
    return extra_library(name, "baselines", needed_by)
