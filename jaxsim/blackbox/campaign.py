"""One call of `minimize`: the search, and then the check of its answer against the start."""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsim.blackbox import verdict
from jaxsim.blackbox.course import Finished
from jaxsim.blackbox.ledger import Ledger
from jaxsim.methods.adaptive.generations import Generations

_MOST_FAILURES_IN_A_ROW = 200
_RUNAWAY = 1e15
_CALLS_BETWEEN_TARGET_CHECKS = 10
_CHECK_SHARE, _SHORT_CHECK_SHARE = 0.1, 0.01
"""Of the budget: for comparing the answer with the start, and for measuring one that is plainly better."""
_LONGEST_CHECK, _SHORTEST_CHECK = 400, 8
_EXACT_REPEATS, _FIRST_REPEATS = 2, 4
"""At the start: to see whether there is noise, and then how large it is."""
_RECENT = 30


class Status(enum.IntEnum):
    SPENT = 0
    STOPPED = 1
    DIVERGED = 2
    FAILING = 3
    INTERRUPTED = 4


class Ending(NamedTuple):
    status: Status
    message: str


class Outcome(NamedTuple):
    ending: Ending
    x: np.ndarray
    fun: float
    standard_error: float


_SPENT = Ending(Status.SPENT, "The budget was spent.")


