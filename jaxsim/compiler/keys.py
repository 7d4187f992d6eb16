"""Our random keys as `Stream`s, which are plain integers. Work on a key's word can then leave the loop over steps."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.parts.streams import IMPL, Stream
from jaxsim.tracing.graph import Rule

_MOVES = frozenset(
    """broadcast_in_dim concatenate copy dynamic_slice dynamic_update_slice reshape rev select_n slice split squeeze
    stack transpose unstack""".split()  # noqa: SIM905
)
"""Operations that only rearrange keys."""


def on_streams(eqn: JaxprEqn, args: list[Any], rule: Rule) -> Sequence[Any] | None:
    """The results of an operation on our keys, or None if it is not one that streams can do.

    Args:
        eqn: The operation.
        args: Its arguments, with a `Stream` in place of each of our keys.
        rule: Does the same operation on plain arrays.
    """
    name, params = eqn.primitive.name, eqn.params
    if name == "random_wrap" and _is_our_key(eqn.outvars[0].aval):
        return [_from_data(args[0])]
    if not any(isinstance(arg, Stream) for arg in args):
        return None
    if name in _MOVES:
        return _moved(eqn, [as_stream(arg) for arg in args], rule)
    stream = args[0]
    if name == "random_unwrap":
        return [stream.data()]
    if name == "random_bits":
        return [_for_each_key(lambda one: one.bits(params["bit_width"], params["shape"]), stream)]
    if name == "random_fold_in":
        return [_with_words(stream, stream.fold_in(args[1]).word)]
    if name == "random_split":
        return [_with_words(stream, _for_each_key(lambda one: one.split(params["shape"]).word, stream))]
    return None


def as_stream(value: Any) -> Any:
    """One of our keys as a `Stream`. Anything else stays as it is."""
    return _from_data(jax.random.key_data(value)) if _is_our_key(value) else value


def as_key(value: Any) -> Any:
    """A `Stream` as a JAX key. Anything else stays as it is."""
    return value.key() if isinstance(value, Stream) else value


def in_full(value: Any) -> Any:
    """A key with a step number for each of its words, so that it has one structure wherever it comes from."""
    stream = as_stream(value)
    if not isinstance(stream, Stream):
        return value
    return Stream(stream.word, jnp.broadcast_to(stream.n, jnp.shape(stream.word)))


def _is_our_key(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    is_key = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    return is_key and dtype == jax.random.key_dtype(IMPL)


def _from_data(data: Array) -> Stream:
    return Stream.of(jnp.moveaxis(data, -1, 0))


def _moved(eqn: JaxprEqn, args: list[Any], rule: Rule) -> list[Stream]:
    streams = [arg for arg in args if isinstance(arg, Stream)]
    words = rule(eqn, [arg.word if isinstance(arg, Stream) else arg for arg in args])
    n = streams[0].n
    if jnp.ndim(n) == 0 and all(stream.n is n for stream in streams):
        return [Stream(word, n) for word in words]
    numbers = rule(eqn, [in_full(arg).n if isinstance(arg, Stream) else arg for arg in args])
    return list(map(Stream, words, numbers))


def _with_words(parent: Stream, words: Array) -> Stream:
    """Keys derived from a parent keep its step numbers."""
    if jnp.ndim(parent.n) == 0:
        return Stream(words, parent.n)
    return Stream(words, lax.broadcast_in_dim(parent.n, words.shape, range(parent.n.ndim)))


def _for_each_key(fn: Callable[[Stream], Array], keys: Stream) -> Array:
    axes = Stream(word=0, n=0 if jnp.ndim(keys.n) else None)
    for _ in range(jnp.ndim(keys.word)):
        fn = jax.vmap(fn, (axes,))
    return fn(keys)
