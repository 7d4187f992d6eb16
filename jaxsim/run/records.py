"""What to keep of a run."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree, describe, static

_DEFAULT_SAMPLES = 100


@jax.tree_util.register_dataclass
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
    """Calling it gives the noise-free value, at step n if it is `TimeVarying`."""


def identity(theta: PyTree) -> PyTree:
    return theta


class Watcher(Part):
    """Looks at `fn(theta)`, or with `whole_step=True` at `fn(step)`. A subclass declares `at`.

    Under a budget, every n here, and `at`, counts evaluations in place of steps.
    """

    fn: Callable[[Any], PyTree] = identity
    whole_step: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        at = vars(self).pop("at", None)
        super().__post_init__()
        # A range stays one, so that its size can be refused before it takes any memory.
        vars(self)["at"] = at if at is None or isinstance(at, range) else np.atleast_1d(at)

    @property
    def is_sampled(self) -> bool:
        """Whether the result has it along `step`."""
        return vars(self).get("at") is not None

    @property
    def most_samples(self) -> int:
        at = vars(self).get("at")
        return _DEFAULT_SAMPLES + 1 if at is None else len(at)

    def stops(self, steps: int) -> np.ndarray:
        """The steps to sample, sorted and each once."""
        at = vars(self).get("at")
        if at is None:
            at = np.r_[0, np.geomspace(1, max(steps, 1), _DEFAULT_SAMPLES).round().clip(max=steps)]
        elif isinstance(at, range):
            at = np.arange(at.start, at.stop, at.step)
        is_in_order = np.all(at[1:] > at[:-1])
        return (at if is_in_order else np.unique(at)).astype(np.int64, copy=False)

    def check(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"{type(self).__name__}: fn must be a function, but it is {describe(self.fn)}.")

    def check_steps(self, steps: int) -> None:
        """Raise ValueError if a run of this length cannot give the record."""

    def check_stops(self, steps: int) -> None:
        at = vars(self).get("at")
        if at is None:
            return
        values = np.array([*at[:1], *at[-1:]]) if isinstance(at, range) else at
        if values.dtype.kind not in "iuf" or values.ndim != 1 or not values.size:
            wanted = "a list of steps"
        elif np.any(values != values.round()):
            wanted = "whole numbers (round them)"
        elif values.min() < 0 or values.max() > steps:
            wanted = f"from 0 to steps ({steps}), or to the budget in its place"
        else:
            return
        raise ValueError(f"{type(self).__name__}: at must be {wanted}, but it is {describe(at)}.")


class Record(Watcher):
    """A summary that is accumulated on the device, in float64. A subclass writes `init` and `update`.

    With `at`, the result holds what `finish` gives after each of those steps, along `step`.
    """

    at: Any = static(default=None, kw_only=True)
    outlives_divergence: ClassVar[bool] = False
    """Whether a diverged run keeps what it had gathered. If not, it reads +inf."""

    def init(self, value: Array) -> PyTree:
        """The total at n = 0, given the value at the start."""
        raise NotImplementedError

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        """The total after step n."""
        raise NotImplementedError

    def finish(self, total: PyTree, steps: Number) -> Array:
        """The result of one run, an array or a dict of them, after so many steps or, under a budget, evaluations."""
        return total


class Sum(NamedTuple):
    sum: Array
    terms: Array


class Mean(Record):
    """The mean of fn(θ_n) over the steps with `after` < n ≤ `until`. `Mean()` is the Polyak–Ruppert average.

    Args:
        fn: A function of the iterate. By default, the iterate itself.
        after: The last step to leave out.
        until: The last step to take in. By default, the run's last.
        at: Steps at which to keep the running mean, in place of the last one alone. Up to `after` it is NaN.
        whole_step: Whether `fn` takes a `Step` in place of the iterate.

    >>> method = js.SPSA2(0.25, 0.1, js.Rademacher())  # Halves θ at each step.
    >>> record = {"last": js.Mean(after=1), "running": js.Mean(at=[1, 2])}
    >>> result = js.simulate(method, jnp.square, 8.0, runs=1, steps=3, record=record)
    >>> round(result["last"].item(), 6), result["running"].round(6).values.ravel().tolist()
    (1.5, [4.0, 3.0])
    """

    after: int = 0
    until: int | None = None

    def init(self, value: Array) -> Sum:
        return Sum(jnp.zeros_like(value), terms=jnp.zeros((), np.int32))

    def update(self, total: Sum, value: Array, n: Array) -> Sum:
        is_counted = (n > self.after) & (self.until is None or n <= self.until)
        return Sum(total.sum + jnp.where(is_counted, value, 0), total.terms + is_counted.astype(np.int32))

    def finish(self, total: Sum, steps: Number) -> Array:
        return total.sum / total.terms.astype(total.sum.dtype)

    def check_steps(self, steps: int) -> None:
        self.require_count("after", 0)
        self.require("after", lambda v: v < steps, f"below steps ({steps}), or the budget in its place")
        if self.until is not None:
            self.require_count("until", self.after + 1)
            self.require("until", lambda v: v <= steps, f"at most steps ({steps}), or the budget in its place")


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
    outlives_divergence: ClassVar[bool] = False

    @property
    def is_sampled(self) -> bool:
        return True
