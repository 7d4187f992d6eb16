"""The compiled loop against plain JAX, and the traps of compiling."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import HALVING, ZIGZAG, in_the_loop, output_of, square, start_python, wavy
from jax import lax
from scipy.special import erfinv

import jaxsim as js
from jaxsim.compiler import cache, fastmath, options

RNG = np.random.default_rng(0)
MATRIX, DATA = RNG.normal(size=(6, 6)), RNG.normal(size=(41, 6))
FUNCTIONS = {
    "elementary": lambda x: jnp.tanh(x) + jnp.exp(x) * jnp.log(1 + x**2) + jnp.log1p(x**2) ** 1.5 + jnp.cos(x),
    "products": lambda x: x @ MATRIX @ x + jnp.tanh(DATA @ x) @ DATA + (x.reshape(2, 3) @ x.reshape(3, 2)).sum(),
    "einsum": lambda x: jnp.einsum("bij,bj->ib", jnp.outer(x, x).reshape(2, 6, 3), x.reshape(2, 3)),
    "reductions": lambda x: jnp.stack([jnp.outer(DATA @ x, x).max(), x.prod(), jnp.outer(DATA @ x, DATA @ x).sum()]),
    "softmax": lambda x: jax.nn.log_softmax(DATA * x[None]).mean(0) + jax.nn.relu(x) + jax.nn.softplus(x),
    "views": lambda x: jnp.concatenate(
        [x[::2], x[::-1], jnp.roll(x, 1), jnp.pad(x, 1), *jnp.split(x, 2), jnp.tile(x, 2)]
    ),
    "indexing": lambda x: x.at[1].set(x[jnp.argmax(x)]) + jnp.sort(x) + jnp.cumsum(x) + x[np.array([0, 0, 1, 5, 2, 2])],
    "control": lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x) + lax.fori_loop(0, 3, lambda i, y: jnp.sin(y) + i, x),
    "powers": lambda x: jax.grad(lambda y: jnp.sum(y**2.0 + y**-3.0 + abs(y) ** 0.5 + (1 + y**2) ** y))(x),
    "lookups": lambda x: x[jnp.argmin(x)] * jnp.take(DATA[:, 0], jnp.argmax(x) + np.arange(6)) + lax.erf_inv(x / 9),
    "loops": lambda x: lax.while_loop(
        lambda y: y @ y < 50, lambda y: 2 * y, lax.scan(lambda c, v: (c + v, c), 1.0, x)[1]
    ),
    "solves": lambda x: jnp.concatenate(
        [
            lax.linalg.triangular_solve(
                lax.linalg.cholesky(jnp.outer(x[:3], x[:3]) + x[3] * jnp.eye(3), symmetrize_input=False) + 0.1,
                x.reshape((3, 2) if left else (2, 3)),
                left_side=left,
                lower=lower,
                transpose_a=turned,
                unit_diagonal=lower == turned == left,
            ).ravel()
            for left, lower, turned in itertools.product([False, True], repeat=3)
        ]
    ),
    "linalg": lambda x: jnp.linalg.solve(jnp.outer(x, x) + jnp.eye(6), x) + jnp.abs(jnp.fft.fft(x)),
    "gradient": jax.grad(jax.checkpoint(lambda x: wavy(x) * jnp.linalg.norm(MATRIX @ x))),
}


def last_cpu_program():
    return [entry for name, entry in cache._programs.items() if "cpu" in name[0]][-1].program.as_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs"), [*((name, 150) for name in FUNCTIONS), *((name, 1) for name in ("products", "loops", "gradient"))]
)
def test_the_loop_computes_what_plain_jax_does(name, runs, x64):
    points = np.random.default_rng(1).normal(size=(runs, 6))
    expected = js.jit(jax.vmap(FUNCTIONS[name]))(points)
    np.testing.assert_allclose(in_the_loop(FUNCTIONS[name], points), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("d", [17, 33, 1_003])
def test_long_sums_take_every_term(d):
    points = np.random.default_rng(d).normal(size=(37, d))
    np.testing.assert_allclose(in_the_loop(jnp.sum, points), points.sum(1), atol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sin_and_cos_stay_accurate_at_huge_arguments(dtype):
    x = np.geomspace(1, 1e30, 200).astype(dtype)[:, None]
    values = in_the_loop(lambda x: jnp.concatenate([jnp.sin(x), jnp.where(jnp.cos(x) > 0, 1, 0)]), x, dtype=dtype)
    np.testing.assert_allclose(values, np.hstack([np.sin(x), np.cos(x) > 0]), atol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_jit_guards_against_jaxlibs_wrong_sums(dtype, x64):
    a, x = MATRIX[:3, :3].astype(dtype), np.random.default_rng(0).normal(size=(40_000, 3)).astype(dtype)
    sums = js.jit(jax.vmap(lambda row: jnp.sum(a @ row)))(x)
    np.testing.assert_allclose(sums, (x @ a.T).sum(1), atol=1e-4)
    np.testing.assert_allclose(in_the_loop(lambda row: jnp.sum(a @ row), x), sums, atol=1e-4)


def test_an_unknown_compiler_option_is_left_out(monkeypatch):
    monkeypatch.setitem(options._SPEED, "xla_cpu_no_such_option", 1)
    assert js.jit(jnp.negative)(1.0) == -1


def test_a_changed_global_is_seen():
    settings = {"scale": 1.0, "shift": np.zeros(1)}

    def loss(theta):
        return settings["scale"] * square(theta - settings["shift"])

    def result():
        return js.simulate(HALVING, loss, [8.0], runs=1, steps=1)["theta"].item()

    assert result() == pytest.approx(4)
    settings["scale"] = 0.5
    assert result() == pytest.approx(6)
    settings["shift"][0] = 4
    assert result() == pytest.approx(7)


def test_new_numbers_and_new_function_objects_compile_nothing(caplog, request):
    def run(eps, steps, seed, h):
        method = js.SPSA1(js.PowerLaw(seed + 1, 0.6, cap=1e-3), js.DistanceGain(eps), js.ZigZag(js.Uniform()))
        record = {"g": js.Mean(jax.grad(wavy), after=steps // 3), "path": js.Trace(at=range(steps))}
        sweep = {"method.gain.width": [eps, 2]}
        js.simulate(method, lambda x: wavy(h * x), h, runs=9, steps=steps, seed=seed, sweep=sweep, record=record)

    jax.config.update("jax_log_compiles", True)  # For all threads, unlike the context manager.
    request.addfinalizer(lambda: jax.config.update("jax_log_compiles", False))
    run(0.123, 10, 0, np.ones(5))
    js.theory.mean_field(ZIGZAG, lambda x: square(x) / 7, 1.0)
    assert "Compiling" in caplog.text
    caplog.clear()
    run(1, 25, 7, np.arange(5.0))
    js.theory.mean_field(dataclasses.replace(ZIGZAG, gain=js.DistanceGain(0.3)), lambda x: square(x) / 7, 2.0)
    assert "Compiling" not in caplog.text


def test_tracing_does_not_grow_with_the_job():
    calls = []
    sweep = {"method.gain.eps": [0.1, 0.2, 0.3]}
    js.simulate(ZIGZAG, lambda x: calls.append(1) or square(x), 1.0, runs=5_000, steps=20_000, sweep=sweep)
    assert len(calls) <= 5


def test_the_program_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "SIZE", 2)
    for scale in (0.11, 0.12):
        js.simulate(HALVING, lambda x, scale=scale: scale * x, 1.0, runs=1, steps=1)
    assert len(cache._programs) == 2


@pytest.mark.parametrize("runs", [1, 300])
def test_logs_keep_their_accuracy_in_the_loop(runs):
    x = np.geomspace(1e-30, 1e30, runs)[:, None]
    values = in_the_loop(lambda x: jnp.concatenate([jnp.log1p(x), jnp.log(x)]), x)
    np.testing.assert_allclose(values, np.hstack([np.log1p(x), np.log(x)]), rtol=1e-15)


def test_the_inverse_of_erf_keeps_its_accuracy_and_its_special_cases(x64):
    small, near_one = np.geomspace(1e-300, 1, 500), 1 - np.geomspace(2**-53, 1, 5_000)
    x = np.r_[small, -small, near_one, -near_one, np.linspace(-1, 1, 5_001), 1.5, -np.inf, np.inf, np.nan]
    np.testing.assert_allclose(js.jit(fastmath.erf_inv)(x), erfinv(x), rtol=8 * np.finfo(float).eps)


@pytest.mark.slow
def test_a_loops_keys_are_derived_once_into_a_table():
    def walk(x, key):
        def move(number, y):
            return y + jnp.array([y[1], jax.random.uniform(jax.random.fold_in(key, number))])

        return lax.fori_loop(0, 23, move, x)[0]

    js.simulate(js.SPSA1(1e-3, 0.1, js.Uniform()), js.Stochastic(walk), [0.0, 0.0], runs=64, steps=2, backend="cpu")
    text = last_cpu_program()
    assert "u64[23," in text


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_powers_keep_their_accuracy_and_their_special_cases(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1e30, -1e30, 2_000, np.inf, -np.inf, np.nan]
    scales = -np.log(limits.tiny) * np.geomspace(1e-4, 0.99, 2_000)
    x = np.r_[np.repeat(special, len(special)), np.exp(scales * rng.choice([-1, 1], 2_000))].astype(dtype)
    y = np.r_[np.tile(special, len(special)), rng.uniform(-1, 1, 2_000) * scales[-1] / scales].astype(dtype)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        values, exact = np.asarray(js.jit(fastmath.power)(x, y)), (x.astype(np.longdouble) ** y).astype(dtype)
        allowed = (1 + 0.02 * abs(y)) * limits.eps * abs(exact) + limits.tiny
        assert np.all((values == exact) | (abs(values - exact) <= allowed) | (np.isnan(values) & np.isnan(exact)))


def test_a_plain_step_becomes_one_kernel_with_its_loops_kept_apart():
    js.simulate(ZIGZAG, wavy, [1.0], runs=700, steps=2, record={"path": js.Trace()})
    text = last_cpu_program()
    assert "xla_cpu_small_call" in text[text.index("ENTRY") :]
    assert text.count("shift-right-logical(") < 30  # The generator is not repeated for each use of a draw.


@pytest.mark.slow
def test_a_branch_stores_what_its_results_share():
    def objective(x, n):
        def rare():
            shared = functools.reduce(lambda y, k: y * y + k / 10, range(8), x[0] / 9)
            return [shared + k for k in range(10)]

        return sum(lax.cond(n % 3 == 0, rare, lambda: [x[0]] * 10))

    js.simulate(ZIGZAG, js.TimeVarying(objective), [1.0], runs=64, steps=2, backend="cpu")
    assert last_cpu_program().count(" multiply(") < 50  # With each result computed from scratch, there are over 80.


def test_batched_factorisations_in_several_threads_do_not_deadlock():
    code = """
        import jax.numpy as jnp, numpy as np, jaxsim as js
        data = np.ones((2_000, 24)) / 24
        def top(x):
            return jnp.linalg.eigvalsh(1 + jnp.diag(jnp.tanh(data @ x) @ data))[-1]
        result = js.simulate(js.SPSA1(1e-9, 0.1, js.Uniform()), top, np.ones(24), runs=128, steps=40)
        print(result["evaluations"].values[0])
    """
    assert output_of(start_python(code)) == "40\n"
