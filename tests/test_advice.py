"""`advise` under changing gains, noise and each kind of probing, and the model of a finite run behind it."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import jaxsim as js
from jaxsim import stats, theory
from jaxsim.studies import _spsa
from jaxsim.studies._spsa import wavy
from jaxsim.theory import finite
from jaxsim.theory.field import Field

STEPS, AFTER = 50_000, 15_000
STEP_SIZE = js.PowerLaw(0.1, 0.6, cap=0.002)


def bowl(x):
    return x**2 + 1


def test_a_decaying_gain_is_not_asymptotic_by_the_mean_of_its_variances():
    """With ±1 draws on this bowl, Σ = (1/ε + ε)² exactly."""
    method = js.SPSA1(STEP_SIZE, js.PowerLaw(5.0, 0.3), js.Rademacher())
    advice = theory.advise(method, bowl, 0.0, steps=STEPS, n=STEPS)
    eps = 5.0 * np.arange(AFTER + 1, STEPS + 1) ** -0.3
    sigmas = (1 / eps + eps) ** 2
    assert advice.given.factors["gain"] == pytest.approx(sigmas.mean() / sigmas[-1], rel=0.002)
    assert not advice.given.asymptotic and not advice.best.asymptotic
    assert "the gain changes with the step" in str(advice.given) and "more steps" not in str(advice)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "exploration", "gain", "sigma"),
    [
        (js.SPSA1, js.Uniform(), js.PowerLaw(5.0, 0.3, cap=0.5), 0.0),
        (js.SPSA1, js.ZigZag(js.Uniform()), js.PowerLaw(4.0, 0.3, cap=0.4), 0.0),
        (js.SPSA2, js.Uniform(), optax.piecewise_constant_schedule(0.2, {30_000: 0.5}), 0.1),
    ],
)
def test_the_forecast_for_a_changing_gain_agrees_with_simulation(kind, exploration, gain, sigma):
    method, objective = kind(STEP_SIZE, gain, exploration), js.Noisy(wavy, sigma)
    advice = theory.advise(method, objective, [0.19], steps=STEPS, n=STEPS)
    method, record = dataclasses.replace(method, step_size=advice.best.step_size), js.Mean(jax.grad(wavy), after=AFTER)
    result = js.simulate(method, objective, [0.19], runs=2_048, steps=STEPS, record={"gradient": record})
    samples = _spsa.sigma_samples(result["gradient"], advice.analysis, STEPS - AFTER)
    excess = stats.mean(samples / advice.analysis.covariance.item(), level=0.999)
    assert excess.low < advice.best.excess < excess.high and not excess.low < 1 < excess.high
    assert not advice.best.asymptotic


def scaled_noise(x, key):
    return bowl(x[0]) * (1 + 0.3 * jax.random.normal(key))


ZIGZAG = js.ZigZag(js.Uniform())
LARGE_STEPS = js.PowerLaw(1.0, 0.6, cap=0.01)
BEYOND_THE_PAPER = {
    "correlated": (js.SPSA1(LARGE_STEPS, 0.1, ZIGZAG), js.Noisy(wavy, 1.0, 0.9)),
    "half of Σ is noise": (js.SPSA1(LARGE_STEPS, 0.1, ZIGZAG), js.Noisy(wavy, 0.016)),
    "centred": (js.SPSA1(LARGE_STEPS, 0.1, ZIGZAG, baseline=0.1), js.Noisy(wavy, 0.1)),
    "sinusoid": (js.SPSA1(LARGE_STEPS, 0.1, js.Sinusoid()), js.Noisy(wavy, 0.1)),
    "stochastic": (js.SPSA2(LARGE_STEPS, 0.1, js.Rademacher()), js.Stochastic(scaled_noise, mean=lambda x: bowl(x[0]))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BEYOND_THE_PAPER)
def test_both_outlooks_agree_with_simulation(name):
    (method, objective), steps = BEYOND_THE_PAPER[name], 30_000
    advice = theory.advise(method, objective, [0.19], steps=steps)
    sweep = _spsa.step_size_sweep([advice.given.step_size, advice.best.step_size])
    record = _spsa.mean_gradient(objective, steps)
    result = js.simulate(method, objective, [0.19], runs=1_024, steps=steps, sweep=sweep, record=record)
    samples = _spsa.sigma_samples(result["gradient"], advice.analysis, _spsa.kept(steps)) / advice.analysis.variance
    for outlook, own in zip((advice.given, advice.best), samples, strict=True):
        excess = stats.mean(own, level=0.999)
        assert excess.low / 1.1 < outlook.excess < excess.high * 1.1, (outlook, excess)  # The model is an estimate.
    assert advice.best.asymptotic


@pytest.mark.slow
def test_a_moving_objective_is_held_at_step_n_while_the_gain_goes_on():
    method = js.SPSA1(STEP_SIZE, js.PowerLaw(5.0, 0.3), js.Rademacher())
    moving = js.TimeVarying(lambda x, n: bowl(x - n) + n / 10)
    held = theory.advise(method, moving, 9.0, steps=STEPS, n=10)
    still = theory.advise(method, lambda x: bowl(x - 10) + 1, 9.0, steps=STEPS, n=10)
    assert held.given.factors == pytest.approx(still.given.factors)


def test_far_out_a_runs_log_size_has_the_predicted_mean_and_spread(x64):
    method, start = js.SPSA1(js.PowerLaw(0.1, 0.6), js.DistanceGain(0.1), js.Uniform()), np.array([1e20])
    change, deviation = finite.contraction(Field(method, bowl, start, None), start, method.step_size, 500)
    changes = np.log(abs(js.simulate(method, bowl, start, runs=2_000, steps=500)["theta"].squeeze()) / start)
    for estimate, predicted in [(stats.mean(changes, 0.999), change), (stats.variance(changes, 0.999), deviation**2)]:
        assert estimate.low < predicted < estimate.high
