import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import assert_mean, diagnostic, square, wavy

import jaxsim as js
from jaxsim import stats, theory
from jaxsim.studies import _spsa

IID, ZIGZAG = js.Uniform(), js.ZigZag(js.Uniform())


@pytest.mark.parametrize(
    ("eps", "roots", "sigmas"),
    [
        (0.01, (0.1917951678, 0.1917882472), (26882.68, 8.64523e-5, 6.44996e-5)),
        (0.02, (0.1917328667, 0.1917051758), (6723.893, 3.45298e-4, 2.57658e-4)),
        (0.05, (0.1912960192, 0.1911225801), (1079.425, 2.13593e-3, 1.59561e-3)),
        (0.1, (0.1897252777, 0.1890263015), (273.0495, 8.23640e-3, 6.17923e-3)),
    ],
)
def test_reference_values(eps, roots, sigmas):
    limits = [theory.analyze(_spsa.method(kind, eps), wavy, 1.0) for kind in (IID, ZIGZAG, js.ZigZag(IID, 2))]
    np.testing.assert_allclose([limit.theta.item() for limit in limits[:2]], roots, atol=1e-10, rtol=0)
    np.testing.assert_allclose([limit.covariance.item() for limit in limits], sigmas, rtol=3e-6)
    assert limits[0].optimum == pytest.approx(0.191815928936, abs=1e-12)
    assert limits[1].cross == 0 and limits[0].cross == pytest.approx(4.09, rel=0.02)


def test_the_test_objective_and_its_special_cases(x64):
    assert (wavy(0.191815928936), jax.hessian(wavy)(0.191815928936)) == pytest.approx((2.891401012896, 7.074976558122))
    method = _spsa.method(js.ZigZag(js.Rademacher()), 0.1)
    assert theory.asymptotic_covariance(method, wavy, 1.0) == pytest.approx(0, abs=1e-25)


SKEWED = np.array([[2.0, 0.5], [0.5, 1.0]])


def skewed(x):
    return x @ SKEWED @ x / 2 + 0.2 * jnp.sin(2 * x[0] + x[1]) + 0.3


class Cubed(js.Independent):
    def sample(self, key, x):
        return jax.random.uniform(key, x.shape, x.dtype, -1, 1) ** 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "gain", "exploration", "sigma"),
    [
        (js.SPSA1, js.DistanceGain(0.4), js.Gaussian(), 0.2),
        (js.SPSA1, 0.4, js.ZigZag(js.Sphere(), scale=1.0), 0.0),
        (js.SPSA1, 0.4, js.ZigZag(js.Uniform(), 2), 0.0),
        (js.SPSA1, js.ObjectiveGain(0.3, -2.0), js.ZigZag(js.Rademacher()), 0.3),
        (js.SPSA2, 0.4, js.ZigZag(js.Uniform()), 0.01),
        (js.SPSA1, 0.4, js.Cycle([[1, 0], [0, 1], [-1, -1]]), 0.1),
        (js.SPSA1, 0.4, Cubed(), 0.0),
    ],
)
def test_theory_matches_the_methods_own_updates_at_the_root(kind, gain, exploration, sigma):
    objective, steps = js.Noisy(skewed, sigma), 3_000
    limit = theory.analyze(kind(0.1, gain, exploration), objective, [1, 1])
    record = {"f": js.Mean(lambda step: step.diagnostics["gradient"], whole_step=True)}
    held = kind(optax.set_to_zero(), gain, exploration)
    f = np.sqrt(steps) * js.simulate(held, objective, limit.theta, runs=3_000, steps=steps, record=record)["f"].values
    assert_mean(f, 0)
    assert_mean(f[:, :, None] * f[:, None], limit.covariance)


@pytest.mark.slow
def test_the_jacobian_is_the_mean_fields_derivative_and_pytrees_work():
    method, step = _spsa.method(ZIGZAG, 0.3), 1e-5 * np.array([1, -2])
    limit = theory.analyze(method, skewed, [1, 1])
    ahead, behind = (theory.mean_field(method, skewed, limit.theta + sign * step)[0] for sign in (1, -1))
    np.testing.assert_allclose((ahead - behind) / 2, limit.jacobian @ step, rtol=1e-6)
    root = theory.equilibrium(method, lambda p: skewed(jnp.stack([p["a"], p["b"]])), {"a": 1, "b": 1})
    np.testing.assert_allclose([root["a"], root["b"]], limit.theta)


