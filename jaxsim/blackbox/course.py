"""The steps that are under way, and the points that are out being measured.

A step is worked on a copy of the state. Asked for more points than it has, the course begins the next step early,
from the same state. A step that ends after another has moved the state on is merged into it.
A method with several rounds to a step cannot overlap its steps. Then the step is repeated, and the first copy to
end is the one that counts.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxsim.blackbox.machine import Machine

_MOST_IDLE_STEPS = 100_000
_FAILURES_BEFORE_RETREAT = 3
_LOST_POINTS_KEPT = 1_000


class Finished(RuntimeError):
    """The method has diverged, or asks for no more measurements."""


@dataclasses.dataclass(eq=False)
class Step:
    began: np.ndarray
    buffer: np.ndarray
    version: int
    """That of the state which it began from."""
    turn: int
    """The round that it has reached."""
    handed: int = 0
    """How many of the round's points have been handed out."""
    told: int = 0
    lost: int = 0


class Ticket(NamedTuple):
    """A point that is out."""

    step: Step
    row: int
    call: int
    """The number of the `ask` that handed it out."""


@dataclasses.dataclass
class Progress:
    next_step: int
    version: int = 0
    calls: int = 0
    latest_answered_call: int = 0
    workers: int = 1
    """How many points the user seems able to measure at once."""
    evaluations: int = 0
    failures: int = 0
    failed_steps_in_a_row: int = 0
    diverged: bool = False
    earlier_steps: int = 0
    """Those of a format 1 file that make up no whole generation."""


