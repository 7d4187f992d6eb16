"""Axes, legends, and the look of each series."""

import dataclasses
import textwrap
import weakref
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

MOST_TICKS = 8
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's.
_LINES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P")
_LEGEND_WIDTH = 60
_LARGEST_DRAWN = 1e150
"""Matplotlib's margins and ticks overflow near the largest float, which a diverging run comes close to."""


class Look(NamedTuple):
    """How one series is drawn."""

    color: str
    line: str
    marker: str


@dataclasses.dataclass
class _History:
    """The series that have been drawn in one figure."""

    places: dict[str | int, int] = dataclasses.field(default_factory=dict)
    """Each one's place in the palette. A series is known by its label, or without one by its number in its panel."""
    labels: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """By the id of a panel, the labels that it holds."""


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def prepared(ax: Axes | None) -> Axes:
    """These axes, or new ones, with our frame and grid."""
    if ax is None:
        import matplotlib.pyplot as plt  # Only here, since it picks a window system.

        ax = plt.figure(figsize=(6, 4), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
    return ax


def look_of(label: str, ax: Axes) -> Look:
    """The look of a series that is about to be drawn, which is that of the same label in any other panel.

    A label that comes again in one panel changes its line and marker. Series with no label each get a colour.
    """
    history = _history_of(ax)
    labels_in_panel = history.labels.setdefault(id(ax), [])
    repeats = labels_in_panel.count(label)
    labels_in_panel.append(label)
    if label:
        place = history.places.setdefault(label, len(history.places))
        shape = place + repeats
    else:
        place = history.places.setdefault(repeats, len(history.places))
        shape = repeats
    return Look(
        color=_COLORS[place % len(_COLORS)],
        line=_LINES[shape % len(_LINES)],
        marker=_MARKERS[shape % len(_MARKERS)],
    )


def _history_of(ax: Axes) -> _History:
    """That of the panel's figure. A figure or a panel with no lines is new or was cleared, and starts afresh."""
    figure = ax.figure.figure  # The whole figure, even if the panel is in a subfigure.
    if not any(panel.lines for panel in figure.axes):
        _histories.pop(figure, None)
    history = _histories.setdefault(figure, _History())
    if not ax.lines:
        history.labels.pop(id(ax), None)
    return history


def shade(ax: Axes, x: np.ndarray, bottom: np.ndarray, top: np.ndarray, look: Look) -> None:
    """Draw a pale band in the colour of a series."""
    ax.fill_between(x, bottom, top, color=look.color, alpha=0.15, linewidth=0)


def literal(text: Any) -> str:
    """Text for an axis, in which Matplotlib will see no formula."""
    return str(text).replace("$", r"\$")


def legend_entry(text: str) -> str | None:
    """Text for the legend, or None for no entry."""
    wrapped = "\n".join(textwrap.fill(line, _LEGEND_WIDTH) for line in text.splitlines())
    if wrapped.startswith("_"):  # Matplotlib would hide it.
        return f" {wrapped}"
    return wrapped or None


def with_legend(ax: Axes) -> Axes:
    """These axes, with a legend if any series has a label."""
    _, entries = ax.get_legend_handles_labels()
    if entries:
        legend = ax.legend(fontsize="small", framealpha=0.7, edgecolor="none")
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def drawable(values: np.ndarray) -> np.ndarray:
    """The values with a gap for each that is not finite, and the others within what axes can span."""
    return np.where(np.isfinite(values), np.clip(values, -_LARGEST_DRAWN, _LARGEST_DRAWN), np.nan)


def function_behind(statistic: Any) -> Any:
    """The function that a `functools.partial` wraps, or else the statistic itself."""
    return getattr(statistic, "func", statistic)


def title_of(statistic: Any, name: str) -> str:
    """Words for an axis that shows a statistic of a variable."""
    function_name = getattr(function_behind(statistic), "__name__", "")
    if not function_name.isidentifier():  # Such as "<lambda>".
        function_name = "statistic"
    return literal(f"{function_name} of {name}")
