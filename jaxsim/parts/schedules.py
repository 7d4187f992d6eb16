"""Step sizes, and gains that depend on the step number alone."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, describe, is_number

Schedule = Number | Callable[[Array], Number]


class PowerLaw(Part):
    """min(cap, scale·(n + offset)^−power), with n from 1.

    >>> float(js.PowerLaw(scale=1.0, power=0.5, cap=0.6).at(4))
    0.5
    """

    scale: Number
    power: Number
    offset: Number = 0.0
    cap: Number = math.inf

    def at(self, n: Number) -> Array:
        return jnp.minimum(self.cap, self.scale * (n + self.offset) ** -self.power)

    def check(self) -> None:
        self.require_positive("scale")
        self.require("power", lambda v: np.isfinite(v) & (v >= 0), "at least 0 (it is the rate of decay)")
        self.require("offset", lambda v: np.isfinite(v) & (v > -1), "above -1")
        self.require("cap", lambda v: v > 0, "positive")


def value_at(schedule: Schedule, n: Number, dtype: Any) -> Array:
    """The value at step n of a number, of a part with `at(n)`, or of an Optax schedule, which counts from 0."""
    if isinstance(schedule, Part) and hasattr(schedule, "at"):
        return jnp.asarray(schedule.at(jnp.asarray(n, dtype)), dtype)
    return jnp.asarray(schedule(n - 1) if callable(schedule) else schedule, dtype)


def check_schedule(owner: Part, name: str, *, may_start_at_zero: bool = False) -> None:
    schedule = getattr(owner, name)
    if is_number(schedule):
        owner.require_positive(name)
    elif callable(schedule):
        first = np.asarray(schedule(np.int32(0)))
        if not np.all(np.isfinite(first) & (first >= 0 if may_start_at_zero else first > 0)):
            raise ValueError(f"{type(owner).__name__}: {name} must be positive, but its schedule starts at {first}.")
    elif not (isinstance(schedule, Part) and hasattr(schedule, "at")):
        raise TypeError(
            f"{type(owner).__name__}: {name} must be a number, a PowerLaw or an Optax schedule, "
            f"but it is {describe(schedule)}."
        )
