"""Causal ray controllers: they see past loss values and the offered direction, and never the objective."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Exchange, Info, MeasuringMethod, Proposal, State
from jaxsim.methods.ray import move, offered_direction
from jaxsim.parts.base import Number, PyTree


class Survey(NamedTuple):
    """Measurements that a controller asks for before a direction is offered."""

    points: Callable[[PyTree, Array, Array, Array], Sequence[Array] | Array]
    """(belief, x, key, n) → the flat points to measure."""
    learn: Callable[[PyTree, Array, Array, Array], PyTree]
    """(belief, points, values, n) → the next belief."""
    when: Callable[[Array], Array] | None = None


class CausalRay(MeasuringMethod):
    """A controller of ray lengths. A subclass writes `remember` (its first belief), `learn` and `length`.

    Each move begins with a survey, which by default measures the loss where the run stands. Only then is the
    direction drawn, from a key that the survey is not given. A negative length counts as 0.

    >>> class RunAndTumble(js.CausalRay):
    ...     def remember(self, x, key):
    ...         return x, jnp.full((), jnp.inf)  # The best point so far, and its loss.
    ...     def learn(self, belief, points, values, n):
    ...         better = values[0] < belief[1]
    ...         return jnp.where(better, points[0], belief[0]), jnp.minimum(values[0], belief[1])
    ...     def length(self, belief, x, direction, n):
    ...         return direction @ (belief[0] - x) + 0.1
    >>> result = js.simulate(RunAndTumble(), lambda x: x @ x, [3.0, 4.0], runs=100, steps=1_000)
    >>> bool((result["theta"] ** 2).mean() < 0.1)
    True
    """

    def probes(self, belief: PyTree, x: Array, key: Array, n: Array) -> Sequence[Array] | Array:
        return [x]

    def learn(self, belief: PyTree, points: Array, values: Array, n: Array) -> PyTree:
        raise NotImplementedError

    def length(self, belief: PyTree, x: Array, direction: Array, n: Array) -> Array:
        raise NotImplementedError

    def events(self, belief: PyTree) -> dict[str, Array]:
        """Conditions to count at each move."""
        return {}

    def warm_up(self) -> list[Survey]:
        """Surveys before the first move."""
        return []

    def surveys(self) -> list[Survey]:
        return [Survey(self.probes, self.learn)]

    def opening(self) -> list[Exchange]:
        return [_exchange(survey, number) for number, survey in enumerate(self.warm_up())]

    def exchanges(self) -> list[Exchange]:
        return [_exchange(survey, number) for number, survey in enumerate(self.surveys())] + super().exchanges()

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        return Proposal([], offered_direction(key, state.x))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        length = jnp.maximum(self.length(state.memory, state.x, memo, n), 0).astype(state.x.dtype)
        return move(state, memo, length, self.events(state.memory))


def _exchange(survey: Survey, number: int) -> Exchange:
    def propose(state: State, key: Array, n: Array) -> Proposal:
        points = jnp.asarray(survey.points(state.memory, state.x, jax.random.fold_in(key, number), n))
        return Proposal(points, points)

    def update(state: State, points: Array, values: Array, n: Array) -> tuple[State, Info]:
        learned = survey.learn(state.memory, points, values, n)
        return state.replace(
            memory=jax.tree.map(lambda a, b: jnp.asarray(b, jnp.result_type(a)), state.memory, learned)
        ), Info()

    return Exchange(propose, update, survey.when)


def probe_distance(delta: Number | None, x: Array) -> Array:
    """By default ∛(machine ε)·(1 + ‖θ‖), which suits noise-free losses."""
    return float(jnp.finfo(x.dtype).eps) ** (1 / 3) * (1 + jnp.sqrt(x @ x)) if delta is None else delta


def star(x: Array, directions: Array, delta: Number | None) -> Array:
    """x, then a probe along each direction."""
    return jnp.concatenate([x[None], x[None] + probe_distance(delta, x) * directions])


def differences(points: Array, values: Array) -> tuple[Array, Array]:
    """Unit rows from the first point to each other one, and the loss's mean slope along each."""
    offsets = points[1:] - points[:1]
    lengths = jnp.linalg.norm(offsets, axis=1)
    inverse = jnp.where(lengths > 0, 1 / lengths, 0)
    return offsets * inverse[:, None], (values[1:] - values[0]) * inverse


def random_directions(key: Array, x: Array, count: int) -> Array:
    return jax.vmap(offered_direction, (0, None))(jax.random.split(key, count), x)
