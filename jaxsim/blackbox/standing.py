"""Where a call of `minimize` stands, as far as that is known without a further measurement."""

import math

import numpy as np

from jaxsim.blackbox.course import Course
from jaxsim.blackbox.history import History

_RECENT = 30
"""How many of the last values show where the search is."""
_MOST_OF_RECENT = 24
_FEWEST_AT_START = 3
_ROUNDS_BEFORE_REST = 30


class Standing:
    """The default method watches for noise by itself. For any other, repeated measurements of the start show it."""

    def __init__(self, course: Course, history: History) -> None:
        self.course, self.history = course, history
        self.is_default = course.machine.runs_default

    def answer(self) -> np.ndarray:
        if self.is_answer_measured():  # The best point may be in a generation that is not complete.
            return self.history.best
        return self.course.answer

    def estimate(self) -> float:
        """The value at the answer."""
        if self.is_answer_measured():
            return self.history.lowest
        if self.is_default and math.isfinite(at_centre := self.course.learned("last_value")):
            return at_centre
        last_round = self.history.values[-self.course.machine.largest_round :]
        finite = [value for value in last_round if math.isfinite(value)]
        return float(np.mean(finite)) if finite else math.nan

    def is_answer_measured(self) -> bool:
        """Without noise, the default's answer is the best point that it has measured."""
        return self.is_default and self.is_exact()

    def is_exact(self) -> bool:
        """Whether repeated measurements have all agreed."""
        values, at_start = self.history.values, self.history.at_start
        if self.is_default:
            # Its first two points are both the start, but it compares them only when the generation ends.
            is_noise_unread = not self.course.ended and len(set(values[:2])) > 1
            return self.course.learned("search.levels.noise") == 0 and not is_noise_unread
        if len(set(at_start)) > 1:
            return False
        # Counts may agree by chance, but then other points have had that value too.
        too_often = 2 * len(at_start) + 2
        return all(values.count(value) < too_often for value in at_start)

    def is_plainly_better(self) -> bool:
        """Whether most of the search's recent values are below all of the start's."""
        history = self.history
        searched = history.values[: len(history.values) - len(history.at_start)]
        recent = sorted(value if math.isfinite(value) else math.inf for value in searched[-_RECENT:])
        at_start = [value for value in history.at_start if math.isfinite(value)]
        if len(at_start) < _FEWEST_AT_START or len(recent) < _RECENT:
            return False
        return recent[_MOST_OF_RECENT] < min(at_start)

    def has_converged(self, tol: float) -> bool:
        history, machine = self.history, self.course.machine
        if self.is_answer_measured():
            if self.course.learned("restarts") > 0:
                return True
            size = machine.largest_round
            next_points = self.course.head[machine.places["points"]].reshape(size, -1)
            is_level = all(abs(value - history.lowest) <= tol for value in history.values[-size:])
            return bool(is_level and abs(next_points - self.answer()).max() <= tol)
        # Noise, or a fixed gain, keeps the probes wide. So it is the answer that must have come to rest.
        if history.calls < _ROUNDS_BEFORE_REST * max(machine.largest_round, history.start.size):
            return False
        later_half = np.array(history.answers[len(history.answers) // 2 :])
        return bool(abs(later_half - self.answer()).max() <= tol)
