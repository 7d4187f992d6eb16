"""Weighted points for integrating over the exploration, and over the steps that share its draws."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Points(NamedTuple):
    """What one step draws, for each of many points."""

    xi: Any
    z: Any
    """The standard normal in the measurement that the gain reads, if that is noisy."""
    eta: Any
    """The direction in which the step's measurement moves θ: ξ, and what it adds later on through a baseline."""
    draws: Any = None
    """The i.i.d. draws W_n, W_{n−1}, … that ξ is made of, as (point, lag, coordinate). Centring needs them."""


Values = Callable[[Points], np.ndarray]
"""A vector at each point."""


class Nodes(NamedTuple):
    points: np.ndarray
    weights: np.ndarray


def product(factors: list[Nodes]) -> Nodes:
    """Every combination of the factors' nodes. The first factor changes most slowly."""
    index = np.indices([len(factor.weights) for factor in factors]).reshape(len(factors), -1)
    points = np.hstack([factor.points[i] for factor, i in zip(factors, index, strict=True)])
    return Nodes(points, np.prod([factor.weights[i] for factor, i in zip(factors, index, strict=True)], axis=0))


def gauss(roots: Callable[[int], tuple[np.ndarray, np.ndarray]], count: int) -> Nodes:
    points, weights = roots(count)
    return Nodes(points[:, None], weights / weights.sum())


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

    def mean(self, values: Any) -> Any:
        return self.weights.astype(values.dtype, copy=False) @ values

    def outer(self, a: Any, b: Any) -> Any:
        """E[a·bᵀ]."""
        return a.T @ (self.weights.astype(b.dtype, copy=False)[:, None] * b)

    def lagged(self, fn: Values) -> list[np.ndarray]:
        """`fn` less its mean, at each point's own step and at the earlier steps that share a draw with it.

        The mean of an earlier value times any function of the point is their covariance.
        """
        raise NotImplementedError

    def over_lags(self, lagged: list[np.ndarray]) -> np.ndarray:
        """The sum over all lags of the autocovariance of what `lagged` gave."""
        now, *earlier = lagged
        half = self.outer(now, now / 2 + sum(earlier))
        return half + half.T

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)


@dataclasses.dataclass
class Grid(Rule):
    """Every combination of one draw's nodes, over the k + 1 draws of a step."""

    points: Points
    weights: np.ndarray
    node_weights: np.ndarray

    def lagged(self, fn: Values) -> list[np.ndarray]:
        values = self._centred(fn(self.points))
        found, nodes = [values], len(self.node_weights)
        for lag in range(1, self.points.draws.shape[1]):
            # The earlier step's oldest draws are not the point's, so they are averaged out. Its others are the
            # point's oldest.
            values = np.einsum("pni,n->pi", values.reshape(-1, nodes, values.shape[1]), self.node_weights)
            found.append(np.tile(values, (nodes**lag, 1)))
        return found


class Sampled(Rule):
    """Stretches of 2k + 1 draws, which hold the k + 1 steps that overlap the newest. They are drawn at first use."""

    def __init__(self, draw: Callable[[], Any], step: Callable[[Any, int], Points], lags: int) -> None:
        """`step` makes the points of the step so many lags back from what `draw` gave."""
        self._draw, self._step, self._lags = functools.cache(draw), step, lags

    @functools.cached_property
    def points(self) -> Points:  # type: ignore[override]
        return self._step(self._draw(), 0)

    @functools.cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return np.full(len(self.z), 1 / len(self.z))

    def lagged(self, fn: Values) -> list[np.ndarray]:
        earlier = [self._centred(fn(self._step(self._draw(), lag))) for lag in range(1, self._lags + 1)]
        return [self._centred(fn(self.points)), *earlier]


@dataclasses.dataclass
class Periodic(Rule):
    """The steps of a cycle, each with every node of z. Sums over whole cycles are constant, so only z adds variance."""

    points: Points
    weights: np.ndarray
    node_weights: np.ndarray
    filtered: Callable[[Callable[[Any], Any]], Any]
    """ξ at the points, after each of its frequencies has been scaled by this complex function."""

    def lagged(self, fn: Values) -> list[np.ndarray]:
        values = fn(self.points)
        by_step = values.reshape(-1, len(self.node_weights), values.shape[1])
        means = np.einsum("szi,z->si", by_step, self.node_weights)
        return [(by_step - means[:, None]).reshape(values.shape)]


def pooled(values: Any, is_quadrature: bool) -> tuple[Any, Any]:
    """An integral and its error, from its value by each rule."""
    if is_quadrature:
        return values[0], abs(values[0] - values[1])
    count = len(values)
    mean = sum(values) / count
    deviation = (sum((value - mean) ** 2 for value in values) / (count - 1)) ** 0.5
    return mean, float(special.stdtrit(count - 1, 0.975) / count**0.5) * deviation


def by_rule(fn: Callable[[Rule], Any], rules: list[Rule]) -> list[Any]:
    """An exact rule is its own coarser one, and is used once."""
    return [fn(rules[0])] * 2 if rules[0] is rules[1] else [fn(rule) for rule in rules]
