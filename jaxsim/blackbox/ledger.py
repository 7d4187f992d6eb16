"""Every call that `minimize` makes: made, counted, shown, and kept safe."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxsim import storage
from jaxsim.blackbox import saving, witness
from jaxsim.blackbox.journal import Journal
from jaxsim.blackbox.optimizer import Optimizer
from jaxsim.blackbox.values import as_value
from jaxsim.blackbox.workers import Calls
from jaxsim.methods.adaptive.generations import Generations

_KEPT_ANSWERS = 200
_SECONDS_BETWEEN_SAVES = 30.0
_ROUNDS_IN_DOUBT = 2
"""After a resume, the default measures one of its earlier points again within so many rounds."""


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
    stride: int = 1

    def keep_answer(self, answer: Callable[[], np.ndarray]) -> None:
        """At even intervals, which double whenever there are too many."""
        if not self.answers or self.calls >= self.answered_after[-1] + self.stride:
            self.answers.append(answer().tolist())
            self.answered_after.append(self.calls)
            if len(self.answers) >= 2 * _KEPT_ANSWERS:
                self.answers, self.answered_after = self.answers[::2], self.answered_after[::2]
                self.stride *= 2


class Ledger:
    def __init__(self, optimizer: Optimizer, start: np.ndarray, calls: Calls, *, takes_seeds: bool, vectorized: bool):
        self.optimizer, self.history = optimizer, History(start=start, best=start, checked=start)
        self._calls, self._takes_seeds, self._vectorized = calls, takes_seeds, vectorized
        self._path: Path | None = None
        self._journal: Journal | None = None
        self._saved_at = time.monotonic()
        self._fingerprint, self._past = "", witness.Past(sites=[])
        self.bar: tqdm | None = None

    def measure(self, points: list[np.ndarray], seed_of: Callable[[int], int]) -> Iterator[tuple[int, float]]:
        """The (place, value) of each point, as it comes."""
        history, journal, new = self.history, self._journal, list(range(len(points)))
        if journal and journal.is_replaying:
            recalled = {place: value for place in new if (value := journal.recall(points[place])) is not None}
            new = [place for place in new if place not in recalled]
            unasked = journal.drop_unasked() if new else []
            history.values += unasked
            history.calls += len(recalled) + len(unasked)
            for place, value in recalled.items():
                self._past.by_point[points[place].tobytes()] = value
                yield place, self._note(points[place], value)
        if not new:
            return
        if journal:
            self._sum_up_past()
            if self._past.new_calls >= _ROUNDS_IN_DOUBT * max(self.optimizer.course.machine.counts):
                self._require_same_objective(journal)
        history.calls += len(new)
        seeds = [seed_of(place) for place in new] if self._takes_seeds else None
        for index, value in self._call([points[place] for place in new], seeds):
            if journal:
                journal.append(points[new[index]], value)
                self._past.compare(points[new[index]], value)
            yield new[index], self._note(points[new[index]], value)

    def _call(self, points: list[np.ndarray], seeds: list[int] | None) -> Iterator[tuple[int, float]]:
        space, count = self.optimizer.space, 0
        if self._vectorized:
            rows = space.point(np.array(points))
            ((_, values),) = self._calls([rows if seeds is None else (rows, np.array(seeds))])
            if np.ndim(values) == 0 or len(values) != len(points):
                raise ValueError(f"A vectorized objective must give one value for each of its {len(points)} rows.")
            outcomes: Any = enumerate(np.asanyarray(values) if hasattr(values, "__array__") else values)
        else:
            shaped = list(map(space.point, points))
            outcomes = self._calls(shaped if seeds is None else list(zip(shaped, seeds, strict=True)))
        for place, value in outcomes:
            count += 1
            yield place, as_value(value)
        if count != len(points):
            raise ValueError(f"workers must work as map does, but it gave {count} values for {len(points)} points.")

    def _note(self, point: np.ndarray, value: float) -> float:
        history = self.history
        history.values.append(value)
        if -math.inf < value < history.lowest:
            history.lowest, history.best = value, point.copy()
        if self.bar is not None:
            self.bar.update(len(history.values) - self.bar.n)
        return value

    @contextlib.contextmanager
    def kept_in(self, path: Path, fingerprint: str) -> Iterator[None]:
        """Resume from the checkpoint if there is one, and keep it up to date. The fingerprint is the objective's."""
        with storage.claimed(path):
            is_resumed, self._fingerprint = path.exists(), fingerprint
            if is_resumed:
                self._resume(path)
            with contextlib.closing(Journal(path, self.history.calls)) as journal:
                self._path, self._journal = path, journal
                if not is_resumed:
                    self.save()
                yield

    def _resume(self, path: Path) -> None:
        optimizer = self.optimizer
        header, arrays = saving.read(path, optimizer.method)
        fresh = saving.spell(optimizer.method, optimizer.space, optimizer.course)[1] | {"run/start": self.history.start}
        names = {"x0": "run/start", "lower bound": "low", "upper bound": "high", "scale": "scale", "seed": "head/word"}
        for name, entry in names.items():
            if not np.array_equal(arrays.get(entry, ()), fresh[entry]):
                raise storage.CheckpointError(
                    f"{path} belongs to a run with another {name}. Use another path, or delete the file to start anew."
                )
        optimizer.course = saving.read_course(header, arrays, optimizer.method, optimizer.space.layout)
        for name, array in storage.under("run", arrays).items():
            setattr(self.history, name, array if name in ("start", "best", "checked") else array.tolist())
        self._past = witness.Past(is_in_doubt=header.get("objective", self._fingerprint) != self._fingerprint)
        machine, head = optimizer.course.machine, optimizer.course.head
        if isinstance(machine.method, Generations):  # Its next point is the last centre again.
            last_value = head[machine.places["state.memory.last_value"]].item()
            self._past.by_point[machine.point(head, 0).tobytes()] = last_value
        for step in optimizer.course.steps:
            for row, value in enumerate(machine.values(step.buffer)[: step.handed].tolist()):
                self._past.by_point[machine.point(step.buffer, row).tobytes()] = value

    def _sum_up_past(self) -> None:
        """Call this before any new measurement joins the history."""
        past, history = self._past, self.history
        if past.sites is not None:
            return
        is_default = isinstance(self.optimizer.course.machine.method, Generations)
        at_start = history.at_start + (history.values[:2] if is_default else [])  # Its first two points are the start.
        sites = [
            witness.Site(history.start, at_start),
            witness.Site(history.checked, history.at_answer),
            witness.Site(history.best, [history.lowest]),
        ]
        past.close(sites, history.values, has_seeds=self._takes_seeds)

    def _require_same_objective(self, journal: Journal) -> None:
        """Its calls are not the run's: they are neither counted nor kept."""
        course = self.optimizer.course

        def measure(point: np.ndarray, repeat: int) -> float:
            seeds = [course.machine.seed(course.head, own=repeat)] if self._takes_seeds else None
            ((_, value),) = self._call([point], seeds)
            return value

        if difference := self._past.difference(measure):
            journal.take_back()
            raise storage.CheckpointError(
                f"{self._path} belongs to a run with another objective: {difference}. "
                "Use another path, or delete the file to start anew."
            )

    def save(self) -> None:
        if self._path and self._journal:
            self._sum_up_past()
            self._require_same_objective(self._journal)
            header, arrays = saving.spell(self.optimizer.method, self.optimizer.space, self.optimizer.course)
            header["objective"] = self._fingerprint
            storage.write(self._path, header, arrays | storage.within("run", vars(self.history)))
            self._journal.begin_after(self.history.calls)
            self._saved_at = time.monotonic()

    def save_if_due(self) -> None:
        is_due = time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES
        if is_due and self._journal and not self._journal.is_replaying:
            self.save()
