"""Time and peak memory as steps, runs and dimension grow tenfold, and the cost of checkpoints. Linux or macOS.

Each case runs in a process of its own, after a short call that compiles.
"""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jax
import numpy as np
from timing import print_machine, print_row, seconds, wavy

import jaxsim as js

CASES = [
    (10_000, 100_000, 1),
    (10_000, 1_000_000, 1),
    (100_000, 100_000, 1),
    (1_000_000, 1_000, 1),
    (1, 100_000_000, 1),
    (1_000, 1_000, 200),
    (1_000, 1_000, 2_000),
    (10_000, 1_000, 200),
]


def measure(runs, steps, d, checkpoint=None):
    method = js.SPSA1(js.PowerLaw(0.01 / d**2, 0.6), js.DistanceGain(0.05), js.ZigZag(js.Uniform()))

    def job(steps, **options):
        record = {"gradient": js.Mean(jax.grad(wavy))}
        return js.simulate(method, wavy, np.ones(d), runs=runs, steps=steps, record=record, progress=False, **options)

    job(1)
    took = seconds(lambda: job(steps, checkpoint=checkpoint))
    return took, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def alone(*args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *args).result()


if __name__ == "__main__":
    print_machine()
    print_row("runs", "steps", "d", "seconds", "ns a coordinate-step", "peak MB")
    print_row(*["---"] * 6)
    times = {}
    for case in CASES:
        times[case], peak = alone(*case)
        print_row(
            *(f"{size:,}" for size in case),
            f"{times[case]:.1f}",
            f"{1e9 * times[case] / np.prod(case):.1f}",
            f"{peak:.0f}",
        )
    with tempfile.TemporaryDirectory() as folder:
        print(f"\nA checkpoint adds {alone(*CASES[1], Path(folder, 'job'))[0] / times[CASES[1]] - 1:.1%} to row 2.")
