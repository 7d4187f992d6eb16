"""The steps that are under way, and the points that are out being measured.

A step is worked on a copy of the state. Asked for more points than it has, the course begins the next step early,
from the same state. A step that ends after another has moved the state on is merged into it.
A method with several rounds to a step cannot overlap its steps. Then the step is repeated, and the first copy to
end is the one that counts.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxsim.blackbox.machine import Machine

_MOST_IDLE_STEPS = 100_000
_FAILURES_BEFORE_RETREAT = 3
_LOST_POINTS_KEPT = 1_000


class Finished(RuntimeError):
    """`Optimizer.ask` has no point to give: the method has diverged, or asks for no more measurements.

    The optimizer's `x` is still its last finite answer.

    Example:
        >>> import jaxsim as js
        >>> optimizer = js.Optimizer(1.0, method=js.SPSA2(1e300, 0.1, js.Rademacher()))
        >>> optimizer.tell([1e300, 0.0], optimizer.ask(2))
        >>> try:
        ...     optimizer.ask()
        ... except js.Finished:
        ...     print(optimizer.diverged, optimizer.x)
        True 1.0
    """


@dataclasses.dataclass(eq=False)
class Step:
    """A step that is under way."""

    began: np.ndarray
    """The state that it began from."""
    buffer: np.ndarray
    """Its present state, with the points and values of its round."""
    version: int
    """That of the state which it began from."""
    turn: int
    """The round that it has reached."""
    handed: int = 0
    """How many of the round's points have been handed out."""
    told: int = 0
    """How many have their values."""
    lost: int = 0
    """How many were given up."""


class Ticket(NamedTuple):
    """A point that is out."""

    step: Step
    row: int
    call: int
    """The number of the `ask` that handed it out."""


@dataclasses.dataclass
class Progress:
    """A saved optimizer holds each of these counts under its name."""

    next_step: int
    version: int = 0
    """How often the head has changed."""
    calls: int = 0
    """Of `ask`."""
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
    def answer(self) -> np.ndarray:
        return self.newest[self.machine.places["answer"]]

    @property
    def ended(self) -> int:
        """How many steps have ended."""
        under_way = len(self.steps) if self.machine.can_overlap else int(self._has_current_step())
        return max(self.progress.next_step - 1 - under_way, 0)

    def learned(self, name: str) -> float:
        """A number in the method's memory, by its path."""
        return float(self.head[self.machine.places[f"state.memory.{name}"].start])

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
        """How often the head has changed since the step began."""
        return self.progress.version - step.version

    def _has_current_step(self) -> bool:
        return any(self._lag(step) == 0 for step in self.steps)

    def _is_outrun(self, step: Step) -> bool:
        """Whether another copy of the step has ended."""
        return not self.machine.can_overlap and self._lag(step) > 0

    def _give_up_on_missing(self, count: int) -> None:
        """To ask for `count` points says that so many workers are free.

        So the oldest points beyond the number of workers are lost, if others have overtaken them. So are those that
        the state has left far behind.
        """
        progress = self.progress
        excess = len(self.out) + count - max(progress.workers, count)
        steps_at_once = progress.workers / self.machine.largest_round
        for place, ticket in enumerate(list(self.out)):
            is_overtaken = place < excess and ticket.call <= progress.latest_answered_call
            is_far_behind = self._lag(ticket.step) > 2 * (steps_at_once + 1)
            if is_overtaken or is_far_behind:
                self._give_up(ticket)
        for step in list(self.steps):  # Fresh points are worth more than the rest of a round that was begun early.
            may_end_early = self.machine.method.takes_failures or self._is_outrun(step)
            has_none_out = step.told + step.lost == step.handed
            if may_end_early and self._lag(step) and has_none_out:
                step.lost = self.machine.counts[step.turn] - step.told
                self._end_round_if_settled(step)

    def _give_up(self, ticket: Ticket) -> None:
        self.out.remove(ticket)
        self.lost.append(self.point(ticket).copy())
        del self.lost[:-_LOST_POINTS_KEPT]
        ticket.step.lost += 1
        self._end_round_if_settled(ticket.step)

    def _step_with_points(self) -> Step:
        """Rounds that need no measurement are ended on the way."""
        machine = self.machine
        for _ in range(_MOST_IDLE_STEPS * len(machine.rounds)):
            if self.progress.diverged:
                raise Finished("The method diverged. optimizer.x is its last finite iterate. Try a smaller step size.")
            step = self._waiting_step() or self._begin_step()
            if machine.counts[step.turn] and machine.read(step.buffer, "is_due"):
                return step
            self._end_round(step)
        raise Finished(f"The method made {_MOST_IDLE_STEPS:,} moves without asking for a measurement.")

    def _waiting_step(self) -> Step | None:
        """The oldest whose round has not begun, or has points left to hand out."""
        for step in self.steps:
            is_waiting = not step.handed or step.handed < self.machine.counts[step.turn]
            if is_waiting and not self._is_outrun(step):
                return step
        return None

    def _begin_step(self) -> Step:
        machine, progress = self.machine, self.progress
        is_copy = not machine.can_overlap and self._has_current_step()
        n = max(progress.next_step - 1, 0) if is_copy else progress.next_step
        buffer = self.head.copy()
        if machine.read(buffer, "n") != n:
            buffer[machine.places["n"]] = n
            buffer = machine.ask_again(buffer)
        is_opening = n == 0
        progress.next_step = 0 if is_opening else n + 1  # The opening is repeated until one has ended.
        turn = 0 if is_opening else machine.first_of_step
        self.steps.append(Step(began=self.head, buffer=buffer, version=progress.version, turn=turn))
        return self.steps[-1]

    def _end_round_if_settled(self, step: Step) -> None:
        count = self.machine.counts[step.turn]
        if step.told + step.lost < count:
            return
        if self._is_outrun(step):
            self.steps.remove(step)
            return
        is_whole = np.isfinite(self.machine.values(step.buffer)[:count]).all()
        can_do_without = self.machine.method.takes_failures and step.told >= step.lost
        if is_whole or can_do_without:
            self._end_round(step)
        else:
            self._drop(step)

    def _drop(self, step: Step) -> None:
        """A step whose values were lost or have failed."""
        machine, progress = self.machine, self.progress
        self.steps.remove(step)
        if step.lost:
            is_last = machine.can_overlap and machine.read(step.buffer, "n") == progress.next_step - 1
            if is_last and step.handed < machine.counts[step.turn]:  # Its directions are still to be used.
                progress.next_step -= 1
            return
        progress.failed_steps_in_a_row += 1
        if progress.failed_steps_in_a_row >= _FAILURES_BEFORE_RETREAT:  # The last moves were bad ones.
            self.head = self.last_measured
            progress.version += 1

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
        lag = self._lag(step)
        self.head = machine.merge(self.head, step.began, buffer, lag) if lag else buffer
        progress.version += 1
        progress.next_step = max(progress.next_step, 1)
        if not machine.read(self.last_measured, "n"):  # Never go back into the opening.
            self.last_measured = self.head
