import typing
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from common import HALVING, ZIGZAG, assert_mean, output_of, square, start_python, wavy
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js


def test_a_sweep_equals_separate_calls_and_is_labelled():
    objective = js.Noisy(js.Objective(lambda x, h: jnp.sum(h * x**2), h=[1.0, 2.0]), 0.1)
    spectra, pairs = [[1.0, 2.0], [3.0, 0.5]], [(0.1, 0.0), (0.2, 0.1), (0.3, 0.2)]
    for runs in (3, 700):  # Tiles that mix the points, and tiles that do not.
        sweep = {"objective.h": spectra, ("method.gain.eps", "objective.sigma"): pairs}
        result = js.simulate(ZIGZAG, objective, [1, 2], runs=runs, steps=30, sweep=sweep)
        assert result["theta"].dims == ("objective.h", "method.gain.eps", "run", "coord")
        assert result["objective.h.values"].values.tolist() == spectra
        point = result.sel({"objective.h": 1, "method.gain.eps": 0.2})
        assert point["objective.sigma"] == 0.1
        method = js.SPSA1(ZIGZAG.step_size, js.DistanceGain(0.2), ZIGZAG.exploration)
        alone = js.Noisy(lambda x: jnp.sum(np.array([3.0, 0.5]) * x**2), 0.1)
        np.testing.assert_allclose(point["theta"], js.simulate(method, alone, [1, 2], runs=runs, steps=30)["theta"])


@pytest.mark.parametrize(
    ("theta0", "sweep", "expected"),
    [
        (4, None, [[2], [2]]),
        (np.array([[4]]), None, [[2], [2]]),
        (js.PerRun([4, 8]), None, [[2], [4]]),
        (1.0, {"theta0": [4, 8]}, [[[2], [2]], [[4], [4]]]),
        (js.Objective(lambda key, at: at, at=1.0), {"theta0.at": [4]}, [[[2], [2]]]),
    ],
)
def test_starts(theta0, sweep, expected):
    np.testing.assert_allclose(js.simulate(HALVING, square, theta0, runs=2, steps=1, sweep=sweep)["theta"], expected)


def test_a_start_can_be_drawn():
    result = js.simulate(HALVING, square, lambda key: jax.random.normal(key, (2,)), runs=4_000, steps=0)
    assert_mean(result["theta"] ** 2, 1)


class Params(typing.NamedTuple):
    w: np.ndarray
    b: float


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dict, Params])
def test_pytrees_run_like_vectors_and_survive_netcdf(kind, tmp_path):
    start = kind(w=np.arange(4.0).reshape(2, 2), b=1)

    def loss(tree):
        return sum(map(square, jax.tree.leaves(tree)))

    record = {"grad": js.Mean(jax.grad(loss)), "path": js.Trace(at=[0, 5])}
    result = js.simulate(ZIGZAG, loss, start, runs=3, steps=5, seed=2**40, record=record)
    flat = np.concatenate(list(map(np.ravel, jax.tree.leaves(start))))
    np.testing.assert_allclose(result["theta"], js.simulate(ZIGZAG, square, flat, runs=3, steps=5, seed=2**40)["theta"])
    result.to_netcdf(tmp_path / "result.nc")
    loaded = xr.load_dataset(tmp_path / "result.nc")
    xr.testing.assert_identical(loaded, result)
    assert (loaded.seed, loaded.format_version, loaded.jax_version) == (2**40, 2, jax.__version__)
    assert "DistanceGain(eps=0.1" in loaded.method
    first = jax.tree.map(lambda leaf: leaf[0, 0], js.unravel(loaded, "path"))
    jax.tree.map(np.testing.assert_array_equal, first, start)
    assert loaded["grad"].dims == ("run", "coord")


@pytest.mark.slow
@given(st.integers(1, 3_000), st.data())
def test_records_agree_with_the_whole_path(steps, data):
    after = data.draw(st.integers(0, steps - 1))
    at = data.draw(st.lists(st.integers(0, steps), min_size=1, max_size=5))
    record = {
        "all": js.Trace(at=range(steps + 1)),
        "some": js.Trace(square, at=at),
        "mean": js.Mean(after=after),
        "hit": js.FirstHit(square, below=0.5),
    }
    result = js.simulate(ZIGZAG, wavy, 1.0, runs=300, steps=steps, record=record)
    path = result["all"].values[..., 0]
    np.testing.assert_array_equal(path[:, -1], result["theta"][:, 0])
    np.testing.assert_allclose(result["some"], path[:, sorted(set(at))] ** 2)
    np.testing.assert_allclose(result["mean"][:, 0], path[:, after + 1 :].mean(1), atol=1e-13)
    np.testing.assert_array_equal(result["hit"], np.where(path**2 < 0.5, np.arange(steps + 1), np.inf).min(1))


