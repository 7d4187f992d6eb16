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
_DIMENSION, _INSTANCES = 5, (1,)


@dataclasses.dataclass(frozen=True)
class Problem:
    """A problem for `benchmark`.

    Args:
        objective: What the methods measure, as for `simulate`.
        start: As `simulate`'s theta0.
        best: The least noise-free value. By default, the least that any run of the benchmark is seen at.
        group: Problems with the same group share a row of the table and a panel. By default each has its own.
        family: Problems with the same family, such as instances of one function, count as one in the intervals.
        value: The noise-free value of a point, if calling the objective does not give it.

    >>> js.Problem(js.Noisy(lambda x: x @ x, 0.1), start=[1, 2], best=0, group="noisy").group
    'noisy'
    """

    objective: Function
    start: PyTree
    best: float | None = None
    group: str | None = None
    family: str | None = None
    value: Function | None = None


def read_problems(given: Any, dimension: int | None, instances: Iterable[int] | None) -> dict[str, Problem]:
    """By label, the problems that `benchmark` was given, each with its group and family."""
    if not isinstance(given, Mapping):
        instances = _INSTANCES if instances is None else instances
        given = BBOB.suite(_functions(given), _DIMENSION if dimension is None else dimension, instances)
    elif dimension is not None or instances is not None:
        raise ValueError("dimension and instances choose among COCO's problems, and do nothing to your own.")
    if not given:
        raise ValueError("There are no problems. Give at least one.")
    problems = {str(label): _completed(str(label), _problem(label, entry)) for label, entry in given.items()}
    if len(problems) < len(given):
        raise ValueError(f"The labels of the problems must differ as text, but they are {list(given)}.")
    return problems


def _functions(given: Any) -> list[Any]:
    """COCO's functions in a suite's name, a group's name, a function's number, or a list of those."""
    named = COCO_SUITES | BBOB.GROUPS
    functions: list[Any] = []
    for entry in given if isinstance(given, list | tuple | range | np.ndarray) else [given]:
        if isinstance(entry, str) and entry in named:
            functions += named[entry]
        elif isinstance(entry, int | np.integer) or (isinstance(entry, str) and entry.removeprefix("f").isdecimal()):
            functions.append(entry)
        else:
            raise ValueError(
                f"problems must be a dict such as {{'mine': (objective, start)}}, numbers of COCO's functions, or "
                f"among {', '.join(map(repr, named))}, but it holds {describe(entry)}."
            )
    return functions


def _problem(label: Any, entry: Any) -> Problem:
    if isinstance(entry, Problem):
        return entry
    if isinstance(entry, BBOB):
        return Problem(entry, np.zeros(entry.dimension), group=entry.group, family=f"f{entry.function}")
    if isinstance(entry, tuple | list) and len(entry) in (2, 3):
        return Problem(*entry)
    fields = [field.name for field in dataclasses.fields(Problem)]
    if isinstance(entry, Mapping) and {"objective", "start"} <= entry.keys() <= set(fields):
        return Problem(**entry)
    raise TypeError(
        f"The problem {label!r} must be (objective, start), (objective, start, best), a js.Problem, or a dict of its "
        f"arguments ({', '.join(fields)}), but it is {describe(entry)}."
    )


def _completed(label: str, problem: Problem) -> Problem:
    best = problem.best
    if best is None and isinstance(problem.objective, BBOB) and problem.value is None:
        best = problem.objective.f_opt
    if best is not None and not (is_number(best) and np.ndim(best) == 0 and np.isfinite(best)):
        raise ValueError(f"The best value of {label!r} must be one finite number, but it is {describe(best)}.")
    if not callable(problem.objective) or not (problem.value is None or callable(problem.value)):
        raise TypeError(f"The objective of {label!r}, and its value if it has one, must be functions of a point.")
    group = label if problem.group is None else str(problem.group)
    if group == EVERY_GROUP:
        raise ValueError(f"{EVERY_GROUP!r} is the name of the table's last row. Choose another for {label!r}.")
    return dataclasses.replace(
        problem,
        start=checked_theta0(problem.start, f"The start of {label!r}"),
        best=None if best is None else float(best),
        group=group,
        family=label if problem.family is None else str(problem.family),
    )
