"""Objectives with time and memory, sinusoidal probing, and schedules within gains."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from common import HALVING, assert_mean, diagnostic, square
from hypothesis import given
from hypothesis import strategies as st
from test_contract import METHODS

import jaxsim as js

HELD = js.SPSA2(optax.set_to_zero(), 0.1, js.Rademacher())
MEASURING = [name for name, method in METHODS.items() if isinstance(method, js.MeasuringMethod)]


def whole(fn, at):
    return js.Trace(fn, at=at, whole_step=True)


def drifting(theta, n, speed=0.01):
    return square(theta - speed * n) / 2


def flat(theta):
    return 0 * square(theta)


def test_correlated_noise_is_stationary_by_measurement_and_sweeps_through_zero():
    correlations, record = [-0.5, 0.0, 0.9], {"y": diagnostic("values", [1, 2])}
    sweep = {"objective.correlation": correlations}
    result = js.simulate(HELD, js.Noisy(flat, 2.0), 0.0, runs=4_000, steps=2, sweep=sweep, record=record)
    noise, lags = result["y"].values.reshape(3, -1, 4), abs(np.arange(4)[:, None] - np.arange(4))
    for correlation, e in zip(correlations, noise, strict=True):
        assert_mean(e[:, :, None] * e[:, None], 4 * correlation**lags)
    # Every correlation filters the draws of white noise.
    np.testing.assert_allclose((noise[2, :, 1:] - 0.9 * noise[2, :, :-1]) / 0.19**0.5, noise[1, :, 1:], atol=1e-12)


def test_a_default_leaves_no_trace_in_a_parts_numbers_or_description():
    assert repr(js.Noisy(square, 0.1, correlation=0)) == "Noisy(objective=square, sigma=0.1)"
    assert repr(js.Stochastic(square, mean=None)) == "Stochastic(fn=square, common=False)"
    assert jax.tree.leaves(js.Noisy(square, 0.1, 0.5).with_setting("correlation", 0.0)) == [0.1]


def test_the_iterate_lags_a_drifting_optimum_and_records_see_their_own_step():
    record = {"loss": whole(lambda step: step.objective(step.theta), at=[0, 400])}
    objective = js.Noisy(js.TimeVarying(js.Objective(drifting, speed=0.01)), 0.0)
    sweep = {"method": [HALVING, js.GradientDescent(0.25)], "objective.speed": [0.01, 0.02]}
    result = js.simulate(None, objective, 0.0, runs=1, budget=400, sweep=sweep, record=record)
    speed = result["objective.speed"]
    lag = speed * result["moves"] - result["theta"].squeeze("coord", drop=True)
    np.testing.assert_allclose(lag / speed, (1 - 0.25) / 0.25)
    np.testing.assert_allclose(result["loss"].sel(step=400) / lag**2, 0.5)
    assert (result["loss"].sel(step=0) == 0).all()


def counting(theta, n, state, key):
    return drifting(theta, n), {"calls": state["calls"] + 1, "last": n}


def job_with_everything(name, budget, **options):
    def uncounted(step):
        state = step.state.objective_state
        return {"calls": state["calls"] - step.counts["evaluations"], "steps": step.n - state["last"]}

    objective = js.Noisy(js.Stateful(js.TimeVarying(counting), {"calls": 0, "last": 0}), 1e-3, correlation=0.8)
    record = {"behind": js.Mean(uncounted, whole_step=True)}
    return js.simulate(METHODS[name], objective, [1, -1, 0.5], runs=4, budget=budget, record=record, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", MEASURING)
@pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")
def test_every_measuring_method_calls_a_moving_stateful_objective_once_a_measurement(name):
    result = job_with_everything(name, 50, backend="reference")
    assert (result["behind.calls"] == 0).all()
    assert 0 <= result["behind.steps"].min() <= result["behind.steps"].max() < 3  # Some measure only now and then.


@pytest.mark.slow
def test_a_checkpoint_keeps_the_state_and_the_noise(tmp_path):
    job_with_everything("FiniteDifferences", 20, checkpoint=tmp_path)
    resumed = job_with_everything("FiniteDifferences", 50, checkpoint=tmp_path)
    xr.testing.assert_allclose(resumed, job_with_everything("FiniteDifferences", 50, backend="reference"), atol=1e-7)


@pytest.mark.slow
def test_back_ends_agree_in_float32_and_a_checkpoint_knows_its_correlation(tmp_path, any_card):
    method = js.SPSA1(0.01, js.DistanceGain(js.PowerLaw(0.5, 0.1)), js.Sinusoid(), baseline=0.1)

    def job(correlations=(0.0, 0.9), **options):
        objective, sweep = js.Noisy(js.TimeVarying(drifting), 0.1), {"objective.correlation": correlations}
        return js.simulate(method, objective, [1, 2], runs=8, steps=50, sweep=sweep, dtype="float32", **options)

    reference = job(backend="reference", checkpoint=tmp_path)
    for backend in ("cpu", "gpu", "kernel"):
        xr.testing.assert_allclose(job(backend=backend), reference, atol=1e-5)
    with pytest.raises(js.CheckpointError, match="correlation"):
        job((0.0, 0.8), backend="reference", checkpoint=tmp_path)


def scaled(theta, key, scale, spread):
    return scale * square(theta) * (1 + spread * jax.random.normal(key))


def expected(theta, scale):
    return scale * square(theta)


@pytest.mark.parametrize("mean", [expected, js.Objective(expected, scale=1.0)])
def test_a_mean_serves_oracles_and_records_and_follows_a_sweep(mean):
    objective = js.Noisy(js.Stochastic(js.Objective(scaled, scale=1.0, spread=1.0), mean=mean), 1.0, 0.5)
    record = {"loss": whole(lambda step: step.objective(step.theta), at=[0, 1])}
    sweep = {"objective.scale": [1.0, 3.0]}
    result = js.simulate(js.GradientDescent(), objective, 2.0, runs=1, steps=1, sweep=sweep, record=record)
    np.testing.assert_allclose(result["loss"].squeeze(), [[4, 0], [12, 0]], atol=1e-12)


def test_additive_noise_leaves_gradient_descent_alone():
    result = js.simulate(js.GradientDescent(0.25), js.Noisy(square, 1.0, 0.9), 8.0, runs=2, steps=3)
    np.testing.assert_allclose(result["theta"], 1)


@pytest.mark.parametrize(
    ("method", "objective", "message"),
    [
        (HELD, js.Noisy(square, 1.0, 1.0), "correlation must be one number above -1 and below 1"),
        (HELD, js.TimeVarying(js.Noisy(square, 1.0)), "Put it inside"),
        (HELD, js.TimeVarying(drifting).at(-1), "n must be an integer of at least 0"),
        (HELD, js.Stochastic(scaled, mean=0.0), "mean must be a function"),
        (HELD, js.Stochastic(scaled, square), "common must be True or False"),
        (js.RayOracle(), js.Stochastic(scaled), "mean="),
        (js.SPSA1(0.1, 0.1, js.Sinusoid([0.1])), square, "1 frequencies, but theta0 has 2"),
        (js.SPSA1(0.1, 0.1, js.Sinusoid([1, 2])), square, "not a whole number"),
        (js.SPSA1(0.1, js.DistanceGain(lambda n: 0.0), js.Uniform()), square, "eps must be positive"),
    ],
)
def test_bad_input_is_named(method, objective, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.simulate(method, objective, [1, 2], runs=1, steps=1)


@given(st.integers(1, 60) | st.sampled_from([1_000, 7_850, 100_000]))
def test_default_frequencies_have_no_resonance_up_to_order_three(d):
    harmonics = js.Sinusoid().waves(d)[0] * 8 * d
    np.testing.assert_allclose(harmonics, harmonics.round())
    spectrum = np.zeros(8 * d)
    np.add.at(spectrum, np.r_[harmonics, -harmonics].round().astype(int), 1)
    # The mean of a power of its transform counts the sums of so many ±ω that are whole numbers.
    whole_sums = [np.mean(np.fft.fft(spectrum).real ** order) for order in (1, 2, 3)]
    np.testing.assert_allclose(whole_sums, [0, 2 * d, 0], atol=1e-3)


def test_a_period_of_default_probes_has_the_moments_of_symmetric_draws():
    method, record = js.SPSA1(0.01, 0.1, js.Sinusoid()), {"xi": diagnostic("direction", range(1, 41))}
    xi = js.simulate(method, square, np.ones(5), runs=1, steps=40, record=record)["xi"].values[0]
    np.testing.assert_allclose(xi.T @ xi / 40, np.eye(5), atol=1e-12)
    np.testing.assert_allclose(xi[:20], -xi[20:], atol=1e-12)


@pytest.mark.parametrize("n", [1, 2**31 - 2])
def test_a_sinusoid_keeps_its_phase_in_float32_at_any_step(n):
    frequencies, phases = js.Sinusoid().waves(3)
    xi = js.Sinusoid().draw((), None, n, jnp.zeros(3, np.float32))[0]
    np.testing.assert_allclose(xi, 2**0.5 * np.cos(2 * np.pi * frequencies * (n % 24) + phases), atol=1e-5)


def test_a_schedule_scales_a_state_dependent_gain():
    gains = [js.DistanceGain(js.PowerLaw(0.5, 0.25)), js.ObjectiveGain(lambda count: 0.5 * (count + 1.0) ** -0.25, 0.0)]
    record = {"gain": diagnostic("gain", [1, 16])}
    result = js.simulate(HELD, square, 3**0.5, runs=1, steps=16, sweep={"method.gain": gains}, record=record)
    np.testing.assert_allclose(result["gain"].squeeze(), [[1.0, 0.5]] * 2)


@pytest.mark.slow
def test_the_kernel_carries_an_objectives_state_and_noise(any_card):
    kernel, reference = (job_with_everything("FiniteDifferences", 30, backend=name) for name in ("kernel", "reference"))
    xr.testing.assert_allclose(kernel, reference, atol=1e-7)
