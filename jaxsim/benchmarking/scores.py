"""From the points that runs were at to their values, and to the share of the tolerances that they met."""

from typing import Any

import numpy as np
import xarray as xr

from jaxsim.benchmarking.judge import Judge
from jaxsim.benchmarking.problems import Problem, Suite
from jaxsim.engine.simulate import simulate
from jaxsim.methods.spsa.simultaneous import SPSA2
from jaxsim.parts.exploration import Rademacher
from jaxsim.parts.layout import Layout, read_layout

_RUN_DIMS = ("method", "problem", "run")


def starts_of(suite: Suite, runs: int, seed: int) -> xr.Dataset:
    """A result whose `theta` is where each run starts."""
    # A trace would not do, since some methods have moved before their first step. This one takes no step.
    idle = SPSA2(1.0, 1.0, Rademacher())
    sweep = {"theta0": {label: problem.start for label, problem in suite.items()}}
    result = simulate(idle, _flat, None, runs=runs, steps=0, seed=seed, sweep=sweep, backend="reference")
    return result.rename(theta0="problem")


def _flat(theta: Any) -> float:
    return 0.0


def first_values(suite: Suite, starts: xr.Dataset, judge: Judge) -> np.ndarray:
    """The value where each run starts, as (problem, run). A problem that cannot be judged fails here."""
    by_problem = []
    for (label, problem), points in zip(suite.items(), starts["theta"].values, strict=True):
        try:
            values = judge.values(problem, _layout(starts, label), points)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The problem {label!r} needs a noise-free value, from its objective or js.Problem's value=. {error}"
            ) from error
        _require_room_to_improve(label, problem, values)
        by_problem.append(values)
    return np.array(by_problem)


def _require_room_to_improve(label: str, problem: Problem, at_start: np.ndarray) -> None:
    if not np.isfinite(at_start).all():
        raise ValueError(f"The problem {label!r} has no finite value at its start.")
    if problem.best is not None and at_start.min() <= problem.best:
        raise ValueError(
            f"The problem {label!r} starts at the value {at_start.min():g}, which must be above its best value, "
            f"{problem.best:g}."
        )


def values_at_stops(result: xr.Dataset, suite: Suite, at_start: np.ndarray, judge: Judge) -> xr.DataArray:
    """Each run's value before any evaluation and at each stop, as (method, problem, run, evaluations)."""
    stops, iterates = result["step"].values, result["iterate"].values
    by_problem = [
        judge.values(problem, _layout(result, label), iterates[:, index])
        for index, (label, problem) in enumerate(suite.items())
    ]
    later = np.stack(by_problem, axis=1)
    first = np.broadcast_to(at_start, later.shape[:-1])[..., None]

    # Until a method's first measurements are paid for, its runs are where they started.
    spent = result["spent"].values
    is_unpaid = np.isfinite(spent) & (spent > stops)
    later = np.where(is_unpaid, first, later)

    coords = {dim: result[dim].values for dim in _RUN_DIMS} | {"evaluations": np.append(0, stops)}
    return xr.DataArray(np.concatenate([first, later], axis=-1), coords, dims=list(coords))


def scores(values: xr.DataArray, has_diverged: np.ndarray, suite: Suite, tolerances: list[float]) -> xr.Dataset:
    """What `Benchmark.data` holds."""
    diverged = xr.DataArray(has_diverged, dims=_RUN_DIMS)
    best = _best_values(values, diverged, suite)
    solved = _share_of_tolerances_met(values - best, tolerances).where(~diverged, 0)
    data = xr.Dataset({"value": values, "solved": solved, "diverged": diverged, "best": best})
    return data.assign_coords(
        group=("problem", [problem.group for problem in suite.values()]),
        family=("problem", [problem.family for problem in suite.values()]),
    )


def _best_values(values: xr.DataArray, diverged: xr.DataArray, suite: Suite) -> xr.DataArray:
    """Each problem's own, or else the least value that a run was seen at."""
    given = [np.nan if problem.best is None else problem.best for problem in suite.values()]
    # A run on its way to −inf would set a mark that no other could reach.
    may_set_mark = ~diverged | (values["evaluations"] == 0)
    least_seen = values.where(may_set_mark, np.inf).min(["method", "run", "evaluations"])
    return xr.DataArray(given, dims="problem").fillna(least_seen)


def _share_of_tolerances_met(gaps: xr.DataArray, tolerances: list[float]) -> xr.DataArray:
    """A gap is a value less the best. It meets the tolerance τ if it is at most τ times the gap at the start."""
    first_gaps = gaps.isel(evaluations=0, drop=True)
    is_met = gaps <= xr.DataArray(tolerances, dims="tolerance") * first_gaps
    had_a_gap = first_gaps > 0
    return (is_met & had_a_gap).mean("tolerance")


def _layout(result: xr.Dataset, label: str) -> Layout:
    """How this problem's flat points unravel. A result keeps one layout in its attributes, and several by label."""
    text = result.attrs.get("layout") or result["layout"].sel(problem=label).values.flat[0]
    return read_layout(str(text), None)
