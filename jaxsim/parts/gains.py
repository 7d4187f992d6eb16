"""Exploration gains ε that depend on the state (Lauand and Meyn, arXiv 2509.04424)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part
from jaxsim.parts.schedules import Schedule, value_at


class Gain(Part):
    """The probe radius as a function of the state. A subclass writes `radius`."""

    needs_level: ClassVar[bool] = False
    """Whether `radius` needs the objective's value at the iterate. That costs one more measurement a step."""

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        """ε for step n, given the flat iterate x and, if asked for, the measured Γ(x)."""
        raise NotImplementedError

    def events(self, level: Array | None) -> dict[str, Array]:
        """Conditions to count in the result."""
        return {}


class DistanceGain(Gain):
    """ε = eps·√(1 + ‖θ − center‖² / width²). It makes 1SPSA's update Lipschitz, so far starts converge.

    >>> float(js.DistanceGain(eps=0.5).radius(jnp.ones(3), None, 1))
    1.0
    """

    eps: Number
    center: Number = 0.0
    width: Number = 1.0

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        if jnp.shape(self.center) not in ((), (1,), x.shape):
            raise ValueError(f"DistanceGain: center must be one number or {x.size}, not {jnp.shape(self.center)}.")
        return self.eps * jnp.sqrt(1 + jnp.sum((x - self.center) ** 2 * (1 / self.width**2)))

    def check(self) -> None:
        self.require_positive("eps", "width")
        self.require("center", np.isfinite, "finite")


class ObjectiveGain(Gain):
    """ε = eps·√(1 + Γ(θ) − floor), where `floor` is a lower bound on Γ.

    A measurement below the floor gives ε = eps, and is counted in the result's `below_floor`.

    >>> float(js.ObjectiveGain(eps=0.5, floor=1.0).radius(jnp.ones(1), 4.0, 1))
    1.0
    """

    eps: Number
    floor: Number
    needs_level: ClassVar[bool] = True

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        return self.eps * jnp.sqrt(1 + jnp.maximum(level - self.floor, 0))

    def events(self, level: Array | None) -> dict[str, Array]:
        return {"below_floor": level < self.floor}

    def check(self) -> None:
        self.require_positive("eps")
        self.require("floor", np.isfinite, "finite")


class ObliviousGain(Gain):
    """A number or a schedule, seen as a gain."""

    schedule: Schedule

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        return value_at(self.schedule, n, x.dtype)


def as_gain(gain: Gain | Schedule) -> Gain:
    return gain if isinstance(gain, Gain) else ObliviousGain(gain)
