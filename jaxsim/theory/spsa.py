"""θ*, its bias and the asymptotic covariance of SPSA, for any JAX objective."""

import functools
import warnings
from typing import Any, overload

import jax
import numpy as np
import xarray as xr

from jaxsim.objectives.base import Function
from jaxsim.parts.base import Number, PyTree
from jaxsim.theory import traced
from jaxsim.theory.analysis import Analysis, analyze_field, checked_samples, samples_or_default
from jaxsim.theory.field import Field
from jaxsim.theory.labelled import Sweep, over_sweep
from jaxsim.theory.settling import find_root, optimum_near, rough_rule

_MOST_RELATIVE_ERROR = 0.05
_NEGLIGIBLE_ERROR = 1e-20


@overload
def analyze(
    method: Any, objective: Function, theta0: PyTree, *, n: int | None = None, samples: int | None = None
) -> Analysis: ...
@overload
def analyze(
    method: Any, objective: Any, theta0: PyTree, *, n: int | None = None, samples: int | None = None, sweep: Sweep
) -> xr.Dataset: ...
def analyze(
    method: Any,
    objective: Any,
    theta0: PyTree,
    *,
    n: int | None = None,
    samples: int | None = None,
    sweep: Sweep | None = None,
) -> Analysis | xr.Dataset:
    """All that theory says of `SPSA1` or `SPSA2` in the long run: where it settles, and how noisy it is there.

    A step adds α·f(θ, ξ) to θ, where f = −ξ·y/ε. The equilibrium θ* and the asymptotic covariance Σ are

        E f(θ*, ξ) = 0,    Σ = the sum over all lags of the autocovariance of f(θ*, ξ_n)

    The step size α plays no part in this limit. `advise` says whether a run reaches it.

    Args:
        method: `SPSA1` or `SPSA2`, with i.i.d., zig-zag, cyclic or sinusoidal exploration, centred or not.
        objective: As for `simulate`. A `Stochastic` one needs its `mean`.
        theta0: The start. θ* is the root that the flow of the mean field reaches from here.
        n: The step at which to fix a gain or an objective that changes with the step.
        samples: The points to use where quadrature does not fit. By default 2¹⁷, and fewer above d = 128.
        sweep: As for `simulate`.

    Returns:
        An `Analysis`. With a sweep, a Dataset of the same names along the result's axes, which `plots` can lay over it.

    Raises:
        NoTheoryError: If the theory does not cover the method or the objective.
        ValueError: If the flow finds no root, or d is above 1,000.

    Source: Lauand and Meyn, arXiv 2509.04424. The terms for centring, noise and periodic probing are our own.

    Example:
        >>> import jaxsim as js
        >>> method = js.SPSA1(0.01, 0.5, js.Rademacher())
        >>> limit = js.theory.analyze(method, lambda x: x**2 + 1, 3.0)
        >>> limit.stable, round(limit.variance, 9)
        (True, 6.25)
        >>> limits = js.theory.analyze(method, lambda x: x**2 + 1, 3.0, sweep={"method.gain": [0.5, 1.0]})
        >>> limits["variance"].round(9).values.tolist()
        [6.25, 4.0]
    """

    def entries(field: Field) -> dict[str, Any]:
        return analyze_field(field, samples).as_dict()

    if sweep is not None:
        return over_sweep(entries, method, objective, theta0, n=n, sweep=sweep)
    with jax.enable_x64(True):
        return analyze_field(Field(method, objective, theta0, n), samples)


def equilibrium(
    method: Any,
    objective: Any,
    theta0: PyTree,
    *,
    n: int | None = None,
    samples: int | None = None,
    sweep: Sweep | None = None,
) -> PyTree:
    """θ*, the root of SPSA's mean field. It lies O(ε²) from the optimum.

        E[ξ·y(θ*, ξ)/ε] = 0

    `analyze` also gives its error, and says whether it is stable.

    Args:
        method: `SPSA1` or `SPSA2`, as for `analyze`.
        objective: As for `simulate`. A `Stochastic` one needs its `mean`.
        theta0: The start. θ* is the root that the flow of the mean field reaches from here.
        n: The step at which to fix a gain or an objective that changes with the step.
        samples: The points to use where quadrature does not fit. By default 2¹⁷, and fewer above d = 128.
        sweep: As for `simulate`.

    Returns:
        θ* in the shape of `theta0`. With a sweep, a DataArray along its axes and `coord`.

    Raises:
        NoTheoryError: If the theory does not cover the method or the objective.
        ValueError: If the flow finds no root, or d is above 1,000.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        The optimum is at 0, but probes of length 0.5 feel the steeper side.

        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> method = js.SPSA2(0.1, 0.5, js.Rademacher())
        >>> round(float(js.theory.equilibrium(method, lambda x: jnp.exp(x) - x, 1.0)), 4)
        -0.0413
    """

    def root(field: Field) -> dict[str, np.ndarray]:
        integrator = field.law.integrator(samples_or_default(samples, field))
        theta = find_root(field, rough_rule(field), integrator).theta
        # This refuses a false root, which lies so far down a slope that the probes are lost to rounding.
        optimum_near(field, theta)
        return {"theta": theta}

    if sweep is not None:
        return over_sweep(root, method, objective, theta0, n=n, sweep=sweep)["theta"]
    with jax.enable_x64(True):
        field = Field(method, objective, theta0, n)
        return field.layout.unravel(root(field)["theta"])


