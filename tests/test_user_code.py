"""`simulate` computes what the user's Python means today, or refuses."""

import random

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from common import HALVING, assert_mean, diagnostic, in_the_loop, output_of, square, start_python
from jax import lax
from jax.experimental import io_callback

import jaxsim as js

calls_back = pytest.mark.filterwarnings("ignore::jaxsim.SpeedWarning")
SETTINGS = {"scale": 1.0}
SCALAR = jax.ShapeDtypeStruct((), np.float64)


def first_value(objective, theta0=1.0, runs=1, **options):
    """The objective at theta0, as a method measures it."""
    method, record = js.SPSA1(1e-30, 1e-20, js.Rademacher()), {"y": diagnostic("values", 1)}
    return js.simulate(method, objective, theta0, runs=runs, steps=1, record=record, **options)["y"].values.ravel()


def test_integer_parameters_behave_as_in_python():
    def power(x, k, config):
        return x * 10**k * 10 ** config["k"] + jnp.zeros(config["shape"]).sum()

    assert first_value(js.Objective(power, k=-2, config={"k": np.int64(1), "shape": (2, 3)})) == pytest.approx(0.1)
    sweep = {"objective.k": np.arange(-2, 0)}
    objective = js.Objective(power, k=0, config={"k": 0, "shape": 1})
    assert first_value(objective, sweep=sweep) == pytest.approx([0.01, 0.1])
    assert first_value(js.Objective(lambda x, n: x * n, n=10**10), dtype="float32") == pytest.approx(1e10)
    with pytest.raises(ValueError, match=r"objective\.n holds integers that do not fit"):
        first_value(js.Objective(lambda x, n: x * n[0], n=[10**10]), dtype="float32")
    with pytest.raises(ValueError, match=r"negative integer in objective\.k"):
        first_value(js.Objective(lambda x, k: x * 10 ** k[0], k=[-2, 1]))
    assert first_value(js.Objective(lambda x, k: k[x.astype(int)] * x, k=[-2, -3])) == -3


def _scaled_body(total, x):
    return total + SETTINGS["scale"] * x, None


@jax.jit
def _jitted(x):
    return SETTINGS["scale"] * x


@pytest.mark.slow
@pytest.mark.parametrize("fn", [_jitted, lambda x: lax.scan(_scaled_body, 0.0, jnp.stack([x]))[0]])
def test_a_global_behind_jaxs_caches_is_read_anew(fn, monkeypatch):
    class Shift(js.Method):
        def advance(self, state, oracle, key, n):
            return state.replace(x=fn(state.x[0])[None]), js.Info()

    for scale in (2.0, 3.0):
        monkeypatch.setitem(SETTINGS, "scale", scale)
        result = js.simulate(Shift(), square, lambda key: fn(1.0), runs=1, steps=1, record={"r": js.Mean(fn)})
        assert (first_value(fn), result["theta"].item(), result["r"].item()) == (scale, scale**2, scale**3)
        field = js.theory.mean_field(HALVING, lambda x: fn(x) * x, 1.0)[0]
        assert field == pytest.approx(-2 * scale)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_numpy_data_is_todays_and_whole_whatever_jax_has_cached(dtype):
    data = np.full((2, 2), 1 + 1e-10)

    def quadratic(x, data=data):
        return x @ (data @ x)

    jitted, tolerance = jax.jit(quadratic), 1e-14 if dtype == "float64" else 1e-6
    for objective in (quadratic, jitted, js.Objective(quadratic, data=data)):
        assert jitted(jnp.ones(2)).dtype == np.float32
        for _ in range(2):
            assert first_value(objective, [1, 1], dtype=dtype) == pytest.approx(data.sum(), rel=tolerance)
            data *= 2


def test_complex_data_is_todays_too():
    data = np.array([1 / 3, 1j / 7])

    def size(x):
        return jnp.abs(jnp.asarray(data)).sum() * x

    jitted = jax.jit(size)
    jitted(1.0)
    data *= 2
    assert first_value(size) == pytest.approx(abs(data).sum(), rel=1e-14)


