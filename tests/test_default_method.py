"""What the default method reaches. Where a peer is named, the bound is what that peer reached on such a problem."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from common import OPTIMUM, bowl, logged, noisy
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js
from jaxsim.blackbox import verdict
from jaxsim.methods.adaptive import frame, parabolas

FAR = np.full(5, 3.0)


def sphere(x):
    return np.sum((x - 0.4) ** 2)


def gaps(make, gap, x0, seeds=5, **options):
    """Of successful runs on `make(rng)`."""
    results = [js.minimize(make(np.random.default_rng(seed)), x0, seed=seed, **options) for seed in range(seeds)]
    assert all(result.success for result in results)
    return np.array([gap(result.x) for result in results])


@pytest.mark.parametrize(("d", "count"), [(2, 2), (7, 4), (12, 5)])
def test_directions_are_orthonormal_follow_the_path_and_span_the_space(d, count, x64):
    path, per_sweep = np.arange(1.0, d + 1), -(-(d - 1) // (count - 1))
    with jax.numpy_rank_promotion("allow"):
        directions = jax.jit(jax.vmap(lambda n: frame.directions(jax.random.key(0), n, count, jnp.asarray(path))))
        sweeps = np.array(directions(1 + np.arange(4 * per_sweep))).reshape(4, per_sweep, count, d)
    np.testing.assert_allclose(sweeps @ sweeps.swapaxes(2, 3) - np.eye(count), 0, atol=1e-12)
    np.testing.assert_allclose(abs(sweeps[1:, :, 0] @ path), np.linalg.norm(path))
    assert (np.linalg.matrix_rank(sweeps.reshape(4, -1, d)) == d).all()


@pytest.mark.parametrize("wild", [np.inf, np.nan, 1e10, -1e10])
def test_a_wild_probe_leaves_the_slope_of_a_usual_parabola_as_it_was(wild, x64):
    slopes = np.array([0.3, -0.2, 0.1])
    values = 7 + np.r_[0, 0, np.stack([slopes + 1, 1 - slopes], 1).ravel()]
    values[3] = wild
    with jax.numpy_rank_promotion("allow"):
        reading = parabolas.read(jnp.asarray(values), parabolas.Levels(curvature=2.0, slope=0.2, noise=0.01), outlier=6)
    np.testing.assert_allclose([reading.slopes, reading.curvatures], [slopes, [2, 2, 2]])


@given(
    st.sampled_from([1e-9, 1e-3, 1e3, 1e9]), st.floats(-1e3, 1e3), st.sampled_from([1e-3, 1, 1e4]), st.integers(0, 99)
)
def test_the_default_ignores_scale_offset_and_distance(scale, offset, distance, seed):
    result = js.minimize(lambda x: scale * (bowl(x / distance) + offset), np.zeros(3), budget=600, seed=seed)
    assert result.success
    np.testing.assert_allclose(result.x / distance, OPTIMUM, atol=1e-3)


@pytest.mark.slow
def test_the_default_handles_noise_valleys_drift_and_many_dimensions():
    rng, clock = np.random.default_rng(0), iter(range(10**6))
    assert bowl(js.minimize(lambda x: bowl(x) + rng.normal(), np.zeros(3), budget=2_000).x) < 0.01
    assert js.minimize(scipy.optimize.rosen, [-1.2, 1], budget=2_000).fun < 1e-8
    assert bowl(js.minimize(lambda x: bowl(x) + 1e-3 * next(clock), np.zeros(3), budget=1_000).x) < 0.01
    assert js.minimize(lambda x: np.mean((x - 1) ** 2), np.zeros(500), budget=5_000).fun < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("d", "floor", "share"), [(4, 1e-4, 0.0), (20, 0.0, 0.2)], ids=["shots", "relative"])
def test_the_default_keeps_improving_where_noise_depends_on_the_point(d, floor, share):
    def gap(angles):
        return jnp.sum(jnp.sin((angles - 0.8) / 2) ** 2)

    def circuit(angles, key):
        deviation = share * gap(angles) + 1e-3 if share else jnp.sqrt((gap(angles) + d * floor) / 200)
        return gap(angles) + deviation * jax.random.normal(key)

    record = {"gap": js.Trace(gap, at=[150 * d, 1_500 * d])}
    result = js.simulate(
        js.AdaptiveSPSA(), js.Stochastic(circuit), np.zeros(d), runs=32, steps=1_500 * d, record=record
    )
    early, late = np.log10(result["gap"].values.T)
    assert js.stats.mean(early - late).low > 0.4
    assert late.max() < -3


@pytest.mark.slow
def test_the_default_goes_down_concave_and_straight_slopes():
    well = js.minimize(lambda x: np.sum(1e-4 * (x - 1) ** 4 - (x - 1) ** 2), [0, 0], budget=1_000)
    assert well.fun == pytest.approx(-5_000)
    for fun in (lambda x: -np.sum((x - 1) ** 2), np.sum):
        np.testing.assert_allclose(abs(js.minimize(fun, [0, 0], budget=1_000, bounds=(-100, 100)).x), 100)


def test_an_ignored_coordinate_stays_near():
    result = js.minimize(lambda x: (x[0] - 1) ** 2, np.zeros(3), budget=10_000)
    assert result.fun < 1e-12 and abs(result.x).max() < 100


@pytest.mark.parametrize("size", [1e-250, 1e-160, 1e250])
def test_values_may_be_tiny_or_huge(size):
    assert gaps(lambda rng: lambda x: size * bowl(x), bowl, np.zeros(3), 1, budget=500) < 1e-12
    result = js.minimize(noisy(lambda x: size * bowl(x), 0.1 * size), np.zeros(3), budget=1_000)
    assert bowl(result.x) < 0.01 and 0.01 < result.standard_error / size < 0.1


@pytest.mark.parametrize("penalty", [1e10, np.finfo(float).max, np.inf, np.nan])
def test_a_penalty_beside_the_optimum_does_not_stall_it(penalty):
    def fun(x):
        return penalty if (x < 0).any() else sphere(x)

    assert gaps(lambda rng: fun, fun, [1, 1.5, 0.1, 1, 1.4], budget=1_000).max() < 5e-9  # Nelder–Mead.


def test_a_lopsided_function_converges():
    def fun(x):
        return np.sum(np.where(x > 0, 100 * x, x) ** 2)

    reached = gaps(lambda rng: fun, fun, -FAR, 10, budget=1_000)
    assert np.median(reached) < 1e-3 and reached.max() < 0.1


def test_relative_noise_does_not_drive_the_probes_into_a_penalty():
    def make(rng):
        return lambda x: sphere(x) * (1 + 0.01 * rng.normal()) + 100 * np.sum(np.maximum(abs(x) - 5, 0) ** 2)

    assert gaps(make, sphere, FAR, budget=1_000).max() < 1e-8  # CMA-ES.


@pytest.mark.parametrize("spike", [1_000, -1_000])
def test_outliers_do_not_throw_it(spike):
    def make(rng):
        return lambda x: sphere(x) + 0.1 * rng.normal() + spike * (rng.random() < 0.05)

    assert gaps(make, sphere, FAR, budget=1_000).max() < 0.06  # CMA-ES.


def test_spikes_among_the_answers_check_do_not_bring_back_the_start():
    rng = np.random.default_rng(0)
    start, answer = 33 + rng.normal(size=4), rng.normal(size=20) + 1e3 * (np.arange(20) < 4)
    assert verdict.chance_if_no_worse(answer, start) > 0.9
    assert verdict.chance_if_no_worse(answer, 33 + rng.normal(size=20)) > 0.9


def test_an_answer_that_is_usually_lower_but_clearly_higher_on_average_is_refused():
    rng = np.random.default_rng(0)
    start, answer = 33 + rng.normal(size=100), rng.normal(size=100) + 1e3 * (np.arange(100) < 20)
    assert verdict.chance_if_no_worse(answer, start) < verdict.CLEAR


def test_it_restarts_from_a_local_minimum_and_keeps_the_best():
    def wells(x):
        return min(bowl(x), 0.1 * bowl(x - 6) - 1)

    assert np.median(gaps(lambda rng: wells, wells, np.zeros(3), budget=3_000)) == pytest.approx(-1)


@pytest.mark.slow
def test_a_thousand_dimensions_take_linear_memory():
    result = js.minimize(lambda x: np.mean((x - 1) ** 2), np.zeros(1_000), budget=20_000)
    assert result.fun < 1e-3
    assert sum(leaf.size for leaf in jax.tree.leaves(result.optimizer.state)) < 10 * 1_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peers_gap"),
    [
        ("queues", 0.43),
        ("inventory", 1.1),
        ("wins", 25),
        ("qaoa", 0.33),
    ],
)
def test_simulation_models_and_circuits(name, peers_gap, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import circuits
    import models

    problem = {
        "queues": lambda: models.queues(4),
        "inventory": models.inventory,
        "wins": lambda: models.wins(8, budget=10_000),
        "qaoa": lambda: circuits.qaoa(6, layers=2, shots=100, instance=0),
    }[name]()
    options = {"budget": problem.budget, "bounds": problem.bounds}
    seeds = range({"inventory": 31, "wins": 25}.get(name, 5))  # These two scatter widely.
    results = [js.minimize(problem.black_box(seed), problem.x0, seed=seed, **options) for seed in seeds]
    assert np.median([problem.gap(result.x) for result in results]) < peers_gap


BEST = np.array([0.2, 0.5, 0.9, 0.03, 0.7])
LEVELLING = {
    "bell": lambda z: 1 - np.exp(-z @ z),
    "narrow bell": lambda z: 1 - np.exp(-1.5 * z @ z),
    "logistic": lambda z: np.tanh(z @ z / 2),
    "periodic": lambda z: 1 - np.prod(np.cos(z) ** 2),
}


@pytest.mark.parametrize(
    ("link", "games", "bounds"),
    [
        ("bell", 1, None),
        pytest.param("bell", 1, (-10, 10), marks=pytest.mark.slow),
        *(pytest.param(link, 5, None, marks=pytest.mark.slow) for link in LEVELLING),
    ],
)
def test_heavy_noise_does_not_drive_it_onto_a_plateau(link, games, bounds):
    def height(x):
        return LEVELLING[link](x - BEST)

    def make(rng):
        return lambda x: rng.binomial(games, 0.3 + 0.6 * height(x))

    assert np.median(gaps(make, height, np.zeros(5), budget=10_000, bounds=bounds)) < height(np.zeros(5)) / 10


def test_scouts_find_a_slope_that_noise_hides_at_the_first_width():
    def share(x):
        return np.mean((x / 100 - 1) ** 2)

    assert np.median(gaps(lambda rng: lambda x: share(x) + 0.1 * rng.normal(), share, np.zeros(5), budget=2_000)) < 0.01


def test_rare_outcomes_keep_the_noise_estimate_near_their_deviation():
    optimizer, rng, estimates = js.Optimizer(np.zeros(5)), np.random.default_rng(0), []
    for _ in range(200):
        optimizer.tell(1.0 * (rng.random(len(optimizer.ask(10))) < 0.1))
        estimates.append(optimizer.course.head[optimizer.course.machine.places["state.memory.search.levels.noise"]])
    assert 0.3 / 3 < np.median(estimates[50:]) < 0.3 * 3


@pytest.mark.parametrize("spike", [1_000, -1_000])
def test_one_spike_anywhere_in_a_generation_leaves_a_converged_answer(spike):
    for call in range(500, 508):
        fun = logged(lambda x, call=call: bowl(x) + spike * (len(fun.points) == call))  # noqa: B023
        result = js.minimize(fun, np.zeros(3), budget=530)
        assert result.success and bowl(result.x) < 1e-12 and abs(result.fun) < 1e-12, call


SCALES = {
    "small": np.geomspace(1e-6, 1, 5),
    "middling": np.geomspace(1e-3, 1e3, 5),
    "large": np.geomspace(1, 1e6, 5),
    "one tiny": np.array([1, 1, 1e-6, 1, 1]),
    "one huge": np.array([1, 1, 1e6, 1, 1]),
}


def in_units(name):
    return lambda x: np.sum((x / SCALES[name] - 1) ** 2)


@pytest.mark.parametrize("name", SCALES)
def test_scales_that_differ_a_millionfold_are_learned(name):
    fun = in_units(name)
    assert gaps(lambda rng: fun, fun, np.zeros(5), budget=1_000).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["small", "middling", "large", "one tiny"])
def test_such_scales_are_learned_under_noise_too(name):
    """A coordinate that was never found would leave a gap of 1."""
    fun = in_units(name)
    assert gaps(lambda rng: lambda x: fun(x) + 0.01 * rng.normal(), fun, np.zeros(5), budget=4_000).max() < 0.01


@pytest.mark.slow
def test_noise_that_spans_decades_ruins_no_success(monkeypatch):
    """These are the BBOB functions on which the search itself most often ends far above its start."""
    pytest.importorskip("cocoex")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import suite

    for number, instance in itertools.product((108, 111, 114, 117, 120, 125), (1, 2, 3)):
        problem = suite.bbob(number, 5, instance)
        result = js.minimize(problem.black_box(0), problem.x0, budget=problem.budget, seed=instance)
        assert not result.success or problem.gap(result.x) < 10 * problem.gap(problem.x0), problem.name
