"""One run: `init`, then `step` for n = 1, 2, …, with `sample` wherever a trace asks.

This is all that `simulate` means. Back ends repeat these functions over many runs, and may only make that faster.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.objectives.oracle import Shield
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree
from jaxsim.parts.layout import Layout, ravel
from jaxsim.run.outline import Outline
from jaxsim.run.records import Record
from jaxsim.run.setup import Calls, as_one_array, reading
from jaxsim.tracing.marks import jaxsim_all_finite

CHARGED = ("evaluations", "gradient_evaluations")
"""Neither of these counts may pass a budget."""


class Carry(NamedTuple):
    """All that a run keeps between steps."""

    state: State
    """The iterate, the method's memory and the objective's. After a divergence it means nothing."""
    diagnostics: dict[str, Array]
    """The last step's, if a trace may read them."""
    counts: dict[str, Array]
    """Those that the outline cannot give in advance."""
    totals: dict[str, PyTree]
    """By record."""
    diverged: Array
    """Whether a measurement or an iterate has not been finite."""
    taken: Array
    """How many steps the run has taken. The one at which it diverged is its last."""
    start: Array | None = None
    """The first iterate, if the run needs a `Shield`."""
    next_due: Array | None = None
    """Under a `Meter`, the least budget in which the next step may fit."""


@dataclasses.dataclass(frozen=True)
class Run:
    """Its functions are pure. Their `word` is that of the run's key, which with n fixes every draw."""

    calls: Calls
    outline: Outline
    on_budget: bool
    """Whether records count evaluations in place of steps."""

    def init(self, word: Array) -> Carry:
        """The carry at n = 0."""
        theta0 = self.calls.start(word)
        start = ravel(theta0) if self.outline.is_delicate else None
        state, info = self.calls.init(theta0, word, _shield(start, is_running=jnp.asarray(True)))
        varying = [name for name in self.outline.count_names if name not in self.outline.steady_counts]
        carry = Carry(
            state=state,
            diagnostics=jax.tree.map(_blank, self.outline.diagnostics),
            counts={name: _count(info, name) for name in varying},
            totals={},
            diverged=~jaxsim_all_finite(*info.watched),
            taken=jnp.zeros((), np.int32),
            start=start,
        )
        totals = {}
        for name, record in self._records.items():
            with reading(record):
                totals[name] = record.init(self._value(name, carry, 0).astype(np.float64))
        carry = self._without_unread_diagnostics(carry._replace(totals=totals))
        return jax.tree.map(_strongly_typed, carry)

    def step(self, old: Carry, word: Array, n: Array) -> Carry:
        """A run diverges at the first step with a measurement or an iterate that is not finite."""
        was_running = ~old.diverged
        state, info = self.calls.step(old.state, word, n, _shield(old.start, was_running))
        is_running = was_running & jaxsim_all_finite(*info.watched)
        added = {name: _count(info, name) for name in old.counts}
        new = old._replace(
            state=state,
            diagnostics=info.diagnostics,
            counts={name: count + jnp.where(was_running, added[name], 0) for name, count in old.counts.items()},
            diverged=~is_running,
            taken=old.taken + was_running.astype(np.int32),
        )
        new = new._replace(totals=self._updated_totals(new, n))
        new = _in_types_of(old, self._without_unread_diagnostics(new))
        return self._undo_if_diverged(old, new, is_running)

    def sample(self, name: str, carry: Carry, n: Array) -> Array:
        """What the result keeps after step n, for a trace or a record with `at`."""
        if name in self._records:
            return finished(self._records[name], carry.totals[name], self.clock(carry, n)).astype(np.float64)
        return self._value(name, carry, n)

    def clock(self, carry: Carry, n: Any) -> Array:
        """The time after step n, as records count it."""
        return spent(all_counts(self.outline, carry.counts, n)) if self.on_budget else n

    @property
    def _records(self) -> dict[str, Record]:
        return {name: record for name, record in self.calls.setup.record.items() if isinstance(record, Record)}

    def _value(self, name: str, carry: Carry, n: Any) -> Array:
        """What the record of this name sees after step n."""
        state = carry.state
        shield = _shield(carry.start, is_running=~carry.diverged)
        if shield is not None:
            state = state.replace(x=shield.harmless(state.x))
        counts = all_counts(self.outline, carry.counts, n)
        value, _ = self.calls.watch(name, state, carry.diagnostics, counts, n)
        return value

    def _updated_totals(self, carry: Carry, n: Array) -> dict[str, PyTree]:
        totals = {}
        for name, record in self._records.items():
            value = self._value(name, carry, n).astype(np.float64)
            with reading(record):
                totals[name] = record.update(carry.totals[name], value, self.clock(carry, n))
        return totals

    def _undo_if_diverged(self, old: Carry, new: Carry, is_running: Array) -> Carry:
        """Put back what must not be spoilt by a divergence. All else is left, since choosing takes time."""
        totals = dict(new.totals)
        for name, record in self._records.items():
            if record.outlives_divergence:
                totals[name] = choose(is_running, new.totals[name], old.totals[name])
        new = new._replace(totals=totals)
        if self.outline.is_delicate:  # The method's own loops must not be given NaN either.
            new = new._replace(state=choose(is_running, new.state, old.state))
        return new

    def _without_unread_diagnostics(self, carry: Carry) -> Carry:
        """Records read the diagnostics within the step, so only a trace needs them afterwards."""
        traces = [watcher for name, watcher in self.calls.setup.record.items() if name not in self._records]
        if any(trace.whole_step for trace in traces):
            return carry
        return carry._replace(diagnostics={})


def finished(record: Record, total: PyTree, clock: Any) -> Array:
    """What the result keeps of a record's total."""
    with reading(record):
        return as_one_array(record.finish(total, clock))


def all_counts(outline: Outline, varying: dict[str, Any], taken: Any) -> dict[str, Any]:
    """Every count after so many steps, for one run or for NumPy arrays of runs."""
    steady = {name: opening + rate * taken for name, (opening, rate) in outline.steady_counts.items()}
    counts = steady | varying
    return {name: counts[name] for name in outline.count_names}


def spent(counts: dict[str, Any]) -> Any:
    """What these counts take of a budget: the larger of the two that are charged."""
    values, gradients = (counts[name] for name in CHARGED)
    # Plain arithmetic works for JAX's arrays, NumPy's and xarray's alike.
    return values + (gradients - values) * (gradients > values)


def choose(condition: Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), chosen, otherwise)


def _count(info: Info, name: str) -> Array:
    return jnp.asarray(info.counts.get(name, 0)).astype(np.int64)


def _shield(start: Array | None, is_running: Array) -> Shield | None:
    return None if start is None else Shield(start, is_running)


def _blank(like: Any) -> Array:
    """A diagnostic before there is one."""
    return jnp.full(like.shape, np.nan if like.dtype.kind == "f" else 0, like.dtype)


def _strongly_typed(leaf: Any) -> Array:
    """A Python number would take the dtype of whatever it meets, and a loop's carry must keep one."""
    return streams.in_dtype_of(leaf, leaf)


def _in_types_of(old: Carry, new: Carry) -> Carry:
    if Layout.of(old) != Layout.of(new):
        raise ValueError(
            f"A step must keep the shapes of the iterate, memory and totals, but {_shapes(old)} became {_shapes(new)}."
        )
    return jax.tree.map(streams.in_dtype_of, old, new)


def _shapes(carry: Carry) -> PyTree:
    return jax.tree.map(jnp.shape, (carry.state.x, carry.state.memory, carry.totals))
