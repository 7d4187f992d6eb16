"""Plots of labelled sweeps. The results are built by hand, so that what should be drawn is known."""

import io

import numpy as np
import pytest
import xarray as xr
from common import square
from matplotlib.figure import Figure

import jaxsim as js
from jaxsim import plots, stats

STEPS = np.array([0, 10, 100, 1_000])
NAMES = ["zig-zag", "_$\\bad$"]


@pytest.fixture(params=[np.inf, np.nan], ids=["inf", "format 1"])
def result(request):
    """Two methods and three gains under a budget. At the last point 4 of 21 runs diverge after step 10."""
    scales = np.array([1, 280])[:, None] * [1, 2, 3]
    loss = scales[..., None, None] * np.linspace(0.5, 1.5, 21)[:, None] / (1 + STEPS)
    diverged = np.zeros((2, 3, 21), bool)
    diverged[1, 2, :4] = True
    loss[diverged, 2:] = request.param
    dims = ("method", "objective.a", "run")
    data = {"loss": ((*dims, "step"), loss), "final": (dims, loss[..., -1]), "diverged": (dims, diverged)}
    coords = {"method": NAMES, "objective.a": [1.0, 2, 3], "step": ("step", STEPS, {"long_name": "evaluations"})}
    return xr.Dataset(data, coords, {"budget": 1_000})


@pytest.fixture
def ax():
    """Axes that must still render when the test is done."""
    figure = Figure(figsize=(3, 2))
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="svg")


def series(ax):
    return {line.get_label().strip(): line for line in ax.lines if not line.get_label().startswith("_")}


def ticks(axis):
    axis.axes.figure.draw_without_rendering()
    return [text.get_text() for text in axis.get_ticklabels()]


def test_paths_name_each_series_and_rank_diverged_runs_highest(result, ax):
    plots.paths(result.sel({"objective.a": [3]}), "loss", samples=1, ax=ax)
    assert list(series(ax)) == ["zig-zag, a = 3", f"{NAMES[1]}, a = 3, 4 of 21 diverged"]
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(840 * 1.2 / 1_001)  # The 15th of the 21, not the 11th.
    assert [line.get_xdata() for line in ax.lines if line.get_marker() == "x"] == [10]
    assert ax.get_xlabel() == "evaluations" and len(ax.get_legend().get_texts()) == 2


def test_a_loss_curve_takes_a_budgets_evaluations_as_they_are(result, ax):
    plots.loss_curve(result, "loss", ax=ax)
    assert [line.get_xdata().tolist() for line in ax.lines] == [[10, 100, 1_000]] * 6
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    plots.loss_curve(result.assign(gain=-result["loss"].where(~result["diverged"])), "gain", ax=ax)
    assert ax.get_yscale() == "linear"


def test_a_loss_curve_charges_for_gradients_and_keeps_overflow_out_of_view(ax):
    options = {"runs": 2, "steps": 400, "record": {"loss": js.Trace(square, at=[0, 1, 5, 100, 400])}}
    with pytest.warns(js.RunWarning):
        for rate in (0.05, 5.0):
            plots.loss_curve(js.simulate(js.GradientDescent(rate), square, 1.0, **options), "loss", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_data(), [[1, 5, 100, 400], 0.81 ** np.array([1, 5, 100, 400])])
    assert ax.lines[1].get_xydata()[0].tolist() == [1, 81] and ax.get_ylim()[1] < 1e7


def test_a_label_keeps_its_colour_across_panels(result):
    left, middle, right = Figure().subplots(1, 3)
    result = result.sel({"objective.a": 3})
    plots.paths(result, "loss", ax=left)
    plots.loss_curve(result.isel({"method": 1}), "loss", ax=middle)
    for label in ("another", "zig-zag"):
        plots.intervals([1], [stats.Estimate(1, 0, 2)], label=label, ax=right)
    first, second = (line.get_color() for line in series(left).values())
    assert middle.lines[0].get_color() == second and series(right)["zig-zag"].get_color() == first
    assert len({first, second, series(right)["another"].get_color()}) == 3


def test_scaling_over_steps_is_log_log_without_step_0(result, ax):
    point = result.isel({"objective.a": 0})
    plots.scaling(point, "loss", over="step", statistic=stats.mean, predicted=1 / (1 + STEPS), ax=ax)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    for line in ax.lines[:2]:
        np.testing.assert_allclose(line.get_data(), [STEPS[1:], 1 / (1 + STEPS[1:])])


def test_scaling_over_names_marks_the_diverged_one(result, ax):
    plots.scaling(result.isel({"objective.a": 2}), "final", over="method", statistic=stats.mean, ax=ax)
    assert ticks(ax.xaxis) == ["zig-zag", r"_\$\bad\$"] and ax.lines[0].get_ydata()[0] == pytest.approx(3 / 1_001)
    assert ax.lines[-1].get_marker() == "x" and ax.lines[-1].get_xdata(orig=False).tolist() == [1]


