"""The baselines and test problems, against the libraries and formulas that define them.

references.json holds numbers from COCO and Qiskit. benchmarks/check_baselines.py writes it.
"""

import json
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from evosax import algorithms
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsim as js
from jaxsim.methods.baselines import evolution
from jaxsim.objectives.base import Occasion
from jaxsim.parts import streams

REFERENCES = json.loads((Path(__file__).parent / "references.json").read_text(encoding="utf-8"))
START = np.array([1.0, -2.0, 0.5])


def wavy(x, xp=jnp):
    return (x**2 - xp.cos(x) - xp.sin(5 * x) / 5).sum() + x[0] * x[1]


def path_of(method, objective, steps, start=START, **options):
    record = {"path": js.Trace(at=range(steps + 1))}
    return js.simulate(method, objective, start, steps=steps, record=record, **{"runs": 1} | options)["path"].values


def quick_and_slow(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


# Kiefer–Wolfowitz and Spall


def test_finite_differences_follow_the_recursion():
    method = js.FiniteDifferences(js.PowerLaw(0.3, 1.0), js.DistanceGain(0.1), project=lambda x: x.clip(-1.0, 1.0))
    x, expected = START, [START]
    for n in range(1, 21):
        eps = 0.1 * np.sqrt(1 + x @ x)
        gradient = np.array([wavy(x + eps * e, np) - wavy(x - eps * e, np) for e in np.eye(3)]) / (2 * eps)
        expected.append(x := np.clip(x - 0.3 / n * gradient, -1, 1))
    np.testing.assert_allclose(path_of(method, wavy, 20)[0], expected, atol=1e-12)


def test_finite_differences_have_the_variance_of_independent_measurements():
    runs, alpha, eps, sigma = 4_000, 0.5, 0.1, 0.2
    result = js.simulate(js.FiniteDifferences(alpha, eps), js.Noisy(jnp.sum, sigma), np.zeros(3), runs=runs, steps=1)
    covariance = np.cov(result["theta"].values.T) / (alpha**2 * sigma**2 / (2 * eps**2))
    np.testing.assert_allclose(covariance, np.eye(3), atol=4 * np.sqrt(2 / runs))
    assert (result["evaluations"] == 6).all()


@pytest.mark.parametrize(
    "variant", quick_and_slow(["plain", "delayed", "blocking", "blocking, own allowance"], {"blocking"})
)
def test_second_order_spsa_takes_qiskits_steps(variant):
    run = REFERENCES[variant]
    schedules = js.PowerLaw(0.1, 0.602, offset=2.0), js.PowerLaw(0.2, 0.101)
    method = js.SecondOrderSPSA(*schedules, js.Cycle(run["first"]), js.Cycle(run["second"]), **run["options"])
    np.testing.assert_allclose(path_of(method, wavy, len(run["path"]) - 1)[0], run["path"], atol=1e-8)
    has_blocked = (np.abs(np.diff(run["path"], axis=0)).max(axis=1) < 1e-12).any()
    assert has_blocked == method.blocking


@pytest.mark.slow
def test_the_hessian_estimate_has_its_mean():
    matrix, runs, steps = np.array([[3.0, 1.0], [1.0, 2.0]]), 2_000, 9
    record = {"H": js.Trace(lambda step: step.state.memory.hessian, at=[steps], whole_step=True)}
    method = js.SecondOrderSPSA(1e-3, 0.1, regularization=1.0, initial_hessian=5)
    result = js.simulate(method, js.Quadratic(matrix=matrix), [1, 1], runs=runs, steps=steps, record=record)
    estimates = result["H"].values.reshape(runs, 2, 2)
    error = estimates.mean(0) - (5 * np.eye(2) + steps * matrix) / (steps + 1)
    assert (np.abs(error) < 4 * estimates.std(0) / np.sqrt(runs)).all()


@pytest.mark.slow
def test_blocking_allows_twice_the_noise_and_counts_what_it_refuses():
    runs, sigma = 2_000, 0.3
    record = {
        "allowed": js.Trace(lambda step: step.state.memory.allowed_increase, at=[0], whole_step=True),
        "path": js.Trace(at=range(6)),
    }
    method, noisy = js.SecondOrderSPSA(1.0, 0.1, blocking=True), js.Noisy(wavy, sigma)
    result = js.simulate(method, noisy, START, runs=runs, steps=5, record=record)
    assert stats.kstest(25 * (result["allowed"].values.ravel() / (2 * sigma)) ** 2, stats.chi2(24).cdf).pvalue > 1e-3
    stays = (result["path"].diff("path_step") == 0).all("coord").sum("path_step")
    assert (result["blocked"] == stays).all() and 0 < stays.mean() < 5
    assert (result["evaluations"] == 26 + 5 * 5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed_increase": 1}, "without blocking"),
        ({"blocking": 0.5}, "True or False"),
        ({"regularization": -1}, "regularization"),
        ({"hessian_delay": 1.5}, "hessian_delay"),
        ({"initial_hessian": [[1, 2], [0, 1]]}, "symmetric"),
        ({"initial_hessian": np.eye(2)}, "theta0 has 3"),
        ({"second_exploration": js.Uniform}, "second_exploration"),
        ({"project": 1}, "project"),
    ],
)
def test_second_order_spsa_names_a_bad_setting(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.simulate(js.SecondOrderSPSA(0.1, 0.1, **options), wavy, START, runs=1, steps=1)


# evosax


def evosaxs_own_loop(name, size, steps, word, options=None, **changes):
    """The iterates of the loop in evosax's README, with the keys of our run."""

    def key(n, purpose):
        return jax.random.fold_in(streams.step_key(word, n), purpose)

    def near(key):
        return START + jax.random.normal(key, START.shape)

    def scattered(count):
        return jnp.vstack([START, jax.vmap(near)(jax.random.split(key(0, evolution.SCATTER), count - 1))])

    is_stein, has_population = name.startswith("SV_"), name in algorithms.population_based_algorithms
    needed = {"num_populations": 4} if is_stein else {"sampling_fn": near} if name == "RandomSearch" else {}
    strategy = algorithms.algorithms[name](population_size=size, solution=jnp.zeros(3), **needed, **(options or {}))
    params, measure = strategy.default_params.replace(**changes), jax.jit(jax.vmap(wavy))
    beginning = [scattered(size), measure(scattered(size))] if has_population else [scattered(4) if is_stein else START]
    state, path = strategy.init(key(0, evolution.INIT), *beginning, params), []
    for n in range(1, steps + 1):
        population, state = strategy.ask(key(n, evolution.ASK), state, params)
        values = measure(population)
        state, _ = strategy.tell(key(n, evolution.TELL), population, values, state, params)
        iterate = state.best_solution if has_population else state.mean
        path.append(iterate[values.reshape(4, -1).mean(1).argmin()] if is_stein else iterate)
    return np.array(path)


def expected_path(*args, **changes):
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        return evosaxs_own_loop(*args, **changes)


WORD = streams.run_words(0, np.arange(1))[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", quick_and_slow(["CMA_ES", "PSO", "SV_Open_ES", "RandomSearch"], {"PSO"}))
def test_a_strategy_takes_the_steps_of_evosaxs_own_loop(name):
    ours = path_of(js.Evosax(name, 8), wavy, 6, runs=3)[0, 1:]
    np.testing.assert_allclose(ours, expected_path(name, 8, 6, WORD), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", algorithms.algorithms)
def test_every_strategy_keeps_its_shapes_and_float32(name):
    method, key, start = js.Evosax(name), jax.random.key(0), {"a": np.ones(4, np.float32), "b": np.float32(1)}

    def loss(theta):
        return theta["a"].sum() * theta["b"]

    state = jax.eval_shape(lambda: method.init(start, loss, key)[0])
    after = jax.eval_shape(lambda state: method.step(state, loss, key, 1)[0], state)
    assert jax.tree.map(lambda a: (a.shape, a.dtype), after) == jax.tree.map(lambda a: (a.shape, a.dtype), state)
    assert state.x.dtype == np.float32


@pytest.mark.slow
def test_swept_settings_reach_evosax():
    method = js.Evosax(algorithms.Open_ES, 8, optimizer=js.Optax(optax.adam, learning_rate=0.1))
    paths = path_of(
        method, wavy, 4, sweep={("method.std_init", "method.optimizer.learning_rate"): [(1, 0.1), (0.2, 0.3)]}
    )
    options = {"optimizer": optax.adam(0.3), "std_schedule": optax.constant_schedule(0.2)}
    np.testing.assert_allclose(paths[1, 0, 1:], expected_path("Open_ES", 8, 4, WORD, options), atol=1e-9)
    paths = path_of(
        js.Evosax("SimpleES", 8, c_std=0.1), wavy, 4, sweep={"method.std_init": [2], "method.c_std": [0.1, 0.6]}
    )
    np.testing.assert_allclose(
        paths[0, 1, 0, 1:], expected_path("SimpleES", 8, 4, WORD, std_init=2.0, c_std=0.6), atol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cma-es", "DifferentialEvolution"])
def test_minimize_takes_a_strategy_with_a_pytree_bounds_and_failures(name):
    def fails_in_places(p):
        return np.nan if p["b"] > 1 else np.sum((p["a"] - 3) ** 2) + (p["b"] - 0.5) ** 2

    bounds = {"a": [(None, 2), (None, None)], "b": (None, None)}
    result = js.minimize(fails_in_places, {"a": [0, 0], "b": 0.9}, budget=4_000, method=js.Evosax(name), bounds=bounds)
    np.testing.assert_allclose([*result.x["a"], result.x["b"]], [2, 3, 0.5], atol=1e-3)
    assert result.success and result.failures


@pytest.mark.slow
def test_a_generation_that_fails_whole_changes_nothing_and_an_optimizer_can_be_saved(tmp_path):
    optimizer = js.Optimizer(START, method=js.Evosax("SimpleES", 4))
    for value in [np.nan, np.inf, -np.inf, np.nan]:
        optimizer.ask()
        optimizer.tell(value)
    assert optimizer.steps == 1 and (optimizer.x == START).all()
    optimizer.save(tmp_path / "saved")
    copies = (
        pickle.loads(pickle.dumps(optimizer)),
        js.Optimizer.load(tmp_path / "saved", method=js.Evosax("SimpleES", 4)),
    )
    np.testing.assert_array_equal([copy.ask() for copy in copies], [optimizer.ask()] * 2)


@pytest.mark.parametrize(
    ("strategy", "settings", "message"),
    [
        ("CMA", {}, "The names are .*CMA_ES"),
        ("CMA_ES", {"sigma": 1}, "no use for sigma.*std_init"),
        ("CMA_ES", {"spread": 1}, "no use for spread"),
        ("GradientlessDescent", {"std_init": 2}, "no use for std_init.*radius_max"),
        ("Open_ES", {"std_init": 2, "std_schedule": 1}, "no use for std_init"),
        ("Open_ES", {"population_size": 5}, "must be even"),
        ("LM_MA_ES", {}, "at most twice the dimension"),
        ("ESMC", {"population_size": 5}, "population_size"),
        ("Open_ES", {"optimizer": 0.1}, "optimizer must be"),
        ("CMA_ES", {"population_size": 0}, "population_size"),
        ("CMA_ES", {"population_size": 1}, "population_size"),
        ("CMA_ES", {"std_init": -1}, "std_init must be positive"),
        ("CMA_ES", {"c_mean": "big"}, "c_mean must be a number"),
    ],
)
def test_evosax_names_a_bad_setting(strategy, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.simulate(js.Evosax(strategy, **settings), wavy, START, runs=1, steps=1)


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    problem = js.BBOB(1, 3)
    monkeypatch.setitem(sys.modules, "evosax.algorithms", None)
    monkeypatch.setitem(sys.modules, "bbobax", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs evosax.*`baselines` extra"):
        js.Evosax("CMA_ES")
    with pytest.raises(ModuleNotFoundError, match=r"needs bbobax.*`baselines` extra"):
        problem(START)


# COCO


@jax.jit
def values_and_least_gap(problem, points):
    return jax.lax.map(problem, points), problem.gap(problem.x_opt)


@pytest.mark.slow
def test_the_exact_functions_have_cocos_values(x64):
    for problem in js.BBOB.suite(js.BBOB.EXACT, 3, [7]).values():
        values, least = values_and_least_gap(problem, np.array(REFERENCES["points"]))
        np.testing.assert_allclose(values, REFERENCES["instance 7"][str(problem.function)], rtol=1e-8)
        assert abs(least) < 1e-10, problem
    assert values_and_least_gap._cache_size() == 1


@jax.jit
def measurements(problem, x):
    key = streams.step_key(WORD, 1)
    return jax.vmap(lambda index: problem.measure(x, Occasion(key, key, index, None)).value)(jnp.arange(20_000))


@pytest.mark.slow
def test_the_noisy_functions_have_cocos_quantiles(x64):
    """COCO's own generator misses its formulas by up to 0.04 in probability, so the next test is the sharp one."""
    levels = np.array(REFERENCES["levels"])
    for problem in js.BBOB.suite(js.BBOB.NOISY, 5, [2]).values():
        draws = np.sort(measurements(problem, np.array(REFERENCES["noisy point"])))
        quantiles = np.array(REFERENCES["quantiles of instance 2"][str(problem.function)])
        slack = 1e-10 * np.abs(quantiles)
        assert (draws.searchsorted(quantiles - slack) / len(draws) < levels + 0.05).all(), problem
        assert (draws.searchsorted(quantiles + slack) / len(draws) > levels - 0.05).all(), problem


@pytest.mark.parametrize("function", [101, 102, 103, 107, 108, 109])
def test_the_noise_has_the_law_of_cocos_formula(function, x64):
    problem, x = js.BBOB(function, 2, among=[101, 102, 103]), np.array([1.0, 5.1])
    f, outside = np.sum((x - problem.x_opt) ** 2), 100 * 0.1**2 + problem.f_opt
    rng, strength, p = np.random.default_rng(0), *((0.01, 0.05) if function < 107 else (1, 0.2))
    (u, v), size = rng.random((2, 20_000)), 20_000
    laws = [
        f * np.exp(strength * rng.normal(size=size)),
        f * u**strength * (1e9 / f) ** (strength * (0.49 + 1 / 2) * v),
        f + strength * np.maximum(0, 1000 + (u < p) * rng.standard_cauchy(size)),
    ]
    ours = np.float32(measurements(problem, x))
    assert stats.ks_2samp(ours, np.float32(laws[(function - 101) % 3] + outside)).pvalue > 1e-3
    np.testing.assert_allclose(problem(x), f + outside, rtol=1e-12)
    assert (measurements(problem, problem.x_opt) == problem.f_opt).all()


@given(st.sampled_from(js.BBOB.EXACT + js.BBOB.NOISY), st.integers(2, 12), st.integers(1, 200_000))
def test_any_instance_has_its_optimum_in_the_box_and_true_rotations(function, dimension, instance):
    problem = js.BBOB(f"f{function}", dimension, instance)
    assert np.abs(problem.x_opt).max() <= 5 and abs(problem.f_opt) <= 1000
    assert function in js.BBOB.GROUPS[problem.group]
    for rotation in (problem.r, problem.q):
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(dimension), atol=1e-12)
    assert jax.tree.structure(problem) == jax.tree.structure(js.BBOB(function, dimension))


GAP = {"gap": js.Trace(lambda step: step.objective.gap(step.theta), at=[0, 5], whole_step=True)}


@pytest.mark.slow
def test_each_point_of_a_swept_suite_is_its_own_problem():
    method, options = js.SPSA2(1e-4, 0.1, js.Rademacher()), {"runs": 3, "steps": 5, "record": GAP}
    problems = list(js.BBOB.suite([13, 129], 3, [1, 2]).values())
    swept = js.simulate(method, problems[0], START, sweep={"objective": problems}, **options)
    for index, alone in [(1, js.BBOB(13, 3, 2)), (2, js.BBOB(129, 3, 1))]:
        np.testing.assert_allclose(swept["gap"][index], js.simulate(method, alone, START, **options)["gap"], rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.slow
def test_cma_es_solves_the_rotated_ellipsoid(dtype):
    record = {"gap": js.Trace(GAP["gap"].fn, at=[250], whole_step=True)}
    problem, start = js.BBOB(10, 3), {"a": [0, 0], "b": 0}
    result = js.simulate(js.Evosax("CMA_ES"), problem, start, runs=8, steps=250, record=record, dtype=dtype)
    assert result["gap"].median() < (1e-8 if dtype == "float64" else 1e-2)


@pytest.mark.parametrize(("path", "values"), [("objective.instance", [1, 2]), ("objective.function", [101, 107])])
def test_a_sweep_of_the_numbers_alone_is_refused(path, values):
    with pytest.raises(ValueError, match="Sweep whole"):
        js.simulate(js.RandomPursuit(), js.BBOB(101, 3), START, runs=1, steps=1, sweep={path: values})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((25, 3), "from 1 to 24"),
        (("sphere", 3), "from 1 to 24"),
        ((True, 3), "from 1 to 24"),
        ((1, 1), "dimension"),
        ((1, 3, 0), "instance"),
        ((1, 2), "theta has 3"),
    ],
)
def test_bbob_names_a_bad_setting(arguments, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(js.RandomPursuit(), js.BBOB(*arguments), START, runs=1, steps=1)
