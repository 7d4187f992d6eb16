"""θ*, its bias and the asymptotic covariance of SPSA, for any JAX objective (Lauand and Meyn, arXiv 2509.04424)."""

import functools
import warnings
from typing import Any, overload

import jax
import numpy as np
import xarray as xr

from jaxsim.objectives.base import Function
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.values import whole
from jaxsim.theory import traced
from jaxsim.theory.analysis import Analysis
from jaxsim.theory.covariance import Parts, covariance_parts, own_noise_replicates
from jaxsim.theory.field import Field
from jaxsim.theory.labelled import Sweep, over_sweep
from jaxsim.theory.probe import NoTheoryError, has_own_noise
from jaxsim.theory.rules import Rule, by_rule, pooled
from jaxsim.theory.settling import find_root, optimum_near, quick_rule

__all__ = ["Analysis", "NoTheoryError", "analyze", "asymptotic_covariance", "equilibrium", "mean_field"]
SAMPLES = 2**17
_FEWEST_SAMPLES, _MOST_SAMPLES = 2**6, 2**31
_MOST_NUMBERS = 2**24
"""By default the samples hold no more coordinates than this, which bounds the time and the memory."""


def _checked(samples: int | None) -> int | None:
    return None if samples is None else whole("samples", samples, _FEWEST_SAMPLES, _MOST_SAMPLES)


