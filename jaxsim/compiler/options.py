"""Compiler options: speed, and a guard against wrong numbers."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
import numpy as np

# jaxlib up to 0.10.2 silently returns wrong sums from YNNPACK fusions, for instance for vmap(sum(A @ x)) over
# more than 16,384 rows.
_GUARD = {"xla_cpu_experimental_ynn_fusion_type": ""}
_SPEED = {"xla_cpu_prefer_vector_width": 512}
# At higher levels LLVM compiles for longer, and unrolls more of the short loops that it could have vectorised.
_LESS_UNROLLING = {"xla_backend_optimization_level": 1}
# Tiles already fill the cores.
_OWN_THREADS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jaxlib_before(*version: int) -> bool:
    return tuple(map(int, jaxlib.__version__.split(".")[:3])) < version


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """Options come and go between releases, and an unknown one is an error."""
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _known(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_known(name, value)}


def guarded_options() -> dict[str, Any]:
    """For any program, on any device."""
    return _known(_SPEED | (_GUARD if jaxlib_before(0, 11, 2) else {}))


def cpu_options(*, one_kernel: bool, own_threads: bool) -> dict[str, Any]:
    """For our own loops. One kernel can call neither YNNPACK nor other threads."""
    alone = (_GUARD if one_kernel else {}) | (_OWN_THREADS if one_kernel or own_threads else {})
    return guarded_options() | _known(_LESS_UNROLLING | alone)


def jit(fn: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit` with jaxsim's speed options and its guard against jaxlib's wrong numbers.

    JAX takes compiler options on the outermost `jit` only, so do not call the result inside another one.

    >>> float(js.jit(lambda x: 2 * x)(3.0))
    6.0
    """
    return jax.jit(fn, compiler_options=guarded_options() | jit_options.pop("compiler_options", {}), **jit_options)
