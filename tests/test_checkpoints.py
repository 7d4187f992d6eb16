import errno
import json
import os
import signal
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from common import HALVING, ZIGZAG, busy_job, square, start_python, wavy

import jaxsim as js
from jaxsim import storage
from jaxsim.engine.batch import Batch

LONG = 120_000
JOB = f"""
    import os, sys, common
    if sys.argv[3:]:  # Die in the middle of the third write.
        from jaxsim import storage
        fsync, calls = os.fsync, []
        def die(descriptor):
            calls.append(fsync(descriptor))
            if len(calls) == 3:
                os.ftruncate(descriptor, 1000)
                os.kill(os.getpid(), 9)
        storage.os.fsync = die
    common.busy_job({LONG}, checkpoint=sys.argv[1], checkpoint_every=float(sys.argv[2]))
"""


def done(path):
    return storage.read(path, "jaxsim checkpoint", 2)[0]["blocks"][0]["done"] if path.exists() else -2


def wait_for(condition, process):
    deadline = time.monotonic() + 100
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_killed_runs_resume_to_the_same_bits(tmp_path):
    path = tmp_path / "job.ckpt"
    with start_python(JOB, path, 0, "during a write") as process:
        assert process.wait(100) == -signal.SIGKILL
    assert path.with_name("job.ckpt.partial").stat().st_size == 1000
    reached = done(path)
    with start_python(JOB, path, 0) as process:
        wait_for(lambda: done(path) > reached, process)
        process.kill()
    assert 0 < reached < done(path) < LONG
    xr.testing.assert_identical(busy_job(LONG, checkpoint=path), busy_job(LONG))
    assert os.listdir(tmp_path) == ["job.ckpt"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(number, tmp_path):
    code = """
        import os, signal, sys, common
        from jaxsim.engine import driver
        signal.signal(signal.SIGINT, signal.default_int_handler)
        advance = driver.advance
        def signalling(batches, *args):
            if batches[0].done > 0:
                os.kill(os.getpid(), int(sys.argv[2]))
            return advance(batches, *args)
        driver.advance = signalling
        common.busy_job(10**9, checkpoint=sys.argv[1], checkpoint_every=3600)
    """
    with start_python(code, tmp_path / "job", int(number)) as process:
        assert process.wait(100) == -number
    steps = done(tmp_path / "job") + 10
    assert steps > 10
    xr.testing.assert_identical(busy_job(steps, checkpoint=tmp_path / "job"), busy_job(steps))


@pytest.mark.slow
def test_ctrl_c_ends_a_run_without_a_checkpoint():
    code = """
        import signal, common
        signal.signal(signal.SIGINT, signal.default_int_handler)
        common.busy_job(10**9, progress=True)
    """
    with start_python(code) as process:
        while "step/s" not in process.stderr.read(200):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]


