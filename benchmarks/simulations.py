"""2SPSA on the objectives that users bring, beside plain `jit(vmap(scan))` and, for two of them, beside C.

Times are nanoseconds for one step of one run, from the best of three warm calls of about half a second. jaxsim's
include all that `simulate` does. The peers' mean iterates are checked against ours. Arguments choose rows by name.
"""

import sys

import jax
import numpy as np
import peers
from objectives import PROBLEMS
from timing import cold_and_warm, print_machine, print_row, seconds

import jaxsim as js

RUNS, STEP_SIZE, GAIN = 2_000, 1e-5, 0.01
SECONDS, FIRST_STEPS = 0.5, 20
STANDARD_ERRORS = 5
TARGETS = dict.fromkeys(["pendulum", "regulator", "epidemic", "queue", "inventory", "minibatch"], 6) | {"network": 4}


def ours(name, steps):
    method = js.SPSA2(STEP_SIZE, GAIN, js.Rademacher())
    return lambda: js.simulate(method, *PROBLEMS[name], runs=RUNS, steps=steps, progress=False)["theta"].values


def plain(name, steps):
    objective, start = PROBLEMS[name]
    measure = objective.fn if isinstance(objective, js.Stochastic) else lambda x, key: objective(x)

    def step(x, key, _):
        direction_key, plus_key, minus_key = jax.random.split(key, 3)
        xi = jax.random.rademacher(direction_key, x.shape, x.dtype)
        difference = measure(x + GAIN * xi, plus_key) - measure(x - GAIN * xi, minus_key)
        return x - STEP_SIZE * xi * difference / (2 * GAIN)

    return peers.plain_jax(step, start, RUNS, np.arange(steps))


def in_c(name, steps):
    if name not in ("pendulum", "queue") or not (kernel := peers.c_function("simulations.c", name, "float64")):
        return None

    def job():
        x = np.tile(PROBLEMS[name][1], (RUNS + peers.C_LANES, 1))
        kernel(RUNS, steps, np.array([STEP_SIZE, GAIN]), x)
        return x[:RUNS]

    return job


def nanoseconds(make, name):
    """None if this peer cannot run here."""
    if not (short := make(name, FIRST_STEPS)):
        return None
    require_agreement(np.asarray(short()), ours(name, FIRST_STEPS)())
    steps, took = FIRST_STEPS, seconds(short)
    while took < SECONDS / 2:
        steps = int(steps * SECONDS / took)
        took = cold_and_warm(job := make(name, steps), 1)[1]
    job = job if steps > FIRST_STEPS else short
    return min(took, seconds(job), seconds(job)) / steps / RUNS * 1e9


def require_agreement(theirs, own):
    error = np.sqrt((theirs.var(0) + own.var(0)) / RUNS)
    if np.any(abs(theirs.mean(0) - own.mean(0)) > STANDARD_ERRORS * error + 1e-12):
        raise SystemExit(f"A peer computes something else: {theirs.mean(0)} against {own.mean(0)}.")


if __name__ == "__main__":
    print_machine()
    print_row("objective", "jaxsim", "plain JAX", "C", "over plain", "target", "over C")
    print_row(*["---"] * 7)
    for name in sys.argv[1:] or PROBLEMS:
        own, slow, c = (nanoseconds(make, name) for make in (ours, plain, in_c))
        times = [f"{time:,.0f}" if time else "" for time in (own, slow, c)]
        print_row(name, *times, f"{slow / own:.1f}×", TARGETS.get(name, ""), f"{c / own:.2f}×" if c else "")
