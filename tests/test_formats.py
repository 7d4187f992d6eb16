"""Released files open whole, and go on as the code that wrote them would have."""

import pickle
import shutil
from pathlib import Path

import format_samples as samples
import numpy as np
import pytest
import xarray as xr
from common import bowl, busy_job, wavy

import jaxsim as js
from jaxsim.blackbox import unpickling

FORMATS = Path(__file__).with_name("formats")
pytestmark = pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")
UNCHANGED = [name for name in samples.SIMULATIONS if name != "adaptive"]
"""The default method has been rebuilt, so its files go on from their state, but not by the same steps."""


def simulations(version, *quick):
    return [pytest.param(version, name, marks=() if name in quick else pytest.mark.slow) for name in UNCHANGED]


@pytest.mark.parametrize(
    ("version", "name"), [*simulations("1", "diverging", "stochastic32"), *simulations("2", "centred")]
)
def test_results_are_reproduced_and_their_checkpoints_resume(version, name, tmp_path):
    tolerance = {"rtol": 1e-4, "atol": 1e-5} if name == "stochastic32" else {"rtol": 1e-7, "atol": 1e-8}
    stored = xr.load_dataset(FORMATS / version / f"result-{name}.nc").fillna(np.inf)
    path = shutil.copy(FORMATS / version / f"checkpoint-{name}.npz", tmp_path)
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
def test_a_format_1_checkpoint_of_the_default_keeps_its_answer_records_and_scales(tmp_path):
    path = shutil.copy(FORMATS / "1" / "checkpoint-adaptive.npz", tmp_path)
    old, stored = dict(np.load(path)), xr.load_dataset(FORMATS / "1" / "result-adaptive.nc").fillna(np.inf)
    xr.testing.assert_allclose(samples.simulation("adaptive", samples.SAVED_STEPS, checkpoint=path), stored)

    samples.simulation("adaptive", samples.SAVED_STEPS + 1, checkpoint=path)
    new, frame = dict(np.load(path)), "block0/carry/state.memory.learned.search.frame"
    np.testing.assert_allclose(
        3**0.5 * new[f"{frame}.width"][:, None, None] * new[f"{frame}.shape"],
        old["carry/state.memory.frame.scale"][:, None, None] * old["carry/state.memory.frame.matrix"],
    )
    later = samples.simulation("adaptive", 400, checkpoint=path)
    xr.testing.assert_allclose(later["path"], stored["path"])
    assert (later["evaluations"] == 400).all() and abs(later["theta"]).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.MEASURING)
def test_format_1_optimizers_keep_their_answer_bounds_counts_and_pending_point(name, tmp_path):
    method, path = samples.METHODS[name], FORMATS / "1" / f"optimizer-{name}.npz"
    old = np.load(path)["buffers"][0]
    step, answer = old[0], old[5:8]
    js.Optimizer.load(path, method=method).save(tmp_path / "again.npz")
    optimizer = js.Optimizer.load(tmp_path / "again.npz", method=method)
    assert (optimizer.evaluations, optimizer.steps) == (samples.SAVED_CALLS, step - 1)
    np.testing.assert_array_equal(samples.drive(optimizer, 0), answer)
    assert np.isin([*optimizer.pending["a"], optimizer.pending["b"]], old).all()
    # The optimum is on the bound of b. With constant steps, the SPSA methods keep moving about it.
    np.testing.assert_allclose(samples.drive(optimizer, 1_000), [0, 0, 0.25], atol=1e-6 if name == "adaptive" else 0.15)


@pytest.mark.parametrize("name", ["centred", pytest.param("operational", marks=pytest.mark.slow)])
def test_format_1_optimizers_without_bounds_go_on_as_if_unbroken(name):
    saved = js.Optimizer.load(FORMATS / "1" / f"optimizer-unbounded-{name}.npz", method=samples.METHODS[name])
    unbroken = samples.drive(samples.unbounded_optimizer(name), samples.SAVED_CALLS + samples.LATER_CALLS)
    np.testing.assert_allclose(samples.drive(saved, samples.LATER_CALLS), unbroken, rtol=1e-9)


def test_a_format_1_default_optimizer_keeps_its_learned_scales():
    """It was saved after 20 values of `bowl`, from zero and with no bounds."""
    old = np.load(FORMATS / "optimizer-1.npz")["buffers"][0]
    matrix, factor = old[19:28].reshape(3, 3), old[28]
    optimizer = js.Optimizer.load(FORMATS / "optimizer-1.npz")
    frame = optimizer.state.memory.search.frame
    np.testing.assert_allclose(3**0.5 * frame.width * frame.shape, factor * matrix)
    for _ in range(200):
        optimizer.tell(bowl(optimizer.ask()))
    assert bowl(optimizer.x) < 1e-8


