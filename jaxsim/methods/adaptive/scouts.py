"""Under noise, whether wider probes would find the minimum more sharply. A generation of scouts tries them.

On a parabola they always would. Where the objective levels off, or is lopsided, they would not, and nothing that is
measured at one width can show it. docs/adaptive.md derives the test.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive.parabolas import Levels, Reading
from jaxsim.methods.adaptive.search import WIDEST, Search, signal

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA

_PERIOD = 5
"""While the signal is weak, one generation in so many scouts."""
_WEAK_SIGNAL = 0.7
"""As a share of the floor. The signal of a search that rests on the floor seldom dips so far."""
_NEAREST, _NEAR, _FURTHEST = 2.0, 16.0, 1024.0
"""In widths. Scouts go 2, 16, 2, 128, 2, 16, 2 and 1,024 widths out: each reach is half as frequent as the last."""
_GROWTH = 1.5
"""The power of the width that the curvature must beat: halfway between a cone's, 1, and a parabola's, 2."""
_SLOPE_WEIGHT = 4
"""A mean of slopes errs about so many times less than one of curvatures, which all share the centre's noise."""
_WARINESS = 0.6
"""How much a scout that meets a bound or a cliff counts against the width."""


class Trip(NamedTuple):
    """How far a generation probed, in widths."""

    reach: Array
    reach_in_box: Array
    """What the bounds left of it."""
    squeeze: Array
    """By coordinate, the share of the offsets that fitted within the bounds."""


def reach(method: "AdaptiveSPSA", search: Search, scale: Array, n: Array) -> Array:
    """How many widths out generation n probes. It is 1 unless they are scouts."""
    levels = search.levels
    trips, place = divmod(n, _PERIOD)
    is_signal_weak = signal(method, levels, search.frame.width / scale) < _WEAK_SIGNAL
    is_due = (place == 0) & (levels.noise > 0) & is_signal_weak
    lowest_bit = (trips & -trips).astype(levels.noise.dtype)  # 1, 2, 1, 4, 1, 2, 1, 8, …
    furthest = jnp.minimum(_NEAREST * lowest_bit**3, _FURTHEST)
    enough = jnp.sqrt(method.curvature_signal * levels.noise / levels.clear_curvature)
    return jnp.where(is_due, jnp.clip(enough, _NEAREST, furthest), 1)


def expected_curvature(levels: Levels, reach: Array) -> Array:
    """On a parabola. Only what is clear is carried far out, since the rest is noise that would pass for a rise."""
    nearby = jnp.minimum(reach, _NEAREST) ** 2
    return nearby * levels.curvature + (reach**2 - nearby) * levels.clear_curvature


def learn(method: "AdaptiveSPSA", search: Search, reading: Reading, trip: Trip, scale: Array) -> Search:
    """The search with its width moved toward the scouts', or away from it. Scouts take no step."""
    free_share = jnp.mean(trip.squeeze**2) * (1 - reading.wild_share)
    hindered = (1 - free_share) * search.levels.clarity(method.outlier)
    verdict = (1 - hindered) * _verdict(search, reading, trip.reach_in_box) - hindered * _WARINESS
    # Weak verdicts are mostly noise, so they count for less as the search settles.
    weight = jnp.maximum(search.gain**0.5, verdict)
    change = jnp.log(trip.reach_in_box) * verdict * weight
    factor = jnp.minimum(jnp.exp(change), _most_widening(method, search, reading, trip.reach, scale))
    return search._replace(
        frame=search.frame.widened(factor),
        levels=search.levels._replace(curvature=factor**2 * search.levels.curvature),
        promised=jnp.zeros_like(search.promised),
        age=search.age + 1,
    )


def _verdict(search: Search, reading: Reading, reach: Array) -> Array:
    """From −1 to 1: whether the scouts' parabolas place the minimum more sharply than the usual ones.

    A parabola's minimum is uncertain by width·slope/curvature. So the curvature must outgrow the width and the slope.
    If no curvature is clear yet, any curvature or new slope that the scouts find is a gain.
    """
    levels = search.levels
    curvature, slope = reading.curvatures.mean(), abs(reading.slopes).mean()
    new_slope = _SLOPE_WEIGHT * (slope - levels.slope)
    slope_growth = (slope + levels.noise / 2) / (levels.slope + levels.noise / 2)
    to_beat = levels.clear_curvature * reach**_GROWTH * slope_growth
    lead = curvature + new_slope - to_beat
    verdict = lead / (abs(curvature) + abs(new_slope) + to_beat + 2 * levels.noise)
    # A long way out may be a plateau, from which there is no way back. So the further, the surer it must be.
    discounted = abs(verdict) ** (1 + jnp.log(reach / _NEAREST))
    return jnp.where(verdict > 0, discounted, verdict)


def _most_widening(method: "AdaptiveSPSA", search: Search, reading: Reading, reach: Array, scale: Array) -> Array:
    """Probes need go no further than the minimum lies. Far scouts that only find walls all round widen nothing."""
    # Noise that grows with the value looks like a slope far out. But unlike a slope, it scatters the curvatures too.
    scatter = abs(reading.curvatures - reading.curvatures.mean()).mean()
    slope = jnp.maximum(abs(reading.slopes).mean() - scatter, 0)
    curvature = abs(reading.curvatures).mean() + reading.rounding
    distance = jnp.where(reading.wild_share > 0, 0, reach * slope / curvature)
    always_allowed = jnp.where(reach <= _NEAR, _NEAREST, 1)
    allowed = jnp.maximum(distance, always_allowed)
    width_in_scales = search.frame.width / scale
    is_wide_enough = (signal(method, search.levels, width_in_scales) > 1) | (width_in_scales > WIDEST)
    return jnp.where(is_wide_enough, 1, allowed)
