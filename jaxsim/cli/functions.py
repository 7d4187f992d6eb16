"""The user's own function, methods or problems, named on the command line."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def import_function(text: str) -> Callable[..., Any]:
    """The function that `module:function` or `file.py:function` names."""
    function = import_value(text, "function")
    if not callable(function):
        raise ValueError(f"{text} is not a function.")
    return function


def import_value(text: str, kind: str) -> Any:
    """What `module:name` or `file.py:name` names. `kind` is the word for it in an error."""
    import jax

    source, _, name = text.rpartition(":")
    if not source:
        raise ValueError(f"write it as module:{kind} or file.py:{kind}, not {text!r}.")
    try:
        with jax.enable_x64(True):  # Otherwise the arrays that the module builds would be rounded to float32.
            names = _names_in_file(Path(source)) if source.endswith(".py") else _names_in_module(source, Path.cwd())
    except (ImportError, OSError, SyntaxError) as error:
        raise ValueError(f"cannot import {source}: {error}") from error
    if name not in names:
        raise ValueError(f"{source} has no {kind} named {name!r}.")
    return names[name]


def _names_in_module(module: str, root: Path) -> dict[str, Any]:
    sys.path.insert(0, str(root))
    return vars(importlib.import_module(module))


def _names_in_file(path: Path) -> dict[str, Any]:
    """Run a file so that it can import its neighbours: by their own names, by their package's, or relatively."""
    path = path.expanduser().resolve(strict=True)
    root = _folder_above_packages(path)
    module_parts = path.relative_to(root).with_suffix("").parts
    is_in_package = root != path.parent
    is_importable = not any("." in part for part in module_parts)
    if is_in_package and is_importable:
        return _names_in_package(path, root, module_parts)
    sys.path.insert(0, str(path.parent))
    sys.path += [str(Path.cwd()), str(path.parent.parent)]  # A folder is a package even without __init__.py.
    return runpy.run_path(str(path), run_name=f"{path.parent.name}.{path.stem}")


def _folder_above_packages(path: Path) -> Path:
    """The nearest folder around a file that has no __init__.py."""
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            return folder
    return path.parents[-1]


def _names_in_package(path: Path, root: Path, module_parts: tuple[str, ...]) -> dict[str, Any]:
    sys.path += [str(path.parent), str(Path.cwd())]
    names = _names_in_module(".".join(module_parts), root)
    if not path.samefile(names["__file__"]):
        raise ImportError(f"the name {module_parts[0]!r} already belongs to {names['__file__']}. Rename your package.")
    return names
