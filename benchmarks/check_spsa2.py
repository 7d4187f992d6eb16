"""Checks SPSA2 step for step against noisyopt and Qiskit, given their directions and gains. Needs the `bench` extra."""

import noisyopt
import numpy as np
from qiskit_algorithms.optimizers import SPSA
from timing import wavy

import jaxsim as js

STEPS, START = 200, np.array([1.0, -2.0, 0.5])
STEP_SIZE, GAIN = js.PowerLaw(0.1, 0.602, offset=0.01 * STEPS), js.PowerLaw(0.2, 0.101)


def run_noisyopt(fun):
    noisyopt.minimizeSPSA(fun, START.copy(), niter=STEPS, paired=False, a=0.1, alpha=0.602, c=0.2, gamma=0.101)


def run_qiskit(fun):
    n = np.arange(1.0, STEPS + 1)
    SPSA(STEPS, learning_rate=0.1 * (n + 0.01 * STEPS) ** -0.602, perturbation=0.2 * n**-0.101).minimize(fun, START)


def largest_gap(run):
    """A peer's pairs of probes give away both its iterates and its directions."""
    probes = []
    run(lambda x: probes.append(x.copy()) or np.sum(x**2 - np.cos(x) - np.sin(5 * x) / 5) + 4)
    plus, minus = np.array(probes[: 2 * STEPS : 2]), np.array(probes[1 : 2 * STEPS : 2])
    method, record = js.SPSA2(STEP_SIZE, GAIN, js.Cycle(np.sign(plus - minus))), {"path": js.Trace(at=range(STEPS))}
    path = js.simulate(method, wavy, START, runs=1, steps=STEPS, record=record)["path"].values[0]
    return np.abs(path - (plus + minus) / 2).max()


if __name__ == "__main__":
    np.random.seed(0)
    gaps = {"noisyopt": largest_gap(run_noisyopt), "Qiskit": largest_gap(run_qiskit)}
    print(f"The largest gap between iterates over {STEPS} steps:", *(f"{name} {gap:.1e}" for name, gap in gaps.items()))
    raise SystemExit(not max(gaps.values()) < 1e-10)
