"""Tracing a user's functions so that the program holds today's values.

JAX remembers what it has traced: a jitted function or a loop's body by the function, and a converted NumPy array
by the array. Either would hand us the values of an earlier day.
"""

import contextlib
import contextvars
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import jax
import numpy as np

from jaxsim.tracing import kept
from jaxsim.tracing.graph import Graph, all_constants

_cache_key = jax.make_user_context(None)
_reading: contextvars.ContextVar[object | None] = contextvars.ContextVar("reading", default=None)
"""Stands for one pass over the user's code. JAX's caches are shared within a pass, and not between passes."""
_NEVER_CONVERTED = (np.float64, np.int64, np.uint64, np.complex128, np.bool_, np.int8, np.uint8)
"""JAX's array of such a type is a view of the user's, so it is up to date."""


class HasGraphs(Protocol):
    @property
    def graphs(self) -> Sequence[Graph]: ...


Result = TypeVar("Result", bound=HasGraphs)


def user_code() -> contextlib.AbstractContextManager[Any]:
    """Call a user's function in here. Our own functions stay outside, where JAX's caches save time."""
    return _cache_key(_reading.get())


def library_code() -> contextlib.AbstractContextManager[Any]:
    """Within the user's code, call in here what reads nothing of theirs but its arguments. JAX's caches then serve."""
    return _cache_key(None)


@contextlib.contextmanager
def new_reading() -> Iterator[None]:
    """One pass over the user's code."""
    token = _reading.set(object())
    try:
        # By default a GPU would round float32 products to TF32.
        with explained_tracing(), jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        _reading.reset(token)


def read_afresh(trace: Callable[[], Result], dtype: Any) -> Result:
    """Call `trace`, which traces a user's code for this float dtype, with nothing taken from an earlier day."""
    if (result := _read_unless_stale(trace, dtype)) is not None:
        return result
    # JAX's copy of an array lasts for as long as any traced program refers to it.
    kept.clear()
    jax.clear_caches()
    gc.collect()
    if (result := _read_unless_stale(trace, dtype)) is not None:
        return result
    raise ValueError(
        "JAX holds an outdated or rounded copy of a NumPy array that your function reads, since a jaxpr or a "
        "lowered function of yours still refers to it. Delete that, or let the function read a copy of the array."
    )


def _read_unless_stale(trace: Callable[[], Result], dtype: Any) -> Result | None:
    with new_reading():
        result = trace()
    return None if _has_stale_data(result.graphs, is_wide=dtype == np.float64) else result


def _has_stale_data(graphs: Sequence[Graph], *, is_wide: bool) -> bool:
    """Whether the programs hold a copy of a NumPy array that JAX made earlier, and that differs from the array."""
    arrays = [const for graph in graphs for const in all_constants(graph) if isinstance(const, np.ndarray)]
    may_be_copies = [array for array in arrays if not (is_wide and array.dtype in _NEVER_CONVERTED)]
    shapes = {array.shape for array in may_be_copies}
    if not shapes:
        return False
    # JAX finds its copies through weak references to their sources, and so can we.
    referents = [item() for item in gc.get_objects() if type(item) is weakref.ref]
    sources = [source for source in referents if type(source) is np.ndarray and source.shape in shapes]
    with jax.enable_x64(is_wide):
        return any(_is_stale(source, arrays) for source in sources)


def _is_stale(source: np.ndarray, in_use: list[np.ndarray]) -> bool:
    for copy in Graph.trace(lambda: [source]).consts:
        fresh = source.astype(jax.dtypes.canonicalize_dtype(source.dtype), copy=False)
        is_used = any(np.may_share_memory(copy, array) for array in in_use)
        if not is_used:
            continue
        if copy.dtype != fresh.dtype or not np.array_equal(copy, fresh, equal_nan=True):
            return True
    return False


@contextlib.contextmanager
def explained_tracing() -> Iterator[None]:
    """Reword JAX's errors about code that it cannot trace, with what to do instead."""
    try:
        yield
    except (TypeError, jax.errors.JAXIndexError) as error:
        is_about_tracing = type(error) is not TypeError or "converted to Python scalars" in str(error)
        if not is_about_tracing:
            raise
        raise TypeError(
            f"JAX cannot trace the objective, a record or the method: {str(error).splitlines()[0].rstrip('.')}. "
            "Use jax.numpy in place of numpy and math, and jnp.where in place of `if`. A parameter that sets a shape "
            "must be an integer, or be bound with functools.partial. "
            "For a function that JAX cannot trace, use js.minimize."
        ) from error
