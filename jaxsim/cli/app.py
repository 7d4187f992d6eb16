"""From the command line to a job. Typer parses the line and writes the help."""

import functools
import inspect
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import jaxsim
from jaxsim import studies
from jaxsim.cli import benchmark, commands
from jaxsim.cli.folder import Folder
from jaxsim.cli.options import Option, expanded, flag_of, read_options, study_option
from jaxsim.cli.program_cache import keep_compiled_programs

_USERS_ERRORS = (ValueError, TypeError, MemoryError, OSError, ModuleNotFoundError)
"""These end a command with their message, and without a traceback."""


def _parameter(name: str, kind: Any, default: Any, help: str, **settings: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(flag_of(name), help=help, **settings)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_FULL = _parameter("full", bool, False, "Run at full size.")
_COMMON = [
    _parameter("seed", int, 0, "Fixes every draw."),
    _parameter("out", Path, Path("results"), "The folder for the figure, the .csv of findings and the .nc of data."),
    _parameter("figure", str, "png", "The figure's format: png, pdf or svg, or several, as in png,pdf."),
    _parameter("overwrite", bool, False, "Replace earlier results in that folder."),
    _parameter(
        "checkpoint", Path | None, None, "A folder to save to as the study goes. The same command resumes from it."
    ),
]


class _Command(NamedTuple):
    run: Callable[[commands.Job], None]
    help: str
    options: dict[str, Option]
    """Its own, beside the common ones."""
    has_full_size: bool = True


def main(args: list[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's own."""
    _allow_symbols()
    args = sys.argv[1:] if args is None else args
    chosen = next((arg for arg in args if not arg.startswith("-")), None)
    try:
        app = _app(chosen)
        app(args, prog_name="jaxsim")
    except _USERS_ERRORS as error:
        sys.exit(f"jaxsim: {error}")


def _allow_symbols() -> None:
    """Windows gives redirected output an encoding that has no Greek. A terminal keeps the one that it can show."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def _app(chosen: str | None) -> typer.Typer:
    """Only the chosen study is imported to learn its options. The others need just their line in the help."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name, summary in studies.catalogue().items():
        study = _Command(functools.partial(commands.run_study, name), summary, options={})
        _add(app, name, _with_own_options(study, name) if name == chosen else study)
    _add(app, "all", _Command(commands.run_all, commands.run_all.__doc__ or "", options={}))
    text = commands.run_benchmark.__doc__ or ""
    _add(app, "benchmark", _Command(commands.run_benchmark, text, benchmark.OPTIONS, has_full_size=False))
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(jaxsim.__version__)
        raise typer.Exit


def _root(version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show it.")] = False) -> None:
    """Test claims about gradient-free optimizers by simulation. Each command prints a table with verdicts."""


def _with_own_options(study: _Command, name: str) -> _Command:
    from jaxsim.studies import _options

    options = {parameter.name: study_option(parameter) for parameter in _options.parameters_of(name)}
    return study._replace(help=_options.module_of(name).__doc__, options=options)


def _add(app: typer.Typer, name: str, command: _Command) -> None:
    def invoke(**typed: Any) -> None:
        job = _job(command, **typed)
        keep_compiled_programs()  # Only now, since the user's own file may have set up a cache.
        command.run(job)

    parameters = [_text_parameter(name, option) for name, option in command.options.items()]
    if command.has_full_size:
        parameters.append(_FULL)
    parameters += _COMMON
    # Typer learns a command's options from the signature of its function.
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    summary = command.help.partition("\n")[0]
    app.command(name, help=command.help, short_help=summary)(invoke)


def _text_parameter(name: str, option: Option) -> inspect.Parameter:
    shown = option.default or False
    return _parameter(name, str | None, None, option.help, show_default=shown, metavar=option.reader.placeholder)


def _job(command: _Command, *, out: Path, overwrite: bool, **typed: Any) -> commands.Job:
    folder = Folder(expanded(out), command=ascii(sorted(typed.items())), overwrite=overwrite)
    arguments = read_options(command.options, typed)
    arguments["seed"] = typed["seed"]
    arguments["checkpoint"] = None if typed["checkpoint"] is None else expanded(typed["checkpoint"])
    if command.has_full_size:
        arguments["full"] = typed["full"]
    return commands.Job(folder=folder, figure=typed["figure"], arguments=arguments)
