"""`benchmark`: check the request, simulate, score the runs, and report."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxsim.benchmarking.contenders import read_methods
from jaxsim.benchmarking.figure import draw_profiles
from jaxsim.benchmarking.judge import Judge
from jaxsim.benchmarking.notes import method_notes, problem_notes
from jaxsim.benchmarking.problems import Suite, read_problems
from jaxsim.benchmarking.report import NAME, Benchmark
from jaxsim.benchmarking.scores import first_values, scores, starts_of, values_at_stops
from jaxsim.engine.results import RunWarning
from jaxsim.engine.simulate import simulate
from jaxsim.methods.base import Method
from jaxsim.objectives.bbob import BBOB
from jaxsim.parts.base import describe
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole
from jaxsim.run.records import Trace
from jaxsim.run.run import spent
from jaxsim.run.watcher import Step
from jaxsim.selection import selectable_by_method
from jaxsim.stats.labels import holds_numbers

_STOPS_PER_DECADE = 8
_COCO_SCALE = 2.0  # A fifth of the side of COCO's box.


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

    A run has solved its problem to the tolerance τ while its iterate θ has

        f(θ) − best ≤ τ·(f(θ₀) − best)

    where f is the objective without noise and θ₀ the start. A run that diverges counts as unsolved throughout.
    COCO's problems and evosax's strategies need the `baselines` extra.

    Args:
        methods: A list of names (jaxsim's own, or evosax's strategies) and methods, or a dict of them by label.
        problems: "coco", "exact", "noisy", a name in `BBOB.GROUPS`, or a list of those and of function numbers. Or
            your own, as a dict by label of `(objective, start)`, `(objective, start, best)` or `Problem`.
        budget: The evaluations that each run may spend.
        runs: How many runs each method makes on each problem.
        dimension: That of COCO's problems; 5 by default.
        instances: Which to take of each of COCO's functions; the first by default.
        tolerances: One τ or several. The share of runs solved is averaged over them.
        scale: A typical distance to go, which sets the steps of some methods that are given by name. By default it
            is 2 for COCO's problems, and otherwise 1.
        seed: Fixes every draw.
        checkpoint: A folder to save to as the runs go. The same call resumes from it, as does one with more runs
            or a larger budget.

    Returns:
        A `Benchmark`, which prints as its tables and has the `winners`, `profiles`, `figure` and `data`.

    Raises:
        ValueError: If a name is unknown, or a problem has no noise-free value or does not start above its best.

    Source: Moré and Wild, for the test of what is solved and for data profiles.

    Example:
        >>> import jaxsim as js
        >>> methods = {"bold": js.SPSA2(0.1, 0.1, js.Rademacher()), "timid": js.SPSA2(1e-3, 0.1, js.Rademacher())}
        >>> js.benchmark(methods, {"bowl": (lambda x: x @ x, [1, 2], 0)}, budget=100).winners
        {'bowl': 'bold'}
    """
    budget = whole("budget", budget, 1, MAX_STEPS)
    runs = whole("runs", runs, 2, MAX_STEPS)
    tolerances = _checked_tolerances(tolerances)
    suite = read_problems(problems, dimension, instances)
    contenders = read_methods(methods, _checked_scale(scale, suite))
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    are_users_own = isinstance(problems, Mapping)

    judge = Judge()
    with ThreadPoolExecutor(1) as pool:
        at_start = pool.submit(first_values, suite, starts_of(suite, runs, seed), judge)
        if are_users_own:
            at_start.result()  # The user's own problems must pass first. COCO's judge can compile beside the methods.
        result = _simulate(contenders, suite, runs=runs, budget=budget, seed=seed, folder=folder)
    values = values_at_stops(result, suite, at_start.result(), judge)
    data = scores(values, result["diverged"].values, suite, tolerances)

    settings = {"problems": len(suite), "budget": budget, "runs": runs, "tolerances": tolerances}
    if not are_users_own:
        settings["dimension"] = len(next(iter(suite.values())).start)
    outcome = Benchmark(
        name=NAME,
        full=False,
        seed=seed,
        checkpoint=folder,
        settings=settings,
        notes=method_notes(result, contenders) + problem_notes(data, suite),
        results={"runs": selectable_by_method(result.drop_vars(["iterate", "spent", "step"]))},
        data=selectable_by_method(data),
    )
    draw_profiles(outcome)
    return outcome


def _checked_tolerances(given: Any) -> list[float]:
    tolerances = np.ravel(given)
    if not holds_numbers(tolerances) or tolerances.size == 0 or not np.all((tolerances > 0) & (tolerances < 1)):
        raise ValueError(f"tolerances must be numbers between 0 and 1, but they are {describe(given)}.")
    return sorted(set(tolerances.tolist()), reverse=True)


def _checked_scale(scale: Any, suite: Suite) -> float:
    if scale is None:
        is_coco = all(isinstance(problem.objective, BBOB) for problem in suite.values())
        return _COCO_SCALE if is_coco else 1.0
    is_number = isinstance(scale, int | float | np.number) and not isinstance(scale, bool)
    if not is_number or not 0 < float(scale) < np.inf:
        raise ValueError(f"scale must be a positive number, but it is {describe(scale)}.")
    return float(scale)


def stops_within(budget: int) -> np.ndarray:
    """The evaluations after which runs are judged. A larger budget only adds later ones, so a checkpoint takes it."""
    exponents = np.arange(0, np.log10(budget), 1 / _STOPS_PER_DECADE)
    stops = np.append(10**exponents, budget)
    return np.unique(stops.round().astype(int))


def _simulate(
    methods: dict[str, Method], suite: Suite, *, runs: int, budget: int, seed: int, folder: Path | None
) -> xr.Dataset:
    """One sweep of methods and problems. At each stop it records the `iterate`, and what has been `spent`."""
    problems = {label: (problem.objective, problem.start) for label, problem in suite.items()}
    sweep = {"method": methods, ("objective", "theta0"): problems}
    stops = stops_within(budget)
    record = {"iterate": Trace(at=stops), "spent": Trace(_spent, at=stops, whole_step=True)}
    checkpoint = None if folder is None else folder / f"{NAME}.npz"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RunWarning)  # The notes tell of these, method by method.
        result = simulate(
            None, None, None, runs=runs, budget=budget, seed=seed, sweep=sweep, record=record, checkpoint=checkpoint
        )
    return result.rename(objective="problem", evaluations="evaluations_spent")


def _spent(step: Step) -> Any:
    return spent(step.counts)
