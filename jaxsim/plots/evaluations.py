"""How many evaluations a simulation had spent by each step of a trace."""

import numpy as np
import xarray as xr

from jaxsim.plots import style, variables
from jaxsim.stats.labels import axis_title

_CHARGED_COUNTS = ("evaluations", "gradient_evaluations")
_HOW_TO_COUNT = (
    "Record js.Trace(lambda step: step.counts['evaluations'] + step.counts['gradient_evaluations'], at=..., "
    "whole_step=True), and pass its name as against=."
)


def from_trace(point: xr.Dataset, name: str, dim: str) -> np.ndarray:
    """By a trace of the count: at each step along `dim`, the most that any run which has not diverged has spent."""
    own_dim = variables.trace_axis(point, name)
    if not np.array_equal(point[own_dim], point[dim]):
        raise ValueError(f"{name!r} must be traced at the same steps as the loss.")
    counts = style.drawable(variables.values(point, name, "run", own_dim))
    spent = np.fmax.reduce(counts, axis=0)  # Unlike max, it passes over the gaps that diverged runs leave.
    if spent[-1] == 0:
        raise ValueError(f"{name!r} is zero throughout, so it counts nothing that this method spends. {_HOW_TO_COUNT}")
    return spent


def from_totals(point: xr.Dataset, dim: str) -> np.ndarray:
    """By each run's total. That takes a budget, or steps that all cost the same."""
    steps = point[dim].values
    steps_count_evaluations = "budget" in point.attrs or axis_title(point, dim) == "evaluations"
    if steps_count_evaluations:
        return steps

    totals = np.asarray(sum(point[count].values for count in _CHARGED_COUNTS if count in point))
    has_finished = ~point["diverged"].values
    if not has_finished.any():  # The run that lasted longest tells what a step costs.
        most_steps = max(point["diverged_at"].values.max(), 1)
        return steps * (totals.max() // most_steps)

    totals = totals[has_finished]
    per_step, before_first_step = divmod(int(totals.max()), point.attrs["steps"])
    is_steady = per_step > 0 and before_first_step <= 1 and totals.min() == totals.max()
    if not is_steady:
        raise ValueError(f"These steps differ in cost. Simulate with budget= in place of steps=. Or: {_HOW_TO_COUNT}")
    return before_first_step + per_step * steps