@pytest.mark.parametrize("at", [None, 1])
def test_a_records_own_methods_are_read_anew_and_may_give_a_dict(at, monkeypatch):
    class Scaled(js.Record):
        def __init__(self, at):
            vars(self).update(fn=jnp.abs, whole_step=False, **({} if at is None else {"at": np.array([at])}))

        def init(self, value):
            return value

        def update(self, total, value, n):
            return _jitted(value)

        def finish(self, total, steps):
            return {"once": total, "twice": _jitted(total)}

    for scale, name in ((2.0, "a"), (3.0, "b")):
        monkeypatch.setitem(SETTINGS, "scale", scale)
        record = {name: Scaled(at), "nothing": js.Trace(lambda x: {}, at=1)}
        result = js.simulate(HALVING, square, 2.0, runs=1, steps=1, record=record)
        assert [result[f"{name}.{key}"].item() for key in ("once", "twice")] == pytest.approx([scale, scale**2])


@pytest.mark.parametrize(("backend", "runs"), [("cpu", 100), ("reference", 2)])
def test_a_loop_in_a_branch_that_is_not_taken_does_not_run(backend, runs):
    def root(x):
        return lax.while_loop(lambda r: abs(r * r - x) > 1e-14 * abs(x), lambda r: (r + x / r) / 2, 1 + x)

    starts = np.linspace(-3.3, 2, runs)
    values = first_value(lambda x: lax.cond(x > 0, root, jnp.zeros_like, x), js.PerRun(starts), runs, backend=backend)
    np.testing.assert_allclose(values, np.sqrt(starts.clip(0)))


def test_a_series_that_overflows_ends():
    def exp(x):
        def add_term(state):
            total, term, k = state
            return total + term, term * x / k, k + 1

        return lax.while_loop(lambda state: abs(state[1]) > 1e-17, add_term, (0.0, 1.0, 1))[0]

    with pytest.warns(js.RunWarning, match="2 of 3 runs"):
        assert first_value(exp, js.PerRun([1, 1e3, -1e3]), runs=3) == pytest.approx([np.e, np.inf, np.inf])


RNG = np.random.default_rng(0)


@calls_back
def test_an_impure_callback_is_called_for_each_run_whatever_its_arguments():
    objective = js.Objective(
        lambda x, sigma: io_callback(lambda s: np.float64(s * RNG.normal()), SCALAR, sigma), sigma=1.0
    )
    assert len(set(first_value(objective, runs=6))) == 6


def _noisy_body(total, x):
    return total + RNG.normal(), None


@pytest.mark.parametrize(
    "change",
    [
        {"theta0": lambda key: RNG.normal(size=1)},
        {"theta0": lambda key: RNG.choice([-1.0, 1.0])},
        {"objective": lambda x: square(x) + 1e3 * (random.random() < 0.2)},
        {"record": {"m": js.Mean(lambda x: x + RNG.normal())}},
        {"record": {"t": js.Trace(lambda x: x + np.random.normal(size=2))}},
        {"objective": jax.jit(lambda x: square(x) + RNG.normal())},
        {"objective": lambda x: lax.scan(_noisy_body, x, length=2)[0]},
        {"method": js.SPSA2(0.1, 0.1, js.Uniform(), project=lambda x: x + RNG.normal())},
        {"objective": lambda x: square(x) + io_callback(RNG.normal, SCALAR)},
    ],
)
def test_draws_that_tracing_would_freeze_are_refused(change):
    random.seed(0)
    with pytest.raises(ValueError, match=r"freeze one draw|cannot tell the runs apart"):
        js.simulate(**{"method": HALVING, "objective": square, "theta0": 1.0, "runs": 2, "steps": 1} | change)


@calls_back
@pytest.mark.parametrize("vmap_method", [None, "sequential", "expand_dims"])
def test_callbacks_get_the_simulations_dtype(vmap_method):
    def objective(x):
        def host(x):
            assert x.dtype == np.float64
            return np.asarray(x) ** 2

        return lax.fori_loop(0, 1, lambda i, x: jax.pure_callback(host, SCALAR, x, vmap_method=vmap_method), x)

    starts = 1 + 1e-10 * np.arange(150)
    np.testing.assert_allclose(first_value(objective, js.PerRun(starts), runs=150), starts**2, rtol=1e-15)


def _root_or_zero(x):
    def host(x):
        assert x >= 0
        return np.sqrt(x)

    return lax.cond(x >= 0, lambda: jax.pure_callback(host, SCALAR, x, vmap_method="sequential"), lambda: 0.0)


def _decay(rate):
    term = diffrax.ODETerm(lambda t, y, args: -rate * y)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, jnp.ones(())).ys[0]


