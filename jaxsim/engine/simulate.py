"""`simulate`, which takes a call through each stage of the engine."""

import functools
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

    A run takes the steps n = 1, 2, … from the start θ₀. Its random numbers follow from the seed, the run's index and
    the step alone. So all points of a sweep share their draws, and more runs can be added later.

    Args:
        method: The optimizer, such as `SPSA1(...)`. It may be None if the sweep sets it.
        objective: A JAX function of one point that returns a scalar, or a `Noisy`, `Stochastic`, `TimeVarying` or
            `Stateful` one. It may be None if the sweep sets it.
        theta0: The start: a number, an array, a pytree of them, a function that draws one from a key, or
            `PerRun(starts)`. It may be None if the sweep sets it.
        runs: How many runs each point gets, or `range(a, b)` for runs a to b − 1 of the seed. `merge` joins such
            results.
        steps: The length of each run. Give this or `budget`.
        budget: Each run takes the steps that fit in so many evaluations, and in as many gradient evaluations. The
            records' `at`, `after` and `until`, and `FirstHit`, then count evaluations in place of steps.
        seed: Chooses the random numbers.
        sweep: The settings to vary, by path, such as `{"method.gain.eps": [0.05, 0.1]}`. Each key is an axis of a
            grid. A path takes anything that could stand there, as a list or as a dict by label. A tuple of paths
            takes tuples, and moves them together.
        record: What to keep beside the last iterate, by name: a `Mean`, `Trace`, `FirstHit` or `Record` of your own.
        dtype: "float64" or "float32". Your own JAX settings are left alone.
        progress: Whether to show a bar. By default it appears after a second, in terminals and notebooks.
        checkpoint: A file or folder to save to as the runs go. The same call resumes from it, as does one with more
            steps, a larger budget or more runs.
        checkpoint_every: The seconds between saves.
        devices: The JAX devices to use. By default, all the local ones.
        backend: "auto" takes the fastest back end that can run the program on the devices. "reference" is plain
            `jit(vmap(scan))` with the same draws. "cpu", "kernel" and "gpu" run the program or raise an error.

    Returns:
        A Dataset whose variables have an axis for each key of the sweep, and then `run`. They are the last iterate
            `theta` along `coord`; `diverged` and `diverged_at`; the counts of `evaluations`, `gradient_evaluations`
            and `moves`; and the records. Its attributes hold the settings, and name the `backend` that ran.

    Raises:
        ValueError: If a setting is unusable, or a function draws random numbers outside JAX.
        TypeError: If an argument is of the wrong kind, or JAX cannot trace a function.
        MemoryError: If the runs and their records would take over 80% of the free memory.
        CheckpointError: If the checkpoint is another simulation's, is in use, or cannot be read or written.

    Warns:
        RunWarning: If some runs diverged. Their values read +inf.
        SpeedWarning: If the fastest back end could not run the program.

    Example:
        Two-measurement SPSA on ‖θ‖², with two step sizes:

        >>> import jaxsim as js
        >>> def loss(theta):
        ...     return theta @ theta
        >>> method = js.SPSA2(step_size=0.1, gain=0.1, exploration=js.Rademacher())
        >>> sweep = {"method.step_size": [0.01, 0.1]}
        >>> result = js.simulate(method, loss, [1.0, 2.0, 3.0], runs=100, steps=50, sweep=sweep)
        >>> dict(result["theta"].sizes)
        {'method.step_size': 2, 'run': 100, 'coord': 3}
        >>> ((result["theta"] ** 2).sum("coord").mean("run") < 0.01).values.tolist()
        [False, True]
    """
    if not isinstance(checkpoint_every, int | float) or not checkpoint_every >= 0:
        raise ValueError(f"checkpoint_every must be a number of seconds, but it is {checkpoint_every!r}.")
    check_backend(backend)
    refuse_forked_process()
    with jax.enable_x64(True), open_checkpoint(checkpoint) as store:
        request = make_request(
            method,
            objective,
            theta0,
            runs=runs,
            steps=steps,
            budget=budget,
            seed=seed,
            sweep=sweep,
            record=record,
            dtype=dtype,
        )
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
        save = functools.partial(store.save, batches) if store else None
        if save and fresh:
            save()  # A path that cannot be written fails now, not after an hour.
        driver.drive(batches, save, checkpoint_every, progress)
        result = results.build(plans, outputs, batches)
    results.announce(result, batches)
    return result
