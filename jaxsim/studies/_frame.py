"""What every study shares: options, simulations, findings, a figure and a file."""

import dataclasses
import importlib
import inspect
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsim.engine.results import RunWarning, provenance
from jaxsim.engine.simulate import simulate
from jaxsim.parts.base import describe
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole
from jaxsim.stats import Estimate, Verdict, tables
from jaxsim.studies import _report
from jaxsim.studies._findings import Finding, judged, overall
from jaxsim.studies._labelled import cases

_LEAST = {"runs": 8, "steps": 1_000}
_COLUMNS = ("claim", "case", "predicted", "allowed", *Estimate._fields, "verdict", "source")


class Option(NamedTuple):
    default: Any
    help: str
    full: Any = None
    """The default with --full, if it is another."""


def option(default: Any, help: str, full: Any = None) -> Any:
    """Declare a study's option, as the default of a parameter of its `run`."""
    return Option(default, help, full)


def module_of(name: str) -> Any:
    return importlib.import_module(f"jaxsim.studies.{name.replace('-', '_')}")


def parameters_of(name: str) -> list[inspect.Parameter]:
    return list(inspect.signature(module_of(name).run).parameters.values())[1:]


def _as_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", label.replace(".", "")).strip("_")


def _as_range(low: float, high: float) -> str:
    if high == np.inf:
        return f"≥ {low:.4g}"
    return f"≤ {high:.4g}" if low == -np.inf else f"{low:.4g} to {high:.4g}"


@dataclasses.dataclass(repr=False)
class Study:
    """A study's findings, figure and simulations. It prints as its tables, and shows as them in a notebook."""

    name: str
    full: bool
    seed: int
    checkpoint: Path | None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    results: dict[str, xr.Dataset] = dataclasses.field(default_factory=dict)
    figure: Figure = dataclasses.field(default_factory=lambda: Figure(layout="constrained"))

    def run(self, given: dict[str, Any]) -> "Study":
        options = {parameter.name: parameter.default for parameter in parameters_of(self.name)}
        if unknown := given.keys() - options.keys():
            raise ValueError(f"{self.name} has no option {unknown.pop()!r}. It has: {', '.join(options)}.")
        if "objective" in given and "start" not in given:
            raise ValueError("An objective of your own needs a start too, which sets its dimension.")
        self.settings = {name: o.full if self.full and o.full is not None else o.default for name, o in options.items()}
        self.settings |= given
        for name in _LEAST.keys() & options.keys():
            self.settings[name] = whole(name, self.settings[name], _LEAST[name], MAX_STEPS)
        module_of(self.name).run(self, **self.settings)
        return self

    @property
    def description(self) -> str:
        return inspect.getdoc(module_of(self.name)) or ""

    @property
    def settings_text(self) -> str:
        shown = {name: value for name, value in self.settings.items() if value is not None} | {"seed": self.seed}
        return ", ".join(
            f"{name}={value if isinstance(value, Path) else describe(value)}" for name, value in shown.items()
        )

    def checkpoint_of(self, label: str) -> Path | None:
        """The file of the simulation with this label. Users have such files, so a label must not change."""
        return self.checkpoint and self.checkpoint / f"{self.name}-{_as_name(label)}.npz"

    def simulate(self, label: str, *args: Any, **options: Any) -> xr.Dataset:
        """`simulate` with the study's seed and checkpoint folder. Its result is stored, and its warnings are noted."""
        options = {"seed": self.seed, "checkpoint": self.checkpoint_of(label)} | options
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RunWarning)
            result = self.results[_as_name(label)] = simulate(*args, **options)
        self.notes += [f"{label}: {str(warning.message).split('. ')[0]}." for warning in caught]
        return result

    def show(self, claim: str, case: str, measured: Estimate, predicted: Any = np.nan) -> None:
        """Report a quantity that tests nothing. The arguments are as for `check`."""
        for name, cell, expected in cases(case, measured, predicted):
            self.findings.append(Finding(claim, name, expected, "", cell, None))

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
        """
        if within is not None:
            margin = within * abs(predicted)
            low, high = predicted - margin, predicted + margin
        for name, cell, expected, least, most, *early in cases(case, measured, predicted, low, high, *forecast or ()):
            allowed = _as_range(least, most) if within is None else f"±{within:.0%}"
            own_forecast = Estimate(*early) if early else None
            verdict = judged(cell, least, most, own_forecast)
            self.findings.append(Finding(claim, name, expected, allowed, cell, verdict, source, own_forecast))

    def claims(self) -> dict[str, list[Finding]]:
        return {f.claim: [other for other in self.findings if other.claim == f.claim] for f in self.findings}

    def verdicts(self) -> dict[str, Verdict]:
        found = {claim: overall(f.verdict for f in findings) for claim, findings in self.claims().items()}
        return {claim: verdict for claim, verdict in found.items() if verdict is not None}

    def sources(self) -> dict[str, str]:
        """Who made each claim that has a verdict. A question of our own has an empty source."""
        return {f.claim: f.source for f in self.findings if f.verdict is not None}

    def axes(self, count: int) -> list[Axes]:
        columns = min(count, 2 if count == 4 else 3)
        rows = -(-count // columns)
        self.figure.set_size_inches(4.6 * columns + 0.4, 3.7 * rows)
        return [self.figure.add_subplot(rows, columns, index + 1) for index in range(count)]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each finding: claim, case, predicted, allowed, value, low, high, verdict and source."""
        rows = [
            (f.claim, f.case, f.predicted, f.allowed, *f.measured, str(f.verdict or ""), f.source)
            for f in self.findings
        ]
        return pd.DataFrame(rows, columns=_COLUMNS)

    def to_csv(self, path: tables.File | None = None) -> str:
        """`to_pandas()` as CSV with every digit. It is also written to `path`, if you give one."""
        return tables.as_csv(self.to_pandas(), path)

    def to_latex(self, path: tables.File | None = None) -> str:
        """A LaTeX tabular for each claim, which needs booktabs. It is also written to `path`, if you give one."""
        return _report.as_latex(self, path)

    def datatree(self) -> xr.DataTree:
        """The findings at the root, and each simulation's result as a group."""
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
        """
        files = _report.files_of(self.name, Path(folder).expanduser(), figure)
        if not overwrite and (earlier := [path for path in files if path.exists()]):
            raise FileExistsError(f"{earlier[0]} exists. Pass overwrite=True to replace it, or choose another folder.")
        files[0].parent.mkdir(parents=True, exist_ok=True)
        _report.write(self, files)
        return files

    def __repr__(self) -> str:
        return _report.as_text(self)

    def _repr_html_(self) -> str:
        return _report.as_notebook_html(self)
