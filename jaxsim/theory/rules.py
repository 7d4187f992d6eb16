"""Rules for integrating over the exploration: Gaussian quadrature where it fits, and quasi-Monte Carlo above.

The direction is ξ_n = Σ_j weights[j]·W_{n−j}, over k + 1 independent draws. A draw is W, and one standard normal
more if the gain reads a noisy measurement.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxsim.compiler.cache import compiled
from jaxsim.parts.exploration import Cycle, Exploration, Gaussian, Independent, Rademacher, Sphere, Uniform, ZigZag

_GRID_POINTS = 2**19
_FEWEST_NODES, _MOST_NODES = 7, 96
_REPLICATES = 8
Values = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the points (ξ, z) to a vector at each."""


class Nodes(NamedTuple):
    points: np.ndarray
    weights: np.ndarray


def _product(factors: list[Nodes]) -> Nodes:
    index = np.indices([len(factor.weights) for factor in factors]).reshape(len(factors), -1)
    points = np.hstack([factor.points[i] for factor, i in zip(factors, index, strict=True)])
    return Nodes(points, np.prod([factor.weights[i] for factor, i in zip(factors, index, strict=True)], axis=0))


def _gauss(roots: Callable[[int], tuple[np.ndarray, np.ndarray]], count: int) -> Nodes:
    points, weights = roots(count)
    return Nodes(points[:, None], weights / weights.sum())


@dataclasses.dataclass
class Rule:
    """Weighted points (ξ, z) for means, and a way to sum covariances over all lags."""

    xi: np.ndarray
    z: np.ndarray
    weights: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ values

    def outer(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a.T * self.weights) @ b

    def long_run_covariance(self, fn: Values) -> np.ndarray:
        raise NotImplementedError


@dataclasses.dataclass
class Grid(Rule):
    """Every combination of one draw's nodes, so each lag's covariance is a sum over the shared draws."""

    node_weights: np.ndarray
    draws: int

    def long_run_covariance(self, fn: Values) -> np.ndarray:
        values = fn(self.xi, self.z)
        values, count = values - self.mean(values), len(self.node_weights)
        total, newer, older, weights = self.outer(values, values), values, values, self.weights
        for _ in range(1, self.draws):  # Average out the newest draw of the later step, and the oldest of the earlier.
            newer = np.tensordot(self.node_weights, newer.reshape(count, -1, values.shape[1]), 1)
            older = np.tensordot(older.reshape(-1, count, values.shape[1]), self.node_weights, (1, 0))
            weights = weights.reshape(count, -1).sum(0)
            lagged = (newer.T * weights) @ older
            total = total + lagged + lagged.T
        return total


@dataclasses.dataclass
class Sampled(Rule):
    """Stretches of 2k + 1 draws, which hold the k + 1 steps that overlap the first."""

    earlier: list[tuple[np.ndarray, np.ndarray]]

    def long_run_covariance(self, fn: Values) -> np.ndarray:
        now, *before = (
            values - self.mean(values) for values in itertools.starmap(fn, [(self.xi, self.z), *self.earlier])
        )
        lagged = sum((self.outer(now, values) for values in before), np.zeros(now.shape[1:] * 2))
        return self.outer(now, now) + lagged + lagged.T


@dataclasses.dataclass
class Periodic(Rule):
    """The rows of a cycle. Sums over whole cycles are constant, so only z can add variance."""

    rows: int

    def long_run_covariance(self, fn: Values) -> np.ndarray:
        values = fn(self.xi, self.z).reshape(self.rows, -1, self.xi.shape[1])
        means = np.einsum("rz,rzi->ri", self.weights.reshape(self.rows, -1) * self.rows, values)
        centred = (values - means[:, None]).reshape(self.xi.shape)
        return self.outer(centred, centred)


