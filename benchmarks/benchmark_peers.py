"""Times one experiment by `js.benchmark`, by evosax under plain jit(vmap(scan)), and by COCO with pycma.

The experiment is the default benchmark's, for CMA-ES alone. Needs the `bench` and `baselines` extras.
Give "jaxsim", "plain" or "coco" to time one of them in this process. Otherwise each gets a fresh one, and the ratios
are printed. Imports are not timed. A cold call traces and compiles, and a warm one repeats it in the same process.
"""

import importlib
import inspect
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cma
import cocoex
import jax
import numpy as np
from evosax.algorithms import CMA_ES
from timing import cold_and_warm, print_machine, print_row

import jaxsim as js
from jaxsim.benchmarking.experiment import stops_within
from jaxsim.compiler.options import jaxlib_before
from jaxsim.host import cores
from jaxsim.objectives.base import Occasion

DEFAULTS = inspect.signature(js.benchmark).parameters
RUNS, BUDGET = DEFAULTS["runs"].default, DEFAULTS["budget"].default
D, POPULATION, STD = 5, 8, 2.0
FUNCTIONS = js.BBOB.EXACT + js.BBOB.NOISY
TOLERANCES = np.array(DEFAULTS["tolerances"].default)
GOALS = {"coco": 50, "plain": 1}


def share_solved(first_gaps, last_gaps):
    return float(np.mean(np.asarray(last_gaps)[..., None] <= TOLERANCES * np.asarray(first_gaps)[..., None]))


def time_in_jax(job):
    shares = []
    cold, warm = cold_and_warm(lambda: shares.append(job()))
    return {"cold": cold, "warm": warm, "solved": shares[0]}


def by_jaxsim():
    """The whole call, with its intervals and its figure."""
    method = js.Evosax("CMA_ES", POPULATION, std_init=STD)
    return time_in_jax(lambda: float(js.benchmark(method, dimension=D).data["solved"][..., -1].mean()))


def by_plain_jax():
    """One program for all 54 functions, called once for each, so that its `switch` stays a branch."""
    jax.config.update("jax_enable_x64", True)
    strategy = CMA_ES(population_size=POPULATION, solution=np.zeros(D))
    params = strategy.default_params.replace(std_init=STD)
    generations = np.r_[0, stops_within(BUDGET) // POPULATION]

    def run(problem, key):
        def generation(state, key):
            ask, noise, tell = jax.random.split(key, 3)
            points, state = strategy.ask(ask, state, params)
            measure = jax.vmap(lambda x, index: problem.measure(x, Occasion(noise, noise, index, None)).value)
            return strategy.tell(tell, points, measure(points, np.arange(POPULATION)), state, params)[0], state.mean

        keys = jax.random.split(key, BUDGET // POPULATION + 1)
        last, means = jax.lax.scan(generation, strategy.init(keys[0], np.zeros(D), params), keys[1:])
        return jax.vmap(problem.gap)(jax.numpy.vstack([means, last.mean])[generations])

    program, keys = jax.jit(jax.vmap(run, (None, 0))), jax.random.split(jax.random.key(0), RUNS)
    threads = 1 if jaxlib_before(0, 12) else cores()  # Before 0.12, batches of eigh in two threads can deadlock.

    def experiment():
        first, *others = js.BBOB.suite(FUNCTIONS, D).values()
        gaps = [program(first, keys)]  # So that only one thread compiles.
        with ThreadPoolExecutor(threads) as pool:
            gaps = np.array(gaps + list(pool.map(lambda problem: np.asarray(program(problem, keys)), others)))
        return share_solved(gaps[..., 0], gaps[..., -1])

    return time_in_jax(experiment)


def one_run_of_each_function(seed):
    """The processor seconds that they took, and each run's last mean. A run ends early at COCO's final target."""
    began, means = time.process_time(), []
    for suite in ("bbob", "bbob-noisy"):
        for problem in cocoex.Suite(suite, "instances: 1", f"dimensions: {D}"):
            strategy = cma.CMAEvolutionStrategy(np.zeros(D), STD, {"popsize": POPULATION, "seed": seed, "verbose": -9})
            while problem.evaluations + POPULATION <= BUDGET and not problem.final_target_hit:
                points = strategy.ask()
                strategy.tell(points, [problem(x) for x in points])
            means.append(strategy.mean)
    return time.process_time() - began, means


def by_coco():
    """One run of each function in each of as many processes as there are cores, scaled up to all the runs.

    Its time is what the cores would take with nothing else to do.
    """
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        times, means = zip(*pool.map(one_run_of_each_function, range(1, cores() + 1)), strict=True)
    jax.config.update("jax_enable_x64", True)
    gap = jax.jit(jax.vmap(js.BBOB.gap, (None, 0)))
    points = np.stack([np.zeros((len(FUNCTIONS), D)), *means], axis=1)
    gaps = np.array(list(map(gap, js.BBOB.suite(FUNCTIONS, D).values(), points)))
    scaled = np.mean(times) * RUNS / cores()
    return {"cold": scaled, "warm": scaled, "solved": share_solved(gaps[:, :1], gaps[:, 1:])}


WAYS = {"jaxsim": by_jaxsim, "plain": by_plain_jax, "coco": by_coco}


def compare():
    print_machine()
    print(
        f"{len(FUNCTIONS)} functions × {RUNS} runs × {BUDGET:,} evaluations; coco is scaled up from {cores()} runs.\n"
    )
    print_row("by", "cold, s", "warm, s", "share solved", "over jaxsim, cold", "warm")
    found = {}
    for way in WAYS:
        child = subprocess.run([sys.executable, __file__, way], stdout=subprocess.PIPE, text=True, check=True)
        own = found[way] = json.loads(child.stdout.splitlines()[-1])
        ratios = [own[call] / found["jaxsim"][call] for call in ("cold", "warm")]
        verdicts = [f"{r:.2f}×, {'met' if r >= GOALS[way] else 'missed'}" if way in GOALS else "" for r in ratios]
        print_row(way, f"{own['cold']:.1f}", f"{own['warm']:.1f}", f"{own['solved']:.3f}", *verdicts)


if __name__ == "__main__":
    importlib.import_module("bbobax")  # BBOB would import it within the timing.
    if sys.argv[1:]:
        print(json.dumps(WAYS[sys.argv[1]]()))
    else:
        compare()
