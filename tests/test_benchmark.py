"""`benchmark`: its shares against closed forms, its intervals against simulated truths, and its command."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

import jaxsim as js
from jaxsim import cli, studies
from jaxsim.backends.cpu import Cpu
from jaxsim.benchmarking import profiles
from jaxsim.benchmarking.contenders import BUILT_IN, read_methods
from jaxsim.benchmarking.problems import read_problems
from jaxsim.cli import benchmark as options


def bowl(x):
    return jnp.sum(x**2)


def shrinking(factor):
    """Multiplies θ on the bowl by this factor for every two evaluations."""
    return js.SPSA2((1 - factor) / 2, 0.1, js.Rademacher())


BOWL = {"bowl": (bowl, [3.0], 0)}
SLOW = "=slow & $x_1$"


@pytest.fixture(scope="module")
def outcome():
    methods = {"fast": shrinking(0.5), SLOW: shrinking(0.9), "again": shrinking(0.5), "wild": shrinking(-1e200)}
    problems = BOWL | {"no best": js.Problem(bowl, lambda key: 2 + jax.random.uniform(key, (1,)))}
    return js.benchmark(methods, problems, budget=40, tolerances=[0.1, 1e-6])


def test_the_profile_is_that_of_the_closed_form(outcome):
    evaluations = outcome.data["evaluations"].values
    for method, factor in {"fast": 0.5, SLOW: 0.9}.items():
        left = factor ** (2 * (evaluations // 2))
        np.testing.assert_allclose(outcome.data["value"].sel({"method": method})[0, 0], 9 * left, rtol=1e-6)
        share = outcome.profiles.sel(group="bowl", method=method).value
        np.testing.assert_array_equal(share, np.mean([left <= 0.1, left <= 1e-6], axis=0))
    assert (outcome.results["runs"]["evaluations_spent"][:3] == 40).all()


def test_method_picks_along_its_axis_though_xarray_has_an_option_of_that_name(outcome):
    assert outcome.data["diverged"].sel(method="wild").all()
    assert not outcome.data.sel(method="fast", problem="bowl")["diverged"].any()
    assert not outcome.results["runs"].isel(run=0).diverged.sel(method="fast").any()
    assert (outcome.profiles.value.sel(method="wild") == 0).all()


def test_a_diverged_run_is_unsolved_and_is_told_of(outcome):
    assert outcome.data["diverged"].sel({"method": "wild"}).all()
    assert (outcome.profiles.sel(method="wild").value == 0).all()
    assert "wild: 64 of 64 runs diverged" in str(outcome)


def test_equal_methods_share_their_draws_and_neither_wins(outcome):
    values = outcome.data["value"].sel(problem="no best")
    assert (values[0] == values[2]).all() and len(np.unique(values[0, :, 0])) == values.sizes["run"]
    assert outcome.data["best"].values.tolist() == [0, values[0].min()]
    assert outcome.winners == dict.fromkeys(["bowl", "no best", "all problems"])
    assert "not resolved" in str(outcome)


def test_the_files_hold_the_table_and_the_data_with_labels_as_text(outcome, tmp_path):
    assert [path.name for path in outcome.save(tmp_path)] == ["benchmark.png", "benchmark.csv", "benchmark.nc"]
    table = pd.read_csv(tmp_path / "benchmark.csv")
    assert table["method"][1] == f"'{SLOW}" and table["solved"][:4].tolist() == [1, 0.5, 1, 0]
    with xr.open_datatree(tmp_path / "benchmark.nc") as tree:
        np.testing.assert_array_equal(tree["value"], outcome.data["value"])
        np.testing.assert_array_equal(tree["profiles/low"], outcome.profiles.low)
    assert r"=slow \& \$x\_1\$" in outcome.to_latex() and "=slow &amp; " in outcome._repr_html_()


class Leaper(js.MeasuringMethod):
    """Is at the optimum once it has paid for ten measurements, before its first step."""

    def opening(self):
        def leap(state, memo, values, n):
            return state.replace(x=0 * state.x), js.Info()

        return [js.Exchange(lambda state, key, n: js.Proposal([state.x] * 10), leap)]

    def propose(self, state, key, n):
        return js.Proposal([state.x])

    def update(self, state, memo, values, n):
        return state, js.Info()


def test_runs_are_judged_without_noise_and_only_for_what_they_have_paid():
    def tree_bowl(p):
        return bowl(p["a"]) + p["b"] ** 2

    noisy = js.Stochastic(lambda p, key: tree_bowl(p) + jax.random.normal(key))
    problems = BOWL | {"tree": {"objective": noisy, "start": {"a": [1, 2], "b": 3}, "value": tree_bowl}}
    values = js.benchmark(Leaper(), problems, budget=20, runs=2).data["value"]
    np.testing.assert_array_equal(values[0, :, 0], np.outer([9, 14], values["evaluations"] < 10))


def drawn_shares(rng, trials, families, runs, lead=0.0):
    """Flags whose chance differs widely by family, and somewhat by run. With no lead, their mean is a half."""
    odds = 2 * rng.normal(size=(trials, families, 1)) + 0.5 * rng.normal(size=(trials, 1, runs)) + lead
    return (rng.random(odds.shape) < special.expit(odds)).astype(float)


@pytest.mark.parametrize(("families", "runs"), [(2, 32), (5, 32), (54, 4), (54, 32)])
def test_intervals_cover_the_share_over_all_problems(families, runs):
    trials = 2_000
    _, low, high = profiles.interval(drawn_shares(np.random.default_rng(0), trials, families, runs))
    assert np.mean((low <= 0.5) & (high >= 0.5)) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / trials)


def test_equals_seldom_win_and_a_better_method_mostly_does():
    rng, trials = np.random.default_rng(1), 400

    def winners(families, lead):
        shares = np.stack([drawn_shares(rng, trials, families, 8, own) for own in (0, 0, lead)], axis=1)
        return np.array([profiles.contest_of(final, ["a", "b", "c"]).winner or "" for final in shares])

    assert np.mean(winners(5, lead=0) != "") < 0.05 + 3 * np.sqrt(0.05 * 0.95 / trials)
    assert np.mean(winners(24, lead=4) == "c") > 0.8


def test_a_win_is_paired():
    base = np.linspace(0, 0.9, 12)[:, None] + np.zeros(8)
    assert profiles.contest_of(np.array([base, base + 0.05]), ["a", "b"]).winner == "b"
    _, low, high = profiles.contest_of(np.array([base, base]), ["a", "b"]).leads["b"]
    assert -low == high > 0
    assert profiles.contest_of(np.array([base, base[::-1] + 0.05]), ["a", "b"]).winner is None


@given(arrays(float, st.tuples(st.integers(1, 6), st.integers(2, 6)), elements=st.sampled_from([0, 0.25, 1])))
def test_an_interval_has_width_and_more_instances_of_a_family_do_not_narrow_it(shares):
    def estimate(copies):
        family = ("problem", np.tile(np.arange(len(shares)), copies))
        coords = {"method": ["a"], "evaluations": [1], "family": family, "group": ("problem", 0 * family[1])}
        array = np.tile(shares, (copies, 1))[None, ..., None]
        return np.ravel(profiles.profile(xr.DataArray(array, coords, ("method", "problem", "run", "evaluations"))))

    value, low, high = estimate(1)
    assert 0 <= low <= value <= high <= 1 and low < high
    np.testing.assert_allclose(estimate(3), [value, low, high], atol=1e-12)


def test_names_give_methods_and_cocos_problems():
    methods = read_methods([*BUILT_IN, "cma-es", {"mine": shrinking(0.5)}], scale=3.0)
    assert [type(method).__name__ for method in methods.values()] == [*BUILT_IN, "Evosax", "SPSA2"]
    assert methods["cma-es"].std_init == 3
    chosen = read_problems(options.read_problems("f1-2,severe noise, multimodal"), 2, options.read_ranges("1,3-4"))
    assert list(chosen)[:4] == ["f1 i1", "f1 i3", "f1 i4", "f2 i1"] and len(chosen) == (2 + 9) * 3
    assert (chosen["f2 i3"].family, chosen["f2 i3"].best) == ("f2", js.BBOB(2, 2, 3).f_opt)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": "CMA"}, "jaxsim has AdaptiveSPSA.*evosax has .*CMA_ES"),
        ({"methods": ["SPSA2", "SPSA2"]}, "Two methods"),
        ({"methods": js.AdaptiveSPSA}, "must be a name"),
        ({"methods": []}, "empty"),
        ({"problems": {}}, "no problems"),
        ({"problems": "bbo"}, "'exact'"),
        ({"problems": {"a": bowl}}, r"\(objective, start\)"),
        ({"problems": {"a": (bowl, [1.0], np.nan)}}, "finite number"),
        ({"problems": {"a": (bowl, [1.0], 2)}}, "above its best"),
        ({"problems": {"a": (jnp.log, [-1.0])}}, "no finite value"),
        ({"problems": {"a": (js.Stochastic(lambda x, key: x), [1.0])}}, "value="),
        ({"dimension": 3}, "do nothing"),
        ({"tolerances": 1}, "between 0 and 1"),
        ({"runs": 1}, "runs"),
        ({"scale": 0}, "scale"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.benchmark(**{"methods": "SPSA2", "problems": BOWL} | arguments)


def command(*args):
    with pytest.raises(SystemExit) as stop:
        cli.main(["benchmark", *map(str, args)])
    return stop.value.code


MINE = """
import jaxsim as js
bold = js.SPSA2(0.25, 0.1, js.Rademacher())
others = {"timid": js.SPSA2(0.001, 0.1, js.Rademacher())}
problems = {"bowl": (lambda x: x @ x, [3.0], 0)}
"""


def test_the_command_takes_the_users_own_resumes_and_keeps_earlier_results(tmp_path, capsys, monkeypatch):
    (mine := tmp_path / "mine.py").write_text(MINE)
    args = ["--methods", f"{mine}:bold,{mine}:others", "--problems", f"{mine}:problems", "--budget", 40]
    args += ["--out", tmp_path, "--checkpoint", tmp_path / "saved"]
    assert command(*args) == 0 and "bold over timid" in capsys.readouterr().out
    first = (tmp_path / "benchmark.csv").read_bytes()
    assert pd.read_csv(tmp_path / "benchmark.csv")["winner"].tolist() == ["bold", "bold"]
    assert "--overwrite" in command(*args)
    advance = Cpu.advance

    def only_for_a_trial(self, device, inputs, carry, schedule):
        assert schedule.lasts.max() < 10  # Of the 20 steps.
        return advance(self, device, inputs, carry, schedule)

    monkeypatch.setattr(Cpu, "advance", only_for_a_trial)
    assert command(*args, "--overwrite") == 0 and (tmp_path / "benchmark.csv").read_bytes() == first
    assert "benchmark" not in studies.catalogue()


@pytest.mark.slow
def test_a_checkpoint_takes_more_runs_and_a_larger_budget(tmp_path):
    def values(**sizes):
        return js.benchmark(shrinking(0.9), {"noisy": (js.Noisy(bowl, 0.1), [1, 2], 0)}, **sizes).data["value"]

    values(budget=50, runs=2, checkpoint=tmp_path)
    np.testing.assert_allclose(values(budget=80, runs=4, checkpoint=tmp_path), values(budget=80, runs=4), rtol=1e-12)


def test_the_help_has_the_defaults_of_the_function():
    defaults = js.benchmark.__kwdefaults__
    assert options.read_methods(options.OPTIONS["methods"].default) == list(js.benchmark.__defaults__[0])
    assert all(int(options.OPTIONS[name].default) == defaults[name] for name in ("budget", "runs"))


@pytest.mark.slow
def test_without_the_extra_the_command_says_what_to_install(tmp_path):
    hidden = "import sys; sys.modules.update(bbobax=None, evosax=None); from jaxsim.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", hidden, "benchmark", "--out", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 1 and "`baselines` extra" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_on_cocos_problems_the_values_are_those_of_a_separate_simulation():
    outcome = js.benchmark("SNES", [1, 101], dimension=2, instances=[1, 2], budget=600, runs=4, seed=3)
    problem, record = js.BBOB(101, 2, 2), {"value": js.Trace(js.BBOB(101, 2, 2), at=[0, 600])}
    alone = js.simulate(js.Evosax("SNES", std_init=2), problem, [0, 0], runs=4, budget=600, seed=3, record=record)
    ours = outcome.data["value"].sel(problem="f101 i2", evaluations=[0, 600])[0]
    np.testing.assert_allclose(ours, alone["value"], atol=1e-9)
    assert outcome.profiles.sel(group="separable").value[0, -1] == 1


class Forked(js.Part):
    """One of many costly functions, chosen by a number."""

    which: int

    def __call__(self, x):
        return jax.lax.switch(self.which, [lambda x, k=k: jnp.sin(k * jnp.outer(x, x)).sum() for k in range(1, 9)], x)


@pytest.mark.slow
def test_a_tile_keeps_to_one_point_where_the_sweep_chooses_a_branch(monkeypatch):
    tilings, build = [], Cpu.__init__

    def noting(self, *args):
        build(self, *args)
        tilings.append(self.tiling)

    def thetas(sweep, backend):
        method, start = shrinking(0.99), np.linspace(0, 1, 12)
        return js.simulate(method, Forked(0), start, runs=2, steps=3, sweep=sweep, backend=backend)["theta"]

    monkeypatch.setattr(Cpu, "__init__", noting)
    by_branch = {"objective": [Forked(0), Forked(3), Forked(7)]}
    np.testing.assert_allclose(thetas(by_branch, "cpu"), thetas(by_branch, "reference"), rtol=1e-9)
    thetas({"method.gain": [0.1, 0.2, 0.3]}, "cpu")
    assert [tiling.one_point for tiling in tilings] == [True, False]
