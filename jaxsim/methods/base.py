"""What every method is: pure `init` and `step` functions over a `State`."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import Function, first_state
from jaxsim.objectives.oracle import Oracle, Shield
from jaxsim.objectives.varying import at_step
from jaxsim.parts import streams
from jaxsim.parts.base import Number, Part, PyTree
from jaxsim.parts.layout import Layout, ravel
from jaxsim.parts.values import lists_as_arrays

COUNTS = ("evaluations", "gradient_evaluations", "moves")
"""Every method has these counts."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """Where one run of a method stands. `Method.init` makes it, and each step returns the next.

    Args:
        x: The iterate, as one flat vector.
        memory: Whatever else the method remembers, as a pytree of arrays.
        layout: The structure of the start. `layout.unravel(v)` gives any flat vector that structure.
        objective_state: What a `Stateful` objective, or correlated noise, remembers. It is not the method's to read.

    Example:
        >>> import jax
        >>> import jaxsim as js
        >>> state = js.GradientDescent(0.1).first_state({"a": [1.0, 2.0], "b": 3.0}, jax.random.key(0))
        >>> state.x.tolist(), state.replace(x=2 * state.x).theta["a"].tolist()
        ([1.0, 2.0, 3.0], [2.0, 4.0])
    """

    x: Array
    memory: PyTree
    layout: Layout = dataclasses.field(metadata={"static": True})
    objective_state: PyTree = None

    @property
    def theta(self) -> PyTree:
        """The iterate in the shape of the start."""
        return self.layout.unravel(self.x)

    def replace(self, **changes: Any) -> "State":
        """Change some fields.

        Args:
            **changes: The new values, such as `x` and `memory`.

        Returns:
            A copy with those values.
        """
        return dataclasses.replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info:
    """What happened in one step. Adding two joins their diagnostics and sums their counts.

    Args:
        diagnostics: Arrays by name, which a record with `whole_step=True` can read.
        counts: What the step adds to `evaluations`, `gradient_evaluations`, `moves` and any count of the method's
            own. The result has each total.
        watched: Arrays that must be finite, or else the run has diverged. The new iterate is added for you, and so
            are the values that a `MeasuringMethod` is given.

    Example:
        >>> import jaxsim as js
        >>> (js.Info(counts={"evaluations": 2}) + js.Info(counts={"evaluations": 1, "refusals": 1})).counts
        {'evaluations': 3, 'refusals': 1}
    """

    diagnostics: dict[str, Array] = dataclasses.field(default_factory=dict)
    counts: dict[str, Number] = dataclasses.field(default_factory=dict)
    watched: tuple[Array, ...] = ()

    @property
    def finite(self) -> Array:
        """Whether all that is watched is finite."""
        flags = [jnp.all(jnp.isfinite(array)) for array in self.watched]
        return jnp.array(flags, bool).all()

    def __add__(self, other: "Info") -> "Info":
        names = self.counts | other.counts
        return Info(
            diagnostics=self.diagnostics | other.diagnostics,
            counts={name: self.counts.get(name, 0) + other.counts.get(name, 0) for name in names},
            watched=self.watched + other.watched,
        )


class Method(Part):
    """The base of all optimizers. A subclass writes `advance`, and `remember` if it has a memory.

    Subclass this one to differentiate the objective. A method that needs only values is a `MeasuringMethod`, and can
    then be given to `minimize` too.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> class SignDescent(js.Method):
        ...     step_size: float
        ...     def advance(self, state, oracle, key, n):
        ...         gradient = jax.grad(oracle.value)(state.x)
        ...         x = state.x - self.step_size * jnp.sign(gradient)
        ...         return state.replace(x=x), js.Info(counts={"gradient_evaluations": 1})
        >>> js.simulate(SignDescent(0.5), jnp.square, 8.0, runs=1, steps=4)["theta"].item()
        6.0
    """

    notices: ClassVar[dict[str, str]] = {}
    """For each of the method's own counts that the user should hear of, what it means."""

    def remember(self, x: Array, key: Array) -> PyTree:
        """Make the memory that a run starts with.

        Args:
            x: The flat start.
            key: A random key.

        Returns:
            A pytree of arrays, whose structure and shapes every step must keep. By default it is empty.
        """
        return ()

    def prepare(self, state: State, oracle: Oracle, key: Array) -> tuple[State, Info]:
        """Look at the objective before the first step. By default it does nothing.

        Args:
            state: What `first_state` made.
            oracle: The objective, as in `advance`.
            key: A random key.

        Returns:
            The state before step 1, and what the look cost.
        """
        return state, Info()

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        """The method's rule for one step.

        Args:
            state: Where the run stands.
            oracle: The objective, as a function of flat points. `oracle.value(x)` is free of noise, and
                `oracle.measure(x, index)` is a measurement. Give each measurement of a step its own index.
            key: The step's random key.
            n: The number of the step, from 1.

        Returns:
            The next state, and an `Info` that counts the evaluations and gradients that were used.
        """
        raise NotImplementedError

    def first_state(self, theta0: PyTree, key: Array) -> State:
        """Make a state without looking at the objective. `init` begins with this.

        Args:
            theta0: The start: a number, an array or a pytree.
            key: A random key.

        Returns:
            The state at the start, with the memory from `remember`.
        """
        theta0 = lists_as_arrays(theta0)
        x = ravel(theta0)
        return State(x=x, memory=self.remember(x, key), layout=Layout.of(theta0))

    def comparison(self, n: Number) -> Number:
        """Say which steps have their values compared with each other, so that they share common random numbers.

        Args:
            n: The number of a step. It is a Python integer under `Optimizer`, and traced under `simulate`.

        Returns:
            A number that is the same for all the steps of one comparison. By default n: each step stands alone.
        """
        return n

    def init(
        self, theta0: PyTree, objective: Function, key: Array, *, shield: Shield | None = None
    ) -> tuple[State, Info]:
        """Begin a run. It is pure, for your own `vmap` and `scan`.

        Args:
            theta0: The start: a number, an array or a pytree.
            objective: The function to minimise.
            key: A fresh random key.
            shield: With this, `simulate` keeps points that are not finite from the objective.

        Returns:
            The state before step 1, and what it cost.
        """

        def begin(key: Array) -> tuple[State, Info]:
            state = self.first_state(theta0, key).replace(objective_state=first_state(objective, key))
            oracle = Oracle(at_step(objective, 0), state.layout, key, shield=shield)
            return self.prepare(state, oracle, key)

        state, info = streams.call_with_key(begin, key)
        return state, _common_info(state, moves=0) + info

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
        """Take one step. It is pure, for your own `vmap` and `scan`.

        Args:
            state: What `init` or the last step returned.
            objective: The same at every step.
            key: A fresh random key.
            n: The number of the step, from 1.
            common_key: The key of step `comparison(n)`, for common random numbers. By default, `key`.
            shield: With this, `simulate` keeps points that are not finite from the objective.

        Returns:
            The next state, and what happened.
        """
        oracle = Oracle(at_step(objective, n), state.layout, key, common_key, shield)

        def advance(key: Array) -> tuple[State, Info]:
            return self.advance(state, oracle, key, jnp.asarray(n))

        after, info = streams.call_with_key(advance, key)
        return after, _common_info(after, moves=1) + info


def _common_info(state: State, moves: int) -> Info:
    """What is counted and watched for every method."""
    return Info(counts=dict.fromkeys(COUNTS, 0) | {"moves": moves}, watched=(state.x,))
