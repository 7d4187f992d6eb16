"""What to keep of a run: summaries that are updated at every step, and traces that are sampled at some."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, PyTree, static
from jaxsim.run.watcher import Watcher


class Record(Watcher):
    """The base of summaries that are accumulated during a run, in float64, so that its path need not be stored.

    A subclass writes `init` and `update`, and perhaps `finish`. Under a budget, `at` and every n count evaluations.

    Args:
        fn: What to summarise, as a function of the iterate. By default, the iterate itself.
        whole_step: Whether `fn` takes a `Step` in place of the iterate.
        at: Steps after which to keep the summary so far, along the axis `step`. By default only the last is kept.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class Lowest(js.Record):
        ...     def init(self, value):
        ...         return value
        ...     def update(self, total, value, n):
        ...         return jnp.minimum(total, value)
        >>> halving = js.GradientDescent(0.25)
        >>> js.simulate(halving, jnp.square, 8.0, runs=1, steps=2, record={"best": Lowest(jnp.square)})["best"].item()
        4.0
    """

    at: Any = static(default=None, kw_only=True)
    outlives_divergence: ClassVar[bool] = False
    """Whether a diverged run keeps what it had gathered. If not, it reads +inf."""

    def init(self, value: Array) -> PyTree:
        """Begin the total.

        Args:
            value: What `fn` gives at the start, as one array.

        Returns:
            The total at n = 0: a pytree of arrays, whose structure and shapes every update must keep.
        """
        raise NotImplementedError

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        """Take in one step.

        Args:
            total: The total before the step.
            value: What `fn` gives after it.
            n: The number of the step or, under a budget, of the evaluations so far.

        Returns:
            The total after the step.
        """
        raise NotImplementedError

    def finish(self, total: PyTree, steps: Number) -> Array:
        """Turn a total into what the result keeps.

        Args:
            total: That of one run.
            steps: How many steps it covers or, under a budget, how many evaluations.

        Returns:
            An array, or a dict of them. By default, the total itself.
        """
        return total


class Sum(NamedTuple):
    """The total of a `Mean`."""

    sum: Array
    terms: Array


class Mean(Record):
    """The mean of fn(θ_n) over the steps with `after` < n ≤ `until`. `Mean()` is the Polyak–Ruppert average.

    Under a budget, `after`, `until` and `at` count evaluations.

    Args:
        fn: A function of the iterate. By default, the iterate itself.
        after: The last step to leave out.
        until: The last step to take in. By default, the run's last.
        at: Steps at which to keep the running mean, in place of the last one alone. Up to `after` it is NaN.
        whole_step: Whether `fn` takes a `Step` in place of the iterate.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> halving = js.GradientDescent(0.25)
        >>> record = {"last": js.Mean(after=1), "running": js.Mean(at=[1, 2])}
        >>> result = js.simulate(halving, jnp.square, 8.0, runs=1, steps=3, record=record)
        >>> result["last"].item(), result["running"].values.ravel().tolist()
        (1.5, [4.0, 3.0])
    """

    after: int = 0
    until: int | None = None

    def init(self, value: Array) -> Sum:
        return Sum(sum=jnp.zeros_like(value), terms=jnp.zeros((), np.int32))

    def update(self, total: Sum, value: Array, n: Array) -> Sum:
        has_begun = n > self.after
        has_not_ended = self.until is None or n <= self.until
        is_counted = has_begun & has_not_ended
        term = jnp.where(is_counted, value, 0)
        return Sum(sum=total.sum + term, terms=total.terms + is_counted.astype(np.int32))

    def finish(self, total: Sum, steps: Number) -> Array:
        return total.sum / total.terms.astype(total.sum.dtype)

    def check_steps(self, steps: int) -> None:
        self.require_count("after", least=0)
        self.require("after", lambda v: v < steps, f"below steps ({steps}), or the budget in its place")
        if self.until is not None:
            self.require_count("until", least=self.after + 1)
            self.require("until", lambda v: v <= steps, f"at most steps ({steps}), or the budget in its place")


class FirstHit(Record):
    """The first n ≥ 0 with fn(θ_n) < `below`, or inf if there is none. A hit before a divergence is kept.

    Under a budget, n and `at` count evaluations.

    Args:
        fn: A function of the iterate, such as the loss. By default, the iterate itself.
        below: The threshold. It must be given.
        at: Steps at which to keep the first hit so far, in place of the last one alone.
        whole_step: Whether `fn` takes a `Step` in place of the iterate.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> halving = js.GradientDescent(0.25)
        >>> record = {"hit": js.FirstHit(jnp.square, below=2.0)}
        >>> js.simulate(halving, jnp.square, 8.0, runs=1, steps=9, record=record)["hit"].item()
        3.0
    """

    below: Number = None
    outlives_divergence: ClassVar[bool] = True

    def init(self, value: Array) -> PyTree:
        return jnp.where(value < self.below, 0.0, jnp.inf)

    def update(self, total: PyTree, value: Array, n: Array) -> PyTree:
        is_first_hit = (value < self.below) & (n < total)
        return jnp.where(is_first_hit, n, total)

    def check(self) -> None:
        super().check()
        self.require("below", lambda v: ~np.isnan(v), "a number")


class Trace(Watcher):
    """The values of fn(θ_n) at some steps, which the result has along its axis `step`.

    Args:
        fn: A function of the iterate. By default, the iterate itself.
        at: The steps, as a number, a list or a range, where 0 is the start. Under a budget they count evaluations.
            By default there are at most 101: the start, and others spaced evenly in log n.
        whole_step: Whether `fn` takes a `Step` in place of the iterate.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> halving = js.GradientDescent(0.25)
        >>> result = js.simulate(halving, jnp.square, 8.0, runs=1, steps=2, record={"path": js.Trace(at=[0, 2])})
        >>> result["path"].values.ravel().tolist()
        [8.0, 2.0]
    """

    at: Any = static(default=None)
    outlives_divergence: ClassVar[bool] = False

    @property
    def is_sampled(self) -> bool:
        return True
