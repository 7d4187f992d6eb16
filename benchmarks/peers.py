"""What one would write without jaxsim. Each peer takes (runs, steps, size), and returns a job to time, or None.

`size` is the dtype for the scalar work, and the dimension for the rest.
"""

import ctypes
import functools
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

try:
    import numba
except ImportError:
    numba = None

ROOT_HALF = math.sqrt(0.5)
C_LANES = 128
"""As in lanes.h."""


def step_sizes(steps, dtype):
    return np.minimum(np.arange(1.0, steps + 1) ** -0.6, 0.01).astype(dtype)


def spectrum(d):
    return np.linspace(0.1, 1, d)


def plain_jax(step, first, runs, inputs):
    """jit(vmap(scan)), with jax.random's keys."""

    def one_run(key):
        keys = jax.random.split(key, len(inputs))
        return jax.lax.scan(lambda carry, both: (step(carry, *both), None), first, (keys, inputs))[0]

    program = jax.jit(jax.vmap(one_run))

    def job():
        with jax.enable_x64(True):
            return program(jax.random.split(jax.random.key(0), runs))

    return job


def with_numba(kernel, *args):
    if numba is None:
        return None
    compiled = numba.njit(parallel=True, fastmath=True)(kernel)
    return lambda: compiled(*args)


def scalar_step(xp, carry, draw, alpha):
    theta, previous, total = carry
    xi, gain = ROOT_HALF * (draw - previous), 0.05 * xp.sqrt(theta * theta + 1)
    probe = theta + gain * xi
    theta = theta - alpha * xi / gain * (probe * probe - xp.cos(probe) - 0.2 * xp.sin(5 * probe) + 4)
    return theta, draw, total + (2 * theta + xp.sin(theta) - xp.cos(5 * theta))


def scalar_numpy(runs, steps, dtype):
    def job():
        generator, carry = np.random.default_rng(0), (np.ones(runs, dtype), 0.0, 0.0)
        for alpha in step_sizes(steps, dtype):
            carry = scalar_step(np, carry, generator.random(runs, dtype) * 2 - 1, alpha)

    return job


def scalar_numba(runs, steps, dtype):
    def kernel(totals, alphas):
        for run in numba.prange(totals.size):
            theta, previous, total = 1.0, 0.0, 0.0
            for n in range(alphas.size):
                draw = 2 * np.random.random() - 1
                xi, gain = ROOT_HALF * (draw - previous), 0.05 * math.sqrt(theta * theta + 1)
                probe = theta + gain * xi
                theta -= alphas[n] * xi / gain * (probe * probe - math.cos(probe) - 0.2 * math.sin(5 * probe) + 4)
                previous, total = draw, total + 2 * theta + math.sin(theta) - math.cos(5 * theta)
            totals[run] = total

    return with_numba(kernel, np.empty(runs), step_sizes(steps, dtype))


def scalar_jax(runs, steps, dtype):
    def step(carry, key, alpha):
        return scalar_step(jnp, carry, jax.random.uniform(key, dtype=dtype, minval=-1), alpha)

    return plain_jax(step, tuple(np.array([1, 0, 0], dtype)), runs, step_sizes(steps, dtype))


