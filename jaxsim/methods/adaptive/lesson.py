"""One generation's parabolas, with the sizes that they are judged by."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsim.methods.adaptive import parabolas
from jaxsim.methods.adaptive.parabolas import Levels, Reading

if TYPE_CHECKING:
    from jaxsim.methods.adaptive.method import AdaptiveSPSA


class Lesson(NamedTuple):
    directions: Array
    reading: Reading
    usual: Levels
    """All are positive, and the noise includes rounding."""
    is_noisy: Array
    """Whether two measurements of one point have differed."""
    clarity: Array
    scale: Array
    """The problem's own scale, as far as it is known."""

    @classmethod
    def of(
        cls, method: "AdaptiveSPSA", levels: Levels, age: Array, directions: Array, reading: Reading, scale: Array
    ) -> "Lesson":
        """A search of age 0 has no running means yet, so its own medians stand in for them."""

        def usual_size(level: Array, samples: Array) -> Array:
            size = jnp.where(age > 0, level, parabolas.median(abs(samples)))
            return jnp.maximum(jnp.minimum(size, reading.ceiling), reading.rounding / 2)

        usual = Levels(
            curvature=usual_size(levels.curvature, reading.curvatures),
            slope=usual_size(levels.slope, reading.slopes),
            noise=levels.noise + reading.rounding,
        )
        return cls(
            directions=directions,
            reading=reading,
            usual=usual,
            is_noisy=levels.noise > 0,
            clarity=usual.clarity(method.outlier),
            scale=scale,
        )

    def next_levels(self, rate: Array) -> Levels:
        """The usual sizes, moved toward this generation's."""
        usual, reading = self.usual, self.reading
        return usual._replace(
            curvature=parabolas.next_level(usual.curvature, reading.curvatures, usual.noise, rate),
            slope=parabolas.next_level(usual.slope, abs(reading.slopes), usual.noise, rate),
        )
