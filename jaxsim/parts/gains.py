"""Exploration gains ε that depend on the state (Lauand and Meyn, arXiv 2509.04424)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, is_number
from jaxsim.parts.schedules import Schedule, check_schedule, value_at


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


def _scale_at(eps: Schedule, n: Array, x: Array) -> Number:
    return eps if is_number(eps) else value_at(eps, n, x.dtype)


class DistanceGain(Gain):
    """ε = eps·√(1 + ‖θ − center‖² / width²). It makes 1SPSA's update Lipschitz, so far starts converge.

    Args:
        eps: The gain at the center: a number, a `PowerLaw` or an Optax schedule.
        center: One number, or one for each flat coordinate.
        width: The distance at which the gain has grown by √2.

    >>> float(js.DistanceGain(eps=js.PowerLaw(1.0, 0.5)).radius(jnp.ones(3), None, n=4))
    1.0
    """

    eps: Schedule
    center: Number = 0.0
    width: Number = 1.0

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        if jnp.shape(self.center) not in ((), (1,), x.shape):
            raise ValueError(f"DistanceGain: center must be one number or {x.size}, not {jnp.shape(self.center)}.")
        return _scale_at(self.eps, n, x) * jnp.sqrt(1 + jnp.sum((x - self.center) ** 2 * (1 / self.width**2)))

    def check(self) -> None:
        check_schedule(self, "eps")
        self.require_positive("width")
        self.require("center", np.isfinite, "finite")


class ObjectiveGain(Gain):
    """ε = eps·√(1 + Γ(θ) − floor), where `floor` is a lower bound on Γ.

    Args:
        eps: The gain at the floor: a number, a `PowerLaw` or an Optax schedule.
        floor: A measurement below it gives ε = eps, and is counted in the result's `below_floor`.

    >>> float(js.ObjectiveGain(eps=0.5, floor=1.0).radius(jnp.ones(1), 4.0, 1))
    1.0
    """

    eps: Schedule
    floor: Number
    needs_level: ClassVar[bool] = True

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        return _scale_at(self.eps, n, x) * jnp.sqrt(1 + jnp.maximum(level - self.floor, 0))

    def events(self, level: Array | None) -> dict[str, Array]:
        return {"below_floor": level < self.floor}

    def check(self) -> None:
        check_schedule(self, "eps")
        self.require("floor", np.isfinite, "finite")


class ObliviousGain(Gain):
    """A number or a schedule, seen as a gain."""

    schedule: Schedule

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        return value_at(self.schedule, n, x.dtype)


def as_gain(gain: Gain | Schedule) -> Gain:
    return gain if isinstance(gain, Gain) else ObliviousGain(gain)
