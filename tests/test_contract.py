"""What every method must do."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsim as js
from jaxsim.parts import streams

METHODS = {
    "SPSA1": js.SPSA1(0.02, js.ObjectiveGain(0.2, 0.0), js.ZigZag(js.Rademacher()), baseline=0.5),
    "SPSA2": js.SPSA2(optax.adam(0.05), 0.1, js.Sphere()),
    "AdaptiveSPSA": js.AdaptiveSPSA(),
    "RayOracle": js.RayOracle(),
    "AlphaRay": js.AlphaRay(),
    "ProjectedRay": js.ProjectedRay(3),
    "PosteriorRay": js.PosteriorRay(2, sequential=True, delta=0.01),
    "OperationalRay": js.OperationalRay(delta=0.01),
    "SteeredRay": js.SteeredRay(interval=4, delta=0.01),
    "ProbeFreeRay": js.ProbeFreeRay(delta=0.001, directions=js.Persistent(0.7)),
    "RandomPursuit": js.RandomPursuit(delta=0.01),
    "FiniteDifferences": js.FiniteDifferences(optax.adam(0.05), js.ObjectiveGain(0.1, 0.0)),
    "SecondOrderSPSA": js.SecondOrderSPSA(0.1, 0.1, regularization=0.5, blocking=True),
    "Evosax": js.Evosax("Sep_CMA_ES", std_init=0.5),
    "GradientDescent": js.GradientDescent(optax.sgd(0.1)),
}
START, STEPS = {"a": np.array([1.0, -1.0]), "b": np.array(0.5)}, 150


def loss(theta):
    return (theta["a"] ** 2 * np.array([1, 2], np.float32)).sum() + theta["b"] ** 2


def test_every_public_method_is_listed():
    public = {
        name for name in js.__all__ if isinstance(kind := getattr(js, name), type) and issubclass(kind, js.Method)
    }
    assert public - set(METHODS) == {"Method", "MeasuringMethod", "CausalRay"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "SPSA1" else pytest.mark.slow) for name in METHODS]
)
def test_simulate_a_users_scan_and_ask_tell_take_the_same_steps(name):
    method, early = METHODS[name], 25
    record = {
        "path": js.Trace(at=early),
        "spent": js.Trace(lambda step: step.counts["evaluations"], early, whole_step=True),
    }
    result = js.simulate(method, loss, START, runs=64, steps=STEPS, seed=5, record=record)
    assert np.median((result["theta"] ** 2).sum("coord")) < 0.05
    assert (result["moves"] == STEPS).all()

    def run(method, word):
        def step(state, n):
            state, info = method.step(state, loss, streams.step_key(word, n), n)
            return state, info.finite

        state, finite = jax.lax.scan(
            step, method.init(START, loss, streams.step_key(word, 0))[0], jnp.arange(1, early + 1)
        )
        return state.x, finite

    with jax.enable_x64(True):
        x, finite = js.jit(jax.vmap(run, (None, 0)))(method, streams.run_words(5, np.arange(2)))
    assert np.all(finite)
    np.testing.assert_allclose(x, result["path"][:2, 0], atol=1e-8)

    if isinstance(method, js.MeasuringMethod):
        optimizer, seen = js.Optimizer(START, method=method, seed=5), {}
        while optimizer.steps <= early:
            seen.setdefault(optimizer.steps, (optimizer.state.x, optimizer.evaluations))
            point = optimizer.ask()
            seen.setdefault(optimizer.steps, (optimizer.state.x, optimizer.evaluations))
            optimizer.tell(loss(point))
        steps = max(step for step in seen if step <= early)
        record = {"path": js.Trace(at=steps), "spent": js.Trace(record["spent"].fn, steps, whole_step=True)}
        result = js.simulate(method, loss, START, runs=64, steps=STEPS, seed=5, record=record)
        np.testing.assert_allclose(seen[steps][0], result["path"][0, 0], atol=1e-8)
        assert seen[steps][1] == result["spent"][0, 0]


@pytest.mark.parametrize("name", METHODS)
def test_steps_keep_float32_with_jaxs_own_keys(name):
    method, key = METHODS[name], jax.random.key(0)
    state = jax.eval_shape(lambda: method.init(START, loss, key)[0])
    after = jax.eval_shape(lambda state: method.step(state, loss, key, 1)[0], state)
    assert jax.tree.map(lambda a: (a.shape, a.dtype), after) == jax.tree.map(lambda a: (a.shape, a.dtype), state)
    assert state.x.dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AdaptiveSPSA", "OperationalRay", "SteeredRay", "ProbeFreeRay", "RandomPursuit"])
def test_untuned_methods_work_in_float32_and_rest_at_the_optimum(name):
    method = getattr(js, name)()
    result = js.simulate(method, lambda x: x @ x, js.PerRun([[1, 1], [0, 0]]), runs=2, steps=20_000, dtype="float32")
    assert abs(result["theta"]).max() < 0.02


@pytest.mark.parametrize("slip", ["propose", "update"])
def test_a_method_that_returns_the_wrong_thing_is_told_what_to_return(slip):
    class Mine(js.MeasuringMethod):
        def propose(self, state, key, n):
            return [state.x] if slip == "propose" else js.Proposal([state.x])

        def update(self, state, memo, values, n):
            return state

    with pytest.raises(TypeError, match=f"{slip} must return"):
        js.simulate(Mine(), loss, START, runs=1, steps=1)
