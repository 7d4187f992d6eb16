"""The problems of a benchmark: COCO's, or the user's own."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxsim.engine.groups import checked_theta0
from jaxsim.objectives.base import Function
from jaxsim.objectives.bbob import BBOB
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.values import is_number

EVERY_GROUP = "all problems"
COCO_SUITES = {"coco": BBOB.EXACT + BBOB.NOISY, "exact": BBOB.EXACT, "noisy": BBOB.NOISY}
_DEFAULT_DIMENSION = 5
_DEFAULT_INSTANCES = (1,)


@dataclasses.dataclass(frozen=True)
class Problem:
    """A problem of your own for `benchmark`: what to minimise, from where, and how it counts in the tables.

    Args:
        objective: What the methods measure, as for `simulate`.
        start: Where runs start, as `simulate`'s `theta0`: a point, a pytree, or a function of a key.
        best: The least noise-free value. By default it is the least that any run which did not diverge was seen at,
            so what counts as solved then depends on which methods take part.
        group: Problems with the same group share a row of the table and a panel. By default each has its own.
        family: Problems with the same family, such as instances of one function, count as one in the intervals.
        value: The noise-free value of a point, if calling the objective does not give it.

    Example:
        >>> import jaxsim as js
        >>> problem = js.Problem(js.Noisy(lambda x: x @ x, 0.01), start=[1, 2], best=0, group="noisy")
        >>> methods = {"bold": js.SPSA2(0.1, 0.1, js.Rademacher()), "timid": js.SPSA2(1e-3, 0.1, js.Rademacher())}
        >>> js.benchmark(methods, {"bowl": problem}, budget=100).winners
        {'noisy': 'bold'}
    """

    objective: Function
    start: PyTree
    best: float | None = None
    group: str | None = None
    family: str | None = None
    value: Function | None = None


Suite = dict[str, Problem]
"""Problems by label, each with its group and its family filled in."""


def read_problems(given: Any, dimension: int | None, instances: Iterable[int] | None) -> Suite:
    """The problems that `benchmark` was given."""
    if not isinstance(given, Mapping):
        dimension = _DEFAULT_DIMENSION if dimension is None else dimension
        instances = _DEFAULT_INSTANCES if instances is None else instances
        given = BBOB.suite(_coco_functions(given), dimension, instances)
    elif dimension is not None or instances is not None:
        raise ValueError("dimension and instances choose among COCO's problems, and do nothing to your own.")
    if not given:
        raise ValueError("There are no problems. Give at least one.")
    suite = {str(label): _completed(str(label), _as_problem(label, entry)) for label, entry in given.items()}
    if len(suite) < len(given):
        raise ValueError(f"The labels of the problems must differ as text, but they are {list(given)}.")
    return suite


def _coco_functions(given: Any) -> list[Any]:
    """The functions in a suite's name, a group's name, a function's number, or a list of those."""
    by_name = COCO_SUITES | BBOB.GROUPS
    entries = given if isinstance(given, list | tuple | range | np.ndarray) else [given]
    functions: list[Any] = []
    for entry in entries:
        if isinstance(entry, str) and entry in by_name:
            functions += by_name[entry]
        elif _is_function_number(entry):
            functions.append(entry)
        else:
            raise ValueError(
                f"problems must be a dict such as {{'mine': (objective, start)}}, numbers of COCO's functions, or "
                f"among {', '.join(map(repr, by_name))}, but it holds {describe(entry)}."
            )
    return functions


def _is_function_number(entry: Any) -> bool:
    """Such as 8, "8" or "f8"."""
    if isinstance(entry, str):
        return entry.removeprefix("f").isdecimal()
    return isinstance(entry, int | np.integer)


def _as_problem(label: Any, entry: Any) -> Problem:
    if isinstance(entry, Problem):
        return entry
    if isinstance(entry, BBOB):
        return Problem(entry, start=np.zeros(entry.dimension), group=entry.group, family=f"f{entry.function}")
    if isinstance(entry, tuple | list) and len(entry) in (2, 3):
        return Problem(*entry)
    arguments = [field.name for field in dataclasses.fields(Problem)]
    if isinstance(entry, Mapping) and {"objective", "start"} <= entry.keys() <= set(arguments):
        return Problem(**entry)
    raise TypeError(
        f"The problem {label!r} must be (objective, start), (objective, start, best), a js.Problem, or a dict of its "
        f"arguments ({', '.join(arguments)}), but it is {describe(entry)}."
    )


def _completed(label: str, problem: Problem) -> Problem:
    """The problem, checked and with its defaults filled in."""
    best = _checked_best(label, problem)
    is_value_usable = problem.value is None or callable(problem.value)
    if not callable(problem.objective) or not is_value_usable:
        raise TypeError(f"The objective of {label!r}, and its value if it has one, must be functions of a point.")
    group = label if problem.group is None else str(problem.group)
    if group == EVERY_GROUP:
        raise ValueError(f"{EVERY_GROUP!r} is the name of the table's last row. Choose another for {label!r}.")
    family = label if problem.family is None else str(problem.family)
    start = checked_theta0(problem.start, f"The start of {label!r}")
    return dataclasses.replace(problem, start=start, best=best, group=group, family=family)


def _checked_best(label: str, problem: Problem) -> float | None:
    best = problem.best
    if best is None and isinstance(problem.objective, BBOB) and problem.value is None:
        best = problem.objective.f_opt
    if best is None:
        return None
    if not (is_number(best) and np.ndim(best) == 0 and np.isfinite(best)):
        raise ValueError(f"The best value of {label!r} must be one finite number, but it is {describe(best)}.")
    return float(best)
