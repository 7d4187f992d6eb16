"""What the default method learns from one generation: its step, its gain, and its probes' width.

docs/adaptive.md derives these rules. Steps are in offsets: a step of 1 along a direction ends at its plus probe.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import shape
from jaxsim.methods.adaptive.frame import Frame
from jaxsim.methods.adaptive.lesson import Lesson
from jaxsim.methods.adaptive.parabolas import Levels, Reading

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA

WIDEST = 1e4
"""In the problem's scale, the width past which the probes grow no further."""
_WIDENING = 0.15
"""The most by which the floor changes the width in one generation, as a logarithm."""
_MOST_AGREEMENT, _MOST_SHORTNESS = 2, 2
"""Limits on two of the terms that move the width and the gain, so that no one generation decides them."""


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
    """In generations."""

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


def pace(pairs: int, d: int) -> float:
    """About the share of the space that so many pairs explore. The rules' rates are in proportion to it."""
    return pairs / (d + pairs + 2)


def smoothing_rate(method: "AdaptiveSPSA", search: Search) -> Array:
    """Of the running means. It falls with the gain, since less then changes from one generation to the next."""
    return jnp.maximum(1 / (search.age + 1), method.smoothing * search.gain**0.5)


def signal(method: "AdaptiveSPSA", levels: Levels, width_in_scales: Array) -> Array:
    """How far the curvature or the slope stands out from the noise. At the floor on the width it is 1.

    Wide probes stray from the parabola, so past the problem's scale less curvature is asked for.
    """
    by_curvature = levels.curvature / levels.noise * (1 + width_in_scales**2) / method.curvature_signal
    by_slope = levels.slope / levels.noise / method.slope_signal
    return jnp.hypot(by_curvature, by_slope)


def advance(method: "AdaptiveSPSA", search: Search, directions: Array, reading: Reading, scale: Array) -> Search:
    """The next search, without regard to bounds. `search.levels.noise` has taken in this generation already."""
    lesson = Lesson.of(method, search.levels, search.age, directions, reading, scale)
    levels = lesson.next_levels(smoothing_rate(method, search))
    rate = pace(*directions.shape)
    steps = _newton_steps(method, lesson)
    path = _extended_path(search, directions, steps)
    agreement = search.gain * jnp.clip(jnp.mean(path**2) - 1, -1, _MOST_AGREEMENT)

    # Steps that undo each other are mostly noise, so less of them is taken. Without noise, all of each is.
    least_gain = 1 / (1 + (method.gain_signal * levels.noise / levels.slope) ** 4)
    gain = jnp.clip(search.gain * jnp.exp(rate * agreement), least_gain, 1)

    urge_to_widen = agreement / 2 + _shortness(method, steps) + _shortfall(method, search, reading)
    wanted = method.width_rate * rate * urge_to_widen
    widening = jnp.exp(_within_limits(method, wanted, search.frame.width / scale, levels))
    frame, growths = shape.reshaped(method, search.frame, search.gain, lesson)
    return Search(
        centre=search.centre + search.gain * search.frame.offsets(steps @ directions),
        frame=frame.widened(widening),
        gain=gain,
        path=_in_reshaped_frame(path, directions, growths),
        levels=Levels(curvature=levels.curvature * widening**2, slope=levels.slope, noise=search.levels.noise),
        promised=-search.gain * reading.slopes @ steps / 2,
        age=search.age + 1,
    )


def _newton_steps(method: "AdaptiveSPSA", lesson: Lesson) -> Array:
    """To the bottom of each parabola."""
    usual, reading = lesson.usual, lesson.reading
    ratios = (abs(reading.curvatures) + usual.noise) / (usual.curvature + usual.noise)
    # Under noise, a curvature above the usual suggests an outlier, so its pair counts for less again.
    if_high = jnp.where(lesson.is_noisy, ratios**2, ratios)
    # One below the usual is believed only as far as it is clear.
    if_low = ratios**lesson.clarity
    curvatures = jnp.where(ratios > 1, if_high, if_low) * jnp.maximum(usual.curvature, usual.noise)
    return jnp.clip(-reading.slopes / curvatures, -method.longest_step, method.longest_step)


def _extended_path(search: Search, directions: Array, steps: Array) -> Array:
    """Its memory lengthens as the gain falls, so that it can still tell a drift from noise."""
    fading = search.gain * pace(*directions.shape)
    return (1 - fading) * search.path + jnp.sqrt(fading * (2 - fading)) * _normalised(steps @ directions)


def _shortness(method: "AdaptiveSPSA", steps: Array) -> Array:
    """Below 0 if the minimum is much nearer than the probes are."""
    return jnp.clip(jnp.log(rms(steps) / method.usual_step), -_MOST_SHORTNESS, 0)


def _shortfall(method: "AdaptiveSPSA", search: Search, reading: Reading) -> Array:
    """Below 0 if the last step gained too little of what was promised: the objective is no parabola at this width."""
    is_known = (search.promised > 0) & jnp.isfinite(reading.fall)
    share_gained = jnp.clip(reading.fall / search.promised, -1, method.success)
    return jnp.where(is_known, share_gained - method.success, 0)


def _within_limits(method: "AdaptiveSPSA", wanted: Array, width_in_scales: Array, levels: Levels) -> Array:
    """The change in the log of the width. The probes narrow only while their signal is above the floor.

    Below it they widen unasked only up to the problem's scale, and while no curvature shows. The rest is for scouts.
    """
    blindness = 1 / (1 + (levels.curvature / levels.doubt) ** 2)
    most_unasked = jnp.where(width_in_scales < 1, blindness, 0)
    shortage = -jnp.log(signal(method, levels, width_in_scales))
    allowed = jnp.maximum(wanted, _WIDENING * jnp.minimum(shortage, most_unasked))
    return jnp.where(width_in_scales > WIDEST, jnp.minimum(allowed, 0), allowed)


def _in_reshaped_frame(path: Array, directions: Array, growths: Array) -> Array:
    """The path keeps its length, and its direction in the user's space."""
    change = (jnp.expm1(-growths) * (directions @ path)) @ directions
    return rms(path) * _normalised(path + change)


def _normalised(x: Array) -> Array:
    return x / jnp.where(rms(x) > 0, rms(x), 1)


def rms(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(x**2))
