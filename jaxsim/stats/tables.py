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

import pandas as pd

Rows = Sequence[Sequence[str]]
File = str | os.PathLike[str]

_LATEX_OF = {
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
_LATEX_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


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
    alignment = "l" * len(rows[0])
    opening = r"\begin{tabular}{" + alignment + "}"
    return "\n".join([opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def latex_text(text: str) -> str:
    """LaTeX that prints this text. pdfLaTeX has Greek letters and superscripts in formulas only."""
    return "".join(map(_latex_character, text))


def _latex_character(character: str) -> str:
    if character in _GREEK:
        return f"$\\{_greek_name(character)}$"
    position = unicodedata.decomposition(character).partition(" ")[0]  # That of "²" is "<super> 0032".
    if position in _LATEX_SCRIPTS:
        plain = latex_text(unicodedata.normalize("NFKC", character))
        return _LATEX_SCRIPTS[position] + "{" + plain + "}"
    return _LATEX_OF.get(character, character)


def _greek_name(letter: str) -> str:
    """As LaTeX spells it. Unicode has, for instance, GREEK SMALL LETTER LAMDA."""
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if letter in _GREEK_CAPITALS else name


def as_csv(frame: pd.DataFrame, path: File | None = None) -> str:
    """The frame's columns as CSV, also written to `path` if there is one."""
    harmless = frame.map(_not_a_formula).rename(columns=_not_a_formula)
    text = harmless.to_csv(index=False, lineterminator="\n")
    return written(text, path, "utf-8-sig")  # Without the byte-order mark, Excel garbles Greek.


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it does not."""
    return f"'{cell}" if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell) else cell


def written(text: str, path: File | None, encoding: str = "utf-8") -> str:
    """The text, after writing it to `path` if there is one."""
    if path is not None:
        Path(path).expanduser().write_text(text, encoding=encoding)
    return text
