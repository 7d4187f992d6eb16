"""How the shape of the probes is learned: slowly along any direction, and at once for a coordinate in odd units."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive.frame import Frame
from jaxsim.methods.adaptive.lesson import Lesson

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA

_BAD_SCALE = 3.0
"""A coordinate is rescaled if the logarithm of its rises is further than this from the usual."""
_ALONG_A_COORDINATE = 0.9
"""The least cosine of an offset to a coordinate. Elsewhere an odd rise is a spike, or the side of a valley."""
_LOST_IN_NOISE, _WELL_BELOW_USUAL = 5.0, 1 / 3
"""A pair shows nothing if its rises are within so many times the noise, and within this share of the usual ones."""
_LONGEST_OFFSET = 8.0
"""In the problem's scale: how far an offset that the objective ignores is lengthened."""


def reshaped(method: "AdaptiveSPSA", frame: Frame, gain: Array, lesson: Lesson) -> tuple[Frame, Array]:
    """The frame, changed toward equal curvature in all directions, and the logarithm of each offset's growth."""
    offsets = frame.offsets(lesson.directions)
    is_too_long = jnp.mean(offsets**2, 1) > (_LONGEST_OFFSET * lesson.scale) ** 2
    most_growth = jnp.where(is_too_long, 0, jnp.inf)
    trust = lesson.clarity * gain**0.5
    stretches = jnp.minimum(trust * method.shape_rate * _flatness(lesson), most_growth)
    rescalings = jnp.minimum(_rescalings(lesson, trust), most_growth)

    # Units belong to a coordinate. So it is rescaled in every offset, and not only in the one that showed the need.
    squares = (offsets / frame.longest) ** 2
    lies_along = squares > _ALONG_A_COORDINATE**2 * squares.sum(1, keepdims=True)  # By pair and coordinate.
    by_coordinate = jnp.where(lies_along, rescalings[:, None], 0)
    frame = frame.stretched(lesson.directions, stretches).rescaled(by_coordinate.sum(0))
    return frame, stretches + by_coordinate.sum(1)


def _flatness(lesson: Lesson) -> Array:
    """The logarithm of the usual curvature over each pair's, about their mean.

    Where the objective is rough, curvatures err by about as much as the slopes are large. The doubt allows for that.
    """
    usual = lesson.usual
    ratios = (usual.curvature + usual.doubt) / (abs(lesson.reading.curvatures) + usual.doubt)
    flatness = jnp.clip(jnp.log(ratios), -1, 1)
    return flatness - flatness.mean()


def _rescalings(lesson: Lesson, trust: Array) -> Array:
    """For each pair, the logarithm of the factor that would bring its rises near the usual ones."""
    usual, reading = lesson.usual, lesson.reading

    def correction(rises: Array) -> Array:
        excess = jnp.log((rises + usual.noise) / (usual.curvature + usual.doubt))
        return (jnp.clip(excess, -_BAD_SCALE, _BAD_SCALE) - excess) / 2  # Rises go as the square of the length.

    rises = abs(reading.curvatures) + abs(reading.slopes)
    cautious = jnp.clip(correction(rises), -1, 1)
    # A spike lifts one probe. A rise that both share is surely real, so it is corrected in full.
    shared_rise = jnp.maximum(reading.curvatures / 2 - abs(reading.slopes), 0)
    # The usual rises may be those of ignored coordinates. So an offset stays long enough to reach its own minimum.
    way_to_minimum = (abs(reading.slopes) + usual.noise) / (abs(reading.curvatures) + usual.noise)
    in_full = jnp.maximum(correction(shared_rise), jnp.log(way_to_minimum))
    rescalings = trust * jnp.where(in_full < -1, in_full, cautious)

    # Noise hides how flat a coordinate is. While the others are clear, a pair that shows nothing is too short.
    shows_nothing = rises < jnp.minimum(_LOST_IN_NOISE * usual.noise, _WELL_BELOW_USUAL * usual.curvature)
    is_hidden = lesson.is_noisy & reading.is_known & shows_nothing
    return jnp.where(is_hidden, jnp.maximum(rescalings, lesson.clarity**2), rescalings)
