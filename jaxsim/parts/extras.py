"""Libraries that only the baselines need, imported when first used."""

import importlib
from types import ModuleType


def baseline_library(name: str, needed_by: str) -> ModuleType:
    """The module `name`, or an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{needed_by} needs {name.partition('.')[0]}, which could not be imported ({error}). "
            "Install jaxsim's `baselines` extra, or run `pip install evosax bbobax`."
        ) from error
