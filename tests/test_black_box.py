import pickle
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js

SPSA2 = js.SPSA2(0.1, 0.05, js.Rademacher())
OPTIMUM = np.array([1.0, -2.0, 0.5])


def bowl(x):
    return np.sum([1, 3, 2] * (x - OPTIMUM) ** 2)


def logged(fun):
    def wrapper(x, **keywords):
        wrapper.points.append(x.copy())
        return fun(x, **keywords)

    wrapper.points = []
    return wrapper


@given(
    st.sampled_from([1e-9, 1e-3, 1e3, 1e9]), st.floats(-1e3, 1e3), st.sampled_from([1e-3, 1, 1e4]), st.integers(0, 99)
)
def test_the_default_ignores_scale_offset_and_distance(scale, offset, distance, seed):
    result = js.minimize(lambda x: scale * (bowl(x / distance) + offset), np.zeros(3), budget=600, seed=seed)
    assert result.success
    np.testing.assert_allclose(result.x / distance, OPTIMUM, atol=1e-3)


def test_the_default_handles_noise_valleys_drift_and_many_dimensions():
    rng, clock = np.random.default_rng(0), iter(range(10**6))
    assert bowl(js.minimize(lambda x: bowl(x) + rng.normal(), np.zeros(3), budget=2_000).x) < 0.01
    assert js.minimize(scipy.optimize.rosen, [-1.2, 1], budget=2_000).fun < 1e-8
    assert bowl(js.minimize(lambda x: bowl(x) + 1e-3 * next(clock), np.zeros(3), budget=1_000).x) < 0.01
    assert js.minimize(lambda x: np.mean((x - 1) ** 2), np.zeros(500), budget=5_000).fun < 0.01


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


def test_the_default_goes_down_concave_and_straight_slopes():
    well = js.minimize(lambda x: np.sum(1e-4 * (x - 1) ** 4 - (x - 1) ** 2), [0, 0], budget=1_000)
    assert well.fun == pytest.approx(-5_000)
    for fun in (lambda x: -np.sum((x - 1) ** 2), np.sum):
        np.testing.assert_allclose(abs(js.minimize(fun, [0, 0], budget=1_000, bounds=(-100, 100)).x), 100)


def test_a_large_start_sets_the_scale_and_bounds_may_be_a_dict():
    rng, bounds = np.random.default_rng(0), {"big": (0, 1e7), "small": [(0, 1.5), (None, None)]}

    def fun(p):
        return (p["big"] / 1e6 - 3) ** 2 + np.sum((p["small"] - 2) ** 2) + 0.01 * rng.normal()

    x = js.minimize(fun, {"small": [1, 1], "big": 1e6}, budget=1_000, bounds=bounds).x
    np.testing.assert_allclose([x["big"], *x["small"]], [3e6, 1.5, 2], rtol=0.02)


def test_an_ignored_coordinate_stays_near():
    result = js.minimize(lambda x: (x[0] - 1) ** 2, np.zeros(3), budget=10_000)
    assert result.fun < 1e-12 and abs(result.x).max() < 100


@pytest.mark.parametrize("method", [None, SPSA2, js.SPSA1(0.003, 0.1, js.Rademacher(), baseline=0.5)])
def test_bounds_hold_for_every_probe_and_an_optimum_on_one_is_unbiased(method):
    fun, bounds = logged(bowl), [(None, 0.25), (-1, 5), (0, None)]
    result = js.minimize(fun, [0.25, 0, 3], budget=4_000, bounds=bounds, method=method)
    points = np.array(fun.points)
    assert points[:, 0].max() <= 0.25 and points[:, 1].min() >= -1 and points[:, 2].min() >= 0
    np.testing.assert_allclose(result.x, [0.25, -1, 0.5], atol=1e-6 if method is None else 0.03)


def test_equal_bounds_fix_a_coordinate_and_narrow_ones_set_the_scale():
    bounds = scipy.optimize.Bounds([7, -1e-5, 0], [7, 1e-5, 1])
    result = js.minimize(lambda x: bowl(x * [1, 1e6, 1]), [7, 0, 1], budget=1_000, bounds=bounds)
    np.testing.assert_allclose(result.x, [7, -2e-6, 0.5], rtol=1e-4)


@pytest.mark.parametrize("method", [None, SPSA2, js.OperationalRay(), js.SteeredRay(surveys_at_most=2, interval=1)])
@pytest.mark.parametrize("budget", [2, 7])
def test_every_call_is_counted_and_within_the_budget(method, budget):
    fun = logged(bowl)
    result = js.minimize(fun, np.zeros(3), budget=budget, method=method)
    assert result.nfev == len(fun.points) == len(result.history.fun) == budget
    assert result.fun == bowl(result.x)


def test_it_is_a_method_for_scipy_with_args_and_callbacks():
    seen, x0 = [], np.zeros(3, int)

    def stop(intermediate_result):
        if intermediate_result.nfev == 30:
            raise StopIteration

    def solve(callback, **more):
        options = {"budget": 300}
        return scipy.optimize.minimize(
            lambda x, k: k * bowl(x), x0, 2, js.minimize, callback=callback, options=options, **more
        )

    result = solve(seen.append)
    assert result.fun < 1e-8 and not x0.any()
    assert len({id(x) for x in seen}) == 299 and not seen[0].any()
    assert (solve(stop).nfev, solve(lambda x: True).message) == (31, "The callback stopped the run.")
    with pytest.raises(ValueError, match="constraints"):
        solve(None, constraints={"type": "ineq", "fun": bowl})


def test_a_target_stops_the_run_early():
    result = js.minimize(bowl, np.zeros(3), budget=10_000, target=1e-4)
    assert result.nfev < 300 and result.fun == bowl(result.x) <= 1e-4