@pytest.mark.slow
@calls_back
@pytest.mark.parametrize(
    ("objective", "expected"),
    [(_root_or_zero, [0, 2]), (lambda x: eqx.error_if(x, x > 9, "too large"), [-1, 4]), (_decay, np.exp([1, -4]))],
)
def test_a_callback_in_a_branch_that_is_not_taken_is_not_called(objective, expected):
    np.testing.assert_allclose(first_value(objective, js.PerRun([-1, 4]), runs=2), expected, rtol=1e-4)


@calls_back
def test_nor_is_it_among_the_many_points_of_one_round():
    result = js.simulate(js.PosteriorRay(6, 1.0, delta=5.0), lambda x: _root_or_zero(x[0]), [1, 1], runs=2, steps=1)
    assert (result["evaluations"] == 7).all()


def _iterated(x):
    return lax.while_loop(lambda y: ~(abs(y) < 1), lambda y: y / 2, x) * 0 + x**2


def _picky(x):
    def host(x):
        assert np.isfinite(x)
        return np.asarray(x)

    return jax.pure_callback(host, SCALAR, x, vmap_method="sequential") ** 2


@pytest.mark.slow
@calls_back
@pytest.mark.parametrize(("objective", "backend"), [(_iterated, "cpu"), (_iterated, "reference"), (_picky, "auto")])
def test_a_diverged_run_can_neither_hang_nor_end_the_others(objective, backend):
    def job(objective):
        record = {"mean": js.Mean(objective), "path": js.Trace(objective, at=[0, 20])}
        method = js.SPSA1(1e-3, 0.1, js.Rademacher(), project=lambda x: x + 0 * objective(x))
        with pytest.warns(js.RunWarning, match="1 of 2 runs"):
            return js.simulate(
                method, objective, js.PerRun([0.1, 1e9]), runs=2, steps=20, record=record, backend=backend
            )

    xr.testing.assert_allclose(job(objective), job(jnp.square))


@pytest.mark.slow
@pytest.mark.parametrize("method", [js.SPSA1(1e-3, 0.1, js.Rademacher()), js.PosteriorRay(5, 2.0)])
def test_nor_can_a_run_that_overflows_inside_a_loop(method):
    def root_of_fourth_power(x):
        def improve(state):
            trips, root = state
            return trips + 1, (root + target / root) / 2

        target = 1 + square(x) ** 2
        return lax.while_loop(lambda s: ~(abs(s[1] ** 2 - target) < 1e-14 * target), improve, (0, 1 + square(x)))[1]

    def job(objective):
        with pytest.warns(js.RunWarning, match="1 of 2 runs"):
            return js.simulate(method, objective, js.PerRun([[0.5, 1], [1e99, 1]]), runs=2, steps=5)

    xr.testing.assert_allclose(job(root_of_fourth_power), job(lambda x: jnp.sqrt(1 + square(x) ** 2)), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 16, 100])
def test_what_is_exact_in_plain_jax_is_exact(runs):
    def whole_numbers(x):
        k, ten = x[0], 10.0 ** x[0]
        powers = [2.0**k, 3.0**k, ten, (k * k) ** (x[1] / 2), 4.0**-k]
        return jnp.stack([*powers, jnp.log2(2.0**k), jnp.log10(ten), jnp.cos(0 * k), jnp.sin(x[1] * jnp.pi / 2)])

    points = np.c_[(4 + np.arange(runs)) % 22, np.full(runs, 3.0)]
    truth = np.array(
        [[2**k, 3**k, 10**k, k**3, 1 / 4**k, k, k, 1, -1] for k in points[:, 0].astype(int).tolist()], float
    )
    is_exact = in_the_loop(whole_numbers, points, backend="reference") == truth
    assert is_exact.mean() > 0.8
    np.testing.assert_array_equal(in_the_loop(whole_numbers, points, backend="cpu")[is_exact], truth[is_exact])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_whole_powers_are_exact(dtype):
    pairs = [
        (base, k)
        for base in range(2, 40)
        for k in range(54)
        if base**k == int(np.dtype(dtype).type(min(base**k, 2**60)))
    ]
    values = in_the_loop(lambda x: x[0] ** x[1], np.array(pairs, float), dtype=dtype)
    assert [int(value) for value in values] == [base**k for base, k in pairs]


