"""`minimize`, for any Python callable."""

import contextlib
import inspect
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult
from tqdm import tqdm

from jaxsim import host, storage
from jaxsim.blackbox.campaign import Campaign, Ending, Outcome, Status
from jaxsim.blackbox.ledger import Ledger
from jaxsim.blackbox.optimizer import Optimizer
from jaxsim.blackbox.space import Space
from jaxsim.blackbox.witness import fingerprint
from jaxsim.blackbox.workers import Task, calling
from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.parts.base import PyTree
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole

_LEAST_BUDGET, _BUDGET_PER_COORDINATE = 1_000, 200
_MOST_WORKERS = 4_096
_NAME_IN_FOLDER = "minimize.npz"
_BUDGETS = ("maxfev", "maxfun")
_TOLERANCES = ("xatol", "fatol", "xtol", "ftol")
_DERIVATIVES = ("jac", "hess", "hessp")


def minimize(
    fun: Callable[..., Any],
    x0: PyTree,
    *,
    budget: int | None = None,
    bounds: Any = None,
    seed: int = 0,
    method: MeasuringMethod | None = None,
    scale: Any = None,
    args: Any = (),
    callback: Callable[..., Any] | None = None,
    target: float | None = None,
    tol: float | None = None,
    seed_argument: str | None = None,
    workers: int | Callable[..., Iterable[Any]] = 1,
    vectorized: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **from_scipy: Any,
) -> OptimizeResult:
    """Minimise `fun(x, *args)`, and check the answer against the start.

    `x0`, `bounds`, `seed`, `method` and `scale` are as in `Optimizer`. This function is also a method for
    `scipy.optimize.minimize(fun, x0, method=jaxsim.minimize)`, and so takes `maxfev`, `maxiter` and `disp`.

    Args:
        budget: The most calls to make, the check included. By default 200 for each coordinate, and at least 1,000.
        callback: Called after each evaluation with the current answer, or with an `OptimizeResult` if its parameter
            is named `intermediate_result`. It stops the run by raising StopIteration or returning True.
        target: Stop once a measurement at the answer is at most this.
        tol: Stop once the run has converged to within this.
        seed_argument: The keyword by which `fun` takes a seed. Values that the method compares get the same one.
        workers: A number of processes, −1 for one on each core, or a function like `map`.
        vectorized: Whether `fun` takes several points as the rows of one array, and returns a value for each.
        checkpoint: A file that keeps every measurement. The same call resumes from it, and a larger budget goes on.
            If `fun` gives other values than it did, the file is refused.
        progress: Whether to show a bar. By default it appears after a second, in terminals and notebooks.

    Returns:
        `x`, `fun` and its `standard_error`, `nfev`, `nit`, `success`, `status`, `message`, `failures`, the
        `optimizer` to go on with, and a `history`: every value as `fun`, and up to 400 answers as `x`, after `nfev`
        evaluations. Ctrl-C returns this too. If `fun` raises, the exception carries it as `.result`.

    >>> result = js.minimize(lambda x: 1e-3 * np.sum((x - 40) ** 2) + 7, np.zeros(3), budget=500)
    >>> result.x.round(3).tolist(), result.nfev, result.success
    ([40.0, 40.0, 40.0], 500, True)
    """
    if "hessp" in from_scipy:  # SciPy's bounded methods move a start into the box, and `basinhopping` relies on it.
        space = Space.of(x0)
        x0 = space.point(np.clip(space.flat(x0), *space.limits(bounds)))
    workers = _checked_workers(workers, vectorized)
    optimizer = Optimizer(x0, method=method, bounds=bounds, scale=scale, seed=seed)
    limits = _limits(optimizer, budget, tol, from_scipy)
    task = Task(fun, args if isinstance(args, tuple) else (args,), seed_argument)
    with contextlib.ExitStack() as stack:
        calls = stack.enter_context(calling(task, workers))
        ledger = Ledger(
            optimizer, optimizer.space.flat(x0), calls, takes_seeds=bool(seed_argument), vectorized=vectorized
        )
        if checkpoint is not None:
            stack.enter_context(ledger.kept_in(storage.file_at(checkpoint, _NAME_IN_FOLDER), fingerprint(task)))
        if host.shows_progress(progress):
            options = {"unit": "call", "unit_scale": True, "leave": False, "delay": 0 if progress else 1}
            ledger.bar = stack.enter_context(tqdm(total=limits.budget, initial=ledger.history.calls, **options))
        at_once = math.inf if vectorized or callable(workers) else workers
        result = _run(Campaign(ledger, *limits, target=target, listener=_as_listener(callback), workers=at_once))
    if from_scipy.get("return_all"):
        result.allvecs = list(result.history.x)
    if from_scipy.get("disp"):
        print(f"{result.message} fun = {result.fun:.6g} +/- {result.standard_error:.2g} after {result.nfev:,} calls.")
    return result


