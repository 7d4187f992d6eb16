"""What the command makes of its arguments, and how it treats its folder, its output and its compiled programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pandas as pd
import platformdirs
import pytest
import xarray as xr
from common import start_python
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js
from jaxsim import cli, studies
from jaxsim.cli import program_cache
from jaxsim.cli.functions import import_function
from jaxsim.cli.numbers import number, numbers
from jaxsim.stats import Estimate
from jaxsim.studies._frame import Study


def command(*args):
    with pytest.raises(SystemExit) as stop:
        cli.main(list(map(str, args)))
    return stop.value.code


@pytest.fixture
def calls(monkeypatch):
    """Replaces the studies' work by one finding, and lists the options that each was given."""
    given_options = []

    def run(name, **options):
        given_options.append(options)
        study = Study(name, full=False, seed=0, checkpoint=None)
        study.check("A claim", "ε = 1", Estimate(1, 0.9, 1.1), low=0)
        study.axes(1)
        return study

    monkeypatch.setattr(studies, "run", run)
    return given_options


@pytest.mark.parametrize(
    ("text", "kind", "meant"),
    [
        ("0.05,0.1", float, [0.05, 0.1]),
        ("0.5,1", float, [0.5, 1]),
        ("1,0.5", float, [1, 0.5]),
        ("1,2,3", float, [1, 2, 3]),
        ("−1,-1", float, [-1, -1]),
        ("0, 5", float, [0, 5]),
        ("[0,5]", float, [0, 5]),
        ("0.1; 1.000", float, [0.1, 1]),
        ("1e-3,1e-2", float, [0.001, 0.01]),
        ("2,8", int, [2, 8]),
        ("2,8,32", int, [2, 8, 32]),
        ("2,8,32,128,512", int, [2, 8, 32, 128, 512]),
        ("512,128,32", int, [512, 128, 32]),
        ("16,1024", int, [16, 1024]),
        ("16 1_024", int, [16, 1024]),
    ],
)
def test_a_list_with_one_meaning_is_read(text, kind, meant):
    assert numbers(text, kind) == meant


@pytest.mark.parametrize(
    ("text", "kind", "meanings"),
    [
        ("0,5", float, [[0, 5], [0.5]]),
        ("-1,5e-3", float, [[-1, 0.005], [-0.0015]]),
        ("0,5; 1,5", float, [[0, 5, 1, 5], [0.5, 1.5]]),
        ("0,1,0,5", float, [[0, 1, 0, 5], [0.1, 0.5]]),
        ("0,05,0,1", float, [[0, 5, 0, 1], [0.05, 0.1]]),
        ("1,000", float, [[1, 0], [1], [1000]]),
        ("1,234.5", float, [[1, 234.5], [1234.5]]),
        ("16,1,024", int, [[16, 1, 24], [16, 1024]]),
        ("16,1,500", int, [[16, 1, 500], [16, 1500]]),
        ("16, 2,500", int, [[16, 2, 500], [16, 2500]]),
        ("1 024", int, [[1, 24], [1024]]),
    ],
)
def test_an_ambiguous_list_is_told_how_to_write_each_meaning(text, kind, meanings):
    with pytest.raises(ValueError, match="ambiguous") as refusal:
        numbers(text, kind)
    offered = re.findall(r' (?:write|or) ("[^"]*"|[-\d.e]*\d)', str(refusal.value))
    assert [numbers(spelling.strip('"'), kind) for spelling in offered] == meanings


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from([",", ", ", " "]))
def test_floats_as_python_prints_them_are_read_back(values, separator):
    assert numbers(separator.join(map(repr, values)), float) == values


def test_single_numbers():
    assert [number(text, int) for text in ("5e5", "10_000", "10.0", str(2**63 - 1))] == [5e5, 1e4, 10, 2**63 - 1]
    assert number("1.000", float) == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["noise", "--sigma", "0,5"], "--sigma: '0,5' is ambiguous"),
        (["deff", "--dimensions", "16,1,024"], '"16, 1024"'),
        (["deff", "--dimensions", "16,2.000"], "Write 2000 or 2."),
        (["noise", "--runs", "10.000"], "Write 10000 or 10."),
        (["noise", "--runs", "10,000"], "Write 10000 or 10."),
        (["noise", "--steps", "1.000.000"], "Write 1000000."),
        (["noise", "--eps", "0,1"], "as in 0.1"),
        (["noise", "--runs", "inf"], "not a whole number"),
        (["noise", "--eps", "nan"], "not a number"),
    ],
)
def test_a_doubtful_number_stops_the_command(args, message, tmp_path):
    assert message in command(*args, "--out", tmp_path)


