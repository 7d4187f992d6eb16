"""Random Pursuit (Stich, Müller and Gärtner, 2013), for comparison. It probes the current direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Exchange, Info, MeasuringMethod, Proposal, State
from jaxsim.methods.ray import move, offered_direction
from jaxsim.parts.base import Number, PyTree


class Memory(NamedTuple):
    loss: Array
    limit: Array
    """The longest move to try."""
    trial: Array


class RandomPursuit(MeasuringMethod):
    """A line search along ±u, by the parabola through the loss at θ and θ ± delta·u. It is exact on quadratics.

    The parabola's minimum is measured too, and taken only if it is lower, so a move costs three evaluations. Where
    the parabola has no minimum, the trial goes downhill by at most 1 + ‖θ‖. It is meant for noise-free losses.

    >>> result = js.simulate(js.RandomPursuit(), lambda x: (x - 2) ** 2, 5.0, runs=1, steps=1)
    >>> round(result["theta"].item(), 5), result["evaluations"].item()
    (2.0, 4)
    """

    delta: Number | None = None

    def remember(self, x: Array, key: Array) -> Memory:
        return Memory(*jnp.array([0, jnp.inf, 0], x.dtype))

    def opening(self) -> list[Exchange]:
        def keep(state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
            return state.replace(memory=state.memory._replace(loss=values[0])), Info()

        return [Exchange(lambda state, key, n: Proposal([state.x]), keep)]

    def exchanges(self) -> list[Exchange]:
        return [Exchange(self._straddle, self._fit), *super().exchanges()]

    def _straddle(self, state: State, key: Array, n: Array) -> Proposal:
        x, u = state.x, offered_direction(key, state.x)
        delta = float(jnp.finfo(x.dtype).eps) ** 0.25 * (1 + jnp.linalg.norm(x)) if self.delta is None else self.delta
        return Proposal([x + delta * u, x - delta * u], delta)

    def _fit(self, state: State, delta: Array, values: Array, n: Array) -> tuple[State, Info]:
        slope, curvature = (values[0] - values[1]) / (2 * delta), (values.sum() - 2 * state.memory.loss) / delta**2
        length = jnp.where(curvature > 0, abs(slope) / curvature, 1 + jnp.linalg.norm(state.x))
        trial = -jnp.sign(slope) * jnp.minimum(length, state.memory.limit)
        return state.replace(memory=state.memory._replace(trial=trial)), Info()

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        u = offered_direction(key, state.x)
        return Proposal([state.x + state.memory.trial * u], u)

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        loss, limit, trial = state.memory
        lower = values[0] <= loss
        memory = Memory(jnp.minimum(values[0], loss), jnp.where(lower, 4 * limit, abs(trial) / 4), trial)
        return move(state.replace(memory=memory), memo, jnp.where(lower, trial, 0), {})

    def check(self) -> None:
        if self.delta is not None:
            self.require_positive("delta")
