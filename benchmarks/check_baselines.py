"""Checks BBOB against COCO, and SecondOrderSPSA against Qiskit. Needs the `bench` and `baselines` extras.

With --store, it also writes some of their numbers to tests/references.json, for tests that need neither.
"""

import functools
import json
import sys
from pathlib import Path

import cocoex
import jax
import numpy as np
from qiskit_algorithms.optimizers import SPSA
from qiskit_algorithms.utils import algorithm_globals
from scipy import stats

import jaxsim as js
from jaxsim.objectives.base import Occasion

DIMENSIONS, INSTANCES, POINTS, DRAWS = (2, 3, 5, 10, 20, 40), (1, 2, 15), 20, 200_000
VALUE_TOLERANCE = 1e-8
# Qiskit takes |H| as the root of H·H, which loses half the digits where H is nearly singular.
PATH_TOLERANCE = 1e-6
# A Kolmogorov–Smirnov distance. COCO's generator itself misses the law of its uniform noise by 0.037, as is printed.
NOISE_TOLERANCE = 0.05
STEPS, STORED_STEPS, START = 200, 12, np.array([1.0, -2.0, 0.5])
STEP_SIZE, GAIN = js.PowerLaw(0.1, 0.602, offset=2.0), js.PowerLaw(0.2, 0.101)
VARIANTS = {
    "plain": {},
    "delayed": {"hessian_delay": 4, "regularization": 0.5, "initial_hessian": np.diag([3.0, 2, 1]).tolist()},
    "blocking": {"blocking": True, "allowed_increase": 0.05},
    "blocking, own allowance": {"blocking": True},
}


def value_error(function, d):
    """The largest error, relative to 1 + the gap, at points near the optimum, inside the box and outside it."""
    errors, rng = [], np.random.default_rng([function, d])
    gap = jax.jit(jax.vmap(js.BBOB.gap, (None, 0)))
    for instance in INSTANCES:
        ours, theirs = js.BBOB(function, d, instance), cocoex.BareProblem("bbob", function, d, instance)
        points = ours.x_opt + np.geomspace(1e-3, 4, POINTS)[:, None] * rng.normal(size=(POINTS, d))
        gaps = np.asarray(gap(ours, points))
        errors.append(np.abs(gaps + ours.f_opt - [theirs(x) for x in points]) / (1 + gaps))
    return np.max(errors)


def noisy_samples(function, d=5, instance=2):
    """Repeated measurements by COCO and by us, at a point outside the box."""
    suite = cocoex.Suite("bbob-noisy", f"instances: {instance}", f"dimensions: {d}")
    theirs, ours = suite[function - 101], js.BBOB(function, d, instance)
    x = np.append(np.linspace(-2, 3, d - 1), 5.05)
    key = jax.random.key(function)
    measure = jax.vmap(lambda index: ours.measure(x, Occasion(key, key, index, None)).value)
    return x, np.array([theirs(x) for _ in range(DRAWS)]), np.asarray(measure(np.arange(DRAWS)))


def severe_uniform_law(x, size=10**6):
    """Measurements of f108's second instance by COCO's formula, with NumPy's generator."""
    problem, (first, second) = js.BBOB(108, len(x), 2), np.random.default_rng(0).random((2, size))
    value, penalty = np.sum((x - problem.x_opt) ** 2), 100 * np.sum(np.maximum(np.abs(x) - 5, 0) ** 2)
    return value * first * (1e9 / value) ** ((0.49 + 1 / len(x)) * second) + penalty + problem.f_opt


def distance(first, second):
    """Rounded, so that the one value which Cauchy noise mostly gives is the same in both."""
    return stats.ks_2samp(np.float32(first), np.float32(second)).statistic


def wavy(x, xp=np):
    return (x**2 - xp.cos(x) - xp.sin(5 * x) / 5).sum() + x[0] * x[1]


def qiskit_run(options):
    """Qiskit's iterates before each step and its two directions, which its four probes a step give away."""
    algorithm_globals.random_seed, probes, n = 0, [], np.arange(1.0, STEPS + 1)
    options = {name: np.array(value) if isinstance(value, list) else value for name, value in options.items()}
    optimizer = SPSA(
        STEPS, learning_rate=0.1 * (n + 2) ** -0.602, perturbation=0.2 * n**-0.101, second_order=True, **options
    )
    optimizer.minimize(lambda x: probes.append(x.copy()) or wavy(x), START)
    per_step = 5 if options.get("blocking") else 4
    steps = np.array(probes[-1 - per_step * STEPS : -1]).reshape(STEPS, per_step, -1)
    plus, minus, shifted = steps[:, 0], steps[:, 1], steps[:, 2]
    return {"path": (plus + minus) / 2, "first": np.sign(plus - minus), "second": np.sign(shifted - plus)}


def path_error(options, run):
    objective = functools.partial(wavy, xp=jax.numpy)
    method = js.SecondOrderSPSA(STEP_SIZE, GAIN, js.Cycle(run["first"]), js.Cycle(run["second"]), **options)
    result = js.simulate(method, objective, START, runs=1, steps=STEPS, record={"path": js.Trace(at=range(STEPS))})
    return np.abs(result["path"].values[0] - run["path"]).max()


def store(runs, samples):
    points = [[0.5, -1.25, 2.0], [-6.0, 4.5, 0.1]]
    quantiles = [0.02, 0.1, 0.5, 0.9, 0.98]
    references = {
        "source": f"benchmarks/check_baselines.py --store, with cocoex {cocoex.__version__} and Qiskit's SPSA",
        "points": points,
        "instance 7": {f: [cocoex.BareProblem("bbob", f, 3, 7)(np.array(x)) for x in points] for f in js.BBOB.EXACT},
        "noisy point": samples[101][0].tolist(),
        "draws": DRAWS,
        "levels": quantiles,
        "quantiles of instance 2": {
            f: np.quantile(theirs, quantiles).tolist() for f, (_, theirs, _) in samples.items()
        },
    }
    for name, run in runs.items():
        references[name] = {"options": VARIANTS[name]} | {
            key: rows[:STORED_STEPS].tolist() for key, rows in run.items()
        }
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in references.items())
    (Path(__file__).parents[1] / "tests/references.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def main():
    runs = {name: qiskit_run(options) for name, options in VARIANTS.items()}
    paths = {name: path_error(VARIANTS[name], run) for name, run in runs.items()}
    print(f"Largest gap from Qiskit's iterates over {STEPS} steps:", *(f"{k} {v:.1e};" for k, v in paths.items()))
    with jax.enable_x64(True):
        samples = {f: noisy_samples(f) for f in js.BBOB.NOISY}
        noises = {f: distance(theirs, ours) for f, (_, theirs, ours) in samples.items()}
        print("Distance from COCO's noise:", *(f"f{f} {v:.3f};" for f, v in noises.items()))
        x, theirs, ours = samples[108]
        law = severe_uniform_law(x)
        print(f"Distance of f108 from its formula: COCO {distance(theirs, law):.3f}; ours {distance(ours, law):.3f}")
        if "--store" in sys.argv:
            store(runs, samples)
        values = {f: max(value_error(f, d) for d in DIMENSIONS) for f in js.BBOB.EXACT}
        print("Largest error from COCO's values, over 1 + the gap:", *(f"f{f} {v:.0e};" for f, v in values.items()))
    agree = max(paths.values()) < PATH_TOLERANCE and max(values.values()) < VALUE_TOLERANCE
    return agree and max(noises.values()) < NOISE_TOLERANCE


if __name__ == "__main__":
    raise SystemExit(not main())
