"""`minimize` and its peers behind one signature, each with its defaults, and a cache of what the peers reached."""

import contextlib
import json
import math
import warnings
from pathlib import Path

import numpy as np
import scipy.optimize

CACHE = Path(__file__).with_name(".peers.jsonl")
FAILED = 1e12
"""What a peer is given in place of NaN."""


class Spent(Exception):
    pass


class Counted:
    """An objective that ends the run once the budget is spent, and keeps its best point."""

    def __init__(self, problem, seed):
        self.fun, self.left, self.problem = problem.black_box(seed), problem.budget, problem
        self.lowest, self.best = math.inf, problem.x0

    def __call__(self, x):
        if not self.left:
            raise Spent
        self.left -= 1
        x = np.clip(x, *self.problem.bounds) if self.problem.bounds else np.array(x)
        value = float(self.fun(x))
        if value < self.lowest:
            self.lowest, self.best = value, x
        return value if math.isfinite(value) else FAILED


def with_jaxsim(problem, seed):
    import jaxsim as js

    takes_rows = problem.group not in ("models", "circuits")  # The answer is the same, and comes sooner.
    options = {"budget": problem.budget, "bounds": problem.bounds, "vectorized": takes_rows, "progress": False}
    return js.minimize(problem.black_box(seed), problem.x0, seed=seed, **options).x


def with_cma(problem, seed, surrogate=False):
    """Its answer is its best point without noise. With noise it is the mean of its distribution, which is better."""
    import cma

    options = {"seed": seed + 1, "verbose": -9, "bounds": list(problem.bounds or (None, None))}
    if not problem.is_exact:  # Equal values are no reason to stop.
        options |= {"tolflatfitness": math.inf, "tolfun": 0, "tolfunhist": 0, "tolstagnation": 0}
    strategy, fun = cma.CMAEvolutionStrategy(problem.x0, problem.sigma0, options), Counted(problem, seed)
    model = cma.fitness_models.SurrogatePopulation(fun) if surrogate else None
    with contextlib.suppress(Spent):
        while not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, model(points) if surrogate else [fun(point) for point in points])
            if surrogate:
                strategy.inject([model.model.xopt])
    return fun.best if problem.is_exact else strategy.result.xfavorite


def with_scipy(problem, seed, method, **options):
    fun = Counted(problem, seed)
    bounds = problem.bounds and [problem.bounds] * problem.x0.size
    method = "L-BFGS-B" if bounds and method == "BFGS" else method
    with contextlib.suppress(Spent):
        scipy.optimize.minimize(fun, problem.x0, method=method, bounds=bounds, options=options)
    return fun.best


def with_qiskit(problem, seed):
    from qiskit_algorithms.optimizers import SPSA
    from qiskit_algorithms.utils import algorithm_globals

    algorithm_globals.random_seed = seed
    steps = (problem.budget - 51) // 2  # It spends 50 on calibration, and one at the end.
    x = SPSA(maxiter=steps).minimize(Counted(problem, seed), problem.x0).x
    return np.clip(x, *problem.bounds) if problem.bounds else x


PEERS = {
    "CMA-ES": with_cma,
    "lq-CMA-ES": lambda problem, seed: with_cma(problem, seed, surrogate=True),
    "COBYQA": lambda problem, seed: with_scipy(problem, seed, "COBYQA", initial_tr_radius=problem.sigma0),
    "BFGS": lambda problem, seed: with_scipy(problem, seed, "BFGS"),
    "Qiskit SPSA": with_qiskit,
}


def gap_reached(solver, problem, seed):
    """A run that overflows stays at its start."""
    with warnings.catch_warnings(action="ignore"):
        try:
            gap = float(problem.gap(solver(problem, seed)))
        except (OverflowError, np.linalg.LinAlgError):
            gap = math.nan
        return max(gap if math.isfinite(gap) else float(problem.gap(problem.x0)), problem.floor)


def cached_gaps():
    lines = CACHE.read_text().splitlines() if CACHE.exists() else []
    return {tuple(key): gap for *key, gap in map(json.loads, lines)}


def peer_gap(peer, problem, seed, cache):
    key = (peer, problem.name, seed)
    if key not in cache:
        cache[key] = gap_reached(PEERS[peer], problem, seed)
        with CACHE.open("a") as file:
            print(json.dumps([*key, cache[key]]), file=file)
    return cache[key]
