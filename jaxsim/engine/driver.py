"""Runs batches to their ends: the progress bar, checkpoints as they go, and signals."""

import contextlib
import functools
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxsim.engine import hosts
from jaxsim.engine.batch import Batch
from jaxsim.engine.threads import run_all
from jaxsim.host import shows_progress
from jaxsim.parts.names import Arrays

_ROUND_SECONDS = 2.0
"""With a checkpoint, all tiles meet about this often. An interruption saves their last meeting."""
_MOST_GROWTH = 4
"""How many times longer a round may be than the one before."""
_LEAST_SECONDS = 1e-4
"""A coarse clock may show no time at all for a round."""
Report = Callable[[], None]
"""Brings the progress bar up to date."""


def begin(batches: list[Batch]) -> None:
    """Give every lane its first carry."""
    for batch, carries in zip(batches, _for_each_tile(batches, Batch.begin_tile), strict=True):
        batch.carries = carries
        if hosts.any_of(not all(np.isfinite(carry["state.x"]).all() for carry in carries)):
            raise ValueError(f"theta0 gave NaN or infinity in {batch.plan.request.dtype}. Start from finite numbers.")


def drive(batches: list[Batch], save: Callable[[], None] | None, every: float, progress: bool | None) -> None:
    """Take the batches to their ends, calling `save` every so many seconds, at the end, and on a signal."""
    stop = threading.Event()
    with _bar(batches, progress) as bar:

        def report() -> None:
            bar.update(_progress(batches) - bar.n)

        if save is None and jax.process_count() == 1:
            advance(batches, [batch.plan.length for batch in batches], stop, report)
            return
        with _deferred_signals(stop):
            _run_in_rounds(batches, save or (lambda: None), every, stop, report)


def advance(batches: list[Batch], ends: list[int], stop: threading.Event, report: Report) -> bool:
    """Bring each batch to its end tick. If `stop` is set meanwhile, return False and keep nothing."""
    end_of = dict(zip(batches, ends, strict=True))

    def advance_tile(batch: Batch, index: int) -> Arrays:
        return batch.advance_tile(index, end_of[batch], stop)

    carries = _for_each_tile(batches, advance_tile, stop=stop, report=report)
    if hosts.any_of(stop.is_set()):
        return False
    for batch, own in zip(batches, carries, strict=True):
        batch.carries = own
        batch.done = end_of[batch]
        batch.is_sampled = True
    return True


def _for_each_tile(batches: list[Batch], work: Callable[[Batch, int], Any], **options: Any) -> list[list[Any]]:
    """By batch, what `work` gives for each of its tiles. They share one set of threads, with `run_all`'s options."""
    tasks = [functools.partial(work, batch, index) for batch in batches for index in range(len(batch.tiles))]
    threads = max((batch.backend.workload.threads for batch in batches), default=1)
    results = iter(run_all(tasks, threads, **options))
    return [list(itertools.islice(results, len(batch.tiles))) for batch in batches]


def _run_in_rounds(
    batches: list[Batch], save: Callable[[], None], every: float, stop: threading.Event, report: Report
) -> None:
    """Advance all tiles by a round of some stretches at a time. Between rounds they agree, and can be saved."""
    stretches = 1
    saved_at, is_saved = time.monotonic(), True
    while unfinished := [batch for batch in batches if not batch.is_finished]:
        began = time.monotonic()
        if hosts.was_told_to_stop():
            signal.raise_signal(signal.SIGTERM)
        ends = [_round_end(batch, stretches) for batch in unfinished]
        if not advance(unfinished, ends, stop, report):
            break
        now, is_saved = time.monotonic(), False
        # All processes go by the slowest one's times, so that they decide alike.
        round_seconds, unsaved_seconds = hosts.everyones([now - began, now - saved_at]).max(axis=0)
        fitting = stretches * min(every, _ROUND_SECONDS) / max(round_seconds, _LEAST_SECONDS)
        stretches = int(np.clip(fitting, 1, _MOST_GROWTH * stretches))
        if unsaved_seconds >= every:
            save()
            saved_at, is_saved = time.monotonic(), True
    if not is_saved:
        save()
    if unfinished and not stop.is_set():
        raise InterruptedError("Another process of this job was interrupted. Any checkpoint is saved.")


def _round_end(batch: Batch, stretches: int) -> int:
    stretch = batch.tiling.stretch
    return min((batch.done // stretch + stretches) * stretch, batch.plan.length)


def _progress(batches: list[Batch]) -> int:
    """The steps, or the budget, that this process's lanes have got through on average."""
    lanes_done = sum(sum(batch.lane_ticks) / max(batch.plan.length, 1) for batch in batches)
    lanes = sum(batch.rows[-1] for batch in batches)
    return int(batches[0].plan.request.length * lanes_done / max(lanes, 1))


def _bar(batches: list[Batch], progress: bool | None) -> tqdm:
    request = batches[0].plan.request
    shown = shows_progress(progress)
    return tqdm(
        total=request.length,
        initial=_progress(batches),
        unit="evaluation" if request.on_budget else "step",
        unit_scale=True,
        smoothing=0.05,
        leave=False,
        delay=0 if progress else 1,
        disable=not (shown and hosts.is_first()),
    )


@contextlib.contextmanager
def _deferred_signals(stop: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `stop`, and deliver them once the block, and so the save, is over."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        received.append(number)
        stop.set()

    earlier = {}
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # None is a handler that Python did not set.
                earlier[number] = signal.signal(number, note)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise InterruptedError("The simulation was interrupted. Any checkpoint is saved.")
