"""Scoring many moves from one point."""

from jax import Array

import jaxsim as js
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import PyTree

FALL = {"fall": js.Mean(lambda step: step.diagnostics["fall"], whole_step=True)}
"""The record of a run's mean fall in loss."""


class Held(js.Method):
    """Makes another method's move, notes the fall in loss, and goes back."""

    inner: js.Method

    def remember(self, x: Array, key: Array) -> PyTree:
        return self.inner.remember(x, key)

    def advance(self, state: js.State, oracle: Oracle, key: Array, n: Array) -> tuple[js.State, js.Info]:
        moved, info = self.inner.advance(state, oracle, key, n)
        fall = oracle.value(state.x) - oracle.value(moved.x)
        return moved.replace(x=state.x), info + js.Info({"fall": fall})
