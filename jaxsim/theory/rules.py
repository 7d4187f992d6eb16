"""Rules: weighted points for integrating over the exploration, and over the steps that share its draws.

laws.py defines the symbols.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Points(NamedTuple):
    """What one step draws, for each of many points. The arrays are NumPy's, or JAX's when traced."""

    xi: Any
    """ξ, the direction of the probe."""
    z: Any
    """The standard normal in the measurement that the gain reads, if that is noisy."""
    eta: Any
    """η, the direction in which the step's measurement moves θ: ξ, and what it adds later on through a baseline."""
    draws: Any = None
    """The i.i.d. draws W_n, W_{n−1}, … that ξ is made of, as (point, lag, coordinate). Centring needs them."""


Integrand = Callable[[Points], np.ndarray]
"""A vector at each point."""


class Nodes(NamedTuple):
    """A quadrature for one random vector."""

    points: np.ndarray
    weights: np.ndarray


def gauss(roots: Callable[[int], tuple[np.ndarray, np.ndarray]], count: int) -> Nodes:
    """A Gaussian quadrature in one dimension, from one of SciPy's `roots_…` functions."""
    points, weights = roots(count)
    return Nodes(points[:, None], weights / weights.sum())


def product(factors: list[Nodes]) -> Nodes:
    """Every combination of the factors' nodes. The first factor changes most slowly."""
    sizes = [len(factor.weights) for factor in factors]
    choices = np.indices(sizes).reshape(len(factors), -1)
    points = [factor.points[chosen] for factor, chosen in zip(factors, choices, strict=True)]
    weights = [factor.weights[chosen] for factor, chosen in zip(factors, choices, strict=True)]
    return Nodes(np.hstack(points), np.prod(weights, axis=0))


class Rule:
    """Points and their weights."""

    points: Points
    weights: np.ndarray

    @property
    def xi(self) -> Any:
        return self.points.xi

    @property
    def z(self) -> Any:
        return self.points.z

    @property
    def eta(self) -> Any:
        return self.points.eta

    def mean(self, values: Any) -> Any:
        """E[values], which have a row for each point."""
        return self.weights.astype(values.dtype, copy=False) @ values

    def outer(self, a: Any, b: Any) -> Any:
        """E[a·bᵀ]."""
        return a.T @ (self.weights.astype(b.dtype, copy=False)[:, None] * b)

    def lagged(self, integrand: Integrand) -> list[np.ndarray]:
        """The integrand less its mean, at each point's own step and at the earlier steps that share a draw with it.

        The mean of an earlier value times any function of the point is their covariance.
        """
        raise NotImplementedError

    def over_lags(self, lagged: list[np.ndarray]) -> np.ndarray:
        """The sum over all lags of the autocovariance of what `lagged` gave."""
        now, *earlier = lagged
        one_side = self.outer(now, now / 2 + sum(earlier))  # Each side has half of lag 0.
        return one_side + one_side.T

    def _less_mean(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)


@dataclasses.dataclass
class Grid(Rule):
    """Every combination of one draw's nodes, over the k + 1 draws of a step."""

    points: Points
    weights: np.ndarray
    node_weights: np.ndarray
    """Those of one draw."""

    def lagged(self, integrand: Integrand) -> list[np.ndarray]:
        nodes, draws = len(self.node_weights), self.points.draws.shape[1]
        values = self._less_mean(integrand(self.points))
        by_lag = [values]
        for lag in range(1, draws):
            # The earlier step's oldest draws are not the point's, so they are averaged out. Its others are the
            # point's oldest.
            by_oldest_draw = values.reshape(-1, nodes, values.shape[1])
            values = np.einsum("pni,n->pi", by_oldest_draw, self.node_weights)
            by_lag.append(np.tile(values, (nodes**lag, 1)))
        return by_lag


class Sampled(Rule):
    """Histories of 2k + 1 draws, which hold the k + 1 steps that overlap the newest. They are drawn at first use.

    Args:
        draw_histories: Draws them.
        points_at: From the histories and a lag, the points of the step that lies so far back.
        lags: k.
    """

    def __init__(self, draw_histories: Callable[[], Any], points_at: Callable[[Any, int], Points], lags: int) -> None:
        self._histories = functools.cache(draw_histories)
        self._points_at = points_at
        self._lags = lags

    @functools.cached_property
    def points(self) -> Points:  # type: ignore[override]
        return self._points_at(self._histories(), 0)

    @functools.cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return np.full(len(self.z), 1 / len(self.z))

    def lagged(self, integrand: Integrand) -> list[np.ndarray]:
        by_lag = [self._less_mean(integrand(self.points))]
        for lag in range(1, self._lags + 1):
            earlier = self._points_at(self._histories(), lag)
            by_lag.append(self._less_mean(integrand(earlier)))
        return by_lag


@dataclasses.dataclass
class Periodic(Rule):
    """The steps of a cycle, each with every node of z. Sums over whole cycles are constant, so only z adds variance."""

    points: Points
    weights: np.ndarray
    node_weights: np.ndarray
    """Those of z."""
    filtered: Callable[[Callable[[Any], Any]], Any]
    """ξ at the points, after each of its frequencies has been scaled by this complex function."""

    def lagged(self, integrand: Integrand) -> list[np.ndarray]:
        values = integrand(self.points)
        by_step = values.reshape(-1, len(self.node_weights), values.shape[1])
        means = np.einsum("szi,z->si", by_step, self.node_weights)
        return [(by_step - means[:, None]).reshape(values.shape)]


class Integral(NamedTuple):
    value: Any
    error: Any


class Integrator(NamedTuple):
    """Several rules for one law. How far they differ gives an integral's error."""

    rules: Sequence[Rule]
    """A fine and a coarse quadrature, or else independent replicates. An exact quadrature stands there twice."""
    is_quadrature: bool

    @property
    def counted(self) -> Sequence[Rule]:
        """The rules that make an integral's value. A coarse quadrature serves only for its error."""
        return self.rules[:1] if self.is_quadrature else self.rules

    def by_rule(self, fn: Callable[[Rule], Any]) -> list[Any]:
        if self.rules[0] is self.rules[1]:
            return [fn(self.rules[0])] * 2
        return [fn(rule) for rule in self.rules]

    def pooled(self, values: Any) -> Integral:
        """From the value by each rule."""
        if not self.is_quadrature:
            return mean_of_replicates(values)
        fine, coarse = values
        return Integral(fine, error=abs(fine - coarse))

    def integral(self, fn: Callable[[Rule], Any]) -> Integral:
        return self.pooled(self.by_rule(fn))


def mean_of_replicates(values: Any) -> Integral:
    """The error is half of Student's 95% interval. This is plain arithmetic, since the values may be tracers."""
    count = len(values)
    mean = sum(values) / count
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    quantile = special.stdtrit(count - 1, 0.975)
    return Integral(mean, error=float(quantile / count**0.5) * variance**0.5)
