import jax.numpy as jnp
import numpy as np
import pytest
from common import square
from matplotlib.figure import Figure

import jaxsim as js
from jaxsim import plots


@pytest.fixture(scope="module")
def result():
    record = {"loss": js.Trace(square, at=range(0, 201, 10)), "final": js.Mean(square, after=100)}
    sweep = {"method.step_size": [0.001, 0.12], "method.gain": [0.1, 0.5]}
    with pytest.warns(js.RunWarning):
        return js.simulate(
            js.SPSA1(0.1, 0.1, js.Uniform()), jnp.square, 1.0, runs=101, steps=200, sweep=sweep, record=record
        )


@pytest.fixture
def ax():
    return Figure().add_subplot()


def legend(ax):
    return " ".join(text.get_text() for text in ax.get_legend().get_texts())


def test_paths_and_loss_curves_draw_the_median_and_count_diverged_runs(result, ax):
    assert plots.paths(result, "loss", samples=0, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result["loss"][0, 0].median("run"))
    assert f"{int(result['diverged'][1, 0].sum())} of 101 diverged" in legend(ax)
    assert len({line.get_linestyle() for line in ax.lines}) == 4
    curve = plots.loss_curve(result, "loss")
    assert curve.lines[0].get_xdata()[-1] == 200 and "diverged" in legend(curve)


def test_scaling_marks_a_point_that_divergence_spoils(result, ax):
    plots.scaling(result.isel({"method.gain": 0}), "final", over="method.step_size", predicted=[1, 2], ax=ax)
    assert ax.lines[0].get_ydata()[0] == pytest.approx(result["final"][0, 0].var(ddof=1))
    assert (ax.lines[-1].get_marker(), ax.lines[-1].get_xdata(), ax.get_yscale()) == ("x", [0.12], "log")


def test_a_histogram_leaves_out_the_area_of_diverged_runs(result, ax):
    point = result.isel({"method.step_size": 1, "method.gain": 0})
    edges, density = plots.histogram(point, "theta", mean=0, variance=1, ax=ax).lines[0].get_data()
    assert np.diff(edges) @ density[1:] == pytest.approx(1 - point["diverged"].mean())


def test_a_map_shows_the_median_and_the_share_that_diverged(result, ax):
    plots.heatmap(result, "final", ax=ax)
    assert ax.images[0].get_array()[0, 1] == result["final"][0, 1].median()
    assert len(ax.texts) == result["diverged"].any("run").sum()
    with pytest.raises(ValueError, match="also varies along 'step'"):
        plots.heatmap(result, "loss", ax=ax)


@pytest.mark.parametrize("starts", [{1: 0.5, 100: 2.0}, {1.0: [0.5, 1.0], 100.0: [2.0, 1.0]}])
def test_points_lie_at_the_numbers_that_label_them(starts, ax):
    method = js.SPSA2(0.1, 0.1, js.Uniform())
    result = js.simulate(method, square, starts[1], runs=4, steps=1, sweep={"theta0": starts})
    plots.scaling(result, "theta", over="theta0", ax=ax)
    assert list(ax.lines[0].get_xdata()) == [1, 100]
