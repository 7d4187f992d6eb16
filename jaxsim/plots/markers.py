"""One series of estimates, as markers with their intervals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsim.plots import style
from jaxsim.plots.points import is_text

_MOST_UNSLANTED_CHARACTERS = 40
"""Names along an axis are slanted once they have more characters than this in all."""
_BOTTOM_EDGE, _TOP_EDGE = 0, 1


def draw_markers(ax: Axes, x: np.ndarray, estimates: np.ndarray, predicted: Any, *, label: str, legend: str) -> None:
    """Draw the rows (value, low, high) of `estimates`, and any prediction. The label sets the look."""
    look = style.look_of(label, ax)
    are_names = is_text(x)
    if are_names:
        x = np.array([style.literal(name) for name in x])
        _make_room_for_names(ax, x)

    value, low, high = style.drawable(estimates)
    bottom = np.where(np.isnan(low), value, low)
    top = np.where(np.isnan(high), value, high)
    ax.vlines(x, bottom, top, color=look.color)
    line = ":" if predicted is None and not are_names else "none"
    entry = style.legend_entry(legend)
    ax.plot(x, value, color=look.color, marker=look.marker, markersize=5, linestyle=line, label=entry)

    if predicted is not None and are_names:  # No line joins names.
        ax.plot(x, np.asarray(predicted), color=look.color, linestyle="none", marker="_", markersize=18)
    elif predicted is not None:
        ax.plot(x, np.asarray(predicted), color=look.color, linestyle=look.line, linewidth=1)
    _mark_what_is_infinite(ax, x, estimates, look.color)


def _make_room_for_names(ax: Axes, names: np.ndarray) -> None:
    ax.set_xmargin(0.2)
    if sum(map(len, names)) > _MOST_UNSLANTED_CHARACTERS:
        ax.tick_params(axis="x", labelrotation=30)


def _mark_what_is_infinite(ax: Axes, x: np.ndarray, estimates: np.ndarray, color: str) -> None:
    """On the panel's edge: a triangle for an interval with no end on that side, and × for a missing value."""

    def mark(is_marked: np.ndarray, marker: str, edge: int) -> None:
        if is_marked.any():
            heights = np.full(is_marked.sum(), edge)
            ax.plot(x[is_marked], heights, marker, color=color, transform=ax.get_xaxis_transform(), clip_on=False)

    value, low, high = estimates
    has_value = np.isfinite(value)
    mark(has_value & np.isinf(low), "v", _BOTTOM_EDGE)
    mark(has_value & np.isinf(high), "^", _TOP_EDGE)
    mark(~has_value, "x", _TOP_EDGE)
