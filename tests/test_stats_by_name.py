"""Statistics of labelled samples, and their tables."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from jaxsim import stats

STEPS = np.array([0, 10, 100, 1_000])
TRIALS = 4_000
OF_ONE_SET = [stats.mean, stats.variance, stats.median, partial(stats.quantile, q=0.8)]


@pytest.fixture
def errors():
    """Means of 1/n for "slow" and 1/n² for "fast", with a factor that a run's methods and steps share."""
    rng = np.random.default_rng(0)
    decay = np.maximum(STEPS, 1.0) ** np.array([-1, -2])[:, None, None]
    values = decay * rng.lognormal(0, 0.5, (1, 50, 1)) * rng.lognormal(0, 0.1, (2, 50, 4))
    return xr.DataArray(values, {"method": ["slow", "fast"], "run": range(50), "step": STEPS}, name="error")


@pytest.mark.parametrize("statistic", [*OF_ONE_SET, lambda samples: stats.proportion(samples > 0.1)])
@pytest.mark.parametrize("order", [("method", "run", "step"), ("run", "step", "method")])
def test_each_cell_is_the_estimate_from_its_own_runs(statistic, order, errors):
    estimate = statistic(errors.transpose(*order))
    assert estimate.dims == tuple(dim for dim in order if dim != "run")
    for cell in ({"method": "slow", "step": 10}, {"method": "fast", "step": 0}):
        assert estimate.sel(cell) == pytest.approx(statistic(errors.sel(cell).values), rel=1e-12)
    assert [type(number) for number in statistic(errors.sel(cell))] == [float] * 3


def test_method_picks_along_its_axis_though_xarray_has_an_option_of_that_name(errors):
    estimate, expected = stats.mean(errors), errors[1].mean("run")
    np.testing.assert_allclose(estimate.value.sel(method="fast"), expected)
    assert estimate.value.sel(method="fast", step=10) == pytest.approx(expected[1].item())
    assert estimate.low.sel(step=9, method="nearest")["step"] == 10
    assert stats.verdict(estimate, high=1e-3).sel(method="fast", step=100) == "holds"


def test_the_variance_of_a_sweep_is_across_its_runs(errors):
    last = errors.sel(step=1_000)
    np.testing.assert_allclose(stats.variance(last).value, last.var("run", ddof=1))
    np.testing.assert_allclose(stats.variance(last.to_pandas()).value, last.var("run", ddof=1))
    assert stats.squared_deviations(last).dims == ("method", "run")


@pytest.mark.parametrize("axis", ["coord", "gradient_dim0"])
def test_variance_sums_over_coordinates_but_not_over_padding(axis):
    values = np.random.default_rng(0).normal(size=(5, 30, 3))
    values[1, :, 2] = np.nan  # A smaller problem.
    values[2, 7], values[3, 7], values[4] = np.inf, np.nan, np.nan  # Diverged: today, in an old file, and all runs.
    found = stats.variance(xr.DataArray(values, dims=("d", "run", axis)))
    traces = [np.cov(values[0].T).trace(), np.cov(values[1, :, :2].T).trace()]
    np.testing.assert_allclose(found.value, [*traces, np.inf, np.nan, np.nan])
    assert np.isnan(found.low[2:]).all() and stats.variance(values[1]).value == pytest.approx(traces[1])


@given(st.floats(-1e100, 1e100), st.integers(2, 50))
def test_equal_samples_have_an_interval_of_no_width(value, count):
    assert stats.mean([value] * count) == stats.median([value] * (count + 5)) == (value, value, value)
    assert stats.variance([value] * count) == (0, 0, 0)
    assert stats.ratio([value] * count, [0.3] * count) == (value / 0.3,) * 3


def test_equal_samples_whose_sum_rounds():
    assert stats.mean([0.1] * 7) == (0.1, 0.1, 0.1)
    assert stats.loglog_slope([1, 2], [[0.1, 0.4]] * 7) == pytest.approx((2, 2, 2))
    assert stats.variance([1, 3]) == (2, 0, np.inf)


@pytest.mark.parametrize("statistic", [*OF_ONE_SET, stats.proportion, partial(stats.ratio, [1, 1, 1])])
def test_masked_samples_are_refused_unless_none_is_masked(statistic):
    with pytest.raises(ValueError, match="1 of these 3 numbers are masked"):
        statistic(np.ma.array([0, 1, 1], mask=[0, 0, 1]))
    assert statistic(np.ma.array([0, 1, 1], mask=False)) == statistic([0, 1, 1])