def test_the_gradient_of_a_scalar_with_a_shared_term():
    record = {"slope": js.Mean(jax.grad(lambda x: x**2 + x))}
    result = js.simulate(
        js.GradientDescent(0.1), lambda x: x**2 + x, 1.0, runs=8, steps=1, record=record, backend="cpu"
    )
    np.testing.assert_allclose([result["theta"][:, 0], result["slope"]], np.outer([0.7, 2.4], np.ones(8)))


def test_boolean_products():
    points = np.random.default_rng(0).normal(size=(100, 3))
    values = in_the_loop(lambda x: (jnp.outer(x, x[::-1]) > 0) @ (x > 0), points, backend="cpu")
    np.testing.assert_array_equal(values, [(np.outer(x, x[::-1]) > 0) @ (x > 0) for x in points])


def test_records_that_differ_only_in_a_class_attribute_get_their_own_programs():
    class Count(js.Record):
        def init(self, value):
            return 0.0

        def update(self, total, value, n):
            return total + 1

    class KeptCount(Count):
        outlives_divergence = True

    def count(kind):
        with pytest.warns(js.RunWarning):
            result = js.simulate(
                HALVING, lambda x: x**2 + 0 * jnp.log(x - 3), js.PerRun([8, 800]), runs=2, steps=5, record={"n": kind()}
            )
        return result["n"].values.tolist()

    assert (count(Count), count(KeptCount)) == ([np.inf, 5], [2, 5])


@pytest.mark.slow
def test_common_noise_is_shared_by_the_steps_that_a_method_compares():
    class Alternating(js.MeasuringMethod):
        def comparison(self, n):
            return (n + 1) // 2

        def propose(self, state, key, n):
            return js.Proposal([state.x])

        def update(self, state, memo, values, n):
            return state, js.Info({"y": values[0]})

    noise = js.Stochastic(lambda x, key: jax.random.normal(key), common=True)
    y = js.simulate(Alternating(), noise, 0.0, runs=3, steps=4, record={"y": diagnostic("y", range(1, 5))})["y"].values
    assert (y[:, ::2] == y[:, 1::2]).all() and len(np.unique(y)) == 6

    def gap(common):
        shaky = js.Stochastic(lambda x, key: square(x - 1) + 0.1 * jax.random.normal(key), common=common)
        return ((js.simulate(js.AdaptiveSPSA(), shaky, [0, 0], runs=16, steps=600)["theta"] - 1) ** 2).median()

    assert gap(True) < gap(False) / 10


@pytest.mark.slow
def test_poisson_draws():
    counts = first_value(js.Stochastic(lambda x, key: jax.random.poisson(key, 3 * x)), runs=4_000)
    assert_mean(np.c_[counts, (counts - 3) ** 2], 3)
    starts = js.simulate(HALVING, square, lambda key: jax.random.poisson(key, 3), runs=4_000, steps=0)["theta"]
    assert_mean(starts, 3)


@pytest.mark.slow
@pytest.mark.parametrize("method", [js.SPSA2(0.1, 0.1, js.Uniform()), js.PosteriorRay(5, 1.0)])
def test_a_stateful_objective_is_measured_in_order(method, tmp_path):
    def counting(theta, state, key):
        return square(theta), {"calls": state["calls"] + 1, "sum": state["sum"] + state["calls"]}

    def job(steps, **options):
        record = {"s": js.Trace(lambda step: step.state.objective_state, at=3, whole_step=True)}
        objective = js.Noisy(js.Stateful(counting, {"calls": 0, "sum": 0.0}), 1e-9)
        return js.simulate(method, objective, [1, 1], runs=9, steps=steps, record=record, **options)

    result = job(3, checkpoint=tmp_path)
    calls = int(result["evaluations"][0])
    assert (result["s.calls"] == calls).all() and (result["s.sum"] == sum(range(calls))).all()
    xr.testing.assert_allclose(job(5, checkpoint=tmp_path), job(5, backend="reference"), atol=1e-8)
    with pytest.raises(TypeError, match="only measures"):
        js.simulate(js.GradientDescent(0.1), js.Stateful(counting, {"calls": 0, "sum": 0.0}), 1.0, runs=1, steps=1)


