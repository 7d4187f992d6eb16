"""Black-box test problems: what one is, COCO's BBOB functions, and smooth shapes under Gaussian noise."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    group: str
    family: str
    is_held_out: bool
    """Whether the family played no part in the design of the default method, or in the choice of its constants."""
    x0: np.ndarray
    budget: int
    measure: Callable
    """Of (xp, x, rng): the values at one point or at rows of points. `xp` is NumPy or `jax.numpy`."""
    gap: Callable
    """Of one point: the noise-free value above the minimum."""
    bounds: tuple | None = None
    sigma0: float = 1.0
    """The first step of the peers that need one."""
    floor: float = 1e-8
    """A smaller gap counts as this, so that solved problems do not swamp a geometric mean."""
    is_exact: bool = False
    variant: str = ""

    @property
    def name(self):
        return f"{self.group}/{self.family}/{self.variant}/{self.x0.size}/{self.budget}"

    def black_box(self, seed):
        rng = np.random.default_rng(seed)
        return lambda x: self.measure(np, np.asarray(x), rng)


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


def ramp(z, top):
    return np.geomspace(1, top, z.shape[-1])


# Each shape has its minimum, 0, at z = 0. `r` is z rotated.
TUNING = {
    "sphere": lambda xp, z, r: (z**2).sum(-1),
    "ellipsoid": lambda xp, z, r: (ramp(z, 1e4) * z**2).sum(-1),
    "rotated ellipsoid": lambda xp, z, r: (ramp(z, 1e3) * r**2).sum(-1),
    "rosenbrock": lambda xp, z, r: (100 * (z[..., 1:] + 1 - (z[..., :-1] + 1) ** 2) ** 2 + z[..., :-1] ** 2).sum(-1),
    "log cosh": lambda xp, z, r: (xp.logaddexp(3 * r, -3 * r) - np.log(2)).sum(-1),
    "quartic": lambda xp, z, r: (r**4 + 0.1 * r**3 + 0.01 * r**2).sum(-1),
    "far": lambda xp, z, r: (ramp(z, 10) * r**2).sum(-1),
    "cosines": lambda xp, z, r: (1 - xp.cos(z) * xp.cos(z - xp.roll(z, 1, -1)) ** 2).sum(-1),
    "absolute": lambda xp, z, r: xp.abs(r).sum(-1),
    "exponential": lambda xp, z, r: (xp.exp(xp.minimum(r, 300)) - r - 1).sum(-1),
}
HELD_OUT = {
    "cigar": lambda xp, z, r: r[..., 0] ** 2 + 300 * (r[..., 1:] ** 2).sum(-1),
    "running sums": lambda xp, z, r: (xp.cumsum(z, -1) ** 2).sum(-1),
    "cone": lambda xp, z, r: xp.sqrt((ramp(z, 30) * r**2).sum(-1)),
    "powers": lambda xp, z, r: (xp.abs(r) ** np.linspace(2, 6, z.shape[-1])).sum(-1),
    "well": lambda xp, z, r: 1 - xp.exp(-(ramp(z, 3) * r**2).mean(-1) / 3),
    "wavy": lambda xp, z, r: (z**2 + 0.3 * xp.sin(2.5 * z) ** 2).sum(-1),
}
SHAPES = TUNING | HELD_OUT
NOISES = (0.0, 1e-3, 3e-2)
"""The noise's standard deviation, as a share of the gap at the start."""


def smooth(shape, d, noise):
    """Its gap is a share of the first gap, and a run that ends worse than it began counts as no progress."""
    rng = np.random.default_rng([list(SHAPES).index(shape), d, NOISES.index(noise)])
    optimum = rng.uniform(0.5, 1.5, d) * {"far": 100, "cosines": 0.5}.get(shape, 1)
    if shape not in ("rosenbrock", "cosines"):
        optimum *= rng.choice([-1, 1], d)
    scale, offset, turn = rng.choice([1e-3, 1, 1e3]), rng.choice([0, 100]), rotation(rng, d)
    first = SHAPES[shape](np, -optimum, -optimum @ turn.T)

    def share(xp, x):
        return SHAPES[shape](xp, x - optimum, (x - optimum) @ turn.T) / first

    return Problem(
        group="smooth, noisy" if noise else "smooth, exact",
        family=shape,
        is_held_out=shape in HELD_OUT,
        x0=np.zeros(d),
        budget=max(1_000, 100 * d),
        measure=lambda xp, x, rng: scale * (share(xp, x) + offset + noise * rng.normal(size=x.shape[:-1])),
        gap=lambda x: np.fmin(share(np, x), 1),
        floor=1e-10,
        is_exact=not noise,
        variant=str(noise),
    )


