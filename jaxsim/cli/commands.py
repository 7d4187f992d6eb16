"""One command for each study, one for all of them, and `benchmark`."""

import inspect
import io
import sys
import time
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsim
from jaxsim import studies
from jaxsim.cli import benchmark
from jaxsim.cli.folder import Folder
from jaxsim.cli.functions import import_function
from jaxsim.cli.numbers import number, numbers

_COMMON: dict[str, tuple[Any, Any, str]] = {
    "full": (bool, False, "Run at full size."),
    "seed": (int, 0, "Fixes every draw."),
    "out": (Path, Path("results"), "The folder for the figure, the .csv of findings and the .nc of data."),
    "figure": (str, "png", "The figure's format: png, pdf or svg, or several, as in png,pdf."),
    "overwrite": (bool, False, "Replace earlier results in that folder."),
    "checkpoint": (Path | None, None, "A folder to save to as the study goes. The same command resumes from it."),
}


def _parse(name: str, text: str, kind: Any) -> Any:
    try:
        if typing.get_origin(kind) is list:
            return numbers(text, typing.get_args(kind)[0])
        if kind in (int, float):
            return number(text, kind)
        if kind is Path:
            return _expanded(Path(text))
        return import_function(text) if kind not in benchmark.READERS else kind(text)
    except ValueError as error:
        raise ValueError(f"--{name.replace('_', '-')}: {error}") from error


def _expanded(path: Path) -> Path:
    """A shell leaves the ~ in --out=~/results as it is."""
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path} starts with {path.parts[0]}, which is nobody's home folder.") from None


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


def _folder(out: Path, overwrite: bool, options: dict[str, Any]) -> Folder:
    return Folder(_expanded(out), command=ascii(sorted(options.items())), overwrite=overwrite)


def _run(name: str, folder: Folder, checkpoint: Path | None, figure: str, **options: Any) -> Any:
    began = time.perf_counter()
    study = studies.run(name, checkpoint=checkpoint and _expanded(checkpoint), **options)
    return _save(study, folder, figure, began)


def _save(study: Any, folder: Folder, figure: str, began: float) -> Any:
    folder.begin(study.name)
    files = ", ".join(map(str, study.save(folder.path, figure=figure, overwrite=True)))  # The folder has checked.
    print(f"{study}\n\nWrote {files} in {time.perf_counter() - began:.0f} s.\n", flush=True)
    return study


def _study_command(name: str) -> tuple[Callable[..., None], list[inspect.Parameter], str]:
    from jaxsim.studies import _options, _report

    parameters = _options.parameters_of(name)

    def command(out: Path, overwrite: bool, **options: Any) -> None:
        folder = _folder(out, overwrite, options)
        for parameter in parameters:
            if (text := options.pop(parameter.name)) is not None:
                options[parameter.name] = _parse(parameter.name, text, parameter.annotation)
        folder.prepare({name: _report.files_of(name, folder.path, options["figure"])})
        _run(name, folder, **options)
        folder.finish(name)

    return command, list(map(_study_parameter, parameters)), _options.module_of(name).__doc__


def _run_all(out: Path, overwrite: bool, **options: Any) -> None:
    """Run every study, and write one HTML report that opens with the claims and verdicts."""
    from jaxsim.storage import replacing
    from jaxsim.studies import _report

    folder = _folder(out, overwrite, {"all": True} | options)
    page, done, skipped = folder.path / "report.html", [], {}
    files = {name: _report.files_of(name, folder.path, options["figure"]) for name in studies.catalogue()}
    folder.prepare({"report": [page]} | files)
    for name in files:
        try:
            done.append(_run(name, folder, **options))
            done[-1].results.clear()
        except ModuleNotFoundError as error:  # An optional extra.
            skipped[name] = str(error)
            print(f"Skipped {name}: {error}\n", file=sys.stderr)
    folder.begin("report")
    with replacing(page) as partial:
        partial.write_text(_report.as_html(done, skipped), encoding="utf-8")
    folder.finish("report", *files)
    print(f"Wrote {page}.")


def _run_benchmark(out: Path, overwrite: bool, checkpoint: Path | None, figure: str, seed: int, **texts: Any) -> None:
    """Compare methods at equal budgets, on COCO's problems or your own: data profiles, and who wins."""
    from jaxsim.studies import _report

    began, folder = time.perf_counter(), _folder(out, overwrite, texts | {"figure": figure, "seed": seed})
    given = {name: _parse(name, text, benchmark.OPTIONS[name].kind) for name, text in texts.items() if text is not None}
    folder.prepare({"benchmark": _report.files_of("benchmark", folder.path, figure)})
    _save(jaxsim.benchmark(**given, seed=seed, checkpoint=checkpoint and _expanded(checkpoint)), folder, figure, began)
    folder.finish("benchmark")


def _benchmark_parameters() -> list[inspect.Parameter]:
    return [
        _parameter(name, str | None, None, option.help, show_default=option.default, metavar=option.metavar)
        for name, option in benchmark.OPTIONS.items()
    ]


def _add(app: typer.Typer, name: str, command: Any, parameters: list[inspect.Parameter], **texts: Any) -> None:
    command.__signature__ = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, **texts)(command)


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
        _add(app, name, command, own + common, help=text, short_help=summary)
    own = _benchmark_parameters() + [parameter for parameter in common if parameter.name != "full"]
    _add(app, "benchmark", _run_benchmark, own, short_help=_run_benchmark.__doc__)
    return app


def _allow_symbols() -> None:
    """Windows gives redirected output an encoding that has no Greek. A terminal keeps the one that it can show."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def main(args: list[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's own."""
    _allow_symbols()
    args = sys.argv[1:] if args is None else args
    try:
        _app(next((arg for arg in args if not arg.startswith("-")), None))(args, prog_name="jaxsim")
    except (ValueError, TypeError, MemoryError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"jaxsim: {error}")
