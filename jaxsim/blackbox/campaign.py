"""One call of `minimize`: the search, a batch of points at a time, until something ends it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsim.blackbox.check import Check
from jaxsim.blackbox.course import Finished
from jaxsim.blackbox.ledger import Ledger
from jaxsim.blackbox.options import Limits
from jaxsim.blackbox.outcome import BUDGET_SPENT, Ending, Outcome, Status
from jaxsim.blackbox.standing import Standing

_MOST_FAILURES_IN_A_ROW = 200
_CALLS_BETWEEN_TARGET_CHECKS = 10

Listener = Callable[[Standing], Any]
"""It is called after each measurement, and stops the run by returning True or raising StopIteration."""


class Campaign:
    """`workers` is how many points can be measured at once: 1, a count, or infinity for a whole round."""

    def __init__(self, ledger: Ledger, limits: Limits, *, listener: Listener | None, workers: float) -> None:
        self.ledger, self.limits, self.listener, self.workers = ledger, limits, listener, workers
        self.history, self.course = ledger.history, ledger.optimizer.course
        self.standing = Standing(self.course, self.history)
        self._check = Check(ledger, self.standing, limits.budget)
        self._last_finite_call = self.history.calls
        self._next_target_check = 0
        self.history.keep_answer(self.standing.answer)

    def run(self) -> Outcome:
        budget, check = self.limits.budget, self._check
        ending = self._search(budget - check.most_calls, may_save=True)
        check.glance_at_start()
        calls = check.calls_needed()
        ending = ending or self._search(budget - calls) or BUDGET_SPENT
        outcome = check.conclude(ending, calls)
        self.ledger.save()
        return outcome

    def _search(self, until: int, *, may_save: bool = False) -> Ending | None:
        """Until so many calls have been made, unless there is an ending first."""
        course, history, tol = self.course, self.history, self.limits.tol
        while history.calls < until:
            if course.ended >= self.limits.most_updates:
                return Ending(Status.SPENT, "maxiter was reached.")
            version = course.progress.version
            try:
                ending = self._measure_batch(min(self._batch_size(), until - history.calls))
            except Finished as reason:
                return Ending(Status.SPENT, str(reason))
            if ending:
                return ending
            has_moved = course.progress.version > version
            if tol is not None and has_moved and self.standing.has_converged(tol):
                return Ending(Status.STOPPED, "The run converged to within tol.")
            if may_save:
                self.ledger.save_if_due()
        return None

    def _batch_size(self) -> int:
        """Whole rounds, so that the answer is the serial one unless there are workers for two rounds at once."""
        if self.workers == 1:
            return 1
        left, size = self.course.left_in_round(), self.course.machine.largest_round
        if self.standing.is_default and left + size <= self.workers < math.inf:
            further_rounds = int(self.workers - left) // size
            return left + further_rounds * size
        return left

    def _measure_batch(self, count: int) -> Ending | None:
        course, history = self.course, self.history
        tickets = course.hand_out(count)
        points = [course.point(ticket) for ticket in tickets]
        values = dict(self.ledger.measure(points, lambda place: course.machine.seed(tickets[place].step.buffer)))

        ending = None
        for place, ticket in enumerate(tickets):  # In their own order, so that the workers' speeds change nothing.
            course.take_back(ticket, values[place])
            if math.isfinite(values[place]):
                self._last_finite_call = history.calls
            ending = ending or self._hear_listener()
        history.keep_answer(self.standing.answer)

        if history.calls - self._last_finite_call >= _MOST_FAILURES_IN_A_ROW:
            return Ending(Status.FAILING, f"The last {_MOST_FAILURES_IN_A_ROW} measurements were NaN or infinite.")
        target = self.limits.target
        if not ending and target is not None and any(value <= target for value in values.values()):
            return self._try_target(target)
        return ending

    def _hear_listener(self) -> Ending | None:
        if self.listener is None:
            return None
        try:
            reply = self.listener(self.standing)
        except StopIteration:
            reply = True
        if isinstance(reply, bool | np.bool_) and reply:
            return Ending(Status.STOPPED, "The callback stopped the run.")
        return None

    def _try_target(self, target: float) -> Ending | None:
        """A probe has met the target. That may be luck, so the answer itself is measured."""
        if not self._next_target_check <= self.history.calls < self.limits.budget - 1:
            return None
        self._next_target_check = self.history.calls + _CALLS_BETWEEN_TARGET_CHECKS
        self._check.measure_answer(self.standing.answer(), 1)
        if self.history.at_answer[-1] <= target:
            return Ending(Status.STOPPED, "The target was reached.")
        return None
