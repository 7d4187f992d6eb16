"""Gains: how far from the iterate a method probes. Some depend on the state (Lauand and Meyn, arXiv 2509.04424)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part
from jaxsim.parts.schedules import Schedule, check_schedule, value_at
from jaxsim.parts.values import is_number


class Gain(Part):
    """The base of gains. A gain gives ε, the distance at which SPSA probes, as a function of the state.

    A subclass writes `radius`.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class Proportional(js.Gain):
        ...     share: float
        ...     def radius(self, x, level, n):
        ...         return self.share * (1 + jnp.linalg.norm(x))
        >>> float(Proportional(0.5).radius(jnp.array([3.0, 4.0]), None, 1))
        3.0
    """

    needs_level: ClassVar[bool] = False
    """Whether `radius` needs the objective's value at the iterate. That costs one more measurement a step."""

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        """The gain of one step.

        Args:
            x: The flat iterate.
            level: The objective's value there, as measured. It is None unless the class sets `needs_level`.
            n: The number of the step, from 1.

        Returns:
            ε, one positive number.
        """
        raise NotImplementedError

    def events(self, level: Array | None) -> dict[str, Array]:
        """Conditions that the result should count.

        Args:
            level: As for `radius`.

        Returns:
            Flags by name. The result has, under each name, the number of steps at which it was true.
        """
        return {}


class DistanceGain(Gain):
    """A gain that grows with the distance from a center. It makes 1SPSA's update Lipschitz, so far starts converge.

        ε = ε•·√(1 + ‖θ − center‖² / width²)

    Args:
        eps: ε•, the gain at the center: a number, a `PowerLaw` or an Optax schedule.
        center: One number, or one for each flat coordinate.
        width: The distance at which the gain has grown by √2.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> float(js.DistanceGain(eps=0.5).radius(jnp.ones(3), None, n=1))
        1.0
    """

    eps: Schedule
    center: Number = 0.0
    width: Number = 1.0

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        if jnp.shape(self.center) not in ((), (1,), x.shape):
            raise ValueError(f"DistanceGain: center must be one number or {x.size}, not {jnp.shape(self.center)}.")
        eps = _eps_at(self.eps, n, x)
        squared_distance = jnp.sum((x - self.center) ** 2 * (1 / self.width**2))
        return eps * jnp.sqrt(1 + squared_distance)

    def check(self) -> None:
        check_schedule(self, "eps")
        self.require_positive("width")
        self.require("center", np.isfinite, "finite")


class ObjectiveGain(Gain):
    """A gain that grows with the objective Γ. It needs no center, but it measures Γ(θ) at every step.

        ε = ε•·√(1 + Γ(θ) − floor)

    Args:
        eps: ε•, the gain at the floor: a number, a `PowerLaw` or an Optax schedule.
        floor: A lower bound on Γ. A measurement below it gives ε = ε•, and is counted in the result's `below_floor`.

    Source: Lauand and Meyn, arXiv 2509.04424.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> float(js.ObjectiveGain(eps=0.5, floor=1.0).radius(jnp.ones(1), level=4.0, n=1))
        1.0
    """

    eps: Schedule
    floor: Number
    needs_level: ClassVar[bool] = True

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        eps = _eps_at(self.eps, n, x)
        height = jnp.maximum(level - self.floor, 0)
        return eps * jnp.sqrt(1 + height)

    def events(self, level: Array | None) -> dict[str, Array]:
        return {"below_floor": level < self.floor}

    def check(self) -> None:
        check_schedule(self, "eps")
        self.require("floor", np.isfinite, "finite")


class ObliviousGain(Gain):
    """A number or a schedule, seen as a gain. It ignores the state."""

    schedule: Schedule

    def radius(self, x: Array, level: Array | None, n: Array) -> Array:
        return value_at(self.schedule, n, x.dtype)


def as_gain(gain: Gain | Schedule) -> Gain:
    return gain if isinstance(gain, Gain) else ObliviousGain(gain)


def _eps_at(eps: Schedule, n: Array, x: Array) -> Number:
    return eps if is_number(eps) else value_at(eps, n, x.dtype)
