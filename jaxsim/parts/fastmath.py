"""sin, cos, log and powers as inline polynomials, which XLA vectorises on CPU. Its own are mostly library calls.

The coefficients are minimax fits (Remez, relative error). sin, cos and log are within 3 ulp of the true value.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# sin r = r + r³·P(r²) on |r| ≤ π/2. The last terms are lowered by a third of an ulp at π/2, so that rounding
# never hands arccos or sqrt(1 − y²) a value past 1.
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
# log 2 in two pieces, the first short enough that its product with an exponent and a short factor is exact.
_LOG_2 = {4: (0.69140625, 0.0017409305599453094), 8: (0.6931467056274414, 4.7493250390316726e-07)}
_SHORT_BITS = {4: 8, 8: 21}
TRIG_LIMIT = {4: 1e4, 8: 3e6}  # By the size of a float in bytes, like the tables above.


def _as_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def _odd_series(x: Array, coefficients: tuple[float, ...]) -> Array:
    """x + x³·P(x²)."""
    square = x * x
    total: jax.typing.ArrayLike = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return x + (x * square) * total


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
    return small_sin(lax.optimization_barrier(r))


def sin(x: Array) -> Array:
    """Right only for |x| ≤ TRIG_LIMIT."""
    shifted = x * (1 / np.pi) + _shifter(x)
    return _turned_sin(x, _shifter(x) - shifted, shifted)


def cos(x: Array) -> Array:
    """Right only for |x| ≤ TRIG_LIMIT."""
    k = jnp.round(x * (1 / np.pi) + 0.5)
    return _turned_sin(x, 0.5 - k, k + _shifter(x))


def _log_parts(x: Array) -> tuple[Array, Array]:
    """e and log m, where x = 2^e·m and √½ ≤ m < √2."""
    mantissa_bits = int(jnp.finfo(x.dtype).nmant)
    bits = _as_bits(x)
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(bits.dtype)) >> mantissa_bits
    f = lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype) - 1
    return exponent.astype(x.dtype), 2 * _odd_series(f / (2 + f), _ATANH[x.dtype.itemsize])


def positive_log(x: Array) -> Array:
    """log x for positive, finite, normal x."""
    exponent, rest = _log_parts(x)
    return exponent * float(np.log(2)) + rest


def log(x: Array) -> Array:
    """log x for any x. Subnormal numbers count as zero, as everywhere in XLA on CPU."""
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), positive_log(x), edge)


def log1p(x: Array) -> Array:
    """log(1 + x), corrected for what the sum rounded away."""
    u = 1 + x
    return log(u) + jnp.where((u > 0) & (u < 4), (x + (1 - u)) / u, 0)


def power(x: Array, y: Array) -> Array:
    """x^y, within about 3 + |y| ulp, as if x were off by one. y·log x is carried to twice the precision."""
    size, (long, short) = abs(x), _LOG_2[x.dtype.itemsize]
    dropped = int(jnp.finfo(x.dtype).nmant) + 1 - _SHORT_BITS[x.dtype.itemsize]
    y_high = lax.bitcast_convert_type(_as_bits(y) >> dropped << dropped, y.dtype)
    exponent, rest = _log_parts(size)
    exact, small = exponent * (y_high * long), exponent * ((y - y_high) * long + y * short) + y * rest
    total = exact + small
    is_ordinary = (size > 0) & (size < jnp.inf) & (abs(total) < 1e3)
    extreme = jnp.where((size > 1) == (y > 0), jnp.inf, 0) + jnp.minimum(size, 0) + jnp.minimum(abs(y), 0)
    value = jnp.where(is_ordinary, jnp.exp(total) * (1 + (exact - total + small)), extreme)
    is_whole = jnp.round(y) == y
    value = jnp.where(jnp.signbit(x) & is_whole & (jnp.round(y / 2) != y / 2), -value, value)
    value = jnp.where((x < 0) & (size < jnp.inf) & ~is_whole, jnp.nan, value)
    return jnp.where((y == 0) | (x == 1) | ((size == 1) & (abs(y) == jnp.inf)), 1, value)
