"""Checks BBOB against COCO, and SecondOrderSPSA against Qiskit. Needs the `bench` and `baselines` extras.

With --store, it also writes some of their numbers to tests/references.json, for tests that need neither.
"""

import functools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import cocoex
import jax
import numpy as np
from qiskit_algorithms.optimizers import SPSA
from qiskit_algorithms.utils import algorithm_globals
from scipy import stats

import jaxsim as js
from jaxsim.objectives.base import Occasion

DIMENSIONS = (2, 3, 5, 10, 20, 40)
INSTANCES = (1, 2, 15)
POINTS = 20
VALUE_TOLERANCE = 1e-8

NOISY_DIMENSION = 5
NOISY_INSTANCE = 2
NOISY_POINT = np.append(np.linspace(-2, 3, NOISY_DIMENSION - 1), 5.05)  # Just outside the box, so it pays a penalty.
DRAWS = 200_000
# A Kolmogorov–Smirnov distance. COCO's generator itself misses the law of its uniform noise by 0.037, as is printed.
NOISE_TOLERANCE = 0.05

START = np.array([1.0, -2.0, 0.5])
STEPS = 200
STORED_STEPS = 12
# Qiskit takes |H| as the root of H·H, which loses half the digits where H is nearly singular.
PATH_TOLERANCE = 1e-6
VARIANTS = {
    "plain": {},
    "delayed": {"hessian_delay": 4, "regularization": 0.5, "initial_hessian": np.diag([3.0, 2, 1]).tolist()},
    "blocking": {"blocking": True, "allowed_increase": 0.05},
    "blocking, own allowance": {"blocking": True},
}


class Samples(NamedTuple):
    """Repeated measurements of one noisy function at `NOISY_POINT`."""

    coco: np.ndarray
    ours: np.ndarray


def value_error(function, dimension):
    """The largest error, relative to 1 + the gap, at points near the optimum, inside the box and outside it."""
    rng = np.random.default_rng([function, dimension])
    gaps_at = jax.jit(jax.vmap(js.BBOB.gap, in_axes=(None, 0)))
    radii = np.geomspace(1e-3, 4, POINTS)[:, None]
    errors = []
    for instance in INSTANCES:
        ours = js.BBOB(function, dimension, instance)
        coco = cocoex.BareProblem("bbob", function, dimension, instance)
        points = ours.x_opt + radii * rng.normal(size=(POINTS, dimension))
        gaps = np.asarray(gaps_at(ours, points))
        coco_values = [coco(x) for x in points]
        errors.append(np.abs(gaps + ours.f_opt - coco_values) / (1 + gaps))
    return np.max(errors)


def noisy_samples(function):
    suite = cocoex.Suite("bbob-noisy", f"instances: {NOISY_INSTANCE}", f"dimensions: {NOISY_DIMENSION}")
    coco = suite[js.BBOB.NOISY.index(function)]
    ours = js.BBOB(function, NOISY_DIMENSION, NOISY_INSTANCE)
    key = jax.random.key(function)
    measure = jax.vmap(lambda index: ours.measure(NOISY_POINT, Occasion(key, key, index, None)).value)
    return Samples(
        coco=np.array([coco(NOISY_POINT) for _ in range(DRAWS)]),
        ours=np.asarray(measure(np.arange(DRAWS))),
    )


def f108_by_formula(draws=10**6):
    """Measurements of the sphere under severe uniform noise, by COCO's formula but with NumPy's generator."""
    problem = js.BBOB(108, NOISY_DIMENSION, NOISY_INSTANCE)
    first, second = np.random.default_rng(0).random((2, draws))
    sphere = np.sum((NOISY_POINT - problem.x_opt) ** 2)
    strength = 0.49 + 1 / NOISY_DIMENSION
    beyond_box = np.maximum(np.abs(NOISY_POINT) - 5, 0)
    penalty = 100 * np.sum(beyond_box**2)
    return sphere * first * (1e9 / sphere) ** (strength * second) + penalty + problem.f_opt


def distance(first, second):
    """Rounded, so that the one value which Cauchy noise mostly gives is the same in both."""
    return stats.ks_2samp(np.float32(first), np.float32(second)).statistic


def wavy(x, xp=np):
    return (x**2 - xp.cos(x) - xp.sin(5 * x) / 5).sum() + x[0] * x[1]


