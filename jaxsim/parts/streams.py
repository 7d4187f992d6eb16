"""Counter-based random streams, and draws that spend every bit.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), which passes BigCrush. Any of its outputs can be computed
from the position alone, in 9 vector operations. A key is a 64-bit word and a step number n: a draw of k outputs
takes positions nk to nk + k − 1 of the sequence that the word and k select. So a draw depends on the seed, the run
and the step alone. The keys are ordinary JAX keys, so `jax.random` takes them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.parts import series

Shape = tuple[int, ...]
MAX_STEPS = 2**31 - 2
_GAMMA = 0x9E3779B97F4A7C15
_RUNS, _SPLITS, _FOLDS, _DRAWS = range(4)


def _mix(z: Any) -> Any:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _offset(position: Any) -> Any:
    return np.uint64(position * _GAMMA % 2**64) if isinstance(position, int) else position * np.uint64(_GAMMA)


def splitmix(seed: Any, position: Any) -> Any:
    """Output number `position`, from 0, of SplitMix64. It takes NumPy or JAX arrays of uint64."""
    return _mix(seed + _offset(position + 1))


def _child(word: Any, purpose: int, index: Any) -> Any:
    return splitmix(splitmix(word, purpose), index)


class Stream(NamedTuple):
    """The two halves of a key, apart. Derived keys keep n, so deriving them need not be redone at every step."""

    word: Any
    n: Any

    @classmethod
    def of(cls, data: Array) -> "Stream":
        high, low, n = data.astype(np.uint64)
        return cls(high << np.uint64(32) | low, n)

    def fold_in(self, data: Any) -> "Stream":
        return Stream(_child(self.word, _FOLDS, jnp.asarray(data).astype(np.uint64)), self.n)

    def split(self, shape: Shape) -> "Stream":
        return Stream(_child(self.word, _SPLITS, lax.iota(np.uint64, math.prod(shape)).reshape(shape)), self.n)

    def bits(self, width: int, shape: Shape) -> Array:
        size = math.prod(shape)
        count = size if width == 64 else (size + 1) // 2
        start = _child(self.word, _DRAWS, count) + self.n * _offset(count)
        words = _mix(start + _offset(lax.iota(np.uint64, count) + 1))
        if width < 64:  # The high halves, then the low ones.
            words = words[None] >> (32 - 32 * lax.iota(np.uint64, min(size, 2)))[:, None]
        return words.astype(f"uint{width}").reshape(-1)[:size].reshape(shape)

    def data(self) -> Array:
        return jnp.stack(jnp.broadcast_arrays(self.word >> np.uint64(32), self.word, self.n), -1).astype(np.uint32)

    def key(self) -> Array:
        return jax.random.wrap_key_data(self.data(), impl=IMPL)


def _wide(fn: Callable[..., Array]) -> Callable[..., Array]:
    def with_uint64(*args: Any) -> Array:
        with jax.enable_x64(True):
            return fn(*args)

    return with_uint64


IMPL: Any = jax.extend.random.define_prng_impl(
    key_shape=(3,),
    seed=_wide(lambda seed: Stream(seed.astype(np.uint64), np.uint64(0)).data()),
    split=_wide(lambda data, shape: Stream.of(data).split(shape).data()),
    random_bits=_wide(lambda data, width, shape: Stream.of(data).bits(width, shape)),
    fold_in=_wide(lambda data, number: Stream.of(data).fold_in(number).data()),
    name="jaxsim_splitmix64",
    tag="jaxsim",
)


def checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise ValueError(f"seed must be an integer from 0 to 2**63 - 1, but it is {seed!r}.")
    return int(seed)


def run_words(seed: int, runs: np.ndarray) -> np.ndarray:
    """The key words of the runs with these indices. No two runs of a seed have the same."""
    return _child(np.array([checked_seed(seed)], np.uint64), _RUNS, runs.astype(np.uint64))


def step_key(word: Any, n: Any) -> Array:
    """The key of step n of a run. Step 0 is the method's `init`."""
    return _wide(lambda: Stream(jnp.asarray(word), jnp.asarray(n).astype(np.uint64)).key())()


def call_with_key(fn: Callable[[Array], Any], key: Array) -> Any:
    """`fn(key)`. JAX draws from some laws, such as Poisson's, with threefry keys only: then `fn` gets one of those."""
    try:
        return fn(key)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
    return fn(jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32"))


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def plain_leaves(tree: Any) -> list[Array]:
    """The leaves of a tree, with any keys as their words, so that they can be stored."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def from_plain_leaves(like: Any, arrays: list[Array]) -> Any:
    leaves, structure = jax.tree.flatten(like)
    pairs = zip(leaves, arrays, strict=True)
    wrapped = [jax.random.wrap_key_data(a, dtype=old.dtype) if is_key(old) else a for old, a in pairs]
    return jax.tree.unflatten(structure, wrapped)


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
    radius = jnp.sqrt(-2 * series.positive_log(words[:1].astype(dtype) * 2.0**-32 + 2.0**-33))
    quarter_turns = lax.iota(np.uint32, min(size, 2))[:, None] << np.uint32(30)
    # Angles are integers, so they wrap exactly. Folding [−π, π) onto [−π/2, π/2] needs no further reduction.
    angle = lax.bitcast_convert_type(words[1:] + quarter_turns, np.int32)
    folded = ((angle ^ (angle >> 31)) - 2**30).astype(dtype)
    sine = series.small_sin(folded * (np.pi * 2.0**-31) + np.pi * 2.0**-32)
    return (radius * sine).reshape(-1)[:size].reshape(shape)
