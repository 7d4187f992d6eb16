"""A benchmark's figure: the share of runs solved against evaluations, for each group of problems."""

from matplotlib.axes import Axes

from jaxsim.benchmarking.problems import EVERY_GROUP
from jaxsim.benchmarking.report import Benchmark
from jaxsim.plots import style
from jaxsim.stats import Estimate

_MOST_PANELS = 12
_STOPS_WITH_BARS = slice(-1, -10, -8)  # The last, and the one at about a tenth of the budget.
_BAR_SPREAD = 1.4
"""The bars of the methods stand side by side, within this factor along the log axis."""


def draw_profiles(outcome: Benchmark) -> None:
    """Draw a panel for all problems, and one for each of the first groups."""
    profiles = outcome.profiles.isel(evaluations=slice(1, None))  # A log axis has no place for 0.
    groups = profiles.value["group"].values.tolist()
    if EVERY_GROUP in groups:
        groups.remove(EVERY_GROUP)
        groups.insert(0, EVERY_GROUP)
    groups = groups[:_MOST_PANELS]
    panels = outcome.axes(len(groups))
    for group, ax in zip(groups, panels, strict=True):
        # A small group's bands would hide its lines.
        _draw_panel(style.prepared(ax), profiles.sel(group=group), has_bands=ax is panels[0])
        ax.set_title(style.literal(group))
    style.with_legend(panels[0])


def _draw_panel(ax: Axes, profiles: Estimate, *, has_bands: bool) -> None:
    """A line for each method, with its interval as a band or as two bars."""
    methods = profiles.value["method"].values.tolist()
    stops = profiles.value["evaluations"].values
    for index, method in enumerate(methods):
        value, low, high = profiles.isel(method=index)
        look = style.look_of(method, ax)
        ax.plot(stops, value, color=look.color, linestyle=look.line, label=style.legend_entry(method))
        if has_bands:
            style.shade(ax, stops, low, high, look)
        else:
            x = stops[_STOPS_WITH_BARS] * _BAR_SPREAD ** (index / len(methods))
            ax.vlines(x, low[_STOPS_WITH_BARS], high[_STOPS_WITH_BARS], color=look.color, alpha=0.45)
    ax.set(xscale="log", ylim=(-0.02, 1.02), xlabel="evaluations", ylabel="share of runs solved")
