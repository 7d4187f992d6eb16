"""A method's two halves as compiled calls on one flat buffer, since each further array costs microseconds a call."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.blackbox.box import Box
from jaxsim.compiler.cache import cached, name_of
from jaxsim.compiler.graph import Graph, explained_tracing
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.methods.base import Exchange, MeasuringMethod, State
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree

N, WORD, IS_DUE, IS_FINITE, HEADER = 0, slice(1, 3), 3, 4, 5


class Machine:
    """A buffer holds a header, the answer, the state, the points to measure and their values, all as float64.

    Turn i is exchange i of the opening and then of a step. `ask[i]` fills in its points. `tell[i]` takes its values
    and goes on to ask the next turn, so that a measurement costs one call.
    """

    def __init__(self, method: MeasuringMethod, box: Box, like: PyTree) -> None:
        self.method, self.box = method, box
        self.first_of_step = len(method.opening())
        self.turns: list[Exchange] = [*method.opening(), *method.exchanges()]
        with jax.enable_x64(True), explained_tracing():
            key = streams.step_key(np.uint64(0), 0)
            self._like = jax.eval_shape(method.first_state, like, key)
            self.layout, d = self._like.layout, self._like.layout.size
            self.counts = [len(jax.eval_shape(turn.ask, self._like, key, 1)[0]) for turn in self.turns]
            self._arrays = jax.eval_shape(streams.plain_leaves, self._like)
            sizes = [HEADER, d, sum(leaf.size for leaf in self._arrays), max(self.counts) * d, max(self.counts)]
            ends = np.cumsum(sizes).tolist()
            self.answer, self.state, self.points, self.values = itertools.starmap(slice, itertools.pairwise(ends))
            self.size = ends[-1]
            self.begin = self._compile(self._begin)
            self.tell = [self._compile(functools.partial(self._tell, turn)) for turn in range(len(self.turns))]

    def following(self, turn: int) -> int:
        return turn + 1 if turn + 1 < len(self.turns) else self.first_of_step

    @functools.cached_property
    def ask_again(self) -> Callable[[np.ndarray], np.ndarray]:
        """Ask the first turn of the step that the header names, or of the opening."""

        def ask(buffer: Array) -> Array:
            turns = [functools.partial(self._ask, turn, self._state(buffer)) for turn in (0, self.first_of_step)]
            return lax.cond(buffer[N] == 0, *turns, buffer, buffer[N])

        with jax.enable_x64(True):
            return self._compile(ask)

    def _compile(self, fn: Callable[[Array], Array]) -> Callable[[np.ndarray], np.ndarray]:
        graph = Graph.trace(lambda buffer: [fn(buffer)], np.zeros(self.size))

        def on_words(words: Array) -> Array:  # As 32-bit words, the buffer passes whatever the caller's x64 is.
            buffer = lax.bitcast_convert_type(words, np.float64)
            (out,) = as_one_kernel(graph, buffer)
            return lax.bitcast_convert_type(out, np.uint32)

        program = jax.jit(on_words, compiler_options=cpu_options(one_kernel=True, own_threads=True))
        name = name_of(graph, consts=True)
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            compiled = cached(name, lambda: program.lower(np.zeros((self.size, 2), np.uint32)).compile())
        return lambda buffer: np.array(compiled(buffer.view(np.uint32).reshape(-1, 2))).reshape(-1).view(np.float64)

    def _key(self, buffer: Array, n: Any) -> Array:
        high, low = buffer[WORD].astype(np.uint64)
        return streams.step_key(high << np.uint64(32) | low, n)

    def _state(self, buffer: Array) -> State:
        pieces = jnp.split(buffer[self.state], np.cumsum([leaf.size for leaf in self._arrays])[:-1])
        arrays = [
            piece.astype(leaf.dtype).reshape(leaf.shape) for piece, leaf in zip(pieces, self._arrays, strict=True)
        ]
        return streams.from_plain_leaves(self._like, arrays)

    def read_state(self, buffer: np.ndarray) -> State:
        with jax.enable_x64(True):
            return jax.device_get(self._state(jnp.asarray(buffer)))

    def _begin(self, buffer: Array) -> Array:
        state = self.method.first_state(self.layout.unravel(buffer[self.answer]), self._key(buffer, 0))
        return self._ask(0, state, buffer, 0 if self.first_of_step else 1)

    def _ask(self, turn: int, state: State, buffer: Array, n: Any, was_finite: Any = True) -> Array:
        exchange, n = self.turns[turn], jnp.asarray(n, int)

        def propose() -> Array:
            points = jnp.asarray(exchange.ask(state, self._key(buffer, n), n)[0], float).reshape(-1, state.x.size)
            return jnp.pad(self.box.inside(points).ravel(), (0, self.size - self.points.start - points.size))

        is_due = exchange.when is None or exchange.when(n)
        points = (
            propose() if is_due is True else lax.cond(is_due, propose, lambda: jnp.zeros(self.size - self.points.start))
        )
        is_finite = was_finite & jnp.isfinite(state.x).all() & jnp.isfinite(points).all()
        pieces = [n, buffer[WORD], is_due, is_finite, self.box.inside(state.x), *streams.plain_leaves(state), points]
        return jnp.concatenate([jnp.ravel(jnp.asarray(piece, float)) for piece in pieces])

    def _tell(self, turn: int, buffer: Array) -> Array:
        exchange, n, state = self.turns[turn], buffer[N].astype(int), self._state(buffer)

        def update() -> tuple[State, Array]:
            memo = exchange.ask(state, self._key(buffer, n), n)[1]
            new, info = exchange.tell(state, memo, buffer[self.values][: self.counts[turn]], n)
            return new, info.finite

        state, is_finite = (
            update() if exchange.when is None else lax.cond(exchange.when(n), update, lambda: (state, True))
        )
        following = self.following(turn)
        return self._ask(following, state, buffer, n + (following == self.first_of_step), is_finite)
