"""Black-box test problems. Each shape has its minimum, 0, at z = 0, and works on NumPy or JAX arrays."""

import itertools
from typing import NamedTuple

import numpy as np


def ramp(z, top):
    return np.geomspace(1, top, len(z))


TUNING = {
    "sphere": lambda xp, z, q: xp.sum(z**2),
    "ellipsoid": lambda xp, z, q: xp.sum(ramp(z, 1e4) * z**2),
    "rotated ellipsoid": lambda xp, z, q: xp.sum(ramp(z, 1e3) * (q @ z) ** 2),
    "rosenbrock": lambda xp, z, q: xp.sum(100 * (z[1:] + 1 - (z[:-1] + 1) ** 2) ** 2 + z[:-1] ** 2),
    "log cosh": lambda xp, z, q: xp.sum(xp.logaddexp(3 * q @ z, -3 * q @ z) - np.log(2)),
    "quartic": lambda xp, z, q: xp.sum((q @ z) ** 4 + 0.1 * (q @ z) ** 3 + 0.01 * (q @ z) ** 2),
    "far": lambda xp, z, q: xp.sum(ramp(z, 10) * (q @ z) ** 2),
    "cosines": lambda xp, z, q: xp.sum(1 - xp.cos(z) * xp.cos(z - xp.roll(z, 1)) ** 2),
    "absolute": lambda xp, z, q: xp.sum(xp.abs(q @ z)),
    "exponential": lambda xp, z, q: xp.sum(xp.exp(xp.minimum(q @ z, 300)) - q @ z - 1),
}
"""The default method's constants were chosen on these."""
HELD_OUT = {
    "cigar": lambda xp, z, q: (q[0] @ z) ** 2 + 300 * xp.sum((q[1:] @ z) ** 2),
    "running sums": lambda xp, z, q: xp.sum(xp.cumsum(z) ** 2),
    "cone": lambda xp, z, q: xp.sqrt(xp.sum(ramp(z, 30) * (q @ z) ** 2)),
    "powers": lambda xp, z, q: xp.sum(xp.abs(q @ z) ** np.linspace(2, 6, len(z))),
    "well": lambda xp, z, q: 1 - xp.exp(-xp.mean(ramp(z, 3) * (q @ z) ** 2) / 3),
    "wavy": lambda xp, z, q: xp.sum(z**2 + 0.3 * xp.sin(2.5 * z) ** 2),
}
"""These played no part in that choice."""
SHAPES = TUNING | HELD_OUT
DIMENSIONS = (2, 10, 30, 100)
NOISES = (0.0, 1e-3, 3e-2)
"""The noise's standard deviation, as a share of the gap at the start."""
FLOOR = 1e-10
"""A smaller share of the gap counts as this, so that solved problems do not swamp a geometric mean."""


class Problem(NamedTuple):
    shape: str
    d: int
    noise: float
    scale: float
    offset: float
    optimum: np.ndarray
    rotation: np.ndarray

    @property
    def budget(self):
        return max(1_000, 100 * self.d)

    def gap(self, x):
        return float(SHAPES[self.shape](np, np.asarray(x) - self.optimum, self.rotation))

    def black_box(self, seed):
        """The objective. Every method starts at zero."""
        rng, first = np.random.default_rng(seed), self.gap(np.zeros(self.d))
        return lambda x: self.scale * (self.gap(x) / first + self.offset + self.noise * rng.standard_normal())

    def gap_left(self, x):
        """As a share of the first gap. A run that ends worse than it began counts as no progress."""
        share = self.gap(x) / self.gap(np.zeros(self.d))
        return max(share, FLOOR) if share < 1 else 1.0


def problems(shapes):
    for shape, d, noise in itertools.product(shapes, DIMENSIONS, NOISES):
        rng = np.random.default_rng([list(SHAPES).index(shape), d, NOISES.index(noise)])
        optimum = rng.uniform(0.5, 1.5, d) * {"far": 100, "cosines": 0.5}.get(shape, 1)
        if shape not in ("rosenbrock", "cosines"):
            optimum *= rng.choice([-1, 1], d)
        scale, offset = rng.choice([1e-3, 1, 1e3]), rng.choice([0, 100])
        yield Problem(shape, d, noise, scale, offset, optimum, np.linalg.qr(rng.normal(size=(d, d)))[0])
