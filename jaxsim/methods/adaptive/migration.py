"""What the default method of format 1 files had learned, as today's method holds it."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive.frame import FULL_UP_TO, Frame
from jaxsim.methods.adaptive.generations import Memory
from jaxsim.methods.adaptive.parabolas import Levels
from jaxsim.methods.adaptive.search import Search

_SETTLED_AGE = 4
"""The age given to a search that had measured a curvature, so that its running means are not forgotten at once."""


def format_1_shapes(d: int) -> dict[str, tuple[int, ...]]:
    """The arrays of that method's memory, in their order."""
    vectors = ("start", "centre", "frame.direction", "frame.offset", "frame.path", "guard.point")
    names = """start centre middle plus frame.matrix frame.scale frame.direction frame.offset frame.path noise.repeats
        noise.curvatures noise.centres noise.expected guard.point guard.value guard.level guard.refusals guard.lowest
        signal.curvature signal.slope_square signal.true_slope_square""".split()  # noqa: SIM905
    shapes: dict[str, tuple[int, ...]] = {name: (d,) if name in vectors else () for name in names}
    return shapes | {"frame.matrix": (d, d) if d <= FULL_UP_TO else (d,)}


def from_format_1(old: dict[str, Any], key: Array) -> Memory:
    """It keeps the centre, the frame, the gain, and the sizes of the curvature, the slope and the noise."""
    centre, variance = old["centre"], old["noise.repeats"]
    matrix = old["frame.scale"] * old["frame.matrix"]
    length = jnp.sqrt(jnp.sum(matrix**2) / centre.size)
    signal = old["signal.true_slope_square"]
    search = Search.new(centre, length)._replace(
        frame=Frame(width=length / math.sqrt(centre.size), shape=matrix / length),
        gain=jnp.where((variance > 0) & (signal > 0), signal / (signal + variance / 2), 1),
        levels=Levels(
            curvature=old["signal.curvature"],
            slope=jnp.sqrt(old["signal.slope_square"]),
            noise=jnp.sqrt(variance),
        ),
        age=_SETTLED_AGE * (old["signal.curvature"] > 0).astype(centre.dtype),
    )
    return Memory(
        search=search,
        last_centre=old["guard.point"],
        last_value=jnp.full_like(variance, jnp.nan),
        lowest=old["guard.lowest"],
        restarts=jnp.zeros_like(variance),
        start=old["start"],
        key=key,
    )
