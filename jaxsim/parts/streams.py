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
"""SplitMix64's state goes up by this from one position to the next."""
_RUNS, _SPLITS, _FOLDS, _DRAWS = range(4)
"""The purposes for which one word is derived from another. Each has a sequence of its own."""
_QUARTER_TURN_BITS = 30
"""An angle is a 32-bit integer, so a quarter of a turn is 2 to this power."""


def _mix(z: Any) -> Any:
    """SplitMix64's output for a state."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _offset(position: Any) -> Any:
    """How far the state has gone after so many positions."""
    if isinstance(position, int):  # Python's integers do not wrap, and NumPy's warn when they do.
        return np.uint64(position * _GAMMA % 2**64)
    return position * np.uint64(_GAMMA)


def splitmix(seed: Any, position: Any) -> Any:
    """Output number `position`, from 0, of SplitMix64. It takes NumPy or JAX arrays of uint64."""
    return _mix(seed + _offset(position + 1))


def _child(word: Any, purpose: int, index: Any) -> Any:
    """Word number `index` of those that are derived from this one for a purpose."""
    return splitmix(splitmix(word, purpose), index)


class Stream(NamedTuple):
    """The two halves of a key, apart. Derived keys keep n, so deriving them need not be redone at every step."""

    word: Any
    n: Any

    @classmethod
    def of(cls, data: Array) -> "Stream":
        """The inverse of `data`."""
        high, low, n = data.astype(np.uint64)
        return cls(word=high << np.uint64(32) | low, n=n)

    def fold_in(self, number: Any) -> "Stream":
        index = jnp.asarray(number).astype(np.uint64)
        return Stream(word=_child(self.word, _FOLDS, index), n=self.n)

    def split(self, shape: Shape) -> "Stream":
        indices = lax.iota(np.uint64, math.prod(shape)).reshape(shape)
        return Stream(word=_child(self.word, _SPLITS, indices), n=self.n)

    def bits(self, width: int, shape: Shape) -> Array:
        """Random unsigned integers of `width` bits. Below 64, each output gives two."""
        size = math.prod(shape)
        outputs = size if width == 64 else (size + 1) // 2
        start = _child(self.word, _DRAWS, outputs) + self.n * _offset(outputs)
        words = _mix(start + _offset(lax.iota(np.uint64, outputs) + 1))
        if width < 64:
            row = words[None]
            shifts = 32 - 32 * lax.iota(np.uint64, min(size, 2))  # The high halves, then the low ones.
            words = row >> shifts[:, None]
        return _first(words.astype(f"uint{width}"), shape)

    def data(self) -> Array:
        """What a JAX key holds, as three 32-bit integers: the word's high half, its low half, and n."""
        pieces = jnp.broadcast_arrays(self.word >> np.uint64(32), self.word, self.n)
        return jnp.stack(pieces, axis=-1).astype(np.uint32)

    def key(self) -> Array:
        return jax.random.wrap_key_data(self.data(), impl=IMPL)


def _first(values: Array, shape: Shape) -> Array:
    """As many of the values as fill this shape."""
    return values.reshape(-1)[: math.prod(shape)].reshape(shape)


