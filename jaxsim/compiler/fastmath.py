"""Functions as inline polynomials, which XLA vectorises on CPU. Its own are mostly library calls.

sin, cos and log1p are within 3 ulp of the true value, and erf_inv within 8.
log and powers are carried to extra precision, since users round them: floor(2.0**4) must be 16.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsim.parts.series import ATANH, SINE, as_bits, near_one, odd_series, polynomial, positive_log

FLOATS = (np.float32, np.float64)
"""The types that these functions take."""
_PEAK_LIFT = 0.8
"""sin and cos are raised by so many machine epsilons at their peaks and then cut at ±1, so that cos 0 is exactly 1."""
# π in three pieces, the first two short enough that k times each is exact while |x| ≤ TRIG_LIMIT.
_PI = {
    4: (3.140625, 0.0009675025939941406, 1.5099580252808664e-07),
    8: (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21),
}
# log 2 in two pieces, the first short enough that its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931467056274414, 4.7493250390316726e-07
# exp r = 1 + r + r²·P(r) on |r| ≤ (log 2)/2, by Taylor's series.
_EXP = tuple(1 / math.factorial(order) for order in range(2, 15))
# 2·atanh(t/2) = t + t³·P(t²). For the smallest floats, t/2 itself would underflow.
_TWICE_ATANH_OF_HALF = tuple(coefficient / 4 ** (order + 1) for order, coefficient in enumerate(ATANH[8]))
_EXPONENT_BIAS = 1023
_LARGEST_EXPONENT = 1e3
"""Past this, exp is 0 or infinite in any float."""
TRIG_LIMIT = {4: 1e4, 8: 3e6}
"""The largest angle for sin and cos, by the size of a float in bytes, like π above."""
# erf⁻¹(x) = x·P(w)/Q(w), with w = −log(1 − x²) ≤ 36.1. A least-squares fit, with a relative error under 10⁻¹⁶.
_ERF_INV_NUMERATOR = (
    0.886226925452758,
    0.3721488083004477,
    0.10756645112340818,
    0.02255359587602879,
    0.003631486903381117,
    0.00046703870658004905,
    4.851919322299809e-05,
    4.102530928320206e-06,
    2.86154623811214e-07,
    1.672903036850634e-08,
    8.104385416838087e-10,
    2.8251446503376743e-11,
    1.1193948666658626e-12,
    1.4707824792413678e-14,
    3.363858271489351e-17,
)
_ERF_INV_DENOMINATOR = (
    1.0,
    0.15812557454650275,
    0.06694652696462812,
    0.008496629671167285,
    0.0015619554110869475,
    0.0001539962854172707,
    1.554057778732419e-05,
    1.1580468425371877e-06,
    7.188540261907832e-08,
    4.076125177112581e-09,
    1.5089944388175353e-10,
    6.172110886008044e-12,
    1.5568978477977692e-13,
    9.170369877704518e-16,
    5.546759419432562e-19,
)


def _shifter(x: Array) -> float:
    """Adding this rounds a number to an integer k, and leaves k's parity in the float's lowest bit."""
    return 1.5 * 2.0 ** int(jnp.finfo(x.dtype).nmant)


def _turned_sin(x: Array, half_turns: Array, shifted: Array) -> Array:
    """sin(x + π·half_turns), negated where `shifted` is odd."""
    for piece in _PI[x.dtype.itemsize]:
        x = x + half_turns * piece
    r = lax.bitcast_convert_type(as_bits(x) ^ (as_bits(shifted) << (8 * x.dtype.itemsize - 1)), x.dtype)
    # Two short kernels beat one long one, whose chain of dependent operations outgrows the CPU's look-ahead.
    *others, last = SINE[x.dtype.itemsize]
    raised = last + _PEAK_LIFT * float(jnp.finfo(x.dtype).eps) / (np.pi / 2) ** (2 * len(others) + 3)
    y = odd_series(lax.optimization_barrier(r), (*others, raised))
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


def _high_half(x: Array) -> Array:
    """A float64 cut to 26 bits, so that the product of two such is exact."""
    return lax.bitcast_convert_type(as_bits(x) & ~np.int64(2**27 - 1), x.dtype)


def _log_pair(x: Array) -> tuple[Array, Array]:
    """log x of a float64 as the sum of a short number and a small one, to some 6 bits more than a float64 holds."""
    exponent, f = near_one(x)
    divisor = 2 + f
    inverse, divisor_high = 1 / divisor, _high_half(divisor)
    # log(1 + f) = 2·atanh s, with s = f/divisor. Each product with s_high is exact.
    s_high = jnp.round(f * inverse * 2.0**27) * 2.0**-27
    s_low = (f - s_high * divisor_high - s_high * (f - (divisor_high - 2))) * inverse
    s = s_high + s_low
    tail = s_low + (s * (s * s)) * polynomial(s * s, ATANH[8])
    return exponent * _LOG_2_HIGH + 2 * s_high, exponent * _LOG_2_LOW + 2 * tail


def log(x: Array) -> Array:
    """log x for any float64, nearly always correctly rounded. Subnormal numbers count as zero, as in XLA on CPU."""
    high, low = _log_pair(x)
    return _with_log_edges(x, high + low)


def log1p(x: Array) -> Array:
    """log(1 + x) for any float64."""
    total = 1 + x
    exponent, f = near_one(total)
    f = jnp.where(exponent == 0, x, f)  # Near 1, what the sum rounds away would matter.
    log_of_mantissa = odd_series(f / (1 + f / 2), _TWICE_ATANH_OF_HALF)
    return _with_log_edges(total, exponent * float(np.log(2)) + log_of_mantissa)


def erf_inv(x: Array) -> Array:
    """The inverse of erf for any float64. `jax.random.normal` spends most of its time on this."""
    room = (1 - x) * (1 + x)
    w = -positive_log(room)
    value = x * (polynomial(w, _ERF_INV_NUMERATOR) / jnp.asarray(polynomial(w, _ERF_INV_DENOMINATOR)))
    return jnp.where(room > 0, value, x * jnp.where(room == 0, jnp.inf, jnp.nan))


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
    value = head + (rounded_away + (r * r) * polynomial(r, _EXP))
    half = jnp.round(k / 2)  # 2^k itself may be out of range where the result is not.
    return value * _two_to_the(half) * _two_to_the(k - half)


def _two_to_the(k: Array) -> Array:
    biased = as_bits(k + (_shifter(k) + _EXPONENT_BIAS))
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
