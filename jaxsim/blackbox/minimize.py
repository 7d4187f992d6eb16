"""`minimize`, for any Python callable."""

import contextlib
import inspect
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from tqdm import tqdm

from jaxsim import host, storage
from jaxsim.blackbox.campaign import Campaign, Listener
from jaxsim.blackbox.ledger import Ledger
from jaxsim.blackbox.optimizer import Optimizer
from jaxsim.blackbox.options import checked_workers, limits_from
from jaxsim.blackbox.outcome import Ending, Outcome, Status
from jaxsim.blackbox.space import Space
from jaxsim.blackbox.standing import Standing
from jaxsim.blackbox.witness import fingerprint
from jaxsim.blackbox.workers import Task, calling
from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.parts.base import PyTree

_NAME_IN_FOLDER = "minimize.npz"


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
    """Minimise any Python function from its values alone, and check the answer against the start.

    The function may be noisy, and may fail at some points. The last calls of the budget measure the answer, and under
    noise the start too. If the answer measures worse, the start is returned. This is also a method for SciPy:
    `scipy.optimize.minimize(fun, x0, method=jaxsim.minimize)`.

    Args:
        fun: The objective, called as `fun(x, *args)`. It returns one number, or NaN or infinity for a failure.
        x0: The start: a number, an array, a pandas Series or a pytree. `fun` gets its points in the same form.
        budget: The most calls to make, the check included. By default 200 for each coordinate, and at least 1,000.
        bounds: A SciPy `Bounds`, or (low, high) for all coordinates or for each, with None for no bound. If `x0` has
            keys or labels, they may be a dict with some of those. `fun` is never called outside them.
        seed: It fixes the method's random draws.
        method: `AdaptiveSPSA()` by default, or any method that only measures.
        scale: The size of a meaningful change, for all coordinates, for each, or by key. The method works on x/scale.
        args: Further arguments for `fun`.
        callback: Called after each evaluation with the current answer, or with an `OptimizeResult` if its parameter
            is named `intermediate_result`. It stops the run by raising StopIteration or returning True.
        target: Stop once a measurement at the answer is at most this.
        tol: Stop once the run has converged to within this.
        seed_argument: The keyword by which `fun` takes a seed. Values that the method compares get the same one.
        workers: A number of processes, −1 for one on each core, or a function like `map`.
        vectorized: Whether `fun` takes several points as the rows of one array, and returns a value for each.
        checkpoint: A file that keeps every measurement. The same call resumes from it, and a larger budget goes on.
        progress: Whether to show a bar. By default it appears after a second, in terminals and notebooks.
        **from_scipy: SciPy's options. `maxfev` and `maxfun` are budgets, and `maxiter` limits the method's updates.
            `xatol`, `fatol`, `xtol` and `ftol` act as `tol`. `disp` prints a summary, and `return_all` adds `allvecs`.

    Returns:
        SciPy's `OptimizeResult`. It has the answer `x`, its value `fun` and that value's `standard_error`; `success`,
        `status` and `message`; the counts `nfev`, `nit` and `failures`; and the `optimizer`, to go on with. Its
        `history` has every value as `fun`, and up to 400 answers as `x`, each after `nfev` evaluations. Ctrl-C
        returns the result so far, unchecked. If `fun` raises, the exception carries that as `.result`.

    Raises:
        ValueError: If `x0` is outside the bounds, an option has a bad value, or there are constraints.
        TypeError: If `fun` returns anything but one real number, or an option is unknown.
        CheckpointError: If the checkpoint is of a run with another objective, start, method, seed, scale or bounds.

    Example:
        >>> import numpy as np
        >>> import jaxsim as js
        >>> rng = np.random.default_rng(0)
        >>> def experiment(x):
        ...     return (x[0] - 40) ** 2 + (x[1] + 3) ** 2 + 0.1 * rng.normal()
        >>> result = js.minimize(experiment, [0.0, 0.0], budget=500)
        >>> result.x.round(1).tolist(), result.nfev, result.success
        ([40.0, -3.0], 500, True)
    """
    is_called_by_scipy = "hessp" in from_scipy
    if is_called_by_scipy:  # Its bounded methods move a start into the box, and `basinhopping` relies on that.
        x0 = _moved_into(bounds, x0)
    workers = checked_workers(workers, vectorized=vectorized)
    optimizer = Optimizer(x0, method=method, bounds=bounds, scale=scale, seed=seed)
    limits = limits_from({"budget": budget, "tol": tol, "target": target} | from_scipy, optimizer.course.machine)
    task = Task(fun, args if isinstance(args, tuple) else (args,), seed_argument)
    listener = None if callback is None else _as_listener(callback, optimizer.space)

    with contextlib.ExitStack() as stack:
        calls = stack.enter_context(calling(task, workers))
        start = optimizer.space.flat(x0)
        ledger = Ledger(optimizer, start, calls, takes_seeds=bool(seed_argument), vectorized=vectorized)
        if checkpoint is not None:
            path = storage.file_at(checkpoint, _NAME_IN_FOLDER)
            stack.enter_context(ledger.kept_in(path, fingerprint(task)))
        if host.shows_progress(progress):
            ledger.bar = stack.enter_context(_bar(ledger.history.calls, limits.budget, at_once=bool(progress)))
        points_at_once = math.inf if vectorized or callable(workers) else workers
        result = _run(Campaign(ledger, limits, listener=listener, workers=points_at_once))

    if from_scipy.get("return_all"):
        result.allvecs = list(result.history.x)
    if from_scipy.get("disp"):
        print(f"{result.message} fun = {result.fun:.6g} +/- {result.standard_error:.2g} after {result.nfev:,} calls.")
    return result


def _run(campaign: Campaign) -> OptimizeResult:
    def unchecked(message: str) -> OptimizeResult:
        ending, standing = Ending(Status.INTERRUPTED, message), campaign.standing
        return _result(campaign, Outcome(ending, standing.answer(), standing.estimate(), standard_error=math.nan))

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
        success=outcome.ending.is_success,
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


def _moved_into(bounds: Any, x0: PyTree) -> PyTree:
    space = Space.of(x0)
    return space.point(np.clip(space.flat(x0), *space.limits(bounds)))


def _bar(calls: int, budget: int, *, at_once: bool) -> tqdm:
    return tqdm(total=budget, initial=calls, unit="call", unit_scale=True, leave=False, delay=0 if at_once else 1)


def _as_listener(callback: Callable[..., Any], space: Space) -> Listener:
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-ins have no signature.
        wants_result = False

    def listen(standing: Standing) -> Any:
        x = space.point(standing.answer())
        if not wants_result:
            return callback(x)
        so_far = OptimizeResult(x=x, fun=standing.estimate(), nfev=standing.history.calls, nit=standing.course.ended)
        return callback(intermediate_result=so_far)

    return listen