@dataclasses.dataclass
class Campaign:
    ledger: Ledger
    budget: int
    most_updates: float
    tol: float | None
    target: float | None
    listener: Callable[["Campaign"], Any] | None
    workers: float
    """How many points can be measured at once: 1, a count, or infinity for a whole round."""
    _last_success: int = 0
    _next_target_check: int = 0

    def __post_init__(self) -> None:
        self.history, self.course = self.ledger.history, self.ledger.optimizer.course
        self._is_default = isinstance(self.course.machine.method, Generations)
        self._last_success = self.history.calls
        self.history.keep_answer(self.answer)

    def run(self) -> Outcome:
        check = min(max(round(_CHECK_SHARE * self.budget), _SHORTEST_CHECK), _LONGEST_CHECK, self.budget // 2)
        short_check = min(max(round(_SHORT_CHECK_SHARE * self.budget), _SHORTEST_CHECK), _LONGEST_CHECK // 4, check)
        ending = self._search(self.budget - check, may_save=True)
        self._glance_at_start()
        if self._is_exact():
            # The default has measured its answer already. Other methods need three values to outvote a glitch.
            check = 1 if self._is_default else min(3, check)
        elif self._is_plainly_better():
            check = short_check
        ending = ending or self._search(self.budget - check) or _SPENT
        outcome = self._check(ending, check)
        self.ledger.save()
        return outcome

    def answer(self) -> np.ndarray:
        if self._is_default and self._is_exact():  # Its best point may be in a generation that is not complete.
            return self.history.best
        return self.course.newest[self.course.machine.places["answer"]]

    def estimate(self) -> float:
        """The value at the answer, as far as it is known without a further call."""
        if self._is_default and self._is_exact():
            return self.history.lowest
        if self._is_default and math.isfinite(at_centre := self._learned("last_value")):
            return at_centre
        recent = [value for value in self.history.values[-max(self.course.machine.counts) :] if math.isfinite(value)]
        return float(np.mean(recent)) if recent else math.nan

    def _learned(self, name: str) -> float:
        return float(self.course.head[self.course.machine.places[f"state.memory.{name}"].start])

    def _is_exact(self) -> bool:
        """Whether repeated measurements have all agreed."""
        if self._is_default:
            # Its first two points are both the start.
            is_unsure = not self.course.ended and len(set(self.history.values[:2])) > 1
            return self._learned("search.levels.noise") == 0 and not is_unsure
        at_start = self.history.at_start
        # Counts may agree by chance, but then other points have had that value too.
        return len(set(at_start)) <= 1 and all(self.history.values.count(v) < 2 * len(at_start) + 2 for v in at_start)

    def _is_plainly_better(self) -> bool:
        searched = self.history.values[: len(self.history.values) - len(self.history.at_start)]
        recent = sorted(value if math.isfinite(value) else math.inf for value in searched[-_RECENT:])
        at_start = [value for value in self.history.at_start if math.isfinite(value)]
        return len(at_start) > _EXACT_REPEATS and len(recent) == _RECENT and recent[_RECENT * 4 // 5] < min(at_start)

    def _search(self, until: int, *, may_save: bool = False) -> Ending | None:
        """Until so many calls have been made, unless there is an ending first."""
        course, history = self.course, self.history
        while history.calls < until:
            if course.ended >= self.most_updates:
                return Ending(Status.SPENT, "maxiter was reached.")
            version = course.progress.version
            try:
                ending = self._measure_batch(min(self._batch_size(), until - history.calls))
            except Finished as reason:
                return Ending(Status.SPENT, str(reason))
            if ending:
                return ending
            if self.tol is not None and course.progress.version > version and self._has_converged(self.tol):
                return Ending(Status.STOPPED, "The run converged to within tol.")
            if may_save:
                self.ledger.save_if_due()
        return None

    def _batch_size(self) -> int:
        """Whole rounds, so that the answer is the serial one unless there are workers for two rounds at once."""
        if self.workers == 1:
            return 1
        left, size = self.course.left_in_round(), max(self.course.machine.counts)
        is_wide = self._is_default and left + size <= self.workers < math.inf
        return left + (int(self.workers - left) // size * size if is_wide else 0)

    def _measure_batch(self, count: int) -> Ending | None:
        course, history, ending = self.course, self.history, None
        tickets = course.hand_out(count)
        points = [course.point(ticket) for ticket in tickets]
        values = dict(self.ledger.measure(points, lambda place: course.machine.seed(tickets[place].step.buffer)))
        for place, ticket in enumerate(tickets):  # In their own order, so that the workers' speeds change nothing.
            course.take_back(ticket, values[place])
            self._last_success = history.calls if math.isfinite(values[place]) else self._last_success
            ending = ending or self._hear_listener()
        history.keep_answer(self.answer)
        if history.calls - self._last_success >= _MOST_FAILURES_IN_A_ROW:
            return Ending(Status.FAILING, f"The last {_MOST_FAILURES_IN_A_ROW} measurements were NaN or infinite.")
        if not ending and self.target is not None and any(value <= self.target for value in values.values()):
            return self._try_target(self.target)
        return ending

    def _hear_listener(self) -> Ending | None:
        try:
            if self.listener and isinstance(reply := self.listener(self), bool | np.bool_) and reply:
                raise StopIteration
        except StopIteration:
            return Ending(Status.STOPPED, "The callback stopped the run.")
        return None

    def _try_target(self, target: float) -> Ending | None:
        if not self._next_target_check <= self.history.calls < self.budget - 1:
            return None
        self._next_target_check = self.history.calls + _CALLS_BETWEEN_TARGET_CHECKS
        self._measure_answer(self.answer(), 1)
        if self.history.at_answer[-1] <= target:
            return Ending(Status.STOPPED, "The target was reached.")
        return None

    def _has_converged(self, tol: float) -> bool:
        history, machine = self.history, self.course.machine
        if self._is_default and self._is_exact():
            points = self.course.head[machine.places["points"]].reshape(machine.counts[0], -1)
            is_level = all(abs(value - history.lowest) <= tol for value in history.values[-machine.counts[0] :])
            return self._learned("restarts") > 0 or bool(is_level and abs(points - self.answer()).max() <= tol)
        # Noise, or a fixed gain, keeps the probes wide. So it is the answer that must have come to rest.
        later_half = np.array(history.answers[len(history.answers) // 2 :])
        has_run_a_while = history.calls >= _RECENT * max(*machine.counts, history.start.size)
        return has_run_a_while and abs(later_half - self.answer()).max() <= tol

    def _repeat(self, point: np.ndarray, values: list[float], total: int) -> None:
        """Bring the values at a point up to this many, as far as the budget goes. Their seeds pair up."""
        first = len(values)
        count = min(total - first, self.budget - self.history.calls)

        def seed_of(place: int) -> int:
            return self.course.machine.seed(self.course.head, own=first + place)

        values.extend(value for _, value in self.ledger.measure([point] * count, seed_of))

    def _measure_answer(self, point: np.ndarray, total: int) -> None:
        history = self.history
        if not np.array_equal(point, history.checked):
            history.checked, history.at_answer = point.copy(), []
        self._repeat(history.checked, history.at_answer, total)

    def _glance_at_start(self) -> None:
        history = self.history
        for total in (_EXACT_REPEATS, _FIRST_REPEATS):
            if not (self._is_exact() and (self._is_default or history.at_start)):
                spare = len(history.at_start) + (self.budget - history.calls) // 2
                self._repeat(history.start, history.at_start, min(total, spare))

    def _check(self, ending: Ending, count: int) -> Outcome:
        history, x = self.history, self.answer()
        if self.course.progress.diverged:
            ending = Ending(Status.DIVERGED, "The method diverged.")
        elif abs(x).max() > _RUNAWAY * (1 + abs(history.start).max()):
            ending = Ending(Status.DIVERGED, "The iterate ran away. Is the objective bounded below?")
        if ending.status in (Status.DIVERGED, Status.FAILING):
            x = history.best
        is_known = self._is_default and self._is_exact()
        known = history.lowest
        if not (self._is_exact() or self._is_plainly_better()):
            count = count // 2
            self._repeat(history.start, history.at_start, count)
        self._measure_answer(x, self.budget if ending is _SPENT else max(count, 1))
        if is_known and math.isfinite(known):
            if all(value == known for value in history.at_answer if math.isfinite(value)):
                return Outcome(ending, x, known, 0.0)
            # One of the two values is a glitch or a rare outcome. The method's own answer passes over glitches.
            if self.course.ended:
                x, known = self.course.newest[self.course.machine.places["answer"]], self._learned("lowest")
            return Outcome(ending, x, known, math.nan)
        return self._judge(ending, x)

    def _judge(self, ending: Ending, x: np.ndarray) -> Outcome:
        history = self.history
        at_answer, at_start = (verdict.usable(each, history.values) for each in (history.at_answer, history.at_start))
        chance = verdict.chance_if_no_worse(at_answer, at_start)
        if at_answer.size and chance >= verdict.DOUBTFUL:
            return Outcome(ending, x, *verdict.mean_and_error(at_answer))
        if not history.at_answer:  # A checkpoint had spent more than this budget.
            return Outcome(ending, x, self.estimate(), math.nan)
        if ending.status in (Status.SPENT, Status.STOPPED) and not at_answer.size:
            ending = Ending(Status.FAILING, "The measurements at the answer were NaN or infinite.")
        elif ending.status in (Status.SPENT, Status.STOPPED) and chance < verdict.CLEAR:
            ending = Ending(Status.DIVERGED, "The run ended higher than it began.")
        if self._is_exact() and math.isfinite(history.lowest):
            ending = ending._replace(message=f"{ending.message} x is the best point measured.")
            return Outcome(ending, history.best, history.lowest, 0.0)
        ending = ending._replace(message=f"{ending.message} The answer measured no better than the start, so x is x0.")
        return Outcome(ending, history.start, *verdict.mean_and_error(at_start))
