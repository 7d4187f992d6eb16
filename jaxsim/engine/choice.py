"""Which back end runs a batch: the fastest that takes its program, compiles it and, if it must, passes a trial."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxsim.backends.base import Backend
from jaxsim.backends.cpu import Cpu
from jaxsim.backends.gpu import Gpu
from jaxsim.backends.kernel import Kernel
from jaxsim.backends.reference import Reference
from jaxsim.engine import hosts
from jaxsim.engine.batch import Batch
from jaxsim.engine.plan import Plan
from jaxsim.engine.threads import run_all
from jaxsim.engine.trial import DisagreementError, require_agreement
from jaxsim.host import cores
from jaxsim.kernels.scalars import UncoveredError
from jaxsim.tracing.digests import digest

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (Reference, Cpu, Gpu, Kernel)}
ON_CPU: list[type[Backend]] = [Cpu, Reference]
ON_GPU: list[type[Backend]] = [Kernel, Gpu, Reference]
_told: set[tuple[str, str]] = set()
"""The programs and reasons that the user has heard of."""


class SpeedWarning(UserWarning):
    """A fast back end could not run a program, so a slower one did. The result is as right.

    It is given once for each program and reason. To avoid it, name the slower back end with `backend=`.

    Example:
        An objective that calls back into Python runs on the reference back end:

        >>> import warnings
        >>> import jax
        >>> import jaxsim as js
        >>> import numpy as np
        >>> def loss(theta):
        ...     return jax.pure_callback(np.square, theta, theta, vmap_method="sequential")
        >>> with warnings.catch_warnings(action="ignore", category=js.SpeedWarning):
        ...     result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), loss, 1.0, runs=2, steps=3)
        >>> result.attrs["backend"]
        'reference'
    """


class Job(NamedTuple):
    """Some runs of one group."""

    plan: Plan
    runs: range


class _Setback(NamedTuple):
    """A back end failed at a job, and the user should hear why."""

    job: int
    backend: type[Backend]
    reason: str


def check_backend(backend: Any) -> None:
    if backend not in ("auto", *BACKENDS):
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}, but it is {backend!r}.")


def fastest_first(device: Any) -> list[type[Backend]]:
    """The back ends that "auto" tries on a device. The last takes any program."""
    return ON_CPU if device.platform == "cpu" else ON_GPU


def make_batches(jobs: list[Job], backend: str, devices: Sequence[Any]) -> list[Batch]:
    """A compiled batch for each job. Only "auto" falls back: a back end that was named runs or raises."""
    *hopeful, last = fastest_first(devices[0]) if backend == "auto" else [BACKENDS[backend]]
    batches: dict[int, Batch] = {}
    setbacks: list[_Setback] = []
    for kind in (*hopeful, last):
        waiting = [index for index in range(len(jobs)) if index not in batches]
        prepare = _prepared if kind is last else _attempt
        outcomes = run_all([functools.partial(prepare, jobs[index], kind, devices) for index in waiting], cores())
        for index, outcome in zip(waiting, outcomes, strict=True):
            has_failed_anywhere = hosts.any_of(isinstance(outcome, Exception))
            if isinstance(outcome, Batch) and not has_failed_anywhere:
                batches[index] = outcome
            elif not isinstance(outcome, UncoveredError):  # Many programs are beyond a kernel, which is no news.
                setbacks.append(_Setback(index, kind, _reason(outcome)))
    for setback in setbacks:
        _tell_once(batches[setback.job], setback.backend, setback.reason)
    return [batches[index] for index in range(len(jobs))]


def _prepared(job: Job, kind: type[Backend], devices: Sequence[Any]) -> Batch:
    batch = Batch(job.plan, job.runs, kind, devices)
    batch.compile()
    if batch.backend.trial_name:
        require_agreement(batch)
    return batch


def _attempt(job: Job, kind: type[Backend], devices: Sequence[Any]) -> Batch | Exception:
    try:
        return _prepared(job, kind, devices)
    except MemoryError:
        raise
    except Exception as error:  # Whatever is wrong with the program itself, the reference will raise too.
        return error


def _reason(outcome: Batch | Exception) -> str:
    if isinstance(outcome, Batch):
        return "another process could not compile it"
    explains_itself = type(outcome) in (NotImplementedError, ModuleNotFoundError, DisagreementError)
    text = str(outcome) if explains_itself else f"{type(outcome).__name__}: {outcome}"
    return text.partition("\n")[0]


def _tell_once(batch: Batch, failed: type[Backend], reason: str) -> None:
    occasion = (digest(batch.plan.program.step.graph, consts=False), reason)
    if occasion in _told:
        return
    _told.add(occasion)
    name = batch.backend.name
    warnings.warn(
        f"The {failed.name} back end cannot run this program ({reason}), so the slower {name} back end does. "
        f"The result is the same. Pass backend={name!r} to choose it yourself.",
        SpeedWarning,
        stacklevel=4,  # The caller of `simulate`.
    )
