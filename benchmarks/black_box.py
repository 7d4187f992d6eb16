"""`minimize` beside other libraries at equal evaluations; its speed-up with workers; and its cost.

Usage: python benchmarks/black_box.py [gaps] [inventory] [games] [trust] [coverage] [parallel] [cost] [overhead].
With no argument it runs them all. Needs the `bench` extra.
"""

import collections
import itertools
import sys
import time
import tracemalloc

import circuits
import models
import numpy as np
import solvers
import suite

import jaxsim as js

SLOW_PEERS, LARGEST_FOR_SLOW_PEERS = ("lq-CMA-ES", "COBYQA"), 5
BEGIN_NEAR_THE_OPTIMUM = ("f125", "f126", "f127")
RUINED = 10
"""A run is ruined if its answer's gap is over so many times its start's."""
SETS = (
    models.model_problems,
    circuits.circuit_problems,
    suite.bbob_problems,
    suite.plateau_problems,
    suite.smooth_problems,
)


def seeds(problem):
    """Each instance of a BBOB function is a problem of its own."""
    return range(3 if problem.group in ("models", "circuits") else 1)


def is_run(peer, problem, seed):
    """Each group's own yardstick runs everything. The other peers take one seed and one instance."""
    if peer == ("Qiskit SPSA" if problem.group == "circuits" else "CMA-ES"):
        return True
    is_affordable = problem.x0.size <= LARGEST_FOR_SLOW_PEERS and problem.group not in ("circuits", "plateaus")
    is_first = seed == 0 and not (problem.group.startswith("BBOB") and problem.variant != "1")
    return is_first and (is_affordable or peer not in SLOW_PEERS)


def peer_gap(peer, problem, seed, cache):
    """Qiskit's SPSA often runs away by hundreds of decades. Such a run counts as its start."""
    gap = solvers.peer_gap(peer, problem, seed, cache)
    return min(gap, max(problem.gap(problem.x0), problem.floor)) if peer == "Qiskit SPSA" else gap


def ratio(ours, theirs, problems):
    """The peer's gap over ours, as a geometric mean. The interval is over families, each of which counts as one."""
    by_family = collections.defaultdict(list)
    for problem, seed in problems:
        if (problem.name, seed) in theirs:
            by_family[problem.family].append(np.log10(theirs[problem.name, seed] / ours[problem.name, seed]))
    logs = [np.mean(each) for each in by_family.values()]
    if len(by_family) <= 2:  # Too few for an interval, so it is over the runs.
        logs = np.ravel([*by_family.values()])
    if len(logs) < 2:
        return "–"
    value, low, high = 10 ** np.array(js.stats.mean(logs))
    return f"{value:.3g} [{low:.3g}, {high:.3g}]"


def gaps():
    print("| Problems |", *(f"{peer} |" for peer in solvers.PEERS))
    for make_problems in SETS:
        compare(make_problems())


def compare(problems):
    """Print a row for each group of the problems, and for each of its parts."""
    runs = [(problem, seed) for problem in problems for seed in seeds(problem)]
    runs.sort(key=lambda run: (run[0].x0.size, run[0].bounds or ()))  # Those that share a program, together.
    ours = {(p.name, seed): solvers.gap_reached(solvers.with_jaxsim, p, seed) for p, seed in runs}
    cache = solvers.cached_gaps()
    theirs = [
        {(p.name, seed): peer_gap(peer, p, seed, cache) for p, seed in runs if is_run(peer, p, seed)}
        for peer in solvers.PEERS
    ]
    for group in dict.fromkeys(problem.group for problem in problems):
        own = [(problem, seed) for problem, seed in runs if problem.group == group]
        for label, chosen in parts_of(group, own).items():
            print(f"| {group}, {label} |", *(f"{ratio(ours, peers, chosen)} |" for peers in theirs), flush=True)
        if group == "plateaus":
            shares = [ours[problem.name, seed] / problem.gap(problem.x0) for problem, seed in own]
            print("Plateaus on which the gap is halved:", js.stats.proportion(np.less(shares, 0.5)))


def parts_of(group, runs):
    """The runs behind each row, by its label."""
    parts = {"all": runs, "held out": [(p, seed) for p, seed in runs if p.is_held_out]}
    if group == "BBOB f101–f130":
        for label, chosen in list(parts.items()):
            parts[f"{label}, without f125–f127"] = [(p, s) for p, s in chosen if p.family not in BEGIN_NEAR_THE_OPTIMUM]
    for problem, seed in runs:
        parts.setdefault(f"d = {problem.x0.size}", []).append((problem, seed))
    for problem, seed in runs:
        parts.setdefault(problem.family, []).append((problem, seed))
    return parts


def inventory(runs=31):
    """The one model with integer coordinates. Three seeds say too little of it."""
    problem, cache = models.inventory(), solvers.cached_gaps()
    ours = {(problem.name, seed): solvers.gap_reached(solvers.with_jaxsim, problem, seed) for seed in range(runs)}
    theirs = {(problem.name, seed): peer_gap("CMA-ES", problem, seed, cache) for seed in range(runs)}
    print("Inventory, CMA-ES over ours:", ratio(ours, theirs, [(problem, seed) for seed in range(runs)]))
    print("Median gaps, ours and CMA-ES's:", np.median([*ours.values()]), np.median([*theirs.values()]))