def test_differences_and_ratios_pair_the_runs(errors):
    slow, fast = (errors.sel({"method": label}) for label in ("slow", "fast"))
    lead = stats.difference(errors, between=("slow", "fast"))
    reference = scipy.stats.ttest_rel(slow[:, 0], fast[:, 0]).confidence_interval()
    assert lead.dims == ("step",) and "method" not in lead.value.coords
    assert lead.sel(step=0)[1:] == pytest.approx(reference, abs=0.1 * (reference.high - reference.low))
    share = stats.ratio(errors, between=("fast", "slow"))
    np.testing.assert_allclose(share.value, fast.mean("run") / slow.mean("run"))
    np.testing.assert_allclose(stats.ratio(fast, slow[::-1].T), share)  # Runs are matched by their labels.
    to_baseline = stats.ratio(errors, slow)
    np.testing.assert_allclose(to_baseline.sel(method="fast"), share)
    np.testing.assert_array_equal(to_baseline.sel(method="slow"), 1)
    assert stats.ratio(errors, between=(100, 10)).dims == ("method",)


def test_a_slope_takes_an_axis_by_name_and_leaves_out_step_0(errors):
    slope = stats.loglog_slope("step", errors)
    assert ((slope.low < [-1, -2]) & (slope.high > [-1, -2])).all()
    assert slope.sel(method="slow") == pytest.approx(stats.loglog_slope(STEPS[1:], errors[0, :, 1:].values))
    np.testing.assert_allclose(stats.loglog_slope(errors, "step"), slope)
    np.testing.assert_allclose(stats.loglog_slope(errors["step"], errors), slope)
    assert stats.loglog_slope(STEPS, errors[0].T) == pytest.approx(slope.sel(method="slow"))


@pytest.mark.parametrize("lost", [np.inf, np.nan])
@pytest.mark.parametrize(
    "statistic",
    [
        stats.mean,
        stats.variance,
        partial(stats.loglog_slope, "step"),
        *(partial(fn, between=pair) for fn in (stats.difference, stats.ratio) for pair in [(10, 1000), (1000, 10)]),
    ],
)
def test_a_diverged_run_leaves_its_own_cells_unresolved(statistic, lost, errors):
    errors[0, 3, -1] = lost
    estimate = statistic(errors)
    verdicts = stats.verdict(estimate.isel(step=-1) if "step" in estimate.dims else estimate)
    assert verdicts.values.tolist() == ["not resolved", "holds"]


def test_a_quantile_ranks_diverged_runs_above_all():
    samples = np.r_[np.full(10, np.inf), np.arange(91.0)]
    assert stats.median(samples) == stats.median(np.arange(101.0))
    assert stats.quantile(samples, [0.9, 0.905, 0.95]).value.values.tolist() == [90, np.inf, np.inf]
    assert stats.quantile(samples, 0.9).high == np.inf


@given(st.lists(st.integers(-50, 50), min_size=2), st.floats(0.01, 0.99))
def test_a_quantile_agrees_with_numpy_and_scipy(samples, q):
    value, low, high = stats.quantile(samples, q)
    assert value == pytest.approx(np.quantile(samples, q), abs=1e-6)
    reference = scipy.stats.quantile_test(samples, p=q).confidence_interval()
    assert low == min(np.nan_to_num(reference.low, nan=-np.inf), value)
    assert high == max(np.nan_to_num(reference.high, nan=np.inf), value)


def trials(values):
    return xr.DataArray(values, dims=("trial", "run", "x")[: values.ndim])


def common_noise(rng):
    """Means of 1 and 3, with a large heavy-tailed part in common."""
    shared = rng.lognormal(-0.5, 1, (TRIALS, 200, 1))
    return trials(shared * rng.gamma(20, 1 / 20, (TRIALS, 200, 2)) * [1, 3]).assign_coords(x=[1, 3])


def sometimes_diverged(rng):
    return trials(np.where(rng.random((TRIALS, 400)) < 0.2, np.inf, rng.random((TRIALS, 400))))


COVERAGE = {
    "normal difference": (lambda rng: stats.difference(*map(trials, rng.normal(size=(2, TRIALS, 10)))), 0),
    "skewed difference": (lambda rng: stats.difference(common_noise(rng), between=(3, 1), along="x"), 2),
    "difference with two heavy tails": (
        lambda rng: stats.difference(common_noise(rng) / [1, 3], between=(3, 1), along="x"),
        0,
    ),
    "ratio": (lambda rng: stats.ratio(common_noise(rng), between=(3, 1), along="x"), 3),
    "slope": (lambda rng: stats.loglog_slope("x", common_noise(rng)), 1),
    "low quantile": (lambda rng: stats.quantile(trials(rng.exponential(size=(TRIALS, 500))), 0.1), -np.log(0.9)),
    "Cauchy quantile": (lambda rng: stats.quantile(trials(rng.standard_cauchy((TRIALS, 500))), 0.75), 1),
    "quantile with diverged runs": (lambda rng: stats.quantile(sometimes_diverged(rng), 0.6), 0.75),
}


@pytest.mark.parametrize("name", COVERAGE)
def test_intervals_cover_about_95_percent(name):
    estimator, truth = COVERAGE[name]
    _, low, high = estimator(np.random.default_rng(0))
    covered = float(((low <= truth) & (truth <= high)).mean())
    # Three standard errors, and one point for the approximation itself.
    assert abs(covered - 0.95) < 3 * np.sqrt(0.95 * 0.05 / TRIALS) + 0.01


