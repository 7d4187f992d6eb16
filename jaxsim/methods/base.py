"""What every method is: pure `init` and `step` functions over a `State`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import Function, first_state
from jaxsim.objectives.oracle import Oracle, Shield
from jaxsim.objectives.varying import at_step
from jaxsim.parts import streams
from jaxsim.parts.base import Fixed, Number, Part, PyTree, lists_as_arrays
from jaxsim.parts.layout import Layout, ravel

COUNTS = ("evaluations", "gradient_evaluations", "moves")
_EXCHANGE_SIZE = 2**24  # Keeps the numbers of one step's measurements, and so their noise, apart.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """The iterate as a flat vector `x`, and whatever else the method remembers."""

    x: Array
    memory: PyTree
    layout: Layout = dataclasses.field(metadata={"static": True})
    objective_state: PyTree = None
    """What a `Stateful` objective, or correlated noise, remembers. It is not the method's to read."""

    @property
    def theta(self) -> PyTree:
        """The iterate in the shape of the start."""
        return self.layout.unravel(self.x)

    def replace(self, **changes: Any) -> "State":
        return dataclasses.replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info:
    """What happened in one step."""

    diagnostics: dict[str, Array] = dataclasses.field(default_factory=dict)
    counts: dict[str, Number] = dataclasses.field(default_factory=dict)
    """What this step adds to `evaluations`, `gradient_evaluations`, `moves` and any count of the method's own."""
    watched: tuple[Array, ...] = ()
    """The run has diverged unless these are finite: the measurements, and the iterate before and after projection."""

    @property
    def finite(self) -> Array:
        return jnp.array([jnp.all(jnp.isfinite(array)) for array in self.watched], bool).all()

    def __add__(self, other: "Info") -> "Info":
        names = self.counts | other.counts
        counts = {name: self.counts.get(name, 0) + other.counts.get(name, 0) for name in names}
        return Info(self.diagnostics | other.diagnostics, counts, self.watched + other.watched)


class Method(Part):
    """An optimizer. A subclass writes `advance`, and `remember` if it has a memory."""

    notices: ClassVar[dict[str, str]] = {}
    """For each of the method's own counts that the user should hear of, what it means."""

    def remember(self, x: Array, key: Array) -> PyTree:
        """The memory at the start."""
        return ()

    def prepare(self, state: State, oracle: Oracle, key: Array) -> tuple[State, Info]:
        """Any look at the objective before the first step."""
        return state, Info()

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        """Step n, counted from 1."""
        raise NotImplementedError

    def first_state(self, theta0: PyTree, key: Array) -> State:
        theta0 = lists_as_arrays(theta0)
        x = ravel(theta0)
        return State(x, self.remember(x, key), Layout.of(theta0))

    def comparison(self, n: Number) -> Number:
        """Steps with the same number have their values compared, so they share any common random numbers.

        n is a Python integer under `Optimizer`, and traced under `simulate`.
        """
        return n

    def init(
        self, theta0: PyTree, objective: Function, key: Array, *, shield: Shield | None = None
    ) -> tuple[State, Info]:
        """The state before step 1, and what it cost. Pure, for your own `vmap` and `scan`. See `step`."""

        def begin(key: Array) -> tuple[State, Info]:
            state = self.first_state(theta0, key).replace(objective_state=first_state(objective, key))
            return self.prepare(state, Oracle(at_step(objective, 0), state.layout, key, shield=shield), key)

        state, info = streams.call_with_key(begin, key)
        return state, Info(counts=dict.fromkeys(COUNTS, 0), watched=(state.x,)) + info

    def step(
        self,
        state: State,
        objective: Function,
        key: Array,
        n: Number,
        *,
        common_key: Array | None = None,
        shield: Shield | None = None,
    ) -> tuple[State, Info]:
        """One step. Pure, for your own `vmap` and `scan`.

        Args:
            state: What `init` or the last step returned.
            objective: The same at every step.
            key: A fresh key.
            n: The number of the step, from 1.
            common_key: The key of step `comparison(n)`, for common random numbers. By default, `key`.
            shield: Keeps points that are not finite from the objective.

        Returns:
            The next state, and what happened.
        """
        oracle = Oracle(at_step(objective, n), state.layout, key, common_key, shield)
        state, info = streams.call_with_key(lambda key: self.advance(state, oracle, key, jnp.asarray(n)), key)
        return state, Info(counts=dict.fromkeys(COUNTS, 0) | {"moves": 1}, watched=(state.x,)) + info