def test_a_tilde_is_the_home_folder(calls, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "f.py").write_text("def loss(x):\n    return 7\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    assert command("bias", "--out=~/res", "--objective=~/f.py:loss", "--checkpoint=~/saved") == 0
    assert command("mnist", "--out=~/res", "--data=~/digits") == 0
    assert (calls[0]["objective"](0), calls[0]["checkpoint"], calls[1]["data"]) == (7, home / "saved", home / "digits")
    assert (home / "res/bias.nc").exists() and list(tmp_path.iterdir()) == [home]


@pytest.mark.parametrize("is_marked", [True, False], ids=["package", "plain folder"])
@pytest.mark.parametrize("line", ["from .constants import A", "from {}.constants import A", "from constants import A"])
def test_a_file_imports_its_neighbours(line, is_marked, tmp_path, monkeypatch):
    folder = tmp_path / "lab"
    folder.mkdir()
    (folder / "constants.py").write_text("A = 3\n")
    (folder / "m.py").write_text(f"{line.format('lab')}\ndef loss(x):\n    return A * x\n")
    if is_marked:
        (folder / "__init__.py").write_text("from .m import loss\n")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    try:
        assert import_function("lab/m.py:loss")(2) == 6
    finally:
        for name in ("lab", "lab.m", "lab.constants", "constants"):
            sys.modules.pop(name, None)


def test_a_command_writes_the_figures_asked_for_and_its_findings(calls, tmp_path):
    assert "one or more of png, pdf, svg" in command("bias", "--out", tmp_path, "--figure", "eps")
    assert not calls
    assert command("bias", "--out", tmp_path, "--figure", "pdf,SVG") == 0
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".nc", ".pdf", ".svg"]
    assert (tmp_path / "bias.pdf").read_bytes().startswith(b"%PDF") and b"<svg" in (tmp_path / "bias.svg").read_bytes()
    (row,) = pd.read_csv(tmp_path / "bias.csv").drop(columns=["predicted", "source"]).values.tolist()
    assert row == ["A claim", "ε = 1", "≥ 0", 1, 0.9, 1.1, "holds"]


def test_a_study_shows_its_tables_and_saves_from_python(calls, tmp_path):
    study = studies.run("bias")
    study.show("<b>", "=50%", Estimate(2, 1, 3))
    caption = "A claim: HOLDS (our own question)"
    assert caption in repr(study) and f"<caption>{caption}</caption>" in study._repr_html_()
    assert "<caption>&lt;b&gt;</caption>" in study._repr_html_() and ",'=50%," in study.to_csv()
    assert r"$\varepsilon$ = 1 & $\ge$ 0 & $1\;[0.9, 1.1]$ & holds \\" in study.to_latex()
    files = study.save(tmp_path / "new", figure="svg")
    assert sorted(files) == sorted((tmp_path / "new").iterdir())
    with pytest.raises(FileExistsError, match="overwrite=True"):
        study.save(tmp_path / "new")


class Killed(BaseException):
    pass


@pytest.mark.parametrize(("name", "files_before"), [("bias", 1), ("bias", 2), ("all", 1), ("all", 4)])
def test_a_command_killed_between_its_files_runs_again(name, files_before, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "catalogue", lambda: {"bias": "", "noise": ""})
    replace, written = Path.replace, []

    def replace_until_killed(partial, path):
        if len(written) == files_before:
            raise Killed
        written.append(replace(partial, path))

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", replace_until_killed)
        cli.main([name, "--out", str(tmp_path)])
    assert "--overwrite" in command(name, "--out", tmp_path, "--seed", 1)
    assert command(name, "--out", tmp_path) == 0
    assert (tmp_path / "bias.png").exists() and not list(tmp_path.glob("*.unfinished"))
    assert "--overwrite" in command(name, "--out", tmp_path)