def test_quasi_monte_carlo_is_within_its_error_of_a_closed_form():
    """For ‖θ‖²/2 + 1000, Gaussian zig-zag has Σ = ε²/4·Σ_lags E[ξ₀‖ξ₀‖²·ξ‖ξ‖²] = ε²/4·(2d + 4)(1 − 2/8)·I."""
    d, eps = 50, 0.01
    limit = theory.analyze(js.SPSA1(0.1, eps, js.ZigZag(js.Gaussian())), lambda x: x @ x / 2 + 1e3, np.ones(d))
    exact = eps**2 / 4 * (2 * d + 4) * 0.75 * np.eye(d)
    assert "Monte Carlo" in limit.integration
    assert 0.9 < np.mean(abs(limit.covariance - exact) <= limit.covariance_error) < 0.99
    assert limit.covariance.trace() == pytest.approx(exact.trace(), rel=0.03)


@pytest.mark.slow
def test_the_root_is_the_one_that_the_flow_reaches():
    def wells(x):
        return (x**2 - 1) ** 2

    method = js.SPSA2(0.1, 0.01, js.Rademacher())
    assert [theory.equilibrium(method, wells, x) for x in (-0.1, 0.1, 1e3)] == pytest.approx([-1, 1, 1], abs=1e-3)
    assert not theory.analyze(method, wells, 0.0).stable
    with pytest.raises(theory.NoTheoryError, match="do not settle"):
        theory.asymptotic_covariance(method, wells, 0.0)
    with pytest.raises(ValueError, match="no root"):
        theory.equilibrium(method, lambda x: x, 0.0)


@pytest.mark.parametrize(
    ("method", "objective", "message"),
    [
        (js.SPSA1(0.1, js.ObjectiveGain(0.1, 0), IID, baseline=0.1), js.Noisy(wavy, 1), "noise and centring"),
        (js.SPSA1(0.1, js.ObjectiveGain(0.1, 0), IID), js.Noisy(wavy, 1, 0.5), "under correlated noise"),
        (js.SPSA1(0.1, js.ObjectiveGain(0.1, 0), IID), js.Stochastic(lambda x, key: x, mean=wavy), "ObjectiveGain"),
        (js.SPSA1(0.1, js.DistanceGain(js.PowerLaw(1, 0.1)), IID), wavy, "Pass n="),
        (_spsa.method(IID, 0.1), js.TimeVarying(lambda x, n: (x - n) ** 2), "Pass n="),
        (_spsa.method(IID, 0.1), js.Stateful(lambda x, state, key: (x, state), 0.0), "Stateful"),
        (_spsa.method(IID, 0.1, project=jnp.tanh), wavy, "projection"),
        (_spsa.method(IID, 0.1, optax.adam(0.1)), wavy, "Optax"),
        (_spsa.method(IID, 0.1), js.Stochastic(lambda x, key: x), "noise other than"),
        (js.SPSA1(0.1, js.PowerLaw(1, 0.1), IID), wavy, "Pass n="),
        (js.RayOracle(), wavy, "not RayOracle"),
    ],
)
def test_what_has_no_theory_is_refused(method, objective, message):
    with pytest.raises(theory.NoTheoryError, match=message):
        theory.analyze(method, objective, 1.0)
    with pytest.raises(theory.NoTheoryError, match=message):
        theory.advise(method, objective, 1.0, steps=1_000)


def test_a_decaying_gain_is_fixed_at_a_step():
    method = js.SPSA1(0.1, js.PowerLaw(1, 0.5), js.Rademacher())
    assert theory.asymptotic_covariance(method, lambda x: x**2 + 1, 1.0, n=100) == pytest.approx((1.01 / 0.1) ** 2)


def measured_excess(method, limit, start, steps, runs):
    after = _spsa.burn_in(steps)
    result = js.simulate(
        method, wavy, start, runs=runs, steps=steps, record={"g": js.Mean(jax.grad(wavy), after=after)}
    )
    gradient = result["g"] if "coord" in result["g"].dims else result["g"].expand_dims("coord", -1)
    return stats.mean(_spsa.sigma_samples(gradient, limit, steps - after) / limit.covariance.item(), level=0.999)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exploration", "step_size", "cause"), [(ZIGZAG, 1.0, "moves the iterate"), (IID, 0.0005, "too small")]
)
def test_advice_agrees_with_simulation(exploration, step_size, cause):
    method = _spsa.method(exploration, 0.1, js.PowerLaw(step_size, 0.6, cap=0.01))
    advice = theory.advise(method, wavy, 0.2, steps=50_000)
    assert not advice.given.asymptotic and cause in str(advice) and advice.best.asymptotic
    for outlook in (advice.given, advice.best):
        excess = measured_excess(_spsa.method(exploration, 0.1, outlook.step_size), advice.analysis, 0.2, 50_000, 2_000)
        assert excess.low / 1.3 < outlook.excess < excess.high * 1.3
        assert stats.verdict(excess, 0.8, 1.2) == ("holds" if outlook.asymptotic else "fails")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "cap", "start", "steps", "eps", "exploration", "reference"),
    [
        (1, 0.5, 5.0, 500_000, 0.05, ZIGZAG, 2.25),
        (1, 0.5, 5.0, 500_000, 0.1, IID, 1.07),
        (0.05, 1e-4, 0.19, 10**6, 0.01, ZIGZAG, 1.92),
        (0.01, 1e-4, 0.1918, 10**6, 0.01, ZIGZAG, 1.14),
        (0.005, 1e-4, 0.1918, 10**6, 0.01, ZIGZAG, 17.7),
    ],
)
def test_finite_run_reference_values(scale, cap, start, steps, eps, exploration, reference):
    method = _spsa.method(exploration, eps, js.PowerLaw(scale, 0.6, cap=cap))
    excess = measured_excess(method, theory.analyze(method, wavy, start), start, steps, 192)
    assert excess.low / 1.1 < reference < excess.high * 1.1  # The references are themselves good to 10%.


