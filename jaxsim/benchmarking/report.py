"""What a benchmark gives: its table, its figure and its files."""

import dataclasses
import functools
import html
import math
import textwrap

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from jaxsim.benchmarking.problems import EVERY_GROUP
from jaxsim.benchmarking.profiles import Contest, by_group, contest_of, profile
from jaxsim.engine.results import provenance
from jaxsim.plots import style
from jaxsim.stats import Estimate, Verdict, tables
from jaxsim.studies._frame import Study

NAME = "benchmark"
_MOST_PANELS = 12
_MOST_COLUMNS = 4
_DIGITS = 2
_BARS = slice(-1, -10, -8)  # At the budget, and at about a tenth of it.
_BAR_SPREAD = 1.4  # The bars of the methods stand side by side, within this factor.
_NOTE_WIDTH = 116


@dataclasses.dataclass(repr=False)
class Benchmark(Study):
    """What `benchmark` returns. It prints as its table, and `save` writes its figure, CSV and netCDF as a study's."""

    data: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)
    """`value` and `solved` (method, problem, run, evaluations), `diverged`, and each problem's `best`."""

    @property
    def description(self) -> str:
        return f"The share of runs solved after {self.settings['budget']:,} evaluations, with 95% intervals."

    @functools.cached_property
    def profiles(self) -> Estimate:
        """The share of runs solved, along `group`, `method` and `evaluations`."""
        return profile(self.data["solved"])

    @property
    def winners(self) -> dict[str, str | None]:
        """By group, the method that beats every other, or None if that is not resolved."""
        return {group: contest.winner for group, contest in self._contests.items()}

    @functools.cached_property
    def _contests(self) -> dict[str, Contest]:
        groups = by_group(self.data["solved"].isel(evaluations=[-1]))
        return {group: contest_of(shares.values[:, 0], self._methods) for group, shares in groups}

    @property
    def _methods(self) -> list[str]:
        return self.data["method"].values.tolist()

    def _final(self, group: str, method: str) -> Estimate:
        return self.profiles.sel(group=group, method=method).isel(evaluations=-1)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each group and method: the share solved at the end, how far it is behind, and who wins."""
        rows = []
        for group, contest in self._contests.items():
            for method in self._methods:
                behind = contest.leads.get(method, (np.nan,) * 3)
                rows.append((group, method, *self._final(group, method), *behind, contest.leader, _outcome(contest)))
        columns = ("solved", "solved_low", "solved_high", "behind", "behind_low", "behind_high", "leader", "winner")
        return pd.DataFrame(rows, columns=("group", "method", *columns))

    def to_latex(self, path: tables.File | None = None) -> str:
        """The two tables as LaTeX tabulars, which need booktabs. They are also written to `path`, if you give one."""
        escaped = ([list(map(tables.latex_text, row)) for row in rows] for rows in self._tables().values())
        return tables.written("\n".join(map(tables.as_latex, escaped)), path)

    def datatree(self) -> xr.DataTree:
        """`data` at the root, with the groups `profiles` and `runs`."""
        attrs = {"study": NAME, "settings": self.settings_text, "notes": "\n".join(self.notes), **provenance()}
        # `group` labels the problems at the root, and is an axis of the profiles.
        root = self.data.rename(group="problem_group").assign_attrs(attrs)
        return xr.DataTree.from_dict({"/": root, "profiles": xr.Dataset(self.profiles._asdict()), **self.results})

    def _tables(self) -> dict[str, tables.Rows]:
        shares = [["group", *self._methods]]
        wins = [["group", "winner", "closest contest", "lead [95%]"]]
        for group, contest in self._contests.items():
            shares.append([group, *(_spelled(self._final(group, method)) for method in self._methods)])
            if (rival := contest.closest) is not None:
                pair = f"{contest.leader} over {rival}"
                wins.append([group, _outcome(contest), pair, _spelled_lead(contest.leads[rival])])
        if len(self._methods) > max(len(self._contests), _MOST_COLUMNS):
            shares = [list(column) for column in zip(["method", *self._methods], *shares[1:], strict=True)]
        who_wins = {"Who wins: a method must lead every other by a paired interval above zero.": wins}
        return {self.description: shares, **(who_wins if len(self._methods) > 1 else {})}

    def __repr__(self) -> str:
        lines = [f"jaxsim {NAME}: {self.settings_text}"]
        for caption, rows in self._tables().items():
            lines += ["", caption, *(f"  {line}" for line in tables.as_text(rows))]
        notes = [textwrap.fill(note, _NOTE_WIDTH, initial_indent="- ", subsequent_indent="  ") for note in self.notes]
        return "\n".join([*lines, "", *notes]).rstrip()

    def _repr_html_(self) -> str:
        parts = [tables.as_html(rows, caption) for caption, rows in self._tables().items()]
        return "\n".join(parts + [f"<p><small>{html.escape(text)}</small></p>" for text in self.notes])

    def draw(self) -> None:
        """Draw a panel for all problems, and one for each of the first groups."""
        groups = sorted(self._contests, key=lambda group: group != EVERY_GROUP)[:_MOST_PANELS]
        for group, ax in zip(groups, map(style.prepared, self.axes(len(groups))), strict=True):
            for place, method in enumerate(self._methods):
                shares = self.profiles.sel(group=group, method=method).isel(evaluations=slice(1, None))
                shift = _BAR_SPREAD ** (place / len(self._methods))
                _draw_profile(ax, shares, method, bar_shift=None if group == groups[0] else shift)
            ax.set(xscale="log", ylim=(-0.02, 1.02), xlabel="evaluations", ylabel="share of runs solved")
            ax.set_title(style.literal(group))
        style.with_legend(self.figure.axes[0])


def _draw_profile(ax: Axes, shares: Estimate, method: str, bar_shift: float | None) -> None:
    """With a band, or with bars at that multiple of a few stops. A small group's bands would hide its lines."""
    evaluations, look = shares.value["evaluations"].values, style.style_of(method, ax)
    ax.plot(evaluations, shares.value, color=look.color, linestyle=look.line, label=style.legend_entry(method))
    if bar_shift is None:
        ax.fill_between(evaluations, shares.low, shares.high, color=look.color, alpha=0.15, linewidth=0)
    else:
        ax.vlines(bar_shift * evaluations[_BARS], shares.low[_BARS], shares.high[_BARS], color=look.color, alpha=0.45)


def _outcome(contest: Contest) -> str:
    return str(Verdict.NOT_RESOLVED) if contest.winner is None else contest.winner


def _spelled(share: Estimate, digits: int = _DIGITS) -> str:
    return "{:.{n}f} [{:.{n}f}, {:.{n}f}]".format(*share, n=digits)


def _spelled_lead(lead: Estimate) -> str:
    """With the digits that show on which side of zero its low end lies."""
    needed = -math.floor(math.log10(abs(lead.low))) if lead.low else 0
    return _spelled(lead, max(needed, _DIGITS))
