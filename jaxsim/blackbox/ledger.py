"""Every call that `minimize` makes: made, counted, shown, and kept safe."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxsim import storage
from jaxsim.blackbox import saving, witness
from jaxsim.blackbox.course import Course
from jaxsim.blackbox.history import History
from jaxsim.blackbox.journal import Journal
from jaxsim.blackbox.optimizer import Optimizer
from jaxsim.blackbox.values import as_value
from jaxsim.blackbox.workers import Calls
from jaxsim.parts.names import Arrays

_SECONDS_BETWEEN_SAVES = 30.0
_ROUNDS_IN_DOUBT = 2
"""After a resume, the default measures one of its earlier points again within so many rounds."""
_SETTINGS = {"x0": "run/start", "lower bound": "low", "upper bound": "high", "scale": "scale", "seed": "head/word"}
"""What a resumed run must share with its checkpoint, and the entry of the file that holds it."""
_POINTS_OF_HISTORY = ("start", "best", "checked")
_WAY_OUT = "Use another path, or delete the file to start anew."


class Ledger:
    """The only caller of the objective. A resumed run gets the values that it had measured from the journal."""

    def __init__(self, optimizer: Optimizer, start: np.ndarray, calls: Calls, *, takes_seeds: bool, vectorized: bool):
        self.optimizer, self.history = optimizer, History(start=start, best=start, checked=start)
        self._calls, self._takes_seeds, self._vectorized = calls, takes_seeds, vectorized
        self._path: Path | None = None
        self._journal: Journal | None = None
        self._saved_at = time.monotonic()
        self._fingerprint, self._past = "", witness.Past(sites=[])
        self.bar: tqdm | None = None

    def measure(self, points: list[np.ndarray], seed_of: Callable[[int], int]) -> Iterator[tuple[int, float]]:
        """The (place, value) of each point, as it comes. `seed_of` gives the seed for a place."""
        journal = self._journal
        recalled = self._recall(journal, points) if journal and journal.is_replaying else {}
        yield from recalled.items()
        new = [place for place in range(len(points)) if place not in recalled]
        if not new:
            return
        if journal:
            self._sum_up_past()
            if self._past.new_calls >= _ROUNDS_IN_DOUBT * self.optimizer.course.machine.largest_round:
                self._require_same_objective(journal)

        self.history.calls += len(new)
        seeds = [seed_of(place) for place in new] if self._takes_seeds else None
        for index, value in self._call([points[place] for place in new], seeds):
            place = new[index]
            if journal:
                journal.append(points[place], value)
                self._past.compare(points[place], value)
            self._note(points[place], value)
            yield place, value

    def _recall(self, journal: Journal, points: list[np.ndarray]) -> dict[int, float]:
        """By place, the values that were measured before the run was resumed. They join the history."""
        found = map(journal.recall, points)
        recalled = {place: value for place, value in enumerate(found) if value is not None}
        unasked = journal.drop_unasked() if len(recalled) < len(points) else []
        self.history.values += unasked
        self.history.calls += len(recalled) + len(unasked)
        for place, value in recalled.items():
            self._past.by_point[points[place].tobytes()] = value
            self._note(points[place], value)
        return recalled

    def _call(self, points: list[np.ndarray], seeds: list[int] | None) -> Iterator[tuple[int, float]]:
        if self._vectorized:
            outcomes = self._call_on_rows(points, seeds)
        else:
            shaped = list(map(self.optimizer.space.point, points))
            outcomes = self._calls(shaped if seeds is None else list(zip(shaped, seeds, strict=True)))
        count = 0
        for place, value in outcomes:
            count += 1
            yield place, as_value(value)
        if count != len(points):
            raise ValueError(f"workers must work as map does, but it gave {count} values for {len(points)} points.")

    def _call_on_rows(self, points: list[np.ndarray], seeds: list[int] | None) -> Iterable[tuple[int, Any]]:
        rows = self.optimizer.space.point(np.array(points))
        argument = rows if seeds is None else (rows, np.array(seeds))
        ((_, values),) = self._calls([argument])
        if np.ndim(values) == 0 or len(values) != len(points):
            raise ValueError(f"A vectorized objective must give one value for each of its {len(points)} rows.")
        return enumerate(np.asanyarray(values) if hasattr(values, "__array__") else values)

    def _note(self, point: np.ndarray, value: float) -> None:
        history = self.history
        history.values.append(value)
        if -math.inf < value < history.lowest:
            history.lowest, history.best = value, point.copy()
        if self.bar is not None:
            self.bar.update(len(history.values) - self.bar.n)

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
        self._require_same_settings(path, arrays)
        optimizer.course = saving.read_course(header, arrays, optimizer.method, optimizer.space.layout)
        for name, array in storage.under("run", arrays).items():
            setattr(self.history, name, array if name in _POINTS_OF_HISTORY else array.tolist())
        has_other_code = header.get("objective", self._fingerprint) != self._fingerprint
        self._past = witness.Past(is_in_doubt=has_other_code, by_point=_latest_values(optimizer.course))

    def _require_same_settings(self, path: Path, saved: Arrays) -> None:
        optimizer = self.optimizer
        _, fresh = saving.spell(optimizer.method, optimizer.space, optimizer.course)
        fresh["run/start"] = self.history.start
        for setting, entry in _SETTINGS.items():
            if not np.array_equal(saved.get(entry, ()), fresh[entry]):
                raise storage.CheckpointError(f"{path} belongs to a run with another {setting}. {_WAY_OUT}")

    def _sum_up_past(self) -> None:
        """Call this before any new measurement joins the history."""
        past, history = self._past, self.history
        if past.sites is not None:
            return
        at_start = history.at_start
        if self.optimizer.course.machine.runs_default:  # Its first two points are the start.
            at_start = at_start + history.values[:2]
        sites = [witness.Site(history.start, at_start), witness.Site(history.checked, history.at_answer)]
        best = witness.Site(history.best, [history.lowest])
        past.close(sites, best, history.values, has_seeds=self._takes_seeds)

    def _require_same_objective(self, journal: Journal) -> None:
        """Its calls are not the run's: they are neither counted nor kept."""
        course = self.optimizer.course

        def measure(point: np.ndarray, repeat: int) -> float:
            seeds = [course.machine.seed(course.head, own=repeat)] if self._takes_seeds else None
            ((_, value),) = self._call([point], seeds)
            return value

        if difference := self._past.difference(measure):
            journal.take_back()
            message = f"{self._path} belongs to a run with another objective: {difference}. {_WAY_OUT}"
            raise storage.CheckpointError(message)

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


def _latest_values(course: Course) -> dict[bytes, float]:
    """By the bytes of their points, the values that a saved course holds."""
    machine, values = course.machine, {}
    if machine.runs_default:  # Its next point is the last centre again.
        values[machine.point(course.head, 0).tobytes()] = course.learned("last_value")
    for step in course.steps:
        for row, value in enumerate(machine.values(step.buffer)[: step.handed].tolist()):
            values[machine.point(step.buffer, row).tobytes()] = value
    return values
