import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import assert_mean, diagnostic, square
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsim as js
from jaxsim.compiler import fastmath
from jaxsim.parts import streams


def test_splitmix_gives_its_known_answers():
    known = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431, 16408922859458223821]
    assert streams.splitmix(np.array([1234567], np.uint64), np.arange(5, dtype=np.uint64)).tolist() == known


def test_a_runs_draws_are_consecutive_outputs_of_splitmix(x64):
    word = streams.run_words(3, np.arange(1))
    drawn = np.concatenate([jax.random.bits(streams.step_key(word[0], n), (3,), np.uint64) for n in range(4)])
    seed = streams.splitmix(streams.splitmix(word, 3), 3)
    np.testing.assert_array_equal(drawn, streams.splitmix(seed, np.arange(12, dtype=np.uint64)))


def directions(exploration, d, runs=2_000, steps=6, **options):
    record = {"xi": diagnostic("direction", range(1, steps + 1))}
    method = js.SPSA2(1e-3, 0.1, exploration)
    return js.simulate(method, square, np.ones(d), runs=runs, steps=steps, record=record, **options)["xi"].values


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("exploration", "law"), [(js.Uniform(), stats.uniform(-1, 2)), (js.Gaussian(), stats.norm())])
def test_draws_follow_their_law(exploration, law, dtype):
    assert stats.kstest(directions(exploration, 5, runs=10_000, dtype=dtype).ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exploration", "d", "variance"),
    [(js.Uniform(), 3, 1 / 3), (js.Gaussian(), 4, 1), (js.Sphere(), 3, 1 / 3), (js.Rademacher(), 35, 1)],
)
def test_draws_are_uncorrelated_across_coordinates_steps_and_runs(exploration, d, variance):
    xi = directions(exploration, d, runs=8_000, steps=2).reshape(4_000, -1)
    assert_mean(xi, 0, sigmas=4.5)
    np.testing.assert_allclose(xi.T @ xi / len(xi) / variance, np.eye(xi.shape[1]), atol=5 * np.sqrt(2 / len(xi)))


def test_box_mullers_two_outputs_have_independent_squares():
    xi = directions(js.Gaussian(), 2, runs=20_000).reshape(-1, 2)
    assert_mean(xi[:, 0] ** 2 * xi[:, 1] ** 2, 1)


@pytest.mark.parametrize(("order", "lags"), [(1, [1, -1 / 2, 0, 0]), (2, [1, -2 / 3, 1 / 6, 0])])
def test_zigzag_has_its_autocovariance_from_the_first_step(order, lags):
    xi = directions(js.ZigZag(js.Uniform(), order), 1, runs=20_000, steps=4)[..., 0]
    assert_mean(xi[:, :1] * xi, np.array(lags) / 3)


@pytest.mark.slow
def test_draws_depend_on_seed_run_and_step_alone():
    many = directions(js.Gaussian(), 3, runs=3_000)
    np.testing.assert_allclose(directions(js.Gaussian(), 3, runs=5, steps=4), many[:5, :4], rtol=1e-14)
    np.testing.assert_allclose(directions(js.Gaussian(), 3, runs=1), many[:1], rtol=1e-14)
    swept = directions(js.Gaussian(), 3, runs=7, sweep={"method.gain": [0.1, 0.2]})
    np.testing.assert_allclose(swept, [many[:7], many[:7]], rtol=1e-14)
    assert not np.isin(directions(js.Gaussian(), 3, runs=5, seed=1), many).any()


def test_noise_is_white_and_independent_of_exploration():
    record = {"xi": diagnostic("direction", [1, 2]), "y": diagnostic("values", [1, 2])}
    objective = js.Noisy(js.Noisy(lambda theta: 0 * theta, 0.6), 0.8)
    result = js.simulate(js.SPSA2(1e-3, 0.1, js.Gaussian()), objective, 0.0, runs=20_000, steps=2, record=record)
    draws = np.concatenate([result[name].values.reshape(20_000, -1) for name in record], axis=1)
    assert_mean(draws[:, :, None] * draws[:, None, :], np.eye(6))


@pytest.mark.parametrize("common", [False, True])
def test_stochastic_objectives_can_share_a_key_within_a_step(common):
    def noise(theta, key):
        first, second = jax.random.split(key)
        return jax.random.normal(first) + jax.vmap(jax.random.normal)(jax.random.split(second, 3)).sum()

    method, record = js.SPSA2(1e-3, 0.1, js.Uniform()), {"y": diagnostic("values", [1, 2])}
    y = js.simulate(method, js.Stochastic(noise, common), 0.0, runs=5_000, steps=2, record=record)["y"].values
    assert_mean(y[:, 0, 0] ** 2, 4)
    assert_mean(y[:, 0, 0] * y[:, 0, 1], 4 if common else 0)
    assert_mean(y[:, 0, 0] * y[:, 1, 0], 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_inline_trig_is_accurate_up_to_its_limit(name, dtype, x64):
    limit, rng = fastmath.TRIG_LIMIT[np.dtype(dtype).itemsize], np.random.default_rng(0)
    quarter_turns = np.pi / 2 * np.r_[np.arange(-999, 999), rng.integers(0, limit / 2, 10**5)]
    x = np.r_[rng.uniform(-limit, limit, 10**5), rng.normal(size=10**5), quarter_turns].astype(dtype)
    exact = getattr(np, name)(x.astype(np.longdouble))
    error = np.abs(np.asarray(js.jit(getattr(fastmath, name))(x)) - exact)
    # Beside a zero, the error is that of the three-piece π.
    floor = np.abs(x) * (1e-35 if dtype == np.float64 else 5e-15)
    assert np.all(error <= 3 * np.spacing(np.abs(exact).astype(dtype)) + floor)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_inline_sin_never_passes_one(dtype, x64):
    spread = np.finfo(dtype).eps ** 0.5
    x = (np.pi / 2 + np.random.default_rng(0).uniform(-2 * spread, 2 * spread, 5 * 10**6)).astype(dtype)
    assert 1 - 2 * np.finfo(dtype).eps < js.jit(fastmath.sin)(x).max() <= 1


@given(st.lists(st.floats(allow_subnormal=False) | st.floats(0.5, 2), min_size=8, max_size=8))
def test_inline_log_is_accurate_everywhere(values):
    x = np.array([*values, 0, 1, -1, np.inf])
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_allclose(fastmath.log(jnp.asarray(x)), np.log(x), rtol=7e-16)
        np.testing.assert_allclose(js.jit(fastmath.log1p)(x), np.log1p(x), rtol=7e-16)
