"""Released files open whole, and go on as the code that wrote them would have."""

import json
import shutil
from pathlib import Path

import format_samples as samples
import numpy as np
import pytest
import xarray as xr
from common import busy_job, wavy

import jaxsim as js

FORMATS = Path(__file__).with_name("formats")
pytestmark = pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")


def simulations(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in samples.SIMULATIONS]


@pytest.mark.parametrize("name", simulations("centred", "diverging", "stochastic32"))
def test_format_1_results_are_reproduced_and_their_checkpoints_resume(name, tmp_path):
    tolerance = {"rtol": 1e-4, "atol": 1e-5} if name == "stochastic32" else {"rtol": 1e-7, "atol": 1e-8}
    stored = xr.load_dataset(FORMATS / "1" / f"result-{name}.nc").fillna(np.inf)
    path = shutil.copy(FORMATS / "1" / f"checkpoint-{name}.npz", tmp_path)
    xr.testing.assert_allclose(samples.simulation(name, samples.SAVED_STEPS), stored, **tolerance)
    xr.testing.assert_allclose(samples.simulation(name, samples.SAVED_STEPS, checkpoint=path), stored, **tolerance)
    xr.testing.assert_allclose(samples.simulation(name, 30, checkpoint=path), samples.simulation(name, 30), **tolerance)
    assert js.unravel(stored)["a"].shape[-2:] == (3, 2)


@pytest.mark.slow
def test_a_format_1_checkpoint_is_resumed_from_its_state_and_takes_more_runs(tmp_path):
    """Both files were written by busy_job(steps=30, runs=3)."""
    xr.testing.assert_allclose(xr.load_dataset(FORMATS / "result-1.nc"), busy_job(30, runs=3), rtol=1e-9)
    path = shutil.copy(FORMATS / "checkpoint-1.npz", tmp_path)
    for change, message in [
        ({"objective": lambda x: 2 * wavy(x)}, "its first steps differ"),
        ({"eps": 0.2}, "method.gain.eps was 0.1"),
        ({"sweep": {"objective.sigma": [0.0]}}, "objective.sigma was"),
        ({"steps": 29}, "is at step 30"),
    ]:
        with pytest.raises(js.CheckpointError, match=message):
            busy_job(**{"steps": 60, "runs": 3, "checkpoint": path} | change)
    xr.testing.assert_allclose(busy_job(60, runs=6, checkpoint=path), busy_job(60, runs=6), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxsim.SpeedWarning")
def test_a_format_1_sweep_over_an_integer_resumes_as_several_programs(tmp_path):
    path = shutil.copy(FORMATS / "1" / "checkpoint-integers.npz", tmp_path)
    with pytest.raises(js.CheckpointError, match=r"objective\.power"):
        samples.integer_sweep(30, powers=[2, 5], checkpoint=path)
    resumed = samples.integer_sweep(30, checkpoint=path)
    xr.testing.assert_allclose(resumed, samples.integer_sweep(30))
    assert resumed["diverged"].any() and not resumed["diverged"].all()


@pytest.mark.slow
def test_a_format_1_checkpoint_of_a_method_that_amplifies_rounding_resumes(tmp_path):
    path = shutil.copy(FORMATS / "1" / "checkpoint-sensitive.npz", tmp_path)
    with pytest.raises(js.CheckpointError, match="its first steps differ"):
        samples.sensitive(21, scale=-1.0, checkpoint=path)
    saved = np.load(path)["carry/state.x"]
    np.testing.assert_array_equal(samples.sensitive(21, checkpoint=path)["theta"], saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.MEASURING)
def test_format_1_optimizers_go_on_as_they_would_have(name, tmp_path):
    method, expected = samples.METHODS[name], json.loads((FORMATS / "1" / "optimizers.json").read_text())[name]
    optimizer = js.Optimizer.load(FORMATS / "1" / f"optimizer-{name}.npz", method=method)
    assert optimizer.evaluations == samples.SAVED_CALLS and optimizer.pending is not None
    optimizer.save(tmp_path / "again.npz")
    assert "now/state.x" in np.load(tmp_path / "again.npz")
    optimizer = js.Optimizer.load(tmp_path / "again.npz", method=method)
    np.testing.assert_allclose(samples.drive(optimizer, samples.LATER_CALLS), expected, rtol=1e-9)
