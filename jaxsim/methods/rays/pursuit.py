"""Random Pursuit, for comparison. It probes the offered direction and may go backwards, so it is not causal."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import Exchange, MeasuringMethod, Proposal
from jaxsim.methods.rays.world import Offer, RayMethod, move, next_offer, own_memory, with_own_memory
from jaxsim.parts.base import Number

_LIMIT_FACTOR = 4
"""The limit grows by this after a trial that is taken. After one that is not, it is the trial over this."""


class Memory(NamedTuple):
    """What `RandomPursuit` remembers."""

    loss: Array
    """At the iterate."""
    limit: Array
    """The longest move to try."""
    trial: Array
    """The signed length that this step tries."""


class RandomPursuit(RayMethod, MeasuringMethod):
    """A line search along ±u, by the parabola through the losses L at θ and L± at θ ± δ·u. It is exact on quadratics.

        s = −δ·(L₊ − L₋) / (2·(L₊ − 2L + L₋))

    The point θ + s·u is measured too, and taken only if it is no higher, so a move costs three evaluations. Where the
    parabola has no minimum, the trial goes downhill by at most 1 + ‖θ‖. It is meant for noise-free losses.

    Args:
        delta: δ. By default ∜(machine ε)·(1 + ‖θ‖).
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: Stich, Müller and Gärtner (2013).

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.RandomPursuit(), lambda x: (x - 2) ** 2, 5.0, runs=1, steps=1)
        >>> round(result["theta"].item(), 5), result["evaluations"].item()
        (2.0, 4)
    """

    delta: Number | None = None

    def remember(self, x: Array, key: Array) -> Memory:
        loss, limit, trial = jnp.array([0, jnp.inf, 0], x.dtype)
        return Memory(loss, limit, trial)

    def opening(self) -> list[Exchange]:
        return [Exchange(self._propose_start, self._keep_loss)]

    def exchanges(self) -> list[Exchange]:
        return [Exchange(self._straddle, self._fit_parabola), Exchange(self.propose, self.update)]

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        """The trial point. Both rounds of a step have the same key, and so the same direction."""
        offer = next_offer(self.directions, state, key, n)
        return Proposal([state.x + own_memory(state).trial * offer.direction], memo=offer)

    def update(self, state: State, memo: Offer, values: Array, n: Array) -> tuple[State, Info]:
        loss, limit, trial = own_memory(state)
        is_taken = values[0] <= loss
        memory = Memory(
            loss=jnp.minimum(values[0], loss),
            limit=jnp.where(is_taken, _LIMIT_FACTOR * limit, abs(trial) / _LIMIT_FACTOR),
            trial=trial,
        )
        length = jnp.where(is_taken, trial, 0)
        return move(with_own_memory(state, memory), memo, length, counts={})

    def _propose_start(self, state: State, key: Array, n: Array) -> Proposal:
        return Proposal([state.x])

    def _keep_loss(self, state: State, memo: None, values: Array, n: Array) -> tuple[State, Info]:
        return with_own_memory(state, own_memory(state)._replace(loss=values[0])), Info()

    def _straddle(self, state: State, key: Array, n: Array) -> Proposal:
        x, u = state.x, next_offer(self.directions, state, key, n).direction
        delta = self.delta
        if delta is None:  # The fourth root balances a second difference's rounding against its truncation.
            delta = float(jnp.finfo(x.dtype).eps) ** (1 / 4) * (1 + jnp.linalg.norm(x))
        return Proposal([x + delta * u, x - delta * u], memo=delta)

    def _fit_parabola(self, state: State, delta: Array, values: Array, n: Array) -> tuple[State, Info]:
        memory = own_memory(state)
        slope = (values[0] - values[1]) / (2 * delta)
        curvature = (values.sum() - 2 * memory.loss) / delta**2
        has_minimum = curvature > 0
        distance = jnp.where(has_minimum, abs(slope) / curvature, 1 + jnp.linalg.norm(state.x))
        downhill = -jnp.sign(slope)
        trial = downhill * jnp.minimum(distance, memory.limit)
        return with_own_memory(state, memory._replace(trial=trial)), Info()

    def check(self) -> None:
        if self.delta is not None:
            self.require_positive("delta")
