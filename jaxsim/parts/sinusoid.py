"""Probing by sinusoids, as in extremum seeking and quasi-stochastic approximation."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.exploration import Exploration

AMPLITUDE = math.sqrt(2)
"""It gives each coordinate the variance 1."""
STEPS_PER_COORDINATE = 8
"""The default frequencies repeat after this many steps for each coordinate."""
_WRAP = 2.0**32
"""Unsigned 32-bit integers wrap at this."""


class Sinusoid(Exploration):
    """Probing without randomness, in which each coordinate i oscillates at a frequency of its own.

        ξ_n,i = √2·cos(2π·ω_i·n + φ_i)

    The default frequencies are ω_i = 1/2 − (2i − 1)/(8d), for i = 1 to d. At any d they have no resonance up to
    order 3, nor of any odd order: no such sum of the ±ω_i is a whole number, unless its terms cancel in pairs. So
    over their period of 8d steps ξ has mean 0, covariance I and no odd moments, as symmetric draws have. They are
    all above 1/4, which keeps the partial sums of ξ small and the probes away from slow noise.

    Args:
        frequencies: ω, in cycles a step, one for each flat coordinate. They are used as given, resonant or not.
        phases: φ, in radians: one number, or one for each coordinate. The default, π·(i²/d + 1/8), keeps the
            coordinates from peaking together.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> xi, _ = js.Sinusoid([0.5, 0.25], phases=0.0).draw((), None, 2, jnp.zeros(2))
        >>> [round(float(entry), 4) for entry in xi]
        [1.4142, -1.4142]
    """

    frequencies: Number = None
    phases: Number = None

    def waves(self, d: int) -> tuple[Number, Number]:
        """Fill in the defaults.

        Args:
            d: The number of flat coordinates.

        Returns:
            The d frequencies, and the d phases.

        Raises:
            ValueError: If those that were given are for another number of coordinates.
        """
        frequencies = _default_frequencies(d) if self.frequencies is None else self.frequencies
        phases = _default_phases(d) if self.phases is None else self.phases
        if np.size(frequencies) != d:
            raise ValueError(f"Sinusoid: it has {np.size(frequencies)} frequencies, but theta0 has {d} coordinates.")
        if np.size(phases) not in (1, d):
            raise ValueError(f"Sinusoid: phases must be one number or {d}, not {np.size(phases)}.")
        ones = np.ones(d, np.int8)  # Multiplying by these keeps the dtype, and keeps NumPy's arrays out of JAX.
        return frequencies * ones, phases * ones

    def draw(self, memory: PyTree, key: Array, n: Array, x: Array) -> tuple[Array, PyTree]:
        frequencies, phases = self.waves(x.size)
        angles = 2 * np.pi * _turns(frequencies, jnp.asarray(n), x.dtype) + jnp.asarray(phases, x.dtype)
        return AMPLITUDE * jnp.cos(angles), memory

    def check(self) -> None:
        def are_waves(v: np.ndarray) -> Any:
            return v.ndim <= 1 and np.all(np.isfinite(v) & (v > 0)) and np.all(v % 1 > 0)

        if self.frequencies is not None:
            self.require("frequencies", are_waves, "cycles a step, each positive and not a whole number")
        if self.phases is not None:
            self.require("phases", lambda v: v.ndim <= 1 and np.isfinite(v), "finite numbers")


def _default_frequencies(d: int) -> np.ndarray:
    i = np.arange(1.0, d + 1)
    return 1 / 2 - (2 * i - 1) / (STEPS_PER_COORDINATE * d)


def _default_phases(d: int) -> np.ndarray:
    i = np.arange(1.0, d + 1)
    return np.pi * ((i**2 / d + 1 / 8) % 2)


def _turns(frequencies: Number, n: Array, dtype: Any) -> Array:
    """ω·n less whole turns. ω's first 32 bits are multiplied as an integer, which wraps, so a large n loses nothing."""
    scaled = frequencies % 1 * _WRAP
    leading_bits = scaled - scaled % 1
    wrapped = jnp.asarray(leading_bits.astype(np.uint32)) * n.astype(np.uint32)
    coarse = wrapped.astype(dtype)
    fine = jnp.asarray(scaled - leading_bits, dtype) * n.astype(dtype)
    return (coarse + fine) / _WRAP
