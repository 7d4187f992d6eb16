"""Counter-based random streams, and draws that spend every bit.

A key is (k0, k1, n): the words name a run's stream and n is the step. Block i of step n is Threefry-2x32 of the
counter (n, i), so a draw depends on the seed, the run and the step alone. 13 rounds is the count from which the
authors of Random123 know of no statistical flaw. The keys are ordinary JAX keys, so `jax.random` takes them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.parts import fastmath

Shape = tuple[int, ...]
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
# First counter words past every step number: deriving a key never reuses a block that a draw has seen.
_SPLIT, _FOLD = np.uint32(0xFFFFFFFF), np.uint32(0xFFFFFFFE)
MAX_STEPS = 2**31 - 2


def threefry(k0: Any, k1: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Threefry-2x32-13 of the counter (a, b), on NumPy or JAX arrays. Written out, since XLA keeps loops rolled."""
    schedule = (k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA))
    a, b = a + k0, b + k1
    for index in range(13):
        turn = _ROTATIONS[index % 8]
        a = a + b
        b = ((b << np.uint32(turn)) | (b >> np.uint32(32 - turn))) ^ a
        if index % 4 == 3:
            j = index // 4 + 1
            a, b = a + schedule[j % 3], b + (schedule[(j + 1) % 3] + np.uint32(j))
    return a, b


class Stream(NamedTuple):
    """The three words of a key, apart. Derived keys keep n, so deriving them need not be redone at every step."""

    k0: Any
    k1: Any
    n: Any

    def fold_in(self, data: Any) -> "Stream":
        return Stream(*threefry(self.k0, self.k1, _FOLD, data), self.n)

    def split(self, shape: Shape) -> "Stream":
        index = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
        return Stream(*threefry(self.k0, self.k1, _SPLIT, index), self.n)

    def bits(self, width: int, shape: Shape) -> Array:
        size = math.prod(shape)
        a, b = threefry(self.k0, self.k1, self.n, lax.iota(np.uint32, size if width == 64 else (size + 1) // 2))
        if width < 64 and size == 1:
            words = a
        elif width < 64 and not jax.config.jax_enable_x64:
            words = jnp.concatenate([a, b])[:size]
        else:
            words = a.astype(np.uint64) | (b.astype(np.uint64) << np.uint64(32))
            if width < 64:  # A CPU kernel has one output, so only a packed pair is computed once.
                words = (words[None] >> (lax.iota(np.uint64, 2) * np.uint64(32))[:, None]).reshape(-1)[:size]
        return words.astype(f"uint{width}").reshape(shape)

    def data(self) -> Array:
        return jnp.stack(jnp.broadcast_arrays(*self), axis=-1)

    def key(self) -> Array:
        return jax.random.wrap_key_data(self.data(), impl=IMPL)


IMPL: Any = jax.extend.random.define_prng_impl(
    key_shape=(3,),
    seed=lambda seed: Stream(seed.astype(np.uint32), np.uint32(0), np.uint32(0)).data(),
    split=lambda words, shape: Stream(*words).split(shape).data(),
    random_bits=lambda words, width, shape: Stream(*words).bits(width, shape),
    fold_in=lambda words, data: Stream(*words).fold_in(jnp.asarray(data, np.uint32)).data(),
    name="jaxsim_threefry2x32_13",
    tag="jaxsim",
)


def run_words(seed: int, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The key words of the runs with these indices."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise ValueError(f"seed must be an integer from 0 to 2**63 - 1, but it is {seed!r}.")
    high, low = np.array(divmod(int(seed), 2**32), np.uint32)[:, None]
    return threefry(low, high, runs.astype(np.uint32), np.zeros(len(runs), np.uint32))


def step_key(k0: Any, k1: Any, n: Any) -> Array:
    """The key of step n of a run. Step 0 is the method's `init`."""
    return Stream(k0, k1, jnp.asarray(n).astype(np.uint32)).key()


def _signed_words(key: Array, shape: Shape) -> Array:
    return lax.bitcast_convert_type(jax.random.bits(key, shape, np.uint32), np.int32)


def uniform(key: Array, shape: Shape, dtype: Any) -> Array:
    """Uniform on 2³² points placed symmetrically in [−1, 1]."""
    return _signed_words(key, shape).astype(dtype) * 2.0**-31 + 2.0**-32


def signs(key: Array, shape: Shape, dtype: Any) -> Array:
    """±1, from one bit each."""
    size = math.prod(shape)
    words = jax.random.bits(key, (1, -(-size // 32)), np.uint32)
    bits = (words >> lax.iota(np.uint32, min(size, 32))[:, None]) & np.uint32(1)
    return (2 * bits.astype(dtype) - 1).reshape(-1)[:size].reshape(shape)


def normal(key: Array, shape: Shape, dtype: Any) -> Array:
    """Standard normals by Box–Muller, using both outputs. With 32 bits for the radius they reach 6.7 σ."""
    size = math.prod(shape)
    words = jax.random.bits(key, (2, (size + 1) // 2), np.uint32)
    radius = jnp.sqrt(-2 * fastmath.positive_log(words[:1].astype(dtype) * 2.0**-32 + 2.0**-33))
    quarter_turns = lax.iota(np.uint32, min(size, 2))[:, None] << np.uint32(30)
    # Angles are integers, so they wrap exactly. Folding [−π, π) onto [−π/2, π/2] needs no further reduction.
    angle = lax.bitcast_convert_type(words[1:] + quarter_turns, np.int32)
    folded = ((angle ^ (angle >> 31)) - 2**30).astype(dtype)
    sine = fastmath.small_sin(folded * (np.pi * 2.0**-31) + np.pi * 2.0**-32)
    return (radius * sine).reshape(-1)[:size].reshape(shape)
