"""Quadratic objectives."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree
from jaxsim.parts.layout import ravel
from jaxsim.parts.values import is_square_matrix


class Quadratic(Part):
    """A quadratic objective with the Hessian H. If H is positive definite, its minimum is 0, at θ = 0.

        L(θ) = θᵀHθ/2

    Directions uniform on the sphere do not see a rotation, so for ray methods the spectrum is all that matters.

    Args:
        spectrum: The eigenvalues λ_1, …, λ_d of a diagonal H. An evaluation then takes time in proportion to d.
        matrix: A dense H, in place of `spectrum`.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> float(js.Quadratic([1.0, 10.0])(jnp.array([2.0, 1.0])))
        7.0
    """

    spectrum: Number = None
    matrix: Number = None

    @classmethod
    def isotropic(cls, d: int) -> "Quadratic":
        """The same curvature in every direction.

        Args:
            d: The number of coordinates.

        Returns:
            The quadratic with H = I.
        """
        return cls(np.ones(d))

    @classmethod
    def low_rank(cls, d: int, rank: int) -> "Quadratic":
        """Curved along a few axes, and flat along the rest.

        Args:
            d: The number of coordinates.
            rank: The number of curved axes, from 1 to d.

        Returns:
            The quadratic whose spectrum is `rank` ones, and then zeros.
        """
        if not 1 <= rank <= d:
            raise ValueError(f"Quadratic.low_rank: rank must be from 1 to d ({d}), but it is {rank}.")
        return cls((np.arange(d) < rank).astype(float))

    @classmethod
    def power_law(cls, d: int, exponent: float) -> "Quadratic":
        """Curvatures that fall as a power of their place.

        Args:
            d: The number of coordinates.
            exponent: How fast they fall.

        Returns:
            The quadratic with λ_i = i^−exponent.
        """
        return cls(np.arange(1.0, d + 1) ** -exponent)

    @classmethod
    def conditioned(cls, d: int, condition: float) -> "Quadratic":
        """Curvatures with a given condition number.

        Args:
            d: The number of coordinates.
            condition: The largest curvature over the smallest, at least 1.

        Returns:
            The quadratic whose spectrum goes from 1 down to 1/condition, evenly in log λ.
        """
        if not condition >= 1:
            raise ValueError(f"Quadratic.conditioned: condition must be at least 1, but it is {condition}.")
        return cls(np.geomspace(1, 1 / condition, d))

    def __call__(self, theta: PyTree) -> Array:
        x = ravel(theta)
        d = len(self.spectrum if self.matrix is None else self.matrix)
        if d != x.size:
            raise ValueError(f"Quadratic: H has dimension {d}, but theta has {x.size}.")
        if self.matrix is None:
            return jnp.sum(self.spectrum * x**2) / 2
        return x @ (self.matrix @ x) / 2

    def hessian_trace(self, theta: PyTree) -> Array:
        """Give `AlphaRay` the trace of H, which would otherwise cost it d Hessian-vector products.

        Args:
            theta: The point. A quadratic has the same H at all.

        Returns:
            tr H.
        """
        return jnp.sum(self.spectrum) if self.matrix is None else jnp.trace(self.matrix)

    def check(self) -> None:
        if (self.spectrum is None) == (self.matrix is None):
            raise ValueError("Quadratic: give either spectrum or matrix.")
        if self.matrix is None:
            self.require("spectrum", lambda v: v.ndim == 1 and np.isfinite(v), "a finite vector (or use matrix=)")
        else:
            self.require("matrix", is_square_matrix, "finite and square")
