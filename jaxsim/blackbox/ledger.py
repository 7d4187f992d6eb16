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
from jaxsim.blackbox import saving
from jaxsim.blackbox.journal import Journal
from jaxsim.blackbox.optimizer import Optimizer
from jaxsim.blackbox.values import as_value
from jaxsim.blackbox.workers import Calls

_KEPT_ANSWERS = 200
_SECONDS_BETWEEN_SAVES = 30.0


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
                yield place, self._note(points[place], value)
        if not new:
            return
        history.calls += len(new)
        seeds = [seed_of(place) for place in new] if self._takes_seeds else None
        for index, value in self._call([points[place] for place in new], seeds):
            if journal:
                journal.append(points[new[index]], value)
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
    def kept_in(self, path: Path) -> Iterator[None]:
        """Resume from the checkpoint if there is one, and keep it up to date."""
        with storage.claimed(path):
            is_resumed = path.exists()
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

    def save(self) -> None:
        if self._path and self._journal:
            header, arrays = saving.spell(self.optimizer.method, self.optimizer.space, self.optimizer.course)
            storage.write(self._path, header, arrays | storage.within("run", vars(self.history)))
            self._journal.begin_after(self.history.calls)
            self._saved_at = time.monotonic()

    def save_if_due(self) -> None:
        is_due = time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES
        if is_due and self._journal and not self._journal.is_replaying:
            self.save()
