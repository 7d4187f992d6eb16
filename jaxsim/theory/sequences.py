"""Sequences with a geometric tail, such as a baseline's weights and the autocovariance of AR(1) noise."""

from typing import NamedTuple

import numpy as np


class Tailed(NamedTuple):
    """t_0, t_1, …: the `head`, and then each term `ratio` times the last. Sums over all its terms are exact."""

    head: np.ndarray
    ratio: float

    def first(self, count: int) -> np.ndarray:
        """So many terms, which must be at least the head's."""
        powers = np.arange(1, count - len(self.head) + 1)
        return np.concatenate([self.head, self.head[-1] * self.ratio**powers])

    def without_first(self, count: int) -> "Tailed":
        return Tailed(self.first(len(self.head) + count)[count:], self.ratio)

    def dot(self, other: "Tailed") -> float:
        """Σ_j t_j·u_j."""
        count = max(len(self.head), len(other.head))
        products = self.first(count) * other.first(count)
        geometric_sum = products[-1] / (1 - self.ratio * other.ratio)
        return products[:-1].sum() + geometric_sum

    def autocorrelation(self) -> "Tailed":
        """Σ_j t_j·t_{j+lag}, by lag."""
        head = [self.dot(self.without_first(lag)) for lag in range(len(self.head))]
        return Tailed(np.array(head), self.ratio)

    def two_sided_dot(self, other: "Tailed") -> float:
        """The sum of the products over all lags, negative ones too, of two autocovariances."""
        return 2 * self.dot(other) - self.head[0] * other.head[0]

    def spectrum(self, frequencies: np.ndarray) -> np.ndarray:
        """The power spectrum of an autocovariance, at frequencies in cycles a step."""
        phasor = np.exp(2j * np.pi * frequencies)
        *early, last = (term * phasor**lag for lag, term in enumerate(self.head))
        one_sided = sum(early) + last / (1 - self.ratio * phasor)
        return np.maximum(2 * one_sided.real - self.head[0], 0)
