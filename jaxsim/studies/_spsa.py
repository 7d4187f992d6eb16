"""Set-ups that the SPSA studies share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

import jaxsim as js
from jaxsim import stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined
from jaxsim.studies._options import option

EXPLORATIONS = {"i.i.d.": js.Uniform(), "zig-zag": js.ZigZag(js.Uniform())}
_STEP_SIZE_PATHS = ("method.step_size.scale", "method.step_size.cap")


def wavy(theta: Array) -> Array:
    """The test objective of Lauand and Meyn, summed over the coordinates."""
    return jnp.sum(theta**2 - jnp.cos(theta) - jnp.sin(5 * theta) / 5) + 4


def objective_option(default: Any = wavy) -> Any:
    return option(default, "Your own JAX objective, as module:function or file.py:function. It needs --start.")


def start_option(default: Any = (0.19,)) -> Any:
    return option(default, "The start, one number for each coordinate.")


def method(exploration: js.Exploration, eps: float, step_size: Any = 0.01, kind: Any = js.SPSA1, **options: Any) -> Any:
    """SPSA with the distance gain. The theory's limit does not depend on the step size."""
    return kind(step_size, js.DistanceGain(eps), exploration, **options)


def burn_in(steps: Any) -> Any:
    """The steps that statistics leave out: the first 30%, as in the paper."""
    return 3 * steps // 10


def kept(steps: Any) -> Any:
    """The steps after the burn-in."""
    return steps - burn_in(steps)


def steps_within(budget: Any, method: js.SPSA1 | js.SPSA2) -> Any:
    """The steps that fit in so many evaluations."""
    if isinstance(method, js.SPSA2):
        return budget // 2
    return budget - 1 if method.centred else budget


def step_size_sweep(step_sizes: list[js.PowerLaw]) -> dict[Any, Any]:
    """One axis of power laws that share their power."""
    return {_STEP_SIZE_PATHS: [(step_size.scale, step_size.cap) for step_size in step_sizes]}


def gain_sweep(step_sizes: dict[float, Any]) -> dict[Any, Any]:
    """One axis along which each gain ε• has its own such power law."""
    points = [(eps, step_size.scale, step_size.cap) for eps, step_size in step_sizes.items()]
    return {("method.gain.eps", *_STEP_SIZE_PATHS): points}


def simulate(study: Study, label: str, method: js.Method | None, **options: Any) -> xr.Dataset:
    """Simulate the study's objective from its start, for its runs and steps, unless the options give others.

    An axis is named by the last word of its path: "method.gain.eps" becomes "eps".
    """
    settings = study.settings
    usual = {"objective": settings["objective"], "theta0": settings["start"], "runs": settings["runs"]}
    if "budget" not in options:
        usual["steps"] = settings["steps"]
    result = study.simulate(label, method, **(usual | options))
    paths = [path for path in map(str, result["diverged"].dims) if "." in path]
    return result.rename({path: path.rpartition(".")[2] for path in paths})


def mean_gradient(objective: Function, steps: int) -> dict[str, js.Mean]:
    """The record "gradient": the mean of ∇Γ over the kept steps."""
    return {"gradient": js.Mean(jax.grad(objective), after=burn_in(steps))}


def sigma_samples(mean_gradient: xr.DataArray, analysis: theory.Analysis, kept: int) -> xr.DataArray:
    """One number a run, whose mean is tr of N·Cov(mean of A·H⁻¹·∇Γ): the statistic to set beside Σ.

    Near θ*, A·H⁻¹·∇Γ is the mean field but for a constant, and it costs only one gradient.
    """
    to_mean_field = np.linalg.lstsq(analysis.hessian, analysis.jacobian.T)[0]
    mean_field = mean_gradient.copy(data=mean_gradient.values @ to_mean_field)
    return kept * stats.squared_deviations(mean_field)


def square_error(values: xr.DataArray, centre: np.ndarray) -> xr.DataArray:
    return ((values - centre) ** 2).sum("coord", skipna=False)


def windows(ends: np.ndarray) -> dict[str, js.Mean]:
    """For each n, the record of the iterate's average over the last 70% of the steps up to n."""
    return {f"average_{i}": js.Mean(after=burn_in(int(end)), until=int(end)) for i, end in enumerate(ends)}


def window_errors(result: xr.Dataset, centre: np.ndarray, ends: np.ndarray) -> xr.DataArray:
    """The square errors of those averages, along `step`."""
    return joined("step", {end: square_error(result[f"average_{i}"], centre) for i, end in enumerate(ends)})
