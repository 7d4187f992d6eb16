"""How the default method's probes and steps keep within bounds."""

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import scouts
from jaxsim.methods.adaptive.bounds import Bounds, Fit
from jaxsim.methods.adaptive.parabolas import Reading
from jaxsim.methods.adaptive.search import Search, rms
from jaxsim.parts.base import Number

_ROOM_KEPT = 0.1
"""The share of its distance to a bound that a step leaves, and of a width that a first centre keeps from one."""
_LEAST_SQUEEZE = 0.15
"""Under noise, probes beside a bound keep this much of their length, or they would measure nothing."""
_HASTE = 6
"""A squeezed probe sees a smaller slope. So without noise, a step is squeezed this many times less."""
_BLIND_STEP = 0.25
"""The share of a step that is taken among squeezed probes, while their curvature is lost in noise."""


def inset(bounds: Bounds | None, x: Array, width: Array) -> Array:
    """The first centre of a search from x."""
    return x if bounds is None else bounds.inset(_ROOM_KEPT * width).clip(x)


def fit(bounds: Bounds | None, search: Search, offsets: Array, reach: Number) -> Fit:
    """Where the probes go, for offsets that are `reach` widths long."""
    if bounds is None:
        return Fit(middle=search.centre, squeeze=jnp.ones_like(search.centre))
    return bounds.fit(search.centre, offsets, _LEAST_SQUEEZE * (1 - search.gain) / reach)


def allow_for_squeeze(
    bounds: Bounds, search: Search, directions: Array, reading: Reading, trip: scouts.Trip
) -> tuple[Reading, scouts.Trip]:
    """A coordinate that is squeezed beside a bound still bends as the frame expects, though no probe shows it.

    That holds only for the squeeze of ordinary probes. Whether the objective bends further out is what scouts are
    sent to learn, so those that the box holds back count as having gone less far.
    """
    offsets = search.frame.offsets(directions)
    ordinary_squeeze = fit(bounds, search, offsets, reach=1).squeeze
    share_of_trip = rms(trip.squeeze) / rms(ordinary_squeeze)
    reach_in_box = jnp.where(trip.reach > 1, jnp.fmax(trip.reach * share_of_trip, 1), 1)
    unseen = (1 - ordinary_squeeze**2) * (offsets / search.frame.longest) ** 2
    curvatures = reading.curvatures + scouts.expected_curvature(search.levels, reach_in_box) * unseen.sum(1)
    return reading._replace(curvatures=curvatures), trip._replace(reach_in_box=reach_in_box)


def confined(bounds: Bounds, old: Search, new: Search, squeeze: Array, clarity: Array) -> Search:
    """A step is squeezed as its probes were, and probes that fill the box grow no further.

    Steps that are mostly noise would soon carry the search to the walls, where squeezed probes learn too little to
    bring it back. So once any probe is squeezed, such steps are shortened.
    """
    caution = jnp.where(squeeze.min() < 1, _BLIND_STEP + (1 - _BLIND_STEP) * clarity, 1)
    share = jnp.where(old.levels.noise > 0, caution * squeeze, jnp.minimum(_HASTE * squeeze, 1))
    goal = old.centre + share * (new.centre - old.centre)
    widest = jnp.maximum(old.frame.width, bounds.half_width.max())
    return new._replace(
        centre=short_of(bounds, old, goal),
        frame=new.frame._replace(width=jnp.minimum(new.frame.width, widest)),
    )


def short_of(bounds: Bounds, search: Search, goal: Array) -> Array:
    """The goal, or as far toward it as leaves some room. On a bound, exact probes could not move off it again."""
    share = 1 - _ROOM_KEPT * search.gain
    way_down, way_up = bounds.low - search.centre, bounds.high - search.centre
    return search.centre + jnp.clip(goal - search.centre, share * way_down, share * way_up)
