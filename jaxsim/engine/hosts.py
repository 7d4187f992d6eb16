"""Agreement between the processes of a `jax.distributed` job. With one process, nothing is exchanged."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

_meetings = itertools.count()


def is_first() -> bool:
    return jax.process_index() == 0


def share(tiles: list[range], process: int | None = None) -> list[range]:
    """The tiles of one process, by default this one. They are dealt out in turn."""
    first = jax.process_index() if process is None else process
    return tiles[first :: jax.process_count()]


def lanes_of(tiles: list[range]) -> np.ndarray:
    """The lanes of some tiles, of which a process may have none."""
    lanes = [np.arange(tile.start, tile.stop) for tile in tiles]
    return np.concatenate(lanes) if lanes else np.zeros(0, int)


def everyones(value: Any) -> np.ndarray:
    """Each process's array, stacked."""
    if jax.process_count() == 1:
        return np.asarray(value)[None]
    return multihost_utils.process_allgather(np.asarray(value))


def any_of(flag: bool) -> bool:
    """Whether it is set in any process."""
    return bool(everyones(flag).any())


def on_first(action: Callable[[], Any], kind: type[Exception]) -> None:
    """Do this on process 0. If it raises this kind of error, so does every process."""
    failure = None
    try:
        if is_first():
            action()
    except kind as error:
        failure = error
    if any_of(failure is not None):
        raise failure or kind("Process 0 could not use the checkpoint. Its error says why.")


def was_told_to_stop() -> bool:
    """Whether `jax.distributed` took a SIGTERM for itself, as it does until our own handler is in place."""
    is_listening = jax.process_count() > 1 and jax.config.jax_enable_preemption_service
    return is_listening and multihost_utils.reached_preemption_sync_point(next(_meetings))


def require_same(what: str, numbers: list[int]) -> None:
    """Raise ValueError unless every process has these numbers."""
    if (everyones(numbers) != numbers).any():
        raise ValueError(f"The processes of this job differ in {what}. Run the same script on like machines.")


def gather(tree: Any, tiles: list[range]) -> Any:
    """From arrays over this process's lanes to arrays over all lanes, on every process."""
    if jax.process_count() == 1:
        return tree
    shares = [lanes_of(share(tiles, process)) for process in range(jax.process_count())]

    def gather_one(own: np.ndarray) -> np.ndarray:
        whole = np.empty((tiles[-1].stop, *own.shape[1:]), own.dtype)
        if not whole.size:
            return whole
        missing = max(map(len, shares)) - len(own)  # The arrays that are exchanged must have one shape.
        padded = np.concatenate([own, np.zeros((missing, *own.shape[1:]), own.dtype)])
        for lanes, part in zip(shares, everyones(padded), strict=True):
            whole[lanes] = part[: len(lanes)]
        return whole

    return jax.tree.map(gather_one, tree)