def test_intervals_draw_a_labelled_estimate(result, ax):
    share = stats.ratio(result["final"], between=NAMES[::-1])
    plots.intervals("objective.a", share, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_data(), [[1, 2, 3], [280, 280, np.nan]])
    plots.intervals("objective.a", stats.median(result["final"]), ax=ax)
    assert list(series(ax)) == NAMES


@pytest.mark.parametrize(
    "mean",
    [[1, 2], [[1], [2]], dict(zip(NAMES[::-1], [2, 1], strict=True)), xr.DataArray([2, 1], {"method": NAMES[::-1]})],
)
def test_a_histogram_takes_a_prediction_for_each_point(mean, result, ax):
    plots.histogram(result.isel({"objective.a": 2}), "final", mean=mean, variance=[1, 4], ax=ax)
    measured, predicted = ax.lines[:2], ax.lines[2:]
    assert [line.get_xdata()[[0, -1]].tolist() for line in predicted] == [[-3, 5], [-6, 10]]
    assert [line.get_color() for line in predicted] == [line.get_color() for line in measured]
    edges, density = measured[1].get_data()
    assert np.diff(edges) @ density[1:] == pytest.approx(17 / 21)


def test_a_map_has_names_or_steps_on_its_axes(result, ax):
    plots.heatmap(result, "final", statistic=stats.mean, ax=ax)
    assert ticks(ax.yaxis)[0] == "zig-zag" and ax.images[0].get_array().mask.tolist() == [[0, 0, 0], [0, 0, 1]]
    along = plots.heatmap(result.isel({"objective.a": 2}), "loss", ax=Figure().add_subplot())
    assert [(text.get_position(), text.get_text()) for text in along.texts] == [((2, 1), "×19%"), ((3, 1), "×19%")]


def test_swept_arrays_and_repeated_numbers_get_labels_that_tell_them_apart(ax):
    sweep = {"theta0": [[1.0, 2.0], [3.0, 0.5]], ("method.gain", "method.step_size"): [(0.1, 0.01), (0.1, 0.02)]}
    method, record = js.SPSA2(0.01, 0.1, js.Uniform()), {"loss": js.Trace(square)}
    result = js.simulate(method, square, [0.0, 0.0], runs=5, steps=3, sweep=sweep, record=record)
    assert list(series(plots.paths(result, "loss", ax=ax)))[-1] == "theta0 = [3, 0.5], gain = 0.1, step_size = 0.02"
    spread = plots.scaling(result, "theta", over="theta0", ax=Figure().add_subplot())
    assert ticks(spread.xaxis) == ["[1, 2]", "[3, 0.5]"]
    np.testing.assert_allclose(spread.lines[0].get_ydata(), result["theta"][:, 0].var("run", ddof=1).sum("coord"))


def test_a_comparison_of_methods_and_sizes_goes_from_simulate_to_a_table_and_a_figure(ax):
    methods = {"descent": js.GradientDescent(0.25), "2SPSA": js.SPSA2(0.1, 0.1, js.Uniform())}
    sweep = {"method": methods, "theta0": {"small": [1.0], "large": [1.0, 1.0]}}
    record = {"loss": js.Trace(square, at=[0, 2, 8])}
    result = js.simulate(methods["2SPSA"], square, [1.0], runs=9, budget=8, sweep=sweep, record=record)
    table = stats.variance(result["theta"]).to_pandas()
    assert table.index.names == ["method", "theta0"]
    assert table.loc["2SPSA", "small"]["value"] == pytest.approx(result["theta"][1, 0, :, 0].var(ddof=1).item())
    curves = series(plots.loss_curve(result.sel(theta0="large"), "loss", ax=ax))
    assert list(curves) == ["descent", "2SPSA"]
    np.testing.assert_allclose(curves["descent"].get_data(), [[2, 8], [2 / 4**2, 2 / 4**8]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: plots.paths(result["loss"], "loss"), "whole result"),
        (lambda result: plots.paths(result, "final"), "not a Trace"),
        (lambda result: plots.paths(result, "los"), "has no 'los'"),
        (lambda result: plots.scaling(result, "final", over="a"), "no axis 'a'.*objective.a"),
        (lambda result: plots.histogram(result, "final", mean=[1, 2], variance=1), "one for each"),
        (lambda result: plots.histogram(result.isel({"objective.a": 0}), "final", mean={"a": 1}, variance=1), "lacks"),
    ],
)
def test_bad_input_is_named(call, message, result):
    with pytest.raises((ValueError, TypeError), match=message):
        call(result)


def test_an_axis_may_lie_within_another():
    labels = {"method": ["a", "b"], "method.gain": [0.1, 0.2], "run": range(3)}
    error = xr.DataArray(np.arange(1.0, 13).reshape(2, 2, 3), labels)
    result = xr.Dataset({"error": error, "diverged": error < 0})
    ax = plots.scaling(result, "error", over="method.gain", statistic=stats.mean)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 5], [8, 11]]