@pytest.mark.parametrize("errors_from_zero", [0.3, 1, 3, 30])
def test_ratios_and_slopes_cover_the_truth_where_a_mean_could_be_zero(errors_from_zero):
    runs = 100
    small = errors_from_zero / np.sqrt(runs)
    noise = np.random.default_rng(0).normal(size=(TRIALS, runs, 2))
    samples = trials(noise + np.array([small, 4])).assign_coords(x=[1, np.e])
    for (_, low, high), truth in [
        (stats.ratio(samples, between=(np.e, 1), along="x"), 4 / small),
        (stats.loglog_slope("x", samples), np.log(4 / small)),
        (stats.loglog_slope("x", samples.assign_coords(x=[np.e, 1])), -np.log(4 / small)),
    ]:
        assert ((low <= truth) & (truth <= high)).mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / TRIALS)
        if errors_from_zero == 30:
            assert (high - low < 0.5).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda errors: stats.mean(errors.mean("run")[0]), "across the axis 'run'"),
        (lambda errors: stats.mean(errors.values[0]), "which axis holds the runs"),
        (lambda errors: stats.mean(errors.to_dataset()), r"result\['error'\]"),
        (lambda errors: stats.variance(list(errors[..., 0])), "xr.concat"),
        (lambda errors: stats.mean(errors, 95), "level must be between"),
        (lambda errors: stats.quantile(errors, 90), "q must be between"),
        (lambda errors: stats.proportion(errors), "true and false"),
        (lambda errors: stats.ratio(errors), "between="),
        (lambda errors: stats.ratio(errors, between=("slow", "quick")), "No axis has both .*'fast'"),
        (lambda errors: stats.ratio(errors.expand_dims(n=[0, 10]), between=(0, 10)), "along='n'"),
        (lambda errors: stats.ratio(errors[:, :30], errors[:, 20:]), "different labels along 'run'"),
        (lambda errors: stats.ratio([1, 2, 3], [1, 2]), "not 3 and 2"),
        (lambda errors: stats.loglog_slope("method", errors), "labelled by numbers"),
        (lambda errors: stats.loglog_slope(STEPS, errors), "name of one"),
        (lambda errors: stats.mean(errors).to_latex(columns="run"), "not among"),
    ],
)
def test_bad_input_is_named(call, message, errors):
    with pytest.raises((ValueError, TypeError), match=message):
        call(errors)


@pytest.fixture
def table():
    labels = {"method": ["=a_1 & <b>", "[σ²]"], "step": ("step", [10, 1_000_000], {"long_name": "evaluations"})}
    values = np.array([[1, 2e-7], [3, np.inf]])[..., None] * np.ones(3)
    return stats.mean(xr.DataArray(values, labels, ("method", "step", "run"), "error"))


def test_an_estimate_prints_as_a_table(table):
    assert repr(table).splitlines() == [
        "method      evaluations  mean of error [95%]",
        "=a_1 & <b>  10           1 [1, 1]",
        "=a_1 & <b>  1000000      2e-07 [2e-07, 2e-07]",
        "[σ²]        10           3 [3, 3]",
        "[σ²]        1000000      inf [nan, nan]",
    ]
    assert "<td>=a_1 &amp; &lt;b&gt;</td><td>10</td><td>1 [1, 1]</td>" in table._repr_html_()
    long = str(stats.mean(xr.DataArray(np.ones((5_000, 2)), dims=("cell", "run"))))
    assert "4,800 more rows" in long and long.splitlines()[-1].startswith("4999")


def test_an_estimate_goes_to_pandas_and_csv(errors, table, tmp_path):
    estimate = stats.mean(errors)
    assert tuple(estimate.to_pandas().loc["fast", 100]) == estimate.sel(method="fast", step=100)
    stored = pd.read_csv(io.StringIO(estimate.to_csv()), index_col=["method", "step"])
    pd.testing.assert_frame_equal(stored, estimate.to_pandas(), rtol=1e-12, atol=0)
    table.to_csv(tmp_path / "table.csv")
    assert pd.read_csv(tmp_path / "table.csv")["method"].unique().tolist() == ["'=a_1 & <b>", "[σ²]"]
    assert stats.mean([-1, -1]).to_csv() == "value,low,high\n-1.0,-1.0,-1.0\n"


def test_an_estimate_goes_to_latex(table):
    assert table.to_latex(columns="step").splitlines()[2:-2] == [
        r"method & evaluations = 10 & evaluations = 1000000 \\",
        r"\midrule",
        r"=a\_1 \& $<$b$>$ & $1\;[1, 1]$ & $2\times10^{-7}\;[2\times10^{-7}, 2\times10^{-7}]$ \\",
        r"{[}$\sigma$\textsuperscript{2}{]} & $3\;[3, 3]$ & $\infty\;[\mathrm{NaN}, \mathrm{NaN}]$ \\",
    ]
    assert r"mean of error {[}95\%{]}" in table.to_latex()
