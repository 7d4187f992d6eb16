"""Methods that see only values. A step is one or more exchanges: points go out, and their values come back."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import PyTree
from jaxsim.parts.pytrees import Fixed

_INDICES_PER_EXCHANGE = 2**24
"""Each exchange of a step numbers its measurements from a multiple of this, which keeps their noise apart."""


class Proposal(NamedTuple):
    """The points that a method wants measured.

    Args:
        points: Flat points, as a list or as the rows of a matrix. Their number must be the same at every step.
        memo: Anything that the update will need, such as the direction that was drawn. It is handed back with the
            values.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> x, offset = jnp.zeros(2), jnp.array([0.5, 0.0])
        >>> len(js.Proposal([x + offset, x - offset], memo=offset).points)
        2
    """

    points: Sequence[Array] | Array
    memo: PyTree = None


class Measured(NamedTuple):
    """The answers to a proposal."""

    values: Array
    objective_state: PyTree
    info: Info


Measure = Callable[[Sequence[Array] | Array, PyTree], Measured]
"""It is given the points and the objective's state."""


class Exchange(NamedTuple):
    """One round of questions to the objective. The exchanges of a step are all given the step's key.

    Args:
        propose: `(state, key, n)` → a `Proposal`.
        update: `(state, memo, values, n)` → the next state and an `Info`.
        when: `n` → whether the exchange takes place at step n. By default it always does.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class Watchful(js.SPSA2):
        ...     def exchanges(self):  # It also measures its iterate, at every tenth step.
        ...         look = js.Exchange(
        ...             propose=lambda state, key, n: js.Proposal([state.x]),
        ...             update=lambda state, memo, values, n: (state, js.Info({"loss": values[0]})),
        ...             when=lambda n: n % 10 == 0,
        ...         )
        ...         return [*super().exchanges(), look]
        >>> js.simulate(Watchful(0.1, 0.1, js.Uniform()), jnp.square, 1.0, runs=1, steps=30)["evaluations"].item()
        63
    """

    propose: Callable[[State, Array, Array], Proposal]
    update: Callable[[State, PyTree, Array, Array], tuple[State, Info]]
    when: Callable[[Array], Array] | None = None

    def is_due(self, n: Array) -> Array | bool:
        """Consult `when`.

        Args:
            n: The number of a step.

        Returns:
            Whether the exchange takes place at that step.
        """
        return True if self.when is None else self.when(n)

    def ask(self, state: State, key: Array, n: Array) -> Proposal:
        """Call `propose`, and check what it returns.

        Args:
            state: Where the run stands.
            key: The step's random key.
            n: The number of the step.

        Returns:
            The points to measure, and the memo.
        """
        proposal = self.propose(state, key, n)
        if not isinstance(proposal, tuple) or len(proposal) != 2:
            raise TypeError(f"propose must return js.Proposal(points, memo), not a {type(proposal).__name__}.")
        return Proposal(*proposal)

    def hold(self, state: State, key: Array, n: Array, measure: Measure) -> tuple[State, Info]:
        """Go through the whole round, if it is due: propose, have the points measured, and update.

        Args:
            state: Where the run stands.
            key: The step's random key.
            n: The number of the step.
            measure: What answers the proposal. `simulate` measures the objective, and `Optimizer` gives the values
                that it was told.

        Returns:
            The next state, and an `Info` that counts the evaluations.
        """

        def take_place(state: State) -> tuple[State, Info, Fixed]:
            """The last result is the number of points. As `Fixed`, it leaves a `cond` as a Python integer."""
            points, memo = self.ask(state, key, n)
            values, objective_state, measuring_info = measure(points, state.objective_state)
            state, info = _checked_outcome(self.update(state, memo, values, n))
            return state.replace(objective_state=objective_state), info + measuring_info, Fixed(len(values))

        if self.when is None:
            state, info, size = take_place(state)
            return state, info + Info(counts={"evaluations": size.value})

        is_due = jnp.asarray(self.when(n), bool)
        _, empty_info, size = jax.tree.map(jnp.zeros_like, jax.eval_shape(take_place, state))

        def skip(state: State) -> tuple[State, Info, Fixed]:
            return state, empty_info, size

        state, info, _ = jax.lax.cond(is_due, take_place, skip, state)
        # Counted outside the branch, the cost plainly follows from n, and so a budget can be planned.
        return state, info + Info(counts={"evaluations": size.value * is_due.astype(int)})


class MeasuringMethod(Method):
    """The base of methods that see only values. A subclass writes a step's two halves, `propose` and `update`.

    `simulate` joins the halves, and `Optimizer` calls them apart. Evaluations are counted for you.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class BetterSide(js.MeasuringMethod):
        ...     radius: float
        ...     def propose(self, state, key, n):
        ...         offset = self.radius * js.Rademacher().sample(key, state.x)
        ...         return js.Proposal([state.x + offset, state.x - offset], memo=offset)
        ...     def update(self, state, memo, values, n):
        ...         return state.replace(x=state.x + jnp.sign(values[1] - values[0]) * memo), js.Info()
        >>> result = js.simulate(BetterSide(0.5), jnp.square, 8.0, runs=1, steps=4)
        >>> result["theta"].item(), result["evaluations"].item()
        (6.0, 8)
    """

    takes_failures: ClassVar[bool] = False
    """Whether `update` copes with NaN and infinite values. If not, `Optimizer` skips a step that has one."""

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        """Choose where to measure.

        Args:
            state: Where the run stands.
            key: The step's random key.
            n: The number of the step, from 1.

        Returns:
            The flat points, and a memo for `update`.
        """
        raise NotImplementedError

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        """Take in the values, and move.

        Args:
            state: The same that `propose` was given.
            memo: That of the proposal.
            values: The measurement at each of its points, in order.
            n: The number of the step, from 1.

        Returns:
            The next state, and an `Info` with any diagnostics and counts of the method's own.
        """
        raise NotImplementedError

    def opening(self) -> list[Exchange]:
        """Ask for measurements before the first step.

        Returns:
            Exchanges that are held once, in order, with n = 0. By default there are none.
        """
        return []

    def exchanges(self) -> list[Exchange]:
        """Split a step into rounds, for a method whose later points depend on earlier values.

        Returns:
            The exchanges of each step, in order. By default there is one, of `propose` and `update`.
        """
        return [Exchange(self.propose, self.update)]

    def prepare(self, state: State, oracle: Oracle, key: Array) -> tuple[State, Info]:
        return _hold_all(self.opening(), state, oracle, key, jnp.asarray(0))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        return _hold_all(self.exchanges(), state, oracle, key, n)


def _checked_outcome(outcome: object) -> tuple[State, Info]:
    match outcome:
        case (State() as state, Info() as info):
            return state, info
    raise TypeError(f"update must return the pair (state, js.Info()), not a {type(outcome).__name__}.")


def _hold_all(exchanges: list[Exchange], state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
    def measure(first_index: int, points: Sequence[Array] | Array, objective_state: PyTree) -> Measured:
        values, after = oracle.measure_all(points, objective_state, first_index=first_index, dtype=state.x.dtype)
        return Measured(values, objective_state=after, info=Info(watched=(values,)))

    total = Info()
    for number, exchange in enumerate(exchanges):
        state, info = exchange.hold(state, key, n, functools.partial(measure, number * _INDICES_PER_EXCHANGE))
        total += info
    return state, total
