"""What every study shares: simulations, findings, a figure and files."""

import dataclasses
import inspect
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsim.engine.results import RunWarning, provenance
from jaxsim.engine.simulate import simulate
from jaxsim.parts.base import describe
from jaxsim.stats import Estimate, Verdict, tables
from jaxsim.studies import _report
from jaxsim.studies._findings import Finding, judged, overall
from jaxsim.studies._labelled import cases
from jaxsim.studies._options import module_of

_COLUMNS = ("claim", "case", "predicted", "allowed", *Estimate._fields, "verdict", "source")
_PANEL_WIDTH, _PANEL_HEIGHT, _MARGIN = 4.6, 3.7, 0.4
"""In inches."""


def _as_name(label: str) -> str:
    """A label as a file's or a netCDF group's name."""
    return re.sub(r"[^A-Za-z0-9]+", "_", label.replace(".", "")).strip("_")


def _as_range(low: float, high: float) -> str:
    if high == np.inf:
        return f"≥ {low:.4g}"
    if low == -np.inf:
        return f"≤ {high:.4g}"
    return f"{low:.4g} to {high:.4g}"


@dataclasses.dataclass(repr=False)
class Study:
    """A study's findings, figure and simulations, as `run` returns them.

    It prints as its tables, and shows as them in a notebook. A study's own code fills it in by `simulate`, `check`,
    `show` and `axes`.

    Args:
        name: The study's, from `catalogue()`.
        full: Whether its options defaulted to their full size.
        seed: The seed of its simulations.
        checkpoint: The folder of its checkpoints, if it has any.
        settings: The value of each option.
        findings: One for each case of each claim. `to_pandas` gives them as a table.
        notes: Warnings and remarks, which print under the tables.
        results: By label, each simulation's result.
        figure: Its Matplotlib figure.

    Example:
        >>> import jaxsim as js
        >>> study = js.studies.Study("bias")
        >>> study.check("It is near 1", "a case", js.stats.Estimate(2.0, 1.9, 2.1), 1.0, within=0.2)
        >>> print(study.verdicts()["It is near 1"])
        fails
    """

    name: str
    full: bool = False
    seed: int = 0
    checkpoint: Path | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    results: dict[str, xr.Dataset] = dataclasses.field(default_factory=dict)
    figure: Figure = dataclasses.field(default_factory=lambda: Figure(layout="constrained"))

    @property
    def description(self) -> str:
        """What the study measures, and how."""
        return inspect.getdoc(module_of(self.name)) or ""

    @property
    def settings_text(self) -> str:
        """The options that have a value, and the seed, on one line."""
        words = []
        for name, value in (self.settings | {"seed": self.seed}).items():
            if value is not None:
                words.append(f"{name}={value if isinstance(value, Path) else describe(value)}")
        return ", ".join(words)

    def simulate(self, label: str, *args: Any, **options: Any) -> xr.Dataset:
        """`js.simulate` with the study's seed and checkpoint folder. Its warnings become notes.

        Args:
            label: Names the result and its checkpoint file. Users have such files, so a label must not change.
            *args: Those of `js.simulate`.
            **options: Likewise.

        Returns:
            The result, which is also kept in `results`.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> _ = study.simulate("one step", js.GradientDescent(0.5), lambda x: x**2, 1.0, runs=1, steps=1)
            >>> study.results["one_step"]["theta"].item()
            0.0
        """
        options = {"seed": self.seed, "checkpoint": checkpoint_of(self, label)} | options
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RunWarning)
            result = simulate(*args, **options)
        self.results[_as_name(label)] = result
        for warning in caught:
            first_sentence = str(warning.message).split(". ")[0]
            self.notes.append(f"{label}: {first_sentence}.")
        return result

    def show(self, claim: str, case: str, measured: Estimate, predicted: Any = np.nan) -> None:
        """Report a quantity that tests nothing.

        Args:
            claim: The caption of its table.
            case: Its row, as for `check`.
            measured: The quantity.
            predicted: A value to print beside it.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.show("The cost", "a case", js.stats.Estimate(1.0, 0.9, 1.1))
            >>> len(study.findings), study.verdicts()
            (1, {})
        """
        for name, cell, numbers in cases(case, measured, predicted=predicted):
            self.findings.append(Finding(claim, name, measured=cell, predicted=numbers["predicted"]))

    def check(
        self,
        claim: str,
        case: str,
        measured: Estimate,
        predicted: Any = np.nan,
        *,
        low: Any = -np.inf,
        high: Any = np.inf,
        within: float | None = None,
        forecast: Estimate | None = None,
        source: str = "",
    ) -> None:
        """Test that a quantity lies from `low` to `high`, or `within` a share of its prediction.

        Args:
            claim: What is claimed. Findings with the same claim share a table and a verdict.
            case: This case of it. An estimate with axes gives a finding for each cell, whose labels fill in the
                text, as in "σ = {sigma:g}". The numbers below may then lie along its axes.
            measured: The quantity.
            predicted: Its value by the claim.
            low: The least value allowed.
            high: The greatest.
            within: In place of those two, the share of the prediction that it may be off by.
            forecast: For a claim about a limit, what theory expects of a run this short, and the range that its
                model leaves open. A miss inside that range is "not yet asymptotic". It must rest on no simulation,
                or a broken method could excuse itself.
            source: Who made the claim. By default it is a question of our own.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> measured, forecast = js.stats.Estimate(2.0, 1.9, 2.1), js.stats.Estimate(1.8, 0.5, 3.0)
            >>> study.check("It tends to 1", "a short run", measured, 1.0, within=0.2, forecast=forecast)
            >>> print(study.verdicts()["It tends to 1"])
            not yet asymptotic
        """
        if within is not None:
            margin = within * abs(predicted)
            low, high = predicted - margin, predicted + margin
        for name, cell, own in cases(case, measured, predicted=predicted, low=low, high=high, forecast=forecast):
            finding = Finding(
                claim,
                name,
                measured=cell,
                predicted=own["predicted"],
                allowed=_as_range(own["low"], own["high"]) if within is None else f"±{within:.0%}",
                verdict=judged(cell, own["low"], own["high"], own["forecast"]),
                source=source,
                forecast=own["forecast"],
            )
            self.findings.append(finding)

    def axes(self, count: int) -> list[Axes]:
        """Size the figure, and divide it into panels.

        Args:
            count: How many. They stand in rows of three, but four make a square.

        Returns:
            The panels, row by row.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.axes(2) == study.figure.axes
            True
        """
        columns = 2 if count == 4 else min(count, 3)
        rows = math.ceil(count / columns)
        self.figure.set_size_inches(_PANEL_WIDTH * columns + _MARGIN, _PANEL_HEIGHT * rows)
        return [self.figure.add_subplot(rows, columns, index + 1) for index in range(count)]

    def claims(self) -> dict[str, list[Finding]]:
        """The findings, grouped as they print.

        Returns:
            By claim, its findings.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> [finding.case for finding in study.claims()["It is near 1"]]
            ['a case']
        """
        by_claim: dict[str, list[Finding]] = {}
        for finding in self.findings:
            by_claim.setdefault(finding.claim, []).append(finding)
        return by_claim

    def verdicts(self) -> dict[str, Verdict]:
        """What became of each claim that was tested.

        Returns:
            By claim, the worst verdict of its cases.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.verdicts() == {"It is near 1": "holds"}
            True
        """
        found = {claim: overall(case.verdict for case in findings) for claim, findings in self.claims().items()}
        return {claim: verdict for claim, verdict in found.items() if verdict is not None}

    def sources(self) -> dict[str, str]:
        """Who made each claim that was tested.

        Returns:
            By claim, its source. That is empty for a question of our own.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.sources()
            {'It is near 1': ''}
        """
        return {finding.claim: finding.source for finding in self.findings if finding.verdict is not None}

    def to_pandas(self) -> pd.DataFrame:
        """The findings as a table.

        Returns:
            A row for each finding: claim, case, predicted, allowed, value, low, high, verdict and source.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.to_pandas()["high"].tolist()
            [1.1]
        """
        rows = [
            (row.claim, row.case, row.predicted, row.allowed, *row.measured, str(row.verdict or ""), row.source)
            for row in self.findings
        ]
        return pd.DataFrame(rows, columns=_COLUMNS)

    def to_csv(self, path: tables.File | None = None) -> str:
        """`to_pandas()` as CSV, with every digit.

        Args:
            path: A file to write it to as well.

        Returns:
            The text.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.to_csv().splitlines()[0]
            'claim,case,predicted,allowed,value,low,high,verdict,source'
        """
        return tables.as_csv(self.to_pandas(), path)

    def to_latex(self, path: tables.File | None = None) -> str:
        """A LaTeX tabular for each claim. They need the package booktabs.

        Args:
            path: A file to write them to as well.

        Returns:
            The text.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.to_latex().splitlines()[0]
            '% It is near 1'
        """
        return _report.as_latex(self, path)

    def datatree(self) -> xr.DataTree:
        """All the study's data, as its netCDF file holds them.

        Returns:
            The findings at the root, and each simulation's result as a group.

        Example:
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> study.datatree()["verdict"].item()
            'holds'
        """
        columns = {name: ("finding", column.tolist()) for name, column in self.to_pandas().items()}
        attrs = {"study": self.name, "settings": self.settings_text, "notes": "\n".join(self.notes), **provenance()}
        return xr.DataTree.from_dict({"/": xr.Dataset(columns, attrs=attrs), **self.results})

    def save(
        self, folder: tables.File = "results", *, figure: str | Sequence[str] = "png", overwrite: bool = False
    ) -> list[Path]:
        """Write what the command writes: the figure, the findings as CSV, and all the data as netCDF.

        Args:
            folder: Where to. It is made if it is missing.
            figure: The figure's format, "png", "pdf" or "svg", or a list of them.
            overwrite: Whether to replace earlier files of this study.

        Returns:
            The files.

        Raises:
            FileExistsError: If one of them exists, unless `overwrite` is set.

        Example:
            >>> import tempfile
            >>> import jaxsim as js
            >>> study = js.studies.Study("bias")
            >>> study.check("It is near 1", "a case", js.stats.Estimate(1.0, 0.9, 1.1), 1.0, within=0.2)
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     [path.name for path in study.save(folder, figure="pdf")]
            ['bias.pdf', 'bias.csv', 'bias.nc']
        """
        folder = Path(folder).expanduser()
        files = _report.files_of(self.name, folder, figure)
        earlier = [path for path in files if path.exists()]
        if earlier and not overwrite:
            raise FileExistsError(f"{earlier[0]} exists. Pass overwrite=True to replace it, or choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        _report.write(self, files)
        return files

    def __repr__(self) -> str:
        return _report.as_text(self)

    def _repr_html_(self) -> str:
        return _report.as_notebook_html(self)


def checkpoint_of(study: Study, label: str) -> Path | None:
    """The file of the simulation with this label, if the study keeps checkpoints."""
    if study.checkpoint is None:
        return None
    return study.checkpoint / f"{study.name}-{_as_name(label)}.npz"
