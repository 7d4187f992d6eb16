"""Single numbers in C: their types, their literals, and the operations on them. prelude.cuh has the helpers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()  # noqa: SIM905
_LIBRARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log log1p log2
    rsqrt sin sinh sqrt tan tanh""".split()  # noqa: SIM905

# In these patterns {0}, {1} and {2} are the arguments, each at most once, and T is the type of the result.
# Wide is an unsigned type in which T's arithmetic wraps. Signed and Unsigned have the width of T.
# Casts are in C's form, since C++ can read `(T(a) * T(b))` as a type.
_FOR_ANY = {
    "eq": "({0} == {1})",
    "ne": "({0} != {1})",
    "lt": "({0} < {1})",
    "le": "({0} <= {1})",
    "gt": "({0} > {1})",
    "ge": "({0} >= {1})",
    "max": "larger<{T}>({0}, {1})",
    "min": "smaller<{T}>({0}, {1})",
    "clamp": "smaller<{T}>(larger<{T}>({0}, {1}), {2})",
    "sign": "sign_of<{T}>({0})",
    "and": "({T})({0} & {1})",
    "or": "({T})({0} | {1})",
    "xor": "({T})({0} ^ {1})",
}
_FOR_FLAGS = {"not": "(!{0})"}
_FOR_INTEGERS = {
    "add": "({T})(({Wide})({0}) + ({Wide})({1}))",
    "sub": "({T})(({Wide})({0}) - ({Wide})({1}))",
    "mul": "({T})(({Wide})({0}) * ({Wide})({1}))",
    "div": "quotient<{T}>({0}, {1})",
    "rem": "left_over<{T}>({0}, {1})",
    "neg": "negated<{T}>({0})",
    "abs": "magnitude<{T}>({0})",
    "not": "({T})(~{0})",
    "square": "({T})(whole_power<{Wide}>({0}, 2))",
    "integer_pow": "({T})(whole_power<{Wide}>({0}, {y}))",
    "shift_left": "shifted_up<{T}>({0}, {1})",
    "shift_right_logical": "({T})(shifted_down<{Unsigned}>({0}, {1}))",
    "shift_right_arithmetic": "({T})(shifted_down<{Signed}>({0}, {1}))",
}
_FOR_FLOATS = {name: name + "({0})" for name in _LIBRARY} | {
    "add": "({0} + {1})",
    "add_any": "({0} + {1})",
    "sub": "({0} - {1})",
    "mul": "(({T})({0}) * ({T})({1}))",
    "div": "({0} / {1})",
    "rem": "fmod({0}, {1})",
    "neg": "(-{0})",
    "abs": "fabs({0})",
    "atan2": "atan2({0}, {1})",
    "erf_inv": "erfinv({0})",
    "is_finite": "(bool)isfinite({0})",
    "logistic": "(1 / (1 + exp(-{0})))",
    "nextafter": "nextafter({0}, {1})",
    "one_minus_square": "one_minus_square({0})",
    "pow": "pow({0}, ({T})({1}))",
    "square": "whole_power({0}, 2)",
    "integer_pow": "whole_power({0}, {y})",
}
_BY_KIND = {"b": _FOR_FLAGS, "i": _FOR_INTEGERS, "u": _FOR_INTEGERS, "f": _FOR_FLOATS}
_ROUNDINGS = ("round", "rint")
"""By `lax.RoundingMethod`: halves go away from zero, or to the even neighbour."""


class UncoveredError(NotImplementedError):
    """The program is of a kind that kernels are not made for. That is no fault."""


def c_type(dtype: Any) -> str:
    """The name of a type in the kernel's source."""
    if str(dtype) not in _TYPES:
        raise UncoveredError(f"a kernel has no numbers of type {dtype}")
    return str(dtype)


def literal(value: Any, dtype: Any) -> str:
    """One number, exactly."""
    name, number = c_type(dtype), np.asarray(value).astype(dtype)
    if number.dtype.kind != "f":
        return f"({name})({int(number)}ll)" if abs(int(number)) < 2**63 else f"({name})({int(number) % 2**64}ull)"
    if np.isfinite(number):
        return f"({name})({float(number)!r})"
    bits = number.view(f"uint{8 * number.itemsize}")
    return f"same_bits<{name}>({literal(bits, bits.dtype)})"


def operation(name: str, args: Sequence[str], source: Any, result: Any, params: Mapping[str, Any]) -> str:
    """An elementwise operation on one number from each argument.

    Args:
        name: The name of JAX's primitive.
        args: C expressions.
        source: The dtype of the first argument.
        result: The dtype of the result.
        params: The primitive's parameters.
    """
    kind, result_type, bits = np.dtype(source).kind, c_type(result), 8 * np.dtype(result).itemsize
    if name == "select_n":
        return _selection(*args)
    if name == "convert_element_type":
        return _conversion(args[0], np.dtype(source), np.dtype(result))
    if name == "bitcast_convert_type":
        return f"same_bits<{result_type}>({args[0]})"
    if name == "round":
        return f"{_ROUNDINGS[params['rounding_method']]}({args[0]})"
    if name == "integer_pow" and params["y"] < 0:
        return f"(1 / {operation(name, args, source, result, {'y': -params['y']})})"
    if (pattern := (_FOR_ANY | _BY_KIND[kind]).get(name)) is None:
        raise UncoveredError(f"a kernel has no {name} of {source}")
    types = {"T": result_type, "Wide": f"uint{max(bits, 32)}", "Signed": f"int{bits}", "Unsigned": f"uint{bits}"}
    return pattern.format(*args, **types, y=params.get("y"))


def _selection(index: str, *options: str) -> str:
    cases = "".join(f"{index} == {case} ? {option} : " for case, option in enumerate(options[:-1]))
    return f"({cases}{options[-1]})"


def _conversion(value: str, source: np.dtype, result: np.dtype) -> str:
    if source.kind == "f" and result.kind in "iu":
        ends = np.iinfo(result)
        return f"to_integer({value}, {literal(ends.min, result)}, {literal(ends.max, result)})"
    return f"({c_type(result)})({value})"
