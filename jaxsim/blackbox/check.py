"""The end of a call of `minimize`: its answer is measured, and compared with the start."""

import math

import numpy as np

from jaxsim.blackbox import verdict
from jaxsim.blackbox.ledger import Ledger
from jaxsim.blackbox.outcome import BUDGET_SPENT, Ending, Outcome, Status
from jaxsim.blackbox.standing import Standing

_FULL_SHARE, _SHORT_SHARE = 0.1, 0.01
"""Of the budget: for comparing the answer with the start, and for measuring one that is plainly better."""
_FEWEST_CALLS, _MOST_FULL_CALLS, _MOST_SHORT_CALLS = 8, 400, 100
_CALLS_TO_OUTVOTE_A_GLITCH = 3
_GLANCES = (2, 4)
"""How often the start is measured: to see whether there is noise, and then how large it is."""
_RUNAWAY = 1e15
"""An answer so many times the size of the start has run away."""


class Check:
    def __init__(self, ledger: Ledger, standing: Standing, budget: int) -> None:
        self._ledger, self._standing, self._budget = ledger, standing, budget
        self._history, self._course = ledger.history, ledger.optimizer.course

    @property
    def most_calls(self) -> int:
        """The part of the budget that is set aside until the start has been glanced at."""
        return min(self._share(_FULL_SHARE), _MOST_FULL_CALLS, self._budget // 2)

    def calls_needed(self) -> int:
        """After a glance at the start. The search may have the rest of what was set aside."""
        standing = self._standing
        if standing.is_answer_measured():
            return 1
        if standing.is_exact():
            return min(_CALLS_TO_OUTVOTE_A_GLITCH, self.most_calls)
        if standing.is_plainly_better():
            return min(self._share(_SHORT_SHARE), _MOST_SHORT_CALLS, self.most_calls)
        return self.most_calls

    def glance_at_start(self) -> None:
        history, standing = self._history, self._standing
        for total in _GLANCES:
            is_known_exact = standing.is_exact() and (standing.is_default or history.at_start)
            if not is_known_exact:
                affordable = len(history.at_start) + (self._budget - history.calls) // 2
                self._repeat(history.start, history.at_start, min(total, affordable))

    def measure_answer(self, point: np.ndarray, total: int) -> None:
        """Bring `history.at_answer` up to so many values at this point."""
        history = self._history
        if not np.array_equal(point, history.checked):
            history.checked, history.at_answer = point.copy(), []
        self._repeat(history.checked, history.at_answer, total)

    def conclude(self, ending: Ending, calls: int) -> Outcome:
        """Spend so many calls on the check, or all that are left if the budget ended the search."""
        history, standing = self._history, self._standing
        ending = self._divergence() or ending
        x = standing.answer() if ending.is_success else history.best
        known_value = history.lowest if standing.is_answer_measured() else math.nan
        if not (standing.is_exact() or standing.is_plainly_better()):
            calls = calls // 2
            self._repeat(history.start, history.at_start, calls)
        self.measure_answer(x, self._budget if ending is BUDGET_SPENT else max(calls, 1))
        if math.isfinite(known_value):
            return self._confirm(ending, x, known_value)
        return self._judge(ending, x)

    def _share(self, share: float) -> int:
        return max(round(share * self._budget), _FEWEST_CALLS)

    def _repeat(self, point: np.ndarray, values: list[float], total: int) -> None:
        """Bring the values at a point up to this many, as far as the budget goes. Their seeds pair up."""
        first = len(values)
        count = min(total - first, self._budget - self._history.calls)

        def seed_of(place: int) -> int:
            return self._course.machine.seed(self._course.head, own=first + place)

        values.extend(value for _, value in self._ledger.measure([point] * count, seed_of))

    def _divergence(self) -> Ending | None:
        if self._course.progress.diverged:
            return Ending(Status.DIVERGED, "The method diverged.")
        if abs(self._standing.answer()).max() > _RUNAWAY * (1 + abs(self._history.start).max()):
            return Ending(Status.DIVERGED, "The iterate ran away. Is the objective bounded below?")
        return None

    def _confirm(self, ending: Ending, x: np.ndarray, known_value: float) -> Outcome:
        """For the best point of a run without noise, which cannot be worse than the start."""
        if all(value == known_value for value in self._history.at_answer if math.isfinite(value)):
            return Outcome(ending, x, known_value, standard_error=0.0)
        # One of the two values is a glitch or a rare outcome. The method's own answer passes over glitches.
        if self._course.ended:
            x, known_value = self._course.answer, self._course.learned("lowest")
        return Outcome(ending, x, known_value, standard_error=math.nan)

    def _judge(self, ending: Ending, x: np.ndarray) -> Outcome:
        """The answer, unless it measured worse than the start."""
        history = self._history
        if not history.at_answer:  # A checkpoint had spent more than this budget.
            return Outcome(ending, x, self._standing.estimate(), standard_error=math.nan)
        at_answer = verdict.usable(history.at_answer, history.values)
        at_start = verdict.usable(history.at_start, history.values)
        chance = verdict.chance_if_no_worse(at_answer, at_start)
        if at_answer.size and chance >= verdict.DOUBTFUL:
            return Outcome(ending, x, *verdict.mean_and_error(at_answer))

        if ending.is_success and not at_answer.size:
            ending = Ending(Status.FAILING, "The measurements at the answer were NaN or infinite.")
        elif ending.is_success and chance < verdict.CLEAR:
            ending = Ending(Status.DIVERGED, "The run ended higher than it began.")
        if self._standing.is_exact() and math.isfinite(history.lowest):
            ending = ending.adding("x is the best point measured.")
            return Outcome(ending, history.best, history.lowest, standard_error=0.0)
        ending = ending.adding("The answer measured no better than the start, so x is x0.")
        return Outcome(ending, history.start, *verdict.mean_and_error(at_start))
