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

SIZE, COMPARED_STEPS, STEPS, RUNS, TOLERANCE = 8, 6, 100, 8, 1e-8


def agrees(name):
    size = 4 if name == "LM_MA_ES" else SIZE  # It needs fewer members than twice the dimension.
    method, expected = js.Evosax(name, size), expected_path(name, size, COMPARED_STEPS, WORD)
    paths = {dtype: path_of(method, wavy, STEPS, runs=RUNS, dtype=dtype) for dtype in ("float64", "float32")}
    optimizer = js.Optimizer(START, method=method)
    while optimizer.steps < COMPARED_STEPS:
        optimizer.tell(wavy(optimizer.ask(), np))
    gaps = (
        np.abs(paths["float64"][0, 1 : COMPARED_STEPS + 1] - expected).max(),
        np.abs(optimizer.x - expected[-1]).max(),
    )
    ends = {dtype: np.array([wavy(x, np) for x in path[:, -1]]) for dtype, path in paths.items()}
    progress = [f"{dtype} {np.median(v):.2f} ({np.sum(~np.isfinite(v))} diverged)" for dtype, v in ends.items()]
    print(f"{name:22} simulate {gaps[0]:.0e}, Optimizer {gaps[1]:.0e}; from {wavy(START, np):.2f} to", *progress)
    return np.max(gaps) < TOLERANCE


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] or algorithms if not agrees(name)]
    raise SystemExit(f"These differ: {', '.join(failed)}" if failed else 0)
