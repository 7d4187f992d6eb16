"""Explorations: the sequences ξ_1, ξ_2, … of directions along which a method probes."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.parts import streams
from jaxsim.parts.base import Number, Part, PyTree, describe, static
from jaxsim.parts.values import is_finite_matrix

_HIGHEST_ORDER = 32


class Exploration(Part):
    """The base of explorations: sequences of directions ξ_n, each with the shape and dtype of the flat iterate.

    A subclass writes `draw`, and `init` if a draw depends on earlier ones. For independent draws, subclass
    `Independent` instead.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class Alternating(js.Exploration):
        ...     def init(self, key, x):
        ...         return jnp.ones_like(x)
        ...     def draw(self, memory, key, n, x):
        ...         return memory, -memory
        >>> result = js.simulate(js.SPSA2(0.25, 0.1, Alternating()), jnp.square, 8.0, runs=1, steps=3)
        >>> round(result["theta"].item(), 6)
        1.0
    """

    def init(self, key: Array, x: Array) -> PyTree:
        """Begin the sequence.

        Args:
            key: A random key.
            x: The flat start.

        Returns:
            What the sequence must remember between steps. By default, nothing.
        """
        return ()

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        """Take the next direction.

        Args:
            memory: What `init` or the last draw returned.
            key: The step's random key.
            n: The number of the step, from 1.
            x: The flat iterate.

        Returns:
            ξ_n, and the next memory, which must keep its structure and shapes.
        """
        raise NotImplementedError


class Independent(Exploration):
    """The base of explorations whose draws are independent, with one law that is symmetric about zero.

    A subclass writes `sample`.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class Laplace(js.Independent):
        ...     def sample(self, key, x):
        ...         return jax.random.laplace(key, x.shape, x.dtype)
        >>> js.SPSA1(0.01, 0.1, js.ZigZag(Laplace())).exploration
        ZigZag(base=Laplace(), order=1, scale=None)
    """

    def sample(self, key: Array, x: Array) -> Array:
        """Draw one direction.

        Args:
            key: A random key.
            x: The flat iterate.

        Returns:
            A vector with the shape and dtype of x.
        """
        raise NotImplementedError

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        return self.sample(key, x), memory


class Rademacher(Independent):
    """Each coordinate is +1 or −1 with equal probability, so the covariance is I.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> abs(js.Rademacher().sample(jax.random.key(0), jnp.zeros(3))).tolist()
        [1.0, 1.0, 1.0]
    """

    def sample(self, key: Array, x: Array) -> Array:
        return streams.signs(key, x.shape, x.dtype)


class Uniform(Independent):
    """Each coordinate is uniform on [−1, 1], so the covariance is I/3.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> xi = js.Uniform().sample(jax.random.key(0), jnp.zeros(100_000))
        >>> round(float(xi.var()), 2)
        0.33
    """

    def sample(self, key: Array, x: Array) -> Array:
        return streams.uniform(key, x.shape, x.dtype)


class Gaussian(Independent):
    """Each coordinate is standard normal, so the covariance is I.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> xi = js.Gaussian().sample(jax.random.key(0), jnp.zeros(100_000))
        >>> round(float(xi.var()), 1)
        1.0
    """

    def sample(self, key: Array, x: Array) -> Array:
        return streams.normal(key, x.shape, x.dtype)


class Sphere(Independent):
    """Uniform on the unit sphere, so in d dimensions the covariance is I/d.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> xi = js.Sphere().sample(jax.random.key(0), jnp.zeros(5))
        >>> round(float(xi @ xi), 4)
        1.0
    """

    def sample(self, key: Array, x: Array) -> Array:
        z = streams.normal(key, x.shape, x.dtype)
        norm = jnp.sqrt(jnp.maximum(z @ z, jnp.finfo(x.dtype).tiny))
        return z * (1 / norm)


class ZigZag(Exploration):
    """Differences of independent draws W_n, so that each probe partly undoes the last. At order 1,

        ξ_n = scale·(W_n − W_{n−1})

    The partial sums of ξ stay bounded. That takes the term in Γ(θ*)/ε out of 1SPSA's asymptotic variance, where Γ(θ*)
    is the objective's value at the point of convergence and ε is the gain.

    Args:
        base: The independent exploration that gives W_n.
        order: k, the number of times that the draws are differenced, at most 32.
        scale: By default 1/√C(2k, k), with C the binomial coefficient, which keeps the covariance of W.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        >>> import jaxsim as js
        >>> js.ZigZag(js.Uniform(), order=2, scale=1.0).weights()
        [1.0, -2.0, 1.0]
    """

    base: Independent
    order: int = static(default=1)
    scale: Number | None = None

    def weights(self) -> list[Number]:
        """Write ξ_n as a weighted sum of draws.

        Returns:
            The weights of W_n, W_{n−1}, …, W_{n−k}.
        """
        k = self.order
        scale = math.comb(2 * k, k) ** -0.5 if self.scale is None else self.scale
        return [scale * (-1) ** lag * math.comb(k, lag) for lag in range(k + 1)]

    def init(self, key: Array, x: Array) -> PyTree:
        """The memory is the last k draws, newest first. Those before step 1 are draws too."""
        return tuple(self.base.sample(jax.random.fold_in(key, lag), x) for lag in range(self.order))

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        draws = (self.base.sample(key, x), *memory)
        newest, *older = [weight * draw for weight, draw in zip(self.weights(), draws, strict=True)]
        return sum(older, start=newest), draws[:-1]

    def check(self) -> None:
        if not isinstance(self.base, Independent):
            raise TypeError(f"ZigZag: base must be i.i.d., such as js.Uniform(), but it is {describe(self.base)}.")
        self.require_count("order")
        self.require("order", lambda v: v <= _HIGHEST_ORDER, f"at most {_HIGHEST_ORDER}")
        if self.scale is not None:
            self.require_positive("scale")


class Cycle(Exploration):
    """The rows of a matrix in turn: step 1 takes the first, and after the last they begin again.

    Args:
        rows: A matrix with one direction a row. For 1SPSA to converge, the rows must sum to zero.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> cycle = js.Cycle([[1.0], [-1.0]])
        >>> [cycle.draw((), None, n, jnp.zeros(1))[0].item() for n in (1, 2, 3)]
        [1.0, -1.0, 1.0]
    """

    rows: Number

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        rows = jnp.asarray(self.rows, x.dtype)
        if rows.shape[1] != x.size:
            raise ValueError(f"Cycle: its rows have {rows.shape[1]} entries, but theta0 has {x.size}.")
        place = (n - 1) % len(rows)
        return jax.lax.dynamic_index_in_dim(rows, place, keepdims=False), memory

    def check(self) -> None:
        self.require("rows", is_finite_matrix, "a finite matrix, a direction a row")
