"""Sweeps over structure, budgets, running records, and runs that are added later."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from common import HALVING, ZIGZAG, busy_job, square, wavy
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jaxsim as js
from jaxsim.engine.axes import read_axes
from jaxsim.engine.batch import Batch
from jaxsim.engine.groups import make_groups
from jaxsim.run.setup import Setup

ONE, TWO = (kind(0.01, 0.1, js.Uniform()) for kind in (js.SPSA1, js.SPSA2))
SMALL = {"runs": 5, "steps": 20, "seed": 3}


def spent(at):
    return js.Trace(lambda step: step.counts["evaluations"], at=at, whole_step=True)


def zigzag(order, exploration=None):
    return js.SPSA1(0.001, 0.1, exploration or js.ZigZag(js.Uniform(), order))


@pytest.mark.parametrize(
    ("path", "values", "alone"),
    [
        ("method", [ONE, TWO], lambda method: (method, square)),
        ("method.exploration", [js.Uniform(), js.Sphere()], lambda kind: (zigzag(1, kind), square)),
        ("method.exploration.order", [1, 2], lambda order: (zigzag(order), square)),
        ("method.baseline", [None, 0.5], lambda rate: (zigzag(1).with_setting("baseline", rate), square)),
        ("objective", [js.Noisy(square, 0.1), js.Noisy(wavy, 0.1)], lambda objective: (zigzag(1), objective)),
    ],
)
def test_each_point_of_a_structural_sweep_equals_its_own_call(path, values, alone):
    swept = js.simulate(zigzag(1), square, [1, 2], sweep={path: values}, **SMALL)
    assert len(set(swept[path].values)) == 2
    for index, value in enumerate(values):
        point = swept.isel({path: index}, drop=True)
        xr.testing.assert_allclose(xr.Dataset(point.data_vars), js.simulate(*alone(value), [1, 2], **SMALL), rtol=1e-12)


def test_labelled_and_numeric_axes_mix_and_survive_netcdf(tmp_path):
    methods = {"one": ONE, "two": TWO, "one, wide": js.SPSA1(0.01, 0.3, js.Uniform())}
    sweep = {"method.step_size": [0.001, 0.002], "method": methods}
    result = js.simulate(None, square, [1, 2], sweep=sweep, record={"path": js.Trace(square, at=[0, 20])}, **SMALL)
    assert result["path"].dims == ("method.step_size", "method", "run", "step")
    assert result["evaluations"].isel({"method.step_size": 0, "run": 0}).values.tolist() == [20, 40, 20]
    alone = js.simulate(js.SPSA1(0.002, 0.3, js.Uniform()), square, [1, 2], **SMALL)
    np.testing.assert_allclose(result["theta"].sel({"method": "one, wide", "method.step_size": 0.002}), alone["theta"])
    result.to_netcdf(tmp_path / "result.nc")
    assert xr.load_dataset(tmp_path / "result.nc").identical(result)


@given(st.lists(st.tuples(st.sampled_from([js.SPSA1, js.SPSA2]), st.integers(1, 2), st.floats(0.1, 1)), min_size=1))
def test_points_that_share_a_program_share_a_group_and_keep_their_numbers(points):
    methods = [kind(0.01, gain, js.ZigZag(js.Uniform(), order)) for kind, order, gain in points]
    axes = read_axes({"method.step_size": [1, 2, 3], "method": methods})
    groups = make_groups(Setup(ONE, square, np.ones(1), {}), axes)
    assert len(groups) == len({point[:2] for point in points})
    assert sorted(index for group in groups for index in group.indices[1]) == list(range(len(points)))
    for group in groups:
        assert group.columns["method.gain"].values.tolist() == [points[index][2] for index in group.indices[1]]
        assert group.columns["method.step_size"].values.tolist() == [1, 2, 3]


class Doubled(js.Gain):
    eps: float

    def __post_init__(self):
        vars(self)["twice"] = 2 * self.eps


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ({"objective.sigma": [0.1, 0.2, 0.3]}, [[0, 1, 2]]),
        ({"objective.correlation": [0.5, 0.0, 0.9]}, [[0, 2], [1]]),  # At its default, it leaves the program.
        ({"objective.config.a": [1.0, 2.0, 3.0]}, [[0, 1, 2]]),
        ({"objective.config.k": [1, 2, 1]}, [[0, 2], [1]]),
        ({"theta0": [np.ones(2), np.ones(3), np.zeros(2)]}, [[0, 2], [1]]),
        ({"method.gain.eps": [0.1, 0.2, 0.1]}, [[0, 2], [1]]),  # Another number is derived from it.
    ],
)
def test_a_number_that_changes_more_than_itself_starts_a_group(sweep, expected):
    objective = js.Noisy(js.Objective(lambda x, config: square(x), config={"a": 1.0, "k": 1}), 0.1)
    setup = Setup(js.SPSA2(0.1, Doubled(0.1), js.Uniform()), objective, np.ones(2), {})
    groups = make_groups(setup, read_axes(sweep))
    assert [group.indices[0].tolist() for group in groups] == expected
    (values,) = sweep.values()
    for group in groups:
        for column in group.columns.values():
            np.testing.assert_array_equal(column.values, [values[index] for index in group.indices[0]])


@pytest.mark.slow
def test_many_brief_points_share_tiles_and_equal_their_own_calls(monkeypatch):
    tiles, begin_tile = [], Batch.begin_tile
    monkeypatch.setattr(Batch, "begin_tile", lambda batch, index: tiles.append(index) or begin_tile(batch, index))

    def thetas(step_sizes):
        method, sweep = js.SPSA2(0.1, 0.1, js.Uniform()), {"method.step_size": step_sizes}
        return js.simulate(method, square, [1, 2], runs=100, steps=5, sweep=sweep)["theta"]

    step_sizes = np.linspace(0.01, 0.1, 200)
    many = thetas(step_sizes)
    assert len(tiles) < len(step_sizes) / 2
    xr.testing.assert_allclose(many[[3, 150]], thetas(step_sizes[[3, 150]]), rtol=1e-12)


@pytest.mark.slow
def test_a_sweep_over_the_dimension_is_padded_and_has_one_checkpoint(tmp_path):
    problems = {d: (js.Quadratic.isotropic(d), np.ones(d)) for d in (3, 1)}

    def job(steps, **options):
        record = {"mean": js.Mean(), "pair": js.Trace(lambda x: jnp.stack([x[0], x.sum(), 0.0]), at=[5])}
        sweep = {("objective", "theta0"): problems, "method": {"ray": js.RayOracle(), "two": TWO}}
        return js.simulate(None, None, None, runs=4, steps=steps, sweep=sweep, record=record, **options)

    job(10, checkpoint=tmp_path)
    result = job(20, checkpoint=tmp_path)
    xr.testing.assert_identical(result, job(20))
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.npz"]
    assert result["pair"].dims[-1] == "pair_dim0" and not result["no_curvature"].any()
    small = result.sel({"objective": 1, "method": "two"})
    alone = js.simulate(TWO, *problems[1], runs=4, steps=20, record={"mean": js.Mean()})
    assert np.isnan(small["mean"][:, 1:]).all() and not small["diverged"].any()
    np.testing.assert_array_equal(js.unravel(small, "mean"), alone["mean"])
    with pytest.raises(ValueError, match="Select one point"):
        js.unravel(result)


def test_a_part_that_derives_a_number_derives_it_at_each_point():
    class Shift(js.Method):
        a: float
        b: float
        product: float = 0.0

        def __post_init__(self):
            vars(self)["product"] = float(self.a * self.b)

        def advance(self, state, oracle, key, n):
            return state.replace(x=state.x + self.product), js.Info()

    sweep = {"method.a": [1.0, 2.0], "method.b": [1.0, 10.0]}
    result = js.simulate(Shift(1.0, 0.0), square, 0.0, runs=1, steps=1, sweep=sweep)
    assert result["theta"].values.ravel().tolist() == [1, 10, 2, 20]


@pytest.mark.parametrize("start", [np.ones(3), lambda key: jax.random.normal(key, (3,)), js.PerRun(np.ones((1, 3)))])
def test_one_swept_number_starts_every_coordinate_and_swept_settings_may_be_blank(start):
    sweep = {"theta0": {"twos": 2, "given": [1, 2, 3]}, "method.step_size": [0.1], "method.gain": [0.1]}
    result = js.simulate(js.SPSA2(None, None, js.Uniform()), square, start, runs=1, steps=0, sweep=sweep)
    assert result["theta"].values.reshape(2, 3).tolist() == [[2, 2, 2], [1, 2, 3]]


def test_whole_numbers_that_label_swept_arrays_are_plotted_as_numbers():
    sweep = {"objective.spectrum": {rank: js.Quadratic.low_rank(4, rank).spectrum for rank in (1, 4)}}
    result = js.simulate(
        TWO, js.Quadratic.isotropic(4), np.ones(4), sweep=sweep, record={"m": js.Mean(square)}, **SMALL
    )
    ax = js.plots.scaling(result, "m", over="objective.spectrum", ax=Figure().add_subplot())
    assert list(ax.lines[0].get_xdata()) == [1, 4]


def test_a_window_that_a_budgets_steps_leap_over_is_announced():
    with pytest.warns(js.RunWarning, match="no step ends between"):
        assert np.isnan(js.simulate(TWO, square, 1.0, runs=1, budget=11, record={"m": js.Mean(after=10)})["m"])


def test_names_that_would_clash_or_not_store_are_settled_before_the_run(tmp_path):
    record = {"a": js.Trace(at=[1]), "b": js.Trace(at=[2]), "a_step": js.Mean()}
    for change in ({"record": record}, {"record": {"method": js.Mean()}, "sweep": {"method": [ONE]}}):
        with pytest.raises(ValueError, match="two things named"):
            js.simulate(ONE, square, 1.0, runs=1, steps=10**9, **change)
    objective = js.Objective(lambda x, p: p["layer/w"] * x**2, p={"layer/w": 1.0})
    result = js.simulate(HALVING, objective, 8.0, runs=1, steps=1, sweep={"objective.p.layer/w": [1, 0.5]})
    result.to_netcdf(tmp_path / "result.nc")
    assert xr.load_dataset(tmp_path / "result.nc")["theta"].sel({"objective.p.layer.w": 0.5}) == pytest.approx(6)


def test_a_trace_too_long_to_hold_is_refused_before_it_is_listed(monkeypatch):
    monkeypatch.setattr(js.Trace, "stops", None)
    with pytest.raises(MemoryError, match="the trace 't'"):
        js.simulate(ONE, square, 1.0, runs=100, steps=2 * 10**9, record={"t": js.Trace(at=range(2 * 10**9))})


def test_no_mean_skips_a_diverged_run():
    sweep, record = {"method.step_size": [0.001, 0.15]}, {"loss": js.Mean(square, after=190)}
    with pytest.warns(js.RunWarning, match=r"\+inf"):
        result = js.simulate(ONE, square, 1.0, runs=100, steps=200, sweep=sweep, record=record)
    assert 0 < result["diverged"][1].sum() < 100
    assert result["loss"].mean("run").values.tolist() == [pytest.approx(0.8, abs=0.3), np.inf]


def test_running_records_equal_those_of_shorter_runs():
    at = [3, 4, 9, 30]
    record = {"all": js.Trace(at=range(31)), "mean": js.Mean(after=3, at=at), "hit": js.FirstHit(below=0.9, at=at)}
    result = js.simulate(ZIGZAG, wavy, 1.0, runs=40, steps=30, record=record)
    path = result["all"].values[..., 0]
    assert np.isnan(result["mean"][:, 0]).all()
    np.testing.assert_allclose(result["mean"][:, 1:, 0].T, [path[:, 4 : n + 1].mean(1) for n in at[1:]])
    hits = np.where(path < 0.9, np.arange(31), np.inf)
    np.testing.assert_array_equal(result["hit"][..., 0].T, [hits[:, : n + 1].min(1) for n in at])


def test_a_dict_valued_record_keeps_its_keys():
    def parts(x):
        return {"square": x**2, "more": {"pair": jnp.stack([x, -x])}}

    result = js.simulate(HALVING, square, 8.0, runs=1, steps=2, record={"m": js.Mean(parts), "t": js.Trace(parts, [1])})
    assert result["t.more.pair"].dims == ("run", "step", "t.more.pair_dim0")
    found = [result[name].values.ravel() for name in ("m.square", "m.more.pair", "t.square", "t.more.pair")]
    np.testing.assert_allclose(np.concatenate(found), [10, 3, -3, 16, 4, -4])


class Erratic(js.Method):
    """Spends 0 to 3 evaluations a step, at random."""

    def advance(self, state, oracle, key, n):
        return state.replace(x=state.x - 1), js.Info(counts={"evaluations": jax.random.randint(key, (), 0, 4)})


@pytest.mark.parametrize(
    "method",
    [
        TWO,
        js.SPSA1(0.01, js.ObjectiveGain(0.1, -9.0), js.Uniform(), baseline=0.1),
        js.OperationalRay(interval=3),
        Erratic(),
    ],
)
def test_a_budget_gives_what_the_steps_that_fit_in_it_give(method):
    budget, at = 41, [0, 7, 8, 20, 41]
    record = {"x": js.Trace(at=at), "mean": js.Mean(after=10, until=30), "hit": js.FirstHit(square, below=4.9)}
    result = js.simulate(method, square, [1, 2], runs=6, budget=budget, record=record)
    every = {"x": js.Trace(at=range(151)), "spent": spent(range(151))}
    whole = js.simulate(method, square, [1, 2], runs=6, steps=150, record=every)
    assert (result.attrs["budget"], result["step"].values.tolist()) == (budget, at)
    for run in range(6):
        x, cost, own = whole["x"].values[run], whole["spent"].values[run], result.isel(run=run)
        steps = [0, *(cost.searchsorted(at[1:], "right") - 1)]
        assert cost[-1] > budget and (own["moves"], own["evaluations"]) == (steps[-1], cost[steps[-1]])
        np.testing.assert_allclose(own["x"], x[steps], rtol=1e-6)
        np.testing.assert_allclose(own["mean"], x[(cost > 10) & (cost <= 30)].mean(0), rtol=1e-6)
        assert own["hit"] == np.where(((x**2).sum(1) < 4.9) & (cost <= budget), cost, np.inf).min()


@pytest.mark.slow
def test_one_budget_serves_methods_and_settings_of_any_cost(tmp_path):
    methods = {"two": TWO, "gradient": js.GradientDescent(0.1), "search": js.GradientDescent(optax.lbfgs())}

    def job(budget, **options):
        return js.simulate(None, wavy, [1, 2], runs=2, budget=budget, sweep={"method": methods}, **options)

    job(9, checkpoint=tmp_path)
    result = job(21, checkpoint=tmp_path).isel(run=0)
    xr.testing.assert_allclose(result, job(21).isel(run=0))
    assert result["moves"].values.tolist()[:2] == [10, 21] and 10 < result["gradient_evaluations"][2] <= 21
    sweep = {"method.interval": [2, 5]}
    paced = js.simulate(js.OperationalRay(), square, [1, 2], runs=1, budget=10, sweep=sweep).squeeze()
    assert (paced["evaluations"].values.tolist(), paced["moves"].values.tolist()) == ([10, 10], [16, 40])


def test_a_divergence_under_a_budget_reads_infinite_from_its_own_evaluation():
    with pytest.warns(js.RunWarning):
        result = js.simulate(
            HALVING, lambda x: x**2 + 0 * jnp.log(x - 3), 8.0, runs=1, budget=9, record={"x": js.Trace(at=range(3, 8))}
        )
    np.testing.assert_allclose(result["x"].squeeze(), [4, 2, 2, np.inf, np.inf])


@pytest.mark.parametrize(
    ("method", "message"),
    [(js.SteeredRay(surveys_at_most=2), "without spending"), (js.OperationalRay(200), "201 evaluations before")],
)
def test_a_budget_that_cannot_be_met_is_refused(method, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(method, square, [1, 2], runs=1, budget=100)


@pytest.mark.slow
def test_ranges_of_runs_merge_into_the_whole(tmp_path):
    first, second = busy_job(runs=range(3)), busy_job(runs=range(3, 6))
    second.to_netcdf(tmp_path / "second.nc")
    whole, merged = busy_job(runs=6), js.merge([tmp_path / "second.nc", first])
    xr.testing.assert_allclose(merged, whole, rtol=1e-9)
    assert merged.attrs == whole.attrs and merged["diverged"].dtype == bool
    with pytest.raises(ValueError, match="counted twice, the first being run 3"):
        js.merge([merged, second])
    for change, message in [
        ({"seed": 1}, "seed is 0 in one and 1"),
        ({"steps": 40}, "steps is 50"),
        ({"sweep": {"objective.sigma": [0.0, 0.2]}}, "along 'objective.sigma'"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.merge([first, busy_job(runs=range(3, 6), **change)])


def test_functions_of_one_name_are_told_apart_by_merge():
    parts = [js.simulate(HALVING, lambda x, k=k: k * x**2, 1.0, runs=range(k, k + 1), steps=1) for k in (1, 2)]
    with pytest.raises(ValueError, match="the code of a function"):
        js.merge(parts)
    with pytest.raises(ValueError, match="jax_version differs"):
        js.merge([parts[0], parts[1].assign_attrs(jax_version="0")])


def test_a_method_is_selected_by_keyword():
    methods = {"short": js.SPSA2(0.25, 0.1, js.Rademacher()), "long": js.SPSA2(0.5, 0.1, js.Rademacher())}
    result = js.simulate(methods["short"], square, 8.0, runs=2, steps=1, sweep={"method": methods})
    for each in (result, result.isel(run=[0]), js.merge([result])):
        assert each["theta"].sel(method="short").mean() == pytest.approx(4)
        assert each.sel(method="long").theta.mean() == pytest.approx(0, abs=1e-12)
        assert (2 * each.theta).mean("run").sel(method="short") == pytest.approx(8)
        assert np.sqrt(abs(each.theta)).where(~each.diverged).sel(method="short").mean() == pytest.approx(2)
