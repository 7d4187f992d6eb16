"""The two series behind normal draws: sin on a half turn, and log. A seed's draws rest on them, so they never change.

The coefficients are minimax fits (Remez, relative error), in tables by the size of a float in bytes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# sin r = r + r³·P(r²) on |r| ≤ π/2.
SINE = {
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
ATANH = {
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


def as_bits(x: Array) -> Array:
    """A float's bits, as a signed integer."""
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def polynomial(x: Array, coefficients: tuple[float, ...]) -> jax.typing.ArrayLike:
    """By Horner's rule, with the constant term first."""
    total: jax.typing.ArrayLike = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def odd_series(x: Array, coefficients: tuple[float, ...]) -> Array:
    """x + x³·P(x²)."""
    square = x * x
    return x + (x * square) * polynomial(square, coefficients)


def small_sin(r: Array) -> Array:
    """sin r for |r| ≤ π/2."""
    return odd_series(r, SINE[r.dtype.itemsize])


def near_one(x: Array) -> tuple[Array, Array]:
    """e and f, where x = 2^e·(1 + f) and √½ ≤ 1 + f < √2."""
    mantissa_bits = int(jnp.finfo(x.dtype).nmant)
    bits = as_bits(x)
    bits_of_root_half = np.array(0.5**0.5, x.dtype).view(bits.dtype)
    exponent = (bits - bits_of_root_half) >> mantissa_bits
    e = exponent.astype(x.dtype)
    mantissa = lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype)
    return e, mantissa - 1


def positive_log(x: Array) -> Array:
    """log x for positive, finite, normal x. It uses log(1 + f) = 2·atanh(f/(2 + f))."""
    exponent, f = near_one(x)
    return exponent * float(np.log(2)) + 2 * odd_series(f / (2 + f), ATANH[x.dtype.itemsize])
