"""The loops of a traced program, taken apart into named pieces."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.tracing.graph import Graph, reached, replay


class Scan(NamedTuple):
    """A loop of known length: `state, row_out = body(*fixed, *state, *row)`."""

    body: Graph
    fixed: list[Any]
    first: list[Any]
    """The state before the first trip."""
    rows: list[Any]
    """Arrays with one row for each trip."""
    length: int
    reverse: bool

    @classmethod
    def of(cls, eqn: JaxprEqn, args: Sequence[Any]) -> "Scan":
        """The pieces of a `scan` equation that is given these arguments."""
        params = eqn.params
        if "ft_in" in params:  # Newer versions of JAX.
            fixed_count, state_count, _ = map(len, params["ft_in"].unpack())
        else:
            fixed_count, state_count = params["num_consts"], params["num_carry"]
        fixed, first, rows = _cut(args, fixed_count, state_count)
        return cls(Graph.of(params["jaxpr"]), fixed, first, rows, params["length"], params["reverse"])

    def state_and_row(self, results: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The body's results, as the next state and the rows that it puts out."""
        size = len(self.first)
        return list(results[:size]), list(results[size:])


class While(NamedTuple):
    """A loop of unknown length: while `condition(*condition_fixed, *state)`, `state = body(*fixed, *state)`.

    Under `vmap` the condition has a flag for each row of the state. A row then waits once its flag is down.
    """

    condition: Graph
    body: Graph
    condition_fixed: list[Any]
    fixed: list[Any]
    first: list[Any]

    @classmethod
    def of(cls, eqn: JaxprEqn, args: Sequence[Any]) -> "While":
        """The pieces of a `while` equation that is given these arguments."""
        params = eqn.params
        pieces = _cut(args, params["cond_nconsts"], params["body_nconsts"])
        return cls(Graph.of(params["cond_jaxpr"]), Graph.of(params["body_jaxpr"]), *pieces)

    def goes_on(self, state: Sequence[Any]) -> Array:
        """Whether any row has another trip to make."""
        flags = self._flags(state)
        return jnp.any(flags) if jnp.ndim(flags) else flags

    def trip(self, state: Sequence[Any]) -> list[Any]:
        """The state after one trip."""
        after = replay(self.body, [*self.body.consts, *self.fixed, *state])
        flags = self._flags(state)
        if not jnp.ndim(flags):
            return after
        return [lax.select(_along_rows(flags, old), new, old) for old, new in zip(state, after, strict=True)]

    def _flags(self, state: Sequence[Any]) -> Array:
        return replay(self.condition, [*self.condition.consts, *self.condition_fixed, *state])[0]


def with_one_flag(eqn: JaxprEqn, *args: Any) -> list[Any]:
    """The results of a `while` whose condition has a flag for each row, from one whose condition has just one."""
    loop = While.of(eqn, args)
    return lax.while_loop(loop.goes_on, loop.trip, loop.first)


def reached_state(body: Graph, fixed: list[bool], first: list[bool], rows: Sequence[bool] = ()) -> list[bool]:
    """For each entry of a loop's state, whether it may come to depend on an argument of the loop that is flagged."""
    flags = first
    while True:
        touched = reached(body, [*fixed, *flags, *rows])
        wider = [was or now for was, now in zip(flags, touched, strict=False)]
        if wider == flags:
            return flags
        flags = wider


def _cut(args: Sequence[Any], first_count: int, second_count: int) -> tuple[list[Any], list[Any], list[Any]]:
    end = first_count + second_count
    return list(args[:first_count]), list(args[first_count:end]), list(args[end:])


def _along_rows(flags: Array, like: Array) -> Array:
    return lax.broadcast_in_dim(flags, like.shape, range(flags.ndim))
