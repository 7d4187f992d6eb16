"""Saving a simulation's state, and making sure that a saved state belongs to this simulation."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsim import storage
from jaxsim.engine import hosts, identity, migration
from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.blocks import Block, Evidence, read_blocks, spell_blocks
from jaxsim.engine.choice import Job
from jaxsim.engine.plan import Plan
from jaxsim.parts import streams
from jaxsim.parts.names import Arrays
from jaxsim.run.program import without_start
from jaxsim.storage import CheckpointError
from jaxsim.tracing.callbacks import callbacks_of
from jaxsim.tracing.digests import digest

FORMAT_VERSION = 2
_KIND = "jaxsim checkpoint"
_NAME_IN_FOLDER = "checkpoint.npz"
_TRIAL_TICKS = 3
_TOLERANCE_POWER, _NUDGE_POWER = 0.4, 0.55  # Of the machine epsilon.
_NUDGES, _NUDGE_MARGIN = 12, 10
_SPOT_CHECKS = 8
"""How many saved iterates an objective with a callback is measured at."""
_MOST_DIFFERENCES_SHOWN = 4


@contextlib.contextmanager
def open_checkpoint(place: str | os.PathLike[str] | None) -> Iterator["Checkpoint | None"]:
    """The checkpoint in this file or folder, which no other job can have meanwhile."""
    if place is None:
        yield None
        return
    path = storage.file_at(place, _NAME_IN_FOLDER)
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: stack.enter_context(storage.claimed(path)), CheckpointError)
        yield Checkpoint(path)


class Checkpoint:
    """The file holds one block for each batch. A later call with more runs adds blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved: dict[tuple[int, range], Block] = {}
        """By the id of its plan and by its runs."""
        self._was_traced_alike = False
        self._evidence: dict[Batch, Evidence] = {}

    def jobs(self, plans: list[Plan]) -> list[Job]:
        """The runs that are saved, and then those that are still to begin."""
        blocks, jobs = self._read(plans), []
        for plan in plans:
            points, runs = plan.request.points_of(plan.group), plan.request.runs
            own = sorted((b for b in blocks if np.array_equal(b.points, points)), key=lambda block: block.runs.start)
            if blocks and not own:
                raise self._foreign(f"the sweep's points were others ({self._first_difference(blocks[0], plan)})")
            saved = range(own[0].runs.start, own[-1].runs.stop) if own else range(runs.start, runs.start)
            if saved.start < runs.start or saved.stop > runs.stop:
                raise self._foreign(f"runs was {_spell_runs(saved)} and is {_spell_runs(runs)}, which leaves some out")
            self._saved |= {(id(plan), block.runs): block for block in own}
            new = [range(runs.start, saved.start), range(saved.stop, runs.stop)]
            jobs += [Job(plan, part) for part in [*(block.runs for block in own), *new] if part]
            for block in own:
                self._require_same_settings(block, plan)
        if len(self._saved) < len(blocks):
            raise self._foreign("the sweep had more points")
        return jobs

    def restore(self, batches: list[Batch]) -> list[Batch]:
        """Put the saved batches where they stood, and return the others."""
        for batch in batches:
            self._evidence[batch] = _gather_evidence(batch)
            if block := self._saved.get((id(batch.plan), batch.runs)):
                self._require_same_code(block, batch)
                batch.restore(self._as_wanted(block.snapshot, batch))
        fresh = [batch for batch in batches if (id(batch.plan), batch.runs) not in self._saved]
        self._saved.clear()
        return fresh

    def save(self, batches: list[Batch]) -> None:
        blocks = []
        for batch in batches:
            plan, snapshot = batch.plan, batch.snapshot()
            evidence = self._evidence[batch]._replace(spot_values=_spot_values(batch, snapshot))
            blocks.append(Block(plan.request.points_of(plan.group), batch.runs, evidence, snapshot))
        header, arrays = spell_blocks(blocks)
        header |= {"kind": _KIND, "format_version": FORMAT_VERSION, **identity.versions()}
        hosts.on_first(lambda: storage.write(self.path, header, arrays), CheckpointError)

    def _read(self, plans: list[Plan]) -> list[Block]:
        found = hosts.everyones(self.path.exists())
        if not found.any():
            return []
        if not found.all():
            raise CheckpointError(f"Only some processes can see {self.path}. Put it on a shared file system.")
        header, arrays = storage.read(self.path, _KIND, FORMAT_VERSION)
        self._was_traced_alike = all(
            header.get(name) == identity.versions()[name] for name in identity.TRACING_VERSIONS
        )
        if header["format_version"] == 1:
            return migration.from_format_1(header, arrays, plans)
        return read_blocks(header, arrays)

    def _foreign(self, difference: str) -> CheckpointError:
        return CheckpointError(
            f"{self.path} belongs to another simulation: {difference}. "
            "Use another path, or delete the file to start anew."
        )

    def _first_difference(self, block: Block, plan: Plan) -> str:
        then, now = block.evidence.settings, identity.settings_of(plan, block.runs)
        changed = [name for name in then | now if then.get(name) != now.get(name)][:_MOST_DIFFERENCES_SHOWN]
        return "; ".join(f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}" for name in changed)

    def _require_same_settings(self, block: Block, plan: Plan) -> None:
        if difference := self._first_difference(block, plan):
            raise self._foreign(difference)

    def _require_same_code(self, block: Block, batch: Batch) -> None:
        then, now, dtype = block.evidence, self._evidence[batch], batch.plan.request.dtype
        for name, program in now.programs.items():
            if self._was_traced_alike and then.programs.get(name) != program:
                raise self._foreign(f"the code of {name}, or a value that it reads, has changed")
        is_known_alike = self._was_traced_alike and "a callback" not in now.programs
        if not is_known_alike and then.trial is not None and not _starts_alike(then.trial, now.trial, batch):
            raise self._foreign("its first steps differ, so the objective or the method has changed")
        stored = {name: (array.shape[1:], array.dtype) for name, array in block.snapshot.carry.items()}
        if stored != {name: (like.shape, like.dtype) for name, like in batch.plan.program.init.shapes.items()}:
            raise self._foreign("the method or a record keeps another state")
        if then.spot_values is not None and not _agree(then.spot_values, _spot_values(batch, block.snapshot), dtype):
            raise self._foreign("the objective has other values where the runs stand")

    def _as_wanted(self, snapshot: Snapshot, batch: Batch) -> Snapshot:
        """With just the samples that this call asks for."""
        request, done = batch.plan.request, snapshot.done
        if done > batch.plan.length:
            raise CheckpointError(f"{self.path} is at step {done:,}, past {request.length_name}={request.length:,}.")
        ticks = {name: each[each <= done] if done else each[:0] for name, each in batch.ticks.items()}
        traces = {}
        for name, wanted in ticks.items():
            saved = snapshot.ticks.get(name, wanted[:0])
            if (missing := np.setdiff1d(wanted, saved)).size:
                raise CheckpointError(
                    f"{self.path} is at step {done:,} and did not trace {name!r} at step {missing[0]:,}. To extend a "
                    f"run, give `at` the earlier steps (the earlier result's step axis) and add only later ones."
                )
            if wanted.size:
                traces[name] = snapshot.traces[name][:, saved.searchsorted(wanted)]
        return Snapshot(done, snapshot.carry, traces, ticks)


