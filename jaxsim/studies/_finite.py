"""What theory expects of a run that is too short for its limit: the `forecast` of `Study.check`.

Nothing here simulates, so a method that is broken cannot widen its own excuse. A forecast is an
`Estimate`: the value to expect, and the range that the model leaves open.
"""

import functools
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxsim import theory
from jaxsim.objectives.base import Function
from jaxsim.stats import Estimate
from jaxsim.studies._spsa import burn_in
from jaxsim.theory import finite
from jaxsim.theory.field import Field


def departure(
    method: Any, objective: Function, start: Any, *, steps: int, limit: theory.Analysis | None = None
) -> xr.Dataset:
    """How far SPSA's statistics over the last 70% of the steps are from their limit. `limit` saves computing that.

    Returns:
        A Dataset of four numbers, so that those of several cases can be joined.

        - `excess`: the ratio of the run's Σ to the exact one.
        - `jitter`: one factor of that, as in `theory.Outlook`.
        - `softening`: by what factor a mean field that weakens away from θ* multiplies the average's variance.
        - `distortion`: the sum of the sizes of all these effects, on a log scale.
    """
    limit = limit or theory.analyze(method, objective, start)
    field_at = functools.partial(Field, method, objective, start)
    with jax.enable_x64(True):
        field = field_at(None)
        run = finite.FiniteRun(field, limit, field_at, first=1, after=burn_in(steps), steps=steps)
        factors = run.factors(method.step_size, field.start[None])
        softening = run.softening(method.step_size)
    return xr.Dataset(
        {
            "excess": np.prod(list(factors.values())),
            "jitter": factors["jitter"],
            "softening": softening,
            "distortion": finite.distortion(factors) + abs(np.log(softening)),
        }
    )


def leeway(distortion: Any) -> Any:
    """How far a correct method may be from the limit, on a log scale.

    The model gives first-order effects. They are doubled, and their square stands for those that it leaves out.
    """
    return 2 * distortion + distortion**2


@np.errstate(over="ignore")
def of_variance(exact: Any, excess: Any, distortion: Any) -> Estimate:
    """The forecast of a positive quantity, such as Σ."""
    factor = np.exp(leeway(distortion))
    return Estimate(exact * excess, exact / factor, exact * factor)


def of_slope(claimed: Any, axis: str, excess: xr.DataArray, distortion: xr.DataArray) -> Estimate:
    """The forecast of such a quantity's log-log slope along an axis."""
    logs = np.log(excess[axis]) - np.log(excess[axis]).mean()
    weights: Any = logs / (logs**2).sum()  # Those of each point in a least-squares slope.
    tilt = (weights * np.log(excess)).sum(axis)
    reach = (abs(weights) * leeway(distortion)).sum(axis)
    return Estimate(claimed + tilt, claimed - reach, claimed + reach)
