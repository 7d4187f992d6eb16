"""Quadratic objectives."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree
from jaxsim.parts.layout import ravel


class Quadratic(Part):
    """θᵀHθ/2, with H given by its `spectrum` (diagonal, O(d) a step) or as a dense `matrix`.

    Directions uniform on the sphere do not see a rotation, so for ray methods the spectrum is all that matters.

    >>> float(js.Quadratic.low_rank(4, rank=2)(jnp.ones(4)))
    1.0
    """

    spectrum: Number = None
    matrix: Number = None

    @classmethod
    def isotropic(cls, d: int) -> "Quadratic":
        return cls(np.ones(d))

    @classmethod
    def low_rank(cls, d: int, rank: int) -> "Quadratic":
        """`rank` ones, then zeros."""
        if not 1 <= rank <= d:
            raise ValueError(f"Quadratic.low_rank: rank must be from 1 to d ({d}), but it is {rank}.")
        return cls((np.arange(d) < rank).astype(float))

    @classmethod
    def power_law(cls, d: int, exponent: float) -> "Quadratic":
        """λ_i = i^−exponent."""
        return cls(np.arange(1.0, d + 1) ** -exponent)

    @classmethod
    def conditioned(cls, d: int, condition: float) -> "Quadratic":
        """From 1 down to 1/condition, evenly in log λ."""
        if not condition >= 1:
            raise ValueError(f"Quadratic.conditioned: condition must be at least 1, but it is {condition}.")
        return cls(np.geomspace(1, 1 / condition, d))

    def __call__(self, theta: PyTree) -> Array:
        x = ravel(theta)
        if len(h := self.spectrum if self.matrix is None else self.matrix) != x.size:
            raise ValueError(f"Quadratic: H has dimension {len(h)}, but theta has {x.size}.")
        return (jnp.sum(h * x**2) if self.matrix is None else x @ (h @ x)) / 2

    def hessian_trace(self, theta: PyTree) -> Array:
        return jnp.sum(self.spectrum) if self.matrix is None else jnp.trace(self.matrix)

    def check(self) -> None:
        if (self.spectrum is None) == (self.matrix is None):
            raise ValueError("Quadratic: give either spectrum or matrix.")
        if self.matrix is None:
            self.require("spectrum", lambda v: v.ndim == 1 and np.isfinite(v), "a finite vector (or use matrix=)")
        else:
            self.require("matrix", lambda v: v.ndim == 2 and len(v) == len(v.T) and np.isfinite(v), "finite and square")
