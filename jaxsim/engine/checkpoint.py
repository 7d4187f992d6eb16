"""Saving a simulation's state, and resuming from it. The file has one block of runs for each batch."""

import collections
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxsim import storage
from jaxsim.engine import hosts, identity, migration
from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.blocks import Block, Evidence, read_blocks, spell_blocks
from jaxsim.engine.choice import Job
from jaxsim.engine.evidence import code_difference, gather_evidence, spot_values
from jaxsim.engine.plan import Plan
from jaxsim.storage import CheckpointError

FORMAT_VERSION = 2
_KIND = "jaxsim checkpoint"
_NAME_IN_FOLDER = "checkpoint.npz"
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
    """One call's use of a checkpoint file: `jobs`, then `restore`, then `save` any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved: dict[Job, Block] = {}
        self._was_traced_alike = False
        self._evidence: dict[Batch, Evidence] = {}

    def jobs(self, plans: list[Plan]) -> list[Job]:
        """For each plan, the runs that are saved, and then those that are still to begin."""
        blocks, jobs = self._read(plans), []
        blocks_at = collections.defaultdict(list)
        for block in sorted(blocks, key=lambda block: block.runs.start):
            blocks_at[tuple(block.points)].append(block)
        for plan in plans:
            own = blocks_at[tuple(plan.request.points_of(plan.group))]
            if blocks and not own:
                raise self._foreign(f"the sweep's points were others ({_settings_difference(blocks[0], plan)})")
            new_runs = self._unsaved_runs(own, plan.request.runs)
            for block in own:
                if difference := _settings_difference(block, plan):
                    raise self._foreign(difference)
                self._saved[Job(plan, block.runs)] = block
                jobs.append(Job(plan, block.runs))
            jobs += [Job(plan, runs) for runs in new_runs]
        if len(self._saved) < len(blocks):
            raise self._foreign("the sweep had more points")
        return jobs

    def restore(self, batches: list[Batch]) -> list[Batch]:
        """Put the saved batches where they stood, and return the others."""
        fresh = []
        for batch in batches:
            evidence = self._evidence[batch] = gather_evidence(batch)
            block = self._saved.pop(Job(batch.plan, batch.runs), None)
            if block is None:
                fresh.append(batch)
                continue
            if difference := code_difference(block, batch, evidence, was_traced_alike=self._was_traced_alike):
                raise self._foreign(difference)
            batch.restore(self._as_wanted(block.snapshot, batch))
        return fresh

    def save(self, batches: list[Batch]) -> None:
        """Replace the file with one that holds the batches as they stand. Every process must call this."""
        blocks = []
        for batch in batches:
            plan, snapshot = batch.plan, batch.snapshot()
            evidence = self._evidence[batch]._replace(spot_values=spot_values(batch, snapshot))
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
        today = identity.versions()
        self._was_traced_alike = all(header.get(name) == today[name] for name in identity.TRACING_VERSIONS)
        if header["format_version"] == 1:
            return migration.from_format_1(header, arrays, plans)
        return read_blocks(header, arrays)

    def _foreign(self, difference: str) -> CheckpointError:
        return CheckpointError(
            f"{self.path} belongs to another simulation: {difference}. "
            "Use another path, or delete the file to start anew."
        )

    def _unsaved_runs(self, blocks: list[Block], wanted: range) -> list[range]:
        """The wanted runs before and after those of some blocks, which follow each other without a gap."""
        if not blocks:
            return [wanted]
        saved = range(blocks[0].runs.start, blocks[-1].runs.stop)
        if saved.start < wanted.start or saved.stop > wanted.stop:
            raise self._foreign(f"runs was {_spell_runs(saved)} and is {_spell_runs(wanted)}, which leaves some out")
        before, after = range(wanted.start, saved.start), range(saved.stop, wanted.stop)
        return [runs for runs in (before, after) if runs]

    def _as_wanted(self, snapshot: Snapshot, batch: Batch) -> Snapshot:
        """With just the samples that this call asks for."""
        request, done = batch.plan.request, snapshot.done
        if done > batch.plan.length:
            raise CheckpointError(f"{self.path} is at step {done:,}, past {request.length_name}={request.length:,}.")
        ticks, traces = {}, {}
        for name, all_ticks in batch.ticks.items():
            no_ticks = all_ticks[:0]
            wanted = all_ticks[all_ticks <= done] if done else no_ticks  # Tick 0 is sampled with the first steps.
            saved = snapshot.ticks.get(name, no_ticks)
            if (missing := np.setdiff1d(wanted, saved)).size:
                raise CheckpointError(
                    f"{self.path} is at step {done:,} and did not trace {name!r} at step {missing[0]:,}. To extend a "
                    f"run, give `at` the earlier steps (the earlier result's step axis) and add only later ones."
                )
            ticks[name] = wanted
            if wanted.size:
                traces[name] = snapshot.traces[name][:, saved.searchsorted(wanted)]
        return Snapshot(done=done, carry=snapshot.carry, traces=traces, ticks=ticks)


def _settings_difference(block: Block, plan: Plan) -> str:
    """The first few settings that differ, or an empty text."""
    then, now = block.evidence.settings, identity.settings_of(plan, block.runs)
    changed = [name for name in then | now if then.get(name) != now.get(name)][:_MOST_DIFFERENCES_SHOWN]
    return "; ".join(f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}" for name in changed)


def _spell_runs(runs: range) -> str:
    return str(runs if runs.start else runs.stop)
