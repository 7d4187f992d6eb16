"""Calling the objective at several points: in turn, in other processes, through a map, or all at once.

Worker processes import this file, so it must not import JAX.
"""

import concurrent.futures
import contextlib
import dataclasses
import io
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cloudpickle
import loky
import numpy as np

Calls = Callable[[list[Any]], Iterable[tuple[int, Any]]]
"""From tasks to (place, value), in the order in which they finish."""
_installed: list["Task"] = []
"""In a worker process, the objective."""


@dataclasses.dataclass(frozen=True)
class Task:
    """The objective as a function of one argument: a point, or with `seed_argument` a point and its seed."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]
    seed_argument: str | None

    def __call__(self, argument: Any) -> Any:
        if self.seed_argument is None:
            return self.fun(argument, *self.args)
        x, seed = argument
        return self.fun(x, *self.args, **{self.seed_argument: seed})


@contextlib.contextmanager
def calling(task: Task, workers: int | Callable[..., Iterable[Any]]) -> Iterator[Calls]:
    if callable(workers) or workers == 1:
        mapping = workers if callable(workers) else map
        yield lambda arguments: enumerate(mapping(task, arguments))
        return
    # A fork of a process that has used JAX can hang. These are started afresh, and can be sent a lambda.
    pool = loky.ProcessPoolExecutor(workers, initializer=_install, initargs=(_pickled(task),))

    def call(arguments: list[Any]) -> Iterator[tuple[int, Any]]:
        places = {pool.submit(_call_installed, argument): place for place, argument in enumerate(arguments)}
        failed = None
        for future in concurrent.futures.as_completed(places):
            if future.exception() is None:
                yield places[future], future.result()
            else:  # The others' measurements are worth waiting for.
                failed = failed or future
        if failed:
            failed.result()

    try:
        yield call
    finally:
        pool.shutdown(kill_workers=True)


class _Pickler(cloudpickle.Pickler):
    """A copied random generator would give every worker the same noise. So each gets one with a seed of its own."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in (np.random.RandomState, random.Random):
            return type(obj), ()
        if type(obj) is np.random.Generator:
            return np.random.default_rng, ()
        return super().reducer_override(obj)


def _pickled(task: Task) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(task)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"The objective cannot be sent to other processes ({error}). For threads, pass workers=pool.map."
        ) from error
    return file.getvalue()


def _install(pickled: bytes) -> None:
    _installed.append(pickle.loads(pickled))


def _call_installed(argument: Any) -> Any:
    return _installed[0](argument)
