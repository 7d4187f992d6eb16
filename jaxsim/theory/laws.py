"""The law of an exploration: what the theory needs to know of it, whether it is random or periodic.

A random direction is ξ_n = Σ_l w_l·W_{n−l}, over k + 1 independent draws W. For i.i.d. exploration k is 0, and for
zig-zag it is the order.

Centring replaces the measurement y_n by Σ_j h_j·y_{n−j}. So in the sum of all the updates, y_n is multiplied by
Σ_{j ≥ −k} g_j·W_{n+j}, with g_j = Σ_l w_l·h_{j+l}. The terms with j ≤ 0 make η_n, which sets the mean field. Later
draws add only variance. Without centring, η is ξ.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxsim.parts.base import Number
from jaxsim.parts.exploration import Independent
from jaxsim.theory.rules import Integrator, Nodes, Rule, gauss
from jaxsim.theory.sequences import Tailed

_MOST_NODES, _MOST_TRACED_NODES = 96, 16
"""Of a quadrature, for each coordinate."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Law:
    """The law of an exploration in d dimensions, and of the baseline that follows its measurements."""

    exploration: Any
    d: int
    has_noisy_gain: bool
    """Whether the gain reads a noisy measurement. Each step then also draws a standard normal, z."""
    baseline_rate: Number | None
    """None without centring."""
    is_traced: bool
    """Whether the numbers here may be tracers. Only means are then asked for."""

    @property
    def xp(self) -> Any:
        """The array library to compute with."""
        return jnp if self.is_traced else np

    @property
    def most_nodes(self) -> int:
        return _MOST_TRACED_NODES if self.is_traced else _MOST_NODES

    @property
    def is_centred(self) -> bool:
        return self.baseline_rate is not None

    @property
    def telescopes(self) -> bool:
        """Whether the partial sums of ξ − Eξ stay bounded."""
        return not isinstance(self.exploration, Independent)

    @property
    def sampling(self) -> str:
        """The name of what takes the place of quadrature."""
        raise NotImplementedError

    def integrator(self, samples: int, *, quick: bool = False) -> Integrator:
        """Rules of about so many points. A quadrature may have more, unless it is to be `quick`."""
        raise NotImplementedError

    def quick_rule(self, samples: int) -> Rule:
        """One small rule, for work that needs no error."""
        return self.integrator(samples, quick=True).rules[0]

    def covariance(self, rule: Rule) -> np.ndarray:
        """E ξξᵀ."""
        return rule.outer(rule.xi, rule.xi)

    def mean_direction(self, rule: Rule) -> Any:
        """E η, which is zero unless the rows of a cycle have another sum."""
        return np.zeros(self.d, np.float32)  # This type widens no other.

    def linear_response(self, rule: Rule) -> Number | None:
        """c, if E ηξᵀ is known to be c·I and the rule would only estimate that."""
        return None

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        """What noise in y/ε adds to Σ, if it is independent of the draws."""
        raise NotImplementedError

    def own_noise(self, rule: Rule, variances: np.ndarray) -> np.ndarray:
        """What noise in y/ε adds to Σ, if it is uncorrelated in time and has these variances at the rule's points."""
        return rule.outer(rule.eta, rule.eta * variances[:, None])

    def z_nodes(self, count: int) -> Nodes:
        """If the gain does not read z, one node will do."""
        return gauss(special.roots_hermitenorm, count if self.has_noisy_gain else 1)