@functools.cache
def c_function(file, name, dtype):
    """A function of (runs, steps, array, array) from one of the C files here, or None without gcc and glibc."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        real, source = "float" if dtype == "float32" else "double", Path(__file__).with_name(file)
        options = f"-Dreal={real} -O3 -ffast-math -march=native -mprefer-vector-width=512 -fopenmp -fPIC".split()
        subprocess.run(["gcc", *options, "-c", source, "-o", f"{folder}/kernel.o"], check=True)
        # Linked without -ffast-math, which would change this whole process's floating-point mode.
        link = ["gcc", "-shared", "-fopenmp", f"{folder}/kernel.o", "-o", f"{folder}/kernel.so", "-lmvec", "-lm"]
        subprocess.run(link, check=True)
        function = getattr(ctypes.CDLL(f"{folder}/kernel.so"), name)
    function.argtypes = [ctypes.c_long] * 2 + [np.ctypeslib.ndpointer(dtype)] * 2
    return function


def scalar_c(runs, steps, dtype):
    kernel = c_function("kernel.c", "simulate", dtype)
    alphas, means = step_sizes(steps, dtype), np.empty(runs + C_LANES, dtype)
    return kernel and (lambda: kernel(runs, steps, alphas, means))


def spsa_step(xp, carry, draw, h):
    x, previous = carry
    xi, gain = ROOT_HALF * (draw - previous), 0.1 * xp.sqrt(1 + (x * x).sum(-1, keepdims=True))
    value = (h * (x + gain * xi) ** 2).sum(-1, keepdims=True) / 2
    return x - xi * (1e-6 * value / gain), draw


def spsa_numpy(runs, steps, d):
    def job():
        generator, carry, h = np.random.default_rng(0), (np.ones((runs, d)), 0.0), spectrum(d)
        for _ in range(steps):
            carry = spsa_step(np, carry, generator.uniform(-1, 1, (runs, d)), h)

    return job


def spsa_numba(runs, steps, d):
    def kernel(ends, steps, h):
        for run in numba.prange(len(ends)):
            x, previous, xi = np.ones(h.size), np.zeros(h.size), np.empty(h.size)
            square = float(h.size)
            for _ in range(steps):
                gain, value = 0.1 * math.sqrt(1 + square), 0.0
                for i in range(h.size):
                    draw = 2 * np.random.random() - 1
                    xi[i], previous[i] = ROOT_HALF * (draw - previous[i]), draw
                    value += h[i] * (x[i] + gain * xi[i]) ** 2
                square = 0.0
                for i in range(h.size):
                    x[i] -= xi[i] * (0.5e-6 * value / gain)
                    square += x[i] * x[i]
            ends[run] = square

    return with_numba(kernel, np.empty(runs), steps, spectrum(d))


def spsa_jax(runs, steps, d):
    def step(carry, key, _):
        return spsa_step(jnp, carry, jax.random.uniform(key, (d,), minval=-1), spectrum(d))

    return plain_jax(step, (np.ones(d), np.zeros(d)), runs, np.arange(steps))


def ray_numpy(runs, steps, d):
    def job():
        generator, x, z, h = np.random.default_rng(0), np.ones((runs, d)), np.empty((runs, d)), spectrum(d)
        for _ in range(steps):
            generator.standard_normal(out=z)
            z *= (np.einsum("ri,ri,i->r", z, x, -h).clip(0) / np.einsum("ri,ri->r", z, z))[:, None]
            x += z

    return job


def ray_numba(runs, steps, d):
    def kernel(ends, steps, h):
        for run in numba.prange(len(ends)):
            x, z = np.ones(h.size), np.empty(h.size)
            for _ in range(steps):
                slope, square = 0.0, 0.0
                for i in range(h.size):
                    z[i] = np.random.standard_normal()
                    slope, square = slope + h[i] * x[i] * z[i], square + z[i] * z[i]
                if slope < 0:
                    for i in range(h.size):
                        x[i] -= slope / square * z[i]
            ends[run] = x[0]

    return with_numba(kernel, np.empty(runs), steps, spectrum(d))


def ray_jax(runs, steps, d):
    def step(x, key, _):
        z = jax.random.normal(key, (d,))
        return x + z * (jnp.maximum(-jnp.vdot(spectrum(d) * x, z), 0) / jnp.vdot(z, z))

    return plain_jax(step, np.ones(d), runs, np.arange(steps))


ORDINARY = {
    "scalar": {"NumPy": scalar_numpy, "Numba": scalar_numba, "JAX": scalar_jax},
    "spsa": {"NumPy": spsa_numpy, "Numba": spsa_numba, "JAX": spsa_jax},
    "ray": {"NumPy": ray_numpy, "Numba": ray_numba, "JAX": ray_jax},
}
