"""The notes under a benchmark's tables: what was run, and what went wrong."""

import numpy as np
import xarray as xr

from jaxsim.benchmarking.problems import Suite
from jaxsim.methods.base import Method
from jaxsim.parts.base import describe


def method_notes(result: xr.Dataset, methods: dict[str, Method]) -> list[str]:
    """Each method's settings, its diverged runs, and what `simulate` would have warned of."""
    notes = []
    for label, method in methods.items():
        runs = result.sel({"method": label})
        total = runs["diverged"].size
        notes.append(f"{label} is {describe(method)}.")
        if count := int(runs["diverged"].sum()):
            notes.append(f"{label}: {count:,} of {total:,} runs diverged, and count as unsolved.")
        for name, notice in sorted(method.notices.items()):
            if name in runs and (count := int(np.count_nonzero(runs[name]))):
                notes.append(f"{label}: in {count:,} of {total:,} runs {notice}")
    return notes


def problem_notes(data: xr.Dataset, suite: Suite) -> list[str]:
    """Which best values are missing, and which must be wrong."""
    notes = []
    if count := sum(problem.best is None for problem in suite.values()):
        notes.append(f"For {count} of the problems no best value is given, so the least that a run reached stands in.")
    least = data["value"].min(["method", "run", "evaluations"])
    is_clearly_below = (least < data["best"]) & ~np.isclose(least, data["best"])
    is_beaten = is_clearly_below & ~data["diverged"].any(["method", "run"])
    if beaten := data["problem"].values[is_beaten.values].tolist():
        notes.append(f"Runs went below the best value given for {', '.join(beaten)}. Check it.")
    return notes
