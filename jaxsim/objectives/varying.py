"""Objectives that change with the step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsim.objectives.base import RandomObjective
from jaxsim.parts.base import Number, Part, PyTree, describe, optional, parts_of


class TimeVarying(Part):
    """An objective `fn(theta, n)` that changes with the step n, such as one whose optimum drifts.

    All the measurements and slopes of step n are taken at that n, and those before the first step at n = 0. It
    counts steps under a budget too. In a record, `step.objective` is the objective of that step.

    Args:
        fn: `fn(theta, n)`, where n is an integer array. Wrap it in `Objective` to sweep its parameters. As the `fn`
            of `Stochastic` or `Stateful`, it takes their arguments after n, as in `fn(theta, n, key)`.
        n: A step to hold it at, as `at` does. By default it moves with the run.

    Example:
        >>> import jaxsim as js
        >>> drifting = js.TimeVarying(lambda theta, n: (theta - n) ** 2)
        >>> drifting.at(3)(1.0)
        4.0
        >>> js.simulate(js.GradientDescent(0.5), drifting, 0.0, runs=1, steps=7)["theta"].item()
        7.0
    """

    fn: Callable[..., Any]
    n: int | None = optional(default=None, kw_only=True)

    def at(self, n: Number) -> "TimeVarying":
        """Hold the objective at one step.

        Args:
            n: The number of the step.

        Returns:
            That step's objective, which is a function of the point alone.
        """
        return self.with_setting("n", n)

    def __call__(self, theta: PyTree, n: Number = None) -> Any:
        objective = self if n is None else self.at(n)
        return call(objective, theta)

    def check(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"TimeVarying takes a function fn(theta, n), but got {describe(self.fn)}.")
        if isinstance(self.fn, RandomObjective):
            name = type(self.fn).__name__
            raise TypeError(f"TimeVarying takes a plain function. Put it inside: js.{name}(js.TimeVarying(fn), …).")
        if self.n is not None:
            self.require_count("n", 0)


def _is_moving(node: Any) -> bool:
    """Whether this is a `TimeVarying` that is not held at a step."""
    return isinstance(node, TimeVarying) and node.n is None


def is_time_varying(objective: Any) -> bool:
    return any(map(_is_moving, parts_of(objective)))


def at_step(objective: Any, n: Number) -> Any:
    """The objective of step n."""
    if not is_time_varying(objective):
        return objective
    n = jnp.asarray(n)
    return jax.tree.map(lambda node: node.at(n) if _is_moving(node) else node, objective, is_leaf=_is_moving)


def call(fn: Callable[..., Any], theta: PyTree, *others: Any) -> Any:
    """`fn(theta, *others)`, with the step in between if `fn` is `TimeVarying`."""
    if not isinstance(fn, TimeVarying):
        return fn(theta, *others)
    if fn.n is None:
        raise TypeError(
            "A TimeVarying objective has a value only at a step. Use objective.at(n), or in a record with "
            "whole_step=True, step.objective."
        )
    return fn.fn(theta, fn.n, *others)
