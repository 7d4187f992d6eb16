"""The controller that sees only the loss changes over its own moves."""

import jax.numpy as jnp
import numpy as np
import pytest
from common import assert_mean, diagnostic, square

import jaxsim as js

PERSISTENT = js.Persistent(0.7)


def test_its_lengths_follow_its_equation_and_skip_draws_of_zeros():
    h, delta, steps = np.array([1.0, 3.0]), 0.01, 30
    method = js.ProbeFreeRay(curvature=2.0, delta=delta, directions=js.ZigZag(js.Rademacher()))
    record = {name: diagnostic(name, range(1, steps + 1)) for name in ("direction", "length")}
    result = js.simulate(method, js.Quadratic(h), [3.0, 4.0], runs=1, steps=steps, record=record).squeeze("run")
    x, slope, last = np.array([3.0, 4.0]), 0.0, np.zeros(2)
    for u, length in zip(result["direction"].values, result["length"].values, strict=True):
        assert length == pytest.approx(max(-(u @ last) * slope / 2, delta))
        if u.any():
            change = h @ ((x + length * u) ** 2 - x**2) / 2
            x, slope, last = x + length * u, change / length + length, u
    assert (result["direction"] == 0).all("coord").any() and result["length"].max() > 1
    assert result["evaluations"] == steps


def test_it_measures_only_where_it_stands():
    optimizer = js.Optimizer([3.0, 4.0], method=js.ProbeFreeRay(directions=PERSISTENT))
    for _ in range(20):
        point = optimizer.ask()
        np.testing.assert_array_equal(point, optimizer.x)
        optimizer.tell(point @ point)
    assert not np.allclose(optimizer.x, [3, 4])


@pytest.mark.parametrize("c", [-0.8, 0.0, 0.3, 0.7, 0.98])
def test_the_predicted_share_is_that_of_the_simulated_chain(c):
    rng, slope = np.random.default_rng(0), np.zeros(20_000)
    for _ in range(150):
        slope = np.maximum(c * slope, 0) + np.sqrt(1 - c**2) * rng.normal(size=slope.size)
    assert_mean(2 * np.minimum(c * slope, 0) ** 2, js.theory.probe_free_share(c))


@pytest.mark.parametrize("c", [1.0, np.nan, [0.1, 0.2], None])
def test_the_prediction_refuses_what_it_cannot_solve(c):
    with pytest.raises(ValueError, match="correlation must be"):
        js.theory.probe_free_share(c)


@pytest.mark.slow
def test_it_learns_the_curvature_at_any_scale():
    loss = js.Objective(lambda x, size, at: size * (5 + square(x / at - 1)), size=1.0, at=1.0)
    sweep = {"objective.size": [1e-6, 1, 1e6], "objective.at": [0.01, 1, 100]}
    kappa = js.Trace(lambda step: step.state.memory.own.fit.cautious_estimate(), at=1_000, whole_step=True)
    options = {"runs": 16, "steps": 6_000, "sweep": sweep, "record": {"kappa": kappa}}
    result = js.simulate(js.ProbeFreeRay(directions=PERSISTENT), loss, np.zeros(16), **options)
    size, at = result["objective.size"], result["objective.at"]
    assert abs(result["theta"] / at - 1).max() < 1e-3
    # One standard error of caution is about a third of κ.
    over_true = result["kappa"].median("run") / (2 * size / at**2)
    assert over_true.min() > 0.9 and over_true.max() < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "start", "options", "goal"),
    [
        (lambda x: jnp.sum(jnp.cosh(x) - 1), np.full(4, 10.0), {}, 1e-3),
        (lambda x: jnp.sum(1 - jnp.exp(-(x**2))), np.ones(2), {}, 1e-3),
        (lambda x: jnp.sum(abs(x)), np.full(4, 3.0), {}, 0.1),
        (square, np.array([1e6]), {}, 1e-3),
        (js.Noisy(square, 0.01), np.full(4, 3.0), {"delta": 0.05}, 1.5),
    ],
    ids=["steep walls", "concave start", "kinks", "one dimension", "noise"],
)
def test_it_converges_off_quadratics(objective, start, options, goal):
    result = js.simulate(js.ProbeFreeRay(directions=PERSISTENT, **options), objective, start, runs=32, steps=3_000)
    assert np.median(abs(result["theta"]).max("coord")) < goal and not result["diverged"].any()


@pytest.mark.slow
def test_on_a_flat_loss_it_stays_near_its_start():
    result = js.simulate(js.ProbeFreeRay(directions=PERSISTENT), lambda x: 0 * x[0], np.zeros(2), runs=4, steps=5_000)
    np.testing.assert_allclose(np.linalg.norm(result["theta"], axis=-1), 0.1, atol=1e-4)


@pytest.mark.parametrize("options", [{"dimensions": [1, 8]}, {"correlations": [0.0]}, {"correlations": [np.nan]}])
def test_the_study_refuses_cases_that_it_cannot_judge(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        js.studies.run("persistence", **options)