def asymptotic_covariance(
    method: Any,
    objective: Any,
    theta0: PyTree,
    *,
    n: int | None = None,
    samples: int | None = None,
    sweep: Sweep | None = None,
) -> Any:
    """Σ, which measures how noisy SPSA is at its equilibrium. With f̄ the mean field,

        Σ = the limit of N·Cov(the mean of f̄(θ_k) over N steps)

    It warns if the integration error is above 5%. `analyze` also gives that error, and Σ's parts.

    Args:
        method: `SPSA1` or `SPSA2`, as for `analyze`.
        objective: As for `simulate`. A `Stochastic` one needs its `mean`.
        theta0: The start. Σ is taken at the root that the flow of the mean field reaches from here.
        n: The step at which to fix a gain or an objective that changes with the step.
        samples: The points to use where quadrature does not fit. By default 2¹⁷, and fewer above d = 128.
        sweep: As for `simulate`.

    Returns:
        A d×d matrix. With a sweep, a DataArray along its axes, `coord` and `other_coord`.

    Raises:
        NoTheoryError: If the theory does not cover the method or the objective, or the root is not stable.
        ValueError: If the flow finds no root, or d is above 1,000.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        With ±1 draws on this bowl, Σ = (1/ε + ε)².

        >>> import jaxsim as js
        >>> method = js.SPSA1(0.01, 0.1, js.Rademacher())
        >>> js.theory.asymptotic_covariance(method, lambda x: x**2 + 1, 3.0).round(6).tolist()
        [[102.01]]
    """

    def covariance(field: Field) -> dict[str, np.ndarray]:
        analysis = analyze_field(field, samples)
        analysis.require_stable()
        error = analysis.covariance_error.trace()
        if error > max(_MOST_RELATIVE_ERROR * analysis.variance, _NEGLIGIBLE_ERROR):
            message = f"Σ has trace {analysis.variance:.3g} ± {error:.2g}. Pass more samples, or see theory.analyze."
            warnings.warn(message, stacklevel=3)
        return {"covariance": analysis.covariance}

    if sweep is not None:
        return over_sweep(covariance, method, objective, theta0, n=n, sweep=sweep)["covariance"]
    with jax.enable_x64(True):
        return covariance(Field(method, objective, theta0, n))["covariance"]


def mean_field(
    method: Any,
    objective: Any,
    theta: PyTree,
    *,
    n: Number | None = None,
    samples: int | None = None,
    sweep: Sweep | None = None,
) -> tuple[Any, Any]:
    """f̄(θ), SPSA's expected update over its step size. It can be traced, so a record can use it.

        f̄(θ) = −E[ξ·y/ε] ≈ −Σ_ξ·∇Γ(θ)

    Args:
        method: `SPSA1` or `SPSA2`, as for `analyze`. In a record of a sweep, pass `step.method`.
        objective: As for `simulate`. In a record of a sweep, pass `step.objective`.
        theta: The point.
        n: The step, if the gain or the objective changes with it.
        samples: As for `analyze`. When traced, the most points to use, which is 64 by default.
        sweep: As for `simulate`. Its path "theta0" moves the point.

    Returns:
        f̄(θ) and its integration error, over the flat coordinates. With a sweep they are DataArrays.

    Raises:
        NoTheoryError: If the theory does not cover the method or the objective.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        This method halves θ at each step, from 8 to 4 and then 2. The mean field is −2θ.

        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> method = js.SPSA2(0.25, 0.1, js.Rademacher())
        >>> record = {"beta": js.Mean(lambda theta: js.theory.mean_field(method, jnp.square, theta)[0])}
        >>> round(js.simulate(method, jnp.square, 8.0, runs=1, steps=2, record=record)["beta"].item(), 6)
        -6.0
    """
    if sweep is None and traced.is_traced(method, objective, theta, n):
        value, error = traced.mean_field(method, objective, theta, n, checked_samples(samples))
        return value, error

    def at_start(field: Field) -> dict[str, np.ndarray]:
        integrator = field.law.integrator(samples_or_default(samples, field))
        value, error = integrator.integral(functools.partial(field.mean, field.start))
        return {"mean_field": value, "error": error}

    if sweep is not None:
        found: Any = over_sweep(at_start, method, objective, theta, n=n, sweep=sweep)
    else:
        with jax.enable_x64(True):
            found = at_start(Field(method, objective, theta, n))
    return found["mean_field"], found["error"]
