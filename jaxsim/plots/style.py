"""Axes, legends, and the look of each series."""

import dataclasses
import textwrap
import weakref
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's.
_LINES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P")
_LEGEND_WIDTH = 60
_LARGEST = 1e150
"""Matplotlib's margins and ticks overflow near the largest float, which a diverging run comes close to."""


class Style(NamedTuple):
    """How one series looks."""

    color: str
    line: str
    marker: str


@dataclasses.dataclass
class _Drawn:
    """The series of one figure: each one's place in the palette, and those that each panel holds."""

    places: dict[Any, int] = dataclasses.field(default_factory=dict)
    panels: dict[int, list[str]] = dataclasses.field(default_factory=dict)


_FIGURES: weakref.WeakKeyDictionary[Any, _Drawn] = weakref.WeakKeyDictionary()


def prepared(ax: Axes | None) -> Axes:
    """These axes, or new ones, in our look."""
    if ax is None:
        import matplotlib.pyplot as plt  # Only here, since it picks a window system.

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
    return ax


def style_of(label: str, ax: Axes) -> Style:
    """The look of a series that is about to be drawn, which is that of the same label in any other panel.

    A label that comes again in one panel changes its line and marker. Series with no label each get a colour.
    """
    figure = ax.figure.figure  # The whole figure, even if the panel is in a subfigure.
    if not any(panel.lines for panel in figure.axes):  # It is new, or was cleared.
        _FIGURES.pop(figure, None)
    drawn = _FIGURES.setdefault(figure, _Drawn())
    if not ax.lines:
        drawn.panels[id(ax)] = []
    in_panel = drawn.panels.setdefault(id(ax), [])
    repeats = in_panel.count(label)
    in_panel.append(label)
    place = drawn.places.setdefault(label or repeats, len(drawn.places))
    shape = place + repeats if label else repeats
    return Style(_COLORS[place % len(_COLORS)], _LINES[shape % len(_LINES)], _MARKERS[shape % len(_MARKERS)])


def literal(text: Any) -> str:
    """Text for an axis, in which Matplotlib will see no formula."""
    return str(text).replace("$", r"\$")


def legend_entry(text: str) -> str | None:
    """Text for the legend. Matplotlib would hide an entry that starts with an underscore."""
    wrapped = "\n".join(textwrap.fill(line, _LEGEND_WIDTH) for line in text.splitlines())
    return f" {wrapped}" if wrapped.startswith("_") else wrapped or None


def with_legend(ax: Axes) -> Axes:
    """These axes, with a legend if any series has a label."""
    if ax.get_legend_handles_labels()[1]:
        for text in ax.legend(fontsize="small", framealpha=0.7, edgecolor="none").get_texts():
            text.set_parse_math(False)
    return ax


def drawable(values: np.ndarray) -> np.ndarray:
    """The values with a gap for each that is not finite, and the others within what axes can span."""
    return np.where(np.isfinite(values), np.clip(values, -_LARGEST, _LARGEST), np.nan)


def title_of(statistic: Any, name: str) -> str:
    """Words for an axis that shows a statistic of a variable."""
    function = getattr(statistic, "func", statistic)  # functools.partial keeps it there.
    word = getattr(function, "__name__", "")
    return literal(f"{word if word.isidentifier() else 'statistic'} of {name}")