def test_redirected_output_keeps_its_symbols_under_cp1252():
    code = """if True:
        import contextlib
        from jaxsim.cli import main
        with contextlib.suppress(SystemExit):
            main(["--help"])
        print("Σ ≥ 1")
        main(["σ"])
    """
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(Path(js.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, encoding="utf-8", timeout=100)
    assert "θ*" in done.stdout and "Σ ≥ 1" in done.stdout and "'σ'" in done.stderr


@pytest.fixture
def cache_home(calls, tmp_path, monkeypatch):
    """The user's cache folder, with JAX's cache switched on. JAX's settings are put back afterwards."""
    home = tmp_path / "cache"
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, **options: home / name)
    monkeypatch.chdir(tmp_path)
    before = {name: value for name, value in jax.config.values.items() if "cache" in name}
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", None)
    yield home
    for name, value in before.items():
        jax.config.update(name, value)


def test_each_kind_of_processor_has_its_own_bounded_cache(cache_home, tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "CPU_INFO", tmp_path / "cpuinfo")

    def folder_on(flags, megahertz):
        program_cache.CPU_INFO.write_text(f"model\t: 1\ncpu MHz\t: {megahertz}\nflags\t: {flags}\n")
        jax.config.update("jax_compilation_cache_dir", None)
        assert command("bias", "--overwrite") == 0
        return Path(jax.config.jax_compilation_cache_dir)

    folder = folder_on("avx2", 2000)
    assert folder == folder_on("avx2", 3000) != folder_on("avx2 avx512f", 2000)
    assert folder.is_relative_to(cache_home) and jax.config.jax_compilation_cache_max_size > 0


@pytest.mark.parametrize(
    ("setting", "value"), [("jax_compilation_cache_dir", "elsewhere"), ("jax_enable_compilation_cache", False)]
)
def test_the_users_own_cache_settings_stand(setting, value, cache_home):
    jax.config.update(setting, value)
    before = dict(jax.config.values)
    assert command("bias") == 0
    assert jax.config.values == before and not cache_home.exists()


def test_a_cache_folder_that_cannot_be_made_stops_no_command(cache_home):
    cache_home.write_text("A file is in the way.")
    assert command("bias") == 0 and jax.config.jax_compilation_cache_dir is None


COUNTING_COMMAND = """
    import atexit, collections, jax
    from jaxsim.cli import main
    events = collections.Counter()
    jax.monitoring.register_event_listener(lambda event, **details: events.update([event.rpartition("/")[2]]))
    atexit.register(lambda: print(events["cache_hits"], events["compile_requests_use_cache"]))
    main()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache folder on Linux.")
def test_commands_share_their_programs_side_by_side_and_get_over_a_damaged_cache(tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text("import jaxsim as js\nproblem = (js.Noisy(lambda x: x @ x, 0.1), [3.0], 0)")
    env = {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}
    env |= {"PYTHONPATH": str(Path(js.__file__).parents[1]), "MPLCONFIGDIR": matplotlib.get_cachedir()}

    def start(out):
        args = ["benchmark", "--methods", "SPSA2", "--problems", f"{mine}:problem", "--budget", 40]
        return start_python(COUNTING_COMMAND, *args, "--out", tmp_path / out, **env)

    def compilations(process):
        output, errors = process.communicate(timeout=300)
        assert (process.returncode, errors) == (0, "")
        hits, requests = map(int, output.split()[-2:])
        assert requests > 0
        return requests - hits

    side_by_side = [start("first"), start("second")]
    assert sum(map(compilations, side_by_side)) > 0

    *_, unfinished, damaged = sorted(tmp_path.glob("jaxsim-zo/*/*-cache"), key=lambda path: path.stat().st_size)
    for entry in (unfinished, damaged):
        entry.write_bytes(entry.read_bytes()[:100])
    time_of_use = unfinished.with_name(unfinished.name.removesuffix("-cache") + "-atime")
    time_of_use.unlink()
    assert compilations(start("third")) == 2 and time_of_use.exists()

    first, second, third = (xr.load_dataset(tmp_path / out / "benchmark.nc") for out in ("first", "second", "third"))
    assert first["value"].equals(second["value"]) and first["value"].equals(third["value"])
