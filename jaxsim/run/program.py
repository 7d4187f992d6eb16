"""A run's functions, traced. This is what back ends are given.

A run's *numbers* are the leaves of its settings, and its *carry* is all that it keeps between steps. Here both are flat
dicts of arrays by name. Its *word* is that of its random key.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.objectives.oracle import Oracle
from jaxsim.objectives.varying import at_step
from jaxsim.parts.names import Arrays, from_arrays, to_arrays, with_leaves
from jaxsim.parts.pytrees import Fixed
from jaxsim.run.meter import Meter
from jaxsim.run.outline import STEP_NUMBER, WORD, Outline, rehearse
from jaxsim.run.run import CHARGED, Carry, Run
from jaxsim.run.setup import Calls, Setup
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.loops import with_ending_loops
from jaxsim.tracing.marks import jaxsim_step_key
from jaxsim.tracing.reuse import trace_or_reuse
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import read_afresh


@dataclasses.dataclass(frozen=True)
class Program:
    """A tick is a step or, under a `Meter`, an evaluation. Only `init` takes the numbers of theta0."""

    init: Traced
    """(numbers, word) → carry"""
    step: Traced
    """(numbers, carry, word, tick) → carry"""
    samples: dict[str, Traced]
    """By record, (numbers, carry, tick) → an array"""
    carry: Carry
    """With shapes in place of arrays."""
    outline: Outline
    price: Traced | None
    """Under a budget, (numbers, n) → the counts that step n adds, if they follow from those alone."""

    @property
    def functions(self) -> dict[str, Traced]:
        """By the names that messages give them. Checkpoints store those names too."""
        samples = {f"the trace {name!r}": sample for name, sample in self.samples.items()}
        return {"theta0 or the method's init": self.init, "the method or a record": self.step, **samples}

    @property
    def graphs(self) -> list[Graph]:
        return [function.graph for function in self.functions.values()]

    @property
    def constants(self) -> list[list[Any]]:
        """For the step and then each sample, the arrays that it closed over."""
        return [function.graph.consts for function in (self.step, *self.samples.values())]

    def with_constants(self, constants: list[list[Any]]) -> "Program":
        step, *samples = map(Traced.with_constants, (self.step, *self.samples.values()), constants)
        return dataclasses.replace(self, step=step, samples=dict(zip(self.samples, samples, strict=True)))


def without_start(numbers: Arrays) -> Arrays:
    """The numbers that a step takes: all but those of theta0."""
    return {name: value for name, value in numbers.items() if name.partition(".")[0] != "theta0"}


def trace_program(setup: Setup, numbers: Arrays, dtype: np.dtype, *, on_budget: bool) -> Program:
    """The program of runs with these settings. `numbers` are examples of the settings' leaves, by path."""
    _refuse_negative_powers(setup, numbers, dtype)
    shapes = {path: jax.ShapeDtypeStruct(number.shape, number.dtype) for path, number in numbers.items()}
    return trace_or_reuse(
        lambda settings: _trace(functools.partial(_calls, settings, dtype), numbers, on_budget),
        with_leaves(setup, shapes),
        variant=on_budget,
        dtype=dtype,
        differentiates=not isinstance(setup.method, MeasuringMethod),
    )


def trace_objective(setup: Setup, numbers: Arrays, dtype: np.dtype, program: Program) -> Traced:
    """(numbers, carry, word) → one measurement where the run stands."""

    def measure(numbers: Arrays, arrays: Arrays, word: Array) -> Array:
        carry = from_arrays(program.carry, arrays)
        key = jaxsim_step_key(word, np.int64(0))
        state = carry.state
        objective = with_leaves(setup, numbers).objective
        with jax.enable_x64(dtype == np.float64):
            oracle = Oracle(at_step(objective, carry.taken), state.layout, key)
            return oracle.measure_from(state.objective_state, state.x, index=0).value

    return read_afresh(lambda: Traced.of(measure, without_start(numbers), program.init.shapes, WORD), dtype)


