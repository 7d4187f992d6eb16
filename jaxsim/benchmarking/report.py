"""What a benchmark gives: its tables and its files."""

import dataclasses
import functools
import html
import math
import textwrap

import pandas as pd
import xarray as xr

from jaxsim.benchmarking.profiles import Contest, contests, profile
from jaxsim.engine.results import provenance
from jaxsim.stats import UNKNOWN, Estimate, tables
from jaxsim.studies._frame import Study

NAME = "benchmark"
_MOST_METHODS_ACROSS = 4
"""With more methods than this, and more than groups, the table has a row for each method."""
_DECIMALS = 2
_NOTE_WIDTH = 116
_WINS_CAPTION = "Who wins: a method must lead every other by a paired interval above zero."


@dataclasses.dataclass(repr=False)
class Benchmark(Study):
    """What `benchmark` returns. It prints as its tables, and `save` writes its figure, CSV and netCDF as a study's.

    Attributes:
        name: "benchmark", which is the stem of its files.
        full: False. Only a study has a full size.
        seed: The seed of every draw.
        checkpoint: The folder that the runs were saved to, or None.
        settings: The number of problems, the budget, the runs, the tolerances, and the dimension of COCO's problems.
        findings: Empty, since a benchmark tests no claim.
        notes: The lines under the tables: each method's settings, diverged runs, and doubtful best values.
        results: Under "runs", the last iterates and the counts that `simulate` gave.
        figure: A Matplotlib figure of the `profiles`.
        data: Each run's noise-free `value`, and the share of the tolerances that it has `solved`, along `method`,
            `problem`, `run` and `evaluations`. Also which runs `diverged`, and each problem's `best` value.

    Example:
        >>> import jaxsim as js
        >>> methods = {"bold": js.SPSA2(0.1, 0.1, js.Rademacher()), "timid": js.SPSA2(1e-3, 0.1, js.Rademacher())}
        >>> outcome = js.benchmark(methods, {"bowl": (lambda x: x @ x, [1, 2], 0)}, budget=100)
        >>> outcome.profiles.sel(group="bowl", method="timid", evaluations=100).value
        0.0
        >>> outcome.data["solved"].sel(method="bold").dims
        ('problem', 'run', 'evaluations')
    """

    data: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)

    @property
    def description(self) -> str:
        """What its first table shows."""
        return f"The share of runs solved after {self.settings['budget']:,} evaluations, with 95% intervals."

    @functools.cached_property
    def profiles(self) -> Estimate:
        """The share of runs solved, along `group`, `method` and `evaluations`."""
        return profile(self.data["solved"])

    @property
    def winners(self) -> dict[str, str | None]:
        """By group, the method that beats every other, or None if that is not resolved."""
        return {group: contest.winner for group, contest in self._contests.items()}

    def to_pandas(self) -> pd.DataFrame:
        """How each method ended in each group.

        Returns:
            A row for each `group` and `method`. `solved` is its share at the end of the budget, and `behind` is the
                lead of the group's `leader` over it; each has a `_low` and a `_high`. `winner` is the leader or
                "not resolved".
        """
        rows = [
            {
                "group": group,
                "method": method,
                **_as_columns("solved", self._final_share(group, method)),
                **_as_columns("behind", contest.leads.get(method, UNKNOWN)),
                "leader": contest.leader,
                "winner": contest.outcome,
            }
            for group, contest in self._contests.items()
            for method in self._methods
        ]
        return pd.DataFrame(rows)

    def to_latex(self, path: tables.File | None = None) -> str:
        """The printed tables as LaTeX tabulars, which need the package booktabs.

        Args:
            path: A file to write them to as well.

        Returns:
            The LaTeX, with every label escaped.
        """
        tabulars = []
        for rows in self._tables().values():
            escaped = [[tables.latex_text(cell) for cell in row] for row in rows]
            tabulars.append(tables.as_latex(escaped))
        return tables.written("\n".join(tabulars), path)

    def datatree(self) -> xr.DataTree:
        """All that `save` writes to the netCDF file.

        Returns:
            A tree with `data` at its root, and with the groups `profiles` and `runs`.
        """
        attrs = {"study": NAME, "settings": self.settings_text, "notes": "\n".join(self.notes), **provenance()}
        # `group` labels the problems at the root, and is an axis of the profiles.
        root = self.data.rename(group="problem_group").assign_attrs(attrs)
        return xr.DataTree.from_dict({"/": root, "profiles": xr.Dataset(self.profiles._asdict()), **self.results})

    def __repr__(self) -> str:
        lines = [f"jaxsim {NAME}: {self.settings_text}", ""]
        for caption, rows in self._tables().items():
            indented = [f"  {line}" for line in tables.as_text(rows)]
            lines += [caption, *indented, ""]
        for note in self.notes:
            lines.append(textwrap.fill(note, _NOTE_WIDTH, initial_indent="- ", subsequent_indent="  "))
        return "\n".join(lines).rstrip()

    def _repr_html_(self) -> str:
        html_tables = [tables.as_html(rows, caption) for caption, rows in self._tables().items()]
        html_notes = [f"<p><small>{html.escape(note)}</small></p>" for note in self.notes]
        return "\n".join(html_tables + html_notes)

    @functools.cached_property
    def _contests(self) -> dict[str, Contest]:
        return contests(self.data["solved"])

    @property
    def _methods(self) -> list[str]:
        return self.data["method"].values.tolist()

    def _final_share(self, group: str, method: str) -> Estimate:
        return self.profiles.sel(group=group, method=method).isel(evaluations=-1)

    def _tables(self) -> dict[str, tables.Rows]:
        """By caption. One method alone has no contest."""
        by_caption = {self.description: self._table_of_shares()}
        if len(self._methods) > 1:
            by_caption[_WINS_CAPTION] = self._table_of_wins()
        return by_caption

    def _table_of_shares(self) -> tables.Rows:
        rows = [
            [group, *(_spelled(self._final_share(group, method)) for method in self._methods)]
            for group in self._contests
        ]
        is_too_wide = len(self._methods) > max(len(rows), _MOST_METHODS_ACROSS)
        if is_too_wide:
            return list(zip(["method", *self._methods], *rows, strict=True))
        return [["group", *self._methods], *rows]

    def _table_of_wins(self) -> tables.Rows:
        rows = [["group", "winner", "closest contest", "lead [95%]"]]
        for group, contest in self._contests.items():
            rival = contest.closest_rival
            rows.append([group, contest.outcome, f"{contest.leader} over {rival}", _spelled_lead(contest.leads[rival])])
        return rows


def _as_columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _spelled(share: Estimate, decimals: int = _DECIMALS) -> str:
    value, low, high = (f"{number:.{decimals}f}" for number in share)
    return f"{value} [{low}, {high}]"


def _spelled_lead(lead: Estimate) -> str:
    """With the decimals that show on which side of zero its low end lies."""
    if lead.low == 0:
        return _spelled(lead)
    first_nonzero_decimal = -math.floor(math.log10(abs(lead.low)))
    return _spelled(lead, max(first_nonzero_decimal, _DECIMALS))
