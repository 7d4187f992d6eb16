"""Work on several threads, while the main one stays free for signals and the progress bar."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax

_POLL_SECONDS = 0.1
Result = TypeVar("Result")


def run_all(
    tasks: Sequence[Callable[[], Result]],
    threads: int,
    stop: threading.Event | None = None,
    tick: Callable[[], Any] = lambda: None,
) -> list[Result]:
    """The tasks' results in order, or an empty list if `stop` was set. An error or Ctrl-C sets it.

    `tick` is called now and then meanwhile.
    """
    stop = stop or threading.Event()

    def with_wide_types(task: Callable[[], Result]) -> Result:
        with jax.enable_x64(True):
            return task()

    pool = ThreadPoolExecutor(threads, "jaxsim")
    try:
        futures = [pool.submit(with_wide_types, task) for task in tasks]
        for future in futures:
            while not stop.is_set() and not wait([future], _POLL_SECONDS, FIRST_EXCEPTION).done:
                tick()
            if stop.is_set():
                return []
            future.result()
            tick()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [] if stop.is_set() else [future.result() for future in futures]
