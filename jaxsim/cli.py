"""The `jaxsim` command: arguments in, tables and files out."""

import importlib
import inspect
import re
import runpy
import sys
import tempfile
import time
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsim
from jaxsim import studies

_COMMON: dict[str, tuple[Any, Any, str]] = {
    "full": (bool, False, "Run at full size."),
    "seed": (int, 0, "Fixes every draw."),
    "out": (Path, Path("results"), "The folder for the figure and the .nc file."),
    "overwrite": (bool, False, "Replace earlier results in that folder."),
    "checkpoint": (Path | None, None, "A folder to save to as the study goes. The same command resumes from it."),
}


def _number(text: str, kind: type) -> Any:
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None
    if kind is int and not value.is_integer():
        raise ValueError(f"{text!r} is not a whole number.")
    return kind(value)


def _import_function(text: str) -> Callable[..., Any]:
    import jax

    source, _, name = text.rpartition(":")
    if not source:
        raise ValueError(f"write it as module:function or file.py:function, not {text!r}.")
    sys.path.insert(0, str(Path(source).parent) if source.endswith(".py") else "")
    try:
        with jax.enable_x64(True):  # Otherwise the arrays that the module builds would be rounded to float32.
            names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (ImportError, OSError, SyntaxError) as error:
        raise ValueError(f"cannot import {source}: {error}") from error
    if not callable(names.get(name)):
        raise ValueError(f"{source} has no function named {name!r}.")
    return names[name]


def _parse(name: str, text: str, kind: Any) -> Any:
    try:
        if typing.get_origin(kind) is list:
            return [_number(word, typing.get_args(kind)[0]) for word in re.split(r"[\s,]+", text.strip("[](), "))]
        return _number(text, kind) if kind in (int, float) else Path(text) if kind is Path else _import_function(text)
    except ValueError as error:
        raise ValueError(f"--{name.replace('_', '-')}: {error}") from error


def _parameter(name: str, kind: Any, default: Any, text: str, **settings: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(f"--{name.replace('_', '-')}", help=text, **settings)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _study_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    def spell(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else getattr(value, "__name__", str(value))

    default, text, full = parameter.default
    shown = default is not None and spell(default) + (f"; {spell(full)} with --full" if full is not None else "")
    kinds = {int: "INTEGER", float: "NUMBER", Path: "DIR", list: "A,B,…"}
    metavar = kinds.get(typing.get_origin(parameter.annotation) or parameter.annotation, "MODULE:NAME")
    return _parameter(parameter.name, str | None, None, text, show_default=shown, metavar=metavar)


def _prepare(out: Path, files: list[Path], overwrite: bool) -> None:
    """Fail before the work, not after it."""
    if not overwrite and (earlier := [path for path in files if path.exists()]):
        raise ValueError(f"{earlier[0]} exists. Pass --overwrite to replace it, or choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()


def _run(name: str, out: Path, **options: Any) -> Any:
    from jaxsim.studies import _report

    began = time.perf_counter()
    study = studies.run(name, **options)
    _report.save(study, out)
    files = " and ".join(map(str, _report.files_of(name, out)))
    print(f"{_report.as_text(study)}\n\nWrote {files} in {time.perf_counter() - began:.0f} s.\n", flush=True)
    return study


def _study_command(name: str) -> tuple[Callable[..., None], list[inspect.Parameter], str]:
    from jaxsim.studies import _frame, _report

    parameters = _frame.parameters_of(name)

    def command(out: Path, overwrite: bool, **options: Any) -> None:
        for parameter in parameters:
            if (text := options.pop(parameter.name)) is not None:
                options[parameter.name] = _parse(parameter.name, text, parameter.annotation)
        _prepare(out, _report.files_of(name, out), overwrite)
        _run(name, out, **options)

    return command, list(map(_study_parameter, parameters)), _frame.module_of(name).__doc__


def _run_all(out: Path, overwrite: bool, **options: Any) -> None:
    """Run every study, and write one HTML report that opens with the claims and verdicts."""
    from jaxsim.studies import _report

    page, done, skipped = out / "report.html", [], {}
    _prepare(out, [page, *(path for name in studies.catalogue() for path in _report.files_of(name, out))], overwrite)
    for name in studies.catalogue():
        try:
            done.append(_run(name, out, **options))
            done[-1].results.clear()
        except ModuleNotFoundError as error:  # An optional extra.
            skipped[name] = str(error)
            print(f"Skipped {name}: {error}\n", file=sys.stderr)
    page.write_text(_report.as_html(done, skipped), encoding="utf-8")
    print(f"Wrote {page}.")


def _show_version(asked: bool) -> None:
    if asked:
        print(jaxsim.__version__)
        raise typer.Exit


def _app(chosen: str | None) -> typer.Typer:
    """Only the chosen study is imported, so that help answers at once."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def root(
        version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show it.")] = False,
    ) -> None:
        """Test claims about gradient-free optimizers by simulation. Each command prints a table with verdicts."""

    common = [_parameter(name, *spec) for name, spec in _COMMON.items()]
    for name, summary in (studies.catalogue() | {"all": _run_all.__doc__ or ""}).items():
        command, own, text = _study_command(name) if name == chosen != "all" else (_run_all, [], summary)
        command.__signature__ = inspect.Signature(own + common)  # type: ignore[union-attr]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + common}
        app.command(name, help=text, short_help=summary)(command)
    return app


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    try:
        _app(next((arg for arg in args if not arg.startswith("-")), None))(args, prog_name="jaxsim")
    except (ValueError, TypeError, MemoryError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"jaxsim: {error}")
