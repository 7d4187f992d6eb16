"""The law of a random exploration, and rules for it: Gaussian quadrature where that fits, and sampling above.

The direction is ξ_n = Σ_l w_l·W_{n−l}, over k + 1 independent draws W. Centring replaces the measurement y_n by
Σ_j h_j·y_{n−j}. So in the sum of all the updates, y_n is multiplied by Σ_{j ≥ −k} g_j·W_{n+j}, with
g_j = Σ_l w_l·h_{j+l}. The terms with j ≤ 0 make η_n, which sets the mean field. Later draws add only variance.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxsim.compiler.cache import compiled
from jaxsim.parts.base import Number
from jaxsim.parts.exploration import Gaussian, Independent, Rademacher, Sphere, Uniform, ZigZag
from jaxsim.theory.rules import Grid, Nodes, Points, Rule, Sampled, gauss, product
from jaxsim.theory.sequences import Tailed

REPLICATES = 8
_GRID_POINTS = 2**19
_FEWEST_NODES, _MOST_NODES, _MOST_TRACED_NODES = 7, 96, 16
_MOST_SOBOL_DIMENSIONS = 1_024
"""Above this, scrambling a Sobol sequence takes longer than using it."""


@dataclasses.dataclass(frozen=True)
class Law:
    """The law of an exploration in d dimensions, and of the baseline that follows its measurements."""

    exploration: Any
    d: int
    with_normal: bool
    """Whether each step also draws a standard normal, since the gain reads a noisy measurement."""
    rate: Number | None = None
    """The baseline's."""
    is_traced: bool = False
    """Whether the numbers here may be tracers. Only means are then asked for."""

    @property
    def xp(self) -> Any:
        return jnp if self.is_traced else np

    @property
    def most_nodes(self) -> int:
        return _MOST_TRACED_NODES if self.is_traced else _MOST_NODES

    @property
    def telescopes(self) -> bool:
        """Whether the partial sums of ξ − Eξ stay bounded."""
        return not isinstance(self.exploration, Independent)

    @property
    def sampling(self) -> str:
        """The name of what takes the place of quadrature."""
        raise NotImplementedError

    def rules(self, samples: int, *, quick: bool = False) -> tuple[list[Rule], bool]:
        """Either (a fine and a coarse quadrature, True), or (independent replicates, False).

        A quadrature may have more points than `samples`, unless it is to be `quick`.
        """
        raise NotImplementedError

    def covariance(self, rule: Rule) -> np.ndarray:
        """E ξξᵀ."""
        return rule.outer(rule.xi, rule.xi)

    def drift(self, rule: Rule) -> Any:
        """E η, which is zero unless the rows of a cycle have another sum."""
        return np.zeros(self.d, np.float32)

    def response(self, rule: Rule) -> Number | None:
        """c, if E ηξᵀ is known to be c·I and the rule would only estimate that."""
        return None

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        """What noise in y/ε adds to Σ, if it is independent of the draws."""
        raise NotImplementedError

    def own_noise(self, rule: Rule, variances: np.ndarray) -> np.ndarray:
        """What noise in y/ε adds to Σ, if it is uncorrelated in time and has these variances at the rule's points."""
        return rule.outer(rule.points.eta, rule.points.eta * variances[:, None])

    def normal_nodes(self, count: int) -> Nodes:
        return gauss(special.roots_hermitenorm, count if self.with_normal else 1)