@dataclasses.dataclass(frozen=True)
class Law:
    """The law of an exploration in d dimensions."""

    exploration: Exploration
    d: int
    with_normal: bool

    @property
    def base(self) -> Exploration:
        return self.exploration.base if isinstance(self.exploration, ZigZag) else self.exploration

    @property
    def lag_weights(self) -> np.ndarray:
        return np.array(self.exploration.weights() if isinstance(self.exploration, ZigZag) else [1.0], float)

    @property
    def telescopes(self) -> bool:
        """Whether the partial sums of ξ − Eξ stay bounded."""
        return not isinstance(self.exploration, Independent)

    def covariance(self, rule: Rule) -> np.ndarray:
        """E ξξᵀ: exact for the built-in draws, and otherwise by the rule."""
        variances: dict[type, float] = {Uniform: 1 / 3, Rademacher: 1, Gaussian: 1, Sphere: 1 / self.d}
        if type(self.base) not in variances:
            return rule.outer(rule.xi, rule.xi)
        return variances[type(self.base)] * np.sum(self.lag_weights**2) * np.eye(self.d)

    def rules(self, samples: int, *, quick: bool = False) -> tuple[list[Rule], bool]:
        """Either (a fine and a coarse quadrature, True), or (independent replicates, False)."""
        if isinstance(self.exploration, Cycle):
            return [self._periodic(self.exploration, count) for count in (_MOST_NODES, _MOST_NODES // 2)], True
        for count in range(_MOST_NODES, _FEWEST_NODES - 1, -1):
            factors = self._factors(count)
            size = np.prod([float(len(f.weights)) for f in factors]) ** len(self.lag_weights)
            if not factors or (size > _GRID_POINTS and count == _FEWEST_NODES):
                break
            if size <= (samples if quick else _GRID_POINTS):
                return [self._grid(count), self._grid(count * 3 // 4)], True
        return [self._sampled(samples // _REPLICATES, seed) for seed in range(_REPLICATES)], False

    def _factors(self, count: int) -> list[Nodes]:
        """The nodes of one draw, coordinate by coordinate. Empty if there is no such rule."""
        kind = type(self.base)
        if self.d > 19:
            return []
        if kind is Rademacher or (kind is Sphere and self.d == 1):
            factors = [Nodes(np.array([[-1.0], [1.0]]), np.full(2, 0.5))] * self.d
        elif kind is Sphere and self.d == 2:
            angles = np.arange(2 * count) * np.pi / count
            factors = [Nodes(np.c_[np.cos(angles), np.sin(angles)], np.full(2 * count, 0.5 / count))]
        elif kind in (Uniform, Gaussian):
            factors = [_gauss(special.roots_legendre if kind is Uniform else special.roots_hermitenorm, count)] * self.d
        else:
            return []
        return [*factors, self._normal(count)]

    def _normal(self, count: int) -> Nodes:
        return _gauss(special.roots_hermitenorm, count if self.with_normal else 1)

    def _step(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(ξ, z) from draws of shape (point, draw, d + 1), newest first."""
        return np.einsum("j,pji->pi", self.lag_weights, draws[:, : len(self.lag_weights), :-1]), draws[:, 0, -1]

    def _grid(self, count: int) -> Grid:
        one, draws = _product(self._factors(count)), len(self.lag_weights)
        points, weights = _product([one] * draws)
        return Grid(*self._step(points.reshape(-1, draws, self.d + 1)), weights, one.weights, draws)

    def _periodic(self, cycle: Cycle, count: int) -> Periodic:
        rows = np.asarray(cycle.rows, np.float64)
        points, weights = _product([Nodes(rows, np.full(len(rows), 1 / len(rows))), self._normal(count)])
        return Periodic(points[:, :-1], points[:, -1], weights, len(rows))

    def _sampled(self, samples: int, seed: int) -> Sampled:
        lags = len(self.lag_weights) - 1
        shape = (2 ** max(int(samples).bit_length() - 2, 1), 2 * lags + 1, self.d + 1)
        cube = stats.qmc.Sobol(shape[1] * shape[2], rng=seed).random(shape[0]).reshape(shape) + 2.0**-31
        normal = special.ndtri(cube)
        kind, w = type(self.base), normal[..., :-1]
        if kind is Uniform:
            w = 2 * cube[..., :-1] - 1
        elif kind is Rademacher:
            w = np.sign(w)
        elif kind is Sphere:
            w = w / np.linalg.norm(w, axis=-1, keepdims=True)
        elif kind is not Gaussian:  # A user's own draws can only be sampled.
            sample = functools.partial(self.base.sample, x=jnp.zeros(self.d))  # type: ignore[attr-defined]

            def draw(seed: jax.Array) -> jax.Array:
                return jax.vmap(jax.vmap(sample))(jax.random.split(jax.random.key(seed), shape[:2]))

            w = np.asarray(compiled(draw, seed)(seed))
        # Each point comes with its mirror image, so that odd terms cancel exactly.
        draws = np.concatenate([np.concatenate([sign * w, normal[..., -1:]], axis=-1) for sign in (1, -1)])
        steps = [self._step(draws[:, lag:]) for lag in range(lags + 1)]
        return Sampled(*steps[0], np.full(len(draws), 1 / len(draws)), steps[1:])
