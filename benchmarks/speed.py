"""jaxsim beside its peers, on the CPU. Rates are millions of coordinate-steps a second.

Each rate is the best of three calls after one that compiles. jaxsim's includes all that `simulate` does.
"""

import jax
import jax.numpy as jnp
import numpy as np
import peers
from timing import cold_and_warm, print_machine, print_row, wavy

import jaxsim as js

ZIGZAG = js.ZigZag(js.Uniform())


def scalar(runs, steps, dtype, **options):
    method = js.SPSA1(js.PowerLaw(1, 0.6, cap=0.01), js.DistanceGain(0.05), ZIGZAG)
    record = {"gradient": js.Mean(jax.grad(wavy))}
    return lambda: js.simulate(
        method, wavy, [1.0], runs=runs, steps=steps, record=record, dtype=dtype, progress=False, **options
    )


def on_quadratic(method):
    def make(runs, steps, d):
        h = peers.spectrum(d)
        return lambda: js.simulate(
            method, lambda x: jnp.sum(h * x**2) / 2, np.ones(d), runs=runs, steps=steps, progress=False
        )

    return make


OURS = {
    "scalar": scalar,
    "spsa": on_quadratic(js.SPSA1(1e-6, js.DistanceGain(0.1), ZIGZAG)),
    "ray": on_quadratic(js.AlphaRay(1.0)),
}
# The name, the kind of work, its dtype or dimension, and the target over the best ordinary peer.
ROWS = [
    ("1SPSA, scalar, float64", "scalar", "float64", None),
    ("1SPSA, scalar, float32", "scalar", "float32", None),
    ("1SPSA, d = 16", "spsa", 16, 10),
    ("1SPSA, d = 256", "spsa", 256, 10),
    ("α-ray, d = 16", "ray", 16, 10),
    ("α-ray, d = 256", "ray", 256, 10),
    ("α-ray, d = 4,096", "ray", 4_096, None),
]
RUNS = {"float64": 10_240, "float32": 10_240, 4_096: 256}


def rate(make, runs, size, work):
    """Of a job with about `work` coordinate-steps. None if this peer cannot run here."""
    d = size if isinstance(size, int) else 1
    steps = max(int(work / runs / d), 20)
    job = make(runs, steps, size)
    return job and runs * steps * d / cold_and_warm(job, 3)[1] / 1e6


def table():
    print_row("work", "jaxsim", "NumPy", "Numba", "JAX", "C", "over the best of the three", "target", "over C")
    print_row(*["---"] * 9)
    for name, kind, size, target in ROWS:
        runs = RUNS.get(size, 1_024)
        ours = rate(OURS[kind], runs, size, 1e9)
        others = [rate(make, runs, size, 1e7 if kind == "scalar" else 4e7) for make in peers.ORDINARY[kind].values()]
        c = rate(peers.scalar_c, runs, size, 4e8) if kind == "scalar" else None
        cells = [f"{value:,.0f}" if value else "" for value in (ours, *others, c)]
        best = max(filter(None, others))
        print_row(name, *cells, f"{ours / best:.1f}×", f"{target}×" if target else "", f"{ours / c:.2f}×" if c else "")


def operational():
    print()
    for d, runs, steps in ((16, 1_024, 1_000), (256, 32, 2_000), (4_096, 8, 2_000)):
        rates = []
        for interval in (2, 200):
            job = on_quadratic(js.OperationalRay(interval=interval))(runs, steps, d)
            rates.append(f"{runs * steps * d / cold_and_warm(job, 1)[1] / 1e6:,.0f} refitting every {interval} moves")
        print(f"OperationalRay, d = {d:,}:", "; ".join(rates))


if __name__ == "__main__":
    print_machine()
    table()
    operational()
