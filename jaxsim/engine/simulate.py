"""`simulate`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import xarray as xr

from jaxsim.engine import driver, hosts, results
from jaxsim.engine.checkpoint import open_checkpoint
from jaxsim.engine.choice import Job, check_backend, make_batches
from jaxsim.engine.outputs import check_memory, check_names, outputs_of
from jaxsim.engine.plan import make_plans
from jaxsim.engine.request import make_request
from jaxsim.host import refuse_forked_process
from jaxsim.methods.base import Method
from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree
from jaxsim.run.records import Record, Trace


def simulate(
    method: Method | None,
    objective: Function | None,
    theta0: PyTree,
    *,
    runs: int | range,
    steps: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    sweep: Mapping[Any, Any] | None = None,
    record: Mapping[str, Record | Trace] | None = None,
    dtype: Any = "float64",
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    devices: Sequence[Any] | None = None,
    backend: str = "auto",
) -> xr.Dataset:
    """Simulate independent runs of a method on an objective, at every point of a sweep.

    Args:
        method: Such as `SPSA1(...)`. Like the next two arguments, it may be None if the sweep sets it.
        objective: A JAX function of one point that returns a scalar, or a `Noisy`, `Stochastic`,
            `TimeVarying` or `Stateful` one.
        theta0: An array, a pytree, a function of a key, or `PerRun(starts)`.
        runs: How many, or `range(a, b)` for runs a to b − 1 of the seed. `merge` joins such results.
        steps: The length of each run.
        budget: In place of `steps`, each run takes the steps that fit in so many evaluations. The records' `at`,
            `after` and `until`, and `FirstHit`, then count evaluations. Gradient evaluations may not pass it either.
        seed: With the run's index and the step, it fixes every draw. All points of a sweep share their draws.
        sweep: Values by path, such as `{"method.gain.eps": [0.05, 0.1]}`. A path takes anything that could stand
            there, as a list or as a dict by label. A tuple of paths takes tuples.
        record: What else to keep, by name: `Mean`, `Trace`, `FirstHit` or your own.
        dtype: "float64" or "float32". Your own JAX settings are left alone.
        progress: Whether to show a bar. By default it appears after a second, in terminals and notebooks.
        checkpoint: A file or folder to save to as the runs go. The same call resumes from it, as does one with
            more steps, a larger budget or more runs.
        checkpoint_every: Seconds between saves.
        devices: The devices to use. By default, all the local ones.
        backend: "auto" takes the fast back end for the devices and, if that cannot take the program, the reference.
            "reference" is plain `jit(vmap(scan))` with the same draws. "cpu" and "gpu" never fall back.

    Returns:
        `theta` (sweep axes…, run, coord), `diverged`, `diverged_at`, the counts of `evaluations`,
        `gradient_evaluations` and `moves`, and the records. A diverged run reads +inf and raises a `RunWarning`.
        `attrs["backend"]` names the back end that ran.

    >>> methods = {"one": js.SPSA1(0.01, 0.1, js.Rademacher(), baseline=0.5), "two": js.SPSA2(0.1, 0.1, js.Uniform())}
    >>> result = js.simulate(None, lambda x: x @ x, [1, 2, 3], runs=100, budget=50, sweep={"method": methods})
    >>> dict(result["theta"].sizes), result["moves"].isel(run=0).values.tolist()
    ({'method': 2, 'run': 100, 'coord': 3}, [49, 25])
    """
    if not isinstance(checkpoint_every, int | float) or not checkpoint_every >= 0:
        raise ValueError(f"checkpoint_every must be a number of seconds, but it is {checkpoint_every!r}.")
    check_backend(backend)
    refuse_forked_process()
    sizes = {"runs": runs, "steps": steps, "budget": budget}
    with jax.enable_x64(True), open_checkpoint(checkpoint) as store:
        request = make_request(method, objective, theta0, **sizes, seed=seed, sweep=sweep, record=record, dtype=dtype)
        plans = make_plans(request)
        check_memory(plans)
        outputs = {plan: outputs_of(plan) for plan in plans}
        check_names(plans, list(outputs.values()))
        hosts.require_same("their seed or sizes", [request.seed, request.runs.stop, request.length, len(plans)])
        jobs = store.jobs(plans) if store else [Job(plan, request.runs) for plan in plans]
        batches = make_batches(jobs, backend, devices or jax.local_devices())
        hosts.require_same("their cores or devices", [len(batch.tiling.tiles) for batch in batches])
        fresh = store.restore(batches) if store else batches
        driver.begin(fresh)
        if store and fresh:
            store.save(batches)  # A path that cannot be written fails now, not after an hour.
        driver.drive(batches, (lambda: store.save(batches)) if store else None, checkpoint_every, progress)
        result = results.build(plans, outputs, batches)
    results.announce(result, batches)
    return result
