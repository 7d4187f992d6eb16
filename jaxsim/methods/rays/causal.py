"""Causal ray controllers: they see past loss values and the offered direction, and never the objective."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import Exchange, MeasuringMethod, Proposal
from jaxsim.methods.rays.world import Offer, RayMethod, move, next_offer, own_memory, with_own_memory
from jaxsim.parts.base import PyTree


class Survey(NamedTuple):
    """Measurements that a `CausalRay` asks for before a direction is offered.

    Args:
        points: `(belief, x, key, n)` → the flat points to measure, as a list or as the rows of a matrix.
        learn: `(belief, points, values, n)` → the next belief.
        when: `n` → whether the survey takes place at step n. By default it always does.

    Example:
        >>> import jaxsim as js
        >>> class EveryTenth(js.CausalRay):
        ...     def surveys(self):
        ...         return [js.Survey(self.probes, self.learn, when=lambda n: n % 10 == 0)]
        >>> [EveryTenth().surveys()[0].when(n) for n in (9, 10)]
        [False, True]
    """

    points: Callable[[PyTree, Array, Array, Array], Sequence[Array] | Array]
    learn: Callable[[PyTree, Array, Array, Array], PyTree]
    when: Callable[[Array], Array] | None = None


class CausalRay(RayMethod, MeasuringMethod):
    """The base of controllers that pick a ray's length from past loss values alone.

    What a controller remembers is its belief. A subclass writes `remember` (the first belief), `learn` and `length`.
    Each step is then

        belief ← learn(belief, points, their losses, n)
        θ ← θ + length(belief, θ, u, n)₊·u

    The points are those of `probes`: by default, just θ. Only once they are measured is the direction u drawn, from
    a key that `probes` is not given. So no loss along u can be seen before the length is chosen.

    Args:
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: the causal model of chemokinetic optimization; see docs/rays.md.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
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
        """Where to measure before a move.

        Args:
            belief: What the controller remembers.
            x: The flat iterate.
            key: A random key of this survey's own.
            n: The number of the step, from 1.

        Returns:
            Flat points, as a list or as the rows of a matrix. By default, just x.
        """
        return [x]

    def learn(self, belief: PyTree, points: Array, values: Array, n: Array) -> PyTree:
        """Take in the measurements.

        Args:
            belief: What the controller remembers.
            points: Those of `probes`, as rows.
            values: The loss at each.
            n: The number of the step, from 1.

        Returns:
            The next belief, with the same structure and shapes.
        """
        raise NotImplementedError

    def length(self, belief: PyTree, x: Array, direction: Array, n: Array) -> Array:
        """How far to go along the offered direction.

        Args:
            belief: What the controller remembers.
            x: The flat iterate.
            direction: A unit vector, or zeros if the world's exploration drew zeros.
            n: The number of the step, from 1.

        Returns:
            The length. A negative one counts as 0.
        """
        raise NotImplementedError

    def events(self, belief: PyTree) -> dict[str, Array]:
        """Conditions that the result should count.

        Args:
            belief: What the controller remembers as it moves.

        Returns:
            Flags by name. The result has, under each name, the number of moves at which it was true.
        """
        return {}

    def warm_up(self) -> list[Survey]:
        """Ask for measurements before the first move.

        Returns:
            Surveys that are made once, in order, with n = 0. By default there are none.
        """
        return []

    def surveys(self) -> list[Survey]:
        """Ask for measurements before each move.

        Returns:
            The surveys, in order. By default there is one, of `probes` and `learn`.
        """
        return [Survey(self.probes, self.learn)]

    def opening(self) -> list[Exchange]:
        return _as_exchanges(self.warm_up())

    def exchanges(self) -> list[Exchange]:
        return [*_as_exchanges(self.surveys()), Exchange(self.propose, self.update)]

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        """The move itself measures nothing."""
        return Proposal(points=[], memo=next_offer(self.directions, state, key, n))

    def update(self, state: State, memo: Offer, values: Array, n: Array) -> tuple[State, Info]:
        belief = own_memory(state)
        wanted = self.length(belief, state.x, memo.direction, n)
        length = jnp.maximum(wanted, 0).astype(state.x.dtype)
        return move(state, memo, length, self.events(belief))


def _as_exchanges(surveys: list[Survey]) -> list[Exchange]:
    return [_as_exchange(survey, number) for number, survey in enumerate(surveys)]


def _as_exchange(survey: Survey, number: int) -> Exchange:
    def propose(state: State, key: Array, n: Array) -> Proposal:
        own_key = jax.random.fold_in(key, number)  # The step's key would give the direction away.
        points = jnp.asarray(survey.points(own_memory(state), state.x, own_key, n))
        return Proposal(points, memo=points)

    def update(state: State, points: Array, values: Array, n: Array) -> tuple[State, Info]:
        belief = own_memory(state)
        learned = survey.learn(belief, points, values, n)
        in_same_dtypes = jax.tree.map(lambda old, new: jnp.asarray(new, jnp.result_type(old)), belief, learned)
        return with_own_memory(state, in_same_dtypes), Info()

    return Exchange(propose, update, survey.when)
