"""Studies as text, as tables, as files and as one HTML page."""

import base64
import html
import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np

from jaxsim.engine.results import provenance
from jaxsim.stats import Verdict, tables
from jaxsim.stats.estimate import as_formula
from jaxsim.storage import replacing

if TYPE_CHECKING:
    from jaxsim.studies._findings import Finding
    from jaxsim.studies._frame import Study

FIGURE_FORMATS = ("png", "pdf", "svg")
_HEADINGS = ("case", "predicted", "allowed", "measured [95%]", "verdict", "theory at this size")
_MEASURED = _HEADINGS.index("measured [95%]")
_NOTE_WIDTH = 116
_OURS = "our own question"
_RULE = (
    "A case holds if its whole 95% interval is in the allowed range, and fails if none of it is. "
    "A miss that theory expects of so short a run is not yet asymptotic."
)
_SYMBOLS = (
    "α is the step size, ε• the scale of the probes, θ* the point where runs settle, "
    "and Σ the asymptotic covariance of the update."
)
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 66em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 0.5em 0 1.2em } img { max-width: 100% }
th, td { text-align: left; padding: 0.2em 1.2em 0.2em 0; border-bottom: 1px solid #ddd }
caption { text-align: left; font-weight: 600 } small { color: #555 }
"""


def _cells(finding: "Finding") -> list[str]:
    predicted = "" if np.isnan(finding.predicted) else f"{finding.predicted:.5g}"
    excuse = ""
    if finding.forecast and finding.verdict == Verdict.NOT_YET_ASYMPTOTIC:
        excuse = "{:.3g} ({:.3g} to {:.3g})".format(*finding.forecast)
    return [finding.case, predicted, finding.allowed, str(finding.measured), finding.verdict or "", excuse]


def _without_empty_columns(rows: tables.Rows) -> tables.Rows:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


def _rows(findings: list["Finding"]) -> tables.Rows:
    return _without_empty_columns([_HEADINGS, *map(_cells, findings)])


def _captioned_rows(study: "Study") -> dict[str, tables.Rows]:
    """A table for each claim, under the claim, its verdict and its source."""
    verdicts, sources = study.verdicts(), study.sources()
    by_caption = {}
    for claim, findings in study.claims().items():
        caption = claim
        if claim in verdicts:
            caption = f"{claim}: {verdicts[claim].upper()} ({sources[claim] or _OURS})"
        by_caption[caption] = _rows(findings)
    return by_caption


def _title(study: "Study") -> str:
    return f"jaxsim {study.name}: {study.description.splitlines()[0]}"


def as_text(study: "Study") -> str:
    """What the command prints."""
    lines = [_title(study), study.settings_text]
    for caption, rows in _captioned_rows(study).items():
        lines += ["", caption, *(f"  {line}" for line in tables.as_text(rows))]
    if study.notes:
        lines.append("")
    lines += [textwrap.fill(note, _NOTE_WIDTH, initial_indent="- ", subsequent_indent="  ") for note in study.notes]
    return "\n".join(lines)


def as_latex(study: "Study", path: tables.File | None) -> str:
    """A tabular for each claim, under a comment that names it."""
    parts = []
    for claim, findings in study.claims().items():
        rows = [list(map(tables.latex_text, cells)) for cells in (_HEADINGS, *map(_cells, findings))]
        for row, finding in zip(rows[1:], findings, strict=True):
            row[_MEASURED] = as_formula(finding.measured)
        parts.append(f"% {tables.latex_text(claim)}\n{tables.as_latex(_without_empty_columns(rows))}")
    return tables.written("\n".join(parts), path)


def files_of(name: str, folder: Path, figure: str | Sequence[str] = "png") -> list[Path]:
    """The files of a study: its figure in each of these formats, its findings, and its data."""
    words = figure.replace(",", " ").split() if isinstance(figure, str) else figure
    formats = list(dict.fromkeys(word.lower().lstrip(".") for word in words))
    if not formats or not set(formats) <= set(FIGURE_FORMATS):
        raise ValueError(f"figure must be one or more of {', '.join(FIGURE_FORMATS)}, but it is {figure!r}.")
    return [folder / f"{name}.{suffix}" for suffix in (*formats, "csv", "nc")]


def _picture(study: "Study", kind: str) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # TrueType. Many journals refuse the default, Type 3.
        study.figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def write(study: "Study", files: list[Path]) -> None:
    """Write those of `files_of`. The data come first, so that a fault in a figure cannot lose them."""
    *figures, findings, data = files
    with replacing(data) as partial:
        study.datatree().to_netcdf(partial, engine="h5netcdf")
    with replacing(findings) as partial:
        study.to_csv(partial)
    for figure in figures:
        with replacing(figure) as partial:
            partial.write_bytes(_picture(study, figure.suffix.lstrip(".")))


def _small(text: str) -> str:
    return f"<p><small>{html.escape(text)}</small></p>"


def _findings_as_html(study: "Study") -> list[str]:
    found = [tables.as_html(rows, caption) for caption, rows in _captioned_rows(study).items()]
    return found + [_small(note) for note in study.notes]


def as_notebook_html(study: "Study") -> str:
    """What a notebook shows."""
    title = f"<p><b>{html.escape(_title(study))}</b></p>"
    return "\n".join([title, _small(study.settings_text), *_findings_as_html(study)])


def _summary(studies: list["Study"], skipped: dict[str, str]) -> list[str]:
    """The sources' claims, our own questions, and the studies that did not run, each as a table."""
    claims = [
        (study.name, claim, study.sources()[claim], verdict)
        for study in studies
        for claim, verdict in study.verdicts().items()
    ]
    sourced = [(name, claim, source, verdict) for name, claim, source, verdict in claims if source]
    ours = [(name, claim, "", verdict) for name, claim, source, verdict in claims if not source]
    groups: dict[str, tables.Rows] = {"The sources' claims": sourced, "Our own questions": ours}
    headings = ("study", "claim", "source", "verdict")
    parts = [tables.as_html(_without_empty_columns([headings, *rows]), title) for title, rows in groups.items() if rows]
    if skipped:
        parts.append(tables.as_html([("study", "reason"), *skipped.items()], "Not run"))
    return parts


def as_html(studies: list["Study"], skipped: dict[str, str]) -> str:
    """One page that needs no other file. `skipped` has the reason for each study that did not run."""
    links = " · ".join(f'<a href="#{study.name}">{study.name}</a>' for study in studies)
    parts = ["<h1>jaxsim: claims and verdicts</h1>", f"<p>{_RULE}</p>", f"<p>{_SYMBOLS}</p>", f"<nav>{links}</nav>"]
    parts += _summary(studies, skipped)
    for study in studies:
        picture = base64.b64encode(_picture(study, "png")).decode()
        parts.append(f'<h2 id="{study.name}">{study.name}</h2>')
        parts += [f"<p>{html.escape(text)}</p>" for text in study.description.split("\n\n")]
        parts.append(_small(study.settings_text))
        parts.append(f'<img alt="{study.name}" src="data:image/png;base64,{picture}">')
        parts += _findings_as_html(study)
    parts.append(_small(", ".join(f"{name} {version}" for name, version in provenance().items())))
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>jaxsim report</title><style>{_STYLE}</style>",
    ]
    return "\n".join([*head, *parts, "</html>"])
