"""The theory of centring, correlated and sampled noise and periodic probing; traced, and over a sweep."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from common import assert_mean, wavy
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from test_theory import IID, ZIGZAG, Cubed, skewed

import jaxsim as js
from jaxsim import plots, theory
from jaxsim.theory.sequences import Tailed

CYCLE = js.Cycle([[1, 0], [0, 1], [-1, -0.5], [0.5, -1]])
SIGNS = js.ZigZag(js.Rademacher())
IRRATIONAL = js.Sinusoid([2**0.5 - 1, 3**0.5 - 1.5], phases=0.3)


def bowl(x):
    return jnp.sum(x**2) / 2 + 1


def test_the_noise_terms_are_the_known_laws_along_a_results_axes():
    """In units of σ²·Σ_ξ/ε², which is 1 here."""
    method, noisy = js.SPSA1(0.01, 3**-0.5, IID), js.Noisy(bowl, 1.0)
    explorations = {"method.exploration": {"iid": IID, "zig-zag": ZIGZAG}}
    coloured = theory.analyze(method, noisy, 1.0, sweep=explorations | {"objective.correlation": [-0.5, 0, 0.9]})
    np.testing.assert_allclose(coloured["noise"].squeeze(), [[1, 1, 1], [1.5, 1, 0.1]])
    r = np.array([1e-6, 0.3, 1.0])
    centred = theory.analyze(method, noisy, 1.0, sweep=explorations | {"method.baseline": r})
    np.testing.assert_allclose(centred["noise"].squeeze(), [2 / (2 - r), (2 + r) / (2 - r)])
    np.testing.assert_allclose(-3 * centred["jacobian"].squeeze(), [1 + 0 * r, 1 + r / 2])
    assert (centred["nu"] == 0).all() and centred["stable"].all()


@pytest.mark.slow
def test_a_sweep_is_its_points_alone_and_plots_lay_it_over_a_result():
    method, sweep = js.SPSA2(0.1, 0.1, IID), {"theta0": {"one": [1], "two": [1, 1]}, "objective.sigma": [0.1, 0.2]}
    objective = js.Noisy(bowl, 1.0)
    limits = theory.analyze(method, objective, None, sweep=sweep)
    np.testing.assert_allclose(limits["variance"], np.outer([1, 2], [1, 4]) / 6)
    assert np.isnan(limits["theta"].sel(theta0="one", coord=1)).all()
    result = js.simulate(method, objective, None, runs=4, steps=1, sweep=sweep, record={"v": js.Mean(bowl)})
    ax = plots.scaling(result, "v", over="objective.sigma", predicted=limits["variance"])
    assert any(np.allclose(line.get_ydata(), [1 / 3, 4 / 3]) for line in ax.lines)
    with pytest.raises(theory.NoTheoryError, match="point method = 'oracle'"):
        theory.equilibrium(None, bowl, 1.0, sweep={"method": {"oracle": js.RayOracle()}})


@pytest.mark.parametrize("exploration", [js.Sinusoid(), js.Sinusoid(2**-0.5)])
def test_a_sinusoid_has_the_arcsine_laws_mean_field_and_no_variance(exploration):
    """For Γ = −cos θ and ξ = √2·cos φ, E[ξ·Γ(θ + εξ)] = √2·J₁(√2·ε)·sin θ."""
    method, eps = js.SPSA1(0.01, 0.1, exploration), 0.1
    value, error = theory.mean_field(method, lambda x: -jnp.cos(x), 1.0)
    assert value == pytest.approx(-(2**0.5) * special.j1(2**0.5 * eps) * np.sin(1) / eps, abs=1e-8) and error < 1e-10
    assert theory.asymptotic_covariance(method, lambda x: -jnp.cos(x), 1.0) == 0


@pytest.mark.parametrize(("rate", "rho", "law"), [(None, 0.8, 0.36 / 0.84), (0.3, 0.0, 1 / 0.79)])
def test_a_sinusoid_takes_in_the_noise_at_its_own_frequency(rate, rho, law):
    """The laws of the manual, at cos 2πω = 1/2."""
    method = js.SPSA1(0.01, 1.0, js.Sinusoid(1 / 6), rate)
    assert theory.analyze(method, js.Noisy(bowl, 1.0, rho), 1.0).variance == pytest.approx(law)


@pytest.mark.slow
def test_in_many_dimensions_the_root_is_found_from_afar():
    """Gaussian probes of a constant gain smooth each coordinate apart, so every one has the root of d = 1."""
    method = js.SPSA1(0.01, 0.1, js.Gaussian())
    limit = theory.analyze(method, wavy, np.ones(300), samples=2**13)
    is_covered = abs(limit.theta - theory.equilibrium(method, wavy, 1.0)) < limit.theta_error
    assert limit.stable and limit.theta_error.max() < 0.1 and is_covered.mean() > 0.9


def test_a_moving_objective_is_fixed_at_a_step():
    moving = js.TimeVarying(lambda x, n: (x - n) ** 2)
    assert theory.equilibrium(js.SPSA2(0.1, 0.1, js.Rademacher()), moving, 0.0, n=7) == pytest.approx(7)


@given(st.lists(st.floats(-2, 2), min_size=1, max_size=4), st.floats(-0.9, 0.9))
def test_sums_over_geometric_tails_match_long_sums(head, ratio):
    sequence = Tailed(np.array(head), ratio)
    terms = sequence.first(500)
    by_lag = sequence.autocorrelation()
    np.testing.assert_allclose(by_lag.first(9), np.correlate(terms, terms, "full")[499:508], atol=1e-9)
    power = abs(np.sum(terms * np.exp(0.6j * np.pi * np.arange(500)))) ** 2
    assert by_lag.spectrum(np.array(0.3)) == pytest.approx(power, abs=1e-8)


def uneven(x, key):
    """Noise that depends on the point, and that common random numbers partly cancel."""
    first, second = jax.random.normal(key, (2,))
    return skewed(x) + 0.1 * first * (1 + 2 * x[0]) + 0.2 * second * jnp.sin(3 * x[1])


def one(exploration, baseline=None, gain=0.4):
    return js.SPSA1(0.1, gain, exploration, baseline)


HELD_CASES = {
    "centred": (one(js.Gaussian(), 0.5, js.DistanceGain(0.4)), skewed),
    "centred zig-zag": (one(ZIGZAG, 0.7, js.ObjectiveGain(0.4, -2.0)), skewed),
    "centred order 3, sampled": (one(js.ZigZag(js.Uniform(), 3), 0.9), skewed),
    "two colours": (one(SIGNS, 0.3), js.Noisy(js.Noisy(skewed, 0.2, 0.8), 0.1, -0.5)),
    "coloured 2SPSA": (js.SPSA2(0.1, 0.4, SIGNS), js.Noisy(skewed, 0.3, 0.6)),
    "stochastic": (one(SIGNS, 0.5), js.Stochastic(uneven, mean=skewed)),
    "common": (js.SPSA2(0.1, 0.4, IID), js.Stochastic(uneven, common=True, mean=skewed)),
    "cycle": (one(CYCLE, 0.6), js.Noisy(js.Stochastic(uneven, mean=skewed), 0.3, 0.7)),
    "irrational sinusoid": (one(IRRATIONAL, 0.8), js.Noisy(skewed, 0.5, -0.4)),
    "still baseline": (one(IID, 0.0), js.Noisy(skewed, 0.2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HELD_CASES)
def test_theory_matches_the_methods_own_updates_at_the_root(name):
    (method, objective), after, kept = HELD_CASES[name], 100, 1_600
    start = theory.equilibrium(method, objective, [1, 1]) if name == "still baseline" else [1, 1]
    limit = theory.analyze(method, objective, start)
    record = {"f": js.Mean(lambda step: step.diagnostics["gradient"], after, whole_step=True)}
    held = dataclasses.replace(method, step_size=optax.set_to_zero())
    f = js.simulate(held, objective, limit.theta, runs=8_000, steps=after + kept, record=record)["f"].values
    f = np.sqrt(kept) * f
    # A sinusoid's unfinished cycle is the same in every run, and of the order of one update.
    assert_mean(f, np.clip(f.mean(0), -0.02, 0.02) if name == "irrational sinusoid" else 0)
    deviations = f - f.mean(0)
    assert_mean(deviations[:, :, None] * deviations[:, None], limit.covariance)


@pytest.mark.slow
@pytest.mark.parametrize("method", [one(js.Sinusoid(), 0.5), one(CYCLE), one(IRRATIONAL)], ids=repr)
def test_a_periodic_run_ends_at_the_predicted_root(method):
    limit = theory.analyze(method, skewed, [1, 1])
    method = dataclasses.replace(method, step_size=js.PowerLaw(0.5, 0.8, cap=0.01))
    record = {"average": js.Mean(after=800_000)}
    average = js.simulate(method, skewed, limit.optimum, runs=1, steps=10**6, record=record)["average"].values[0]
    assert np.linalg.norm(average - limit.theta) < 0.02 * np.linalg.norm(limit.bias)


def test_a_mean_that_is_not_the_mean_is_pointed_out():
    objective = js.Stochastic(lambda x, key: bowl(x) * jnp.exp(jax.random.normal(key)), mean=bowl)
    with pytest.warns(UserWarning, match="expected value"):
        theory.analyze(js.SPSA1(0.1, 0.1, js.Rademacher()), objective, 1.0, samples=4_096)


def own_mean_field(step):
    return theory.mean_field(step.method, step.objective, step.theta, n=step.n)[0]


@pytest.mark.parametrize(
    ("exploration", "d", "tolerance"),
    [
        (ZIGZAG, 1, 1e-8),
        pytest.param(js.Sinusoid(), 2, 1e-12, marks=pytest.mark.slow),
        pytest.param(IRRATIONAL, 2, 1e-4, marks=pytest.mark.slow),
        pytest.param(CYCLE, 2, 1e-12, marks=pytest.mark.slow),
        pytest.param(js.Gaussian(), 5, 0.05, marks=pytest.mark.slow),
    ],
)
def test_a_record_traces_the_mean_field_of_its_own_point(exploration, d, tolerance):
    method, start = one(exploration, 0.5, js.DistanceGain(js.PowerLaw(0.05, 0.1))), np.full(d, 0.7)
    method, sweep = dataclasses.replace(method, step_size=1e-300), {"method.baseline": [0.2, 1.0]}
    record = {"f": js.Trace(own_mean_field, at=5, whole_step=True)}
    traced = js.simulate(method, wavy, start, runs=1, steps=5, sweep=sweep, record=record)["f"]
    exact = theory.mean_field(method, wavy, start, n=5, sweep=sweep)[0]
    xr.testing.assert_allclose(traced.isel(run=0, step=0, drop=True), exact, rtol=tolerance)


def test_a_traced_mean_field_takes_own_draws_and_float32_and_refuses_a_changing_gain():
    def field(gain):
        return jax.jit(lambda x: theory.mean_field(js.SPSA2(0.1, gain, Cubed()), bowl, x, samples=512))(jnp.ones(1))

    value, error = field(0.1)
    assert value.dtype == np.float32 and abs(value + 1 / 7) < 2 * error < 0.1
    with pytest.raises(theory.NoTheoryError, match="Pass n="):
        field(js.PowerLaw(1, 0.1))


@pytest.mark.slow
def test_the_papers_statistic_is_one_record():
    method, steps, after = js.SPSA1(0.01, js.DistanceGain(0.1), IID), 20_000, 6_000
    limit = theory.analyze(method, wavy, 0.19)
    method = dataclasses.replace(method, step_size=theory.power_law(limit, after, relaxations=20))
    record = {"beta": js.Mean(lambda theta: theory.mean_field(method, wavy, theta)[0], after=after)}
    beta = js.simulate(method, wavy, 0.19, runs=512, steps=steps, record=record)["beta"].values
    assert_mean((steps - after) * beta**2, limit.variance)
