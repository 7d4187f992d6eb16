"""The law of `Cycle` and `Sinusoid`: means over time take the place of expectations."""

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
from jaxsim.theory.rules import Periodic, Points, Rule
from jaxsim.theory.sequences import Tailed

Transfer = Callable[[Any], Any]
"""From frequencies, in cycles a step, to a complex factor for each."""
_ROUNDING = 1e-14
"""A frequency this near to a fraction is that fraction."""
_SHORTEST_WINDOW, _LONGEST_WINDOW = 2**8, 2**15
_FEWEST_NODES, _MOST_NUMBERS = 8, 2**22


class PeriodicLaw(Law):
    """A mean is over one period. Where that is too long, it is over a smooth window, which converges very fast."""

    def rules(self, samples: int, *, quick: bool = False) -> tuple[list[Rule], bool]:
        window = int(np.clip(samples, _SHORTEST_WINDOW, _LONGEST_WINDOW))
        period = self._period(longest=window)
        nodes = int(np.clip(_MOST_NUMBERS // ((period or window) * self.d), _FEWEST_NODES, self.most_nodes))
        if period is None:
            return [self._rule(_smooth_window(window // share), nodes // share) for share in (1, 2)], True
        fine = self._rule(np.full(period, 1 / period), nodes)
        return [fine, self._rule(np.full(period, 1 / period), nodes // 2) if self.with_normal else fine], True

    def drift(self, rule: Rule) -> Any:
        return rule.mean(rule.points.eta) if isinstance(self.exploration, Cycle) else super().drift(rule)

    def added_noise(self, rule: Rule, autocovariance: Tailed) -> np.ndarray:
        """Each of η's frequencies takes in the noise's power at that frequency."""
        assert isinstance(rule, Periodic)
        weighted = rule.filtered(lambda omega: self._centring(omega) * np.sqrt(autocovariance.spectrum(omega)))
        return rule.outer(weighted, weighted)

    def _centring(self, frequencies: Any) -> Any:
        """Σ_j h_j·exp(2πi·ω·j), which makes η of ξ."""
        if self.rate is None:
            return np.ones(np.shape(frequencies))
        turn = self.xp.exp(2j * np.pi * frequencies)
        return (1 - turn) / self.xp.where(frequencies == 0, 1, 1 - (1 - self.rate) * turn)

    def _period(self, longest: int) -> int | None:
        if isinstance(self.exploration, Cycle):
            return len(self.exploration.rows)
        if self.exploration.frequencies is None:
            return STEPS_PER_COORDINATE * self.d
        if isinstance(self.exploration.frequencies, jax.core.Tracer):
            return None
        period = 1
        for frequency in np.ravel(self.exploration.frequencies).tolist():
            fraction = Fraction(frequency).limit_denominator(longest)
            period = math.lcm(period, fraction.denominator)
            if period > longest or abs(fraction - frequency) > _ROUNDING * max(frequency, 1):
                return None
        return period

    def _rule(self, step_weights: np.ndarray, nodes: int) -> Periodic:
        z, node_weights = self.normal_nodes(nodes)
        filtered = functools.partial(self._directions, len(step_weights), len(z))
        xi = filtered(None)
        points = Points(xi, np.tile(z[:, 0], len(step_weights)), xi if self.rate is None else filtered(self._centring))
        return Periodic(points, np.outer(step_weights, node_weights).ravel(), node_weights, filtered)

    def _directions(self, steps: int, repeats: int, transfer: Transfer | None) -> Any:
        """ξ at steps 1, 2, …, each so many times, with each frequency scaled by `transfer`."""
        xp = self.xp
        if isinstance(self.exploration, Cycle):
            rows = xp.asarray(self.exploration.rows, float)
            if transfer is not None:
                factors = transfer(np.fft.rfftfreq(steps))
                rows = xp.fft.irfft(factors[:, None] * xp.fft.rfft(rows, axis=0), steps, axis=0)
        else:
            frequencies, phases = self.exploration.waves(self.d)
            angles = 2 * np.pi * (np.arange(1, steps + 1)[:, None] * frequencies[None] % 1) + phases[None]
            factors = np.ones(1) if transfer is None else transfer(frequencies)
            rows = AMPLITUDE * abs(factors)[None] * xp.cos(angles + xp.angle(factors)[None])
        return rows if repeats == 1 else xp.repeat(rows, repeats, axis=0)


def _smooth_window(steps: int) -> np.ndarray:
    """Weights whose every derivative vanishes at both ends, so that an unfinished cycle there leaves no error."""
    time = (np.arange(steps) + 0.5) / steps
    weights = np.exp(-1 / (time * (1 - time)))
    return weights / weights.sum()