def _or_default(samples: int | None, field: Field) -> int:
    return _checked(samples) or min(SAMPLES, _MOST_NUMBERS // field.layout.size)


def _covariance(
    field: Field, x: np.ndarray, rules: list[Rule], is_quadrature: bool, samples: int
) -> tuple[Parts, np.ndarray]:
    """Σ's parts, and the error of their sum."""
    each = by_rule(functools.partial(covariance_parts, field, x), rules)
    parts = Parts(*(pooled(values, is_quadrature)[0] for values in zip(*each, strict=True)))
    error = pooled([sum(own) for own in each], is_quadrature)[1]
    if has_own_noise(field.probe.objective):
        noise, noise_error = pooled(own_noise_replicates(field, x, rules, samples), is_quadrature=False)
        parts, error = parts._replace(noise=parts.noise + noise), error + noise_error
    return parts, error


def analyze_field(field: Field, samples: int | None = None) -> Analysis:
    samples = _or_default(samples, field)
    quick = quick_rule(field)
    rules, is_quadrature = field.law.rules(samples)
    x, theta_error, jacobian = find_root(field, quick, rules, is_quadrature)
    value, _, hessian = field.local(x)
    parts, covariance_error = _covariance(field, x, rules, is_quadrature, samples)
    points = len(rules[0].weights) * (1 if is_quadrature else len(rules))
    return Analysis(
        theta=x,
        theta_error=theta_error,
        optimum=optimum_near(field, x),
        value=float(value),
        gain=float(1 / quick.mean(field.terms(x, quick.xi, quick.z)[1])),
        jacobian=jacobian,
        hessian=hessian,
        exploration_covariance=field.law.covariance(rules[0]),
        covariance_error=covariance_error,
        integration=f"{'quadrature' if is_quadrature else field.law.sampling} on {points:,} points",
        **parts._asdict(),
    )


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
    """All that theory says of `SPSA1` or `SPSA2` near the root that the mean flow reaches from `theta0`.

    The step size plays no part in the limit; see `advise` for finite runs.

    Args:
        method: With i.i.d., zig-zag, cyclic or sinusoidal exploration, centred or not.
        objective: As for `simulate`. A `Stochastic` one needs its `mean`.
        theta0: Where the mean flow starts.
        n: The step at which to fix a gain or an objective that changes with the step.
        samples: The points to use where quadrature does not fit. By default 2¹⁷, and fewer above d = 128.
        sweep: As for `simulate`.

    Returns:
        An `Analysis`. With a sweep, a Dataset of the same names along the result's axes, which `plots` can lay over it.

    >>> method = js.SPSA1(0.01, 0.5, js.Rademacher())
    >>> analysis = js.theory.analyze(method, lambda x: x**2 + 1, 3.0)
    >>> analysis.stable, round(analysis.nu.item(), 9), round(analysis.covariance.item(), 9)
    (True, 4.0, 6.25)
    >>> swept = js.theory.analyze(method, lambda x: x**2 + 1, 3.0, sweep={"method.gain": [0.5, 1.0]})
    >>> swept["variance"].round(9).values.tolist()
    [6.25, 4.0]
    """
    if sweep is not None:
        return over_sweep(lambda f: analyze_field(f, samples).as_dict(), method, objective, theta0, n=n, sweep=sweep)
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
    """θ* in the shape of `theta0`, or with a sweep as a DataArray along `coord`.

    The arguments are those of `analyze`, which also gives the error and the stability.
    """

    def root(field: Field) -> np.ndarray:
        x = find_root(field, quick_rule(field), *field.law.rules(_or_default(samples, field)))[0]
        optimum_near(field, x)  # It refuses a false root, so far down a slope that the probes are lost to rounding.
        return x

    if sweep is not None:
        return over_sweep(lambda field: {"theta": root(field)}, method, objective, theta0, n=n, sweep=sweep)["theta"]
    with jax.enable_x64(True):
        field = Field(method, objective, theta0, n)
        return field.layout.unravel(root(field))


def asymptotic_covariance(
    method: Any,
    objective: Any,
    theta0: PyTree,
    *,
    n: int | None = None,
    samples: int | None = None,
    sweep: Sweep | None = None,
) -> Any:
    """Σ as a d×d matrix, or with a sweep as a DataArray along `coord` and `other_coord`.

    The arguments are those of `analyze`, which also gives its error and its parts.
    """

    def covariance(field: Field) -> dict[str, np.ndarray]:
        analysis = analyze_field(field, samples)
        analysis.require_stable()
        error, size = analysis.covariance_error.trace(), analysis.variance
        if error > 0.05 * size and error > 1e-20:
            message = f"Σ has trace {size:.3g} ± {error:.2g}. Pass more samples, or see theory.analyze."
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
    """f̄(θ), the expected update over the step size, which is about −Σ_ξ∇Γ(θ). It can be traced, as in a record.

    Args:
        method: As for `analyze`. In a record of a sweep, pass `step.method`.
        objective: Likewise.
        theta: The point.
        n: The step, if the gain or the objective changes with it.
        samples: As for `analyze`. When traced, the most points to use, which is 64 by default.
        sweep: As for `simulate`. Its path "theta0" moves the point.

    Returns:
        f̄(θ) and its integration error, over the flat coordinates. With a sweep they are DataArrays.

    >>> method = js.SPSA2(0.25, 0.1, js.Rademacher())  # Halves θ at each step.
    >>> record = {"beta": js.Mean(lambda theta: js.theory.mean_field(method, jnp.square, theta)[0])}
    >>> round(js.simulate(method, jnp.square, 8.0, runs=1, steps=2, record=record)["beta"].item(), 6)
    -6.0
    """
    if sweep is None and traced.is_traced(method, objective, theta, n):
        return pooled(*traced.means_by_rule(method, objective, theta, n, _checked(samples)))

    def at_start(field: Field) -> dict[str, np.ndarray]:
        rules, is_quadrature = field.law.rules(_or_default(samples, field))
        value, error = pooled(by_rule(functools.partial(field.mean, field.start), rules), is_quadrature)
        return {"mean_field": value, "error": error}

    if sweep is not None:
        found: Any = over_sweep(at_start, method, objective, theta, n=n, sweep=sweep)
    else:
        with jax.enable_x64(True):
            found = at_start(Field(method, objective, theta, n))
    return found["mean_field"], found["error"]