class RandomLaw(Law):
    """That of i.i.d. or zig-zag exploration."""

    @property
    def base(self) -> Any:
        return self.exploration.base if isinstance(self.exploration, ZigZag) else self.exploration

    @property
    def lag_weights(self) -> list[Number]:
        """w_0 to w_k."""
        return self.exploration.weights() if isinstance(self.exploration, ZigZag) else [1.0]

    @property
    def lags(self) -> int:
        return len(self.lag_weights) - 1

    @property
    def _uses_sobol(self) -> bool:
        return (2 * self.lags + 1) * (self.d + 1) <= _MOST_SOBOL_DIMENSIONS

    @property
    def sampling(self) -> str:
        return "quasi-Monte Carlo" if self._uses_sobol and self._draw_variance else "Monte Carlo"

    def draw_weight(self, j: int) -> Number:
        """g_j."""

        def h(age: int) -> Number:
            if age <= 0 or self.rate is None:
                return float(age == 0)
            return -self.rate * (1 - self.rate) ** (age - 1)

        return sum(weight * h(j + lag) for lag, weight in enumerate(self.lag_weights))

    def draw_weights(self, first: int) -> Tailed:
        """g_j from j = `first` on. From j = 1 they fall as the baseline forgets."""
        head = np.array([self.draw_weight(j) for j in range(first, 2)], float)
        return Tailed(head, 0.0 if self.rate is None else 1 - float(self.rate))

    @property
    def _draw_variance(self) -> float | None:
        return {Uniform: 1 / 3, Rademacher: 1.0, Gaussian: 1.0, Sphere: 1 / self.d}.get(type(self.base))

    def draw_covariance(self, rule: Rule) -> np.ndarray:
        """E WWᵀ: exact for the built-in draws, and otherwise by the rule."""
        if self._draw_variance is None:
            return rule.outer(rule.xi, rule.xi) / np.sum(np.square(self.lag_weights))
        return self._draw_variance * np.eye(self.d)

    def covariance(self, rule: Rule) -> np.ndarray:
        return np.sum(np.square(self.lag_weights)) * self.draw_covariance(rule)

    def response(self, rule: Rule) -> Number | None:
        if self._draw_variance is None or not isinstance(rule, Sampled):
            return None
        return self._draw_variance * sum(w * self.draw_weight(-lag) for lag, w in enumerate(self.lag_weights))

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        of_directions = self.draw_weights(-self.lags).autocorrelation()
        return autocovariance.two_sided_dot(of_directions) * self.draw_covariance(rule)

    def own_noise(self, rule: Rule, variances: np.ndarray) -> np.ndarray:
        later = self.draw_weights(1)
        return super().own_noise(rule, variances) + rule.mean(variances) * later.dot(later) * self.draw_covariance(rule)

    def rules(self, samples: int, *, quick: bool = False) -> tuple[list[Rule], bool]:
        for count in range(self.most_nodes, _FEWEST_NODES - 1, -1):
            if self._grid_size(count) <= (samples if quick else _GRID_POINTS):
                return [self._grid(count), self._grid(count * 3 // 4)], True
        return self.replicates(samples), False

    def replicates(self, samples: int) -> list[Rule]:
        """Independent sampled rules, with about so many points in all."""
        pairs = 2 ** max(int(samples // REPLICATES).bit_length() - 2, 1)
        draws = [functools.partial(self._stretches, pairs, seed) for seed in range(REPLICATES)]
        return [Sampled(draw, self._mirrored_step, self.lags) for draw in draws]

    def _grid_size(self, count: int) -> float:
        """In points. It is infinite where there is no such rule."""
        kind = type(self.base)
        if kind is Rademacher or (kind is Sphere and self.d == 1):
            nodes = 2**self.d
        elif kind is Sphere and self.d == 2:
            nodes = 2 * count
        elif kind in (Uniform, Gaussian):
            nodes = count ** min(self.d, _GRID_POINTS.bit_length())
        else:
            return np.inf
        return (nodes * (count if self.with_normal else 1)) ** (self.lags + 1)

    def _factors(self, count: int) -> list[Nodes]:
        """The nodes of one W, coordinate by coordinate."""
        kind = type(self.base)
        if kind in (Uniform, Gaussian):
            return [gauss(special.roots_legendre if kind is Uniform else special.roots_hermitenorm, count)] * self.d
        if kind is Sphere and self.d == 2:
            angles = np.arange(2 * count) * np.pi / count
            return [Nodes(np.c_[np.cos(angles), np.sin(angles)], np.full(2 * count, 0.5 / count))]
        return [Nodes(np.array([[-1.0], [1.0]]), np.full(2, 0.5))] * self.d

    def _step(self, draws: Any, z: Any) -> Points:
        """From k + 1 draws at each point, newest first."""
        xi = sum(weight * draws[:, lag] for lag, weight in enumerate(self.lag_weights))
        eta = xi if self.rate is None else sum(self.draw_weight(-lag) * draws[:, lag] for lag in range(self.lags + 1))
        return Points(xi, z, eta, draws)

    def _grid(self, count: int) -> Grid:
        one = product([*self._factors(count), self.normal_nodes(count)])
        points, weights = product([one] * (self.lags + 1))
        points = points.reshape(-1, self.lags + 1, self.d + 1)
        return Grid(self._step(points[..., :-1], points[:, 0, -1]), weights, one.weights)

    def _mirrored_step(self, stretches: tuple[Any, np.ndarray], back: int) -> Points:
        """Each point comes with its mirror image, so that odd terms cancel exactly."""
        draws, z = stretches[0][:, back : back + self.lags + 1], stretches[1][:, back]
        half = self._step(draws, z)
        xi = self.xp.concatenate([half.xi, -half.xi])
        if self.rate is None:
            return Points(xi, np.tile(z, 2), eta=xi)
        return Points(xi, np.tile(z, 2), *(self.xp.concatenate([each, -each]) for each in (half.eta, draws)))

    def _stretches(self, count: int, seed: int) -> tuple[Any, np.ndarray]:
        """W and z for 2k + 1 steps in a row, as (point, step, …)."""
        shape = (count, 2 * self.lags + 1, self.d + 1)
        if self._uses_sobol:
            cube = stats.qmc.Sobol(shape[1] * shape[2], rng=seed).random(count).reshape(shape) + 2.0**-31
        else:
            cube = np.random.default_rng(seed).uniform(2.0**-53, 1, shape)
        return self._draws(cube[..., :-1], seed), special.ndtri(cube[..., -1])

    def _draws(self, cube: np.ndarray, seed: int) -> Any:
        kind = type(self.base)
        if kind is Uniform:
            return 2 * cube - 1
        if kind is Rademacher:
            return np.where(cube > 0.5, 1.0, -1.0)
        if kind in (Gaussian, Sphere):
            normal = special.ndtri(cube)
            return normal if kind is Gaussian else normal / np.linalg.norm(normal, axis=-1, keepdims=True)

        def draw(seed: Any) -> jax.Array:
            """A user's own draws can only be sampled."""
            sample = functools.partial(self.base.sample, x=jnp.zeros(self.d))
            return jax.vmap(jax.vmap(sample))(jax.random.split(jax.random.key(seed), cube.shape[:2]))

        return draw(seed) if self.is_traced else np.asarray(compiled(draw, seed)(seed))
