"""Exploration sequences ξ_n."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts import streams
from jaxsim.parts.base import Number, Part, PyTree, describe, static


class Exploration(Part):
    """A sequence of directions with the shape and dtype of the flat iterate x."""

    def init(self, key: Array, x: Array) -> PyTree:
        """What the sequence must remember between steps."""
        return ()

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        """ξ_n and the next memory."""
        raise NotImplementedError


class Independent(Exploration):
    """I.i.d. exploration, symmetric about zero. A subclass writes `sample`."""

    def sample(self, key: Array, x: Array) -> Array:
        raise NotImplementedError

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        return self.sample(key, x), memory


class Rademacher(Independent):
    """Each coordinate is ±1."""

    def sample(self, key: Array, x: Array) -> Array:
        return streams.signs(key, x.shape, x.dtype)


class Uniform(Independent):
    """Each coordinate is uniform on [−1, 1], with variance 1/3."""

    def sample(self, key: Array, x: Array) -> Array:
        return streams.uniform(key, x.shape, x.dtype)


class Gaussian(Independent):
    """N(0, I)."""

    def sample(self, key: Array, x: Array) -> Array:
        return streams.normal(key, x.shape, x.dtype)


class Sphere(Independent):
    """Uniform on the unit sphere, with covariance I/d."""

    def sample(self, key: Array, x: Array) -> Array:
        z = streams.normal(key, x.shape, x.dtype)
        return z * (1 / jnp.sqrt(jnp.maximum(z @ z, jnp.finfo(x.dtype).tiny)))


class ZigZag(Exploration):
    """ξ_n = scale·(the `order`-th difference of i.i.d. draws W_n); order 1 is scale·(W_n − W_{n−1}).

    The default scale, 1/√C(2k, k), keeps W's covariance. The partial sums of ξ stay bounded, which takes the
    Γ(θ*)/ε term out of 1SPSA's asymptotic variance (Lauand and Meyn, arXiv 2509.04424).

    >>> js.ZigZag(js.Uniform(), order=2, scale=1.0).weights()
    [1.0, -2.0, 1.0]
    """

    base: Independent
    order: int = static(default=1)
    scale: Number | None = None

    def weights(self) -> list[Number]:
        """The weights of W_n, W_{n−1}, …"""
        k = self.order
        scale = math.comb(2 * k, k) ** -0.5 if self.scale is None else self.scale
        return [scale * (-1) ** lag * math.comb(k, lag) for lag in range(k + 1)]

    def init(self, key: Array, x: Array) -> PyTree:
        return tuple(self.base.sample(jax.random.fold_in(key, lag), x) for lag in range(self.order))

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        draws = (self.base.sample(key, x), *memory)
        terms = [weight * w for weight, w in zip(self.weights(), draws, strict=True)]
        return sum(terms[1:], terms[0]), draws[:-1]

    def check(self) -> None:
        if not isinstance(self.base, Independent):
            raise TypeError(f"ZigZag: base must be i.i.d., such as js.Uniform(), but it is {describe(self.base)}.")
        self.require_count("order")
        self.require("order", lambda v: v <= 32, "at most 32")
        if self.scale is not None:
            self.require_positive("scale")


class Cycle(Exploration):
    """Step n takes row (n − 1) mod the count. For 1SPSA to converge, the rows must sum to zero.

    >>> js.Cycle([[1.0], [-1.0]]).draw((), None, 4, jnp.zeros(1))[0].tolist()
    [-1.0]
    """

    rows: Number

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        rows = jnp.asarray(self.rows, x.dtype)
        if rows.shape[1] != x.size:
            raise ValueError(f"Cycle: its rows have {rows.shape[1]} entries, but theta0 has {x.size}.")
        return jax.lax.dynamic_index_in_dim(rows, (n - 1) % len(rows), keepdims=False), memory

    def check(self) -> None:
        self.require("rows", lambda v: v.ndim == 2 and v.size and np.isfinite(v), "a finite matrix, a direction a row")
