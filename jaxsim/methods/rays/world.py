"""What all ray methods share: the world offers a direction u, the method picks a length s, and θ ← θ + s·u."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.parts.base import Number, PyTree, describe, optional
from jaxsim.parts.directions import as_direction
from jaxsim.parts.exploration import Exploration, Independent, Sphere

_SPHERE = Sphere()
_WORLD_STREAM = np.uint32(0x27D4EB2F)
"""Keeps the world's first draws apart from those of a method's `remember` and warm-up."""


class Memories(NamedTuple):
    """`state.memory` when the directions remember something. Otherwise that is just the method's own."""

    own: PyTree
    world: PyTree


class Offer(NamedTuple):
    """One step's direction."""

    direction: Array
    """A unit vector, or zeros if the exploration drew zeros."""
    world: PyTree
    """What the directions remember once this one has been offered."""


class RayMethod(Method):
    """A method that moves only along the directions that it is offered.

    Args:
        directions: What the world offers: any exploration, with each draw scaled to length 1.
    """

    directions: Exploration = optional(default=_SPHERE, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.directions, Exploration):  # Not in `check`, which every subclass replaces.
            raise TypeError(
                f"{type(self).__name__}: directions must be an exploration, such as js.Sphere() or "
                f"js.Persistent(0.9), but it is {describe(self.directions)}."
            )
        # `optional` knows only the default's own instance. Any other `Sphere()` must be left out too.
        if type(self.directions) is Sphere and type(type(self).directions) is Sphere:
            vars(self).pop("directions", None)

    def first_state(self, theta0: PyTree, key: Array) -> State:
        state = super().first_state(theta0, key)
        if isinstance(self.directions, Independent):
            return state
        world = self.directions.init(jax.random.fold_in(key, _WORLD_STREAM), state.x)
        return state.replace(memory=Memories(own=state.memory, world=world))


def own_memory(state: State) -> PyTree:
    """What the method remembers, without what the world does."""
    return state.memory.own if isinstance(state.memory, Memories) else state.memory


def with_own_memory(state: State, own: PyTree) -> State:
    """The state with the method's memory replaced, and the world's kept."""
    if isinstance(state.memory, Memories):
        return state.replace(memory=state.memory._replace(own=own))
    return state.replace(memory=own)


def next_offer(directions: Exploration, state: State, key: Array, n: Array) -> Offer:
    """The offer at step n. It is the same however often it is asked for, until `move` takes it."""
    x = state.x
    if isinstance(directions, Independent):
        draw, world = directions.sample(key, x), ()
    elif isinstance(state.memory, Memories):
        draw, world = directions.draw(state.memory.world, key, n, x)
    else:
        raise TypeError(f"The state has no memory for {describe(directions)}. Make it with `init` or `first_state`.")
    if jnp.shape(draw) != x.shape:
        raise ValueError(f"{describe(directions)} drew the shape {jnp.shape(draw)}, but the iterate has {x.shape}.")
    return Offer(direction=as_direction(directions, jnp.asarray(draw, x.dtype)), world=world)


def move(state: State, offer: Offer, length: Array, counts: dict[str, Number]) -> tuple[State, Info]:
    """θ ← θ + s·u, with the diagnostics `direction` and `length`."""
    if isinstance(state.memory, Memories):
        state = state.replace(memory=state.memory._replace(world=offer.world))
    info = Info({"direction": offer.direction, "length": length}, counts)
    return state.replace(x=state.x + length * offer.direction), info
