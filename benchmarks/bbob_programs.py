"""What it costs to run COCO's 54 functions as a program each, or as one. Needs the `baselines` extra.

Give a method's name from METHODS. The time of a second call is that of tracing and running, without compiling.
"""

import sys

import numpy as np
import optax
from timing import cold_and_warm, print_machine, print_row

import jaxsim as js

D, RUNS, EVALUATIONS = 10, 16, 2_000
FUNCTIONS, SOME = js.BBOB.EXACT + js.BBOB.NOISY, (1, 15, 21, 124)
METHODS = {
    "2SPSA": (js.SPSA2(js.Optax(optax.adam, learning_rate=0.05), 0.1, js.Rademacher()), 2),
    "CMA-ES": (js.Evosax("CMA_ES", 10), 10),
}


def main(name):
    method, cost = METHODS[name]
    record = {"gap": js.Trace(lambda step: step.objective.gap(step.theta), at=[EVALUATIONS // cost], whole_step=True)}

    def run(problem, runs=RUNS, **options):
        steps = EVALUATIONS // cost
        return js.simulate(
            method, problem, np.zeros(D), runs=runs, steps=steps, record=record, progress=False, **options
        )

    def one_sweep(functions, runs=RUNS):
        problems = list(js.BBOB.suite(functions, D).values())
        return run(problems[0], runs, sweep={"objective": problems})

    jobs = {
        f"{len(SOME)} functions, a program each": lambda: [run(js.BBOB(f, D)) for f in SOME],
        f"{len(SOME)} functions, a call each to the program of all 54": lambda: [
            run(js.BBOB(f, D, among=FUNCTIONS)) for f in SOME
        ],
        "5 ill-conditioned functions in one sweep": lambda: one_sweep(js.BBOB.GROUPS["ill-conditioned"]),
        "54 functions in one sweep": lambda: one_sweep(FUNCTIONS),
    }
    print_machine()
    print_row(name, "first call, s", "second call, s")
    for label, job in jobs.items():
        print_row(label, *(f"{time:.1f}" for time in cold_and_warm(job, repeats=1)))


if __name__ == "__main__":
    main(sys.argv[1])