def _spell_runs(runs: range) -> str:
    return str(runs if runs.start else runs.stop)


def _gather_evidence(batch: Batch) -> Evidence:
    plan = batch.plan
    programs = {"the objective": digest(plan.objective.graph, consts=True)} | identity.programs_of(plan)
    return Evidence(identity.settings_of(plan, batch.runs), programs, batch.trial(_TRIAL_TICKS), spot_values=None)


def _spot_values(batch: Batch, snapshot: Snapshot) -> np.ndarray | None:
    """A callback's code is not in the program, so the objective is measured where some of the runs stand."""
    plan = batch.plan
    if not callbacks_of(plan.objective.graph):
        return None
    alive = np.flatnonzero(~snapshot.carry["diverged"])
    values = []
    for lane in alive[:: max(len(alive) // _SPOT_CHECKS, 1)][:_SPOT_CHECKS]:
        point, place = np.divmod([lane], len(batch.runs))
        own = {path: values[0, ...] for path, values in plan.varying(point, batch.runs.start + place).items()}
        carry = {name: array[lane, ...] for name, array in snapshot.carry.items()}
        word = streams.run_words(plan.request.seed, batch.runs.start + place)[0]
        values.append(plan.measure(without_start(plan.numbers | own), carry, word))
    return np.array(values, float)


def _starts_alike(then: np.ndarray, now: Any, batch: Batch) -> bool:
    """A method that takes second differences amplifies rounding, so the trial is allowed what small nudges do to it."""
    dtype = batch.plan.request.dtype
    if _agree(then, now, dtype):
        return True
    size = np.abs(np.nan_to_num(now, posinf=0, neginf=0)).max()
    nudge = functools.partial(_nudged, np.random.default_rng(0), float(np.finfo(dtype).eps) ** _NUDGE_POWER, size)
    changes = [batch.trial(_TRIAL_TICKS, nudge) - now for _ in range(_NUDGES)]
    return _agree(then, now, dtype, slack=_NUDGE_MARGIN * np.nan_to_num(np.abs(changes), posinf=0).max())


def _nudged(rng: np.random.Generator, share: float, size: float, numbers: Arrays) -> Arrays:
    """Each float is changed at random by about this share of itself. A start, often zero, moves by that of `size`."""
    nudged, starts = dict(numbers), numbers.keys() - without_start(numbers).keys()
    for path, number in numbers.items():
        if jax.dtypes.issubdtype(number.dtype, np.floating):
            shares = share * rng.uniform(-1, 1, number.shape)
            changed = number + shares * size if path in starts else np.asarray(number) * (1 + shares)
            nudged[path] = np.asarray(changed, number.dtype)
    return nudged


def _agree(then: np.ndarray, now: Any, dtype: np.dtype, slack: float = 0.0) -> bool:
    """To well above the rounding that another device or version brings."""
    if now is None or then.shape != now.shape:
        return False
    tolerance = np.finfo(dtype).eps ** _TOLERANCE_POWER
    scale = np.abs(now[np.isfinite(now)]).max(initial=0)
    return np.allclose(then, now, tolerance, tolerance * scale + slack, equal_nan=True)
