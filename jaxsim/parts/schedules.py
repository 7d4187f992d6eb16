"""Schedules: step sizes and gains that depend on the step number alone."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, describe
from jaxsim.parts.values import is_number

Schedule = Number | Callable[[Array], Number]
"""A constant, a part with `at(n)` such as `PowerLaw`, or an Optax schedule."""


class PowerLaw(Part):
    """A step size or a gain that decays as a power of the step n = 1, 2, …

        min(cap, scale·(n + offset)^−power)

    Args:
        scale: The value at n + offset = 1, before the cap.
        power: The rate of decay, at least 0. The theory of SPSA needs a step size's to lie between ½ and 1.
        offset: Added to n, which flattens the first steps. It must be above −1.
        cap: The largest value.

    Example:
        >>> import jaxsim as js
        >>> schedule = js.PowerLaw(scale=1.0, power=0.5, cap=0.75)
        >>> [float(schedule.at(n)) for n in (1, 4, 16)]
        [0.75, 0.5, 0.25]
    """

    scale: Number
    power: Number
    offset: Number = 0.0
    cap: Number = math.inf

    def at(self, n: Number) -> Array:
        """Read the schedule.

        Args:
            n: The number of a step, from 1, or an array of them.

        Returns:
            The value at each.
        """
        return jnp.minimum(self.cap, self.scale * (n + self.offset) ** -self.power)

    def check(self) -> None:
        self.require_positive("scale")
        self.require("power", lambda v: np.isfinite(v) & (v >= 0), "at least 0 (it is the rate of decay)")
        self.require("offset", lambda v: np.isfinite(v) & (v > -1), "above -1")
        self.require("cap", lambda v: v > 0, "positive")


def value_at(schedule: Schedule, n: Number, dtype: Any) -> Array:
    """The value of any kind of schedule at step n."""
    if _is_schedule_part(schedule):
        value = schedule.at(jnp.asarray(n, dtype))  # type: ignore[union-attr]
    elif callable(schedule):
        value = schedule(n - 1)  # Optax counts from 0.
    else:
        value = schedule
    return jnp.asarray(value, dtype)


def check_schedule(owner: Part, name: str, *, may_start_at_zero: bool = False) -> None:
    """Raise an error unless this field is a positive schedule. A step size may start at zero, as in a warm-up."""
    schedule = getattr(owner, name)
    if is_number(schedule):
        owner.require_positive(name)
    elif callable(schedule):
        first = np.asarray(schedule(np.int32(0)))
        is_large_enough = first >= 0 if may_start_at_zero else first > 0
        if not np.all(np.isfinite(first) & is_large_enough):
            raise ValueError(f"{type(owner).__name__}: {name} must be positive, but its schedule starts at {first}.")
    elif not _is_schedule_part(schedule):
        raise TypeError(
            f"{type(owner).__name__}: {name} must be a number, a PowerLaw or an Optax schedule, "
            f"but it is {describe(schedule)}."
        )


def _is_schedule_part(schedule: Any) -> bool:
    return isinstance(schedule, Part) and hasattr(schedule, "at")
