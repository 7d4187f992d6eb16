"""Runs every strategy that evosax ships, or those named, against evosax's own loop. It takes about ten minutes.

Each must take the same steps under `simulate` and `Optimizer`. Its progress is printed for both precisions.
"""

import sys
from pathlib import Path

import numpy as np
from evosax.algorithms import algorithms

import jaxsim as js

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from test_baselines import START, WORD, expected_path, path_of, wavy

POPULATION = 8
SMALLER_POPULATIONS = {"LM_MA_ES": 4}  # It needs fewer members than twice the dimension.
RUNS = 8
STEPS = 100
COMPARED_STEPS = 6
TOLERANCE = 1e-8


def point_by_ask_and_tell(method):
    optimizer = js.Optimizer(START, method=method)
    while optimizer.steps < COMPARED_STEPS:
        optimizer.tell(wavy(optimizer.ask(), np))
    return optimizer.x


def progress(paths):
    """The median of the runs' last values, and how many diverged."""
    last_values = np.array([wavy(x, np) for x in paths[:, -1]])
    return f"{np.median(last_values):.2f} ({np.sum(~np.isfinite(last_values))} diverged)"


def agrees(name):
    """Prints a line for this strategy, and says whether it took evosax's own steps."""
    population = SMALLER_POPULATIONS.get(name, POPULATION)
    method = js.Evosax(name, population)
    expected = expected_path(name, population, COMPARED_STEPS, WORD)
    paths = {dtype: path_of(method, wavy, STEPS, runs=RUNS, dtype=dtype) for dtype in ("float64", "float32")}

    simulated = paths["float64"][0, 1 : COMPARED_STEPS + 1]
    simulate_error = np.abs(simulated - expected).max()
    optimizer_error = np.abs(point_by_ask_and_tell(method) - expected[-1]).max()
    print(
        f"{name:22} simulate {simulate_error:.0e}, Optimizer {optimizer_error:.0e}; from {wavy(START, np):.2f} to",
        *(f"{dtype} {progress(paths[dtype])}" for dtype in paths),
    )
    return simulate_error < TOLERANCE and optimizer_error < TOLERANCE


if __name__ == "__main__":
    names = sys.argv[1:] or algorithms
    failed = [name for name in names if not agrees(name)]
    if failed:
        sys.exit(f"These differ: {', '.join(failed)}")
