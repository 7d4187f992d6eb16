"""The settings of one run, and the only calls into them."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, Method, State
from jaxsim.objectives.noise import has_common_noise, without_noise_memory
from jaxsim.objectives.oracle import Shield
from jaxsim.objectives.varying import at_step
from jaxsim.parts import streams
from jaxsim.parts.base import Part, PyTree, parts_of
from jaxsim.parts.layout import Layout, is_model, map_coordinates, ravel
from jaxsim.run.records import Record, Trace
from jaxsim.run.watcher import Step, Watcher, identity
from jaxsim.tracing.marks import jaxsim_step_key
from jaxsim.tracing.user_code import user_code

_START_STREAM = np.uint32(0x85EBCA6B)
"""Folded into the key of step 0, so that a drawn start and the method's `init` draw apart."""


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
            is_list_of_numbers = isinstance(start, list) and not any(map(jnp.ndim, jax.tree.leaves(start)))
            if is_list_of_numbers:
                start = jnp.array(start)
            return map_coordinates(lambda leaf: jnp.asarray(leaf, self.dtype), start)

    def init(self, start: PyTree, word: Array, shield: Shield | None) -> tuple[State, Info]:
        """The method's `init`, with the key of step 0."""
        method = self.setup.method
        key = jaxsim_step_key(word, np.int64(0))
        with self._defaults(), reading(method):
            return method.init(start, self.setup.objective, key, **_given(shield=shield))

    def step(self, state: State, word: Array, n: Array, shield: Shield | None) -> tuple[State, Info]:
        """The method's `step`, with the keys of step n."""
        method = self.setup.method
        options = _given(shield=shield, common_key=self._common_key(word, n))
        key = jaxsim_step_key(word, n)
        n = self._narrow(n)
        with self._defaults(), reading(method):
            return method.step(state, self.setup.objective, key, n, **options)

    def watch(
        self, name: str, state: State, diagnostics: dict[str, Array], counts: dict[str, Any], n: Any
    ) -> tuple[Array, View]:
        """What the record of this name sees, as one array of floats. A pytree, or anything like θ, is flattened."""
        watcher = self.setup.record[name]
        seen = self._whole_step(state, diagnostics, counts, n) if watcher.whole_step else state.theta
        with self._defaults(), user_code():
            value = watcher.fn(seen)
        layout = Layout.of(value)
        # Where θ is one number, a loss has its layout too.
        may_be_a_loss = layout.shapes == ((),) and watcher.fn is not identity
        is_like_theta = layout == state.layout and not may_be_a_loss
        array = ravel(value) if is_like_theta else as_one_array(value)
        if jnp.iscomplexobj(array):
            raise TypeError(f"The record {name!r} gives complex numbers. Keep their real and imaginary parts.")
        # Integers and flags are kept as float64, which holds them exactly and can read +inf.
        dtype = self.dtype if array.dtype.kind == "f" else np.float64
        return array.astype(dtype), View(layout, is_like_theta)

    def _common_key(self, word: Array, n: Array) -> Array | None:
        """The key that step n shares with those that it is compared with, if the objective asks for one."""
        if not has_common_noise(self.setup.objective):
            return None
        with reading(self.setup.method):
            comparison = jnp.asarray(self.setup.method.comparison(n), np.int64)
        return jaxsim_step_key(word, comparison)

    def _whole_step(self, state: State, diagnostics: dict[str, Array], counts: dict[str, Any], n: Any) -> Step:
        theta = state.theta
        counts = jax.tree.map(self._narrow, counts)
        n = self._narrow(n)
        return Step(
            theta=theta,
            n=n,
            # So that a record of a Stateful objective's state is the same whether or not the noise is correlated.
            state=state.replace(objective_state=without_noise_memory(state.objective_state)),
            diagnostics=diagnostics,
            counts=counts,
            method=self.setup.method,
            objective=at_step(self.setup.objective, n),
        )

    def _narrow(self, count: Any) -> Array:
        """An integer as wide as the floats of the user's code."""
        return jnp.asarray(count).astype(f"int{8 * self.dtype.itemsize}")

    def _defaults(self) -> contextlib.AbstractContextManager[Any]:
        return jax.enable_x64(self.dtype == np.float64)


def _given(**options: Any) -> dict[str, Any]:
    """The options that are not None. A user's own `init` or `step` need not take the others."""
    return {name: value for name, value in options.items() if value is not None}


def as_one_array(value: PyTree) -> Array:
    """An array as it is, and any other pytree flattened."""
    leaves = jax.tree.leaves(value)
    if not leaves:
        return jnp.zeros(0)
    is_one_leaf = leaves[0] is value
    return jnp.asarray(value) if is_one_leaf else ravel(value)


def reading(part: Part) -> contextlib.AbstractContextManager[Any]:
    """Call a part's methods in here. Only one with some of the user's code must be traced without JAX's caches."""
    parts = list(parts_of(part))
    has_own_class = any(not type(each).__module__.startswith("jaxsim.") for each in parts)
    # A watcher's `fn` is called apart from its methods.
    fields = [value for each in parts if not isinstance(each, Watcher) for value in vars(each).values()]
    has_function = any(map(callable, jax.tree.leaves(fields)))
    return user_code() if has_own_class or has_function else contextlib.nullcontext()
