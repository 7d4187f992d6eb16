"""Set-ups that the SPSA studies share."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

import jaxsim as js
from jaxsim import stats, theory
from jaxsim.studies._frame import Study, option
from jaxsim.studies._labelled import joined

EXPLORATIONS = {"i.i.d.": js.Uniform(), "zig-zag": js.ZigZag(js.Uniform())}


def wavy(theta: Array) -> Array:
    """The test objective of Lauand and Meyn, summed over the coordinates."""
    return jnp.sum(theta**2 - jnp.cos(theta) - jnp.sin(5 * theta) / 5) + 4


def objective_option(default: Any = wavy) -> Any:
    return option(default, "Your own JAX objective, as module:function or file.py:function. It needs --start.")


def start_option(default: Any = (0.19,)) -> Any:
    return option(default, "The start, one number for each coordinate.")


def method(exploration: js.Exploration, eps: float, step_size: Any = 0.01, kind: Any = js.SPSA1, **options: Any) -> Any:
    return kind(step_size, js.DistanceGain(eps), exploration, **options)


def burn_in(steps: Any) -> Any:
    return 3 * steps // 10


def distinct(name: str, values: list[float]) -> list[float]:
    if len(set(values)) != len(values) or not values:
        raise ValueError(f"{name} must list distinct numbers, but it is {values}.")
    return sorted(values)


def step_size_sweep(step_sizes: list[js.PowerLaw]) -> dict[Any, Any]:
    """One axis of power laws that share their power."""
    return {("method.step_size.scale", "method.step_size.cap"): [(law.scale, law.cap) for law in step_sizes]}


def paired_sweep(path: str, values: list[Any], step_sizes: list[Any]) -> dict[Any, Any]:
    """One axis along which each value has its own step size."""
    ((paths, sizes),) = step_size_sweep(step_sizes).items()
    return {(path, *paths): [(value, *size) for value, size in zip(values, sizes, strict=True)]}


def simulate(study: Study, label: str, method: js.Method | None, **options: Any) -> xr.Dataset:
    """Simulate the study's objective from its start, for its runs and steps, unless the options give others.

    An axis is named by the last word of its path: "method.gain.eps" becomes "eps".
    """
    settings = study.settings
    usual = {"objective": settings["objective"], "theta0": settings["start"], "runs": settings["runs"]}
    if "budget" not in options:
        usual["steps"] = settings["steps"]
    result = study.simulate(label, method, **usual | options)
    paths = [path for path in map(str, result["diverged"].dims) if "." in path]
    return result.rename({path: path.rpartition(".")[2] for path in paths})


def sigma_samples(mean_gradient: xr.DataArray, analysis: theory.Analysis, kept: int) -> xr.DataArray:
    """One number a run, whose mean is tr of N·Cov(mean of A·H⁻¹·∇Γ): the statistic to set beside Σ."""
    to_mean_field = np.linalg.lstsq(analysis.hessian, analysis.jacobian.T)[0]
    mean_field = mean_gradient.copy(data=mean_gradient.values @ to_mean_field)
    return kept * stats.squared_deviations(mean_field)


def square_error(values: xr.DataArray, centre: np.ndarray) -> xr.DataArray:
    return ((values - centre) ** 2).sum("coord", skipna=False)


def exact_slope(x: list[float], values: Any, errors: Any) -> stats.Estimate:
    """The log-log slope between the first and last of some computed values, with the range that their errors allow."""
    values, errors = np.asarray(values)[[0, -1]], np.asarray(errors)[[0, -1]]
    if np.any(values <= errors):
        return stats.UNKNOWN
    ratios = (values[1] + np.array([0, -1, 1]) * errors[1]) / (values[0] + np.array([0, 1, -1]) * errors[0])
    return stats.Estimate(*np.log(ratios) / np.log(x[-1] / x[0]))


def windows(ends: np.ndarray) -> dict[str, js.Mean]:
    """For each n, the average of the iterate over the last 70% of the steps up to n."""
    return {f"average_{i}": js.Mean(after=burn_in(int(end)), until=int(end)) for i, end in enumerate(ends)}


def window_errors(result: xr.Dataset, centre: np.ndarray, ends: np.ndarray) -> xr.DataArray:
    """The square errors of those averages, along `step`."""
    return joined("step", {end: square_error(result[f"average_{i}"], centre) for i, end in enumerate(ends)})
