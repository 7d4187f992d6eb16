"""`simulate` over plain jit(vmap(scan)) of the same method's pure step, across methods, objectives, records and sizes.

Both sides run for about the same short time, so `simulate`'s fixed cost of tracing counts against it. A cell is the
ratio of warm rates, and in brackets the seconds that jaxsim's first call spends compiling.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import cold_and_warm, print_machine, print_row, seconds, wavy

import jaxsim as js

SIZES = [(1, 1), (3, 100_000), (50, 100), (5_000, 1), (5_000, 100)]
SECONDS = 0.3
SPSA = js.SPSA1(1e-9, js.DistanceGain(0.1), js.ZigZag(js.Uniform()))


def square(x):
    return jnp.sum(x**2)


def matrix_product(d):
    data = np.random.default_rng(0).normal(size=(32, d)) / d
    return lambda x: jnp.mean(jnp.tanh(data @ x) ** 2)


def on_vector(objective):
    return lambda d: (objective, np.ones(d))


OBJECTIVES = {
    "sin, cos": on_vector(wavy),
    "exp, log, tanh": on_vector(lambda x: jnp.sum(jnp.log(1 + jnp.exp(x)) - jnp.tanh(x))),
    "softplus, power": on_vector(lambda x: jnp.sum(jax.nn.softplus(x) + (1 + x**2) ** 0.7)),
    "matrix product": lambda d: (matrix_product(d), np.ones(d)),
    "pytree": lambda d: (lambda p: square(p["w"] - p["b"]), {"w": np.ones(d), "b": np.array(0.0)}),
    "Noisy": on_vector(js.Noisy(square, 0.1)),
    "Stochastic": on_vector(js.Stochastic(lambda x, key: square(x + jax.random.normal(key, x.shape)))),
}
METHODS = {
    "SPSA2, Adam": js.SPSA2(optax.adam(1e-3), 0.1, js.Rademacher()),
    "SPSA1, centred": js.SPSA1(1e-9, js.ObjectiveGain(0.1, 0.0), js.Gaussian(), baseline=0.1),
    "AdaptiveSPSA": js.AdaptiveSPSA(),
    "RayOracle": js.RayOracle(),
    "ProjectedRay": js.ProjectedRay(1),
    "PosteriorRay": js.PosteriorRay(2, 2.0),
    "OperationalRay": js.OperationalRay(3, interval=10),
    "SteeredRay": js.SteeredRay(2),
    "RandomPursuit": js.RandomPursuit(),
    "GradientDescent": js.GradientDescent(1e-6),
}
RECORDS = {
    "Mean": lambda steps: js.Mean(jax.grad(square)),
    "FirstHit": lambda steps: js.FirstHit(square, below=0.1),
    "Trace": lambda steps: js.Trace(square, at=np.arange(min(steps, 10**6))),
}


def plain(method, objective, start, runs, record):
    def one_run(key, start, steps):
        def step(carry, n):
            state = method.step(carry[0], objective, jax.random.fold_in(key, n), n)[0]
            value = None if record is None else record.fn(state.theta)
            return (state, record.update(carry[1], value, n) if is_total else None), None if is_total else value

        is_total, state = isinstance(record, js.Record), method.init(start, objective, key)[0]
        (state, total), path = jax.lax.scan(
            step, (state, record.init(record.fn(start)) if is_total else None), jnp.arange(1, steps + 1)
        )
        return state.x, total, path

    program = jax.jit(jax.vmap(one_run, (0, 0, None)), static_argnums=2)
    starts = jax.tree.map(lambda leaf: np.stack([leaf] * runs), start)

    def job(steps):
        with jax.enable_x64(True):
            return program(jax.random.split(jax.random.key(0), runs), starts, steps)

    return job


def rate(job, steps):
    """Steps a second, and the compile time."""
    cold, warm = cold_and_warm(lambda: job(steps), 1)
    if warm < SECONDS / 2:
        longer = int(steps * min(SECONDS / warm, 200))
        return longer / cold_and_warm(lambda: job(longer), 1)[1] if job.__name__ == "job" else rate(job, longer)[
            0
        ], cold - warm
    return steps / warm, cold - warm


def cell(method, problem, record, d, runs):
    objective, start = problem(d)

    def ours(steps):
        records = record and {"kept": record(steps)}
        return js.simulate(method, objective, start, runs=runs, steps=steps, record=records, progress=False)

    first = int(np.clip(3e6 / (d * runs + 30), 6, None))
    (fast, compiling), slow = (
        rate(ours, first),
        rate(plain(method, objective, start, runs, record and record(1)), first)[0],
    )
    return f"{fast / slow:.1f} ({compiling:.1f})"


def theory():
    print()
    for d in (1, 3, 50):
        method = js.SPSA1(0.01, js.DistanceGain(0.1), js.ZigZag(js.Uniform()))
        analyze = seconds(lambda d=d, method=method: js.theory.analyze(method, wavy, np.ones(d)).theta)
        advise = seconds(lambda d=d, method=method: js.theory.advise(method, wavy, np.ones(d), steps=10**6).best.excess)
        print(f"d = {d}: theory.analyze {analyze:.1f} s, theory.advise {advise:.1f} s")


if __name__ == "__main__":
    rows = {name: (SPSA, problem, None) for name, problem in OBJECTIVES.items()}
    rows |= {name: (method, on_vector(square), None) for name, method in METHODS.items()}
    rows |= {name: (SPSA, on_vector(square), record) for name, record in RECORDS.items()}
    print_machine()
    print_row("d × runs", *(f"{d:,} × {runs:,}" for d, runs in SIZES))
    print_row(*["---"] * (len(SIZES) + 1))
    for name in sys.argv[1:] or rows:
        print_row(name, *(cell(*rows[name], d, runs) for d, runs in SIZES))
    if not sys.argv[1:]:
        theory()
