"""What the default method learns from one generation: its step, and its probes' width and shape.

docs/adaptive.md derives these rules. Steps are in offsets: a step of 1 along a direction ends at its plus probe.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import parabolas
from jaxsim.methods.adaptive.frame import Frame
from jaxsim.methods.adaptive.parabolas import Levels, Reading

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA

_BAD_SCALE, _ALONG_AN_AXIS = 3.0, 0.9
"""An offset is rescaled at once if the log of its rises is so far from the usual. It must also have this cosine to an
axis: units belong to coordinates, and elsewhere such a rise is a spike or the steep side of a lopsided valley."""
_WIDENING = 0.15
"""The most by which the floor changes the width in one generation, as a logarithm."""
_LONGEST_OFFSET, WIDEST = 8.0, 1e4
"""In the problem's scale: how far one offset that the objective ignores is stretched, and how far all of them."""


class Search(NamedTuple):
    """All that a restart forgets."""

    centre: Array
    frame: Frame
    gain: Array
    """The share of Newton's step that is taken."""
    path: Array
    """A fading sum of the normalised steps. Its mean square is 1 if they are independent."""
    levels: Levels
    promised: Array
    """The fall in value that the parabolas predicted for the last step."""
    age: Array

    @classmethod
    def new(cls, centre: Array, width: Array) -> "Search":
        zero = jnp.zeros((), centre.dtype)
        return cls(
            centre=centre,
            frame=Frame.round(zero + width, centre.size),
            gain=zero + 1,
            path=jnp.zeros_like(centre),
            levels=Levels(curvature=zero, slope=zero, noise=zero),
            promised=zero,
            age=zero,
        )


class Lesson(NamedTuple):
    """One generation, with the sizes that it is judged by."""

    directions: Array
    reading: Reading
    usual: Levels
    """All are positive, and the noise includes rounding."""
    clarity: Array
    ratios: Array
    """Each pair's curvature over the usual one."""
    scale: Array
    """The problem's own scale, as far as it is known."""


def pace(count: int, d: int) -> float:
    """About the share of the space that `count` pairs explore. The rules' rates are in proportion to it."""
    return count / (d + count + 2)


def smoothing_rate(method: "AdaptiveSPSA", search: Search) -> Array:
    """Of the running means. It falls with the gain, since less then changes from one generation to the next."""
    return jnp.maximum(1 / (search.age + 1), method.smoothing * search.gain**0.5)


def clarity(method: "AdaptiveSPSA", levels: Levels) -> Array:
    """From 0 to 1: how far one pair's curvature stands out from the noise."""
    return 1 / (1 + (method.outlier * levels.noise / levels.curvature) ** 2)


def signal(method: "AdaptiveSPSA", levels: Levels, width_in_scales: Array) -> Array:
    """How far the curvature or the slope stands out from the noise. At the floor on the width it is 1.

    Wide probes stray from the parabola, so past the problem's scale less curvature is asked for.
    """
    by_curvature = levels.curvature / levels.noise * (1 + width_in_scales**2) / method.curvature_signal
    return jnp.hypot(by_curvature, levels.slope / levels.noise / method.slope_signal)


def advance(method: "AdaptiveSPSA", search: Search, directions: Array, reading: Reading, scale: Array) -> Search:
    """The next search, without regard to bounds. `search.levels.noise` has taken in this generation already."""
    lesson = _lesson(method, search, directions, reading, scale)
    rate = pace(*directions.shape)
    steps = _newton_steps(method, search, lesson)
    path = _extended_path(search, directions, steps)
    persistence = search.gain * jnp.clip(jnp.mean(path**2) - 1, -1, 2)
    levels = _next_levels(lesson, smoothing_rate(method, search))

    # Steps that undo each other are mostly noise, so less of them is taken. Without noise, all of each is.
    least_gain = 1 / (1 + (method.gain_signal * levels.noise / levels.slope) ** 4)
    gain = jnp.clip(search.gain * jnp.exp(rate * persistence), least_gain, 1)
    wanted = (
        method.width_rate * rate * (persistence / 2 + _shortness(method, steps) + _shortfall(method, search, lesson))
    )
    widening = jnp.exp(_within_limits(method, wanted, search.frame.width / scale, levels))
    stretches = _stretches(method, search, lesson)
    frame = search.frame.stretched(directions, stretches)
    return Search(
        centre=search.centre + search.gain * search.frame.offsets(steps @ directions),
        frame=frame._replace(width=widening * frame.width),
        gain=gain,
        path=_in_stretched_frame(path, directions, stretches),
        levels=Levels(curvature=levels.curvature * widening**2, slope=levels.slope, noise=search.levels.noise),
        promised=-search.gain * reading.slopes @ steps / 2,
        age=search.age + 1,
    )