@pytest.mark.slow
@pytest.mark.parametrize(("exploration", "steps", "reference"), [(IID, 200_000, 2e-9), (ZIGZAG, 10**6, 0.95)])
def test_centring_removes_the_large_term(exploration, steps, reference):
    method = _spsa.method(exploration, 0.01, js.PowerLaw(1, 0.6, cap=0.001), baseline=0.05)
    excess = measured_excess(method, theory.analyze(_spsa.method(exploration, 0.01), wavy, 1.0), 5.0, steps, 256)
    assert excess.low / 1.25 < reference < excess.high * 1.25  # A reference may have only one digit.


def test_a_capped_step_can_still_trap_zig_zag_away_from_the_root():
    method = _spsa.method(ZIGZAG, 0.01, js.PowerLaw(1, 0.6, cap=0.001))
    starts = js.PerRun(np.linspace(-1, 1, 128))
    excess = measured_excess(method, theory.analyze(method, wavy, 1.0), starts, 10**6, 128)
    assert excess.low / 1.25 < 7e8 < excess.high * 1.25


def test_a_kink_has_a_root_but_no_stationary_point_and_a_quadratic_no_variance():
    limit = theory.analyze(js.SPSA2(0.05, 0.1, IID), lambda x: jnp.abs(x - 1), 0.0)
    assert limit.theta == pytest.approx(1, abs=1e-3) and np.isnan(limit.optimum).all()
    with pytest.raises(theory.NoTheoryError, match="Σ is zero"):
        theory.advise(js.SPSA2(0.05, 0.1, IID), lambda x: (x - 1) ** 2 + 1, 0.0, steps=1_000)


def test_the_papers_schedule_swings_far_out_at_a_small_gain_and_comes_back():
    """In float64 it overflows only if sin and cos go wrong at huge arguments. NumPy takes the same path."""
    method = _spsa.method(IID, 0.01, js.PowerLaw(1, 0.6, cap=0.5))
    record = {"path": js.Trace(at=range(20_001)), "xi": diagnostic("direction", range(1, 401))}
    result = js.simulate(method, wavy, 5.0, runs=16, steps=20_000, record=record)
    path, x = result["path"].values[..., 0], result["path"].values[:, 100, 0]
    for n in range(101, 401):
        xi, eps = result["xi"].values[:, n - 1, 0], 0.01 * np.sqrt(1 + x**2)
        probe = x + eps * xi
        x = x - n**-0.6 * xi * (probe**2 - np.cos(probe) - np.sin(5 * probe) / 5 + 4) / eps
    np.testing.assert_allclose(path[:, 400], x, rtol=1e-6)
    assert abs(path).max(1).min() > 1e60 and np.median(abs(path[:, -1])) < 100


@pytest.mark.slow
@pytest.mark.parametrize(("exploration", "slope", "noise"), [(IID, 1, 2), (ZIGZAG, 1.5, 3)])
def test_centring_at_rate_one_scales_the_slope_and_the_noise(exploration, slope, noise):
    method = js.SPSA1(optax.set_to_zero(), 1.0, exploration, baseline=1.0)
    record = {"f": js.Mean(lambda step: step.diagnostics["gradient"], whole_step=True)}

    def f(objective):
        return js.simulate(method, objective, 0.0, runs=4_000, steps=2_000, record=record)["f"].values

    assert_mean(f(lambda x: x), slope / 3)
    assert_mean(2_000 * f(js.Noisy(lambda x: 0 * square(x), 1.0)) ** 2, noise / 3)
