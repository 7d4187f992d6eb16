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
_SPEED = {"xla_cpu_prefer_vector_width": 512}
# Barriers mark where kernels end, so they must outlive fusion, and the emitter of hoisted loops cannot take them.
_BARRIER_PASSES = ("cse_barrier_expander", "small-while-loop-hoisting")
# Tiles already fill the cores.
_THREADING_PASSES = ("cpu-parallel-task-assigner",)


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """Options come and go between releases, and an unknown one is an error."""
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(*, barriers: bool = False, own_threads: bool = False) -> dict[str, Any]:
    needs_guard = tuple(map(int, jaxlib.__version__.split(".")[:3])) < (0, 11, 2)
    wanted: dict[str, Any] = _SPEED | (_GUARD if needs_guard else {})
    options = {name: value for name, value in wanted.items() if _is_known(name, value)}
    if passes := _BARRIER_PASSES * barriers + _THREADING_PASSES * own_threads:
        options["xla_disable_hlo_passes"] = ",".join(passes)
    return options


def jit(fn: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit` with jaxsim's speed options and its guard against jaxlib's wrong numbers.

    JAX takes compiler options on the outermost `jit` only, so do not call the result inside another one.

    >>> float(js.jit(lambda x: 2 * x)(3.0))
    6.0
    """
    return jax.jit(fn, compiler_options=compiler_options() | jit_options.pop("compiler_options", {}), **jit_options)
