"""Where causal controllers put their probes, and the slopes that they read from them.

A controller chooses its probes itself, so they are uniform on the sphere whatever directions the world offers.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.parts.base import Number
from jaxsim.parts.exploration import Sphere


def probe_distance(delta: Number | None, x: Array) -> Array:
    """`delta` if it is given. Otherwise ∛(machine ε)·(1 + ‖θ‖), which suits noise-free losses."""
    if delta is not None:
        return delta
    return float(jnp.finfo(x.dtype).eps) ** (1 / 3) * (1 + jnp.sqrt(x @ x))


def probe_offset(delta: Number | None, key: Array, x: Array) -> Array:
    """The way from x to one probe in a random direction."""
    return probe_distance(delta, x) * Sphere().sample(key, x)


def random_directions(key: Array, x: Array, count: int) -> Array:
    """Independent unit rows."""
    return jax.vmap(Sphere().sample, in_axes=(0, None))(jax.random.split(key, count), x)


def star(x: Array, directions: Array, delta: Number | None) -> Array:
    """As rows: x, and then a probe along each direction."""
    return jnp.concatenate([x[None], x[None] + probe_distance(delta, x) * directions])


def differences(points: Array, values: Array) -> tuple[Array, Array]:
    """Unit rows from the first point to each other one, and the loss's mean slope along each.

    A point that equals the first gives a row of zeros and a slope of 0.
    """
    offsets = points[1:] - points[:1]
    lengths = jnp.linalg.norm(offsets, axis=1)
    inverse = jnp.where(lengths > 0, 1 / lengths, 0)
    return offsets * inverse[:, None], (values[1:] - values[0]) * inverse


def difference(start: Array, start_loss: Array, end: Array, end_loss: Array) -> tuple[Array, Array]:
    """`differences` for two points: the unit vector from the start to the end, and the mean slope along it."""
    (row,), (slope,) = differences(jnp.stack([start, end]), jnp.stack([start_loss, end_loss]))
    return row, slope
