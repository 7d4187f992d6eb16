"""A method's rounds as compiled calls on one flat buffer, since each further array costs microseconds a call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.blackbox.box import Box, FoldingBox, SqueezingBox
from jaxsim.compiler.cache import cached, name_of
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.host import refuse_forked_process
from jaxsim.methods.adaptive.bounds import broadcasting
from jaxsim.methods.adaptive.generations import Generations
from jaxsim.methods.adaptive.method import AdaptiveSPSA
from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import Exchange, Measured, MeasuringMethod
from jaxsim.methods.spsa.differences import Differencing
from jaxsim.methods.spsa.simultaneous import SPSA
from jaxsim.parts import streams
from jaxsim.parts.base import check_parts, describe
from jaxsim.parts.layout import Layout
from jaxsim.parts.names import Arrays, from_arrays, named_leaves, to_arrays
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.user_code import explained_tracing

_HALF_WORD = np.uint64(32)
_PAST_ALL_STEPS = 2**32
_SEED_BITS = 31
"""So that a seed fits a signed 32-bit integer, which any simulator takes."""
_MACHINES_KEPT = 32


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

    def __init__(self, method: MeasuringMethod, box: Box, layout: Layout) -> None:
        self.method = method
        self.runs_default = isinstance(method, Generations)
        self.rounds: list[Exchange] = [*method.opening(), *method.exchanges()]
        self.first_of_step = len(method.opening())
        # Steps can be under way together only if each is one round, which always takes place.
        self.can_overlap = [each.when for each in method.exchanges()] == [None]
        with jax.enable_x64(True), explained_tracing():
            key, start = streams.step_key(np.uint64(0), 0), layout.unravel(np.zeros(layout.size))
            state = jax.eval_shape(lambda key: method.first_state(start, key), key)
            self.layout = state.layout
            self.counts = [len(jax.eval_shape(each.ask, state, key, 1).points) for each in self.rounds]
            self.largest_round = max(self.counts)
            self.steps_per_update = self.counts[0] if self.runs_default else 1
            self.box = self._suiting(box)
            self._lay_out(_desk_shapes(state, self.largest_round))
            self.begin = self._compile(self._begin)
            self.tell = [self._compile(functools.partial(self._tell, index)) for index in range(len(self.rounds))]

    def _lay_out(self, like: Desk) -> None:
        """Give each of the desk's arrays its place in the buffer."""
        self._like, self._shapes = like, jax.eval_shape(to_arrays, like)
        self.places: dict[str, slice] = {}
        self.size = 0
        for name in named_leaves(like):
            end = self.size + self._shapes[name].size
            self.places[name] = slice(self.size, end)
            self.size = end

    def _suiting(self, box: Box) -> Box:
        """The way of keeping to the bounds that suits the method."""
        if box.is_open or self.runs_default:
            return box
        is_step_one_pair = self.counts[self.first_of_step :] == [2]
        if is_step_one_pair or isinstance(self.method, SPSA | Differencing):
            return SqueezingBox(box.low, box.high, box.scale)
        return FoldingBox(box.low, box.high, box.scale)

    def following(self, index: int) -> int:
        """The round after this one."""
        return index + 1 if index + 1 < len(self.rounds) else self.first_of_step

    def read(self, buffer: np.ndarray, name: str) -> int:
        """A count or a flag."""
        return int(buffer[self.places[name].start])

    def point(self, buffer: np.ndarray, row: int) -> np.ndarray:
        size = self.places["answer"].stop - self.places["answer"].start
        first = self.places["points"].start + row * size
        return buffer[first : first + size]

    def values(self, buffer: np.ndarray) -> np.ndarray:
        return buffer[self.places["values"]]

    def seed(self, buffer: np.ndarray, own: int | None = None) -> int:
        """The common seed of the buffer's step. With `own`, that numbered one of a sequence which no step uses."""
        high, low = map(int, buffer[self.places["word"]])
        word = np.array([high << 32 | low], np.uint64)
        n = self.read(buffer, "n")
        position = int(self.method.comparison(n)) if own is None else _PAST_ALL_STEPS + own
        bits = int(streams.splitmix(~word, position)[0])
        return bits >> (64 - _SEED_BITS)

    def first_buffer(self, start: np.ndarray, word: int) -> np.ndarray:
        buffer = np.zeros(self.size)
        buffer[self.places["word"]] = divmod(word, 2**32)
        buffer[self.places["answer"]] = self.box.start(start)
        return self.begin(buffer)

    def merge(self, head: np.ndarray, before: np.ndarray, after: np.ndarray, lag: int) -> np.ndarray:
        """The head, joined by a step from `before` to `after` that `lag` others have overtaken."""
        with jax.enable_x64(True):
            return np.array(self._merge(head, before, after, float(lag)))

    @functools.cached_property
    def _merge(self) -> Callable[..., Array]:
        def merge(head: Array, before: Array, after: Array, lag: Array) -> Array:
            desk, then, later = map(self._desk, (head, before, after))
            if isinstance(self.method, Generations):
                state = self.method.merge(desk.state, then.state, later.state, lag)
            else:  # Steps from one state are averaged, which is never less stable than taking one of them.
                state = desk.state.replace(x=desk.state.x + (later.state.x - desk.state.x) / (1 + lag))
            return self._buffer(self._ask(self.first_of_step, desk._replace(state=state)))

        return jax.jit(merge)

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
            return jax.device_get(self._desk(buffer).state)

    def _desk(self, buffer: Any) -> Desk:
        return from_arrays(self._like, self.unpack(buffer))

    def _buffer(self, desk: Desk) -> Array:
        arrays = to_arrays(desk)
        return jnp.concatenate([jnp.ravel(jnp.asarray(arrays[name], float)) for name in self.places])

    def _compile(self, fn: Callable[[Desk], Desk]) -> Callable[[np.ndarray], np.ndarray]:
        graph = Graph.trace(lambda buffer: [self._buffer(fn(self._desk(buffer)))], np.zeros(self.size))
        cpu = _cpu()

        def on_words(words: Array) -> Array:  # As 32-bit words, the buffer passes whatever the caller's x64 is.
            buffer = lax.bitcast_convert_type(words, np.float64)
            (out,) = as_one_kernel(graph, buffer) if cpu else graph(buffer)
            return lax.bitcast_convert_type(out, np.uint32)

        def build() -> Any:
            options = cpu_options(one_kernel=True, own_threads=True) if cpu else None
            program = jax.jit(on_words, compiler_options=options)
            return program.lower(np.zeros((self.size, 2), np.uint32)).compile()

        with jax.default_device(cpu):
            compiled = cached(name_of(graph, consts=True), build)

        def call(buffer: np.ndarray) -> np.ndarray:
            words = compiled(buffer.view(np.uint32).reshape(-1, 2))
            return np.array(words).reshape(-1).view(np.float64)

        return call

    def _begin(self, desk: Desk) -> Desk:
        """The desk holds the key word, and as its answer the start in the method's coordinates."""
        state = self.method.first_state(self.layout.unravel(desk.answer), desk.key())
        first_step = jnp.asarray(0 if self.first_of_step else 1)
        return self._ask(0, desk._replace(n=first_step, state=state, is_finite=jnp.asarray(True)))

    def _ask(self, index: int, desk: Desk) -> Desk:
        exchange, state, no_points = self.rounds[index], desk.state, jnp.zeros_like(desk.points)

        def propose() -> Array:
            points = jnp.asarray(exchange.ask(state, desk.key(), desk.n).points, float).reshape(-1, state.x.size)
            with broadcasting():
                inside = self.box.probes(points, state.x) if len(points) else points
            return jnp.concatenate([inside, no_points[len(points) :]])

        is_due = exchange.is_due(desk.n)
        points = propose() if is_due is True else lax.cond(is_due, propose, lambda: no_points)
        return desk._replace(
            is_due=jnp.asarray(is_due, bool),
            is_finite=desk.is_finite & jnp.isfinite(state.x).all() & jnp.isfinite(points).all(),
            answer=self.box.answer(state.x),
            points=points,
            values=jnp.full_like(desk.values, jnp.nan),
        )

    def _tell(self, index: int, desk: Desk) -> Desk:
        def measure(points: Any, objective_state: None) -> Measured:
            # The values are not watched: the optimizer has dealt with failed ones, or left them to the method.
            return Measured(desk.values[: len(points)], objective_state, Info())

        state, info = self.rounds[index].hold(desk.state, desk.key(), desk.n, measure)
        state = state.replace(x=self.box.held(state.x))
        following = self.following(index)
        ends_step = following == self.first_of_step
        n = desk.n + ends_step
        return self._ask(following, desk._replace(n=n, state=state, is_finite=info.finite))


def machine_for(method: Any, box: Box, layout: Layout) -> Machine:
    """The machine that runs this method. The default is run a generation at a time."""
    if not isinstance(method, MeasuringMethod):
        raise TypeError(
            f"A black box gives only values, so method must be one that only measures, such as js.SPSA1 or "
            f"js.OperationalRay, but it is {describe(method)}."
        )
    check_parts(method)
    refuse_forked_process()
    if type(method) is AdaptiveSPSA:
        constants = tuple((name, np.asarray(value).item()) for name, value in vars(method).items())
        return _default_machine(constants, np.stack([box.low, box.high, box.scale]).tobytes(), layout)
    return Machine(method, box, layout)


@functools.lru_cache(_MACHINES_KEPT)
def _default_machine(constants: tuple[tuple[str, Any], ...], box_bytes: bytes, layout: Layout) -> Machine:
    """The default reads nothing but its constants, so a later call need not even trace it."""
    box = Box(*np.frombuffer(box_bytes).reshape(3, -1))
    method = Generations(AdaptiveSPSA(**dict(constants)), bounds=None if box.is_open else box.bounds)
    return Machine(method, box, layout)


def _cpu() -> Any:
    """None where JAX was told to use only an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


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
