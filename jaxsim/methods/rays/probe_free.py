"""A causal controller that never probes: all that it knows is how the loss changed over its own moves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.methods.rays.causal import CausalRay
from jaxsim.methods.rays.probing import difference
from jaxsim.parts.base import Number

_FIRST_REACH = 0.1
"""With the curvature unknown, the first move is this share of the iterate's size."""
_FORGETTING = 0.02
"""The share of the curvature's evidence that a move replaces, if it goes straight on from the last."""
_TRUST = 2
"""No move is longer than this many times √Σh², the distance over which the curvature has been seen."""


class Move(NamedTuple):
    """A move that has been made. Before the first, all is zero."""

    direction: Array
    length: Array
    mean_slope: Array
    """The change in loss over the length. On a quadratic it is the slope halfway along."""


class CurvatureFit(NamedTuple):
    """Least squares for y = κ·h + scatter, where the slope rose by y over the distance h. Old terms fade."""

    squares: Array
    """Σh²."""
    products: Array
    """Σhy."""
    scatter: Array
    """√Σ(h·residual)²."""

    def after(self, earlier: Move, later: Move) -> "CurvatureFit":
        """The fit with the evidence of two neighbouring moves."""
        cosine = earlier.direction @ later.direction
        rise = later.mean_slope - cosine * earlier.mean_slope
        distance = (later.length + cosine * earlier.length) / 2  # From middle to middle, along the later move.
        residual = rise - self._per_square(self.products) * distance
        # Evidence comes at a rate in proportion to cosine², so it fades at such a rate too.
        kept = 1 - _FORGETTING * cosine**2
        return CurvatureFit(
            squares=kept * self.squares + distance**2,
            products=kept * self.products + distance * rise,
            scatter=jnp.hypot(kept * self.scatter, distance * residual),
        )

    def cautious_estimate(self) -> Array:
        """The fitted κ, or 0 if that is negative, plus one standard error. Doubt thus shortens the moves."""
        return self._per_square(jnp.maximum(self.products, 0) + self.scatter)

    def _per_square(self, total: Array) -> Array:
        return total / jnp.where(self.squares > 0, self.squares, 1)


class Belief(NamedTuple):
    """What `ProbeFreeRay` remembers."""

    anchor: Array
    """Where the loss was last measured."""
    loss: Array
    """The value there."""
    last: Move
    fit: CurvatureFit | None
    """None if the curvature is given."""


class ProbeFreeRay(CausalRay):
    """The posterior rule, with the loss change over its own last move as its only slope. It needs persistence.

    It measures the loss once a move, where it stands. If the last move had the direction v and the length ℓ, and
    changed the loss by ΔL, then

        μ = uᵀv·(ΔL/ℓ + κℓ/2),    s = max(−μ/κ, δ)

    The bracket is the slope along v at the end of that move, and μ is the slope to expect along the offered u. Even
    uphill it goes δ, since a move is its only way to learn. At one θ it keeps c² of the ray oracle's progress under
    `Persistent(c)`, whatever d is, and 1/d under independent directions. Whole runs keep about 0.14 for c
    from 0.5 to 0.7, and less on either side.

    Args:
        curvature: κ. By default it is fitted to how the slope rises from move to move, so no scale matters.
        delta: δ, the shortest move. The default, √(machine ε)·(1 + the root mean square of θ), suits exact values.
            Under noise, give one over which the loss changes by more than the noise.
        directions: What the world offers: any exploration, with each draw scaled to length 1.

    Source: our own; docs/probe-free.md derives it.

    Example:
        >>> import jaxsim as js
        >>> method = js.ProbeFreeRay(directions=js.Persistent(0.7))
        >>> result = js.simulate(method, lambda x: 1e6 * x @ x, [3.0, 4.0], runs=8, steps=1_000)
        >>> bool(abs(result["theta"]).max() < 1e-3), result["evaluations"].max().item()
        (True, 1000)
    """

    curvature: Number | None = None
    delta: Number | None = None

    def remember(self, x: Array, key: Array) -> Belief:
        zero = jnp.zeros((), x.dtype)
        last = Move(direction=jnp.zeros_like(x), length=zero, mean_slope=zero)
        fit = CurvatureFit(squares=zero, products=zero, scatter=zero) if self.curvature is None else None
        return Belief(anchor=x, loss=zero, last=last, fit=fit)

    def learn(self, belief: Belief, points: Array, values: Array, n: Array) -> Belief:
        x, loss = points[0], values[0]
        direction, mean_slope = difference(belief.anchor, belief.loss, x, loss)
        latest = Move(direction, length=direction @ (x - belief.anchor), mean_slope=mean_slope)
        fit = None if belief.fit is None else belief.fit.after(belief.last, latest)
        # After a draw of zeros the run stands where it stood, and the move before is still the last.
        has_moved = latest.length > 0
        last = jax.tree.map(lambda new, old: jnp.where(has_moved, new, old), latest, belief.last)
        return Belief(anchor=x, loss=loss, last=last, fit=fit)

    def length(self, belief: Belief, x: Array, direction: Array, n: Array) -> Array:
        size = 1 + jnp.sqrt(x @ x / x.size)
        shortest = float(jnp.finfo(x.dtype).eps) ** (1 / 2) * size if self.delta is None else self.delta
        if belief.fit is None:
            return jnp.maximum(_best_length(belief.last, direction, self.curvature), shortest)
        best = _best_length(belief.last, direction, belief.fit.cautious_estimate())
        trusted = jnp.minimum(best, _TRUST * jnp.sqrt(belief.fit.squares))
        has_moved = belief.last.length > 0
        wanted = jnp.where(has_moved, trusted, _FIRST_REACH * size)
        return jnp.maximum(wanted, shortest)

    def check(self) -> None:
        if self.curvature is not None:
            self.require_positive("curvature")
        if self.delta is not None:
            self.require_positive("delta")


def _best_length(last: Move, direction: Array, curvature: Number) -> Array:
    """(−μ)₊/κ. It is infinite downhill if κ is 0."""
    slope_at_end = last.mean_slope + curvature * last.length / 2
    expected_slope = (direction @ last.direction) * slope_at_end
    is_uphill = expected_slope >= 0
    return jnp.where(is_uphill, 0, -expected_slope / curvature)
