"""A method's rounds as compiled calls on one flat buffer, since each further array costs microseconds a call."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.blackbox.box import Box
from jaxsim.compiler.cache import cached, name_of
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.host import refuse_forked_process
from jaxsim.methods.base import Exchange, Info, Measured, MeasuringMethod, State
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree
from jaxsim.parts.names import Arrays, from_arrays, named_leaves, to_arrays
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.user_code import explained_tracing

_HALF_WORD = np.uint64(32)


class Desk(NamedTuple):
    """All that lies between one round and the next."""

    n: Any
    """The step that is under way. The opening is step 0."""
    word: Any
    """The high and low halves of the run's key word."""
    is_due: Any
    """Whether the round takes place at this step."""
    is_finite: Any
    answer: Any
    """The iterate, in the user's coordinates."""
    state: Any
    points: Any
    """The round's points in the user's coordinates, as rows. Unused rows are zero."""
    values: Any

    def key(self) -> Array:
        high, low = self.word.astype(np.uint64)
        return streams.step_key(high << _HALF_WORD | low, self.n)


class Machine:
    """A buffer holds a `Desk` as float64, and `places` says where each of its arrays lies.

    The rounds are the exchanges of the opening, then those of a step. `tell[i]` holds round i with the values in the
    buffer, and goes on to fill in the points of the next, so that a measurement costs one call.
    """

    def __init__(self, method: MeasuringMethod, box: Box, like: PyTree) -> None:
        refuse_forked_process()
        self.method, self.box = method, box
        self.first_of_step = len(method.opening())
        self.rounds: list[Exchange] = [*method.opening(), *method.exchanges()]
        with jax.enable_x64(True), explained_tracing():
            key = streams.step_key(np.uint64(0), 0)
            state = jax.eval_shape(lambda key: method.first_state(like, key), key)
            self.layout = state.layout
            self.counts = [len(jax.eval_shape(each.ask, state, key, 1).points) for each in self.rounds]
            self._like = _desk_shapes(state, max(self.counts))
            self._shapes = jax.eval_shape(to_arrays, self._like)
            names = list(named_leaves(self._like))
            ends = [0, *itertools.accumulate(self._shapes[name].size for name in names)]
            self.places = dict(zip(names, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
            self.size = ends[-1]
            self.begin = self._compile(self._begin)
            self.tell = [self._compile(functools.partial(self._tell, index)) for index in range(len(self.rounds))]

    def following(self, index: int) -> int:
        return index + 1 if index + 1 < len(self.rounds) else self.first_of_step

    @functools.cached_property
    def ask_again(self) -> Callable[[np.ndarray], np.ndarray]:
        """Ask the first round of the step that the buffer names, or of the opening."""

        def ask(desk: Desk) -> Desk:
            opening, step = (functools.partial(self._ask, index) for index in (0, self.first_of_step))
            return lax.cond(desk.n == 0, opening, step, desk)

        with jax.enable_x64(True):
            return self._compile(ask)

    def unpack(self, buffer: Any) -> Arrays:
        """A NumPy or JAX buffer's arrays, by name."""
        return {
            name: buffer[self.places[name]].astype(like.dtype).reshape(like.shape)
            for name, like in self._shapes.items()
        }

    def pack(self, arrays: Arrays) -> np.ndarray:
        """The inverse of `unpack`. It raises ValueError if the arrays are not those of this method and start."""
        if {name: array.shape for name, array in arrays.items()} != jax.tree.map(jnp.shape, self._shapes):
            raise ValueError("The arrays are not those of this method and start.")
        return np.concatenate([arrays[name].ravel() for name in self.places], dtype=float)

    def read_state(self, buffer: np.ndarray) -> State:
        with jax.enable_x64(True):
            return jax.device_get(from_arrays(self._like, self.unpack(buffer)).state)

    def _compile(self, fn: Callable[[Desk], Desk]) -> Callable[[np.ndarray], np.ndarray]:
        def on_buffer(buffer: Array) -> list[Array]:
            arrays = to_arrays(fn(from_arrays(self._like, self.unpack(buffer))))
            return [jnp.concatenate([jnp.ravel(jnp.asarray(arrays[name], float)) for name in self.places])]

        graph = Graph.trace(on_buffer, np.zeros(self.size))

        def on_words(words: Array) -> Array:  # As 32-bit words, the buffer passes whatever the caller's x64 is.
            buffer = lax.bitcast_convert_type(words, np.float64)
            (out,) = as_one_kernel(graph, buffer)
            return lax.bitcast_convert_type(out, np.uint32)

        def build() -> Any:
            program = jax.jit(on_words, compiler_options=cpu_options(one_kernel=True, own_threads=True))
            return program.lower(np.zeros((self.size, 2), np.uint32)).compile()

        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            compiled = cached(name_of(graph, consts=True), build)
        return lambda buffer: np.array(compiled(buffer.view(np.uint32).reshape(-1, 2))).reshape(-1).view(np.float64)

    def _begin(self, desk: Desk) -> Desk:
        """The desk holds the key word, and as its answer the start in the method's coordinates."""
        state = self.method.first_state(self.layout.unravel(desk.answer), desk.key())
        first_step = jnp.asarray(0 if self.first_of_step else 1)
        return self._ask(0, desk._replace(n=first_step, state=state, is_finite=jnp.asarray(True)))

    def _ask(self, index: int, desk: Desk) -> Desk:
        exchange, state, no_points = self.rounds[index], desk.state, jnp.zeros_like(desk.points)

        def propose() -> Array:
            points = jnp.asarray(exchange.ask(state, desk.key(), desk.n).points, float).reshape(-1, state.x.size)
            return jnp.concatenate([self.box.inside(points), no_points[len(points) :]])

        is_due = exchange.is_due(desk.n)
        points = propose() if is_due is True else lax.cond(is_due, propose, lambda: no_points)
        return desk._replace(
            is_due=jnp.asarray(is_due, bool),
            is_finite=desk.is_finite & jnp.isfinite(state.x).all() & jnp.isfinite(points).all(),
            answer=self.box.inside(state.x),
            points=points,
            values=jnp.zeros_like(desk.values),
        )

    def _tell(self, index: int, desk: Desk) -> Desk:
        def measure(points: Any, objective_state: None) -> Measured:
            # The values are not watched: the optimizer has dealt with failed ones, or left them to the method.
            return Measured(desk.values[: len(points)], objective_state, Info())

        state, info = self.rounds[index].hold(desk.state, desk.key(), desk.n, measure)
        following = self.following(index)
        n = desk.n + (following == self.first_of_step)
        return self._ask(following, desk._replace(n=n, state=state, is_finite=info.finite))


def _desk_shapes(state: State, most_points: int) -> Desk:
    def like(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    return Desk(
        n=like(np.int64),
        word=like(np.uint32, 2),
        is_due=like(bool),
        is_finite=like(bool),
        answer=like(np.float64, state.layout.size),
        state=state,
        points=like(np.float64, most_points, state.layout.size),
        values=like(np.float64, most_points),
    )
