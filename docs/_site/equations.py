"""Turns LaTeX into MathML as the site is built, so that a browser needs no script and no network to show it."""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor

# What pymdownx.arithmatex makes of $…$ and $$…$$.
_MARKED = re.compile(r'<(?P<tag>span|div) class="arithmatex">\\[(\[](?P<latex>.*?)\\[)\]]</(?P=tag)>', re.DOTALL)
# A browser would stretch and space the bars of |x| and ‖x‖ as it does operators.
_BAR = re.compile(r'<mo(?: stretchy="false")?>(&#x0007C;|&#x02016;)</mo>')
_COMMAND = re.compile(r"\\[A-Za-z]+")


def _as_mathml(marked: re.Match[str]) -> str:
    tag, latex = marked["tag"], html.unescape(marked["latex"]).strip()
    # The converter knows this layout only by its other name.
    mathml = convert(latex.replace("{aligned}", "{align*}"), display="block" if tag == "div" else "inline")
    if unknown := _COMMAND.search(mathml):
        raise ValueError(f"latex2mathml does not know {unknown[0]}, in: {latex}")
    mathml = _BAR.sub(r"<mi>\1</mi>", mathml)
    return f'<{tag} class="equation">{mathml}</{tag}>'


class _Converter(Postprocessor):
    def run(self, text: str) -> str:
        return _MARKED.sub(_as_mathml, text)


class Equations(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.postprocessors.register(_Converter(md), "equations", priority=0)