def _run(campaign: Campaign) -> OptimizeResult:
    def unchecked(message: str) -> OptimizeResult:
        ending = Ending(Status.INTERRUPTED, message)
        return _result(campaign, Outcome(ending, campaign.answer(), campaign.estimate(), math.nan))

    try:
        return _result(campaign, campaign.run())
    except KeyboardInterrupt:
        return unchecked("Interrupted.")
    except Exception as error:
        error.result = unchecked(f"Stopped by {error!r}.")  # type: ignore[attr-defined]
        error.add_note(f"The progress after {campaign.history.calls:,} evaluations is in this exception's .result.")
        raise


def _result(campaign: Campaign, outcome: Outcome) -> OptimizeResult:
    history, optimizer = campaign.history, campaign.ledger.optimizer
    return OptimizeResult(
        x=optimizer.space.point(outcome.x),
        fun=outcome.fun,
        standard_error=outcome.standard_error,
        nfev=history.calls,
        nit=campaign.course.ended,
        success=outcome.ending.status in (Status.SPENT, Status.STOPPED),
        status=int(outcome.ending.status),
        message=outcome.ending.message,
        failures=sum(not math.isfinite(value) for value in history.values),
        history=OptimizeResult(
            fun=np.array(history.values),
            nfev=np.array(history.answered_after),
            x=optimizer.space.point(np.array(history.answers)),
        ),
        optimizer=optimizer,
    )


class _Limits(NamedTuple):
    budget: int
    most_updates: float
    tol: float | None


def _limits(optimizer: Optimizer, budget: int | None, tol: float | None, from_scipy: dict[str, Any]) -> _Limits:
    """When to stop, from our options and SciPy's. Where several say, the strictest holds."""
    given = {name: v for name, v in ({"budget": budget, "tol": tol} | from_scipy).items() if v is not None}
    _refuse_unusable(given)
    budgets = [whole(name, given[name], 2, MAX_STEPS) for name in ("budget", *_BUDGETS) if name in given]
    tolerances = {name: given[name] for name in ("tol", *_TOLERANCES) if name in given}
    for name, value in tolerances.items():
        if not isinstance(value, numbers.Real) or not float(value) >= 0:
            raise ValueError(f"{name} must be a number of at least 0, but it is {value!r}.")
    most_updates = whole("maxiter", given["maxiter"], 0, MAX_STEPS) if "maxiter" in given else math.inf
    if "maxiter" in given:  # Twice the most that these updates can take leaves room for the check.
        default = min(2 * (most_updates + 1) * sum(optimizer.course.machine.counts), MAX_STEPS)
    else:
        default = max(_LEAST_BUDGET, _BUDGET_PER_COORDINATE * optimizer.space.layout.size)
    return _Limits(int(min(budgets, default=default)), most_updates, min(tolerances.values(), default=None))


def _refuse_unusable(given: dict[str, Any]) -> None:
    known = ("budget", "tol", "maxiter", "disp", "return_all", "constraints", *_BUDGETS, *_TOLERANCES, *_DERIVATIVES)
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"minimize has no option {name!r}. It stops by budget=, tol=, target= or a callback.")
        if name == "constraints" and value:
            raise ValueError("minimize uses values and bounds alone, so it cannot honour constraints.")
        if name in _DERIVATIVES and callable(value):
            warnings.warn(f"minimize uses values alone, so it ignores {name}.", RuntimeWarning, stacklevel=4)


def _checked_workers(workers: Any, vectorized: bool) -> Any:
    if not callable(workers):
        workers = (
            host.cores() if workers == -1 else whole("workers", 1 if workers is None else workers, 1, _MOST_WORKERS)
        )
    if vectorized and workers != 1:
        raise ValueError("A vectorized objective takes all its points at once, so it cannot have workers too.")
    return workers


def _as_listener(callback: Callable[..., Any] | None) -> Callable[[Campaign], Any] | None:
    if callback is None:
        return None
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-ins have no signature.
        wants_result = False

    def listen(campaign: Campaign) -> Any:
        x = campaign.ledger.optimizer.space.point(campaign.answer())
        if not wants_result:
            return callback(x)
        so_far = OptimizeResult(x=x, fun=campaign.estimate(), nfev=campaign.history.calls, nit=campaign.course.ended)
        return callback(intermediate_result=so_far)

    return listen
