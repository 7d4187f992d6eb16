"""Compiler options: speed, and a guard against wrong numbers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
import numpy as np

# jaxlib up to 0.10.2 silently returns wrong sums from YNNPACK fusions, for instance for vmap(sum(A @ x)) over
# more than 16,384 rows.
_GUARD = {"xla_cpu_experimental_ynn_fusion_type": ""}
# XLA_FLAGS could otherwise let XLA reorder arithmetic, and assume that no number is NaN or infinite.
_STRICT_ARITHMETIC = {"xla_cpu_enable_fast_math": False, "xla_cpu_enable_fast_min_max": False}
_SPEED = {"xla_cpu_prefer_vector_width": 512}
# At higher levels LLVM compiles for longer, and unrolls more of the short loops that it could have vectorised.
_LESS_UNROLLING = {"xla_backend_optimization_level": 1}
# Tiles already fill the cores.
_OWN_THREADS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_USUAL = _GUARD | _STRICT_ARITHMETIC | _SPEED | _LESS_UNROLLING | _OWN_THREADS


def jaxlib_before(*version: int) -> bool:
    """Whether the installed jaxlib is older than this version."""
    return tuple(map(int, jaxlib.__version__.split(".")[:3])) < version


@functools.cache
def _are_known(*options: tuple[str, Any]) -> bool:
    """Options come and go between releases, and an unknown one is an error."""
    try:
        jax.jit(lambda x: x, compiler_options=dict(options)).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """Each test is a compilation, and as a rule one test of all our options will do."""
    if options.items() <= _USUAL.items() and _are_known(*_USUAL.items()):
        return dict(options)
    return {name: value for name, value in options.items() if _are_known((name, value))}


def safe_options() -> dict[str, Any]:
    """Those that only keep numbers right."""
    if jaxlib_before(0, 11, 2):
        return _known(_STRICT_ARITHMETIC | _GUARD)
    return _known(_STRICT_ARITHMETIC)


def guarded_options() -> dict[str, Any]:
    """For any program, on any device."""
    return safe_options() | _known(_SPEED)


def cpu_options(*, one_kernel: bool, own_threads: bool) -> dict[str, Any]:
    """For our own loops. One kernel can call neither YNNPACK nor other threads."""
    options = dict[str, Any](_LESS_UNROLLING)
    if one_kernel:
        options |= _GUARD
    if one_kernel or own_threads:
        options |= _OWN_THREADS
    return guarded_options() | _known(options)


def jit(fn: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit` with jaxsim's speed options, and its guard against wrong numbers.

    jaxlib up to 0.10.2 silently returns wrong sums for some batched matrix products on CPU. Use this for your own
    calculations beside a simulation. JAX takes compiler options on the outermost `jit` only, so do not call the
    result inside another one.

    Args:
        fn: The function to compile.
        **jit_options: Passed on to `jax.jit`. Any `compiler_options` among them override ours.

    Returns:
        The compiled function.

    Example:
        >>> import jaxsim as js
        >>> float(js.jit(lambda x: 2 * x)(3.0))
        6.0
    """
    compiler_options = guarded_options() | jit_options.pop("compiler_options", {})
    return jax.jit(fn, compiler_options=compiler_options, **jit_options)
