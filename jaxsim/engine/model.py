"""One lane of a request, traced: how it begins, takes a step and is sampled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.compiler.graph import Graph, explained_tracing, require_repeatable
from jaxsim.engine.records import Record, Step, Trace, Watcher, identity
from jaxsim.engine.setup import Request, Setup
from jaxsim.methods.base import State
from jaxsim.objectives.base import Oracle
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree
from jaxsim.parts.layout import Layout, ravel

NEVER = np.iinfo(np.int32).max
_START_STREAM = np.uint32(0x85EBCA6B)


class Carry(NamedTuple):
    """All that a lane keeps between steps."""

    diverged_at: Array
    state: State
    diagnostics: dict[str, Array]
    counts: dict[str, Array]
    """The cost of `init`, plus every count that is not the same at each step."""
    totals: dict[str, PyTree]


class Model:
    """The graphs of one lane. Each takes (*leaves, key, *carry, n), without the carry for `begin`.

    The user's functions are traced on every call, so a changed global is never missed.
    """

    layout: Layout
    carry: Carry
    """The shapes of the carry."""
    rates: dict[str, int]
    """The counts that rise by the same number at each step. They need no work in the loop."""

    def __init__(self, request: Request) -> None:
        self.request, self.dtype = request, request.dtype
        self.records = {name: r for name, r in request.setup.record.items() if isinstance(r, Record)}
        self.traces = {name: r for name, r in request.setup.record.items() if isinstance(r, Trace)}
        self.per_coordinate: set[str] = set()
        self.leaves = request.example_leaves()
        # By default a GPU would round float32 products to TF32.
        with explained_tracing(), jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
            self.begin = self._trace(lambda setup, key, carry, n: self._begin(setup, key), has_carry=False)
            self.step = self._trace(self._step)
            require_repeatable(self.objective_graph)
            self.samples = {name: self._trace(self._sampler(name)) for name in self.traces}

    def objective_graph(self) -> Graph:
        return self._trace(
            lambda setup, key, carry, n: self._as_user(Oracle(setup.objective, self.layout, key).measure, carry.state.x)
        )

    @property
    def arrays(self) -> list[Any]:
        """The shapes of the carry, as it is stored."""
        return jax.eval_shape(streams.plain_leaves, self.carry)

    def unpack(self, arrays: list[Any]) -> Carry:
        return jax.tree.unflatten(jax.tree.structure(self.carry), arrays)

    def _trace(self, fn: Callable[..., PyTree], *, has_carry: bool = True) -> Graph:
        count, structure = len(self.leaves), jax.tree.structure(self.request.setup)
        carry = self.arrays if has_carry else []

        def flat(*args: Any) -> list[Array]:
            key, *arrays, n = args[count:]
            carry = streams.from_plain_leaves(self.carry, arrays) if has_carry else None
            return streams.plain_leaves(fn(jax.tree.unflatten(structure, args[:count]), key, carry, n))

        key = jax.eval_shape(streams.step_key, np.uint64(0), 0)
        return Graph.trace(flat, *self.leaves, key, *carry, np.int64(0))

    def _as_user(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call with the requested dtype as JAX's default. The engine's own sums and counts stay 64 bits wide."""
        with jax.enable_x64(self.dtype == np.float64):
            return fn(*args)

    def _narrow(self, count: Any) -> Array:
        return jnp.asarray(count).astype(f"int{8 * self.dtype.itemsize}")

    def _begin(self, setup: Setup, key: Array) -> Carry:
        theta0 = setup.theta0
        if callable(theta0):
            theta0 = self._as_user(lambda: _drawn_start(setup.theta0, key, self.dtype))
        state, info = self._as_user(setup.method.init, theta0, setup.objective, key)
        self.layout = state.layout

        def first_info() -> PyTree:
            first = setup.method.step(state, setup.objective, key, 1)[1]
            self.rates = {name: count for name, count in first.counts.items() if isinstance(count, int)}
            return first

        first = self._as_user(jax.eval_shape, first_info)
        counts = {name: jnp.asarray(info.counts.get(name, 0)).astype(np.int64) for name in first.counts | info.counts}
        blank = jax.tree.map(
            lambda a: jnp.full(a.shape, np.nan if a.dtype.kind == "f" else 0, a.dtype), first.diagnostics
        )
        kept = blank if any(trace.whole_step for trace in self.traces.values()) else {}
        carry = Carry(jnp.where(info.finite, NEVER, 0).astype(np.int32), state, kept, counts, {})
        step = self._seen(setup, carry._replace(diagnostics=blank), 0)
        totals = {name: setup.record[name].init(self._value(name, setup, step, np.float64)) for name in self.records}  # type: ignore[attr-defined]
        carry = jax.tree.map(_strong, carry._replace(totals=totals))
        self.carry = jax.eval_shape(lambda: carry)
        return carry

    def _step(self, setup: Setup, key: Array, old: Carry, n: Array) -> tuple[Carry, tuple[Array, ...]]:
        """The next carry, and the arrays that must be finite for it to count."""
        state, info = self._as_user(setup.method.step, old.state, setup.objective, key, self._narrow(n))
        counts = {
            name: count if name in self.rates or name not in info.counts else count + info.counts[name].astype(np.int64)
            for name, count in old.counts.items()
        }
        new = Carry(old.diverged_at, state, info.diagnostics, counts, {})
        step = self._seen(setup, new, n)
        totals = {
            name: setup.record[name].update(total, self._value(name, setup, step, np.float64), n)  # type: ignore[attr-defined]
            for name, total in old.totals.items()
        }
        new = new._replace(diagnostics=info.diagnostics if old.diagnostics else {}, totals=totals)
        return _like(old, new), info.watched

    def _sampler(self, name: str) -> Callable[..., Array]:
        return lambda setup, key, carry, n: self._value(name, setup, self._seen(setup, carry, n), self.dtype)

    def _seen(self, setup: Setup, carry: Carry, n: Any) -> Step:
        counts = {name: count + self.rates.get(name, 0) * n for name, count in carry.counts.items()}
        counts = jax.tree.map(self._narrow, counts)
        state = carry.state
        return Step(state.theta, self._narrow(n), state, carry.diagnostics, counts, setup.method, setup.objective)

    def _value(self, name: str, setup: Setup, step: Step, dtype: Any) -> Array:
        """What a record sees, as one array. Anything laid out like θ is flattened to lie along `coord`."""
        watcher: Watcher = setup.record[name]
        value = self._as_user(watcher.fn, step if watcher.whole_step else step.theta)
        layout = Layout.of(value)
        if layout == self.layout and (layout.shapes != ((),) or watcher.fn is identity):
            self.per_coordinate.add(name)
        is_flat = name in self.per_coordinate or not jax.tree_util.treedef_is_leaf(layout.structure)
        array = ravel(value) if is_flat else jnp.asarray(value)
        return array.astype(dtype if array.dtype.kind == "f" else np.float64)


def _drawn_start(draw: Callable[[Array], PyTree], key: Array, dtype: Any) -> PyTree:
    start = draw(jax.random.fold_in(key, _START_STREAM))
    if isinstance(start, list) and not any(map(jnp.ndim, jax.tree.leaves(start))):
        start = jnp.array(start)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), start)


def _strong(leaf: Any) -> Array:
    return leaf if streams.is_key(leaf) else jnp.asarray(leaf, jnp.result_type(leaf))


def _like(old: Carry, new: Carry) -> Carry:
    if Layout.of(old) != Layout.of(new):
        before, after = (jax.tree.map(jnp.shape, (c.state.x, c.state.memory, c.totals)) for c in (old, new))
        raise ValueError(f"A step must keep the shapes of the iterate, memory and totals, but {before} became {after}.")
    return jax.tree.map(lambda a, b: b if streams.is_key(a) else jnp.asarray(b, a.dtype), old, new)
