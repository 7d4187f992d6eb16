"""Compiled programs, by what they compute."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

SIZE = 64
_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def cached(name: Hashable, build: Callable[[], Any]) -> Any:
    """The program of this name, built if it is not among the most recently used."""
    with _lock:
        _programs[name] = program = _programs.pop(name, None) or build()
        while len(_programs) > SIZE:
            _programs.popitem(last=False)
    return program
