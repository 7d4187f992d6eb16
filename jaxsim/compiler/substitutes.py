"""Faster ways to do single operations. Each function here gives None for an operation that it leaves alone."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxsim.compiler import fastmath
from jaxsim.compiler.algebra import REDUCTIONS, fold, is_small_product, is_small_solve, multiply_and_fold, small_solve
from jaxsim.tracing.graph import Graph, Rule, bind, dtype_of, instead, is_literal, shape_of, size_of

JOINS_AND_SPLITS = ("stack", "unstack", "split")
_ARITHMETIC = {"add": np.add, "sub": np.subtract}
_LARGEST_WHOLE_POWER = 8
"""Up to this, a power is written as products."""


def on_any_device(eqn: JaxprEqn, args: list[Any], rule: Rule) -> Sequence[Any] | None:
    """Simplifications that leave fewer kinds of operation. `rule` is applied to the operations of a substitute."""
    name = eqn.primitive.name
    if name in JOINS_AND_SPLITS:
        return by_slices(eqn, *args)
    if name == "custom_linear_solve":
        return _linear_solve(eqn, args, rule)
    if not args or dtype_of(eqn.invars[0]) not in fastmath.FLOATS:
        return None
    dtype = dtype_of(eqn.invars[0])
    if name in _ARITHMETIC and all(map(is_literal, args)):  # So that a derivative's exponent is a literal too.
        return [np.asarray(_ARITHMETIC[name](*(np.asarray(arg, dtype) for arg in args)))]
    if name == "pow" and is_literal(args[1]) and shape_of(eqn.invars[0]) == shape_of(eqn.outvars[0]):
        return _simple_power(jnp.asarray(args[0], dtype), float(args[1]))
    return None


def on_cpu(eqn: JaxprEqn, args: list[Any], rule: Rule) -> Sequence[Any] | None:
    """Substitutes that vectorise across runs. `rule` is applied to their operations."""
    name = eqn.primitive.name
    if not args or not all(map(size_of, eqn.invars)):
        return None
    if name in REDUCTIONS:
        return [fold(jnp.asarray(args[0]), eqn.params["axes"], REDUCTIONS[name])]
    dtype = dtype_of(eqn.invars[0])
    if dtype not in fastmath.FLOATS:
        return None
    if name == "dot_general" and is_small_product(eqn):
        return [multiply_and_fold(eqn, *map(jnp.asarray, args))]
    if is_small_solve(eqn):
        return instead(functools.partial(small_solve, eqn), eqn, args, rule)
    if name == "convert_element_type" and dtype == np.float32 and eqn.params["new_dtype"] == np.float64:
        return bind(eqn, [lax.optimization_barrier(args[0])])  # The widest type in a kernel sets its vector length.
    if name in ("log", "log1p", "erf_inv") and dtype == np.float64:
        return [getattr(fastmath, name)(jnp.asarray(args[0], dtype))]
    return None


def by_slices(eqn: JaxprEqn, *args: Any) -> list[Array]:
    """One of `JOINS_AND_SPLITS`, in terms of slice and concatenate alone."""
    name, axis = eqn.primitive.name, eqn.params["axis"]
    if name == "stack":
        return [lax.concatenate([lax.expand_dims(arg, [axis]) for arg in args], axis)]
    if name == "unstack":
        return [lax.index_in_dim(args[0], i, axis, keepdims=False) for i in range(len(eqn.outvars))]
    ends = np.cumsum(eqn.params["sizes"]).tolist()
    return [lax.slice_in_dim(args[0], start, end, axis=axis) for start, end in zip([0, *ends], ends, strict=False)]


def _linear_solve(eqn: JaxprEqn, args: list[Any], rule: Rule) -> Sequence[Any]:
    """Such an equation also holds what its derivatives would need. Its value comes from `solve` alone."""
    counts = eqn.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    solve_data, right_side = args[first : first + counts.solve], args[sum(counts) :]
    return Graph.of(eqn.params["jaxprs"].solve)(*solve_data, *right_side, rule=rule)


def _simple_power(x: Array, y: float) -> list[Array] | None:
    if y.is_integer() and abs(y) <= _LARGEST_WHOLE_POWER:
        return [lax.integer_pow(x, int(y))]
    if y == 0.5:
        return [lax.sqrt(x)]
    return [1 / lax.sqrt(x)] if y == -0.5 else None
