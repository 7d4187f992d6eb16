"""The law of `Cycle` and `Sinusoid`: means over time take the place of expectations.

laws.py defines the symbols.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jaxsim.parts.exploration import Cycle
from jaxsim.parts.sinusoid import AMPLITUDE, STEPS_PER_COORDINATE
from jaxsim.theory.laws import Law
from jaxsim.theory.rules import Integrator, Periodic, Points, Rule
from jaxsim.theory.sequences import Tailed

Transfer = Callable[[Any], Any]
"""A linear filter: from frequencies, in cycles a step, to a complex factor for each."""
_ROUNDING = 1e-14
"""A frequency this near to a fraction is that fraction."""
_SHORTEST_WINDOW, _LONGEST_WINDOW = 2**8, 2**15
_FEWEST_NODES = 8
_MOST_NUMBERS = 2**22
"""In a rule's directions. It bounds the nodes of z."""


class PeriodicLaw(Law):
    """A mean is over one period. Where that is too long, it is over a smooth window, which converges very fast."""

    def integrator(self, samples: int, *, quick: bool = False) -> Integrator:
        window = int(np.clip(samples, _SHORTEST_WINDOW, _LONGEST_WINDOW))
        period = self._period(longest=window)
        steps = period or window
        nodes = int(np.clip(_MOST_NUMBERS // (steps * self.d), _FEWEST_NODES, self.most_nodes))
        if period is None:
            fine = self._rule(_smooth_window(window), nodes)
            coarse = self._rule(_smooth_window(window // 2), nodes // 2)
        else:
            equal_weights = np.full(period, 1 / period)
            fine = self._rule(equal_weights, nodes)
            coarse = self._rule(equal_weights, nodes // 2) if self.has_noisy_gain else fine
        return Integrator([fine, coarse], is_quadrature=True)

    def mean_direction(self, rule: Rule) -> Any:
        if isinstance(self.exploration, Cycle):
            return rule.mean(rule.eta)
        return super().mean_direction(rule)

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        """Each of η's frequencies takes in the noise's power at that frequency."""
        assert isinstance(rule, Periodic)
        weighted = rule.filtered(lambda omega: self._centring(omega) * np.sqrt(autocovariance.spectrum(omega)))
        return rule.outer(weighted, weighted)

    def _centring(self, frequencies: Any) -> Any:
        """Σ_j h_j·exp(2πi·ω·j), the filter that makes η of ξ."""
        if self.baseline_rate is None:
            return np.ones(np.shape(frequencies))
        phasor = self.xp.exp(2j * np.pi * frequencies)
        denominator = 1 - (1 - self.baseline_rate) * phasor
        return (1 - phasor) / self.xp.where(frequencies == 0, 1, denominator)

    def _period(self, longest: int) -> int | None:
        """In steps. It is None if it is unknown, or if given frequencies do not repeat so soon."""
        if isinstance(self.exploration, Cycle):
            return len(self.exploration.rows)
        frequencies = self.exploration.frequencies
        if frequencies is None:
            return STEPS_PER_COORDINATE * self.d
        if isinstance(frequencies, jax.core.Tracer):
            return None
        period = 1
        for frequency in np.ravel(frequencies).tolist():
            fraction = Fraction(frequency).limit_denominator(longest)
            is_that_fraction = abs(fraction - frequency) <= _ROUNDING * max(frequency, 1)
            period = math.lcm(period, fraction.denominator)
            if period > longest or not is_that_fraction:
                return None
        return period

    def _rule(self, step_weights: np.ndarray, nodes: int) -> Periodic:
        steps, z = len(step_weights), self.z_nodes(nodes)
        filtered = functools.partial(self._directions, steps, len(z.weights))
        xi = filtered(None)
        eta = filtered(self._centring) if self.is_centred else xi
        return Periodic(
            points=Points(xi=xi, z=np.tile(z.points[:, 0], steps), eta=eta),
            weights=np.outer(step_weights, z.weights).ravel(),
            node_weights=z.weights,
            filtered=filtered,
        )

    def _directions(self, steps: int, repeats: int, transfer: Transfer | None) -> Any:
        """ξ at steps 1, 2, …, each so many times, with each frequency scaled by `transfer`."""
        if isinstance(self.exploration, Cycle):
            rows = self._cycle_rows(steps, transfer)
        else:
            rows = self._sinusoid_rows(steps, transfer)
        return rows if repeats == 1 else self.xp.repeat(rows, repeats, axis=0)

    def _cycle_rows(self, steps: int, transfer: Transfer | None) -> Any:
        rows = self.xp.asarray(self.exploration.rows, float)
        if transfer is None:
            return rows
        factors = transfer(np.fft.rfftfreq(steps))
        spectrum = self.xp.fft.rfft(rows, axis=0)
        return self.xp.fft.irfft(factors[:, None] * spectrum, steps, axis=0)

    def _sinusoid_rows(self, steps: int, transfer: Transfer | None) -> Any:
        frequencies, phases = self.exploration.waves(self.d)
        cycles = np.arange(1, steps + 1)[:, None] * frequencies[None]
        angles = 2 * np.pi * (cycles % 1) + phases[None]
        factors = np.ones(1) if transfer is None else transfer(frequencies)
        return AMPLITUDE * abs(factors)[None] * self.xp.cos(angles + self.xp.angle(factors)[None])


def _smooth_window(steps: int) -> np.ndarray:
    """Weights whose every derivative vanishes at both ends, so that an unfinished cycle there leaves no error."""
    time = (np.arange(steps) + 0.5) / steps
    weights = np.exp(-1 / (time * (1 - time)))
    return weights / weights.sum()
