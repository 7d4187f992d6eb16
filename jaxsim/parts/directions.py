"""Explorations that model a world's directions, and what ray methods need to know of any exploration."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxsim.parts import streams
from jaxsim.parts.base import Number, PyTree, describe
from jaxsim.parts.exploration import Exploration, Gaussian, Rademacher, Sphere, Uniform, ZigZag
from jaxsim.parts.values import is_square_matrix

_COVARIANCE_ROUNDING = 1e-6
"""The asymmetry or negative eigenvalue, beside the largest entry, that is put down to rounding in float32."""


class Persistent(Exploration):
    """Unit directions that each resemble the last, as a swimming cell's do.

        u_n = c·u_{n−1} + √(1 − c²)·w_n

    Here w_n is uniform among the unit vectors orthogonal to u_{n−1}, and u_0 is uniform on the sphere. So every u_n
    is uniform on the sphere, and E u_nᵀu_{n−k} = cᵏ. At c = 0 neighbours are exactly orthogonal; for independent
    directions use `Sphere`. One dimension has no w_n: there u_n = −u_{n−1} with probability (1 − c)/2, which gives
    the same cᵏ.

    Args:
        correlation: c, the cosine between neighbouring directions, from −1 to 1.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> last = jnp.array([1.0, 0.0, 0.0])
        >>> direction, _ = js.Persistent(0.8).draw(last, jax.random.key(0), 1, last)
        >>> round(float(direction @ last), 4)
        0.8
    """

    correlation: Number

    def init(self, key: Array, x: Array) -> Array:
        """u_0. The memory is always the last direction."""
        return Sphere().sample(key, x)

    def draw(self, memory: Array, key: Array, n: Array, x: Array) -> tuple[Array, Array]:
        last = memory
        c = jnp.asarray(self.correlation, x.dtype)
        if x.size == 1:
            turns_back = streams.uniform(key, x.shape, x.dtype) > c
            direction = jnp.where(turns_back, -last, last)
        else:
            sideways = _orthogonal_unit(streams.normal(key, x.shape, x.dtype), last)
            # Scaling it again keeps rounding errors from adding up along the run.
            direction = unit(c * last + jnp.sqrt((1 - c) * (1 + c)) * sideways)
        return direction, direction

    def check(self) -> None:
        self.require("correlation", lambda v: v.ndim == 0 and -1 <= v <= 1, "one number from -1 to 1")


class Anisotropic(Exploration):
    """Another exploration, stretched so that it favours some directions.

        ξ_n = scales·z_n, coordinate by coordinate,    or    ξ_n = A z_n

    By default z_n is N(0, I), so ξ_n has the covariance diag(scales²), or AAᵀ. A ray method takes only the direction
    ξ_n/‖ξ_n‖, so there only the ratios matter. To give the covariance itself, use `Anisotropic.from_covariance`.

    Args:
        scales: One for each coordinate of the flat iterate. A coordinate whose scale is 0 never moves.
        base: The exploration that gives z_n. With `Persistent`, the directions both persist and favour some axes.
        matrix: The square matrix A, in place of `scales`.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> directions = js.Anisotropic([1.0, 10.0], base=js.Rademacher())
        >>> abs(directions.draw((), jax.random.key(0), 1, jnp.zeros(2))[0]).tolist()
        [1.0, 10.0]
    """

    scales: Number | None = None
    base: Exploration = dataclasses.field(default_factory=Gaussian)
    matrix: Number | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    def from_covariance(cls, covariance: ArrayLike, base: Exploration | None = None) -> "Anisotropic":
        """The exploration whose A is the symmetric square root of a covariance Σ.

        Args:
            covariance: Σ, symmetric and positive semi-definite. If it is singular, the draws keep to its range.
            base: The exploration that gives z_n. By default N(0, I), so that ξ_n is N(0, Σ).

        Returns:
            An `Anisotropic` with `matrix` = √Σ.

        Example:
            >>> import jaxsim as js
            >>> js.Anisotropic.from_covariance([[5.0, 4.0], [4.0, 5.0]]).matrix.round(6).tolist()
            [[2.0, 1.0], [1.0, 2.0]]
        """
        return cls(base=Gaussian() if base is None else base, matrix=_symmetric_root(np.asarray(covariance, float)))

    def init(self, key: Array, x: Array) -> PyTree:
        return self.base.init(key, x)

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        stretch = jnp.asarray(self.scales if self.matrix is None else self.matrix, x.dtype)
        if len(stretch) != x.size:
            raise ValueError(f"Anisotropic: it is for {len(stretch)} coordinates, but theta0 has {x.size}.")
        z, memory = self.base.draw(memory, key, n, x)
        stretched = stretch * z if self.matrix is None else stretch @ z
        return stretched, memory

    def check(self) -> None:
        if not isinstance(self.base, Exploration):
            raise TypeError(f"Anisotropic: base must be an exploration, such as js.Gaussian(), not {self.base!r}.")
        if (self.scales is None) == (self.matrix is None):
            raise ValueError("Anisotropic: give either scales or matrix.")
        if self.matrix is None:
            wanted = "a vector (for a covariance, use Anisotropic.from_covariance)"
            self.require("scales", lambda v: v.ndim == 1, wanted)
            self.require("scales", lambda v: v.any() and np.isfinite(v) & (v >= 0), "finite, at least 0 and not all 0")
        else:
            self.require("matrix", _is_usable_matrix, "square, finite and not all 0")


def as_direction(exploration: Exploration, draw: Array) -> Array:
    """An exploration's draw as a unit vector. A draw of zeros has no direction, and stays as it is."""
    if type(exploration) in (Sphere, Persistent):
        return draw
    largest = jnp.max(jnp.abs(draw))  # Dividing by it first keeps the squares from overflowing or vanishing.
    return unit(draw / jnp.where(largest == 0, 1, largest))