def _in_64_bits(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn`, able to compute with uint64 even where JAX's default is 32 bits."""

    def with_uint64(*args: Any) -> Array:
        with jax.enable_x64(True):
            return fn(*args)

    return with_uint64


IMPL: Any = jax.extend.random.define_prng_impl(
    key_shape=(3,),
    seed=_in_64_bits(lambda seed: Stream(word=seed.astype(np.uint64), n=np.uint64(0)).data()),
    split=_in_64_bits(lambda data, shape: Stream.of(data).split(shape).data()),
    random_bits=_in_64_bits(lambda data, width, shape: Stream.of(data).bits(width, shape)),
    fold_in=_in_64_bits(lambda data, number: Stream.of(data).fold_in(number).data()),
    name="jaxsim_splitmix64",
    tag="jaxsim",
)


def checked_seed(seed: Any) -> int:
    is_integer = isinstance(seed, int | np.integer) and not isinstance(seed, bool)
    if not (is_integer and 0 <= seed < 2**63):
        raise ValueError(f"seed must be an integer from 0 to 2**63 - 1, but it is {seed!r}.")
    return int(seed)


def run_words(seed: int, runs: np.ndarray) -> np.ndarray:
    """The key words of the runs with these indices. No two runs of a seed have the same."""
    return _child(np.array([checked_seed(seed)], np.uint64), _RUNS, runs.astype(np.uint64))


def step_key(word: Any, n: Any) -> Array:
    """The key of step n of a run. Step 0 is the method's `init`."""
    with jax.enable_x64(True):
        return Stream(word=jnp.asarray(word), n=jnp.asarray(n).astype(np.uint64)).key()


def call_with_key(fn: Callable[[Array], Any], key: Array) -> Any:
    """`fn(key)`. JAX draws from some laws, such as Poisson's, with threefry keys only: then `fn` gets one of those."""
    try:
        return fn(key)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
    words = jax.random.bits(key, (2,), np.uint32)
    return fn(jax.random.wrap_key_data(words, impl="threefry2x32"))


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def plain_leaves(tree: Any) -> list[Array]:
    """The leaves of a tree, with any keys as their words, so that they can be stored."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def from_plain_leaves(like: Any, arrays: list[Array]) -> Any:
    """The inverse of `plain_leaves`, for a tree with the structure of `like` and its kinds of key."""

    def restored(old: Any, array: Array) -> Array:
        return jax.random.wrap_key_data(array, dtype=old.dtype) if is_key(old) else array

    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(structure, [restored(old, array) for old, array in zip(leaves, arrays, strict=True)])


def in_dtype_of(old: Any, new: Any) -> Array:
    """A leaf's new value in the dtype of its old one, which a loop's carry must keep. Keys need no conversion."""
    return new if is_key(old) else jnp.asarray(new, jnp.result_type(old))


def uniform(key: Array, shape: Shape, dtype: Any) -> Array:
    """Uniform on 2³² points placed symmetrically in [−1, 1]."""
    signed = lax.bitcast_convert_type(jax.random.bits(key, shape, np.uint32), np.int32)
    return signed.astype(dtype) * 2.0**-31 + 2.0**-32


def signs(key: Array, shape: Shape, dtype: Any) -> Array:
    """±1, from one bit each."""
    size = math.prod(shape)
    words = jax.random.bits(key, (1, math.ceil(size / 32)), np.uint32)
    shifts = lax.iota(np.uint32, min(size, 32))[:, None]
    bits = (words >> shifts) & np.uint32(1)
    return _first(2 * bits.astype(dtype) - 1, shape)


def normal(key: Array, shape: Shape, dtype: Any) -> Array:
    """Standard normals by Box–Muller, using both outputs. With 32 bits for the radius they reach 6.7 σ."""
    size = math.prod(shape)
    pairs = (size + 1) // 2
    words = jax.random.bits(key, (2, pairs), np.uint32)  # A row for the radii, and one for the angles.
    unit_interval = words[:1].astype(dtype) * 2.0**-32 + 2.0**-33
    radius = jnp.sqrt(-2 * series.positive_log(unit_interval))
    # The second normal of a pair lies a quarter of a turn on from the first.
    quarter_turns = lax.iota(np.uint32, min(size, 2))[:, None] << np.uint32(_QUARTER_TURN_BITS)
    # Angles are integers, so they wrap exactly. Folding [−π, π) onto [−π/2, π/2] needs no further reduction.
    angle = lax.bitcast_convert_type(words[1:] + quarter_turns, np.int32)
    magnitude = angle ^ (angle >> 31)
    folded = (magnitude - 2**_QUARTER_TURN_BITS).astype(dtype)
    sine = series.small_sin(folded * (np.pi * 2.0**-31) + np.pi * 2.0**-32)
    return _first(radius * sine, shape)
