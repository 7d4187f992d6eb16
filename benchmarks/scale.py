"""Time and peak memory as a job grows tenfold, and the cost of checkpoints. Linux or macOS.

The first table grows steps, runs and dimension, and the second each feature of the engine. `python scale.py features`
prints the second alone. Each case runs in a process of its own, after a call that compiles.
"""

import functools
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jax
import numpy as np
import optax
from timing import print_machine, print_row, seconds, wavy

import jaxsim as js

CASES = [
    (10_000, 20_000, 1),
    (10_000, 200_000, 1),
    (100_000, 20_000, 1),
    (1_000_000, 1_000, 1),
    (1, 10_000_000, 1),
    (1_000, 1_000, 200),
    (1_000, 1_000, 2_000),
    (10_000, 1_000, 200),
]
SPSA = js.SPSA2(0.01, 0.1, js.Rademacher())


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def alone(fn, *args):
    """What `fn` gives in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def measure(runs, steps, d, checkpoint=None):
    method = js.SPSA1(js.PowerLaw(0.01 / d**2, 0.6), js.DistanceGain(0.05), js.ZigZag(js.Uniform()))

    def job(steps, **options):
        record = {"gradient": js.Mean(jax.grad(wavy))}
        return js.simulate(method, wavy, np.ones(d), runs=runs, steps=steps, record=record, progress=False, **options)

    job(1)
    return seconds(lambda: job(steps, checkpoint=checkpoint)), peak_megabytes()


def small_job(**changes):
    """A call with little work in it, so that what the engine adds shows."""
    arguments = {"method": SPSA, "objective": wavy, "theta0": np.ones(3), "runs": 100, "steps": 100, "progress": False}
    return functools.partial(js.simulate, **arguments | changes)


def numeric_sweep(points, runs=100):
    return small_job(runs=runs, sweep={"method.gain": np.geomspace(0.01, 1, points)})


def sweep_of_starts(points):
    return small_job(sweep={"theta0": np.random.default_rng(0).normal(size=(points, 3))})


def structural_sweep(points):
    """Each point has a function of its own, so it is a group of its own."""
    return small_job(sweep={"objective": {k: lambda theta: wavy(theta) for k in range(points)}})


def planned_budget(budget):
    return small_job(method=js.OperationalRay(), steps=None, budget=budget, record={"loss": js.Trace(wavy)})


def metered_budget(budget):
    return small_job(method=js.GradientDescent(optax.lbfgs()), steps=None, budget=budget)


def stateful(steps):
    plant = js.Stateful(lambda theta, level, key: (wavy(theta) + level, 0.9 * level + jax.random.normal(key)), 0.0)
    return small_job(objective=plant, steps=steps)


def dense_trace(steps):
    return small_job(steps=steps, record={"path": js.Trace(at=range(steps + 1))})


def checkpointed(runs):
    def save_and_resume():
        with tempfile.TemporaryDirectory() as folder:
            for steps in (50, 100):
                small_job(runs=runs, steps=steps, checkpoint=folder)()

    return save_and_resume


def merged(parts):
    first = small_job()()
    results = [first.assign_coords(run=first["run"] + 100 * k) for k in reversed(range(parts))]
    return lambda: js.merge(results)


FEATURES = {
    "points of a numeric sweep, 100 runs each": (numeric_sweep, 1_000),
    "the same, one run each": (functools.partial(numeric_sweep, runs=1), 1_000),
    "swept starts": (sweep_of_starts, 100),
    "groups of a structural sweep": (structural_sweep, 10),
    "budget, planned": (planned_budget, 10_000),
    "budget, with a line search": (metered_budget, 100),
    "steps of a `Stateful` objective": (stateful, 20_000),
    "steps, each traced": (dense_trace, 10_000),
    "runs, saved and resumed": (checkpointed, 20_000),
    "results merged": (merged, 100),
}


def measure_feature(name):
    """The seconds and the peak so far, at the feature's size and at ten times that."""
    make, size = FEATURES[name]
    figures = []
    for job in map(make, (size, 10 * size)):
        job()
        figures.append((seconds(job), peak_megabytes()))
    return figures


def print_sizes():
    print_row("runs", "steps", "d", "seconds", "ns a coordinate-step", "peak MB")
    print_row(*["---"] * 6)
    times = {}
    for case in CASES:
        times[case], peak = alone(measure, *case)
        sizes = (f"{size:,}" for size in case)
        print_row(*sizes, f"{times[case]:.1f}", f"{1e9 * times[case] / np.prod(case):.1f}", f"{peak:.0f}")
    with tempfile.TemporaryDirectory() as folder:
        with_checkpoint, _ = alone(measure, *CASES[1], Path(folder, "job"))
    print(f"\nA checkpoint adds {with_checkpoint / times[CASES[1]] - 1:.1%} to row 2.\n")


def print_features():
    print_row("What grows", "n", "seconds at n", "at 10 n", "peak MB at n", "at 10 n")
    print_row(*["---"] * 6)
    for name, (_, size) in FEATURES.items():
        times, peaks = zip(*alone(measure_feature, name), strict=True)
        print_row(name, f"{size:,}", *(f"{time:.2f}" for time in times), *(f"{peak:.0f}" for peak in peaks))


if __name__ == "__main__":
    print_machine()
    if sys.argv[1:] != ["features"]:
        print_sizes()
    print_features()
