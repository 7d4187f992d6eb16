"""The options of `minimize`, ours and SciPy's, checked."""

import math
import numbers
import warnings
from typing import Any, NamedTuple

from jaxsim import host
from jaxsim.blackbox.machine import Machine
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import whole

_LEAST_DEFAULT_BUDGET, _BUDGET_PER_COORDINATE = 1_000, 200
_MOST_WORKERS = 4_096
_BUDGETS = ("budget", "maxfev", "maxfun")
_TOLERANCES = ("tol", "xatol", "fatol", "xtol", "ftol")
_DERIVATIVES = ("jac", "hess", "hessp")
_KNOWN = ("target", "maxiter", "disp", "return_all", "constraints", *_BUDGETS, *_TOLERANCES, *_DERIVATIVES)


class Limits(NamedTuple):
    """When to stop."""

    budget: int
    most_updates: float
    tol: float | None
    target: float | None


def limits_from(options: dict[str, Any], machine: Machine) -> Limits:
    """An option that is None was not given. Where several say when to stop, the strictest holds."""
    given = {name: value for name, value in options.items() if value is not None}
    _refuse_unusable(given)
    budgets = [whole(name, given[name], 2, MAX_STEPS) for name in _BUDGETS if name in given]
    tolerances = [_checked_tolerance(name, given[name]) for name in _TOLERANCES if name in given]
    if "maxiter" in given:
        most_updates: float = whole("maxiter", given["maxiter"], 0, MAX_STEPS)
        # Twice the most that these updates can take leaves room for the check.
        default_budget = min(2 * (most_updates + 1) * sum(machine.counts), MAX_STEPS)
    else:
        most_updates = math.inf
        default_budget = max(_LEAST_DEFAULT_BUDGET, _BUDGET_PER_COORDINATE * machine.layout.size)
    return Limits(
        budget=int(min(budgets, default=default_budget)),
        most_updates=most_updates,
        tol=min(tolerances, default=None),
        target=given.get("target"),
    )


def checked_workers(workers: Any, *, vectorized: bool) -> Any:
    """A number of processes, or a function like `map`."""
    if workers is None:
        workers = 1
    elif not callable(workers):
        workers = host.cores() if workers == -1 else whole("workers", workers, 1, _MOST_WORKERS)
    if vectorized and workers != 1:
        raise ValueError("A vectorized objective takes all its points at once, so it cannot have workers too.")
    return workers


def _checked_tolerance(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number of at least 0, but it is {value!r}.")
    return float(value)


def _refuse_unusable(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if name not in _KNOWN:
            raise TypeError(f"minimize has no option {name!r}. It stops by budget=, tol=, target= or a callback.")
        if name == "constraints" and value:
            raise ValueError("minimize uses values and bounds alone, so it cannot honour constraints.")
        if name in _DERIVATIVES and callable(value):
            warnings.warn(f"minimize uses values alone, so it ignores {name}.", RuntimeWarning, stacklevel=4)