def qiskit_run(options):
    """Qiskit's iterates before each step and its two directions, which its four probes a step give away."""
    probes = []

    def recording_objective(x):
        probes.append(x.copy())
        return wavy(x)

    algorithm_globals.random_seed = 0
    n = np.arange(1.0, STEPS + 1)
    options = {name: np.array(value) if isinstance(value, list) else value for name, value in options.items()}
    optimizer = SPSA(
        STEPS, learning_rate=0.1 * (n + 2) ** -0.602, perturbation=0.2 * n**-0.101, second_order=True, **options
    )
    optimizer.minimize(recording_objective, START)

    probes.pop()  # It measures its answer at the end.
    per_step = 5 if options.get("blocking") else 4
    by_step = np.array(probes[-per_step * STEPS :]).reshape(STEPS, per_step, -1)
    plus, minus, shifted = by_step[:, 0], by_step[:, 1], by_step[:, 2]
    return {"path": (plus + minus) / 2, "first": np.sign(plus - minus), "second": np.sign(shifted - plus)}


def path_error(options, run):
    """The largest gap from Qiskit's iterates, given its schedules and its directions."""
    step_size, gain = js.PowerLaw(0.1, 0.602, offset=2.0), js.PowerLaw(0.2, 0.101)
    method = js.SecondOrderSPSA(step_size, gain, js.Cycle(run["first"]), js.Cycle(run["second"]), **options)
    objective = functools.partial(wavy, xp=jax.numpy)
    result = js.simulate(method, objective, START, runs=1, steps=STEPS, record={"path": js.Trace(at=range(STEPS))})
    return np.abs(result["path"].values[0] - run["path"]).max()


def store(runs, samples):
    points = [[0.5, -1.25, 2.0], [-6.0, 4.5, 0.1]]
    levels = [0.02, 0.1, 0.5, 0.9, 0.98]
    references = {
        "source": f"benchmarks/check_baselines.py --store, with cocoex {cocoex.__version__} and Qiskit's SPSA",
        "points": points,
        "instance 7": {f: [cocoex.BareProblem("bbob", f, 3, 7)(np.array(x)) for x in points] for f in js.BBOB.EXACT},
        "noisy point": NOISY_POINT.tolist(),
        "draws": DRAWS,
        "levels": levels,
        "quantiles of instance 2": {f: np.quantile(samples[f].coco, levels).tolist() for f in samples},
    }
    for name, run in runs.items():
        first_steps = {key: rows[:STORED_STEPS].tolist() for key, rows in run.items()}
        references[name] = {"options": VARIANTS[name], **first_steps}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in references.items())
    (Path(__file__).parents[1] / "tests/references.json").write_text("{\n" + lines + "\n}\n", encoding="utf-8")


def paths_agree(runs):
    errors = {name: path_error(VARIANTS[name], run) for name, run in runs.items()}
    print(f"Largest gap from Qiskit's iterates over {STEPS} steps:", *(f"{k} {e:.1e};" for k, e in errors.items()))
    return all(error < PATH_TOLERANCE for error in errors.values())


def noises_agree(samples):
    distances = {f: distance(coco, ours) for f, (coco, ours) in samples.items()}
    print("Distance from COCO's noise:", *(f"f{f} {d:.3f};" for f, d in distances.items()))
    law, (coco, ours) = f108_by_formula(), samples[108]
    print(f"Distance of f108 from its formula: COCO {distance(coco, law):.3f}; ours {distance(ours, law):.3f}")
    return all(d < NOISE_TOLERANCE for d in distances.values())


def values_agree():
    errors = {f: np.max([value_error(f, dimension) for dimension in DIMENSIONS]) for f in js.BBOB.EXACT}
    print("Largest error from COCO's values, over 1 + the gap:", *(f"f{f} {e:.0e};" for f, e in errors.items()))
    return all(error < VALUE_TOLERANCE for error in errors.values())


def main():
    runs = {name: qiskit_run(options) for name, options in VARIANTS.items()}
    agreements = [paths_agree(runs)]
    with jax.enable_x64(True):
        samples = {f: noisy_samples(f) for f in js.BBOB.NOISY}
        agreements.append(noises_agree(samples))
        if "--store" in sys.argv:
            store(runs, samples)
        agreements.append(values_agree())
    if not all(agreements):
        sys.exit("Some of these are above their tolerance.")


if __name__ == "__main__":
    main()
