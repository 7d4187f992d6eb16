"""Simultaneous-perturbation stochastic approximation (SPSA), with one or two measurements a step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.measuring import Exchange, Proposal
from jaxsim.methods.spsa.probing import Probing, Projection, measure_iterate_into, remembering, require_exploration
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.exploration import Exploration


class Memory(NamedTuple):
    """What SPSA remembers."""

    exploration: PyTree
    descent: PyTree
    """The state of an Optax optimizer."""
    baseline: Array | None
    """b, if the method is centred."""
    level: Array | None
    """The value at the iterate, for a gain that needs it."""


class Perturbation(NamedTuple):
    """What a step drew for its probes."""

    xi: Array
    eps: Array
    exploration: PyTree
    """The exploration's memory after the draw."""


class SPSA(Probing):
    """θ_n = project(θ_{n−1} − α_n·ξ_n·y_n / ε_n). Subclasses say where to probe and how the values make y."""

    exploration: Exploration
    baseline: Number | None = None
    project: Projection | None = None

    def probes(self, x: Array, offset: Array) -> list[Array]:
        """Say where a step measures.

        Args:
            x: The flat iterate.
            offset: ε·ξ.

        Returns:
            The flat points.
        """
        raise NotImplementedError

    def signal(self, values: Array) -> Array:
        """Make one number of a step's measurements.

        Args:
            values: The measurement at each of the `probes`.

        Returns:
            y, which must be linear in the values. The gradient's estimate is ξ·y/ε.
        """
        raise NotImplementedError

    @property
    def centred(self) -> bool:
        """Whether a running baseline is subtracted from y."""
        return self.baseline is not None

    def remember(self, x: Array, key: Array) -> Memory:
        baseline = jnp.zeros((), x.dtype) if self.centred else None
        exploration = self.exploration.init(key, x)
        return Memory(exploration=exploration, descent=None, baseline=baseline, level=self._first_level(x))

    def opening(self) -> list[Exchange]:
        return [measure_iterate_into("baseline")] if self.centred else []

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        xi, exploration = self.exploration.draw(state.memory.exploration, key, n, state.x)
        eps = self.radius(state, n)
        return Proposal(self.probes(state.x, eps * xi), memo=Perturbation(xi, eps, exploration))

    def update(self, state: State, memo: Perturbation, values: Array, n: Array) -> tuple[State, Info]:
        xi, eps, exploration = memo
        y = self.signal(values)
        baseline = state.memory.baseline
        if self.centred:
            rate = self.baseline
            y = y - baseline
            baseline = baseline + rate * y
        gradient = xi * (y / eps)
        diagnostics = {"gradient": gradient, "direction": xi, "gain": eps, "values": values}
        state = remembering(state, exploration=exploration, baseline=baseline)
        return self._move(state, gradient, n, diagnostics)

    def check(self) -> None:
        super().check()
        require_exploration(self, "exploration")
        if self.baseline is not None:
            self.require("baseline", lambda v: (v >= 0) & (v <= 1), "a rate from 0 to 1")


class SPSA1(SPSA):
    """SPSA with one measurement of the objective Γ a step.

        θ_n = θ_{n−1} − α_n·ξ_n·Γ(θ_{n−1} + ε_n·ξ_n) / ε_n

    Records can read the diagnostics `gradient` (the estimate), `direction` (ξ), `gain` (ε) and `values`.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes the gradient's estimate.
        gain: ε, how far the probes go: a number, a schedule or a `Gain`.
        exploration: What gives the directions ξ, such as `Uniform()` or `ZigZag(Uniform())`.
        baseline: A rate from 0 to 1, to centre the measurements. Each measurement y is then replaced by y − b, and
            b ← b + rate·(y − b). b starts at Γ(θ_0), which costs one evaluation.
        project: A function that maps each new iterate, for example into a box. The probes are not mapped.

    Source: Lauand and Meyn, arXiv 2509.04424. The baseline is not theirs.

    Example:
        >>> import jaxsim as js
        >>> method = js.SPSA1(js.PowerLaw(0.5, 0.6), js.DistanceGain(0.1), js.ZigZag(js.Uniform()), baseline=0.1)
        >>> result = js.simulate(method, lambda theta: (theta - 1) ** 2, 3.0, runs=8, steps=5_000)
        >>> bool(abs(result["theta"] - 1).max() < 0.01), int(result["evaluations"][0])
        (True, 5001)
    """

    def probes(self, x: Array, offset: Array) -> list[Array]:
        return [x + offset]

    def signal(self, values: Array) -> Array:
        return values[0]


class SPSA2(SPSA):
    """SPSA with two measurements of the objective Γ a step. It is first order; see `SecondOrderSPSA` for Newton steps.

        θ_n = θ_{n−1} − α_n·ξ_n·[Γ(θ_{n−1} + ε_n·ξ_n) − Γ(θ_{n−1} − ε_n·ξ_n)] / 2ε_n

    Records can read the diagnostics `gradient` (the estimate), `direction` (ξ), `gain` (ε) and `values`.

    Args:
        step_size: α: a number, a schedule, or an Optax optimizer that takes the gradient's estimate.
        gain: ε, how far the probes go: a number, a schedule or a `Gain`.
        exploration: What gives the directions ξ, such as `Rademacher()`.
        baseline: As for `SPSA1`. It cancels in the difference, so here it changes nothing and costs nothing.
        project: A function that maps each new iterate, for example into a box. The probes are not mapped.

    Source: Spall's method, in the form of Lauand and Meyn, arXiv 2509.04424.

    Example:
        >>> import jaxsim as js
        >>> result = js.simulate(js.SPSA2(0.1, 0.1, js.Rademacher()), lambda theta: theta**2, 1.0, runs=1, steps=2)
        >>> round(result["theta"].item(), 6), result["evaluations"].item()
        (0.64, 4)
    """

    @property
    def centred(self) -> bool:
        return False

    def probes(self, x: Array, offset: Array) -> list[Array]:
        return [x + offset, x - offset]

    def signal(self, values: Array) -> Array:
        return (values[0] - values[1]) / 2