@pytest.mark.slow
def test_a_format_2_checkpoint_of_several_programs_resumes(tmp_path):
    path = shutil.copy(FORMATS / "2" / "checkpoint-comparison.npz", tmp_path)
    stored = xr.load_dataset(FORMATS / "2" / "result-comparison.nc")
    resumed = samples.comparison(60, checkpoint=path)
    xr.testing.assert_allclose(xr.Dataset(resumed.data_vars), stored, rtol=1e-7)
    xr.testing.assert_allclose(samples.comparison(90, checkpoint=path), samples.comparison(90), rtol=1e-7)


@pytest.mark.slow
def test_a_format_2_checkpoint_of_the_default_opens_whole_and_goes_on(tmp_path):
    path = shutil.copy(FORMATS / "2" / "checkpoint-adaptive.npz", tmp_path)
    stored = xr.load_dataset(FORMATS / "2" / "result-adaptive.nc")
    xr.testing.assert_allclose(samples.simulation("adaptive", samples.SAVED_STEPS, checkpoint=path), stored)
    later = samples.simulation("adaptive", 400, checkpoint=path)
    xr.testing.assert_allclose(later["path"], stored["path"])
    assert abs(later["theta"]).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.MEASURING)
def test_format_2_optimizers_go_on(name):
    saved = js.Optimizer.load(FORMATS / "2" / f"optimizer-{name}.npz", method=samples.METHODS[name])
    assert saved.evaluations == samples.SAVED_CALLS and saved.pending is not None
    if name == "adaptive":
        np.testing.assert_allclose(samples.drive(saved, 1_000), [0, 0, 0.25], atol=1e-6)
    else:
        unbroken = samples.drive(samples.optimizer(name), samples.SAVED_CALLS + samples.LATER_CALLS)
        np.testing.assert_allclose(samples.drive(saved, samples.LATER_CALLS), unbroken, rtol=1e-9)


def unpickled(version, name):
    optimizer = pickle.loads((FORMATS / version / f"optimizer-{name}.pickle").read_bytes())
    assert optimizer.evaluations == samples.SAVED_CALLS and optimizer.pending is not None
    return optimizer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("1", "unbounded-centred"),
        ("1", "unbounded-operational"),
        ("1", "adaptive"),
        ("2", "centred"),
        ("2", "adaptive"),
        ("2", "operational"),
    ],
)
def test_a_pickled_optimizer_goes_on_as_the_same_one_does_from_its_saved_file(version, name, tmp_path):
    """Each pickle names a module that its method has since left."""
    method = samples.METHODS[name.removeprefix("unbounded-")]
    optimizer = unpickled(version, name)
    assert type(optimizer.method) is type(method)

    optimizer.save(tmp_path / "again.npz")
    saved_again = js.Optimizer.load(tmp_path / "again.npz", method=method)
    saved_then = js.Optimizer.load(FORMATS / version / f"optimizer-{name}.npz", method=method)
    expected = samples.drive(saved_then, samples.LATER_CALLS)
    for each in (optimizer, saved_again):
        np.testing.assert_allclose(samples.drive(each, samples.LATER_CALLS), expected, rtol=1e-6)


def test_only_our_own_classes_are_found_by_name_in_a_pickle():
    def pickled_class(module, name):
        return f"c{module}\n{name}\n.".encode()

    assert unpickling.loads(pickled_class("jaxsim.methods.ray", "AlphaRay")) is js.AlphaRay
    assert pickle.loads(pickled_class("jaxsim.methods.steered", "SteeredRay")) is js.SteeredRay
    assert unpickling.loads(pickled_class("jaxsim.methods.base", "MeasuringMethod")) is js.MeasuringMethod
    assert unpickling.loads(pickled_class("jaxsim.blackbox.course", "Step")) is not js.Step
    with pytest.raises(ModuleNotFoundError):
        unpickling.loads(pickled_class("a_users_module", "SteeredRay"))
    with pytest.raises(AttributeError):
        unpickling.loads(pickled_class("jaxsim.methods.base", "Nothing"))


def test_a_killed_format_2_minimize_loses_no_measurement(tmp_path):
    for name in ("minimize.npz", "minimize.npz.journal"):
        shutil.copy(FORMATS / "2" / name, tmp_path)
    calls = []
    result = samples.campaign(tmp_path / "minimize.npz", calls)
    assert len(calls) == result.nfev - 56 and result.fun < 1e-12
