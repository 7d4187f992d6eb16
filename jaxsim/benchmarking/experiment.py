"""`benchmark`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxsim.benchmarking.contenders import checked_scale, read_methods
from jaxsim.benchmarking.problems import Problem, read_problems
from jaxsim.benchmarking.profiles import solved
from jaxsim.benchmarking.report import NAME, Benchmark
from jaxsim.benchmarking.values import Judge
from jaxsim.engine.results import RunWarning
from jaxsim.engine.simulate import simulate
from jaxsim.methods.base import Method
from jaxsim.methods.spsa.simultaneous import SPSA2
from jaxsim.objectives.bbob import BBOB
from jaxsim.parts.base import describe
from jaxsim.parts.exploration import Rademacher
from jaxsim.parts.layout import Layout, read_layout
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole
from jaxsim.run.records import Trace
from jaxsim.run.run import spent
from jaxsim.run.watcher import Step

_STOPS_PER_DECADE = 8
_COCO_SCALE = 2.0  # A fifth of the side of COCO's box.
_DIMS = ("method", "problem", "run", "evaluations")


def benchmark(
    methods: Any = ("AdaptiveSPSA", "SPSA2", "CMA_ES"),
    problems: Any = "coco",
    *,
    budget: int = 2_500,
    runs: int = 32,
    dimension: int | None = None,
    instances: Iterable[int] | None = None,
    tolerances: Any = (1e-1, 1e-3, 1e-5, 1e-7),
    scale: float | None = None,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Benchmark:
    """Run each method on each problem, at equal budgets and with common random numbers, and say who wins.

    A run has solved its problem to a tolerance τ while its iterate has value − best ≤ τ·(start's value − best),
    without noise. A run that diverges counts as unsolved throughout.

    Args:
        methods: A list of names (jaxsim's own, or evosax's strategies) and methods, or a dict of them by label.
        problems: "coco", "exact", "noisy", a name in `BBOB.GROUPS`, or a list of those and of function numbers. Or
            your own, as a dict by label of `(objective, start)`, `(objective, start, best)` or `Problem`.
        budget: Evaluations in a run.
        runs: For each method on each problem.
        dimension: Of COCO's problems; 5 by default.
        instances: Those to take of each of COCO's functions; the first by default.
        tolerances: One τ or several. The share of runs solved is averaged over them.
        scale: A typical distance to go, which sets the steps of some methods that are given by name. By default it
            is 2 for COCO's problems, and otherwise 1.
        seed: Fixes every draw.
        checkpoint: A folder to save to as the runs go. The same call resumes from it, as does one with more runs
            or a larger budget.

    Returns:
        The tables, `winners`, `profiles`, `figure` and `data`.

    >>> methods = {"bold": js.SPSA2(0.1, 0.1, js.Rademacher()), "timid": js.SPSA2(1e-3, 0.1, js.Rademacher())}
    >>> js.benchmark(methods, {"bowl": (lambda x: x @ x, [1, 2], 0)}, budget=100).winners
    {'bowl': 'bold'}
    """
    budget, runs = whole("budget", budget, 1, MAX_STEPS), whole("runs", runs, 2, MAX_STEPS)
    tolerances, suite = _checked_tolerances(tolerances), read_problems(problems, dimension, instances)
    is_coco = all(isinstance(problem.objective, BBOB) for problem in suite.values())
    scale = checked_scale((_COCO_SCALE if is_coco else 1.0) if scale is None else scale)
    contenders = read_methods(methods, scale)
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    outcome = Benchmark(NAME, full=False, seed=seed, checkpoint=folder)
    outcome.settings = {"problems": len(suite), "budget": budget, "runs": runs, "tolerances": tolerances}
    if not isinstance(problems, Mapping):
        outcome.settings["dimension"] = len(next(iter(suite.values())).start)
    judge = Judge()
    with ThreadPoolExecutor(1) as pool:
        starts = pool.submit(_first_values, suite, _starts(suite, runs, seed), judge)
        if isinstance(problems, Mapping):
            starts.result()  # The user's own problems must pass first. COCO's judge can compile beside the methods.
        result = _simulate(contenders, suite, runs=runs, budget=budget, seed=seed, folder=folder)
    outcome.data = _scores(result, suite, starts.result(), tolerances, judge)
    outcome.results["runs"] = result.drop_vars(["iterate", "spent", "step"])
    outcome.notes += _method_notes(result, contenders) + _problem_notes(outcome.data, suite)
    outcome.draw()
    return outcome


def _checked_tolerances(given: Any) -> list[float]:
    tolerances = np.ravel(given)
    if tolerances.dtype.kind not in "iuf" or not tolerances.size or not np.all((tolerances > 0) & (tolerances < 1)):
        raise ValueError(f"tolerances must be numbers between 0 and 1, but they are {describe(given)}.")
    return sorted(set(tolerances.tolist()), reverse=True)


def _layout(result: xr.Dataset, label: str) -> Layout:
    spelled = result.attrs.get("layout") or result["layout"].sel(problem=label).values.flat[0]
    return read_layout(str(spelled), None)


def _starts(suite: dict[str, Problem], runs: int, seed: int) -> xr.Dataset:
    """A result whose `theta` is where each run starts."""
    # A trace would not do, since some methods have moved before their first step. This one takes none.
    idle, sweep = SPSA2(1.0, 1.0, Rademacher()), {"theta0": {label: each.start for label, each in suite.items()}}
    result = simulate(idle, _flat, None, runs=runs, steps=0, seed=seed, sweep=sweep, backend="reference")
    return result.rename(theta0="problem")


def _first_values(suite: dict[str, Problem], starts: xr.Dataset, judge: Judge) -> np.ndarray:
    """The value where each run starts, as (problem, run). A problem that cannot be judged fails here."""
    values = []
    for (label, problem), points in zip(suite.items(), starts["theta"].values, strict=True):
        try:
            values.append(judge.values(problem, _layout(starts, label), points))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The problem {label!r} needs a noise-free value, from its objective or js.Problem's value=. {error}"
            ) from error
        if not np.isfinite(values[-1]).all():
            raise ValueError(f"The problem {label!r} has no finite value at its start.")
        if problem.best is not None and values[-1].min() <= problem.best:
            raise ValueError(
                f"The problem {label!r} starts at the value {values[-1].min():g}, which must be above its best value, "
                f"{problem.best:g}."
            )
    return np.array(values)


def _flat(theta: Any) -> float:
    return 0.0


def _spent(step: Step) -> Any:
    return spent(step.counts)


def stops_within(budget: int) -> np.ndarray:
    """The evaluations after which runs are judged. A larger budget only adds later ones, so a checkpoint takes it."""
    decades = np.arange(0, np.log10(budget), 1 / _STOPS_PER_DECADE)
    return np.unique(np.r_[10**decades, budget].round().astype(int))


def _simulate(
    methods: dict[str, Method], suite: dict[str, Problem], *, runs: int, budget: int, seed: int, folder: Path | None
) -> xr.Dataset:
    pairs = {label: (problem.objective, problem.start) for label, problem in suite.items()}
    sweep = {"method": methods, ("objective", "theta0"): pairs}
    stops = stops_within(budget)
    record = {"iterate": Trace(at=stops), "spent": Trace(_spent, at=stops, whole_step=True)}
    checkpoint = folder and folder / f"{NAME}.npz"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RunWarning)  # The notes tell of these, method by method.
        result = simulate(
            None, None, None, runs=runs, budget=budget, seed=seed, sweep=sweep, record=record, checkpoint=checkpoint
        )
    return result.rename(objective="problem", evaluations="evaluations_spent")


def _scores(
    result: xr.Dataset, suite: dict[str, Problem], starts: np.ndarray, tolerances: list[float], judge: Judge
) -> xr.Dataset:
    stops, iterates = result["step"].values, result["iterate"].values
    later = [judge.values(suite[label], _layout(result, label), iterates[:, i]) for i, label in enumerate(suite)]
    first = np.broadcast_to(starts[..., None], (*iterates.shape[:3], 1))
    # Until a method's first measurements are paid for, its runs are where they started.
    is_unpaid = np.isfinite(result["spent"].values) & (result["spent"].values > stops)
    coords = {name: result[name].values for name in _DIMS[:-1]} | {"evaluations": np.r_[0, stops]}
    values = xr.DataArray(np.concatenate([first, np.where(is_unpaid, first, np.stack(later, 1))], -1), coords, _DIMS)
    diverged = xr.DataArray(result["diverged"].values, dims=_DIMS[:-1])
    given = xr.DataArray([np.nan if each.best is None else each.best for each in suite.values()], dims="problem")
    # A run on its way to −inf would set a mark that no other could reach.
    least = values.where(~diverged | (values["evaluations"] == 0), np.inf).min(["method", "run", "evaluations"])
    best = given.fillna(least)
    shares = solved(values, best, tolerances).where(~diverged, 0)
    data = xr.Dataset({"value": values, "solved": shares, "diverged": diverged, "best": best})
    return data.assign_coords(
        group=("problem", [each.group for each in suite.values()]),
        family=("problem", [each.family for each in suite.values()]),
    )


def _method_notes(result: xr.Dataset, methods: dict[str, Method]) -> list[str]:
    notes = []
    for label, method in methods.items():
        own = result.sel({"method": label})
        total = own["diverged"].size
        notes.append(f"{label} is {describe(method)}.")
        if count := int(own["diverged"].sum()):
            notes.append(f"{label}: {count:,} of {total:,} runs diverged, and count as unsolved.")
        for name in sorted(method.notices.keys() & own.keys()):
            if count := int(np.count_nonzero(own[name])):
                notes.append(f"{label}: in {count:,} of {total:,} runs {method.notices[name]}")
    return notes


def _problem_notes(data: xr.Dataset, suite: dict[str, Problem]) -> list[str]:
    notes = []
    if count := sum(problem.best is None for problem in suite.values()):
        notes.append(f"For {count} of the problems no best value is given, so the least that a run reached stands in.")
    least = data["value"].min(["method", "run", "evaluations"])
    is_beaten = (least < data["best"]) & ~np.isclose(least, data["best"]) & ~data["diverged"].any(["method", "run"])
    if beaten := data["problem"].values[is_beaten.values].tolist():
        notes.append(f"Runs went below the best value given for {', '.join(beaten)}. Check it.")
    return notes
