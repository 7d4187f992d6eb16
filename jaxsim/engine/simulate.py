"""The one driver."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import xarray as xr

from jaxsim.engine import hosts, results
from jaxsim.engine.batch import Batch
from jaxsim.engine.checkpoint import Checkpoint
from jaxsim.engine.driver import drive
from jaxsim.engine.model import Model
from jaxsim.engine.program import Program
from jaxsim.engine.records import Watcher
from jaxsim.engine.setup import make_request
from jaxsim.engine.tiling import plan
from jaxsim.methods.base import Method
from jaxsim.objectives.base import Function
from jaxsim.parts.base import PyTree


def simulate(
    method: Method,
    objective: Function,
    theta0: PyTree,
    *,
    runs: int,
    steps: int,
    seed: int = 0,
    sweep: Mapping[Any, Any] | None = None,
    record: Mapping[str, Watcher] | None = None,
    dtype: Any = "float64",
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    devices: Sequence[Any] | None = None,
) -> xr.Dataset:
    """Simulate `runs` independent runs of `steps` steps, at every point of a sweep.

    Args:
        objective: A JAX function of one point that returns a scalar, or a `Noisy` or `Stochastic` one.
        theta0: An array, a pytree, a function of a key, or `PerRun(starts)`.
        seed: With the run's index and the step, it fixes every draw. All points of a sweep share their draws.
        sweep: Values by path, such as `{"method.gain.eps": [0.05, 0.1]}`. A tuple of paths takes a list of tuples.
        record: What else to keep, by name: `Mean`, `Trace`, `FirstHit` or your own.
        dtype: "float64" or "float32". Your own JAX settings are left alone.
        progress: Whether to show a bar. By default it appears after a second, in terminals and notebooks.
        checkpoint: A file to save to every `checkpoint_every` seconds. The same call resumes from it.
        devices: The devices to use. By default, all the local ones.

    Returns:
        `theta` (sweep axes…, run, coord), `diverged`, `diverged_at`, the counts of `evaluations`,
        `gradient_evaluations` and `moves`, and the records. A diverged run reads NaN and raises a `RunWarning`.

    >>> method = js.SPSA2(step_size=0.1, gain=0.1, exploration=js.Rademacher())
    >>> sweep = {"method.step_size": [0.1, 0.2]}
    >>> result = js.simulate(method, lambda x: jnp.sum(x**2), [1, 2, 3], runs=100, steps=50, sweep=sweep)
    >>> dict(result["theta"].sizes)
    {'method.step_size': 2, 'run': 100, 'coord': 3}
    """
    if not isinstance(checkpoint_every, int | float) or not checkpoint_every >= 0:
        raise ValueError(f"checkpoint_every must be a number of seconds, but it is {checkpoint_every!r}.")
    with jax.enable_x64(True):
        request = make_request(method, objective, theta0, runs, steps, seed, sweep, record, dtype)
        model = Model(request)
        tiling = plan(model, devices or jax.local_devices())
        sizes = [request.seed, request.lanes, request.steps, tiling.width, len(tiling.tiles)]
        hosts.require_same("their seed, sizes, cores or devices", sizes)
        batch = Batch(Program(model, tiling))
        drive(batch, None if checkpoint is None else Checkpoint(checkpoint, batch), checkpoint_every, progress)
        result = results.build(model, batch.snapshot())
    results.announce(result, method.notices)
    return result
