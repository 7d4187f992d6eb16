"""From one generation's values to a slope and a curvature for each pair, whatever outliers and failures they hold."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.parts.base import Number

REPEAT, CENTRE, FIRST_PROBE = range(3)
"""The order of a generation's points: the last centre again, the centre, and pairs of probes, plus and minus."""
_VAST = 1e4
"""A rise so many times the smallest is a penalty, and says nothing of the objective's usual sizes."""
_LARGEST_FALL, _LARGEST_RISE = 0.05, 3.0
"""The limits on one sample, as multiples of the running estimate that it joins."""


class Levels(NamedTuple):
    """Running means of sizes, in the objective's units."""

    curvature: Array
    slope: Array
    noise: Array
    """The difference between two measurements of one centre. It is 0 until two have differed."""

    @property
    def doubt(self) -> Array:
        """By how much a curvature may err. Heavy tails and roughness show in the slopes, as they do not in `noise`."""
        return self.noise + self.slope

    @property
    def clear_curvature(self) -> Array:
        """The part of the curvature that is beyond doubt."""
        return jnp.maximum(self.curvature - self.doubt, 0)

    def clarity(self, outlier: Number) -> Array:
        """From 0 to 1: how far one pair's curvature stands out from the noise."""
        return 1 / (1 + (outlier * self.noise / self.curvature) ** 2)


class Reading(NamedTuple):
    """What one generation's values say. The first three fields have an entry for each pair."""

    slopes: Array
    curvatures: Array
    is_known: Array
    """Whether either probe of the pair was usable."""
    wild_share: Array
    """The share of the pairs in which a probe was replaced."""
    spread: Array
    """How far the values lie from their median: most of them, or the centre's if that is further."""
    rounding: Array
    """About the smallest difference that the values can show."""
    ceiling: Array
    """No usual slope or curvature is above this. So one that a penalty has inflated is forgotten at once."""
    fall: Array
    """From the last centre to this one."""


def median(values: Array) -> Array:
    """The upper median of the finite values, or 0. Counting needs no sort, which would cost more at this size."""
    is_finite = jnp.isfinite(values)
    at_least = (is_finite & (values >= values[:, None])).sum(1)
    is_low_enough = is_finite & (2 * at_least >= is_finite.sum())
    highest = jnp.where(is_low_enough, values, -jnp.inf).max()
    return jnp.where(is_finite.any(), highest, 0)


def read(values: Array, levels: Levels, outlier: Number) -> Reading:
    """The parabola through each pair and the centre.

    A probe that failed, or is out of all proportion to its partner, is replaced by the value that a parabola of the
    usual curvature would have there. So spikes, cliffs and penalties neither throw the step nor bias it.
    """
    middle = median(values)
    spread = median(abs(values - middle))
    far = outlier * (spread + levels.curvature + levels.noise)
    base = _value_at_centre(values, middle, far, levels.curvature)
    rises = (values[FIRST_PROBE:] - base).reshape(-1, 2)
    partners = rises[:, ::-1]

    ceiling = outlier * _largest_ordinary(rises, levels.noise)
    usual_curvature = jnp.where(levels.curvature > 0, levels.curvature, median(abs(rises.sum(1))))
    usual_curvature = jnp.minimum(usual_curvature, ceiling)

    # Without noise a very low value is a discovery, and only a very high one is wild.
    size = jnp.where(levels.noise > 0, abs(rises), rises)
    largest_credible = outlier * (abs(partners) + usual_curvature / 2 + 2 * levels.noise)
    is_wild = ~jnp.isfinite(rises) | (size > largest_credible)
    is_known = ~is_wild.all(1)
    mended = jnp.where(is_wild, usual_curvature - partners, rises)
    plus, minus = jnp.where(is_known[:, None], mended, usual_curvature / 2).T

    limits = jnp.finfo(values.dtype)
    return Reading(
        slopes=(plus - minus) / 2,
        curvatures=plus + minus,
        is_known=is_known,
        wild_share=is_wild.any(1).mean(dtype=values.dtype),
        spread=jnp.minimum(jnp.maximum(spread, abs(base - middle)), ceiling),
        rounding=limits.eps * abs(base) + limits.tiny / limits.eps,
        ceiling=ceiling,
        fall=values[REPEAT] - values[CENTRE],
    )


def _value_at_centre(values: Array, middle: Array, far: Array, curvature: Array) -> Array:
    """If that is a spike or is missing, the last centre's stands in for it."""
    centre, repeat = values[CENTRE], values[REPEAT]
    is_spike = (abs(centre - repeat) > far) & (abs(repeat - middle) < abs(centre - middle))
    base = jnp.where(is_spike | ~jnp.isfinite(centre), repeat, centre)
    return jnp.where(jnp.isfinite(base), base, middle - curvature / 2)


def _largest_ordinary(rises: Array, noise: Array) -> Array:
    """The largest rise that is not vastly above the smallest, as a penalty's is. It is infinite if all are zero."""
    smallest = jnp.where(abs(rises) > 0, abs(rises), jnp.inf).min() + noise
    largest = jnp.where(abs(rises) <= _VAST * smallest, abs(rises), 0).max() + noise
    return jnp.where(jnp.isfinite(smallest), largest, jnp.inf)


def next_noise(noise: Array, difference: Array, values: Array, reading: Reading, rate: Array) -> Array:
    """Take in the difference between the two measurements of the last centre."""
    middle = median(values)
    distances = abs(values - middle)
    finite_distances = jnp.where(jnp.isfinite(distances), distances, 0)
    mean_distance = jnp.minimum(finite_distances.mean(), reading.ceiling)
    first_estimate = jnp.where(mean_distance > 0, jnp.minimum(difference, mean_distance), difference)

    # Counts are often equal by chance. Then equal values at different points show how coarse they are.
    ties = values[FIRST_PROBE:] == middle
    coarseness = jnp.where(ties.sum() > 1, 2 * mean_distance * ties.mean(dtype=values.dtype), 0)
    sample = jnp.maximum(difference, coarseness)
    old = jnp.maximum(noise, reading.rounding)
    largest_rise = jnp.maximum(_LARGEST_RISE, reading.spread / old)
    geometric_mean = old * jnp.clip(sample / old, _LARGEST_FALL, largest_rise) ** rate

    estimate = jnp.where(noise > 0, geometric_mean, first_estimate)
    is_informative = jnp.isfinite(difference) & (difference + mean_distance > 0)  # Rare outcomes may all be missed.
    return jnp.where(is_informative, estimate, noise)


def next_level(level: Array, samples: Array, floor: Array, rate: Array) -> Array:
    """Move a running mean toward that of the samples, of which none counts for more than a few times the mean."""
    size = jnp.maximum(level, floor)
    change = jnp.clip(samples - level, -_LARGEST_RISE * size, _LARGEST_RISE * size).mean()
    return jnp.maximum(level + rate * change, level / _LARGEST_RISE)
