"""How many stretches go into one call, where that changes no result."""

import time

import numpy as np

_CALL_SECONDS = 0.4
"""Long enough that moving the carry costs little, and short enough that Ctrl-C and the progress bar keep up."""
_MOST_GROWTH = 8
"""How many times longer a call may be than the one before."""
_MOST_TICKS = 2**22


class Pace:
    """Cards differ a hundredfold in speed, so the length of a call follows from the time that the last one took."""

    def __init__(self, stretch: int) -> None:
        self._stretch = stretch
        self._stretches = 1
        self._began = time.monotonic()

    def begin(self, done: int) -> int:
        """Note that a call begins after this tick, and give the last tick that it may take."""
        self._began = time.monotonic()
        return (done // self._stretch + self._stretches) * self._stretch

    def note(self, ticks: int) -> None:
        """Learn from a call that has just taken so many ticks."""
        seconds = max(time.monotonic() - self._began, time.get_clock_info("monotonic").resolution)
        fitting = ticks / self._stretch * _CALL_SECONDS / seconds
        most = min(_MOST_GROWTH * self._stretches, _MOST_TICKS // self._stretch)
        self._stretches = int(np.clip(fitting, 1, most))