def is_uniform_on_sphere(exploration: Exploration) -> bool:
    """Whether each of its directions, taken alone, is known to be uniform on the sphere."""
    if type(exploration) is ZigZag:
        return is_uniform_on_sphere(exploration.base)
    return type(exploration) in (Sphere, Gaussian, Persistent)


def has_isotropic_covariance(exploration: Exploration) -> bool:
    """Whether its directions are known to have E uuᵀ = I/d, not counting any draws of zeros."""
    if type(exploration) is ZigZag:
        return has_isotropic_covariance(exploration.base)
    return is_uniform_on_sphere(exploration) or type(exploration) in (Rademacher, Uniform)


def unit(v: Array) -> Array:
    """v/‖v‖, or 0 if v is."""
    norm = jnp.sqrt(v @ v)
    return v * jnp.where(norm == 0, 0, 1 / norm)


def _orthogonal_unit(v: Array, axis: Array) -> Array:
    """The direction of v's part that is orthogonal to a unit vector."""
    across = v - (v @ axis) * axis
    # If v lay close to the axis, what is left is mostly rounding error. A second pass takes that out.
    return unit(across - (across @ axis) * axis)


def _is_usable_matrix(matrix: np.ndarray) -> bool:
    return is_square_matrix(matrix) and bool(matrix.any())


def _symmetric_root(covariance: np.ndarray) -> np.ndarray:
    if not _is_usable_matrix(covariance):
        raise ValueError(f"Anisotropic: covariance must be square, finite and not all 0, not {describe(covariance)}.")
    rounding = _COVARIANCE_ROUNDING * np.abs(covariance).max()
    if np.abs(covariance - covariance.T).max() > rounding:
        raise ValueError(f"Anisotropic: covariance must be symmetric, but it is {describe(covariance)}.")
    variances, axes = np.linalg.eigh(covariance)
    if variances[0] < -rounding * len(covariance):
        raise ValueError(f"Anisotropic: covariance has the negative eigenvalue {variances[0]:.3g}.")
    return (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
