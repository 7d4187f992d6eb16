"""A budget for a method whose cost depends on what it finds, as that of a line search does."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.run.run import Carry, Run, choose

MOST_FREE_STEPS = 1_000_000
"""A run that takes this many steps without spending would never end."""


@dataclasses.dataclass(frozen=True)
class Meter:
    """A run that goes by evaluations. At tick t it takes every step that fits in a budget of t."""

    run: Run

    def init(self, word: Array) -> Carry:
        return self.run.init(word)._replace(next_due=jnp.ones((), np.int64))

    def step(self, carry: Carry, word: Array, tick: Array) -> Carry:
        """A step's cost is known only afterwards. One that does not fit is undone, and tried again when it will."""
        most_steps = carry.taken + MOST_FREE_STEPS

        def may_fit(carry: Carry) -> Any:
            # A run that was cut short at an earlier tick stays so, and the result refuses it.
            is_running = ~carry.diverged
            is_due = carry.next_due == tick
            return is_running & is_due & (carry.taken < most_steps)

        def attempt(old: Carry) -> Carry:
            n = old.taken.astype(np.int64) + 1
            new = self.run.step(old, word, n)
            needed = self.run.clock(new, n)
            fits = needed <= tick
            return choose(fits, new, old._replace(next_due=needed))

        return lax.while_loop(may_fit, attempt, carry)

    def sample(self, name: str, carry: Carry, tick: Array) -> Array:
        return self.run.sample(name, carry, carry.taken.astype(np.int64))
