"""Tunes `AdaptiveSPSA`'s constants with `simulate`, on the families of problems that are not held out.

Each round scales every constant up and down, and keeps the changes that clearly shrink the geometric mean of the
gap. It ends when none does. Usage: python benchmarks/tune.py [runs] [dimensions...]. Needs the `baselines` extra.
"""

import sys

import jax
import jax.numpy as jnp
import models
import numpy as np
import suite

import jaxsim as js
from jaxsim.methods.adaptive.generations import Generations

FACTOR = 1.5
CONFIDENCE = 0.998
"""With 24 changes to judge, chance then passes one about every fortieth round."""
LARGEST_GAIN = 3.0
"""In decades, for one run. A few problems that are either solved or not would otherwise decide everything."""
INSTANCE = 4
"""The benchmark reports on instances 1 to 3."""
NAMES = [name for name in vars(js.AdaptiveSPSA()) if name != "pairs"]


class Draws:
    """The part of NumPy's random generator that the problems use, from a JAX key."""

    def __init__(self, key):
        self.key = key

    def __getattr__(self, law):
        def draw(size):
            self.key, own = jax.random.split(self.key)
            return getattr(jax.random, law)(own, size)

        return draw


def final_points(candidates, objective, sweep, d, budget, runs, seed):
    """By problem, candidate and run. All the candidates meet the same draws."""
    rows = [tuple(candidate[name] for name in NAMES) for candidate in candidates]
    sweep = sweep | {tuple(f"method.method.{name}" for name in NAMES): rows}
    options = {"runs": runs, "budget": budget, "seed": seed, "sweep": sweep, "backend": "reference"}
    method = Generations(js.AdaptiveSPSA())  # As `minimize` runs it. A step for each measurement would cost far more.
    return js.simulate(method, objective, np.zeros(d), **options)["theta"].values


def on_bbob(candidates, d, runs, seed):
    problems = js.BBOB.suite(sorted(suite.BBOB_TUNING), d, [INSTANCE])
    points = final_points(candidates, next(iter(problems.values())), {"objective": problems}, d, 200 * d, runs, seed)
    gap = jax.jit(jax.vmap(js.BBOB.gap, (None, 0)))
    with jax.enable_x64(True):
        gaps = [gap(problem, x.reshape(-1, d)) for problem, x in zip(problems.values(), points, strict=True)]
    return np.maximum(np.reshape(gaps, points.shape[:-1]), 1e-8)


def on_noisy_models(candidates, d, runs, seed):
    """`simulate` has no bounds, so these run without theirs."""
    problems = [make(d) for make in (models.wins, models.shots, models.heavy_tails, models.spikes, models.cliff)]
    problems += [suite.plateau(link, d, games=10, size=1) for link in suite.TUNING_LINKS]
    problems += [suite.smooth(shape, d, suite.NOISES[1 + i % 2]) for i, shape in enumerate(suite.TUNING)]

    def measure(move, key, number):
        branches = [lambda p=p: jnp.asarray(p.measure(jnp, p.x0 + move, Draws(key)), float) for p in problems]
        with jax.numpy_rank_promotion("allow"):
            return jax.lax.switch(number.astype(int), branches)

    objective = js.Stochastic(js.Objective(measure, number=0.0))
    sweep = {"objective.fn.number": np.arange(len(problems), dtype=float)}
    moves = final_points(candidates, objective, sweep, d, max(1_000, 200 * d), runs, seed)
    return np.array([np.maximum(p.gap(p.x0 + move), p.floor) for p, move in zip(problems, moves, strict=True)])


def tune_once(constants, dimensions, runs, seed):
    changes = [(name, constants[name] * FACTOR**sign) for name in NAMES for sign in (1, -1)]
    candidates = [constants, *(constants | {name: value} for name, value in changes)]
    gaps = [problems(candidates, d, runs, seed) for d in dimensions for problems in (on_bbob, on_noisy_models)]
    worst = np.finfo(float).max  # For a run that diverged.
    logs = np.log10(np.nan_to_num(np.concatenate(gaps), nan=worst, posinf=worst))
    better = {}
    for index, (name, value) in enumerate(changes, 1):
        gains = np.clip(logs[:, 0] - logs[:, index], -LARGEST_GAIN, LARGEST_GAIN)
        gain = js.stats.mean(gains.ravel(), level=CONFIDENCE)
        print(f"{name:>17} = {value:<6.3g} shrinks the gap by {js.stats.Estimate(*10 ** np.array(gain))}", flush=True)
        if gain.low > 0:
            better[name] = value
    return better


if __name__ == "__main__":
    runs, *dimensions = map(int, sys.argv[1:] or (8, 2, 5, 10, 20))
    constants = {name: getattr(js.AdaptiveSPSA(), name) for name in NAMES}
    for seed in range(10):
        constants |= (better := tune_once(constants, dimensions, runs, seed))
        print(f"Round {seed + 1} changed {list(better) or 'nothing'}: {js.AdaptiveSPSA(**constants)}", flush=True)
        if not better:
            break
