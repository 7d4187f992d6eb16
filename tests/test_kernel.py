"""The generated kernel. Without a card its own source runs on the CPU, some of it under the compiler's sanitizers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from common import HALVING, ZIGZAG, busy_job, in_the_loop, square, wavy
from emulation import MEMORY_CHECKS, RACE_CHECKS
from jax import lax
from test_backends import assert_agree
from test_compiler import FUNCTIONS

import jaxsim as js
from jaxsim.compiler import cache
from jaxsim.kernels import reductions, scalars, source, writer
from jaxsim.kernels.scalars import UncoveredError
from jaxsim.parts import streams

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -3.0, 7.0, 31.0, 64.0, 200.0, -(2.0**31), 2.0**31, -1e19, 1e19]


def integer_operations(a, b):
    pairs = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.bitwise_and, lax.bitwise_or]
    pairs += [lax.bitwise_xor, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.le]
    singles = [lax.neg, jnp.abs, lax.sign, lax.bitwise_not, jnp.square, lambda x: x**5]
    return [*(operation(a, b) for operation in pairs), *(operation(a) for operation in singles)]


def float_operations(a, b):
    names = "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erf_inv erfc exp exp2 expm1 floor is_finite log"
    names += " log1p logistic round rsqrt sign sin sinh sqrt tan tanh"
    pairs = [lax.rem, lax.atan2, lax.max, lax.min, lax.pow, lax.ne, lax.ge, lambda a, b: lax.clamp(a, b, a + 1)]
    others = [
        jnp.round(a),
        jnp.log2(a),
        jax.grad(jnp.tanh)(a),
        a**-3,
        lax.lgamma(abs(a) + 1),
        (lax.nextafter(a + 0.25, b) - (a + 0.25)) * 1e16,
    ]
    return [*(getattr(lax, name)(a) for name in names.split()), *(operation(a, b) for operation in pairs), *others]


def at_the_edges(x):
    a, b = jnp.where(x == 7, jnp.nan, jnp.where(x == 31, jnp.inf, x))
    values = float_operations(a, b)
    for kind in (np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64):
        values += [value % 251 for value in integer_operations(a.astype(kind), b.astype(kind))]
    return jnp.array(values, float)


def wild_indices(x):
    """Its indices go far outside the arrays."""
    i, table = (4 * x[:3]).astype(int) ** 3, jnp.outer(x[:4], x[1:])
    pieces = [
        table.at[i].get(mode="fill", fill_value=9),
        table.at[i, i].get(mode="clip"),
        jnp.take_along_axis(table[:3], i[:, None], 1, mode="clip"),
        table.at[i].add(x[1:]),
        table.at[:, i].max(x[:3], mode="clip"),
        jax.vmap(lambda row, place: row.at[place].mul(3.0))(table[:3], i),
        lax.dynamic_slice(table, i[:2], (2, 3)),
        lax.dynamic_update_slice(table, x.reshape(2, 3), i[:2]),
        lax.pad(table, 0.5, [(1, -1, 2), (-1, 2, 0)]),
        jnp.argsort(jnp.where(table > 0.3, jnp.nan, jnp.round(table)), axis=0),
        lax.cummax(table, 1, reverse=True),
        table[:0].sum(0),
    ]
    return jnp.concatenate([jnp.ravel(piece).astype(float) for piece in pieces])


def draws_in_loops(x):
    key = jax.random.fold_in(streams.step_key(np.uint64(3), 5), jnp.argmax(x))

    def rollout(key):
        def tick(state, key):
            return jnp.sin(state) + jax.random.normal(key, (2,)), state[0]

        return lax.scan(tick, x[:2], jax.random.split(key, 5), reverse=True)[1]

    def wait(key):
        def trip(held):
            key, other = jax.random.split(held[1])
            return held[0] + jax.random.exponential(other), key

        return lax.while_loop(lambda held: held[0] < 2, trip, (x[0], key))[0]

    keys = jax.random.split(key, 3)
    return jnp.concatenate([jax.vmap(rollout)(keys).ravel(), jax.vmap(wait)(keys), wait(key)[None]])


COVERED = {name: fn for name, fn in FUNCTIONS.items() if name != "linalg"}
COVERED |= {"wild indices": wild_indices, "draws in loops": draws_in_loops}


@pytest.mark.slow
def test_single_operations_are_xlas_at_every_edge(emulated_card, x64):
    emulated_card.flags = MEMORY_CHECKS
    points = np.array([(a, b) for a in EDGES for b in EDGES])
    expected = js.jit(jax.vmap(at_the_edges))(points)
    np.testing.assert_allclose(in_the_loop(at_the_edges, points, backend="kernel"), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", COVERED)
def test_a_team_computes_what_plain_jax_does_without_a_race(name, emulated_card, tiny_teams, x64):
    points = np.random.default_rng(1).normal(size=(5, 6))
    expected = js.jit(jax.vmap(COVERED[name]))(points)
    emulated_card.flags = RACE_CHECKS
    tiny_teams()
    np.testing.assert_allclose(in_the_loop(COVERED[name], points, backend="kernel"), expected, rtol=1e-10, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("fn", [wild_indices, draws_in_loops])
def test_one_thread_stays_within_its_arrays(fn, emulated_card, x64):
    emulated_card.flags = MEMORY_CHECKS
    points = np.random.default_rng(2).normal(size=(40, 6))
    expected = js.jit(jax.vmap(fn))(points)
    np.testing.assert_allclose(in_the_loop(fn, points, backend="kernel"), expected, rtol=1e-10, atol=1e-11)
    assert emulated_card.sources[0].team.threads == 1


@pytest.mark.slow
def test_the_race_check_sees_a_missing_barrier(emulated_card, tiny_teams, monkeypatch):
    emulated_card.flags = RACE_CHECKS
    tiny_teams()
    monkeypatch.setattr(writer.Writer, "barrier", lambda self: None)
    with pytest.raises(AssertionError, match="data race"):
        in_the_loop(lambda x: 1.25 * x[::-1], np.ones((2, 6)), backend="kernel")


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) / x.size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "d", "threads"),
    [(js.AlphaRay(0.1), 100, 32), (js.RayOracle(), 700, 128), (js.SPSA2(1e-4, 0.01, js.Gaussian()), 4_096, 512)],
)
def test_real_teams_agree_with_the_reference(method, d, threads, emulated_card):
    def job(backend):
        record = {"path": js.Trace(at=[2]), "loss": js.Mean(rosenbrock)}
        return js.simulate(method, rosenbrock, np.zeros(d), runs=2, steps=3, record=record, backend=backend)

    emulated_card.flags = MEMORY_CHECKS
    assert_agree(job("kernel"), job("reference"))
    assert emulated_card.sources[0].team.threads == threads
    assert (emulated_card.sources[0].scratch_bytes > 0) == (d == 4_096)


@pytest.mark.slow
def test_sweeps_noise_and_every_record_agree_and_checkpoints_move_both_ways(any_card, tmp_path):
    on_cpu = {"backend": "cpu", "devices": jax.devices("cpu")[:1], "runs": 40, "checkpoint": tmp_path}
    busy_job(20, **on_cpu)
    middle = busy_job(40, runs=40, checkpoint=tmp_path)
    assert middle.attrs["backend"] == "kernel"
    assert_agree(middle, busy_job(40, runs=40, backend="reference"))
    assert_agree(busy_job(60, **on_cpu), busy_job(60, runs=40, backend="reference"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_divergences_budgets_and_huge_angles_agree(dtype, any_card):
    def job(backend):
        record = {"hit": js.FirstHit(square, below=0.9, at=[1, 40]), "sine": js.Mean(lambda x: jnp.sin(1e7 + 0 * x))}
        method, sweep = js.SPSA1(0.1, 0.1, js.Uniform()), {"method.step_size": [0.001, 5.0]}
        options = {"runs": 40, "budget": 40, "sweep": sweep, "record": record, "dtype": dtype}
        return js.simulate(method, square, 1.0, backend=backend, **options)

    reference = job("reference")
    assert reference["diverged"].mean("run").values.tolist() == [0, 1]
    assert_agree(job("kernel"), reference, rtol=1e-8 if dtype == "float64" else 1e-4)


def test_calls_grow_until_a_launch_takes_many_steps(emulated_card):
    js.simulate(HALVING, square, 1.0, runs=2, steps=1)
    emulated_card.launches = 0
    result = js.simulate(HALVING, square, 1.0, runs=2, steps=500, record={"path": js.Trace(at=range(501))})
    np.testing.assert_allclose(result["path"].isel(run=0, step=slice(20)).squeeze(), 0.5 ** np.arange(20), atol=1e-14)
    assert emulated_card.launches < 100  # It is 4 unless the machine is very busy.


def test_what_a_kernel_does_not_cover_takes_the_xla_loop_without_a_word(emulated_card):
    def job(**options):
        return js.simulate(HALVING, lambda x: abs(jnp.fft.fft(x)).sum(), [1.0, 2.0], runs=3, steps=2, **options)

    assert job().attrs["backend"] == "gpu"
    with pytest.raises(UncoveredError, match="complex"):
        job(backend="kernel")


def wrong_sign(monkeypatch):
    monkeypatch.setitem(scalars._FOR_FLOATS, "sub", "({0} + {1})")


def wrong_record(monkeypatch):
    monkeypatch.setitem(scalars._FOR_FLOATS, "tanh", "sinh({0})")


def wrong_generator(monkeypatch):
    monkeypatch.setitem(scalars._FOR_ANY, "xor", "{T}({0} | {1})")


def wrong_sum(monkeypatch):
    monkeypatch.setitem(reductions._COMBINED_BY, "reduce_sum", "max")


def too_few_blocks(monkeypatch):
    monkeypatch.setattr(source.Source, "grid", lambda self, lanes: (1, 32))


def does_not_compile(monkeypatch):
    monkeypatch.setitem(scalars._FOR_FLOATS, "sub", "({0} minus {1})")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (wrong_record, "differed from the reference in totals.late.sum at step 30"),
        pytest.param(wrong_sign, "differed from the reference", marks=pytest.mark.slow),
        pytest.param(wrong_generator, "differed from the reference", marks=pytest.mark.slow),
        pytest.param(wrong_sum, "differed from the reference", marks=pytest.mark.slow),
        pytest.param(too_few_blocks, "differed from the reference", marks=pytest.mark.slow),
        pytest.param(does_not_compile, "cannot run", marks=pytest.mark.slow),
    ],
)
def test_a_broken_generator_costs_speed_and_not_truth(damage, message, emulated_card, monkeypatch):
    def job(**options):
        method, record = js.SPSA1(1e-9, ZIGZAG.gain, ZIGZAG.exploration), {"late": js.Mean(jnp.tanh, after=20)}
        return js.simulate(method, wavy, [1.0, 2.0], runs=200, steps=30, record=record, **options)

    others = {name: entry for name, entry in cache._programs.items() if name[0] != "kernel"}
    monkeypatch.setattr(cache, "_programs", type(cache._programs)(others))
    damage(monkeypatch)
    with pytest.warns(js.SpeedWarning, match=f"kernel back end .*{message}.* slower gpu back end"):
        result = job()
    assert result.attrs["backend"] == "gpu"
    xr.testing.assert_allclose(result, job(backend="reference"), rtol=1e-12)