def _refuse_negative_powers(setup: Setup, numbers: Arrays, dtype: np.dtype) -> None:
    """JAX gives nonsense for an integer to a traced negative power. NumPy objects, so it is shown those numbers."""
    negative = {path: number for path, number in numbers.items() if _has_negative_integers(number)}
    if not negative:
        return
    try:
        rehearse(lambda numbers: _calls(setup, dtype, numbers | negative), numbers)
    except Exception as error:  # Any other error is the plain trace's to raise, if it has it too.
        if "negative integer power" in str(error) or "negative power" in str(error):
            raise ValueError(
                f"An integer is raised to a negative integer in {' or '.join(negative)}, which an array of integers "
                "cannot give. Write the base or the exponents as floats."
            ) from error


def _has_negative_integers(number: Any) -> bool:
    return isinstance(number, np.ndarray) and number.dtype.kind == "i" and bool(np.any(number < 0))


def _calls(setup: Setup, dtype: np.dtype, numbers: Arrays) -> Calls:
    return Calls(with_leaves(setup, numbers), dtype)


def _trace(calls_with: Callable[[Arrays], Calls], numbers: Arrays, on_budget: bool) -> Program:
    outline = rehearse(calls_with, numbers)
    price = _trace_price(outline, numbers) if on_budget else None
    is_metered = on_budget and price is None

    def run_with(numbers: Arrays) -> Run | Meter:
        run = Run(calls_with(numbers), outline, on_budget)
        return Meter(run) if is_metered else run

    init, carry = _trace_init(run_with, numbers)

    def step(numbers: Arrays, arrays: Arrays, word: Array, tick: Array) -> Arrays:
        return to_arrays(run_with(numbers).step(from_arrays(carry, arrays), word, tick))

    def sample(name: str, numbers: Arrays, arrays: Arrays, tick: Array) -> Array:
        return run_with(numbers).sample(name, from_arrays(carry, arrays), tick)

    def traced(fn: Callable[..., Any], *others: Any) -> Traced:
        plain = Traced.of(fn, without_start(numbers), init.shapes, *others)
        return Traced(with_ending_loops(plain.graph), plain.shapes) if outline.is_delicate else plain

    watchers = calls_with({}).setup.record
    sampled = sorted(name for name, watcher in watchers.items() if watcher.is_sampled)
    return Program(
        init=init,
        step=traced(step, WORD, STEP_NUMBER),
        samples={name: traced(functools.partial(sample, name), STEP_NUMBER) for name in sampled},
        carry=carry,
        outline=outline,
        price=price,
    )


def _trace_init(run_with: Callable[[Arrays], Run | Meter], numbers: Arrays) -> tuple[Traced, Carry]:
    """The program's `init`, and the carry that it makes, with shapes in place of arrays."""

    def begin(numbers: Arrays, word: Array) -> tuple[Arrays, Fixed]:
        carry = run_with(numbers).init(word)
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), carry)
        return to_arrays(carry), Fixed(shapes)

    traced = Traced.of(begin, numbers, WORD)
    arrays, carry = traced.shapes
    return Traced(traced.graph, arrays), carry.value


def _trace_price(outline: Outline, numbers: Arrays) -> Traced | None:
    """(numbers, n) → what step n takes of a budget. It is None if that depends on the run's state or draws."""

    def charges(*args: Any) -> Arrays:
        counts = outline.rehearsal(*args)["counts"]
        return {name: counts[name] for name in CHARGED}

    inputs = (numbers, outline.state, WORD, STEP_NUMBER)
    of_any_run = Traced.of(charges, *inputs)
    _, reads_state, reads_word, _ = of_any_run.reads(*inputs)
    depends_on_run = reads_word or any(jax.tree.leaves(reads_state))
    knows_opening = all(name in outline.opening_counts for name in CHARGED)
    if depends_on_run or not knows_opening:
        return None
    # The state and the word are never read, so their shapes can stand in for them.
    return Traced.of(lambda numbers, n: of_any_run(numbers, outline.state, WORD, n), numbers, STEP_NUMBER)
