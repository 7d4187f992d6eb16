import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsim import stats

X = np.array([1.0, 2, 4])
TRIALS = 2_000


def correlated_power_law(rng):
    return rng.lognormal(0, 0.7, (1_000, 1)) * rng.lognormal(0, 0.7, (1_000, 3)) * X**-2


CASES = {
    "normal mean": (lambda rng: stats.mean(rng.normal(size=30)), 0),
    "lognormal mean": (lambda rng: stats.mean(rng.lognormal(size=300)), np.exp(0.5)),
    "Pareto mean": (lambda rng: stats.mean(rng.pareto(3.5, 1_000)), 1 / 2.5),
    "normal variance": (lambda rng: stats.variance(rng.normal(size=(200, 2))), 2),
    "Student variance": (lambda rng: stats.variance(rng.standard_t(6, 2_000)), 1.5),
    "ratio": (lambda rng: stats.ratio(rng.lognormal(size=500), rng.exponential(2, 500)), np.exp(0.5) / 2),
    "signed ratio": (lambda rng: stats.ratio(rng.normal(size=100), rng.exponential(2, 100)), 0),
    "proportion": (lambda rng: stats.proportion(rng.random(300) < 0.05), 0.05),
    "paired flags": (lambda rng: stats.difference(*(rng.random(100) < np.c_[[0.6, 0.5]])), 0.1),
    "Cauchy median": (lambda rng: stats.median(rng.standard_cauchy(101)), 0),
    "slope": (lambda rng: stats.loglog_slope(X, correlated_power_law(rng)), -2),
}


@pytest.mark.parametrize("name", CASES)
def test_intervals_cover_about_95_percent(name):
    (estimate, truth), rng = CASES[name], np.random.default_rng(0)
    covered = np.mean([e.low <= truth <= e.high for e in (estimate(rng) for _ in range(TRIALS))])
    # Three standard errors, and one point for the approximation itself.
    assert abs(covered - 0.95) < 3 * np.sqrt(0.95 * 0.05 / TRIALS) + 0.01


@pytest.mark.parametrize("statistic", [stats.mean, stats.variance, stats.median, stats.proportion])
def test_a_diverged_run_is_never_dropped(statistic):
    estimate = statistic([0, 1, np.nan] + [1] * 20)
    assert np.isnan(estimate.value) and stats.verdict(estimate, -10, 10) == "not resolved"


@given(st.lists(st.integers(-100, 100), min_size=3), st.floats(1e-100, 1e100))
def test_a_means_interval_scales_with_its_samples(samples, factor):
    plain, scaled = stats.mean(samples), stats.mean(factor * np.array(samples))
    assert plain.low <= plain.value <= plain.high
    np.testing.assert_allclose(scaled, plain.scaled(factor), atol=1e-9 * factor)


def test_flags_that_never_differ_leave_room_for_a_lead():
    lead = stats.difference([True] * 8, [True] * 8)
    assert lead.value == 0 and lead.low == -lead.high < -0.25  # A lead of 0.25 would go unseen one time in ten.


def test_verdicts_and_bad_input():
    estimate = stats.Estimate(1, 0.9, 1.1)
    assert [stats.verdict(estimate, high=high) for high in (1.2, 1, 0.8)] == ["holds", "not resolved", "fails"]
    with pytest.raises(ValueError, match="at least 2 runs"):
        stats.mean([1.0])
    with pytest.raises(ValueError, match="distinct positive"):
        stats.loglog_slope([1, 1], np.ones((5, 2)))