def _lesson(method: "AdaptiveSPSA", search: Search, directions: Array, reading: Reading, scale: Array) -> Lesson:
    def usual_size(level: Array, samples: Array) -> Array:
        size = jnp.where(search.age > 0, level, parabolas.median(abs(samples)))
        return jnp.maximum(jnp.minimum(size, reading.ceiling), reading.rounding / 2)

    usual = Levels(
        curvature=usual_size(search.levels.curvature, reading.curvatures),
        slope=usual_size(search.levels.slope, reading.slopes),
        noise=search.levels.noise + reading.rounding,
    )
    return Lesson(
        directions=directions,
        reading=reading,
        usual=usual,
        clarity=clarity(method, usual),
        ratios=(abs(reading.curvatures) + usual.noise) / (usual.curvature + usual.noise),
        scale=scale,
    )


def _newton_steps(method: "AdaptiveSPSA", search: Search, lesson: Lesson) -> Array:
    """To the bottom of each parabola. A curvature below the usual is believed only as far as it is clear.

    Under noise, one above the usual suggests an outlier, so its pair counts for less again.
    """
    high = jnp.where(search.levels.noise > 0, lesson.ratios**2, lesson.ratios)
    believed = jnp.where(lesson.ratios > 1, high, lesson.ratios**lesson.clarity)
    curvatures = believed * jnp.maximum(lesson.usual.curvature, lesson.usual.noise)
    return jnp.clip(-lesson.reading.slopes / curvatures, -method.longest_step, method.longest_step)


def _extended_path(search: Search, directions: Array, steps: Array) -> Array:
    """Its memory lengthens as the gain falls, so that it can still tell a drift from noise."""
    fading = search.gain * pace(*directions.shape)
    return (1 - fading) * search.path + jnp.sqrt(fading * (2 - fading)) * _normalised(steps @ directions)


def _next_levels(lesson: Lesson, rate: Array) -> Levels:
    usual, reading = lesson.usual, lesson.reading
    return usual._replace(
        curvature=parabolas.next_level(usual.curvature, reading.curvatures, usual.noise, rate),
        slope=parabolas.next_level(usual.slope, abs(reading.slopes), usual.noise, rate),
    )


def _shortness(method: "AdaptiveSPSA", steps: Array) -> Array:
    """Below 0 if the minimum is much nearer than the probes are."""
    return jnp.clip(jnp.log(rms(steps) / method.usual_step), -2, 0)


def _shortfall(method: "AdaptiveSPSA", search: Search, lesson: Lesson) -> Array:
    """Below 0 if the last step gained too little of what was promised: the objective is no parabola at this width."""
    is_known = (search.promised > 0) & jnp.isfinite(lesson.reading.fall)
    share_gained = jnp.clip(lesson.reading.fall / search.promised, -1, method.success)
    return jnp.where(is_known, share_gained - method.success, 0)


def _within_limits(method: "AdaptiveSPSA", wanted: Array, width_in_scales: Array, levels: Levels) -> Array:
    """The probes narrow only while their signal is above the floor.

    Below it they widen unasked only up to the problem's scale, and while no curvature shows. The rest is for scouts.
    """
    blindness = (width_in_scales < 1) / (1 + (levels.curvature / levels.doubt) ** 2)
    shortage = -jnp.log(signal(method, levels, width_in_scales))
    allowed = jnp.maximum(wanted, _WIDENING * jnp.minimum(shortage, blindness))
    return jnp.where(width_in_scales > WIDEST, jnp.minimum(allowed, 0), allowed)


def _stretches(method: "AdaptiveSPSA", search: Search, lesson: Lesson) -> Array:
    """The logarithm of the factor for each offset, toward equal curvature in all directions.

    Where the objective is rough, curvatures err by about as much as the slopes are large, so the factor is kept
    small. But an axis that is vastly livelier or flatter than the rest shows a bad scale.
    """
    usual, curvatures, slopes = lesson.usual, abs(lesson.reading.curvatures), abs(lesson.reading.slopes)
    doubt = usual.doubt
    excess = jnp.clip(jnp.log((curvatures + doubt) / (usual.curvature + doubt)), -1, 1)
    liveliness = jnp.log((curvatures + slopes + usual.noise) / (usual.curvature + doubt))
    vast_excess = jnp.clip((liveliness - jnp.clip(liveliness, -_BAD_SCALE, _BAD_SCALE)) / 2, -1, 1)
    vast_excess *= abs(lesson.directions).max(1) > _ALONG_AN_AXIS
    stretches = -lesson.clarity * search.gain**0.5 * (method.shape_rate * (excess - excess.mean()) + vast_excess)
    is_too_long = jnp.mean(search.frame.offsets(lesson.directions) ** 2, 1) > (_LONGEST_OFFSET * lesson.scale) ** 2
    return jnp.where(is_too_long, jnp.minimum(stretches, 0), stretches)


def _in_stretched_frame(path: Array, directions: Array, stretches: Array) -> Array:
    """The path keeps its length, and its direction in the user's space."""
    return rms(path) * _normalised(path + (jnp.expm1(-stretches) * (directions @ path)) @ directions)


def _normalised(x: Array) -> Array:
    return x / jnp.where(rms(x) > 0, rms(x), 1)


def rms(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(x**2))