@dataclasses.dataclass(eq=False)
class Course:
    machine: Machine
    head: np.ndarray
    """The state after all the steps that have ended."""
    last_measured: np.ndarray
    """The start of the last step that was measured without a failure."""
    progress: Progress
    steps: list[Step] = dataclasses.field(default_factory=list)
    out: list[Ticket] = dataclasses.field(default_factory=list)
    lost: list[np.ndarray] = dataclasses.field(default_factory=list)
    """Points that were given up, whose values may yet come."""

    @property
    def newest(self) -> np.ndarray:
        """The head, or the step that has gone on from it."""
        return self.steps[0].buffer if self.steps and not self._lag(self.steps[0]) else self.head

    @property
    def ended(self) -> int:
        under_way = len(self.steps) if self.machine.can_overlap else not all(map(self._lag, self.steps))
        return max(self.progress.next_step - 1 - under_way, 0)

    def point(self, ticket: Ticket) -> np.ndarray:
        return self.machine.point(ticket.step.buffer, ticket.row)

    def left_in_round(self) -> int:
        """How many points can be handed out before the method needs a value."""
        step = self._step_with_points()
        return self.machine.counts[step.turn] - step.handed

    def hand_out(self, count: int) -> list[Ticket]:
        if self.out or len(self.steps) > 1 or (self.steps and self._lag(self.steps[0])):
            self._give_up_on_missing(count)
        self.progress.workers = max(self.progress.workers, len(self.out) + count)
        self.progress.calls += 1
        for _ in range(count):
            step = self._step_with_points()
            self.out.append(Ticket(step, step.handed, self.progress.calls))
            step.handed += 1
        return self.out[-count:]

    def take_back(self, ticket: Ticket, value: float) -> None:
        """A failure is stored as +inf, and NaN stands for a value that never came."""
        self.out.remove(ticket)
        self._count(value)
        self.progress.latest_answered_call = max(self.progress.latest_answered_call, ticket.call)
        self.machine.values(ticket.step.buffer)[ticket.row] = value if math.isfinite(value) else math.inf
        ticket.step.told += 1
        self._end_round_if_settled(ticket.step)

    def take_late(self, place: int, value: float) -> None:
        """The value of a point that was given up. It shows that there are more workers than it seemed."""
        del self.lost[place]
        self._count(value)
        self.progress.workers += 1

    def _count(self, value: float) -> None:
        self.progress.evaluations += 1
        self.progress.failures += not math.isfinite(value)

    def _lag(self, step: Step) -> int:
        return self.progress.version - step.version

    def _is_outrun(self, step: Step) -> bool:
        """Whether another copy of the step has ended."""
        return not self.machine.can_overlap and self._lag(step) > 0

    def _give_up_on_missing(self, count: int) -> None:
        """To ask for `count` points says that so many workers are free. So the oldest points beyond the number of
        workers are lost, if others have overtaken them. So are those that the state has left far behind."""
        progress = self.progress
        excess = len(self.out) + count - max(progress.workers, count)
        steps_at_once = progress.workers / max(self.machine.counts)
        for place, ticket in enumerate(list(self.out)):
            is_overtaken = place < excess and ticket.call <= progress.latest_answered_call
            if is_overtaken or self._lag(ticket.step) > 2 * (steps_at_once + 1):
                self.out.remove(ticket)
                self.lost = [*self.lost[1 - _LOST_POINTS_KEPT :], self.point(ticket).copy()]
                ticket.step.lost += 1
                self._end_round_if_settled(ticket.step)
        for step in list(self.steps):  # Fresh points are worth more than the rest of a round that was begun early.
            may_end_early = self.machine.method.takes_failures or self._is_outrun(step)
            if may_end_early and self._lag(step) and step.told + step.lost == step.handed:
                step.lost = self.machine.counts[step.turn] - step.told
                self._end_round_if_settled(step)

    def _step_with_points(self) -> Step:
        machine = self.machine
        for _ in range(_MOST_IDLE_STEPS * len(machine.rounds)):
            if self.progress.diverged:
                raise Finished("The method diverged. optimizer.x is its last finite iterate. Try a smaller step size.")
            waiting = (step for step in self.steps if not step.handed or step.handed < machine.counts[step.turn])
            step = next(itertools.filterfalse(self._is_outrun, waiting), None) or self._begin_step()
            if machine.counts[step.turn] and machine.read(step.buffer, "is_due"):
                return step
            self._end_round(step)
        raise Finished(f"The method made {_MOST_IDLE_STEPS:,} moves without asking for a measurement.")

    def _begin_step(self) -> Step:
        machine, progress = self.machine, self.progress
        is_copy = not (machine.can_overlap or all(map(self._lag, self.steps)))
        n, buffer = max(progress.next_step - is_copy, 0), self.head.copy()
        if machine.read(buffer, "n") != n:
            buffer[machine.places["n"]] = n
            buffer = machine.ask_again(buffer)
        progress.next_step = n + (n > 0)  # The opening is repeated until one has ended.
        self.steps.append(Step(self.head, buffer, progress.version, turn=machine.first_of_step if n else 0))
        return self.steps[-1]

    def _end_round_if_settled(self, step: Step) -> None:
        count = self.machine.counts[step.turn]
        if step.told + step.lost < count:
            return
        if self._is_outrun(step):
            self.steps.remove(step)
            return
        is_whole = np.isfinite(self.machine.values(step.buffer)[:count]).all()
        if is_whole or (self.machine.method.takes_failures and step.told >= step.lost):
            self._end_round(step)
            return
        self.steps.remove(step)
        progress = self.progress
        if step.lost:
            is_last = self.machine.can_overlap and self.machine.read(step.buffer, "n") == progress.next_step - 1
            progress.next_step -= is_last and step.handed < count  # Its directions are still to be used.
            return
        progress.failed_steps_in_a_row += 1
        if progress.failed_steps_in_a_row >= _FAILURES_BEFORE_RETREAT:  # The last moves were bad ones.
            self.head, progress.version = self.last_measured, progress.version + 1

    def _end_round(self, step: Step) -> None:
        machine, progress = self.machine, self.progress
        buffer = machine.tell[step.turn](step.buffer)
        if not machine.read(buffer, "is_finite"):
            progress.diverged = True
            return
        if step.told:
            self.last_measured, progress.failed_steps_in_a_row = step.began, 0
        step.buffer, step.turn = buffer, machine.following(step.turn)
        step.handed = step.told = step.lost = 0
        if step.turn != machine.first_of_step:
            return
        self.steps.remove(step)
        self.head = machine.merge(self.head, step.began, buffer, self._lag(step)) if self._lag(step) else buffer
        progress.version, progress.next_step = progress.version + 1, max(progress.next_step, 1)
        if not machine.read(self.last_measured, "n"):  # Never go back into the opening.
            self.last_measured = self.head
