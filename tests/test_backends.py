"""Every fast back end against the reference, and the fall-back to it. A named back end never falls back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from common import HALVING, ZIGZAG, busy_job, output_of, square, start_python, wavy
from random_programs import RULES, D, draw
from test_contract import METHODS, START, loss

import jaxsim as js
from jaxsim.backends import rewritten
from jaxsim.compiler import assumptions, fastmath
from jaxsim.engine import choice
from jaxsim.parts import streams

FAST = ["cpu", "gpu", "kernel"] if jax.default_backend() == "cpu" else ["gpu", "kernel"]
UNCOVERED = ("AdaptiveSPSA", "SecondOrderSPSA", "SteeredRay", "Evosax")
"""The methods that the kernel need not take."""


def assert_agree(fast, reference, rtol=1e-8, atol=1e-9):
    assert reference.attrs["backend"] == "reference" != fast.attrs["backend"]
    xr.testing.assert_allclose(fast, reference, rtol=rtol, atol=atol)


def random_job(seed, runs):
    rng = np.random.default_rng(seed)
    surface, *watched = (draw(rng, kind, 3) for kind in "ssvsvB")

    def objective(x, key, a):
        return square(x) + jnp.tanh(surface({"x": x, "a": a, "n": jnp.asarray(2), "key": key}))

    def watching(program):
        def value(step):
            key = jax.random.fold_in(streams.step_key(np.uint64(seed), step.n), jnp.argmax(step.theta))
            return program({"x": step.theta, "a": step.objective.fn.a, "n": step.n, "key": key})

        return value

    record = {f"mean{i}": js.Mean(watching(program), whole_step=True) for i, program in enumerate(watched[1:])}
    record["trace"] = js.Trace(watching(watched[0]), at=[0, 1, 4], whole_step=True)
    method = js.GradientDescent(0.05) if seed % 2 else js.SPSA2(0.02, 0.3, js.Gaussian())
    options = {"runs": runs, "steps": 4, "record": record, "seed": seed}
    options["sweep"] = {"objective.a": [0.6, 1.7]} if seed % 4 < 2 else None
    stochastic, starts = js.Stochastic(js.Objective(objective, a=1.3)), js.PerRun(rng.normal(size=(runs, D)))
    return lambda backend: js.simulate(method, stochastic, starts, backend=backend, **options)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 18))])
def test_random_programs_agree_with_the_reference(seed, any_card, tiny_teams):
    job = random_job(seed, runs=(1, 7, 100)[seed % 3])
    reference = job("reference")
    assert np.isfinite(reference["theta"]).all()
    for backend in FAST:
        assert_agree(job(backend), reference)
    if len(reference["run"]) < 100:
        tiny_teams()
        assert_agree(job("kernel"), reference)


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 40])
def test_loops_with_short_vectors_and_keys_agree_with_the_reference(runs, any_card):
    """The random programs hold these two loops too, but any one seed may leave them out."""
    oscillator, walk = (dict(RULES["v"])[kinds] for kinds in ("vs", "ks"))

    def objective(x, key):
        by_iterate = jax.random.fold_in(key, jnp.argmax(x))  # Keys that come from this cannot be derived ahead.
        return oscillator(x, x[0]) @ walk(key, x[1]) + walk(by_iterate, x[2]).sum()

    def job(backend):
        method = js.SPSA2(0.02, 0.3, js.Gaussian())
        return js.simulate(method, js.Stochastic(objective), [0.1, 0.2, 0.15], runs=runs, steps=5, backend=backend)

    reference = job("reference")
    for backend in FAST:
        assert_agree(job(backend), reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_agrees_with_the_reference(name, any_card, tiny_teams):
    def job(backend):
        record = {"mean": js.Mean(loss), "path": js.Trace(at=[0, 3, 12])}
        return js.simulate(METHODS[name], loss, START, runs=9, steps=12, record=record, backend=backend)

    reference = job("reference")
    for backend in FAST:
        if backend == "cpu" or (backend == "kernel" and name not in UNCOVERED):  # test_devices.py has the XLA loop.
            assert_agree(job(backend), reference, rtol=1e-6, atol=1e-7)
    if name not in UNCOVERED:
        tiny_teams()
        assert_agree(job("kernel"), reference, rtol=1e-6, atol=1e-7)


@pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")
def test_back_ends_agree_on_divergences_and_records():
    def job(backend):
        record = {"hit": js.FirstHit(square, below=0.9, at=[1, 40]), "path": js.Trace(at=range(0, 41, 5))}
        method, sweep = js.SPSA1(0.1, 0.1, js.Uniform()), {"method.step_size": [0.001, 0.12, 5.0]}
        return js.simulate(method, square, 1.0, runs=40, steps=40, sweep=sweep, record=record, backend=backend)

    reference = job("reference")
    assert reference["diverged"].mean("run").values.tolist() == [0, pytest.approx(0.5, abs=0.49), 1]
    assert_agree(job("cpu"), reference, rtol=1e-6)
    assert_agree(busy_job(backend="cpu"), busy_job(backend="reference"))


def test_the_reference_uses_none_of_the_compiler(monkeypatch):
    monkeypatch.setattr(rewritten, "rewritten", None)
    monkeypatch.setattr(fastmath, "sin", None)
    result = js.simulate(HALVING, lambda x: x**2 + 0 * jnp.sin(x), 8.0, runs=3, steps=2, backend="reference")
    np.testing.assert_allclose(result["theta"], 2)


def test_a_fast_path_that_fails_gives_way_and_says_so_once(monkeypatch):
    def broken(*args, **options):
        raise AssertionError("a fault in the compiler")

    def job(**options):
        return js.simulate(HALVING, lambda x: 1.0625 * x**2, 8.0, runs=3, steps=1, **options)

    monkeypatch.setattr(rewritten, "rewritten", broken)
    monkeypatch.setattr(choice, "_told", set())
    with pytest.warns(js.SpeedWarning, match="a fault in the compiler.*slower") as caught:
        result = job()
    assert caught[0].filename == __file__
    xr.testing.assert_identical(job(), result)  # A second warning would be an error.
    assert result.attrs["backend"] == "reference" and result["theta"].values == pytest.approx(3.75)
    with pytest.raises(AssertionError, match="a fault in the compiler"):
        job(backend="cpu")


@pytest.mark.parametrize(
    ("module", "name", "wrong", "message"),
    [(fastmath, "sin", lambda x: 0 * x, "inline sin"), (assumptions, "is_finite", lambda x: x[0] > 0, "divergence")],
)
def test_a_broken_assumption_costs_speed_and_not_truth(module, name, wrong, message, monkeypatch, request):
    expected = js.simulate(ZIGZAG, wavy, 1.0, runs=5, steps=9, backend="reference")
    monkeypatch.setattr(module, name, wrong)
    assumptions._broken_assumption.cache_clear()
    request.addfinalizer(assumptions._broken_assumption.cache_clear)
    with pytest.warns(js.SpeedWarning, match=message):
        xr.testing.assert_identical(js.simulate(ZIGZAG, wavy, 1.0, runs=5, steps=9), expected)


@pytest.mark.slow
def test_fast_math_flags_change_nothing():
    code = """
        import warnings, jax.numpy as jnp, numpy as np, jaxsim as js
        warnings.simplefilter("ignore")
        x = np.linspace(-20, 20, 100)
        method, record = js.SPSA1(1e-300, 1.0, js.Rademacher()), {"sin": js.Mean(jnp.sin)}
        result = js.simulate(method, jnp.square, js.PerRun(x), runs=100, steps=2, record=record)
        print(abs(result["sin"].values - np.sin(x)).max() < 1e-14)
        result = js.simulate(js.SPSA1(1.0, 0.1, js.Rademacher()), lambda x: x @ x, [9, 9, 9], runs=100, steps=50)
        print(result["diverged"].values.all())
    """
    assert output_of(start_python(code, XLA_FLAGS="--xla_cpu_enable_fast_math=true")).split() == ["True", "True"]
