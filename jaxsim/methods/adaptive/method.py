"""The default method for black boxes. docs/adaptive.md derives it, and benchmarks/tune.py tunes its constants."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import generations, migration
from jaxsim.methods.adaptive.generations import Generations, Probes
from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import MeasuringMethod, Proposal
from jaxsim.objectives.oracle import Oracle
from jaxsim.parts.base import Number, PyTree, static


class Memory(NamedTuple):
    learned: generations.Memory
    probes: Probes
    """The generation that is being measured."""
    values: Array


class AdaptiveSPSA(MeasuringMethod):
    """Newton steps from mirrored probes, with nothing to tune. It is `minimize`'s default.

    A generation measures the last centre again, the new centre m, and k pairs m ± Auᵢ with orthonormal uᵢ. The parabola
    through each pair gives a slope sᵢ and a curvature cᵢ, and m moves by −γ·Σ(sᵢ/cᵢ)·Auᵢ. Then
      - A is stretched until the curvature is alike in all directions, which undoes ill-conditioning;
      - A narrows where the parabolas mislead, but stays wide enough to see through the noise;
      - A widens against the noise only where a generation of wider scouts shows that this pays;
      - γ falls from 1 as steps begin to undo each other, and θ, the answer, turns into a mean of the centres.
    Under `simulate` a step is one measurement, and θ moves at the end of each generation.

    Args:
        radius: The problem's scale, until the run has gone further. The first probes move each coordinate by half.
        longest_step: The limit on sᵢ/cᵢ.
        usual_step: Steps shorter than this narrow the probes.
        success: A step that gains less than this share of what was promised narrows them too.
        width_rate: How fast the width adapts.
        shape_rate: How fast the shape does.
        curvature_signal: The probes stay wide enough for the curvature to be this many times the noise,
        slope_signal: or for the slope to be this many.
        gain_signal: γ stays above ½ while the slope is this many times the noise.
        outlier: A value this many times further out than expected is not believed.
        smoothing: The weight of one generation in the running means of curvature, slope and noise.
        averaging: The larger, the more the answer favours recent centres.
        pairs: k, at most d. By default 2 + ⌊1.5·ln d⌋.

    >>> result = js.simulate(js.AdaptiveSPSA(), lambda x: 1e6 * jnp.sum((x - 50) ** 2), [0, 0, 0], runs=4, steps=500)
    >>> bool(abs(result["theta"] - 50).max() < 1e-6), int(result["evaluations"][0])
    (True, 500)
    """

    radius: Number = 0.5
    longest_step: Number = 0.6
    usual_step: Number = 0.2
    success: Number = 0.3
    width_rate: Number = 0.8
    shape_rate: Number = 0.25
    curvature_signal: Number = 45.0
    slope_signal: Number = 2.0
    gain_signal: Number = 12.0
    outlier: Number = 6.0
    smoothing: Number = 0.4
    averaging: Number = 1.5
    pairs: int | None = static(default=None)
    takes_failures: ClassVar[bool] = True

    def remember(self, x: Array, key: Array) -> Memory:
        learned = Generations(self).remember(x, key)
        return self.beginning(learned, jnp.asarray(1))

    def beginning(self, learned: generations.Memory, generation: Array) -> Memory:
        """The memory before any of this generation's points is measured."""
        probes = Generations(self).probes(learned, generation)
        return Memory(learned, probes, jnp.full(len(probes.points), jnp.nan, learned.start.dtype))

    def memory_from_format_1(self, old: dict[str, Array], key: Array, steps: int) -> Memory:
        """The memory after so many steps, from a format 1 checkpoint's. The generation's earlier values are missing."""
        size = Generations(self).size(old["centre"].size)
        return self.beginning(migration.from_format_1(old, key), jnp.asarray(steps // size + 1))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        # The values of one generation are compared, so they share any common random numbers.
        common_key = jax.random.fold_in(
            jax.random.split(state.memory.learned.key)[0], (n - 1) // len(state.memory.values)
        )
        return super().advance(state, dataclasses.replace(oracle, common_key=common_key), key, n)

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        points = state.memory.probes.points
        return Proposal([points[(n - 1) % len(points)]])

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        size = len(state.memory.values)
        ended, place = divmod(n - 1, size)
        value = jnp.where(jnp.isnan(values[0]), jnp.inf, values[0])
        told = jnp.where(jnp.arange(size) == place, value, state.memory.values)
        state = state.replace(memory=state.memory._replace(values=told))

        def end_generation(state: State) -> State:
            learned, probes, values = state.memory
            after = Generations(self).update(state.replace(memory=learned), probes, values, ended + 1)[0]
            return after.replace(memory=self.beginning(after.memory, ended + 2))

        return jax.lax.cond(place == size - 1, end_generation, lambda state: state, state), Info()

    def check(self) -> None:
        self.require_positive(*(field.name for field in dataclasses.fields(self) if field.name != "pairs"))  # type: ignore[arg-type]
        self.require("smoothing", lambda v: v <= 1, "at most 1")
        if self.pairs is not None:
            self.require_count("pairs", least=2)
