"""What each command does: one study, all of them, or a benchmark."""

import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jaxsim
from jaxsim import studies
from jaxsim.cli.folder import Folder


class Job(NamedTuple):
    """What a command was asked for."""

    folder: Folder
    figure: str
    """The formats of its figures."""
    arguments: dict[str, Any]
    """For `studies.run` or `benchmark`."""


def run_study(name: str, job: Job) -> None:
    """Run one study, print its tables and write its files."""
    job.folder.prepare({name: _files_of(name, job)})
    began = time.perf_counter()
    _save_and_print(studies.run(name, **job.arguments), job, began)
    job.folder.finish(name)


def run_all(job: Job) -> None:
    """Run every study, and write one HTML report that opens with the claims and verdicts."""
    from jaxsim.storage import replacing
    from jaxsim.studies import _report

    names = list(studies.catalogue())
    page = job.folder.path / "report.html"
    job.folder.prepare({"report": [page]} | {name: _files_of(name, job) for name in names})

    done, reasons_for_skipping = [], {}
    for name in names:
        began = time.perf_counter()
        try:
            study = studies.run(name, **job.arguments)
        except ModuleNotFoundError as error:  # An optional extra.
            reasons_for_skipping[name] = str(error)
            print(f"Skipped {name}: {error}\n", file=sys.stderr)
            continue
        _save_and_print(study, job, began)
        study.results.clear()  # They are large, and the report needs only the findings and the figure.
        done.append(study)

    job.folder.begin("report")
    with replacing(page) as partial:
        partial.write_text(_report.as_html(done, reasons_for_skipping), encoding="utf-8")
    job.folder.finish("report", *names)
    print(f"Wrote {page}.")


def run_benchmark(job: Job) -> None:
    """Compare methods at equal budgets, on COCO's problems or your own: data profiles, and who wins."""
    job.folder.prepare({"benchmark": _files_of("benchmark", job)})
    began = time.perf_counter()
    _save_and_print(jaxsim.benchmark(**job.arguments), job, began)
    job.folder.finish("benchmark")


def _files_of(name: str, job: Job) -> list[Path]:
    from jaxsim.studies import _report

    return _report.files_of(name, job.folder.path, job.figure)


def _save_and_print(study: Any, job: Job, began: float) -> None:
    job.folder.begin(study.name)
    files = study.save(job.folder.path, figure=job.figure, overwrite=True)  # The folder has checked.
    seconds = time.perf_counter() - began
    print(f"{study}\n\nWrote {', '.join(map(str, files))} in {seconds:.0f} s.\n", flush=True)
