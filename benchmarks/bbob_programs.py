"""What it costs to run COCO's 54 functions as a program each, or as one. Needs the `baselines` extra.

Give a method's name from METHODS, and "simulate" or "plain", which is jit(vmap(scan)) of the method's own steps.
Times are processor seconds, summed over the cores. A second call does not compile.
"""

import sys
import time

import jax
import numpy as np
import optax
from timing import print_machine, print_row

import jaxsim as js

DIMENSION = 10
RUNS = 16
EVALUATIONS = 2_000
POPULATION = 10
ALL_FUNCTIONS = js.BBOB.EXACT + js.BBOB.NOISY
FOUR_FUNCTIONS = (1, 15, 21, 124)
START = np.zeros(DIMENSION)
METHODS = {
    "2SPSA": js.SPSA2(js.Optax(optax.adam, learning_rate=0.05), 0.1, js.Rademacher()),
    "CMA-ES": js.Evosax("CMA_ES", POPULATION),
}
STEPS = {"2SPSA": EVALUATIONS // 2, "CMA-ES": EVALUATIONS // POPULATION}


def by_simulate(method, steps):
    """A function that makes all the runs on one problem."""
    record = {"gap": js.Trace(lambda step: step.objective.gap(step.theta), at=[steps], whole_step=True)}
    return lambda problem: js.simulate(method, problem, START, runs=RUNS, steps=steps, record=record)


def by_plain_jax(method, steps):
    """The same, by jit(vmap(scan))."""

    def one_run(problem, key):
        def step(state, n):
            state, _ = method.step(state, problem, jax.random.fold_in(key, n), n)
            return state, None

        first, _ = method.init(START, problem, jax.random.fold_in(key, 0))
        last, _ = jax.lax.scan(step, first, np.arange(1, steps + 1))
        return problem.gap(last.x)

    jax.config.update("jax_enable_x64", True)
    all_runs = jax.jit(jax.vmap(one_run, in_axes=(None, 0)))
    keys = jax.random.split(jax.random.key(0), RUNS)
    return lambda problem: all_runs(problem, keys).block_until_ready()


WAYS = {"simulate": by_simulate, "plain": by_plain_jax}


def processor_seconds(run, problems):
    start = time.process_time()
    for problem in problems:
        run(problem)
    return f"{time.process_time() - start:.1f}"


def main(name, way):
    run = WAYS[way](METHODS[name], STEPS[name])
    jobs = {
        "4 functions, a program each": [js.BBOB(f, DIMENSION) for f in FOUR_FUNCTIONS],
        "the same 4, by the program of all 54": [js.BBOB(f, DIMENSION, among=ALL_FUNCTIONS) for f in FOUR_FUNCTIONS],
    }
    if way == "plain":  # simulate would sweep them in one call.
        jobs["then all 54, by that program"] = list(js.BBOB.suite(ALL_FUNCTIONS, DIMENSION).values())
    print_machine()
    print_row(f"{name}, {way}", "first call", "second call")
    for label, problems in jobs.items():
        print_row(label, processor_seconds(run, problems), processor_seconds(run, problems))


if __name__ == "__main__":
    main(*sys.argv[1:])
