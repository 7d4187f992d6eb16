"""The law of i.i.d. and zig-zag exploration: Gaussian quadrature where that fits, and sampling above.

laws.py defines the symbols.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxsim.compiler.cache import compiled
from jaxsim.parts.base import Number
from jaxsim.parts.exploration import Gaussian, Rademacher, Sphere, Uniform, ZigZag
from jaxsim.theory.laws import Law
from jaxsim.theory.rules import Grid, Integrator, Nodes, Points, Rule, Sampled, gauss, product
from jaxsim.theory.sequences import Tailed

REPLICATES = 8
_MOST_GRID_POINTS = 2**19
_FEWEST_NODES = 7
_MOST_SOBOL_DIMENSIONS = 1_024
"""Above this, scrambling a Sobol sequence takes longer than using it."""
_HALF_SOBOL_CELL, _LEAST_UNIFORM = 2.0**-31, 2.0**-53
"""These keep a uniform number off 0, where the normal's quantile is infinite."""


class _Histories(NamedTuple):
    """What 2k + 1 steps in a row draw, newest first."""

    draws: Any
    """W, as (point, step, coordinate)."""
    z: np.ndarray
    """As (point, step)."""


class RandomLaw(Law):
    """That of i.i.d. or zig-zag exploration."""

    @property
    def base(self) -> Any:
        """The exploration that draws each W."""
        return self.exploration.base if isinstance(self.exploration, ZigZag) else self.exploration

    @property
    def lag_weights(self) -> list[Number]:
        """w_0 to w_k."""
        return self.exploration.weights() if isinstance(self.exploration, ZigZag) else [1.0]

    @property
    def lags(self) -> int:
        """k."""
        return len(self.lag_weights) - 1

    def _centring_weight(self, j: int) -> Number:
        """h_j."""
        if j == 0:
            return 1.0
        if j < 0 or self.baseline_rate is None:
            return 0.0
        return -self.baseline_rate * (1 - self.baseline_rate) ** (j - 1)

    def draw_weight(self, j: int) -> Number:
        """g_j."""
        return sum(weight * self._centring_weight(j + lag) for lag, weight in enumerate(self.lag_weights))

    def draw_weights(self, first: int) -> Tailed:
        """g_j from j = `first` on. From j = 1 they fall as the baseline forgets."""
        head = np.array([self.draw_weight(j) for j in range(first, 2)], float)
        ratio = 0.0 if self.baseline_rate is None else 1 - float(self.baseline_rate)
        return Tailed(head, ratio)

    # Moments.

    @property
    def _draw_variance(self) -> float | None:
        """That of each coordinate of W. It is None for a user's own draws."""
        return {Uniform: 1 / 3, Rademacher: 1.0, Gaussian: 1.0, Sphere: 1 / self.d}.get(type(self.base))

    def draw_covariance(self, rule: Rule) -> np.ndarray:
        """E WWᵀ: exact for the built-in draws, and otherwise by the rule."""
        if self._draw_variance is None:
            return rule.outer(rule.xi, rule.xi) / np.sum(np.square(self.lag_weights))
        return self._draw_variance * np.eye(self.d)

    def covariance(self, rule: Rule) -> np.ndarray:
        return np.sum(np.square(self.lag_weights)) * self.draw_covariance(rule)

    def linear_response(self, rule: Rule) -> Number | None:
        if self._draw_variance is None or not isinstance(rule, Sampled):
            return None
        overlap = sum(weight * self.draw_weight(-lag) for lag, weight in enumerate(self.lag_weights))
        return self._draw_variance * overlap

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        of_directions = self.draw_weights(-self.lags).autocorrelation()
        return autocovariance.two_sided_dot(of_directions) * self.draw_covariance(rule)

    def own_noise(self, rule: Rule, variances: np.ndarray) -> np.ndarray:
        later = self.draw_weights(1)
        through_baseline = rule.mean(variances) * later.dot(later) * self.draw_covariance(rule)
        return super().own_noise(rule, variances) + through_baseline

    # Rules.

    def integrator(self, samples: int, *, quick: bool = False) -> Integrator:
        most_points = samples if quick else _MOST_GRID_POINTS
        for nodes in range(self.most_nodes, _FEWEST_NODES - 1, -1):
            if self._grid_size(nodes) <= most_points:
                fine, coarse = self._grid(nodes), self._grid(nodes * 3 // 4)
                return Integrator([fine, coarse], is_quadrature=True)
        return Integrator(self.replicates(samples), is_quadrature=False)

    def _points(self, draws: Any, z: Any) -> Points:
        """From k + 1 draws at each point, newest first."""
        xi = eta = sum(weight * draws[:, lag] for lag, weight in enumerate(self.lag_weights))
        if self.is_centred:
            eta = sum(self.draw_weight(-lag) * draws[:, lag] for lag in range(self.lags + 1))
        return Points(xi=xi, z=z, eta=eta, draws=draws)

    # Quadrature.

    def _grid_size(self, nodes: int) -> float:
        """In points. It is infinite where there is no such rule."""
        kind = type(self.base)
        if kind is Rademacher or (kind is Sphere and self.d == 1):
            per_step = 2**self.d
        elif kind is Sphere and self.d == 2:
            per_step = 2 * nodes
        elif kind in (Uniform, Gaussian):
            per_step = nodes ** min(self.d, _MOST_GRID_POINTS.bit_length())  # Any higher power is too large as well.
        else:
            return np.inf
        if self.has_noisy_gain:
            per_step *= nodes
        return per_step ** (self.lags + 1)

    def _draw_nodes(self, nodes: int) -> list[Nodes]:
        """The factors of a quadrature for one W."""
        kind = type(self.base)
        if kind is Uniform:
            return [gauss(special.roots_legendre, nodes)] * self.d
        if kind is Gaussian:
            return [gauss(special.roots_hermitenorm, nodes)] * self.d
        if kind is Sphere and self.d == 2:
            angles = np.arange(2 * nodes) * np.pi / nodes
            circle = np.column_stack([np.cos(angles), np.sin(angles)])
            return [Nodes(circle, np.full(2 * nodes, 0.5 / nodes))]
        signs = Nodes(np.array([[-1.0], [1.0]]), np.full(2, 0.5))
        return [signs] * self.d

    def _grid(self, nodes: int) -> Grid:
        one_step = product([*self._draw_nodes(nodes), self.z_nodes(nodes)])
        all_steps = product([one_step] * (self.lags + 1))
        numbers = all_steps.points.reshape(-1, self.lags + 1, self.d + 1)  # Each step has W, and then z.
        points = self._points(draws=numbers[..., :-1], z=numbers[:, 0, -1])
        return Grid(points, all_steps.weights, node_weights=one_step.weights)

    # Sampling.

    @property
    def _uses_sobol(self) -> bool:
        return (2 * self.lags + 1) * (self.d + 1) <= _MOST_SOBOL_DIMENSIONS

    @property
    def sampling(self) -> str:
        is_built_in = self._draw_variance is not None
        return "quasi-Monte Carlo" if self._uses_sobol and is_built_in else "Monte Carlo"

    def replicates(self, samples: int) -> list[Rule]:
        """Independent sampled rules, with about so many points in all."""
        # A Sobol sequence is balanced only at a power of 2. Each history gives two points.
        log2_points = int(samples // REPLICATES).bit_length() - 1
        count = 2 ** max(log2_points - 1, 1)
        return [
            Sampled(functools.partial(self._histories, count, seed), self._mirrored_points, self.lags)
            for seed in range(REPLICATES)
        ]

    def _mirrored_points(self, histories: _Histories, lag: int) -> Points:
        """Those of the step so far back. Each comes with its mirror image, so that odd terms cancel exactly."""

        def mirrored(values: Any) -> Any:
            return self.xp.concatenate([values, -values])

        half = self._points(histories.draws[:, lag : lag + self.lags + 1], histories.z[:, lag])
        xi, z = mirrored(half.xi), np.tile(half.z, 2)
        if self.is_centred:
            return Points(xi=xi, z=z, eta=mirrored(half.eta), draws=mirrored(half.draws))
        return Points(xi=xi, z=z, eta=xi)

    def _histories(self, count: int, seed: int) -> _Histories:
        steps, per_step = 2 * self.lags + 1, self.d + 1
        shape = (count, steps, per_step)
        if self._uses_sobol:
            uniforms = stats.qmc.Sobol(steps * per_step, rng=seed).random(count).reshape(shape) + _HALF_SOBOL_CELL
        else:
            uniforms = np.random.default_rng(seed).uniform(_LEAST_UNIFORM, 1, shape)
        return _Histories(draws=self._draws(uniforms[..., :-1], seed), z=special.ndtri(uniforms[..., -1]))

    def _draws(self, uniforms: np.ndarray, seed: int) -> Any:
        """W, from numbers that are uniform on (0, 1)."""
        kind = type(self.base)
        if kind is Uniform:
            return 2 * uniforms - 1
        if kind is Rademacher:
            return np.where(uniforms > 0.5, 1.0, -1.0)
        if kind is Gaussian:
            return special.ndtri(uniforms)
        if kind is Sphere:
            normals = special.ndtri(uniforms)
            return normals / np.linalg.norm(normals, axis=-1, keepdims=True)
        return self._users_draws(uniforms.shape[:2], seed)

    def _users_draws(self, shape: tuple[int, ...], seed: int) -> Any:
        """These can only be sampled from keys."""

        def draw(seed: Any) -> jax.Array:
            sample = functools.partial(self.base.sample, x=jnp.zeros(self.d))
            keys = jax.random.split(jax.random.key(seed), shape)
            return jax.vmap(jax.vmap(sample))(keys)

        if self.is_traced:
            return draw(seed)
        return np.asarray(compiled(draw, seed)(seed))