def games(runs=25):
    """One game a call, in a box: the weakest signal among the models."""
    problem = models.wins(8, budget=10_000)
    logs = np.log([solvers.gap_reached(solvers.with_jaxsim, problem, seed) for seed in range(runs)])
    no_better = np.sum(logs >= np.log(problem.gap(problem.x0)) - 1e-9)
    print(f"Games: a gap of {js.stats.Estimate(*np.exp(js.stats.mean(logs)))}; {no_better} of {runs} gain nothing")


def trust():
    """How often a ruined answer is called a success, on noisy BBOB."""
    searched, returned, successes = [], [], []
    for problem in sorted(suite.bbob_problems((5, 20), range(1, 16)), key=lambda problem: problem.x0.size):
        if not problem.is_exact:
            options = {"budget": problem.budget, "seed": int(problem.variant), "vectorized": True}
            result = js.minimize(problem.black_box(0), problem.x0, **options)
            first_gap = problem.gap(problem.x0)
            searched.append(problem.gap(result.optimizer.x) / first_gap)
            returned.append(problem.gap(result.x) / first_gap)
            successes.append(result.success)
    searched, returned, successes = map(np.array, (searched, returned, successes))

    def show(label, flags):
        print(f"{label}: {flags.sum()} of {flags.size}, {js.stats.proportion(flags)}", flush=True)

    show("Successes", successes)
    for factor in (1.1, 2, RUINED):
        show(f"Successes with over {factor}× the start's gap", successes & (returned > factor))
    show("Ruined answers, success or not", returned > RUINED)
    show("Of the ruined searches, those whose answer was returned", returned[searched > RUINED] > RUINED)
    show("Of the ruined searches, successes", successes[searched > RUINED])


def coverage():
    """How often `fun` is within two standard errors of the truth, on a noisy sphere."""
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)

        def sphere(rows, rng=rng):
            return (rows**2).sum(1) + rng.normal(size=len(rows))

        result = js.minimize(sphere, np.ones(5), budget=1_000, seed=seed, vectorized=True)
        covered.append(abs(result.fun - result.x @ result.x) < 2 * result.standard_error)
    print("fun is within two standard errors:", js.stats.proportion(covered))


def rounds_to(gap, problem, seed, count):
    """With `count` points a round, through ask and tell. With none, as `minimize(workers=16)` takes them."""
    optimizer, fun = js.Optimizer(problem.x0, seed=seed), problem.black_box(seed)
    for rounds in itertools.count(1):
        points = optimizer.ask(count or optimizer.course.left_in_round())
        optimizer.tell(fun(points), points)
        if problem.gap(optimizer.x) <= gap or optimizer.evaluations > 100 * problem.budget:
            return rounds


def parallel():
    for shape, noise, gap in (("sphere", 0.0, 1e-8), ("rotated ellipsoid", 0.0, 1e-8), ("log cosh", 0.03, 2e-3)):
        problem = suite.smooth(shape, 10, noise)
        serial, *others = np.log([[rounds_to(gap, problem, seed, n) for seed in range(10)] for n in (1, None, 16)])
        ratios = [js.stats.Estimate(*np.exp(js.stats.mean(serial - other))) for other in others]
        print(f"{shape}: serial rounds over those of workers=16, {ratios[0]}; over those of ask(16), {ratios[1]}")


def cost(budget=20_000):
    for d in (10, 100, 1_000, 10_000):

        def solve(budget, d=d):
            return js.minimize(lambda x: x @ x, np.ones(d), budget=budget, progress=False)

        start = time.process_time()
        solve(2)
        compiled = time.process_time()
        result = solve(budget)
        each = (time.process_time() - compiled) / budget
        tracemalloc.start()
        solve(1_000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"d = {d}: {compiled - start:.1f} s to compile, {1e6 * each:.0f} µs a call, {peak / 1e6:.1f} MB,", end=" "
        )
        print(f"{result.fun / d:.1e} of the gap left")


def overhead(budget=3_000, repeats=5):
    """Processor time a call on a cheap objective, beside pycma's. The two take turns, and noise keeps both going."""
    import cma

    def ours(fun, x0):
        js.minimize(fun, x0, budget=budget, progress=False)

    def theirs(fun, x0):
        strategy = cma.CMAEvolutionStrategy(x0, 1.0, {"verbose": -9, "seed": 1})
        while strategy.countevals < budget:
            points = strategy.ask()
            strategy.tell(points, [fun(point) for point in points])

    def microseconds(solve, d):
        rng, start = np.random.default_rng(0), time.process_time()
        solve(lambda x: x @ x + rng.normal(), np.ones(d))
        return 1e6 * (time.process_time() - start) / budget

    for d in (2, 10, 100, 1_000):
        _, *times = [[microseconds(solve, d) for solve in (ours, theirs)] for _ in range(1 + repeats)]
        print(f"d = {d}: µs a call, ours and pycma's:", *map(js.stats.mean, np.transpose(times)))


if __name__ == "__main__":
    for part in (gaps, inventory, games, trust, coverage, parallel, cost, overhead):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
