"""The mean field of one method on one objective, as compiled programs that take and give NumPy arrays."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.compiler.cache import compiled
from jaxsim.host import refuse_forked_process
from jaxsim.objectives.base import Function
from jaxsim.objectives.varying import at_step
from jaxsim.parts.base import Number, PyTree, check_parts
from jaxsim.parts.gains import as_gain
from jaxsim.parts.layout import Layout, checked_start, coordinates_of
from jaxsim.parts.streams import MAX_STEPS
from jaxsim.parts.values import own_view, whole
from jaxsim.theory.errors import CHANGING_GAIN, NoTheoryError, added_noises, has_own_noise, refuse_uncovered
from jaxsim.theory.probe import OwnNoise, Probe, Taylor, Terms, mean_update, mean_updates
from jaxsim.theory.rules import Rule
from jaxsim.theory.sequences import Tailed
from jaxsim.tracing.repeatable import trace_faithfully
from jaxsim.tracing.traced import Traced

MAX_DIMENSION = 1_000
_MANY_DIMENSIONS = 8
"""From here on, a call takes fewer points, and a gradient is worth a program without the Hessian."""
_POINTS_PER_CALL, _POINTS_PER_CALL_IN_MANY_DIMENSIONS = 2**11, 2**9
_TRIAL_STEPS = [10**power for power in range(10)]
"""A gain that is the same at all of these counts as constant."""

Programs = dict[Any, dict[str, Callable[..., Any]]]
"""By the structure of a probe, and then by name."""


class Field:
    """f̄, and the terms that it is made of, at any flat point x. Use it with 64-bit types enabled.

    Args:
        method: `SPSA1` or `SPSA2`.
        objective: What it minimises.
        theta: The start, which also sets the layout.
        n: The step at which to fix a gain or an objective that changes. With None, those are refused.
        programs: Compiled programs to share with other fields, as the points of a sweep do.
    """

    def __init__(
        self, method: Any, objective: Function, theta: PyTree, n: int | None, programs: Programs | None = None
    ) -> None:
        refuse_uncovered(method, objective, n)
        refuse_forked_process()
        check_parts((method, objective))
        start = checked_start(theta)
        self.layout = Layout.of(start)
        if self.layout.size > MAX_DIMENSION:
            raise ValueError(
                f"The theory forms d×d matrices and stops at d = {MAX_DIMENSION:,}, not {self.layout.size:,}."
            )
        self.method = method
        self.gain = as_gain(method.gain)
        self.start = np.concatenate([leaf.ravel() for leaf in coordinates_of(start)])
        self.n = 1 if n is None else whole("n", n, 1, MAX_STEPS)
        self.fixed_baseline_variance = 0.0
        """That of a baseline that never moves, from run to run."""

        self._shared_programs = {} if programs is None else programs
        self._set_probe(Probe(method, at_step(objective, self.n), self.n, self.layout))
        is_new_structure = not self._programs
        if is_new_structure:
            _check_shapes(method, objective, start)
        if n is None and self._has_changing_gain():
            raise NoTheoryError(CHANGING_GAIN)
        if method.centred and method.baseline == 0:
            self._fix_baseline()
        self.law = self.probe.law(is_traced=False)

    def _set_probe(self, probe: Probe) -> None:
        self.probe = probe
        on_device = jax.device_put(jax.tree.map(own_view, probe))
        self._leaves, self._structure = jax.tree.flatten(on_device)
        types = tuple((leaf.shape, leaf.dtype) for leaf in self._leaves)
        self._programs = self._shared_programs.setdefault((self._structure, types), {})

    def _has_changing_gain(self) -> bool:
        x, value = jnp.asarray(self.start), jnp.zeros(())
        radii = {float(self.gain.radius(x, value, jnp.asarray(n))) for n in _TRIAL_STEPS}
        return len(radii) > 1

    def _fix_baseline(self) -> None:
        """At rate 0 the baseline stays the measurement at the start, which only shifts the objective."""
        if has_own_noise(self.probe.objective):
            raise NoTheoryError("At baseline=0 the theory needs the noise of js.Noisy. Give a rate above 0, or None.")
        self.fixed_baseline_variance = float(self.probe.noise_variance)
        shifted = self.probe.with_setting("fixed_baseline", float(self.taylor(self.start).value))
        uncentred = self.method.with_setting("baseline", None)
        self._set_probe(shifted.with_setting("method", uncentred))

    def _call(self, name: str, fn: Callable[..., Any], *args: np.ndarray) -> Any:
        """`fn(probe, *args)`. It is compiled at its first call, for arguments of those shapes."""

        def on_leaves(leaves: list[Array], *args: Array) -> Any:
            return fn(jax.tree.unflatten(self._structure, leaves), *args)

        if name not in self._programs:
            self._programs[name] = compiled(on_leaves, self._leaves, *args)
        return jax.tree.map(np.asarray, self._programs[name](self._leaves, *args))

    def _over_points(self, fn: Callable[..., Any], x: np.ndarray, xi: np.ndarray, numbers: np.ndarray) -> Any:
        """`fn(probe, x, ξ, number)` at each point. All calls have one size, so every rule shares one program."""
        size = _POINTS_PER_CALL if len(x) < _MANY_DIMENSIONS else _POINTS_PER_CALL_IN_MANY_DIMENSIONS
        mapped = jax.vmap(fn, in_axes=(None, None, 0, 0))
        count, results = len(xi), []
        for first in range(0, count, size):
            chunk: Any = slice(first, first + size)
            if chunk.stop > count:  # The last call is filled up with the first points.
                chunk = np.arange(first, first + size) % count
            results.append(self._call(fn.__name__, mapped, x, xi[chunk], numbers[chunk]))
        return jax.tree.map(lambda *chunks: np.concatenate(chunks)[:count], *results)

    def taylor(self, x: np.ndarray) -> Taylor:
        return self._call("taylor", Probe.taylor, x)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        if len(x) < _MANY_DIMENSIONS:
            return self.taylor(x).gradient
        return self._call("gradient", Probe.gradient, x)

    def smoothed_gradient(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self._call("smoothed_gradient", Probe.smoothed_gradient, x, directions)

    def terms(self, x: np.ndarray, xi: np.ndarray, z: np.ndarray) -> Terms:
        """y/ε and 1/ε at each point."""
        return self._over_points(Probe.terms, x, xi, z)

    def mean(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        """f̄(θ)."""
        quotients = self.terms(x, rule.xi, rule.z).quotient
        return mean_update(self.law, rule, quotients, lambda: self.gradient(x))

    def jacobian(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        """∂f̄(θ)."""
        gradients = self._over_points(Probe.quotient_gradient, x, rule.xi, rule.z)
        return mean_updates(self.law, rule, gradients, lambda: self.taylor(x).hessian)

    @property
    def _signal_weights(self) -> np.ndarray:
        """The weight in y of each of a step's measurements."""
        measurements = len(self.method.probes(0.0, 0.0))
        return np.array([self.method.signal(unit) for unit in np.eye(measurements)], float)

    def unprobed_signal(self, value: Number) -> float:
        """y for a probe of length zero, where Γ(θ) has this value. It is 0 with centring, and for 2SPSA."""
        if self.probe.method.centred:
            return 0.0
        return float(value * self._signal_weights.sum() - self.probe.fixed_baseline)

    @property
    def noise_autocovariances(self) -> list[Tailed]:
        """What each `Noisy` adds to that of y, by lag in steps. The noise itself moves on at each measurement."""
        weights = self._signal_weights
        per_step = len(weights)
        gaps = np.subtract.outer(np.arange(per_step), np.arange(per_step))
        found = []
        for noise in added_noises(self.probe.objective):
            sigma, correlation = float(noise.sigma), float(noise.correlation)
            within_step = weights @ correlation ** abs(gaps) @ weights
            with_next_step = weights @ correlation ** abs(per_step + gaps) @ weights
            found.append(Tailed(sigma**2 * np.array([within_step, with_next_step]), ratio=correlation**per_step))
        return found

    @property
    def added_variance(self) -> float:
        """What `Noisy` adds to the variance of y."""
        return float(sum(autocovariance.head[0] for autocovariance in self.noise_autocovariances))

    def own_noise(self, x: np.ndarray, rule: Rule, draws: int, first_draw: int = 0) -> OwnNoise:
        """At least so many draws of a `Stochastic` objective's noise, as (repeat, point of the rule)."""
        repeats = math.ceil(draws / len(rule.weights))
        xi = np.tile(rule.xi, (repeats, 1))
        noise = self._over_points(Probe.own_noise, x, xi, first_draw + np.arange(len(xi)))
        return jax.tree.map(lambda values: values.reshape(repeats, -1), noise)


def _check_shapes(method: Any, objective: Function, start: PyTree) -> None:
    """Trace a step, which finds shapes that do not fit."""

    def step() -> Array:
        key = jax.random.key(0)
        state, _ = method.init(start, objective, key)
        state, _ = method.step(state, objective, key, 1)
        return state.x

    trace_faithfully(lambda: Traced.of(step), (method, objective), np.float64)
