"""Simultaneous-perturbation stochastic approximation with one or two measurements a step."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.base import Exchange, Info, MeasuringMethod, Proposal, State
from jaxsim.methods.descent import check_descent, descend, init_descent
from jaxsim.parts.base import Number, PyTree, describe
from jaxsim.parts.exploration import Exploration
from jaxsim.parts.gains import Gain, as_gain
from jaxsim.parts.layout import ravel
from jaxsim.parts.schedules import Schedule, check_schedule


class Memory(NamedTuple):
    exploration: PyTree
    descent: PyTree
    baseline: Array | None
    level: Array | None


def remembering(state: State, **changes: Any) -> State:
    """The state, with these fields of its memory replaced."""
    return state.replace(memory=state.memory._replace(**changes))


class Probing(MeasuringMethod):
    """A method that probes at the distance of a gain, descends by a step size, and projects.

    A subclass declares the field `project`, and its memory has the fields `descent` and `level`.
    """

    step_size: Any
    gain: Gain | Schedule

    notices: ClassVar[dict[str, str]] = {
        "below_floor": "the objective was measured below ObjectiveGain's floor, and the gain fell back to eps. "
        "Lower the floor."
    }

    def first_level(self, x: Array) -> Array | None:
        """A place for the value at the iterate, if the gain needs it."""
        return jnp.zeros((), x.dtype) if as_gain(self.gain).needs_level else None

    def first_state(self, theta0: PyTree, key: Array) -> State:
        state = super().first_state(theta0, key)
        return remembering(state, descent=init_descent(self.step_size, state))

    def exchanges(self) -> list[Exchange]:
        before = [_measure_iterate_into("level")] if as_gain(self.gain).needs_level else []
        return before + super().exchanges()

    def radius(self, state: State, n: Array) -> Array:
        """ε for step n."""
        return as_gain(self.gain).radius(state.x, state.memory.level, n)

    def move(self, state: State, downhill_of: Array, n: Array, diagnostics: dict[str, Array]) -> tuple[State, Info]:
        """Descend against a vector, and project. The diagnostics hold the step's `values`."""
        value = jnp.mean(diagnostics["values"])
        x, descent = descend(self.step_size, state, state.memory.descent, downhill_of, n, value=value)
        info = Info(diagnostics, as_gain(self.gain).events(state.memory.level), watched=(x,))
        if (project := vars(self)["project"]) is not None:
            finite = jnp.where(jnp.isfinite(x), x, 0)  # A projection that iterates might never end on NaN.
            x = ravel(project(state.layout.unravel(finite))).astype(x.dtype)
        return remembering(state, descent=descent).replace(x=x), info

    def check(self) -> None:
        name, project = type(self).__name__, vars(self)["project"]
        check_descent(self, "step_size")
        if not isinstance(self.gain, Gain):
            check_schedule(self, "gain")
        if project is not None and not callable(project):
            raise TypeError(f"{name}: project must be a function of the iterate, but it is {describe(project)}.")

    def require_exploration(self, field: str) -> None:
        if not isinstance(value := getattr(self, field), Exploration):
            raise TypeError(f"{type(self).__name__}: {field} must be like js.Uniform(), but it is {describe(value)}.")


class SPSA(Probing):
    """θ_n = project(θ_{n−1} − α_n·ξ_n·y_n / ε_n). Subclasses say where to probe and how the values make y."""

    exploration: Exploration
    baseline: Number | None = None
    project: Callable[[PyTree], PyTree] | None = None

    def probes(self, x: Array, offset: Array) -> list[Array]:
        raise NotImplementedError

    def signal(self, values: Array) -> Array:
        raise NotImplementedError

    @property
    def centred(self) -> bool:
        return self.baseline is not None

    def remember(self, x: Array, key: Array) -> Memory:
        baseline = jnp.zeros((), x.dtype) if self.centred else None
        return Memory(self.exploration.init(key, x), None, baseline, self.first_level(x))

    def opening(self) -> list[Exchange]:
        return [_measure_iterate_into("baseline")] if self.centred else []

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        xi, exploration = self.exploration.draw(state.memory.exploration, key, n, state.x)
        eps = self.radius(state, n)
        return Proposal(self.probes(state.x, eps * xi), (xi, eps, exploration))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        xi, eps, exploration = memo
        y, baseline = self.signal(values), state.memory.baseline
        if self.centred:
            y = y - baseline
            baseline = baseline + self.baseline * y
        gradient = xi * (y / eps)
        diagnostics = {"gradient": gradient, "direction": xi, "gain": eps, "values": values}
        state = remembering(state, exploration=exploration, baseline=baseline)
        return self.move(state, gradient, n, diagnostics)

    def check(self) -> None:
        super().check()
        self.require_exploration("exploration")
        if self.baseline is not None:
            self.require("baseline", lambda v: (v >= 0) & (v <= 1), "a rate from 0 to 1")


def _measure_iterate_into(field: str) -> Exchange:
    return Exchange(
        lambda state, key, n: Proposal([state.x]),
        lambda state, memo, values, n: (remembering(state, **{field: values[0]}), Info()),
    )


class SPSA1(SPSA):
    """One measurement a step: θ_n = θ_{n−1} − α_n·ξ_n·Γ(θ_{n−1} + ε_n·ξ_n) / ε_n (arXiv 2509.04424).

    `step_size` is α: a number, a schedule, or an Optax optimizer that takes the gradient estimate. `gain` is ε.
    With a `baseline` rate, y − b replaces each measurement y, then b ← b + rate·(y − b); b starts at Γ(θ_0), which
    costs one evaluation. `project` maps each new iterate, but not the probes.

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
    """Two measurements a step: SPSA1 with [Γ(θ + εξ) − Γ(θ − εξ)] / 2 for its measurement. It is first order.

    A baseline cancels in the difference, so it changes nothing here and costs nothing.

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
