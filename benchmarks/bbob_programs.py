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

D, RUNS, EVALUATIONS = 10, 16, 2_000
FUNCTIONS, SOME = js.BBOB.EXACT + js.BBOB.NOISY, (1, 15, 21, 124)
METHODS = {
    "2SPSA": (js.SPSA2(js.Optax(optax.adam, learning_rate=0.05), 0.1, js.Rademacher()), EVALUATIONS // 2),
    "CMA-ES": (js.Evosax("CMA_ES", 10), EVALUATIONS // 10),
}


def by_simulate(method, steps):
    record = {"gap": js.Trace(lambda step: step.objective.gap(step.theta), at=[steps], whole_step=True)}
    return lambda problem: js.simulate(method, problem, np.zeros(D), runs=RUNS, steps=steps, record=record)


def by_plain_jax(method, steps):
    def run(problem, key):
        def step(state, n):
            return method.step(state, problem, jax.random.fold_in(key, n), n)[0], None

        state = method.init(np.zeros(D), problem, jax.random.fold_in(key, 0))[0]
        return problem.gap(jax.lax.scan(step, state, np.arange(1, steps + 1))[0].x)

    jax.config.update("jax_enable_x64", True)
    program, keys = jax.jit(jax.vmap(run, (None, 0))), jax.random.split(jax.random.key(0), RUNS)
    return lambda problem: program(problem, keys).block_until_ready()


def processor_seconds(run, problems):
    start = time.process_time()
    for problem in problems:
        run(problem)
    return f"{time.process_time() - start:.1f}"


def main(name, way):
    run = {"simulate": by_simulate, "plain": by_plain_jax}[way](*METHODS[name])
    jobs = {
        "4 functions, a program each": [js.BBOB(f, D) for f in SOME],
        "the same 4, by the program of all 54": [js.BBOB(f, D, among=FUNCTIONS) for f in SOME],
    }
    if way == "plain":  # simulate would sweep them in one call.
        jobs["then all 54, by that program"] = list(js.BBOB.suite(FUNCTIONS, D).values())
    print_machine()
    print_row(f"{name}, {way}", "first call", "second call")
    for label, problems in jobs.items():
        print_row(label, processor_seconds(run, problems), processor_seconds(run, problems))


if __name__ == "__main__":
    main(*sys.argv[1:])
