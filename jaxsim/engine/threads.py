"""Work on several threads, while the main one stays free for signals and the progress bar."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax

_POLL_SECONDS = 0.1
Result = TypeVar("Result")


def run_all(
    tasks: Sequence[Callable[[], Result]],
    threads: int,
    stop: threading.Event | None = None,
    report: Callable[[], Any] = lambda: None,
) -> list[Result]:
    """The tasks' results in order, or an empty list if `stop` was set. An error or Ctrl-C sets it.

    `report` is called now and then meanwhile.
    """
    stop = stop or threading.Event()

    def with_wide_types(task: Callable[[], Result]) -> Result:
        with jax.enable_x64(True):
            return task()

    pool = ThreadPoolExecutor(threads, "jaxsim")
    try:
        futures = [pool.submit(with_wide_types, task) for task in tasks]
        reported_at = time.monotonic()
        for future in futures:
            while not future.done() and not stop.is_set():
                wait([future], _POLL_SECONDS)
                # A report may look at every task, so one for each would take time that grows with their square.
                if time.monotonic() - reported_at >= _POLL_SECONDS:
                    report()
                    reported_at = time.monotonic()
            if stop.is_set():
                return []
            future.result()
        report()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [] if stop.is_set() else [future.result() for future in futures]
