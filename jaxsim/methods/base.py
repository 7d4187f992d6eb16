"""What every method is: pure `init` and `step` functions over a `State`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import Function, Oracle
from jaxsim.parts.base import Number, Part, PyTree, lists_as_arrays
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

    def init(self, theta0: PyTree, objective: Function, key: Array) -> tuple[State, Info]:
        """The state before step 1, and what it cost. Pure, for your own `vmap` and `scan`."""
        state = self.first_state(theta0, key)
        state, info = self.prepare(state, Oracle(objective, state.layout, key), key)
        return state, Info(counts=dict.fromkeys(COUNTS, 0), watched=(state.x,)) + info

    def step(self, state: State, objective: Function, key: Array, n: Number) -> tuple[State, Info]:
        """Step n, counted from 1, with a fresh key. Pure, for your own `vmap` and `scan`."""
        state, info = self.advance(state, Oracle(objective, state.layout, key), key, jnp.asarray(n))
        return state, Info(counts=dict.fromkeys(COUNTS, 0) | {"moves": 1}, watched=(state.x,)) + info


class Proposal(NamedTuple):
    """Flat points to measure: a list of them or the rows of a matrix."""

    points: Sequence[Array] | Array
    memo: PyTree = None
    """Handed back with the values."""


class Exchange(NamedTuple):
    """One round of questions to the objective. The exchanges of a step are all given the step's key."""

    propose: Callable[[State, Array, Array], Proposal]
    update: Callable[[State, PyTree, Array, Array], tuple[State, Info]]
    when: Callable[[Array], Array] | None = None
    """Whether the exchange takes place at step n. By default it always does."""

    def ask(self, state: State, key: Array, n: Array) -> Proposal:
        if not isinstance(proposal := self.propose(state, key, n), tuple) or len(proposal) != 2:
            raise TypeError(f"propose must return js.Proposal(points, memo), not a {type(proposal).__name__}.")
        return Proposal(*proposal)

    def tell(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        match outcome := self.update(state, memo, values, n):
            case (State(), Info()):
                return outcome
        raise TypeError(f"update must return the pair (state, js.Info()), not a {type(outcome).__name__}.")


class MeasuringMethod(Method):
    """A method that sees only values, written as two halves: `propose` and `update`.

    `step` composes the halves, and `Optimizer` calls them apart. Evaluations are counted for you.
    """

    takes_failures: ClassVar[bool] = False
    """Whether `update` copes with NaN and infinite values. If not, `Optimizer` skips a step that has one."""

    def comparison(self, n: int) -> int:
        """Steps with the same number have their values compared, so they should share any common random numbers."""
        return n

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
    info = Info()
    for number, exchange in enumerate(exchanges):

        def hold(state: State, exchange: Exchange = exchange, number: int = number) -> tuple[State, Info]:
            points, memo = exchange.ask(state, key, n)
            values = _measure(oracle, points, number * _EXCHANGE_SIZE, state.x.dtype)
            state, outcome = exchange.tell(state, memo, values, n)
            return state, outcome + Info(counts={"evaluations": len(values)}, watched=(values,))

        state, outcome = hold(state) if exchange.when is None else _only_if(exchange.when(n), hold, state)
        info += outcome
    return state, info


def _only_if(condition: Array, hold: Callable[[State], tuple[State, Info]], state: State) -> tuple[State, Info]:
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(hold, state)[1])
    return jax.lax.cond(condition, hold, lambda state: (state, nothing), state)


def _measure(oracle: Oracle, points: Sequence[Array] | Array, first_index: int, dtype: Any) -> Array:
    if len(points) > 4:
        return jax.vmap(oracle.measure)(jnp.asarray(points), first_index + jnp.arange(len(points)))
    return jnp.array([oracle.measure(x, first_index + i) for i, x in enumerate(points)], dtype)
