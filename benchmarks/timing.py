"""What the timing scripts share."""

import platform
import time
from pathlib import Path

import jax
import jax.numpy as jnp


def wavy(theta):
    return jnp.sum(theta**2 - jnp.cos(theta) - jnp.sin(5 * theta) / 5) + 4


def seconds(job):
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


def cold_and_warm(job, repeats=2):
    """The first call, which compiles, and the best of the later ones."""
    return seconds(job), min(seconds(job) for _ in range(repeats))


def print_machine():
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    cpu = f"{len(names)} × {names[0].partition(': ')[2]}" if names else platform.processor()
    devices = [device.device_kind for device in jax.devices()]
    print(f"{cpu}; devices {devices}; Python {platform.python_version()}; JAX {jax.__version__}\n")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
