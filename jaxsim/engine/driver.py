"""Runs a batch to its end: the progress bar, checkpoints as it goes, and signals."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxsim.engine import hosts
from jaxsim.engine.batch import Batch
from jaxsim.engine.checkpoint import Checkpoint

_ROUND_SECONDS = 2.0
"""With a checkpoint, all tiles meet at one step about this often. An interruption saves their last meeting."""


def drive(batch: Batch, checkpoint: Checkpoint | None, every: float, progress: bool | None) -> None:
    if checkpoint and (snapshot := checkpoint.load()):
        batch.restore(snapshot)
    else:
        batch.begin()
        _refuse_bad_starts(batch)
        if checkpoint:
            checkpoint.save()  # A path that cannot be written fails now, not after an hour.
    stop = threading.Event()
    with _bar(batch, progress) as bar:

        def tick() -> None:
            bar.update(sum(batch.lane_steps) // max(batch.rows[-1], 1) - bar.n)

        if checkpoint is None:
            batch.advance(batch.request.steps, stop, tick)
            return
        with _deferred_signals(stop):
            _run_in_rounds(batch, checkpoint, every, stop, tick)


def _run_in_rounds(batch: Batch, checkpoint: Checkpoint, every: float, stop: threading.Event, tick: Any) -> None:
    steps, stretch = batch.request.steps, batch.tiling.stretch
    saved, saved_at, stretches = batch.done, time.monotonic(), 1
    while batch.done < steps:
        began = time.monotonic()
        if not batch.advance(min((max(batch.done, 0) // stretch + stretches) * stretch, steps), stop, tick):
            break
        now = time.monotonic()
        took, waited = hosts.everyones([now - began, now - saved_at]).max(axis=0)
        stretches = int(np.clip(stretches * min(every, _ROUND_SECONDS) / max(took, 1e-4), 1, 4 * stretches))
        if waited >= every:
            checkpoint.save()
            saved, saved_at = batch.done, time.monotonic()
    if batch.done > saved:
        checkpoint.save()
    if batch.done < steps and not stop.is_set():
        raise InterruptedError(f"Another process of this job was interrupted. {checkpoint.path} is saved.")


def _refuse_bad_starts(batch: Batch) -> None:
    starts = [np.asarray(batch.model.unpack(carry).state.x) for carry in batch.carries]
    if hosts.any_of(not all(np.isfinite(x).all() for x in starts)):
        raise ValueError(f"theta0 gave NaN or infinity in {batch.request.dtype}. Start from finite numbers.")


def _bar(batch: Batch, progress: bool | None) -> tqdm:
    shown = progress or (progress is None and (sys.stderr.isatty() or "ipykernel" in sys.modules))
    return tqdm(
        total=batch.request.steps,
        initial=max(batch.done, 0),
        unit="step",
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

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    earlier = {n: signal.signal(n, note) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise InterruptedError("The simulation was interrupted, and its checkpoint is saved.")
