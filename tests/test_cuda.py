"""What NVIDIA's own tools can check with no card: that kernels compile, and that we call the driver rightly."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import HALVING, busy_job, in_the_loop
from emulation.driver import Driver
from jax import lax
from test_backends import assert_agree
from test_kernel import COVERED, at_the_edges

import jaxsim as js
from jaxsim.backends import kernel
from jaxsim.engine import choice
from jaxsim.kernels import card

pytestmark = pytest.mark.cuda
BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.syspath_prepend(BENCHMARKS)
    return pytest.importorskip("gpu_counts")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if jax.default_backend() == "gpu":
        pytest.skip("the real driver is loaded")
    return Driver(tmp_path_factory.mktemp("driver"))


def test_the_counts_of_launches_waits_and_spills_are_met():
    pytest.importorskip("jax_cuda13_plugin")
    done = subprocess.run([sys.executable, BENCHMARKS / "gpu.py", "--compile-only"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_wait_for_the_host_is_counted(counts):
    pytest.importorskip("jax_cuda13_plugin")

    def fixed(x):
        return lax.fori_loop(0, 50, lambda _, x: jnp.sin(x @ x), x)

    def open_ended(x):
        return lax.while_loop(lambda x: x[0, 0] < 1, jnp.exp, x)

    args = [jax.ShapeDtypeStruct((3, 3), np.float64)]
    launches, waits = counts.launches_and_waits(fixed, args, counts.MODELS[0])
    assert launches >= 50 and waits == 0
    assert counts.launches_and_waits(open_ended, args, counts.MODELS[0])[1] == 1


@pytest.mark.parametrize("threads", [1, 64])
def test_every_kind_of_operation_compiles_for_a_card(threads, counts, monkeypatch):
    def tracing(fn):
        options = {"runs": 2, "steps": 1, "record": {"value": js.Trace(fn, at=[1])}, "backend": "kernel"}
        return lambda: js.simulate(HALVING, jnp.sum, np.ones(6), **options)

    monkeypatch.setattr(kernel, "team_for", lambda *sizes: kernel.Team(threads, most_undealt=1))
    jobs = [
        tracing(lambda x: jnp.append(at_the_edges(x[:2]).sum(), (x > 0).all() + x.astype(np.int8).max())),
        *(tracing(COVERED[name]) for name in ("wild indices", "draws in loops")),
        lambda: js.simulate(js.RayOracle(), lambda x: jnp.exp(x).sum(), np.ones(6), runs=2, steps=1, dtype="float32"),
    ]
    for job in jobs:
        (source,) = counts.work_of(job).sources
        assert card.compile_for("sm_75", source).code.startswith(b"\x7fELF")


def test_the_real_bindings_compile_load_launch_and_free(driver, monkeypatch):
    compile_for, architectures = card.compile_for, []

    def noting(architecture, source):
        architectures.append(architecture)
        driver.source = source
        return compile_for(architecture, source)

    monkeypatch.setattr(card, "compile_for", noting)
    monkeypatch.setattr(kernel, "card_of", lambda device: card.Card(0))
    monkeypatch.setattr(choice, "fastest_first", lambda device: choice.ON_GPU)
    assert_agree(busy_job(runs=40, backend="kernel"), busy_job(runs=40, backend="reference"))
    assert (architectures, driver.images, driver.memory) == (["sm_75"], [b"\x7fELF"], {})

    driver.has_room = False
    with pytest.warns(js.SpeedWarning, match="CUDA_ERROR_OUT_OF_MEMORY.*slower gpu"):
        np.testing.assert_allclose(in_the_loop(lambda x: 3 * x, np.ones((2, 2))), 3)
