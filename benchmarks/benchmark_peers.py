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
RUNS = DEFAULTS["runs"].default
BUDGET = DEFAULTS["budget"].default
TOLERANCES = np.array(DEFAULTS["tolerances"].default)
FUNCTIONS = js.BBOB.EXACT + js.BBOB.NOISY
DIMENSION = 5
START = np.zeros(DIMENSION)
POPULATION = 8
FIRST_DEVIATION = 2.0
GOALS = {"coco": 50, "plain": 1}
"""How many times as fast as each peer `js.benchmark` is meant to be."""


def problems():
    return list(js.BBOB.suite(FUNCTIONS, DIMENSION).values())


def share_solved(first_gaps, last_gaps):
    """Averaged over the runs and the tolerances. A gap is a value less the best."""
    is_solved = last_gaps[..., None] <= TOLERANCES * first_gaps[..., None]
    return float(is_solved.mean())


def timed(experiment):
    """The seconds of a cold call and of a warm one, and the share solved that the experiment returns."""
    shares = []
    cold, warm = cold_and_warm(lambda: shares.append(experiment()))
    return {"cold": cold, "warm": warm, "solved": shares[0]}


def by_jaxsim():
    """The whole call, with its intervals and its figure."""
    method = js.Evosax("CMA_ES", POPULATION, std_init=FIRST_DEVIATION)

    def experiment():
        solved = js.benchmark(method, dimension=DIMENSION).data["solved"]
        return float(solved.isel(evaluations=-1).mean())

    return timed(experiment)


def plain_program():
    """From a problem and a key for each run, to each run's gap at the start and at the benchmark's stops."""
    strategy = CMA_ES(population_size=POPULATION, solution=START)
    params = strategy.default_params.replace(std_init=FIRST_DEVIATION)
    judged_generations = np.append(0, stops_within(BUDGET) // POPULATION)

    def one_run(problem, key):
        def generation(state, key):
            ask_key, noise_key, tell_key = jax.random.split(key, 3)

            def measure(x, index):
                return problem.measure(x, Occasion(noise_key, noise_key, index, None)).value

            points, asked = strategy.ask(ask_key, state, params)
            values = jax.vmap(measure)(points, np.arange(POPULATION))
            told, _ = strategy.tell(tell_key, points, values, asked, params)
            return told, asked.mean

        keys = jax.random.split(key, BUDGET // POPULATION + 1)
        last, earlier_means = jax.lax.scan(generation, strategy.init(keys[0], START, params), keys[1:])
        means = jax.numpy.vstack([earlier_means, last.mean])
        return jax.vmap(problem.gap)(means[judged_generations])

    return jax.jit(jax.vmap(one_run, in_axes=(None, 0)))


def by_plain_jax():
    """One program for all 54 functions, called once for each, so that its `switch` stays a branch."""
    jax.config.update("jax_enable_x64", True)
    program = plain_program()
    keys = jax.random.split(jax.random.key(0), RUNS)
    threads = 1 if jaxlib_before(0, 12) else cores()  # Before 0.12, batches of eigh in two threads can deadlock.

    def experiment():
        first, *others = problems()
        of_first = program(first, keys)  # So that only one thread compiles.
        with ThreadPoolExecutor(threads) as pool:
            of_others = pool.map(lambda problem: np.asarray(program(problem, keys)), others)
            gaps = np.array([of_first, *of_others])
        return share_solved(gaps[..., 0], gaps[..., -1])

    return timed(experiment)


def last_mean_of_pycma(problem, seed):
    """One run, which ends early at COCO's final target."""
    strategy = cma.CMAEvolutionStrategy(START, FIRST_DEVIATION, {"popsize": POPULATION, "seed": seed, "verbose": -9})
    while problem.evaluations + POPULATION <= BUDGET and not problem.final_target_hit:
        points = strategy.ask()
        strategy.tell(points, [problem(x) for x in points])
    return strategy.mean


def one_run_of_each_function(seed):
    """The processor seconds that they took, and each run's last mean."""
    began = time.process_time()
    means = []
    for suite in ("bbob", "bbob-noisy"):
        for problem in cocoex.Suite(suite, "instances: 1", f"dimensions: {DIMENSION}"):
            means.append(last_mean_of_pycma(problem, seed))
    return time.process_time() - began, means


def by_coco():
    """One run of each function in each of as many processes as there are cores, scaled up to all the runs.

    Its time is what the cores would take with nothing else to do.
    """
    seeds = range(1, cores() + 1)
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        times, means = zip(*pool.map(one_run_of_each_function, seeds), strict=True)
    seconds = np.mean(times) * RUNS / cores()

    jax.config.update("jax_enable_x64", True)
    gaps_at = jax.jit(jax.vmap(js.BBOB.gap, in_axes=(None, 0)))
    starts = np.tile(START, (len(FUNCTIONS), 1))
    points = np.stack([starts, *means], axis=1)  # For each function, the start and then each run's end.
    gaps = np.array([gaps_at(problem, own) for problem, own in zip(problems(), points, strict=True)])
    return {"cold": seconds, "warm": seconds, "solved": share_solved(gaps[:, :1], gaps[:, 1:])}


WAYS = {"jaxsim": by_jaxsim, "plain": by_plain_jax, "coco": by_coco}


def in_fresh_process(way):
    child = subprocess.run([sys.executable, __file__, way], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(child.stdout.splitlines()[-1])


def against_goal(way, ratio):
    if way not in GOALS:
        return ""
    return f"{ratio:.2f}×, {'met' if ratio >= GOALS[way] else 'missed'}"


def compare():
    print_machine()
    size = f"{len(FUNCTIONS)} functions × {RUNS} runs × {BUDGET:,} evaluations"
    print(f"{size}; coco is scaled up from {cores()} runs.\n")
    print_row("by", "cold, s", "warm, s", "share solved", "over jaxsim, cold", "warm")
    by_way = {}
    for way in WAYS:
        found = by_way[way] = in_fresh_process(way)
        verdicts = [against_goal(way, found[call] / by_way["jaxsim"][call]) for call in ("cold", "warm")]
        print_row(way, f"{found['cold']:.1f}", f"{found['warm']:.1f}", f"{found['solved']:.3f}", *verdicts)


if __name__ == "__main__":
    importlib.import_module("bbobax")  # BBOB would import it within the timing.
    if sys.argv[1:]:
        print(json.dumps(WAYS[sys.argv[1]]()))
    else:
        compare()
