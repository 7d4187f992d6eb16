"""Joining generations that were measured at the same time, as they are when there are many workers."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive.frame import Frame
from jaxsim.methods.adaptive.search import Search


def merged(now: Search, before: Search, after: Search, lag: Array, share: float) -> Search:
    """`now`, joined by a generation that led from `before` to `after` while `lag` others led from `before` to `now`.

    Each generation explores `share` of the space, so about that share of the others' move is in this one's too.
    """
    weight = 1 / (1 + lag * share)

    def changed_alike(value: Array, old: Array, new: Array) -> Array:
        return jnp.where(old > 0, value * (new / old) ** weight, jnp.maximum(value, new))

    # What was learned with probes much wider than the present ones is out of date.
    relevance = jnp.minimum(now.frame.width / before.frame.width, 1)
    already_moved = share * before.gain * (now.centre - before.centre)
    step = after.centre - before.centre - already_moved
    frame = Frame(
        width=changed_alike(now.frame.width, before.frame.width, after.frame.width),
        shape=now.frame.shape + weight * (after.frame.shape - before.frame.shape) * relevance,
    )
    return Search(
        centre=now.centre + relevance * step,
        frame=frame,
        gain=jnp.minimum(changed_alike(now.gain, before.gain, after.gain), 1),
        path=now.path + (after.path - now.path) / (1 + lag),
        levels=jax.tree.map(changed_alike, now.levels, before.levels, after.levels),
        promised=now.promised,
        age=now.age + 1,
    )
