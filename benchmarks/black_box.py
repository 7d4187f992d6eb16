"""`minimize` against other libraries' defaults at equal evaluations, and its overhead. Needs the `bench` extra."""

import contextlib
import itertools
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import suite

SEEDS = 2


def with_jaxsim(fun, x0, budget, seed):
    import jaxsim as js

    return js.minimize(fun, x0, budget=budget, seed=seed).x


def with_noisyopt(fun, x0, budget, seed):
    import noisyopt

    np.random.seed(seed)
    return noisyopt.minimizeSPSA(fun, x0, niter=(budget - 1) // 2, paired=False).x


def with_qiskit(fun, x0, budget, seed):
    from qiskit_algorithms.optimizers import SPSA
    from qiskit_algorithms.utils import algorithm_globals

    algorithm_globals.random_seed = seed
    return SPSA(maxiter=(budget - 51) // 2).minimize(fun, x0).x  # It spends 50 on calibration, and one at the end.


def with_pennylane(fun, x0, budget, seed):
    import pennylane

    np.random.seed(seed)
    optimizer, x = pennylane.SPSAOptimizer(maxiter=budget // 2), pennylane.numpy.array(x0, requires_grad=True)
    for _ in range(budget // 2):
        x = optimizer.step(lambda point: np.float64(fun(point.numpy())), x)
    return x.numpy()


def with_cma(fun, x0, budget, seed):
    """Its answer is the mean of its distribution, which under noise is far better than its best sample."""
    import cma

    strategy = cma.CMAEvolutionStrategy(x0, 1.0, {"seed": seed + 1, "verbose": -9})
    while strategy.countevals + strategy.popsize <= budget and not strategy.stop():
        points = strategy.ask()
        strategy.tell(points, [fun(point) for point in points])
    return strategy.result.xfavorite


SOLVERS = {
    "jaxsim": with_jaxsim,
    "noisyopt": with_noisyopt,
    "Qiskit": with_qiskit,
    "PennyLane": with_pennylane,
    "CMA-ES": with_cma,
}


def log_gaps(problem, names=tuple(SOLVERS)):
    gaps = np.zeros((len(names), SEEDS))
    for (i, name), seed in itertools.product(enumerate(names), range(SEEDS)):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(OverflowError):
            x = SOLVERS[name](problem.black_box(seed), np.zeros(problem.d), problem.budget, seed)
            gaps[i, seed] = np.log10(problem.gap_left(x))
    return gaps


def report(problems, gaps):
    import jaxsim as js

    def row(name, chosen):
        means = gaps[np.array(chosen)].mean(2)
        leads = [means[:, peer] - means[:, 0] for peer in (1 + means[:, 1:4].mean(0).argmin(), 4)]
        ratios = [js.stats.Estimate(*10 ** np.array(js.stats.mean(lead))) for lead in leads]
        print(f"| {name} |", *(f"{10**gap:.1e} |" for gap in means.mean(0)), *(f"{ratio} |" for ratio in ratios))

    print("Geometric mean of the share of the gap left. Intervals are over problems.\n")
    print("| problems |", *(f"{name} |" for name in SOLVERS), "best SPSA / jaxsim | CMA-ES / jaxsim |")
    for group, shapes in (("tuning", suite.TUNING), ("held out", suite.HELD_OUT), ("all", suite.SHAPES)):
        for name, noises in (("", suite.NOISES), (", exact", suite.NOISES[:1]), (", noisy", suite.NOISES[1:])):
            row(group + name, [p.shape in shapes and p.noise in noises for p in problems])
    for shape, noisy in itertools.product(suite.SHAPES, (False, True)):
        row(
            f"{shape}, {'noisy' if noisy else 'exact'}", [p.shape == shape and (p.noise > 0) == noisy for p in problems]
        )
    for d in suite.DIMENSIONS:
        row(f"d = {d}, noisy", [p.d == d and p.noise > 0 for p in problems])
    means = gaps.mean(2)
    worst = problems[means[:, 0].argmax()]
    print(f"\nLeast progress: {10 ** means[:, 0].max():.2f} of the gap left on {worst[:3]}.")
    print(f"Runs with no progress: {(gaps[:, 0] == 0).sum()} of {gaps[:, 0].size}.")
    print(
        f"Of {len(problems)} problems, a peer is over 2× better on:",
        *zip(SOLVERS, (means + 0.3 < means[:, :1]).sum(0).tolist(), strict=True),
    )


def overhead(budget=20_000):
    for d in (10, 100):
        seconds = {}
        for name, solver in SOLVERS.items():
            for _ in range(2):
                calls, start = itertools.count(), time.perf_counter()
                solver(lambda x, calls=calls: x @ x + 1e-3 * (next(calls) * 7919 % 101), np.ones(d), budget, 0)
                seconds[name] = (time.perf_counter() - start) / next(calls)
        print(
            f"µs an evaluation, d = {d}:", *(f"{name} {1e6 * value:.1f}" for name, value in seconds.items()), sep="  "
        )


if __name__ == "__main__":
    overhead()
    everything = list(suite.problems(suite.SHAPES))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        report(everything, np.array(list(pool.map(log_gaps, everything))))
