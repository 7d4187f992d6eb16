"""sin, cos, log and powers as inline polynomials, which XLA vectorises on CPU. Its own are mostly library calls.

The coefficients are minimax fits (Remez, relative error). sin, cos and log1p are within 3 ulp of the true value.
log and powers are carried to extra precision, since users round them: floor(2.0**4) must be 16.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

FLOATS = (np.float32, np.float64)
"""The types that these functions take."""
# sin r = r + r³·P(r²) on |r| ≤ π/2. Normal draws are made with these, so they must never change.
_SINE = {
    4: (-0.1666665947571853, 0.008333064163501906, -0.00019809439897952144, 2.60505612e-06),
    8: (
        -0.16666666666666666,
        0.008333333333333194,
        -0.00019841269841209218,
        2.755731921113719e-06,
        -2.5052106872793935e-08,
        1.6058939705461552e-10,
        -7.642991477645636e-13,
        2.7211562925654164e-15,
    ),
}
_PEAK_LIFT = 0.8
"""sin and cos are raised by so many machine epsilons at their peaks and then cut at ±1, so that cos 0 is exactly 1."""
# atanh s = s + s³·P(s²) on |s| ≤ (√2 − 1)/(√2 + 1).
_ATANH = {
    4: (0.3333338824375353, 0.19988763520787295, 0.14936076588994054),
    8: (
        0.3333333333333367,
        0.19999999999706775,
        0.14285714371331878,
        0.11111099271248275,
        0.09091783018065949,
        0.07657002001727635,
        0.07398221115195328,
    ),
}
# π in three pieces, the first two short enough that k times each is exact while |x| ≤ TRIG_LIMIT.
_PI = {
    4: (3.140625, 0.0009675025939941406, 1.5099580252808664e-07),
    8: (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21),
}
# log 2 in two pieces, the first short enough that its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931467056274414, 4.7493250390316726e-07
# exp r = 1 + r + r²·P(r) on |r| ≤ (log 2)/2, by Taylor's series.
_EXP = tuple(1 / math.factorial(order) for order in range(2, 15))
_EXPONENT_BIAS = 1023
_LARGEST_EXPONENT = 1e3
"""Past this, exp is 0 or infinite in any float."""
TRIG_LIMIT = {4: 1e4, 8: 3e6}  # By the size of a float in bytes, like the tables above.


def _as_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> jax.typing.ArrayLike:
    total: jax.typing.ArrayLike = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _odd_series(x: Array, coefficients: tuple[float, ...]) -> Array:
    """x + x³·P(x²)."""
    square = x * x
    return x + (x * square) * _polynomial(square, coefficients)


def small_sin(r: Array) -> Array:
    """sin r for |r| ≤ π/2."""
    return _odd_series(r, _SINE[r.dtype.itemsize])


def _shifter(x: Array) -> float:
    """Adding this rounds a number to an integer k, and leaves k's parity in the float's lowest bit."""
    return 1.5 * 2.0 ** int(jnp.finfo(x.dtype).nmant)


def _turned_sin(x: Array, half_turns: Array, shifted: Array) -> Array:
    """sin(x + π·half_turns), negated where `shifted` is odd."""
    for piece in _PI[x.dtype.itemsize]:
        x = x + half_turns * piece
    r = lax.bitcast_convert_type(_as_bits(x) ^ (_as_bits(shifted) << (8 * x.dtype.itemsize - 1)), x.dtype)
    # Two short kernels beat one long one, whose chain of dependent operations outgrows the CPU's look-ahead.
    *others, last = _SINE[x.dtype.itemsize]
    raised = last + _PEAK_LIFT * float(jnp.finfo(x.dtype).eps) / (np.pi / 2) ** (2 * len(others) + 3)
    y = _odd_series(lax.optimization_barrier(r), (*others, raised))
    y = jnp.where(y > 1, 1, y)
    return jnp.where(y < -1, -1, y)


def sin(x: Array) -> Array:
    """Right only for |x| ≤ TRIG_LIMIT."""
    shifted = x * (1 / np.pi) + _shifter(x)
    return _turned_sin(x, _shifter(x) - shifted, shifted)


def cos(x: Array) -> Array:
    """Right only for |x| ≤ TRIG_LIMIT."""
    k = jnp.round(x * (1 / np.pi) + 0.5)
    return _turned_sin(x, 0.5 - k, k + _shifter(x))


def _near_one(x: Array) -> tuple[Array, Array]:
    """e and f, where x = 2^e·(1 + f) and √½ ≤ 1 + f < √2."""
    mantissa_bits = int(jnp.finfo(x.dtype).nmant)
    bits = _as_bits(x)
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(bits.dtype)) >> mantissa_bits
    return exponent.astype(x.dtype), lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype) - 1


def positive_log(x: Array) -> Array:
    """log x for positive, finite, normal x. Normal draws are made with it, so its rounding must never change."""
    exponent, f = _near_one(x)
    return exponent * float(np.log(2)) + 2 * _odd_series(f / (2 + f), _ATANH[x.dtype.itemsize])


def _high_half(x: Array) -> Array:
    """A float64 cut to 26 bits, so that the product of two such is exact."""
    return lax.bitcast_convert_type(_as_bits(x) & ~np.int64(2**27 - 1), x.dtype)


def _log_pair(x: Array) -> tuple[Array, Array]:
    """log x of a float64 as the sum of a short number and a small one, to some 6 bits more than a float64 holds."""
    exponent, f = _near_one(x)
    divisor = 2 + f
    inverse, divisor_high = 1 / divisor, _high_half(divisor)
    # log(1 + f) = 2·atanh s, with s = f/divisor. Each product with s_high is exact.
    s_high = jnp.round(f * inverse * 2.0**27) * 2.0**-27
    s_low = (f - s_high * divisor_high - s_high * (f - (divisor_high - 2))) * inverse
    s = s_high + s_low
    tail = s_low + (s * (s * s)) * _polynomial(s * s, _ATANH[8])
    return exponent * _LOG_2_HIGH + 2 * s_high, exponent * _LOG_2_LOW + 2 * tail


def log(x: Array) -> Array:
    """log x for any float64, nearly always correctly rounded. Subnormal numbers count as zero, as in XLA on CPU."""
    high, low = _log_pair(x)
    return _with_log_edges(x, high + low)


def log1p(x: Array) -> Array:
    """log(1 + x), corrected for what the sum rounded away."""
    u = 1 + x
    return _with_log_edges(u, positive_log(u)) + jnp.where((u > 0) & (u < 4), (x + (1 - u)) / u, 0)


def _with_log_edges(x: Array, value: Array) -> Array:
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, edge)


def _exp_pair(high: Array, low: Array) -> Array:
    """exp(high + low) in float64, with an error before its one rounding of well under half an ulp."""
    k = jnp.round((high + low) * (1 / np.log(2)))
    exact, small = high - k * _LOG_2_HIGH, low - k * _LOG_2_LOW
    r = exact + small
    head = 1 + r
    rounded_away = (r - (lax.optimization_barrier(head) - 1)) + (exact - r + small) * head
    value = head + (rounded_away + (r * r) * _polynomial(r, _EXP))
    half = jnp.round(k / 2)  # 2^k itself may be out of range where the result is not.
    return value * _two_to_the(half) * _two_to_the(k - half)


def _two_to_the(k: Array) -> Array:
    biased = _as_bits(k + (_shifter(k) + _EXPONENT_BIAS))
    return lax.bitcast_convert_type(biased << int(jnp.finfo(k.dtype).nmant), k.dtype)


def _positive_power(x: Array, y: Array) -> tuple[Array, Array]:
    """x^y for positive, finite x, and y·log x, which says whether that overflows."""
    if x.dtype == np.float32:  # Float64 has bits enough to spare.
        exponent = y.astype(np.float64) * positive_log(x.astype(np.float64))
        return jnp.exp(exponent).astype(np.float32), exponent
    short, small = _log_pair(x)
    log_high, y_high = _high_half(short + small), _high_half(y)
    log_low = (short - log_high) + small
    high, low = y_high * log_high, (y - y_high) * log_high + y * log_low
    return _exp_pair(high, low), high


def power(x: Array, y: Array) -> Array:
    """x^y within about an ulp, and exact where a float holds the true value, as the library's is."""
    size = abs(x)
    value, exponent = _positive_power(*jnp.broadcast_arrays(size, y))
    is_ordinary = (size > 0) & (size < jnp.inf) & (abs(exponent) < _LARGEST_EXPONENT)
    any_nan = jnp.minimum(size, 0) + jnp.minimum(abs(y), 0)  # Otherwise zero.
    extreme = jnp.where((size > 1) == (y > 0), jnp.inf, 0) + any_nan
    value = jnp.where(is_ordinary, value, extreme)
    is_whole = jnp.round(y) == y
    is_odd = is_whole & (jnp.round(y / 2) != y / 2)
    value = jnp.where(jnp.signbit(x) & is_odd, -value, value)
    value = jnp.where((x < 0) & (size < jnp.inf) & ~is_whole, jnp.nan, value)
    return jnp.where((y == 0) | (x == 1) | ((size == 1) & (abs(y) == jnp.inf)), 1, value)
