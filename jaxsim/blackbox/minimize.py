"""`minimize`, for any Python callable."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.optimize import OptimizeResult

from jaxsim.blackbox.optimizer import Finished, Optimizer, as_value
from jaxsim.methods.base import MeasuringMethod
from jaxsim.parts.base import PyTree, whole
from jaxsim.parts.streams import MAX_STEPS

SPENT, STOPPED, DIVERGED, FAILING, INTERRUPTED = range(5)
_MOST_FAILURES_IN_A_ROW = 200
_KEPT_ITERATES = 200
_RUNAWAY = 1e15


def minimize(
    fun: Callable[..., float],
    x0: PyTree,
    *,
    budget: int,
    bounds: Any = None,
    seed: int = 0,
    method: MeasuringMethod | None = None,
    scale: Any = None,
    args: Any = (),
    callback: Callable[..., Any] | None = None,
    target: float | None = None,
    seed_argument: str | None = None,
    **from_scipy: Any,
) -> OptimizeResult:
    """Minimise `fun(x, *args)` with at most `budget` calls, the last of which measures the answer.

    `x0`, `bounds`, `seed`, `method` and `scale` are as in `Optimizer`. This function is also a method for
    `scipy.optimize.minimize(fun, x0, method=jaxsim.minimize, options={"budget": ...})`.

    Args:
        callback: Called after each evaluation with the current answer, or with an `OptimizeResult` if its parameter
            is named `intermediate_result`. It stops the run by raising StopIteration or returning True.
        target: Stop once a measurement at the answer is at most this.
        seed_argument: The keyword by which `fun` takes a seed. Values that the method compares get the same one.

    Returns:
        `x`, `fun`, `nfev`, `nit`, `success`, `status`, `message`, `failures`, the `optimizer` to go on with, and a
        `history`: every value as `fun`, and up to 400 answers as `x`, after `nfev` evaluations. Ctrl-C returns this
        too. If `fun` raises, the exception carries it as `.result`.

    >>> result = js.minimize(lambda x: 1e-3 * np.sum((x - 40) ** 2) + 7, np.zeros(3), budget=500)
    >>> result.x.round(3).tolist(), result.nfev, result.success
    ([40.0, 40.0, 40.0], 500, True)
    """
    _refuse_unused(from_scipy)
    budget, args = whole("budget", budget, 2, MAX_STEPS), args if isinstance(args, tuple) else (args,)
    optimizer = Optimizer(x0, method=method, bounds=bounds, scale=scale, seed=seed)
    run = _Run(optimizer, lambda x, seed: fun(x, *args, **({seed_argument: seed()} if seed_argument else {})))
    try:
        return run.finish(*run.search(budget, _as_listener(callback), target))
    except KeyboardInterrupt:
        return run.result(INTERRUPTED, "Interrupted.")
    except Exception as error:
        error.result = run.result(INTERRUPTED, f"Stopped by {error!r}.")  # type: ignore[attr-defined]
        error.add_note(f"The progress after {run.calls:,} evaluations is in this exception's .result.")
        raise


def _refuse_unused(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in ("jac", "hess", "hessp", "constraints"):
            raise TypeError(f"minimize has no option {name!r}. It stops by budget=, target= or a callback.")
        if value:
            raise ValueError(f"minimize uses values and bounds alone, so it cannot honour {name}.")


def _as_listener(callback: Callable[..., Any] | None) -> Callable[["_Run"], Any] | None:
    if callback is None:
        return None
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-ins have no signature.
        wants_result = False
    if not wants_result:
        return lambda run: callback(run.optimizer.x)
    return lambda run: callback(
        intermediate_result=OptimizeResult(
            x=run.optimizer.x, fun=run.values[-1], nfev=run.calls, nit=run.optimizer.steps
        )
    )


def _largest(x: PyTree) -> float:
    return max(np.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(x))


class _Run:
    def __init__(self, optimizer: Optimizer, fun: Callable[[PyTree, Callable[[], int]], Any]) -> None:
        self.optimizer, self.fun = optimizer, fun
        self.calls, self.values = 0, list[float]()
        self.iterates, self.stride = [(0, optimizer.x)], 1
        self.best: tuple[float, PyTree] = (math.inf, optimizer.x)
        self.final: float | None = None

    def measure(self, x: PyTree, again: Callable[[], PyTree]) -> float:
        """`fun` may write into x, so a point worth keeping is fetched `again`."""
        self.calls += 1
        self.values.append(value := as_value(self.fun(x, lambda: self.optimizer.common_seed)))
        if -math.inf < value < self.best[0]:
            self.best = value, again()
        return value

    def measure_answer(self) -> float:
        return self.measure(self.optimizer.x, lambda: self.optimizer.x)

    def search(self, budget: int, listener: Callable[["_Run"], Any] | None, target: float | None) -> tuple[int, str]:
        optimizer, last_success, next_check = self.optimizer, 0, 0
        while self.calls < budget - 1:
            try:
                value = self.measure(optimizer.ask(), lambda: optimizer.pending)
            except Finished as reason:
                return SPENT, str(reason)
            optimizer.tell(value)
            self._keep_iterate()
            last_success = self.calls if math.isfinite(value) else last_success
            if self.calls - last_success >= _MOST_FAILURES_IN_A_ROW:
                return FAILING, f"The last {_MOST_FAILURES_IN_A_ROW} measurements were NaN or infinite."
            try:
                if listener and isinstance(answer := listener(self), bool | np.bool_) and answer:
                    raise StopIteration
            except StopIteration:
                return STOPPED, "The callback stopped the run."
            if target is not None and value <= target and next_check <= self.calls < budget - 1:
                if (value := self.measure_answer()) <= target:
                    self.final = value
                    return STOPPED, "The target was reached."
                next_check = self.calls + 10
        return SPENT, "The budget was spent."

    def _keep_iterate(self) -> None:
        if self.calls >= self.iterates[-1][0] + self.stride:
            self.iterates.append((self.calls, self.optimizer.x))
            if len(self.iterates) >= 2 * _KEPT_ITERATES:
                self.iterates, self.stride = self.iterates[::2], 2 * self.stride

    def finish(self, status: int, message: str) -> OptimizeResult:
        if self.optimizer.diverged:
            return self.result(DIVERGED, "The method diverged.")
        if status == FAILING:
            return self.result(status, message)
        if self.final is None:
            self.final = self.measure_answer()
        if _largest(self.optimizer.x) > _RUNAWAY * (1 + _largest(self.iterates[0][1])):
            return self.result(
                DIVERGED, "The iterate ran away. Is the objective bounded below, and the step size small?"
            )
        if not math.isfinite(self.final):
            return self.result(FAILING, "The measurement at the answer was NaN or infinite.")
        finite = np.array([value for value in self.values if math.isfinite(value)])
        # Neighbouring values differ by about the noise, unless the run was moving fast at that time.
        noise = min(np.median(np.abs(np.diff(part))) for part in (finite[:10], finite[-20:])) if len(finite) > 1 else 0
        if self.final > finite[0] + 8 * noise + 1e-12 * abs(finite[0]):
            return self.result(DIVERGED, "The run ended higher than it began.")
        return self.result(status, message)

    def result(self, status: int, message: str) -> OptimizeResult:
        x, value = self.optimizer.x, math.nan if self.final is None else self.final
        if status == DIVERGED:
            (value, x), message = self.best, f"{message} x is the best point measured."
        counts, iterates = zip(*self.iterates, strict=True)
        history = {
            "fun": np.array(self.values),
            "nfev": np.array(counts),
            "x": jax.tree.map(lambda *xs: np.stack(xs), *iterates),
        }
        return OptimizeResult(
            x=x,
            fun=value,
            nfev=self.calls,
            nit=self.optimizer.steps,
            success=status in (SPENT, STOPPED),
            status=status,
            message=message,
            failures=sum(not math.isfinite(value) for value in self.values),
            history=OptimizeResult(history),
            optimizer=self.optimizer,
        )
