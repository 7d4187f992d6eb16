"""How a call of `minimize` ended, and with what answer."""

import enum
from typing import NamedTuple

import numpy as np


class Status(enum.IntEnum):
    SPENT = 0
    STOPPED = 1
    DIVERGED = 2
    FAILING = 3
    INTERRUPTED = 4


class Ending(NamedTuple):
    status: Status
    message: str

    @property
    def is_success(self) -> bool:
        return self.status in (Status.SPENT, Status.STOPPED)

    def adding(self, sentence: str) -> "Ending":
        return Ending(self.status, f"{self.message} {sentence}")


class Outcome(NamedTuple):
    ending: Ending
    x: np.ndarray
    fun: float
    standard_error: float


BUDGET_SPENT = Ending(Status.SPENT, "The budget was spent.")