@pytest.mark.parametrize("is_drawn", [False, True])
def test_an_equinox_module_is_a_start(is_drawn):
    def make(key):
        return eqx.nn.MLP(2, "scalar", 3, 1, activation=jnp.tanh, key=key)

    def loss(model):
        return (model(jnp.ones(2)) - 5) ** 2

    start = make if is_drawn else make(jax.random.key(0))
    method, record = js.GradientDescent(optax.sgd(0.02)), {"loss": js.Trace(loss, at=200)}
    result = js.simulate(method, loss, start, runs=2, steps=200, record=record)
    assert result.sizes["coord"] == 13 and result["loss"].max() < 1e-12
    assert loss(js.unravel(result.isel(run=0))) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optax.MultiSteps(optax.sgd(0.25), 2), 4),
        (optax.polyak_sgd(), 2),
        (optax.chain(optax.sgd(0.25), optax.contrib.reduce_on_plateau()), 2),
        (js.Optax(lambda rate, every: optax.MultiSteps(optax.sgd(rate), every), rate=0.25, every=2), 4),
    ],
)
@pytest.mark.parametrize("make", [js.GradientDescent, lambda rule: js.SPSA2(rule, 1e-5, js.Rademacher())])
def test_optax_optimizers_of_every_kind(optimizer, expected, make):
    assert js.simulate(make(optimizer), square, 8.0, runs=1, steps=2)["theta"].item() == pytest.approx(expected)


def test_an_optax_optimizers_settings_are_kept_and_compared(tmp_path):
    def method(rate):
        return js.SPSA2(optax.adam(optax.cosine_decay_schedule(rate, 50), b1=0.75), 0.1, js.Uniform())

    text = js.simulate(method(0.125), square, 1.0, runs=1, steps=0).attrs["method"]
    assert all(word in text for word in ("adam", "b1=0.75", "0.125", "50")) and "0x" not in text
    js.Optimizer([1.0], method=method(0.125)).save(tmp_path / "saved")
    assert js.Optimizer.load(tmp_path / "saved", method=method(0.125)).x == [1.0]
    with pytest.raises(js.CheckpointError, match="was saved with"):
        js.Optimizer.load(tmp_path / "saved", method=method(100.0))


MASKED = np.ma.masked_greater([1.0, 99.0], 9)


@pytest.mark.parametrize(
    "change",
    [
        {"objective": js.Objective(lambda x, data: x * data.sum(), data={"inner": MASKED})},
        {"objective": js.Quadratic(MASKED), "theta0": [1, 1]},
        {"theta0": MASKED},
        {"theta0": js.PerRun(MASKED)},
        {"sweep": {"method.gain": MASKED}},
        {"sweep": {"theta0": [MASKED]}},
    ],
)
def test_masked_entries_are_refused(change):
    with pytest.raises(ValueError, match="masked entries"):
        js.simulate(**{"method": HALVING, "objective": square, "theta0": 1.0, "runs": 2, "steps": 1} | change)


@pytest.mark.parametrize("kind", [pd.DataFrame, xr.DataArray, np.ma.array])
def test_tables_stand_for_their_values(kind):
    rows = np.array([[4.0, 8.0], [2.0, 6.0], [10.0, 0.0]])
    swept = js.simulate(HALVING, square, [0, 0], runs=1, steps=0, sweep={"theta0": kind(rows)})
    np.testing.assert_array_equal(swept["theta"].squeeze(), rows)
    np.testing.assert_array_equal(js.simulate(HALVING, square, js.PerRun(kind(rows)), runs=3, steps=0)["theta"], rows)
    assert first_value(js.Objective(lambda x, data: x * data.sum(), data=kind(rows))) == 30
    gains = js.simulate(HALVING, square, 1.0, runs=1, steps=0, sweep={"method.gain": xr.DataArray([0.5, 2.0])})
    assert gains["method.gain"].values.tolist() == [0.5, 2.0]


@pytest.mark.slow
@pytest.mark.parametrize("in_parent", ["common.busy_job(runs=1)", "jax.numpy.ones(3).sum().item()"])
def test_a_forked_worker_is_told_to_spawn(in_parent):
    code = f"""
        import multiprocessing, warnings, jax, common
        warnings.simplefilter("ignore")
        {in_parent}
        def work():
            try:
                common.busy_job(runs=1)
            except RuntimeError as error:
                print(error, flush=True)
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(60)
    """
    assert "'spawn'" in output_of(start_python(code))
