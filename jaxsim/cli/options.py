"""A command's own options. Each is taken as text and read by us, so that a doubtful number is refused."""

import functools
import inspect
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxsim.cli.functions import import_function
from jaxsim.cli.numbers import number, numbers


class Reader(NamedTuple):
    """How one kind of value is typed."""

    read: Callable[[str], Any]
    placeholder: str
    """What stands for the value in the help."""


class Option(NamedTuple):
    """One option of a command."""

    reader: Reader
    default: str | None
    """For the help only. An option that is not given is not passed on."""
    help: str


def expanded(path: str | Path) -> Path:
    """A shell leaves the ~ in --out=~/results as it is."""
    path = Path(path)
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path} starts with {path.parts[0]}, which is nobody's home folder.") from None


LIST_PLACEHOLDER = "A,B,…"
INTEGER = Reader(functools.partial(number, kind=int), "INTEGER")
NUMBER = Reader(functools.partial(number, kind=float), "NUMBER")
FOLDER = Reader(expanded, "DIR")
FUNCTION = Reader(import_function, "MODULE:NAME")


def list_of(kind: type) -> Reader:
    """The reader of a list of `int` or of `float`."""
    return Reader(functools.partial(numbers, kind=kind), LIST_PLACEHOLDER)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_options(options: dict[str, Option], typed: dict[str, Any]) -> dict[str, Any]:
    """The values of those options that were given."""
    values = {}
    for name, option in options.items():
        if typed[name] is None:
            continue
        try:
            values[name] = option.reader.read(typed[name])
        except ValueError as error:
            raise ValueError(f"{flag_of(name)}: {error}") from error
    return values


def study_option(parameter: inspect.Parameter) -> Option:
    """The option that a parameter of a study's `run` declares."""
    declared = parameter.default
    default = None
    if declared.default is not None:
        default = _as_typed(declared.default)
        if declared.full is not None:
            default += f"; {_as_typed(declared.full)} with --full"
    return Option(_reader_of(parameter.annotation), default, declared.help)


def _reader_of(annotation: Any) -> Reader:
    if typing.get_origin(annotation) is list:
        (kind,) = typing.get_args(annotation)
        return list_of(kind)
    return {int: INTEGER, float: NUMBER, Path: FOLDER}.get(annotation, FUNCTION)


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return getattr(value, "__name__", str(value))