def smooth_problems(dimensions=(2, 10, 30, 100)):
    return list(itertools.starmap(smooth, itertools.product(SHAPES, dimensions, NOISES)))


# Each rises from 0, at a squared distance of 0, and levels off at 1.
TUNING_LINKS = {
    "bell": lambda xp, q: 1 - xp.exp(-q),
    "logistic": lambda xp, q: xp.tanh(q / 2),
    "clipped": lambda xp, q: xp.minimum(q / 3, 1),
}
HELD_OUT_LINKS = {
    "resonance": lambda xp, q: q / (1 + q),
    "funnel": lambda xp, q: xp.tanh(q**0.5 / 1.5),
    "biweight": lambda xp, q: 1 - xp.maximum(1 - q / 4, 0) ** 3,
}
LINKS = TUNING_LINKS | HELD_OUT_LINKS


def plateau(link, d, games, size):
    """The share of so many games that are lost. The odds level off at about `size` from the optimum. No bounds."""
    rng = np.random.default_rng([list(LINKS).index(link), d, games])
    optimum = 1.2 * size * rotation(rng, d)[0]

    def height(xp, x):
        return LINKS[link](xp, (((x - optimum) / size) ** 2).sum(-1))

    def measure(xp, x, rng):
        return (rng.uniform(size=(*x.shape[:-1], games)) < 0.3 + 0.6 * height(xp, x)[..., None]).mean(-1)

    return Problem(
        group="plateaus",
        family=link,
        is_held_out=link in HELD_OUT_LINKS,
        x0=np.zeros(d),
        budget=1_000 * d,
        measure=measure,
        gap=lambda x: height(np, x),
        variant=f"{games}-{size}",
    )


def plateau_problems(dimensions=(2, 5, 10)):
    kinds = [(1, 1), (1, 4), (10, 0.4), (10, 1), (10, 10)]
    return [plateau(link, d, games, size) for link in LINKS for d in dimensions for games, size in kinds]


BBOB_TUNING = {1, 2, 3, 5, 6, 8, 10, 12, 13, 15, 17, 21, *range(101, 113), *range(116, 119), *range(122, 125)}
_CAUCHY_SHIFT = 1_000


@functools.cache
def _coco_suite(name, d, instance):
    import cocoex

    return cocoex.Suite(name, f"instances:{instance}", f"dimensions:{d}")


def _coco(number, d, instance):
    suite = _coco_suite("bbob" if number < 100 else "bbob-noisy", d, instance)
    return suite.get_problem(number % 100 - 1)


def _noise_free(number, d, instance):
    """COCO hides the noise-free value. But each noisy function has a twin with Cauchy noise, which mostly adds
    nothing but a constant. So the twin's median differs from the noise-free value by a constant."""
    if number < 100:
        return _coco(number, d, instance)
    twin = _coco(number + (100 - number) % 3, d, instance)
    return lambda x: np.median([twin(x) for _ in range(41)])


def bbob(number, d, instance):
    """COCO's own function, from its own start."""
    import cocoex

    function, noise_free = _coco(number, d, instance), _noise_free(number, d, instance)
    if number < 100:
        lowest = cocoex.BareProblem("bbob", number, d, instance).best_value()
    else:  # It shares its minimum with the function that it is made from. Noise stops within 1e-8 of that.
        origin = (1, 8, 1, 8, 7, 10, 14, 17, 19, 21)[(number - 101) // 3]
        lowest = cocoex.BareProblem("bbob", origin, d, instance).best_value()

    def gap(x):
        above = noise_free(x) - lowest
        shift = 0 if number < 100 else _CAUCHY_SHIFT * (0.01 if number <= 106 else 1)
        return above - shift - 1.01e-8 if shift and above > shift else above

    return Problem(
        group="BBOB f1–f24" if number < 100 else "BBOB f101–f130",
        family=f"f{number}",
        is_held_out=number not in BBOB_TUNING,
        x0=np.zeros(d),
        budget=200 * d,
        measure=lambda xp, x, rng: function(x) if x.ndim == 1 else np.array([function(row) for row in x]),
        gap=gap,
        sigma0=2.0,
        is_exact=number < 100,
        variant=str(instance),
    )


def bbob_problems(dimensions=(2, 3, 5, 10, 20, 40), instances=(1, 2, 3)):
    numbers = [*range(1, 25), *range(101, 131)]
    return list(itertools.starmap(bbob, itertools.product(numbers, dimensions, instances)))
