"""What is kept of earlier traces, within a bound on their number and on the data that they hold."""

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from jax.extend.core import Jaxpr

Fact = TypeVar("Fact")

MOST_ENTRIES = 1_024
MOST_BYTES = 2**27


class _Entry(NamedTuple):
    value: Any
    held_bytes: int


_entries: collections.OrderedDict[Hashable, _Entry] = collections.OrderedDict()
"""The least recently used is first."""
_lock = threading.Lock()


def get(name: Hashable) -> Any:
    """The value of this name, or None."""
    with _lock:
        if name not in _entries:
            return None
        _entries.move_to_end(name)
        return _entries[name].value


def put(name: Hashable, value: Any, held_bytes: int = 0) -> None:
    """Keep a value, at the cost of those that have been unused for longest."""
    with _lock:
        _entries[name] = _Entry(value, held_bytes)
        _entries.move_to_end(name)
        total = sum(entry.held_bytes for entry in _entries.values())
        while len(_entries) > MOST_ENTRIES or total > MOST_BYTES:
            _, oldest = _entries.popitem(last=False)
            total -= oldest.held_bytes


def clear() -> None:
    with _lock:
        _entries.clear()


def once_per_jaxpr(find: Callable[..., Fact]) -> Callable[..., Fact]:
    """`find(jaxpr, *others)`, with each answer kept for as long as its jaxpr lives. It must not refer to the jaxpr."""
    answers = weakref.WeakKeyDictionary[Jaxpr, dict[Hashable, Fact]]()

    @functools.wraps(find)
    def find_once(jaxpr: Jaxpr, *others: Hashable) -> Fact:
        known = answers.setdefault(jaxpr, {})
        if others not in known:
            known[others] = find(jaxpr, *others)
        return known[others]

    return find_once
