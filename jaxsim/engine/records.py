"""What to keep of a run."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree, describe, static


@dataclasses.dataclass(frozen=True)
class Step:
    """All that is known after step n of one run. A record made with `whole_step=True` is given this."""

    theta: PyTree
    n: Array
    state: Any
    diagnostics: dict[str, Array]
    """The method's own, for this step. At n = 0 they are NaN."""
    counts: dict[str, Array]
    """Totals so far: `evaluations`, `gradient_evaluations`, `moves` and the method's own."""
    method: Any
    """With this lane's swept values, like `objective`."""
    objective: Any


def identity(theta: PyTree) -> PyTree:
    return theta


class Watcher(Part):
    """Looks at `fn(theta)`, or with `whole_step=True` at `fn(step)`."""

    fn: Callable[[Any], PyTree] = identity
    whole_step: bool = static(default=False, kw_only=True)

    def check(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"{type(self).__name__}: fn must be a function, but it is {describe(self.fn)}.")

    def check_steps(self, steps: int) -> None:
        """Raise ValueError if a run of this length cannot give the record."""


class Record(Watcher):
    """A summary that is accumulated on the device, in float64. A subclass writes `init` and `update`."""

    outlives_divergence: ClassVar[bool] = False
    """Whether a diverged run keeps what it had gathered. If not, it reads NaN."""

    def init(self, value: Array) -> PyTree:
        """The total at n = 0, given the value at the start."""
        raise NotImplementedError

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        raise NotImplementedError

    def finish(self, total: PyTree, steps: int) -> Array:
        """The result of one run."""
        return total


class Mean(Record):
    """The mean of fn(θ_n) over the steps n > `after`, up to `until` or the end. `Mean()` is the Polyak–Ruppert average.

    >>> method = js.SPSA2(0.25, 0.1, js.Rademacher())  # Halves θ at each step.
    >>> result = js.simulate(method, jnp.square, 8.0, runs=1, steps=3, record={"mean": js.Mean(after=1)})
    >>> round(result["mean"].item(), 6)
    1.5
    """

    after: int = 0
    until: int | None = None

    def init(self, value: Array) -> PyTree:
        return jnp.zeros_like(value)

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        return total + jnp.where((n > self.after) & (self.until is None or n <= self.until), value, 0)

    def finish(self, total: PyTree, steps: int) -> Array:
        return total / ((self.until or steps) - self.after)

    def check_steps(self, steps: int) -> None:
        self.require_count("after", 0)
        self.require("after", lambda v: v < steps, f"below steps ({steps}), or there is nothing to average")
        if self.until is not None:
            self.require_count("until", self.after + 1)
            self.require("until", lambda v: v <= steps, f"at most steps ({steps})")


class FirstHit(Record):
    """The first n ≥ 0 with fn(θ_n) < `below`, or inf. A hit before a divergence is kept.

    >>> hit = js.FirstHit(jnp.square, below=2.0)
    >>> result = js.simulate(js.SPSA2(0.25, 0.1, js.Rademacher()), jnp.square, 8.0, runs=1, steps=9, record={"n": hit})
    >>> result["n"].item()
    3.0
    """

    below: Number = None
    outlives_divergence: ClassVar[bool] = True

    def init(self, value: Array) -> PyTree:
        return jnp.where(value < self.below, 0.0, jnp.inf)

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        return jnp.where((value < self.below) & (n < total), n, total)

    def check(self) -> None:
        super().check()
        self.require("below", lambda v: ~np.isnan(v), "a number")


class Trace(Watcher):
    """fn(θ_n) at the steps `at`, where 0 is the start. By default, at about 100 steps spaced evenly in log n.

    >>> path = js.Trace(at=[0, 2])
    >>> result = js.simulate(js.SPSA2(0.25, 0.1, js.Rademacher()), jnp.square, 8.0, runs=1, steps=2, record={"p": path})
    >>> result["p"].round(6).values.ravel().tolist()
    [8.0, 2.0]
    """

    at: Any = static(default=None)

    def __post_init__(self) -> None:
        if isinstance(self.at, range):
            vars(self)["at"] = np.arange(self.at.start, self.at.stop, self.at.step)
        elif self.at is not None:
            vars(self)["at"] = np.atleast_1d(self.at)

    def stops(self, steps: int) -> np.ndarray:
        """The steps to sample, sorted and each once."""
        at = np.r_[0, np.geomspace(1, max(steps, 1), 100).round().clip(max=steps)] if self.at is None else self.at
        return (at if np.all(at[1:] > at[:-1]) else np.unique(at)).astype(np.int64)

    def check_steps(self, steps: int) -> None:
        if self.at is not None:
            self.require("at", lambda v: v.dtype.kind in "iuf" and v.ndim == 1 and v.size, "a list of steps")
            self.require("at", lambda v: v == v.round(), "whole numbers (round them)")
            self.require("at", lambda v: (v >= 0) & (v <= steps), f"from 0 to steps ({steps})")
