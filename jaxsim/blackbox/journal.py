"""The measurements made since a checkpoint was last written. Each is appended as it arrives, so none is lost."""

import collections
import hashlib
import os
import struct
import time
from pathlib import Path

import numpy as np

_ENTRY = struct.Struct("<q8sd")
"""The number of calls in the checkpoint that it follows, a digest of the point, and the value."""
_SECONDS_BETWEEN_SYNCS = 1.0


class Journal:
    """A resumed run asks for the same points again, and finds their values here."""

    def __init__(self, checkpoint: Path, calls: int) -> None:
        self.path = checkpoint.with_name(checkpoint.name + ".journal")
        self._calls, self._synced = calls, time.monotonic()
        content = self.path.read_bytes() if self.path.exists() else b""
        whole = len(content) - len(content) % _ENTRY.size  # A kill may have cut the last entry short.
        self._waiting: dict[bytes, collections.deque[float]] = {}
        for follows, digest, value in _ENTRY.iter_unpack(content[:whole]):
            if follows == calls:
                self._waiting.setdefault(digest, collections.deque()).append(value)
        self._file = self.path.open("ab", buffering=0)
        self._file.truncate(whole)
        self._size_when_opened = whole

    @property
    def is_replaying(self) -> bool:
        return bool(self._waiting)

    def recall(self, point: np.ndarray) -> float | None:
        if (digest := _digest(point)) not in self._waiting:
            return None
        value = self._waiting[digest].popleft()
        if not self._waiting[digest]:
            del self._waiting[digest]
        return value

    def drop_unasked(self) -> list[float]:
        """The values that the run has not asked for again, as when the budget or the machine has changed."""
        waiting, self._waiting = self._waiting, {}
        return [value for values in waiting.values() for value in values]

    def append(self, point: np.ndarray, value: float) -> None:
        self._file.write(_ENTRY.pack(self._calls, _digest(point), value))
        if time.monotonic() > self._synced + _SECONDS_BETWEEN_SYNCS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def take_back(self) -> None:
        """Forget what was appended since the file was opened."""
        self._file.truncate(self._size_when_opened)

    def begin_after(self, calls: int) -> None:
        """Call this once a new checkpoint is on the disk."""
        self._file.truncate(0)
        self._calls, self._waiting, self._size_when_opened = calls, {}, 0

    def close(self) -> None:
        self._file.close()
        if not self.path.stat().st_size:
            self.path.unlink()


def _digest(point: np.ndarray) -> bytes:
    return hashlib.blake2b(point.tobytes(), digest_size=8).digest()
