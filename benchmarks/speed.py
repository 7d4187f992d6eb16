"""jaxsim beside its peers, on whatever device is present. Rates are millions of coordinate-steps a second.

Each rate is the best of three calls after one that compiles. jaxsim's includes all that `simulate` does.
"""

import jax
import jax.numpy as jnp
import numpy as np
import peers
from timing import cold_and_warm, print_machine, print_row, wavy

import jaxsim as js

ON_GPU = jax.default_backend() == "gpu"
ZIGZAG = js.ZigZag(js.Uniform())
FLOPS_A_STEP = 190
"""The scalar step's float64 operations, counting four sines at 30 and an FMA as two."""
H100_FLOPS = 34e12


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
ROWS = [
    ("1SPSA, scalar, float64", "scalar", "float64", 15),
    ("1SPSA, scalar, float32", "scalar", "float32", 10),
    ("1SPSA, d = 16", "spsa", 16, 4),
    ("1SPSA, d = 256", "spsa", 256, 4),
    ("α-ray, d = 16", "ray", 16, 8),
    ("α-ray, d = 256", "ray", 256, 8),
    ("α-ray, d = 4,096", "ray", 4_096, None),
]


def rate(make, runs, size, work):
    d = size if isinstance(size, int) else 1
    steps = max(int(work / runs / d), 20)
    job = make(runs, steps, size)
    return job and runs * steps * d / cold_and_warm(job, 3)[1] / 1e6


def table():
    print_row("work", "jaxsim", "NumPy", "Numba", "JAX", "C", "over the best of the three", "target", "over C")
    print_row(*["---"] * 9)
    for name, kind, size, target in ROWS:
        runs = 10_240 if kind == "scalar" or ON_GPU else 1_024 if size < 1_000 else 256
        ours = rate(OURS[kind], runs, size, 2e10 if ON_GPU else 2e9)
        others = [
            rate(make, runs, size, 1e9 if ON_GPU and peer == "JAX" else 1e7 if kind == "scalar" else 4e7)
            for peer, make in peers.ORDINARY[kind].items()
        ]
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


def gpu_targets():
    """The full variance check's work, and the d_eff sweep."""
    sweep = {"method.gain.eps": [0.01, 0.02, 0.03, 0.05, 0.07, 0.1]}
    ours = cold_and_warm(scalar(10_000, 10**6, "float64", sweep=sweep), 1)[1]
    plain = 100 * cold_and_warm(peers.scalar_jax(60_000, 10**4, "float64"), 1)[1]
    print(
        f"\n10⁴ × 10⁶ × 6: {ours:.2f} s (target 3 s), {plain / ours:.1f}× plain JAX scaled from 10⁴ steps (target 10×)."
    )
    print(f"Its arithmetic floor on an H100 is {6e10 * FLOPS_A_STEP / H100_FLOPS:.2f} s.")
    for d in (16, 256, 4_096):
        steps, sweep = (
            2_000_000 // d,
            {"objective.spectrum": [js.Quadratic.power_law(d, p).spectrum for p in (0, 0.5, 1, 2)]},
        )

        def job(d=d, steps=steps, sweep=sweep):
            return js.simulate(
                js.AlphaRay(1.0), js.Quadratic.isotropic(d), np.ones(d), runs=1_024, steps=steps, sweep=sweep
            )

        ratio = cold_and_warm(peers.ray_jax(4_096, steps, d), 1)[1] / cold_and_warm(job, 1)[1]
        print(f"d_eff sweep, d = {d:,}: {ratio:.1f}× plain JAX (target 3×).")


if __name__ == "__main__":
    print_machine()
    table()
    operational()
    if ON_GPU:
        gpu_targets()
