"""Tables as text, HTML, LaTeX and CSV. In each of them a user's label stays text.

A table is a list of rows of strings, and its first row holds the headings.
"""

import html
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

Rows = Sequence[Sequence[str]]
File = str | os.PathLike[str]

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\n": " ",
    # In braces, or the line break before them would take them for its own options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{character: f"${character}$" for character in "<>|"},
    "ε": r"$\varepsilon$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "∞": r"$\infty$",
    "•": r"$\bullet$",
    "∇": r"$\nabla$",
    "‖": r"$\|$",
    "√": r"$\surd$",
}
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK = "αβγδζηθικλμνξπρστυφχψω" + _GREEK_CAPITALS
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SHORT_DIGITS, _ALL_DIGITS = 6, 17


def spell(labels: np.ndarray, digits: int = _SHORT_DIGITS) -> list[str]:
    """Labels as text. Fractions get these digits, or as many more as tell them apart."""
    if labels.dtype.kind != "f":
        return [str(label) for label in labels.tolist()]
    for count in range(digits, _ALL_DIGITS + 1):
        words = [f"{label:.{count}g}" for label in labels.tolist()]
        if len(set(words)) == len(np.unique(labels)):
            break
    return words


def is_label(name: Any) -> bool:
    """Whether a coordinate names the points of a sweep. Others hold the numbers behind a label, or a start's layout."""
    return name != "layout" and not str(name).endswith(".values")


def axis_title(array: xr.DataArray | xr.Dataset, name: Any) -> str:
    """What an axis counts. Under a budget, `step` counts evaluations and says so."""
    return str(array[name].attrs.get("long_name", name))


def as_text(rows: Rows) -> list[str]:
    """The table's lines, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_html(rows: Rows, caption: str = "") -> str:
    """A <table>. Notebooks are told not to typeset what lies between dollar signs in it."""

    def line(tag: str, row: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = line("th", rows[0]) + "".join(line("td", row) for row in rows[1:])
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>{body}</table>'


def as_latex(rows: Rows) -> str:
    """A tabular with the rules of booktabs. Its cells are LaTeX already."""
    heading, *body = (" & ".join(row) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def latex_text(text: str) -> str:
    """LaTeX that prints this text. pdfLaTeX has Greek letters and superscripts in formulas only."""
    return "".join(map(_latex_character, text))


def _latex_character(character: str) -> str:
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if character in _GREEK_CAPITALS else name}$"
    style = unicodedata.decomposition(character).partition(" ")[0]
    if style in ("<super>", "<sub>"):
        plain = latex_text(unicodedata.normalize("NFKC", character))
        return rf"\text{style.strip('<>')}script{{{plain}}}"
    return _LATEX.get(character, character)


def as_csv(frame: pd.DataFrame, path: File | None = None) -> str:
    """The frame's columns as CSV, also written to `path` if there is one."""
    text = frame.map(_not_a_formula).rename(columns=_not_a_formula).to_csv(index=False, lineterminator="\n")
    return written(text, path, "utf-8-sig")  # Without the byte-order mark, Excel garbles Greek.


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it does not."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def written(text: str, path: File | None, encoding: str = "utf-8") -> str:
    """The text, after writing it to `path` if there is one."""
    if path is not None:
        Path(path).expanduser().write_text(text, encoding=encoding)
    return text
