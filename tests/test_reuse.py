"""A later call reuses a traced program exactly when the user's functions still compute the same."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import HALVING, square
from jax import lax

import jaxsim as js
from jaxsim.parts.names import named_leaves
from jaxsim.run.program import trace_program
from jaxsim.run.setup import Setup
from jaxsim.run.watcher import identity
from jaxsim.tracing import kept
from jaxsim.tracing.reuse import trace_or_reuse
from jaxsim.tracing.traced import Traced

SCALE = 2.0
FLOAT64 = np.dtype(np.float64)


@pytest.fixture(autouse=True)
def nothing_kept():
    kept.clear()


@pytest.fixture
def rescale(monkeypatch):
    return functools.partial(monkeypatch.setitem, globals(), "SCALE")


def _trace_call(settings):
    return Traced.of(settings["fn"], np.float64(0))


def _trace_slope(settings):
    return Traced.of(jax.grad(settings["fn"]), np.float64(0))


def traced(fn, *, differentiates=False):
    """The mechanism alone, on a program that just calls one function."""
    trace = _trace_slope if differentiates else _trace_call
    with jax.enable_x64(True):
        return trace_or_reuse(trace, {"fn": fn}, variant=trace, dtype=FLOAT64, differentiates=differentiates)


def at_one(function):
    with jax.enable_x64(True):
        return float(function(np.float64(1)))


def program_of(method=HALVING, objective=square, record=None):
    setup = Setup(method, objective, np.ones(2), record or {})
    numbers = {path: np.asarray(leaf) for path, leaf in named_leaves(setup).items()}
    with jax.enable_x64(True):
        return trace_program(setup, numbers, FLOAT64, on_budget=False)


def scaled(x):
    return SCALE * x


class Scaling:
    def __call__(self, x):
        return SCALE * x


@functools.wraps(identity)
def named_like_ours(x):
    return SCALE * x


@pytest.mark.parametrize("fn", [scaled, Scaling(), functools.partial(scaled), named_like_ours, js.Objective(scaled)])
def test_a_changed_global_gives_a_new_program_and_the_old_value_the_old_one(fn, rescale):
    first = traced(fn)
    assert traced(fn) is first
    rescale(3.0)
    assert at_one(traced(fn)) == 3
    rescale(2.0)
    assert traced(fn) is first


def test_an_array_that_a_kept_program_holds_may_be_written_to():
    def reading(data):
        return lambda x: jnp.sum(x * data)

    old = np.ones(3)
    first = traced(reading(old))
    assert traced(reading(old.copy())) is first
    old *= 2
    assert at_one(traced(reading(np.ones(3)))) == 3
    assert at_one(traced(reading(old))) == 6


def test_or_deleted():
    def reading(data):
        return lambda x: jnp.sum(x * data)

    old = jnp.ones(3)
    traced(reading(old))
    old.delete()
    assert at_one(traced(reading(jnp.ones(3)))) == 3


def test_a_thread_never_gets_views_of_another_threads_arrays():
    mine, theirs = np.ones(3), np.ones(3)

    def trace_with(data):
        return traced(lambda x: jnp.sum(x * data))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(trace_with, theirs).result()
    function = trace_with(mine)
    theirs *= 2
    assert at_one(function) == 3


def test_a_slice_counts_as_the_array_that_it_keeps_alive(monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 1_000)
    rows = np.ones(1_000)[:3]

    def fn(x):
        return jnp.sum(x * rows)

    assert traced(fn) is not traced(fn)


def test_outliers_that_are_added_later_are_refused():
    share, rng = 0.0, random.Random(0)

    def fn(x):
        is_outlier = share > 0 and rng.random() < share
        return x + 1e3 if is_outlier else x

    traced(fn)
    share = 0.2
    with pytest.raises(ValueError, match="freeze one draw"):
        traced(fn)


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_derivative_rule_is_read_anew(kind, rescale):
    if kind == "jvp":
        inner = jax.custom_jvp(lambda x: x)
        inner.defjvp(lambda primals, tangents: (primals[0], SCALE * tangents[0]))
    else:
        inner = jax.custom_vjp(lambda x: x)
        inner.defvjp(lambda x: (x, None), lambda _, cotangent: (SCALE * cotangent,))

    def fn(x):
        return inner(x)

    for scale in (2.0, 3.0):
        rescale(scale)
        assert at_one(traced(fn, differentiates=True)) == scale


def test_stopping_a_gradient_changes_the_program():
    slopes = [at_one(traced(fn, differentiates=True)) for fn in (lambda x: x, lambda x: lax.stop_gradient(x))]
    assert slopes == [1, 0]


def test_a_callback_is_never_reused():
    def calling(host):
        return lambda x: jax.pure_callback(host, jax.ShapeDtypeStruct((), FLOAT64), x)

    assert [at_one(traced(calling(host))) for host in (np.negative, np.positive)] == [-1, 1]


def test_an_attribute_of_a_function_is_read_anew(x64):
    def fn(x):
        return x

    def trace(settings):
        return Traced.of(lambda x: settings["fn"].scale * x, np.float64(0))

    for scale in (2.0, 3.0):
        fn.scale = scale
        function = trace_or_reuse(trace, {"fn": fn}, variant=trace, dtype=FLOAT64, differentiates=False)
        assert at_one(function) == scale


def test_a_flag_of_jax_is_part_of_the_form():
    first = traced(scaled)
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        assert traced(scaled) is not first


def test_a_runs_program_serves_other_numbers_and_an_equal_function():
    first = program_of()
    assert program_of(js.SPSA2(0.5, 0.2, js.Rademacher()), lambda theta: jnp.sum(theta**2)) is first
    assert program_of(js.SPSA2(0.25, 0.1, js.Uniform())) is not first


@pytest.mark.slow
def test_but_not_a_class_of_ours_that_the_user_has_changed(monkeypatch, rescale):
    record = {"mean": js.Mean()}
    first = program_of(record=record)
    monkeypatch.setattr(js.Mean, "outlives_divergence", True)
    assert program_of(record=record) is not first
    monkeypatch.setattr(js.Quadratic, "__call__", lambda self, theta: SCALE * square(theta))
    for scale in (0.5, 1.5):
        rescale(scale)
        assert one_step(HALVING, js.Quadratic([1.0])) == pytest.approx(1 - scale / 2)


def one_step(method, objective=square, theta0=1.0, **options):
    return js.simulate(method, objective, theta0, runs=1, steps=1, **options)["theta"].item()


def _scaled_body(total, x):
    return total + SCALE * x**2, None


@jax.jit
def _jitted(x):
    return SCALE * x**2


class _OwnStep(js.Method):
    def advance(self, state, oracle, key, n):
        return state.replace(x=state.x * (1 - SCALE / 2)), js.Info()


# In each, one step takes θ from 1 to 1 − SCALE/2.
READERS_OF_SCALE = {
    "a jitted objective": lambda: one_step(HALVING, _jitted),
    "a scan's body": lambda: one_step(HALVING, lambda x: lax.scan(_scaled_body, 0.0, jnp.stack([x]))[0]),
    "a differentiated objective": lambda: one_step(js.GradientDescent(0.25), _jitted),
    "a noisy objective": lambda: one_step(HALVING, js.Stochastic(lambda x, key: _jitted(x))),
    "a schedule": lambda: one_step(js.SPSA2(lambda n: SCALE / 4, 0.1, js.Rademacher())),
    "Optax's settings": lambda: one_step(js.SPSA2(optax.sgd(SCALE / 4), 0.1, js.Rademacher())),
    "an Optax schedule": lambda: one_step(js.SPSA2(optax.sgd(lambda n: SCALE / 4), 0.1, js.Rademacher())),
    "a drawn start": lambda: one_step(HALVING, theta0=lambda key: 2 - SCALE),
    "a method of the user's": lambda: one_step(_OwnStep()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS_OF_SCALE)
def test_each_call_of_simulate_sees_todays_global(name, rescale):
    for scale in (0.5, 0.5, 1.5, 0.5):
        rescale(scale)
        assert READERS_OF_SCALE[name]() == pytest.approx(1 - scale / 2)


@pytest.mark.slow
def test_a_warm_call_runs_the_objectives_python_once():
    calls = []

    def objective(theta):
        calls.append(theta)
        return square(theta)

    one_step(HALVING, objective)
    calls.clear()
    assert one_step(js.SPSA2(0.125, 0.1, js.Rademacher()), objective) == pytest.approx(0.75)
    assert len(calls) == 1
