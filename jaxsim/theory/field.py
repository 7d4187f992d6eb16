"""The mean field of one method on one objective, as compiled programs that take and give NumPy arrays."""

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
from jaxsim.theory.probe import (
    CHANGING_GAIN,
    NoTheoryError,
    Probe,
    added_noises,
    has_own_noise,
    mean_update,
    refuse_uncovered,
)
from jaxsim.theory.rules import Rule
from jaxsim.theory.sequences import Tailed
from jaxsim.tracing.repeatable import trace_faithfully
from jaxsim.tracing.traced import Traced

MAX_DIMENSION = 1_000
_CHUNK, _WIDE_CHUNK, _WIDE = 2**11, 2**9, 8
"""The points of one compiled call: fewer from so many dimensions on."""
Programs = dict[Any, dict[str, Callable[..., Any]]]
"""By the structure of a probe, and then by name. The points of a sweep share them."""


class Field:
    """Call its methods with 64-bit types enabled."""

    def __init__(
        self, method: Any, objective: Function, theta: PyTree, n: int | None, programs: Programs | None = None
    ) -> None:
        refuse_uncovered(method, objective, n)
        refuse_forked_process()
        check_parts((method, objective))
        start = checked_start(theta)
        self.method, self.gain, self.layout = method, as_gain(method.gain), Layout.of(start)
        if self.layout.size > MAX_DIMENSION:
            raise ValueError(
                f"The theory forms d×d matrices and stops at d = {MAX_DIMENSION:,}, not {self.layout.size:,}."
            )
        self.start = np.concatenate([leaf.ravel() for leaf in coordinates_of(start)])
        self.n = 1 if n is None else whole("n", n, 1, MAX_STEPS)
        self._all_programs = {} if programs is None else programs
        self._use(Probe(method, at_step(objective, self.n), self.n, self.layout))
        if not self._programs:
            _rehearse(method, objective, start)
        if n is None and self._has_changing_gain():
            raise NoTheoryError(CHANGING_GAIN)
        self.offset_variance = 0.0
        """That of a baseline that never moves, from run to run."""
        if method.centred and method.baseline == 0:
            self._fix_baseline()
        self.law = self.probe.law(is_traced=False)

    def _use(self, probe: Probe) -> None:
        self.probe = probe
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(jax.tree.map(own_view, probe)))
        kinds = tuple((leaf.shape, leaf.dtype) for leaf in self._leaves)
        self._programs = self._all_programs.setdefault((self._structure, kinds), {})

    def _has_changing_gain(self) -> bool:
        x, level = jnp.asarray(self.start), jnp.zeros(())
        return len({float(self.gain.radius(x, level, jnp.asarray(10**k))) for k in range(10)}) > 1

    def _fix_baseline(self) -> None:
        """At rate 0 the baseline stays the measurement at the start, which only shifts the objective."""
        if has_own_noise(self.probe.objective):
            raise NoTheoryError("At baseline=0 the theory needs the noise of js.Noisy. Give a rate above 0, or None.")
        self.offset_variance = float(self.probe.noise_variance)
        shifted = self.probe.with_setting("offset", float(self.local(self.start)[0]))
        self._use(shifted.with_setting("method", self.method.with_setting("baseline", None)))

    def _call(self, name: str, fn: Callable[..., Any], *args: np.ndarray) -> Any:
        """`fn(probe, *args)`. It is compiled at its first call, for arguments of those shapes."""

        def on_leaves(leaves: list[Array], *args: Array) -> Any:
            return fn(jax.tree.unflatten(self._structure, leaves), *args)

        if name not in self._programs:
            self._programs[name] = compiled(on_leaves, self._leaves, *args)
        return jax.tree.map(np.asarray, self._programs[name](self._leaves, *args))

    def _over_points(self, fn: Callable[..., Any], x: np.ndarray, xi: np.ndarray, z: np.ndarray) -> Any:
        """Map in chunks of one size, so that every rule shares one program and memory stays bounded."""
        size, mapped = _CHUNK if len(x) < _WIDE else _WIDE_CHUNK, jax.vmap(fn, (None, None, 0, 0))
        chunks: list[Any] = [slice(first, first + size) for first in range(0, len(z) - size, size)]
        last = np.arange(len(chunks) * size, (len(chunks) + 1) * size) % len(z)
        results = [self._call(fn.__name__, mapped, x, xi[chunk], z[chunk]) for chunk in (*chunks, last)]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(z)], *results)

    def local(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Γ, its gradient and its Hessian."""
        return self._call("local", Probe.local, x)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.local(x)[1] if len(x) < _WIDE else self._call("gradient", Probe.gradient, x)

    def smoothed_gradient(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self._call("smoothed_gradient", Probe.smoothed_gradient, x, directions)

    def terms(self, x: np.ndarray, xi: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y/ε and 1/ε at each point."""
        return self._over_points(Probe.terms, x, xi, z)

    def residuals(self, x: np.ndarray, xi: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        """At each point, a draw of the objective's own noise in y/ε and in one measurement. They count from `first`."""
        return self._over_points(Probe.residuals, x, xi, first + np.arange(len(xi)))

    def unprobed(self, level: Number) -> float:
        """y for a probe of length zero: Γ(θ) for 1SPSA, and 0 with centring or for 2SPSA."""
        if self.probe.method.centred:
            return 0.0
        return float(level * self._signal_weights.sum() - self.probe.offset)

    @property
    def _signal_weights(self) -> np.ndarray:
        """Those of a step's measurements in y."""
        return np.array([self.method.signal(row) for row in np.eye(len(self.method.probes(0.0, 0.0)))], float)

    @property
    def signal_variance(self) -> float:
        """What `Noisy` adds to the variance of y."""
        return float(sum(each.head[0] for each in self.noise_autocovariances))

    @property
    def noise_autocovariances(self) -> list[Tailed]:
        """What each `Noisy` adds to that of y, by lag in steps. The noise itself moves on at each measurement."""
        weights = self._signal_weights
        count, found = len(weights), []
        gaps = np.arange(count)[:, None] - np.arange(count)
        for noise in added_noises(self.probe.objective):
            sigma, correlation = float(noise.sigma), float(noise.correlation)
            head = [weights @ correlation ** abs(count * lag + gaps) @ weights for lag in (0, 1)]
            found.append(Tailed(sigma**2 * np.array(head), correlation**count))
        return found

    def mean(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        """f̄(θ)."""
        slopes = self.terms(x, rule.xi, rule.z)[0]
        return mean_update(self.law, rule, slopes[:, None], lambda: self.gradient(x)[:, None])[:, 0]

    def jacobian(self, x: np.ndarray, rule: Rule) -> np.ndarray:
        gradients = self._over_points(Probe.slope_gradient, x, rule.xi, rule.z)
        return mean_update(self.law, rule, gradients, lambda: self.local(x)[2])


def _rehearse(method: Any, objective: Function, start: PyTree) -> None:
    """Trace a step, which finds shapes that do not fit."""

    def step() -> Array:
        key = jax.random.key(0)
        return method.step(method.init(start, objective, key)[0], objective, key, 1)[0].x

    trace_faithfully(lambda: Traced.of(step), (method, objective), np.float64)
