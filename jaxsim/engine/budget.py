"""How many steps fit in a budget, for a method whose cost follows from the step number."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxsim.compiler.cache import compiled
from jaxsim.parts.names import Arrays
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.run.meter import MOST_FREE_STEPS
from jaxsim.run.outline import STEP_NUMBER, Steady
from jaxsim.run.program import Program
from jaxsim.run.run import CHARGED, spent

_CHUNK = 2**16
"""How many steps are priced at once."""


def price_paths(program: Program, numbers: Arrays) -> set[str]:
    """The numbers that the cost of a step depends on."""
    if program.price is None:
        return set()
    is_read, _ = program.price.reads(numbers, STEP_NUMBER)
    return {path for path in is_read if is_read[path]}


def endless_error(method: str) -> ValueError:
    return ValueError(
        f"{method} takes {MOST_FREE_STEPS:,} steps without spending any of its budget, so it might never end. "
        "Give steps in place of budget, or a budget that it uses up."
    )


def require_opening_fits(program: Program, budget: int, method: str) -> None:
    """Raise ValueError if what a method measures before its first step passes the budget."""
    opening = max(program.outline.opening_counts.get(name, 0) for name in CHARGED)
    if opening > budget:
        raise ValueError(f"{method} spends {opening:,} evaluations before its first step, and budget is {budget:,}.")


def steps_within(program: Program, numbers: Arrays, budgets: Arrays, method: str) -> Arrays:
    """For each array of budgets, the most steps that fit in each. 0, or less than the opening costs, is the start."""
    steady = program.outline.steady_counts
    if all(name in steady for name in CHARGED):
        rising = [steady[name] for name in CHARGED if steady[name].rate > 0]
        if not rising:
            raise endless_error(method)
        return {name: _steps_at_one_price(rising, each) for name, each in budgets.items()}
    largest = max(int(each.max()) for each in budgets.values())
    steps = {name: np.zeros_like(each) for name, each in budgets.items()}
    for totals in _running_totals(program, numbers, largest, method):
        for name, each in budgets.items():
            fitting = totals.searchsorted(each, "right")
            steps[name] += np.where(each > 0, fitting, 0)
    return steps


def _steps_at_one_price(counts: list[Steady], budgets: np.ndarray) -> np.ndarray:
    """The count that passes a budget first decides."""
    by_count = [(budgets - count.opening) // count.rate for count in counts]
    return np.min(by_count, axis=0).clip(min=0)


def _running_totals(program: Program, numbers: Arrays, budget: int, method: str) -> Iterator[np.ndarray]:
    """What is spent after each step from the first, in chunks, until that passes the budget."""
    assert program.price is not None
    steps = np.arange(1, _CHUNK + 1)
    prices = compiled(jax.vmap(program.price, (None, 0)), numbers, steps)
    totals = {name: np.array([program.outline.opening_counts[name]]) for name in CHARGED}
    free_steps = 0
    while (before := spent(totals)[-1]) <= budget:
        if steps[-1] > MAX_STEPS:
            raise ValueError(f"{method} needs over {MAX_STEPS:,} steps to spend a budget of {budget:,}.")
        for name, price in prices(numbers, steps).items():
            totals[name] = totals[name][-1] + np.cumsum(np.asarray(price))
        is_chunk_free = spent(totals)[-1] == before
        free_steps = free_steps + _CHUNK if is_chunk_free else 0
        if free_steps >= MOST_FREE_STEPS:
            raise endless_error(method)
        yield spent(totals)
        steps = steps + _CHUNK
