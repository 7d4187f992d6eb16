"""The GPU back ends against their targets. It exits with an error if one is missed.

With a card, it runs the tests of the back ends and times `simulate` beside plain `jit(vmap(scan))`.
With --compile-only it needs no card, only `pip install ".[cuda]"`, and counts what a card would be asked to do.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gpu_counts
import jax
import jax.numpy as jnp
import numpy as np
import peers
from speed import OURS
from timing import cold_and_warm, print_machine, print_row, wavy

import jaxsim as js

TESTS = ["test_kernel.py", "test_backends.py", "test_devices.py", "test_streams.py"]
VARIANCE_SECONDS, VARIANCE_RATIO, WIDE_RATIO, INTERRUPT_SECONDS = 2.0, 20, 10, 1.0
MOST_COORDINATES_WITHOUT_SPILLS = 8


def variance_check(runs, steps, d=1):
    """The work of `jaxsim variance --full`: three gains for each of two explorations."""
    explorations = {"i.i.d.": js.Uniform(), "zig-zag": js.ZigZag(js.Uniform())}
    method = js.SPSA1(js.PowerLaw(0.01, 0.6, cap=1e-4), js.DistanceGain(0.05), js.Uniform())
    sweep = {"method.exploration": explorations, "method.gain.eps": [0.01, 0.02, 0.05]}
    record = {"gradient": js.Mean(jax.grad(wavy), after=steps * 3 // 10)}
    return lambda: js.simulate(method, wavy, np.full(d, 0.19), runs=runs, steps=steps, sweep=sweep, record=record)


def deff_sweep(d):
    """The α-ray with its best α, on four spectra."""
    sweep = {"objective.spectrum": [js.Quadratic.power_law(d, power).spectrum for power in (0, 0.5, 1, 2)]}
    objective, record = js.Quadratic.isotropic(d), {"path": js.Trace(lambda x: x @ x)}
    return lambda: js.simulate(js.AlphaRay(), objective, np.ones(d), runs=128, steps=64, sweep=sweep, record=record)


def on_xla_loop(method, **options):
    options = {"runs": 64, "steps": 40, "backend": "gpu"} | options
    return lambda: js.simulate(method, lambda x: jnp.sum(x**2), np.ones(4), **options)


KERNEL_CASES = [
    *((f"variance check, d = {d}", d, variance_check(10_000, 64, d)) for d in (1, 3, 8)),
    *((f"d_eff sweep, d = {d:,}", d, deff_sweep(d)) for d in (2, 8, 256, 4_096)),
    ("1SPSA, d = 256", 256, OURS["spsa"](1_000, 64, 256)),
]
XLA_CASES = [
    (
        "1SPSA, traced every 3 steps",
        on_xla_loop(js.SPSA1(1e-3, 0.1, js.Uniform()), record={"x": js.Trace(at=range(0, 20, 3))}),
    ),
    ("OperationalRay", on_xla_loop(js.OperationalRay())),
    ("AdaptiveSPSA", on_xla_loop(js.AdaptiveSPSA())),
]


def row(*cells, is_met):
    print_row(*cells, "met" if is_met else "MISSED")
    return is_met


def heading(*titles):
    print()
    print_row(*titles, "target")
    print_row(*["---"] * (len(titles) + 1))


def count_kernels():
    heading("kernel", "card", "threads a run", "launches a stretch", "registers", "bytes spilled")
    for name, d, job in KERNEL_CASES:
        work = gpu_counts.work_of(job)
        if work.backend != "kernel":
            yield row(name, f"ran on {work.backend}", "", "", "", "", is_met=False)
            continue
        for model in gpu_counts.MODELS:
            registers, spills = np.max([gpu_counts.registers_and_spills(one, model) for one in work.sources], axis=0)
            threads, launches = work.sources[0].team.threads, work.launches / work.stretches
            is_met = launches == 1 and (spills == 0 or d > MOST_COORDINATES_WITHOUT_SPILLS)
            yield row(name, model.name, threads, f"{launches:g}", registers, spills, is_met=is_met)


def count_xla_loops():
    heading("XLA loop", "card", "programs", "launches in each", "host waits")
    for name, job in XLA_CASES:
        programs = gpu_counts.work_of(job).xla_programs.values()
        for model in gpu_counts.MODELS:
            launches, waits = zip(*(gpu_counts.launches_and_waits(*each, model) for each in programs), strict=True)
            yield row(name, model.name, len(programs), ", ".join(map(str, launches)), sum(waits), is_met=not any(waits))


def seconds_to_interrupt(job):
    """From Ctrl-C in the middle of a long job until all its threads have ended."""
    sent = []
    threading.Timer(5, lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))).start()
    try:
        job()
    except KeyboardInterrupt:
        for thread in threading.enumerate():
            if thread.name.startswith("jaxsim"):
                thread.join()
    return time.perf_counter() - sent[0]


def time_beside_plain(share=1.0):
    """Warm calls, the best of two. Plain JAX takes a hundredth of the steps, and its time is scaled up."""
    heading("work", "back end", "seconds", "over plain JAX")
    steps = int(10**6 * share)
    cases = [("variance check", variance_check(10_000, steps), peers.scalar_jax(60_000, steps // 100, "float64"))]
    for name, kind in (("1SPSA", "spsa"), ("α-ray", "ray")):
        plain = peers.ORDINARY[kind]["JAX"](1_000, steps // 100, 256)
        cases.append((f"{name}, d = 256", OURS[kind](1_000, steps, 256), plain))
    for name, ours, plain in cases:
        backend, seconds = ours().attrs["backend"], cold_and_warm(ours, 1)[1]
        ratio = 100 * cold_and_warm(plain)[1] / seconds
        is_met = seconds <= VARIANCE_SECONDS and ratio >= VARIANCE_RATIO if "variance" in name else ratio >= WIDE_RATIO
        yield row(name, backend, f"{seconds:.2f}", f"{ratio:.1f}×", is_met=is_met)


def time_interrupts(backends=("kernel", "gpu")):
    heading("Ctrl-C", "seconds")
    for backend in backends:
        method = js.SPSA2(0.01, 0.1, js.Gaussian())
        on_xla_loop(method, backend=backend)()
        seconds = seconds_to_interrupt(on_xla_loop(method, backend=backend, steps=10**9))
        yield row(backend, f"{seconds:.2f}", is_met=seconds <= INTERRUPT_SECONDS)


def tests_pass():
    paths = [Path(__file__).parents[1] / "tests" / name for name in TESTS]
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "-n0", "-m", "", *paths]).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile-only", action="store_true", help="count launches, waits, registers and spills")
    parser.add_argument("--no-tests", action="store_true", help="with a card, only time")
    options = parser.parse_args()
    if options.compile_only:
        jax.config.update("jax_platforms", "cpu")
        print_machine()
        return all([*count_kernels(), *count_xla_loops()])
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The tests share the card with this process.
    if jax.default_backend() != "gpu":
        parser.error("JAX sees no GPU. Install the `cuda` extra, or pass --compile-only.")
    print_machine()
    return all([options.no_tests or tests_pass(), *time_beside_plain(), *time_interrupts()])


if __name__ == "__main__":
    sys.exit(not main())