def test_a_users_record_sees_the_whole_step_of_its_lane():
    class Largest(js.Record):
        def init(self, value):
            return value

        def update(self, total, value, n):
            return jnp.maximum(total, value)

    def seen(step):
        return jnp.array([step.n, step.counts["evaluations"], step.method.gain, step.objective(3.0)])

    sweep, record = {"method.gain": [0.5, 0.25]}, {"seen": Largest(seen, whole_step=True)}
    result = js.simulate(HALVING, square, 1.0, runs=1, steps=7, sweep=sweep, record=record)
    assert result["seen"].values[:, 0].tolist() == [[7, 14, 0.5, 9], [7, 14, 0.25, 9]]


def test_divergence_is_flagged_announced_and_spoils_no_other_run():
    def loss(theta):
        return jnp.where(jnp.abs(theta - 2) < 0.5, jnp.nan, theta**2)

    record = {
        "mean": js.Mean(),
        "path": js.Trace(at=range(6)),
        "early": js.FirstHit(below=5.0),
        "late": js.FirstHit(below=1.0),
    }
    with pytest.warns(js.RunWarning, match="1 of 2 runs diverged, the first at step 3"):
        result = js.simulate(HALVING, loss, js.PerRun([8, 1]), runs=2, steps=5, record=record).squeeze()
    assert result["diverged"].values.tolist() == [True, False]
    assert result["diverged_at"].values.tolist() == [3, np.inf]
    assert result["evaluations"].values.tolist() == [6, 10]
    np.testing.assert_allclose(result["path"], [[8, 4, 2, np.inf, np.inf, np.inf], 0.5 ** np.arange(6)])
    np.testing.assert_allclose(result["theta"], [np.inf, 1 / 32])
    np.testing.assert_allclose(result["mean"], [np.inf, 31 / 160])
    assert (result["early"][0], result["late"][0]) == (1, np.inf)


@pytest.mark.parametrize(
    ("method", "loss"),
    [
        (js.SPSA1(1e200, 0.1, js.Rademacher(), project=lambda x: jnp.clip(x, -1, 1)), lambda x: 1e200 + x),
        (js.SPSA1(optax.chain(optax.clip(1.0), optax.sgd(0.1)), 0.1, js.Rademacher()), lambda x: jnp.inf + x),
    ],
)
def test_clipping_cannot_hide_a_divergence(method, loss):
    with pytest.warns(js.RunWarning):
        assert js.simulate(method, loss, 0.0, runs=1, steps=3)["diverged_at"] == 1


def test_every_call_announces_its_divergences():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            js.simulate(HALVING, jnp.log, -1.0, runs=1, steps=1)
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_float32_sums_and_counters_stay_right_past_their_precision():
    steps = 2**24 + 1_001
    record = {
        "third": js.Mean(lambda theta: 1 / 3 + 0 * theta),
        "last": js.FirstHit(lambda step: -step.n, below=-(2**24), whole_step=True),
    }
    result = js.simulate(
        js.SPSA1(1e-9, 1.0, js.Rademacher()), square, 0.0, runs=1, steps=steps, record=record, dtype="float32"
    )
    assert result["theta"].dtype == np.float32
    assert (result["evaluations"], result["last"]) == (steps, 2**24 + 1)
    np.testing.assert_allclose(result["third"], np.float32(1 / 3), rtol=1e-8)


def test_float64_is_the_default_and_the_users_settings_stand():
    result = js.simulate(HALVING, square, 1 + 2e-12, runs=1, steps=1)
    assert result["theta"].item() == pytest.approx(0.5 + 1e-12, abs=1e-14)
    assert jnp.ones(1).dtype == np.float32


