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
    """What `AdaptiveSPSA` carries from one measurement to the next."""

    learned: generations.Memory
    probes: Probes
    """The generation that is being measured."""
    values: Array
    """Its values so far, and NaN for the rest."""


class AdaptiveSPSA(MeasuringMethod):
    """Newton steps from mirrored probes, with nothing to tune. It is `minimize`'s default.

    A generation measures the last centre again, the new centre m, and k pairs of probes m ± Auᵢ. The uᵢ are
    orthonormal directions, and A is a learned matrix. With y₀ the value at m, and y₊ and y₋ those of a pair,

        sᵢ = (y₊ − y₋)/2,    cᵢ = y₊ + y₋ − 2y₀,    m ← m − γ·Σ (sᵢ/cᵢ)·Auᵢ

    so each pair steps toward the bottom of its own parabola. Between generations:

    - A is stretched until the curvature c is alike in all directions, which undoes bad scales and ill-conditioning.
    - A narrows where the parabolas mislead, but stays wide enough to see through the noise.
    - A widens against the noise only where a generation of wider probes shows that this pays.
    - The gain γ falls from 1 as steps begin to undo each other, and the answer θ turns into a mean of the centres.

    Under `simulate` a step is one measurement, and θ moves at the end of each generation.

    Args:
        radius: The problem's scale, until the run has gone further. The first probes move each coordinate by half.
        longest_step: The limit on the size of sᵢ/cᵢ.
        usual_step: Steps sᵢ/cᵢ that are shorter than this narrow the probes.
        success: A step that gains less than this share of what its parabolas promised narrows the probes.
        width_rate: How fast the size of A adapts.
        shape_rate: How fast the shape of A adapts.
        curvature_signal: The probes narrow only while the curvature is this many times the noise, or the slope is
            `slope_signal` times.
        slope_signal: The like threshold for the slope.
        gain_signal: γ stays above ½ while the slope is this many times the noise.
        outlier: A value this many times further out than expected is not believed.
        smoothing: The weight of one generation in the running means of curvature, slope and noise. At most 1.
        averaging: The larger, the more the answer favours recent centres.
        pairs: k, at least 2. No more than d are taken, for d coordinates. By default it is 2 + ⌊1.5·ln d⌋.

    Source: our own; docs/adaptive.md derives it.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> def loss(theta):
        ...     return 1e6 * jnp.sum((theta - 50) ** 2)
        >>> result = js.simulate(js.AdaptiveSPSA(), loss, [0.0, 0.0], runs=4, steps=500)
        >>> result["theta"].values[0].round(6).tolist()
        [50.0, 50.0]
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
        return self._beginning(learned, jnp.asarray(1))

    def _beginning(self, learned: generations.Memory, generation: Array) -> Memory:
        """The memory before any of this generation's points is measured."""
        probes = Generations(self).probes(learned, generation)
        no_values = jnp.full(len(probes.points), jnp.nan, learned.start.dtype)
        return Memory(learned=learned, probes=probes, values=no_values)

    def memory_from_format_1(self, old: dict[str, Array], key: Array, steps: int) -> Memory:
        """Carry over what the default method of a format 1 checkpoint had learned.

        Args:
            old: The arrays of that method's memory, by name.
            key: The run's first key.
            steps: How many steps the run had taken.

        Returns:
            The memory to go on from. The generation's earlier values are missing.
        """
        size = Generations(self).size(old["centre"].size)
        return self._beginning(migration.from_format_1(old, key), jnp.asarray(steps // size + 1))

    def advance(self, state: State, oracle: Oracle, key: Array, n: Array) -> tuple[State, Info]:
        # The values of one generation are compared, so they share any common random numbers.
        ended = (n - 1) // len(state.memory.values)
        run_key, _ = jax.random.split(state.memory.learned.key)
        common_key = jax.random.fold_in(run_key, ended)
        return super().advance(state, dataclasses.replace(oracle, common_key=common_key), key, n)

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        points = state.memory.probes.points
        return Proposal([points[(n - 1) % len(points)]])

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        size = len(state.memory.values)
        ended, place = divmod(n - 1, size)
        value = jnp.where(jnp.isnan(values[0]), jnp.inf, values[0])  # To a generation, NaN is a value not yet known.
        told = jnp.where(jnp.arange(size) == place, value, state.memory.values)
        state = state.replace(memory=state.memory._replace(values=told))

        def end_generation(state: State) -> State:
            learned, probes, values = state.memory
            generation = ended + 1
            after, _ = Generations(self).update(state.replace(memory=learned), probes, values, generation)
            return after.replace(memory=self._beginning(after.memory, generation + 1))

        return jax.lax.cond(place == size - 1, end_generation, lambda state: state, state), Info()

    def check(self) -> None:
        names = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        self.require_positive(*(name for name in names if name != "pairs"))
        self.require("smoothing", lambda v: v <= 1, "at most 1")
        if self.pairs is not None:
            self.require_count("pairs", least=2)
