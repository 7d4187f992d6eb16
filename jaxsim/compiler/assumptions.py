"""Our inline functions and our test for divergence rest on XLA not simplifying them. That is checked, once."""

import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.compiler import fastmath
from jaxsim.compiler.finite import is_finite
from jaxsim.compiler.options import cpu_options

_TOLERANCE = 16  # In ulp.
_POINTS = np.geomspace(0.3, 900, 64)
_lock = threading.Lock()


def require_assumptions() -> None:
    """Raise if one of them fails."""
    with _lock:  # Threads that come together share one check.
        broken = _broken_assumption()
    if broken:
        raise NotImplementedError(f"under this XLA and its flags, {broken} is wrong")


@functools.cache
def _broken_assumption() -> str | None:
    def tricks(wide: Array, narrow: Array, spoiled: Array) -> dict[str, Array]:
        return {
            "inline sin": fastmath.sin(wide),
            "inline cos": fastmath.cos(narrow),
            "inline log": fastmath.log1p(wide * 1e-9),
            "the inline power": fastmath.power(wide, jnp.flip(wide) / 100),
            "the test for divergence": jax.vmap(is_finite)(spoiled),
        }

    narrow, spoiled = _POINTS.astype(np.float32), np.array([[1, 2], [1, np.inf], [np.nan, 1]])
    expected: dict[str, np.ndarray] = {
        "inline sin": np.sin(_POINTS),
        "inline cos": np.cos(narrow),
        "inline log": np.log1p(_POINTS * 1e-9),
        "the inline power": _POINTS ** (np.flip(_POINTS) / 100),
        "the test for divergence": np.array([1.0, 0.0, 0.0]),
    }
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        options = cpu_options(one_kernel=True, own_threads=True)
        found = jax.jit(tricks, compiler_options=options)(_POINTS, narrow, spoiled)
    for name, exact in expected.items():
        if not np.allclose(np.asarray(found[name]), exact, rtol=_TOLERANCE * np.finfo(exact.dtype).eps, atol=0):
            return name
    return None
