"""Which back end runs a batch. A fast one must compile first, or the reference takes its place."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxsim.backends.base import Backend
from jaxsim.backends.cpu import Cpu
from jaxsim.backends.gpu import Gpu
from jaxsim.backends.reference import Reference
from jaxsim.engine import hosts
from jaxsim.engine.batch import Batch
from jaxsim.engine.plan import Plan
from jaxsim.engine.threads import run_all
from jaxsim.host import cores
from jaxsim.tracing.digests import digest

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (Reference, Cpu, Gpu)}
_told: set[tuple[str, str]] = set()
"""The programs and reasons that the user has heard of."""


class SpeedWarning(UserWarning):
    """The fast back end could not take a program, so the reference ran it. The result is as right, but came slower."""


class Job(NamedTuple):
    """Some runs of one group."""

    plan: Plan
    runs: range


def check_backend(backend: Any) -> None:
    if backend not in ("auto", *BACKENDS):
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}, but it is {backend!r}.")


def make_batches(jobs: list[Job], backend: str, devices: Sequence[Any]) -> list[Batch]:
    """A compiled batch for each job. Only "auto" falls back: a back end that was named runs or raises."""

    def compiled(job: Job, kind: type[Backend]) -> Batch:
        batch = Batch(job.plan, job.runs, kind, devices)
        batch.compile()
        return batch

    def attempt(job: Job) -> Batch | str:
        try:
            return compiled(job, Cpu if devices[0].platform == "cpu" else Gpu)
        except MemoryError:
            raise
        except Exception as error:  # Whatever is wrong with the program itself, the reference will raise too.
            is_ours = type(error) is NotImplementedError
            return str(error).partition("\n")[0] if is_ours else f"{type(error).__name__}: {error}".partition("\n")[0]

    if backend != "auto":
        return run_all([functools.partial(compiled, job, BACKENDS[backend]) for job in jobs], cores())
    batches = []
    for job, outcome in zip(jobs, run_all([functools.partial(attempt, job) for job in jobs], cores()), strict=True):
        if hosts.any_of(isinstance(outcome, str)) or isinstance(outcome, str):
            batches.append(compiled(job, Reference))
            _tell_once(job.plan, outcome if isinstance(outcome, str) else "another process could not compile it")
        else:
            batches.append(outcome)
    return batches


def _tell_once(plan: Plan, reason: str) -> None:
    if (occasion := (digest(plan.program.step.graph, consts=False), reason)) not in _told:
        _told.add(occasion)
        warnings.warn(
            f"The fast back end cannot run this program ({reason}), so the slower reference back end does. "
            "The result is the same. Pass backend='reference' to choose it yourself.",
            SpeedWarning,
            stacklevel=4,
        )
