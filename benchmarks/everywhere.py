"""`simulate` over plain jit(vmap(scan)) of the same method's pure step, across methods, objectives, records and sizes.

A cell is the ratio of the two warm rates. jaxsim's is over a whole call, at least three times as long as its fixed
cost, which the last rows give. Arguments choose rows by the start of their names.
"""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import cold_and_warm, print_machine, print_row, seconds, wavy

import jaxsim as js

SIZES = [(3, 1), (3, 20_000), (50, 1_000), (2_000, 10)]
SECONDS, LEAST_STEPS, MOST_SAMPLES = 0.4, 38, 2 * 10**7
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
    "SPSA1, Sinusoid": js.SPSA1(1e-9, 0.1, js.Sinusoid()),
    "AdaptiveSPSA": js.AdaptiveSPSA(),
    "RayOracle": js.RayOracle(),
    "ProjectedRay": js.ProjectedRay(1),
    "PosteriorRay": js.PosteriorRay(2, 2.0),
    "OperationalRay": js.OperationalRay(3, interval=10),
    "SteeredRay": js.SteeredRay(2),
    "ProbeFreeRay": js.ProbeFreeRay(directions=js.Persistent(0.7)),
    "RandomPursuit": js.RandomPursuit(),
    "GradientDescent": js.GradientDescent(1e-6),
}
RECORDS = {
    "Mean": lambda steps: js.Mean(jax.grad(square)),
    "FirstHit": lambda steps: js.FirstHit(square, below=0.1),
    "Trace": lambda steps: js.Trace(square, at=range(1, steps + 1)),
}
ROWS = {name: (SPSA, problem, None) for name, problem in OBJECTIVES.items()}
ROWS |= {name: (method, on_vector(square), None) for name, method in METHODS.items()}
ROWS["GradientDescent, sin, cos"] = (METHODS["GradientDescent"], on_vector(wavy), None)
ROWS |= {name: (SPSA, on_vector(square), record) for name, record in RECORDS.items()}


def plain_rate(method, objective, start, runs, steps, record):
    def one_run(key, start):
        def step(carry, n):
            state = method.step(carry[0], objective, jax.random.fold_in(key, n), n)[0]
            value = None if record is None else record.fn(state.theta)
            return (state, record.update(carry[1], value, n) if is_total else None), None if is_total else value

        is_total, state = isinstance(record, js.Record), method.init(start, objective, key)[0]
        (state, total), path = jax.lax.scan(
            step, (state, record.init(record.fn(start)) if is_total else None), jnp.arange(1, steps + 1)
        )
        return state.x, total, path

    with jax.enable_x64(True):
        args = jax.random.split(jax.random.key(0), runs), jax.tree.map(lambda leaf: np.stack([leaf] * runs), start)
        program = jax.jit(jax.vmap(one_run)).lower(*args).compile()
        first = seconds(lambda: program(*args))
        return steps / min(first, *(seconds(lambda: program(*args)) for _ in range(2 * (first < 1))), np.inf)


def cell(method, problem, record, d, runs):
    """The ratio, the seconds that the first call spends compiling, and the seconds of a call of one step."""
    objective, start = problem(d)

    def timed(steps):
        records = record and {"kept": record(steps)}
        return seconds(
            lambda: js.simulate(method, objective, start, runs=runs, steps=steps, record=records, progress=False)
        )

    def best(steps):
        return took if (took := timed(steps)) > 2 else min(took, timed(steps))

    cold, fixed = timed(1), best(1)
    wanted, steps = max(SECONDS, 4 * fixed), max(30_000 // (d * runs), LEAST_STEPS)
    most = MOST_SAMPLES // runs if record and isinstance(record(1), js.Trace) else 10**9
    while (took := best(steps)) < 0.75 * wanted and steps < most:
        steps = min(int(steps * wanted / max(took - fixed, wanted / 100)), most)
    slow = plain_rate(method, objective, start, runs, max(steps // 16, LEAST_STEPS), record and record(1))
    return steps / took / slow, cold - fixed, fixed


def table(names, sizes):
    print_row("d × runs", *(f"{d:,} × {runs:,}" for d, runs in sizes))
    print_row(*["---"] * (len(sizes) + 1))
    cells = []
    for name in names:
        cells.append([cell(*ROWS[name], d, runs) for d, runs in sizes])
        print_row(name, *(f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}" for ratio, _, _ in cells[-1]))
    for title, times in zip(("Compiling", "A call of one step"), np.transpose(cells, (2, 1, 0))[1:], strict=True):
        print_row(f"{title}, s: median (most)", *(f"{np.median(t):.2f} ({t.max():.2f})" for t in times))


def theory():
    print()
    print_row("d", "theory.analyze, s: cold, warm", "theory.advise")
    print_row(*["---"] * 3)
    method = js.SPSA1(0.01, js.DistanceGain(0.1), js.ZigZag(js.Uniform()))
    for d in (1, 3, 50):
        jobs = [js.theory.analyze, functools.partial(js.theory.advise, steps=10**6)]
        times = [cold_and_warm(functools.partial(job, method, wavy, np.ones(d)), 1) for job in jobs]
        print_row(d, *(f"{cold:.1f}, {warm:.1f}" for cold, warm in times))


if __name__ == "__main__":
    chosen = tuple(sys.argv[1:]) or ("",)
    print_machine()
    if names := [name for name in ROWS if name.startswith(chosen)]:
        table(names, SIZES)
    if "theory".startswith(chosen):
        theory()
