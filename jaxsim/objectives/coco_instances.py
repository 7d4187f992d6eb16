"""The instances of COCO's BBOB functions: where the optimum lies, its value, and the rotations.

COCO derives them all from the function's and the instance's numbers, with a generator of its own. bbobax draws
instances from the same laws but with other numbers, so they are made here, in NumPy, to be COCO's.
"""

import functools
from typing import NamedTuple

import numpy as np

MOST_INSTANCES = 200_000  # Beyond this, a seed would pass the generator's modulus.

# The generator is Park and Miller's, with Bays and Durham's shuffle.
_MULTIPLIER, _MODULUS = 16_807, 2**31 - 1
_WARM_UP, _TABLE_SIZE = 40, 32
_SEEDS_PER_INSTANCE, _SECOND_SEED, _SEEDS_PER_PEAK = 10_000, 1_000_000, 1_000
_SEEDED_AS = {4: 3, 18: 17}
"""Two functions take the seeds of another."""
_ROTATED_FIRST_BY_SECOND_SEED = {10, 11, 12, 14, 15, 16, 17, 18}
_SCHWEFEL_OPTIMUM, _LUNACEK_OPTIMUM = 4.2096874633 / 2, 2.5 / 2


class Instance(NamedTuple):
    """The optimum, its value, and the rotations R and Q of the function's definition."""

    x_opt: np.ndarray
    f_opt: float
    r: np.ndarray
    q: np.ndarray


class Peaks(NamedTuple):
    """Gallagher's Gaussian peaks, one to a row, in the rotated coordinates. The first is the optimum."""

    centres: np.ndarray
    curvatures: np.ndarray
    heights: np.ndarray


class _PeakLaw(NamedTuple):
    """How the peaks of f21 or f22 are drawn."""

    number: int
    first_condition: float
    """The condition number of the highest peak."""
    half_width: float
    """That of the cube in which they lie."""


_PEAK_LAWS = {
    21: _PeakLaw(number=101, first_condition=1000**0.5, half_width=5.0),
    22: _PeakLaw(number=21, first_condition=1000.0, half_width=4.9),
}
_HIGHEST_PEAK, _LOCAL_PEAKS_FROM, _LOCAL_PEAKS_TO = 10, 1.1, 9.1
_MOST_PEAK_CONDITION = 1000.0
_OPTIMUM_SHRINKAGE = 0.8
"""The highest peak is drawn in a smaller cube than the others."""


def _uniform(size: int, seed: int) -> np.ndarray:
    """COCO's first `size` draws from (0, 1) for a seed."""
    warm_up = []
    for _ in range(_WARM_UP):
        seed = seed * _MULTIPLIER % _MODULUS
        warm_up.append(seed)
    table = warm_up[::-1][:_TABLE_SIZE]
    draws = [table[0]]
    for _ in range(size):
        seed = seed * _MULTIPLIER % _MODULUS
        slot = draws[-1] // (2**31 // _TABLE_SIZE + 1)
        draws.append(table[slot])
        table[slot] = seed
    return np.array(draws[1:]) / _MODULUS


def _normal(size: int, seed: int) -> np.ndarray:
    """By Box–Muller."""
    radial, angular = _uniform(2 * size, seed).reshape(2, size)
    return np.sqrt(-2 * np.log(radial)) * np.cos(2 * np.pi * angular)


def _rotation(d: int, seed: int) -> np.ndarray:
    """Gram–Schmidt on normal columns, which is QR with a positive diagonal."""
    q, r = np.linalg.qr(_normal(d * d, seed).reshape(d, d).T)
    return q * np.sign(np.diag(r))[None]


def _seed(function: int, instance: int) -> int:
    return _SEEDED_AS.get(function, function) + _SEEDS_PER_INSTANCE * instance


def _grid_point(d: int, seed: int) -> np.ndarray:
    """A point of [−4, 4]^d with four decimals, none of whose coordinates is zero."""
    x = 8 * np.floor(1e4 * _uniform(d, seed)) / 1e4 - 4
    return np.where(x == 0, -1e-5, x)


def _peak_positions(law: _PeakLaw, d: int, seed: int) -> np.ndarray:
    positions = law.half_width * (2 * _uniform(law.number * d, seed).reshape(law.number, d) - 1)
    positions[0] *= _OPTIMUM_SHRINKAGE
    return positions


def _optimum(function: int, d: int, seed: int) -> np.ndarray:
    """Most functions have it at a point of the grid. The others' definitions move it, each in a way of its own."""
    x = _grid_point(d, seed)
    match function:
        case 4:
            return np.where(np.arange(d) % 2 == 0, np.abs(x), x)
        case 5:
            return 5 * np.sign(x)
        case 8:
            return 0.75 * x
        case 9 | 19:
            return _rotation(d, seed).sum(0) / (2 * max(1, d**0.5 / 8))
        case 12:
            return _grid_point(d, seed + _SECOND_SEED)
        case 20:
            return _SCHWEFEL_OPTIMUM * np.sign(_uniform(d, seed) - 0.5)
        case 21 | 22:
            return _peak_positions(_PEAK_LAWS[function], d, seed)[0]
        case 24:
            return _LUNACEK_OPTIMUM * np.sign(_normal(d, seed))
    return x


@functools.lru_cache(maxsize=4096)
def _instance(function: int, d: int, instance: int) -> Instance:
    seed = _seed(function, instance)
    cauchy = _normal(1, seed).item() / _normal(1, seed + 1).item()
    with_two_decimals = np.floor(1e4 * cauchy + 0.5) / 100
    f_opt = float(np.clip(with_two_decimals, -1000, 1000))
    r, q = _rotation(d, seed), _rotation(d, seed + _SECOND_SEED)
    if function in _ROTATED_FIRST_BY_SECOND_SEED:
        r, q = q, r
    return Instance(x_opt=_optimum(function, d, seed), f_opt=f_opt, r=r, q=q)


def coco_instance(function: int, d: int, instance: int) -> Instance:
    """An instance of one of f1 to f24, in arrays that are the caller's own."""
    x_opt, f_opt, r, q = _instance(function, d, instance)
    return Instance(x_opt.copy(), f_opt, r.copy(), q.copy())


def coco_peaks(function: int, d: int, instance: int) -> Peaks:
    """The peaks of an instance, padded to one shape with peaks of no height. Only f21 and f22 have any others."""
    rows = max(law.number for law in _PEAK_LAWS.values())
    peaks = Peaks(centres=np.zeros((rows, d)), curvatures=np.zeros((rows, d)), heights=np.zeros(rows))
    if function not in _PEAK_LAWS:
        return peaks
    law, seed = _PEAK_LAWS[function], _seed(function, instance)
    local_peaks = law.number - 1
    conditions = np.append(law.first_condition, _MOST_PEAK_CONDITION ** _shuffled_shares(local_peaks, seed))
    axis_shares = np.array([_shuffled_shares(d, seed + _SEEDS_PER_PEAK * peak) for peak in range(law.number)])
    local_heights = np.linspace(_LOCAL_PEAKS_FROM, _LOCAL_PEAKS_TO, local_peaks)
    peaks.centres[: law.number] = _peak_positions(law, d, seed) @ _rotation(d, seed).T
    peaks.curvatures[: law.number] = conditions[:, None] ** (axis_shares - 0.5)
    peaks.heights[: law.number] = np.append(_HIGHEST_PEAK, local_heights)
    return peaks


def _shuffled_shares(size: int, seed: int) -> np.ndarray:
    """Evenly spaced numbers from 0 to 1, in a random order."""
    return np.argsort(_uniform(size, seed)) / (size - 1)