def test_scalar_and_pytree_starts_and_scales():
    assert js.minimize(lambda x: (x - 2.5) ** 2, 1, budget=100).x == pytest.approx(2.5)

    def fun(p):
        return bowl(np.r_[p["tiny"] * 1e8, p["rest"]])

    method, scale = js.SPSA2(optax.sgd(0.1), 0.05, js.Rademacher()), {"tiny": 1e-8, "rest": [1, 1]}
    assert js.minimize(fun, {"tiny": 0, "rest": [0, 0]}, budget=500, method=method, scale=scale).fun < 1e-8


def test_seeds_matter_and_global_state_does_not():
    def points(seed):
        fun = logged(bowl)
        js.minimize(fun, np.zeros(3), budget=41, method=SPSA2, seed=seed)
        return np.array(fun.points[:-1])

    before = np.random.get_state()[1].copy(), random.getstate()
    first = points(0)
    assert len(np.unique(np.sign(first[::2] - first[1::2]), axis=0)) > 4
    assert not np.array_equal(points(1), first) and np.array_equal(points(0), first)
    assert np.array_equal(np.random.get_state()[1], before[0]) and random.getstate() == before[1]


@pytest.mark.parametrize("method", [None, SPSA2])
def test_common_random_numbers_cancel_shared_noise(method):
    seeds = []

    def fun(x, seed):
        seeds.append(seed)
        return bowl(x) + 0.1 * np.random.default_rng(seed).normal()

    result = js.minimize(fun, np.zeros(3), budget=2_000, method=method, seed_argument="seed")
    assert bowl(result.x) < 1e-5 and 600 < len(set(seeds)) <= 1_000


@pytest.mark.parametrize("method", [None, SPSA2, js.OperationalRay()])
def test_failed_measurements_do_not_poison_the_iterate(method):
    rng = np.random.default_rng(0)

    def fun(x):
        return np.nan if x[0] > 1.3 else rng.choice([np.nan, np.inf, -np.inf]) if rng.random() < 0.05 else bowl(x)

    result = js.minimize(fun, np.zeros(3), budget=2_000, method=method)
    assert result.failures > 50 and bowl(result.x) < 1e-3


def test_an_exception_or_ctrl_c_keeps_the_progress():
    def failing(error):
        calls = iter(range(200))
        return lambda x: bowl(x) if next(calls, None) is not None else (_ for _ in ()).throw(error)

    result = js.minimize(failing(KeyboardInterrupt()), np.zeros(3), budget=1_000)
    assert (result.success, result.nfev) == (False, 201) and bowl(result.x) < 1e-6
    with pytest.raises(OSError, match="unplugged") as caught:
        js.minimize(failing(OSError("unplugged")), np.zeros(3), budget=1_000)
    optimizer = caught.value.result.optimizer
    optimizer.tell(bowl(optimizer.pending))
    assert bowl(optimizer.x) < 1e-6


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("fun", "method", "budget"),
    [
        (bowl, js.SPSA1(1.0, 0.1, js.Uniform()), 1_000),
        (bowl, js.SPSA2(0.6, 0.1, js.Rademacher()), 21),
        (np.sum, None, 3_000),
        (lambda x: np.nan, None, 1_000),
    ],
)
def test_a_run_that_went_wrong_is_no_success(fun, method, budget):
    result = js.minimize(fun, np.zeros(3), budget=budget, method=method)
    assert not result.success and np.isfinite(result.x).all()


def drive(optimizer, count):
    for _ in range(count):
        optimizer.tell(bowl(optimizer.ask() if optimizer.pending is None else optimizer.pending))
    return optimizer.x


@pytest.mark.parametrize("method", [None, js.OperationalRay()])
def test_saving_or_pickling_at_any_point_changes_nothing(method, tmp_path):
    expected = drive(js.Optimizer(np.zeros(3), method=method, bounds=(-5, 5)), 30)
    optimizer = js.Optimizer(np.zeros(3), method=method, bounds=(-5, 5))
    for _ in range(3):
        optimizer.ask()
        optimizer.save(tmp_path / "state")
        optimizer = js.Optimizer.load(tmp_path / "state", method=method)
        drive(optimizer, 2)
    np.testing.assert_array_equal(drive(pickle.loads(pickle.dumps(optimizer)), 24), expected)
    with pytest.raises(js.CheckpointError, match="was saved with method="):
        js.Optimizer.load(tmp_path / "state", method=SPSA2)


def test_a_version_1_file_still_opens():
    """It was saved after drive(Optimizer(zeros(3)), 20)."""
    optimizer = js.Optimizer.load(Path(__file__).with_name("formats") / "optimizer-1.npz")
    np.testing.assert_allclose(drive(optimizer, 10), drive(js.Optimizer(np.zeros(3)), 30))


def test_calls_out_of_order_and_bad_input_are_refused():
    optimizer = js.Optimizer(np.zeros(3))
    with pytest.raises(RuntimeError, match=r"ask\(\) first"):
        optimizer.tell(1.0)
    optimizer.ask()
    with pytest.raises(RuntimeError, match="called twice"):
        optimizer.ask()
    with pytest.raises(TypeError, match="one real number"):
        optimizer.tell([1.0, 2.0])
    optimizer.tell(np.float32(1))
    for options, message in [
        ({"bounds": [(1, 2)] * 3}, r"x0\[0\] = 0.0 is outside"),
        ({"bounds": [(0, 1)] * 2}, "each of the 3"),
        ({"bounds": (1, -1)}, "at most its upper"),
        ({"scale": 0}, "scale must be"),
        ({"method": js.RayOracle()}, "only measures"),
        ({"maxiter": 5}, "no option 'maxiter'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            js.minimize(bowl, np.zeros(3), budget=5, **options)
