"""The settings of one run, and the only calls into them."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.objectives.base import has_common_noise, without_noise_memory
from jaxsim.objectives.oracle import Shield
from jaxsim.objectives.varying import at_step
from jaxsim.parts import streams
from jaxsim.parts.base import Part, PyTree, parts_of
from jaxsim.parts.layout import Layout, is_model, map_coordinates, ravel
from jaxsim.run.records import Record, Step, Trace, Watcher, identity
from jaxsim.tracing.marks import jaxsim_step_key
from jaxsim.tracing.user_code import user_code

_START_STREAM = np.uint32(0x85EBCA6B)


class Setup(Part):
    """One run's settings, as `simulate` takes them."""

    method: Method
    objective: Any
    theta0: PyTree
    record: dict[str, Record | Trace]


def is_drawn(theta0: PyTree) -> bool:
    """Whether the start is a function of a key."""
    return callable(theta0) and not is_model(theta0)


class View(NamedTuple):
    """How the value of a record's function was laid out, before it was made one array."""

    layout: Layout
    is_like_theta: bool


@dataclasses.dataclass(frozen=True)
class Calls:
    """Calls the user's code, with `dtype` as JAX's default. The run's own sums and counts stay 64 bits wide."""

    setup: Setup
    dtype: np.dtype

    def start(self, word: Array) -> PyTree:
        """theta0 of the run with this key word."""
        if not is_drawn(self.setup.theta0):
            return self.setup.theta0
        key = jaxsim_step_key(word, np.int64(0))
        with self._defaults(), user_code():
            start = streams.call_with_key(self.setup.theta0, jax.random.fold_in(key, _START_STREAM))
            if isinstance(start, list) and not any(map(jnp.ndim, jax.tree.leaves(start))):
                start = jnp.array(start)
            return map_coordinates(lambda leaf: jnp.asarray(leaf, self.dtype), start)

    def init(self, start: PyTree, word: Array, shield: Shield | None) -> tuple[State, Info]:
        key, options = jaxsim_step_key(word, np.int64(0)), {} if shield is None else {"shield": shield}
        with self._defaults(), reading(self.setup.method):
            return self.setup.method.init(start, self.setup.objective, key, **options)

    def step(self, state: State, word: Array, n: Array, shield: Shield | None) -> tuple[State, Info]:
        method, objective = self.setup.method, self.setup.objective
        options: dict[str, Any] = {} if shield is None else {"shield": shield}
        if has_common_noise(objective):
            with reading(method):
                comparison = jnp.asarray(method.comparison(n), np.int64)
            options["common_key"] = jaxsim_step_key(word, comparison)
        key, n = jaxsim_step_key(word, n), self._narrow(n)
        with self._defaults(), reading(self.setup.method):
            return method.step(state, objective, key, n, **options)

    def watch(
        self, name: str, state: State, diagnostics: dict[str, Array], counts: dict[str, Any], n: Any
    ) -> tuple[Array, View]:
        """What the record of this name sees, as one array of floats. A pytree, or anything like θ, is flattened."""
        watcher, seen = self.setup.record[name], state.theta
        if watcher.whole_step:
            counts, n = jax.tree.map(self._narrow, counts), self._narrow(n)
            # So that a record of a Stateful objective's state is the same whether or not the noise is correlated.
            shown = state.replace(objective_state=without_noise_memory(state.objective_state))
            seen = Step(seen, n, shown, diagnostics, counts, self.setup.method, at_step(self.setup.objective, n))
        with self._defaults(), user_code():
            value = watcher.fn(seen)
        layout = Layout.of(value)
        is_like_theta = layout == state.layout and (layout.shapes != ((),) or watcher.fn is identity)
        array = ravel(value) if is_like_theta else as_one_array(value)
        if jnp.iscomplexobj(array):
            raise TypeError(f"The record {name!r} gives complex numbers. Keep their real and imaginary parts.")
        # Integers and flags are kept as float64, which holds them exactly and can read +inf.
        return array.astype(self.dtype if array.dtype.kind == "f" else np.float64), View(layout, is_like_theta)

    def _narrow(self, count: Any) -> Array:
        return jnp.asarray(count).astype(f"int{8 * self.dtype.itemsize}")

    def _defaults(self) -> contextlib.AbstractContextManager[Any]:
        return jax.enable_x64(self.dtype == np.float64)


def as_one_array(value: PyTree) -> Array:
    """An array as it is, and any other pytree flattened."""
    leaves = jax.tree.leaves(value)
    if not leaves:
        return jnp.zeros(0)
    return jnp.asarray(value) if leaves[0] is value else ravel(value)


def reading(part: Part) -> contextlib.AbstractContextManager[Any]:
    """Call a part's methods in here. Only one with some of the user's code must be traced without JAX's caches."""
    parts = list(parts_of(part))
    has_own_class = any(not type(each).__module__.startswith("jaxsim.") for each in parts)
    fields = [value for each in parts if not isinstance(each, Watcher) for value in vars(each).values()]
    has_function = any(map(callable, jax.tree.leaves(fields)))
    return user_code() if has_own_class or has_function else contextlib.nullcontext()
