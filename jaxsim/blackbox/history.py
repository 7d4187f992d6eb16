"""What a call of `minimize` has measured. A checkpoint holds each field under its name."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

_KEPT_ANSWERS = 200
"""At least so many of a long run's answers are kept, and fewer than twice as many."""


@dataclasses.dataclass
class History:
    """Points are flat."""

    start: np.ndarray
    best: np.ndarray
    """The point with the lowest value."""
    checked: np.ndarray
    """The point at which `at_answer` was measured."""
    lowest: float = math.inf
    calls: int = 0
    values: list[float] = dataclasses.field(default_factory=list)
    at_start: list[float] = dataclasses.field(default_factory=list)
    at_answer: list[float] = dataclasses.field(default_factory=list)
    answers: list[list[float]] = dataclasses.field(default_factory=list)
    answered_after: list[int] = dataclasses.field(default_factory=list)
    """The number of calls before each of `answers`."""
    stride: int = 1
    """The least number of calls between two of `answers`."""

    def keep_answer(self, answer: Callable[[], np.ndarray]) -> None:
        """At even intervals, which double whenever there are too many."""
        if not self.answers or self.calls >= self.answered_after[-1] + self.stride:
            self.answers.append(answer().tolist())
            self.answered_after.append(self.calls)
            if len(self.answers) >= 2 * _KEPT_ANSWERS:
                self.answers, self.answered_after = self.answers[::2], self.answered_after[::2]
                self.stride *= 2
