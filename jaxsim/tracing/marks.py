"""Two plain functions that keep their names in a traced program, so that a back end can do them its own way."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.parts import streams


@jax.jit
def jaxsim_step_key(word: Array, n: Array) -> Array:
    """The key of step n of a run."""
    return streams.step_key(word, n)


@jax.jit
def jaxsim_all_finite(*arrays: Array) -> Array:
    """Whether no array holds NaN or infinity."""
    return jnp.array([jnp.isfinite(array).all() for array in arrays], bool).all()


STEP_KEY, ALL_FINITE = "jaxsim_step_key", "jaxsim_all_finite"
