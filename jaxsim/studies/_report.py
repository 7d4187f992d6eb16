"""Studies as text, as files and as one HTML page."""

import base64
import html
import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxsim.engine.results import provenance
from jaxsim.storage import replacing
from jaxsim.studies._frame import Finding, Study

_HEADINGS = ("case", "predicted", "allowed", "measured [95%]", "verdict")
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 66em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 0.5em 0 1.2em } img { max-width: 100% }
th, td { text-align: left; padding: 0.2em 1.2em 0.2em 0; border-bottom: 1px solid #ddd }
caption { text-align: left; font-weight: 600 } small { color: #555 }
"""


def _rows(findings: list[Finding]) -> list[Sequence[str]]:
    """With headings, and without the columns that are empty."""
    rows = [
        (f.case, "" if np.isnan(f.predicted) else f"{f.predicted:.5g}", f.allowed, str(f.measured), f.verdict or "")
        for f in findings
    ]
    return list(zip(*(column for column in zip(_HEADINGS, *rows, strict=True) if any(column[1:])), strict=True))


def as_text(study: Study) -> str:
    lines = [f"jaxsim {study.name}: {study.description.splitlines()[0]}", study.settings_text]
    verdicts = study.verdicts()
    for claim, findings in study.claims().items():
        rows = _rows(findings)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", f"{claim}: {verdicts[claim].upper()}" if claim in verdicts else claim]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = [textwrap.fill(note, 116, initial_indent="- ", subsequent_indent="  ") for note in study.notes]
    return "\n".join(lines + [""] * bool(notes) + notes)


def files_of(name: str, folder: Path) -> list[Path]:
    return [folder / f"{name}.png", folder / f"{name}.nc"]


def _png(study: Study) -> bytes:
    buffer = io.BytesIO()
    study.figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def save(study: Study, folder: Path) -> None:
    figure, data = files_of(study.name, folder)
    with replacing(data) as partial:
        study.datatree().to_netcdf(partial, engine="h5netcdf")
    with replacing(figure) as partial:
        partial.write_bytes(_png(study))


def _table(rows: list[Sequence[str]], caption: str = "") -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    ]
    return f"<table><caption>{html.escape(caption)}</caption>{''.join(lines)}</table>"


def as_html(studies: list[Study], skipped: dict[str, str]) -> str:
    claims: list[Sequence[str]] = [("study", "claim", "verdict")]
    claims += [(study.name, claim, verdict) for study in studies for claim, verdict in study.verdicts().items()]
    claims += [(name, f"Not run: {reason}", "not resolved") for name, reason in skipped.items()]
    parts = ["<h1>jaxsim: claims and verdicts</h1>", _table(claims)]
    parts.append("<p>A case holds if its whole 95% interval is in the allowed range, and fails if none of it is.</p>")
    for study in studies:
        parts += [
            f"<h2>{study.name}</h2>",
            *(f"<p>{html.escape(text)}</p>" for text in study.description.split("\n\n")),
        ]
        parts.append(f"<p><small>{html.escape(study.settings_text)}</small></p>")
        parts.append(f'<img alt="{study.name}" src="data:image/png;base64,{base64.b64encode(_png(study)).decode()}">')
        parts += [_table(_rows(findings), claim) for claim, findings in study.claims().items()]
        parts += [f"<p><small>{html.escape(note)}</small></p>" for note in study.notes]
    parts.append(f"<p><small>{html.escape(', '.join(f'{k} {v}' for k, v in provenance().items()))}</small></p>")
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxsim report</title><style>{_STYLE}</style>'
    return "\n".join([head, *parts, "</html>"])
