"""What records and traces share: what they look at, and the steps at which they are sampled."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsim.parts.base import Part, PyTree, describe, require_function, static
from jaxsim.parts.values import distinct

_DEFAULT_SAMPLES = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Step:
    """All that is known after step n of one run. A record made with `whole_step=True` is given this.

    Args:
        theta: The iterate, in the shape of the start.
        n: The number of the step. It is 0 at the start.
        state: The method's `State`, with its `memory` and the objective's.
        diagnostics: The method's own, for this step. At n = 0 they are NaN.
        counts: The totals so far of `evaluations`, `gradient_evaluations`, `moves` and the method's own counts.
        method: The method, with the values that any sweep gives this run.
        objective: The objective, likewise. Calling it gives the noise-free value, at step n if it is `TimeVarying`.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> record = {"cost": js.Trace(lambda step: step.counts["evaluations"], at=[1, 5], whole_step=True)}
        >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Uniform()), jnp.square, 1.0, runs=1, steps=5, record=record)
        >>> result["cost"].values.ravel().tolist()
        [2.0, 10.0]
    """

    theta: PyTree
    n: Array
    state: Any
    diagnostics: dict[str, Array]
    counts: dict[str, Array]
    method: Any
    objective: Any


def identity(theta: PyTree) -> PyTree:
    return theta


class Watcher(Part):
    """Looks at `fn(theta)`, or with `whole_step=True` at `fn(step)`.

    A subclass declares the field `at`, since its place among the arguments varies. Under a budget, every n here, and
    `at`, counts evaluations in place of steps.
    """

    fn: Callable[[Any], PyTree] = identity
    whole_step: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        at = vars(self).pop("at", None)  # `Part` would make a float of an integer, and an array of a range.
        super().__post_init__()
        # A range stays one, so that its size can be refused before it takes any memory.
        vars(self)["at"] = at if at is None or isinstance(at, range) else np.atleast_1d(at)

    @property
    def is_sampled(self) -> bool:
        """Whether the result has it along `step`."""
        return _at(self) is not None

    @property
    def most_samples(self) -> int:
        """How many samples it takes at most, if it is sampled."""
        at = _at(self)
        return _DEFAULT_SAMPLES + 1 if at is None else len(at)

    def stops(self, steps: int) -> np.ndarray:
        """List the steps at which it is sampled.

        Args:
            steps: The length of the run.

        Returns:
            The steps, sorted and each once.
        """
        at = _at(self)
        if at is None:
            evenly_in_log = np.geomspace(1, max(steps, 1), _DEFAULT_SAMPLES).round().clip(max=steps)
            at = np.append(0, evenly_in_log)
        elif isinstance(at, range):
            at = np.arange(at.start, at.stop, at.step)
        return distinct(at).astype(np.int64, copy=False)

    def check(self) -> None:
        require_function(self, "fn")

    def check_steps(self, steps: int) -> None:
        """Raise `ValueError` if a run of this length cannot give the record. By default any can.

        Args:
            steps: The length of the run.
        """

    def check_stops(self, steps: int) -> None:
        """Raise `ValueError` unless `at` holds steps of a run of this length.

        Args:
            steps: The length of the run.
        """
        at = _at(self)
        wanted = None if at is None else _unmet_need(at, steps)
        if wanted is not None:
            raise ValueError(f"{type(self).__name__}: at must be {wanted}, but it is {describe(at)}.")


def _at(watcher: Watcher) -> Any:
    """None, a range or an array."""
    return vars(watcher).get("at")


def _unmet_need(at: Any, steps: int) -> str | None:
    """What `at` should be and is not, if anything."""
    if isinstance(at, range):
        at = np.array([*at[:1], *at[-1:]])  # Its ends decide.
    if at.dtype.kind not in "iuf" or at.ndim != 1 or at.size == 0:
        return "a list of steps"
    if np.any(at != at.round()):
        return "whole numbers (round them)"
    if at.min() < 0 or at.max() > steps:
        return f"from 0 to steps ({steps}), or to the budget in its place"
    return None