class Proposal(NamedTuple):
    """Flat points to measure: a list of them or the rows of a matrix."""

    points: Sequence[Array] | Array
    memo: PyTree = None
    """Handed back with the values."""


class Measured(NamedTuple):
    """The answers to a proposal."""

    values: Array
    objective_state: PyTree
    info: Info


Measure = Callable[[Sequence[Array] | Array, PyTree], Measured]
"""It is given the points and the objective's state."""


class Exchange(NamedTuple):
    """One round of questions to the objective. The exchanges of a step are all given the step's key."""

    propose: Callable[[State, Array, Array], Proposal]
    update: Callable[[State, PyTree, Array, Array], tuple[State, Info]]
    when: Callable[[Array], Array] | None = None
    """Whether the exchange takes place at step n. By default it always does."""

    def is_due(self, n: Array) -> Array | bool:
        return True if self.when is None else self.when(n)

    def ask(self, state: State, key: Array, n: Array) -> Proposal:
        if not isinstance(proposal := self.propose(state, key, n), tuple) or len(proposal) != 2:
            raise TypeError(f"propose must return js.Proposal(points, memo), not a {type(proposal).__name__}.")
        return Proposal(*proposal)

    def hold(self, state: State, key: Array, n: Array, measure: Measure) -> tuple[State, Info]:
        """The whole round, if it is due: propose, have the points measured, and update.

        `simulate` measures with the objective, and `Optimizer` with the values that it was told.
        """

        def take_place(state: State) -> tuple[State, Info, Fixed]:
            points, memo = self.ask(state, key, n)
            values, objective_state, measuring = measure(points, state.objective_state)
            match outcome := self.update(state, memo, values, n):
                case (State() as state, Info() as info):
                    state = state.replace(objective_state=objective_state)
                    return state, info + measuring, Fixed(len(values))
            raise TypeError(f"update must return the pair (state, js.Info()), not a {type(outcome).__name__}.")

        if self.when is None:
            state, info, size = take_place(state)
            return state, info + Info(counts={"evaluations": size.value})
        is_due = jnp.asarray(self.when(n), bool)
        _, nothing, size = jax.tree.map(jnp.zeros_like, jax.eval_shape(take_place, state))
        state, info, _ = jax.lax.cond(is_due, take_place, lambda state: (state, nothing, size), state)
        # Counted outside the branch, the cost plainly follows from n, and so a budget can be planned.
        return state, info + Info(counts={"evaluations": size.value * is_due.astype(int)})


class MeasuringMethod(Method):
    """A method that sees only values, written as two halves: `propose` and `update`.

    `step` composes the halves, and `Optimizer` calls them apart. Evaluations are counted for you.
    """

    takes_failures: ClassVar[bool] = False
    """Whether `update` copes with NaN and infinite values. If not, `Optimizer` skips a step that has one."""

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        raise NotImplementedError

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        raise NotImplementedError

    def opening(self) -> list[Exchange]:
        """Measurements before the first step, made with n = 0."""
        return []

    def exchanges(self) -> list[Exchange]:
        """The rounds of one step, for a method whose later points depend on earlier values."""
        return [Exchange(self.propose, self.update)]

    def prepare(self, state: State, oracle: Oracle, key: Array) -> tuple[State, Info]:
        return _converse(self.opening(), state, oracle, key, jnp.asarray(0))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        return _converse(self.exchanges(), state, oracle, key, n)


def _converse(exchanges: list[Exchange], state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
    def measure(first_index: int, points: Sequence[Array] | Array, objective_state: PyTree) -> Measured:
        values, after = oracle.measure_all(points, objective_state, first_index=first_index, dtype=state.x.dtype)
        return Measured(values, after, Info(watched=(values,)))

    info = Info()
    for number, exchange in enumerate(exchanges):
        state, outcome = exchange.hold(state, key, n, functools.partial(measure, number * _EXCHANGE_SIZE))
        info += outcome
    return state, info
