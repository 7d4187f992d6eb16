"""Values of many runs at once. The runs, or lanes, lie on the last axis of an array, where they vectorise."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Lanes:
    """A value that differs between lanes. Any other value is shared by all of them."""

    array: Array


def varies(value: Any) -> bool:
    """Whether a value differs between lanes."""
    return isinstance(value, Lanes)


def spread(value: Any, width: int) -> Array:
    """The array of a value, with an axis of `width` lanes whether it needs one or not."""
    if varies(value):
        return value.array
    return lax.broadcast_in_dim(value, (*jnp.shape(value), width), range(jnp.ndim(value)))


def pick(which: Lanes, *options: Any) -> Lanes:
    """In each lane, the option that its index or flag chooses."""
    arrays = [spread(option, len(which.array)) for option in options]
    indices = lax.broadcast_in_dim(which.array, arrays[0].shape, [arrays[0].ndim - 1])
    return Lanes(lax.select_n(indices, *arrays))