def test_a_finished_run_can_be_read_again_and_extended(tmp_path):
    def run(steps, at, **options):
        record = {"mean": js.Mean(after=3), "path": js.Trace(at=at)}
        return js.simulate(ZIGZAG, wavy, 1.0, runs=70, steps=steps, record=record, **options)

    path = tmp_path / "new folder" / "job"
    first = run(100, [0, 50], checkpoint=path)
    xr.testing.assert_identical(run(100, [0, 50], checkpoint=path), first)
    xr.testing.assert_identical(run(333, [50, 200], checkpoint=path), run(333, [50, 200]))
    with pytest.raises(js.CheckpointError, match="past steps=100"):
        run(100, [50], checkpoint=path)
    with pytest.raises(js.CheckpointError, match="did not trace 'path' at step 60"):
        run(400, [60], checkpoint=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"runs": 2}, "runs was 3 and is 2"),
        ({"eps": 0.2}, "method.gain.eps was 0.1 and is 0.2"),
        ({"dtype": "float32"}, "dtype was float64"),
        ({"objective": lambda x: wavy(x) + 1e-13}, "the code of the objective"),
        ({"sweep": {"objective.sigma": [0.0, 0.2]}}, r"objective.sigma was \[0.0, 0.1\]"),
        ({"record": {}}, "record was"),
    ],
)
def test_another_simulations_checkpoint_is_refused_and_kept(change, message, tmp_path):
    path = tmp_path / "job"
    busy_job(runs=3, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(js.CheckpointError, match=message):
        busy_job(**{"runs": 3} | change, checkpoint=path)
    assert path.read_bytes() == before


def test_another_method_or_shape_is_named(tmp_path):
    options = {"runs": 1, "steps": 1, "checkpoint": tmp_path / "job"}
    js.simulate(HALVING, square, 1.0, **options)
    with pytest.raises(js.CheckpointError, match="the method was SPSA2/Rademacher and is SPSA2/Uniform"):
        js.simulate(js.SPSA2(0.25, 0.1, js.Uniform()), square, 1.0, **options)
    with pytest.raises(js.CheckpointError, match="the shape of theta0"):
        js.simulate(HALVING, square, [1, 1], **options)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"my notes", lambda b: b[:900] + b"xx" + b[902:]]
)
def test_a_damaged_file_is_refused_and_kept(damage, tmp_path):
    path = tmp_path / "job"
    busy_job(runs=3, checkpoint=path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(js.CheckpointError, match="damaged or is not a jaxsim checkpoint"):
        busy_job(runs=3, checkpoint=path)
    assert path.read_bytes() == damaged


def test_pickles_and_newer_formats_are_refused(tmp_path):
    header = np.frombuffer(json.dumps({"kind": "jaxsim checkpoint", "format_version": 99}).encode(), np.uint8)
    np.savez(tmp_path / "newer.npz", header=header)
    np.savez(tmp_path / "pickle.npz", header=header, probe=np.array([{}]))
    for name, message in (("newer.npz", "needs a newer jaxsim"), ("pickle.npz", "allow_pickle")):
        with pytest.raises(js.CheckpointError, match=message):
            busy_job(runs=3, checkpoint=tmp_path / name)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def full(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "job"
    busy_job(runs=3, checkpoint=path)
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(js.CheckpointError, match="No space left"):
        busy_job(99, runs=3, checkpoint=path)
    assert (done(path), os.listdir(tmp_path)) == (50, ["job"])


@pytest.mark.slow
def test_a_second_job_on_one_path_is_refused_at_its_start(tmp_path):
    path = tmp_path / "job"
    with start_python("import sys, common; common.busy_job(10**9, checkpoint=sys.argv[1])", path) as process:
        try:
            wait_for(path.exists, process)
            with pytest.raises(js.CheckpointError, match="Another job is using"):
                busy_job(checkpoint=path)
            assert process.poll() is None
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["", "/new/"])
def test_a_folder_holds_its_checkpoint(name, tmp_path):
    js.simulate(HALVING, square, 1.0, runs=1, steps=2, checkpoint=f"{tmp_path}{name}")
    assert done(Path(f"{tmp_path}{name}") / "checkpoint.npz") == 2


@pytest.mark.slow
def test_after_an_upgrade_an_objective_that_changed_only_near_the_minimum_is_refused(tmp_path, monkeypatch):
    def job(objective, steps):
        return js.simulate(HALVING, objective, 8.0, runs=2, steps=steps, checkpoint=tmp_path)

    job(square, steps=9)
    monkeypatch.setattr(js, "__version__", "99")
    with pytest.raises(js.CheckpointError, match="other values where the runs stand"):
        job(lambda x: square(x) + 0.01 * (x < 0.5), steps=10)
    assert job(square, steps=60)["moves"][0] == 60
    monkeypatch.setattr(js, "__version__", "100")  # Rounding is all that is left of the value, and it may differ.
    assert job(lambda x: square(x) + 1e-16, steps=61)["moves"][0] == 61


@pytest.mark.filterwarnings("ignore::jaxsim.SpeedWarning")
def test_a_changed_callback_is_refused_even_if_its_first_steps_are_the_same(tmp_path):
    settings = {"floor": 0.0}

    def job(host, steps=9):
        def objective(x):
            return jax.pure_callback(host, x, x, vmap_method="sequential")

        return js.simulate(HALVING, objective, 8.0, runs=2, steps=steps, checkpoint=tmp_path)

    def with_dip(depth):
        return lambda x: max(x, settings["floor"]) ** 2 - depth * (0.2 < x < 0.3)

    job(with_dip(0.0))
    assert job(with_dip(0.0), steps=10)["moves"][0] == 10
    for host in (with_dip(0.1), lambda x: x**2 + (0.2 < x < 0.3)):
        with pytest.raises(js.CheckpointError, match="the code of a callback"):
            job(host, steps=20)
    settings["floor"] = 0.3
    with pytest.raises(js.CheckpointError, match="other values where the runs stand"):
        job(with_dip(0.0), steps=20)


@pytest.mark.slow
def test_a_checkpoint_takes_more_runs_and_computes_only_those(tmp_path, monkeypatch):
    busy_job(runs=range(2, 5), checkpoint=tmp_path)
    advanced, advance_tile = set(), Batch.advance_tile
    monkeypatch.setattr(Batch, "advance_tile", lambda self, *args: advanced.add(self.runs) or advance_tile(self, *args))
    more = busy_job(runs=7, checkpoint=tmp_path)
    assert advanced == {range(2), range(5, 7)}
    xr.testing.assert_allclose(more, busy_job(runs=7), rtol=1e-9)
    xr.testing.assert_allclose(busy_job(60, runs=7, checkpoint=tmp_path), busy_job(60, runs=7), rtol=1e-9)


def test_more_runs_must_keep_the_saved_runs_starts(tmp_path):
    def job(starts):
        return js.simulate(HALVING, square, js.PerRun(starts), runs=len(starts), steps=1, checkpoint=tmp_path)

    job([2, 4])
    with pytest.raises(js.CheckpointError, match=r"theta0 was \[2.0, 4.0\]"):
        job([2, 5, 6])
    np.testing.assert_allclose(job([2, 4, 6])["theta"][:, 0], [1, 2, 3])