def test_strict_promotion_settings_are_no_obstacle():
    with jax.numpy_dtype_promotion("strict"):
        assert not js.simulate(ZIGZAG, wavy, [1, 2], runs=2, steps=2, record={"mean": js.Mean()})["diverged"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objective": lambda x: x}, r"scalar, but it returned shape \(2,\)"),
        ({"objective": lambda x: None}, "one real number"),
        ({"objective": lambda x: np.sum(np.sin(x))}, "cannot trace.*jax.numpy"),
        ({"objective": lambda x: 1.0 if x[0] > 0 else 0.0}, "cannot trace.*jnp.where"),
        ({"objective": js.Noisy(square, -1)}, "sigma"),
        ({"theta0": [1.0, np.nan]}, "theta0 holds NaN"),
        ({"theta0": lambda key: jnp.full(2, jnp.nan)}, "theta0 gave NaN"),
        ({"theta0": "1"}, "real numbers"),
        ({"theta0": []}, "empty"),
        ({"theta0": js.PerRun([1, 2, 3])}, r"length runs \(2\)"),
        ({"method": js.SPSA1(0.1, 0, js.Uniform())}, "gain must be positive"),
        ({"method": js.SPSA1(-0.1, 1, js.Uniform())}, "step_size must be positive"),
        ({"method": js.SPSA1(0.1, js.DistanceGain(-1), js.Uniform())}, "eps must be positive"),
        ({"method": js.SPSA1(0.1, 1, js.Uniform)}, r"js.Uniform\(\)"),
        ({"method": js.SPSA1(0.1, 1, js.Cycle([[1.0]]))}, "rows have 1 entries, but theta0 has 2"),
        ({"sweep": {"method.gain.esp": [1]}}, "Did you mean 'method.gain.eps'"),
        ({"sweep": {"method.gain.eps": [0.1, 0]}}, "eps must be positive"),
        ({"sweep": {"method.gain.eps": 0.1}}, "list"),
        ({"sweep": {"method.exploration.order": [1, 0]}}, "order must be"),
        ({"sweep": {"method": [ZIGZAG, "SPSA2"]}}, "method must be a method"),
        ({"sweep": {"method": [ZIGZAG, js.RayOracle()], "method.gain": [1]}}, "no setting of RayOracle"),
        ({"sweep": {"method.gain.eps": [1], ("theta0", "method.gain.eps"): [(1, 2)]}}, "already set"),
        ({"budget": 10}, "either steps, or a budget"),
        ({"runs": range(3, 3)}, "runs must be"),
        ({"backend": "fast"}, "backend must be"),
        ({"sweep": {("theta0", "method.gain.eps"): [1, 2]}}, "tuples"),
        ({"record": {"theta": js.Mean()}}, "cannot be named"),
        ({"record": {"m": js.Mean(after=10)}}, r"below steps \(10\)"),
        ({"record": {"t": js.Trace(at=[11])}}, "from 0 to steps"),
        ({"record": {"t": js.Trace(at=range(10**6))}, "steps": 10**6, "runs": 10**6}, "the trace 't'"),
        ({"runs": 0}, "runs must be"),
        ({"steps": 2**32 + 5}, "steps must be a whole number from 0 to 2,147,483,646"),
        ({"seed": -1}, "seed"),
        ({"dtype": "float16"}, "dtype"),
        ({"objective": lambda x: square(x) + np.random.normal()}, "js.Noisy"),
        ({"objective": lambda x: square(x + np.random.normal(size=2))}, "js.Noisy"),
    ],
)
def test_bad_input_is_refused_in_words(change, message):
    call = {"method": ZIGZAG, "objective": square, "theta0": [1, 2], "runs": 2, "steps": 10} | change
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        js.simulate(**call)


def test_flags_and_texts_among_an_objectives_parameters_stay_plain():
    def loss(theta, doubled, name):
        return {"square": square}[name](theta) * (2 if doubled else 1)

    objective = js.Objective(loss, doubled=False, name="square")
    assert js.simulate(HALVING, objective, 8.0, runs=1, steps=1)["theta"].item() == pytest.approx(4)


def test_counts_may_be_written_as_floats():
    result = js.simulate(HALVING, square, 1.0, runs=2.0, steps=1e1, record={"m": js.Mean(after=0.3 * 10)})
    assert result["m"].values == pytest.approx((0.5 ** np.arange(4, 11)).mean())


def test_threads_get_their_own_answers():
    def run(seed):
        dtype = ["float64", "float32"][seed % 2]
        return js.simulate(ZIGZAG, wavy, 1.0, runs=200, steps=20_000, seed=seed, dtype=dtype)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(4)))
    for seed, result in enumerate(together):
        xr.testing.assert_identical(result, run(seed))


def test_the_progress_bar_shows_the_time_left(capsys):
    js.simulate(ZIGZAG, wavy, 1.0, runs=2, steps=10, progress=True)
    assert "/10.0 [00:00<" in capsys.readouterr().err


@pytest.mark.slow
def test_importing_starts_no_backend():
    code = """
        import jax, jaxsim
        for name in jaxsim.__all__:
            getattr(jaxsim, name)
        jax.config.update("jax_num_cpu_devices", 3)
        print(len(jax.devices("cpu")), jax.config.jax_enable_x64)
    """
    assert output_of(start_python(code)).split() == ["3", "False"]
