import signal
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from common import HALVING, busy_job, output_of, square, start_python
from test_contract import METHODS, START, loss

import jaxsim as js
from jaxsim import host
from jaxsim.backends import base, gpu
from jaxsim.tracing.graph import Graph, is_choice

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def on_cpu(*args, **options):
    return busy_job(*args, devices=jax.devices("cpu")[:1], **options)


@pytest.mark.slow
def test_several_devices_agree_with_one_and_share_its_checkpoints(tmp_path):
    on_cpu(30, checkpoint=tmp_path / "job")
    code = """
        import sys, jax
        jax.config.update("jax_num_cpu_devices", 3)
        import common
        common.busy_job(60).to_netcdf(sys.argv[1] + "/whole.nc")
        common.busy_job(60, checkpoint=sys.argv[1] + "/job").to_netcdf(sys.argv[1] + "/resumed.nc")
        common.busy_job(60, runs=1).to_netcdf(sys.argv[1] + "/one.nc")
    """
    output_of(start_python(code, tmp_path, JAX_PLATFORMS="cpu"))
    for name, runs in (("whole.nc", 301), ("resumed.nc", 301), ("one.nc", 1)):
        xr.testing.assert_allclose(xr.load_dataset(tmp_path / name), on_cpu(60, runs), rtol=1e-9)
    xr.testing.assert_allclose(on_cpu(90, checkpoint=tmp_path / "job"), on_cpu(90), rtol=1e-9)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_a_sigterm_that_jax_distributed_takes_still_stops_the_job(tmp_path):
    code = """
        import os, signal, sys, jax
        folder, address, rank = sys.argv[1:]
        jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
        os.kill(os.getpid(), signal.SIGTERM)
        import common
        common.busy_job(10**9, checkpoint=folder)
    """
    address = free_address()
    processes = [start_python(code, tmp_path, address, rank, JAX_PLATFORMS="cpu") for rank in range(2)]
    try:
        assert [process.wait(120) for process in processes] == [-signal.SIGTERM] * 2
    finally:
        for process in processes:
            process.kill()
    assert (tmp_path / "checkpoint.npz").exists()


@pytest.mark.slow
def test_two_processes_agree_with_one(tmp_path):
    address = free_address()
    code = """
        import sys, jax
        folder, address, rank = sys.argv[1:]
        jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
        import common
        common.busy_job(30, checkpoint=folder + "/job")
        common.busy_job(60, checkpoint=folder + "/job").to_netcdf(f"{folder}/{rank}.nc")
        common.busy_job(runs=1, sweep=None).to_netcdf(f"{folder}/one{rank}.nc")
    """
    processes = [start_python(code, tmp_path, address, rank, JAX_PLATFORMS="cpu") for rank in range(2)]
    try:
        for rank, process in enumerate(processes):
            output_of(process)
            xr.testing.assert_allclose(xr.load_dataset(tmp_path / f"{rank}.nc"), on_cpu(60), rtol=1e-9)
            xr.testing.assert_allclose(xr.load_dataset(tmp_path / f"one{rank}.nc"), on_cpu(runs=1, sweep=None))
    finally:
        for process in processes:
            process.kill()
    xr.testing.assert_allclose(on_cpu(90, checkpoint=tmp_path / "job"), on_cpu(90), rtol=1e-9)


@pytest.fixture
def xla_programs(monkeypatch):
    """Plan for a small GPU, and collect the XLA loop's programs as it would be given them."""
    traced, compiled = {}, base.Backend.compiled

    def collecting(self, variant, device, fn, options, *args):
        if self.name == "gpu" and variant not in traced:
            with base.our_promotion():
                traced[variant] = jax.jit(fn).trace(*args)
        return compiled(self, variant, device, fn, options, *args)

    monkeypatch.setattr(gpu, "device_memory", lambda device: 250_000)
    monkeypatch.setattr(base.Backend, "compiled", collecting)
    return traced


def for_cuda(traced):
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
def test_the_gpu_loop_runs_in_pieces_and_lowers_for_cuda(xla_programs):
    xr.testing.assert_allclose(busy_job(300, backend="gpu"), on_cpu(300), rtol=1e-9)
    assert {((), 1), ((), 16)} <= set(xla_programs)
    assert xla_programs[(), 16].in_avals[0][0].words.shape[0] < 301
    text = for_cuda(xla_programs[(), 16])
    assert "optimization_barrier" not in text and "custom_call" not in text and "stablehlo.sine" in text


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "OperationalRay" else pytest.mark.slow) for name in METHODS]
)
def test_the_gpu_loop_leaves_no_branch_or_open_loop_to_wait_for(name, xla_programs):
    def job(backend):
        record = {"path": js.Trace(loss, at=[0, 1, 2, 13])}
        return js.simulate(METHODS[name], loss, START, runs=1, steps=13, record=record, backend=backend)

    xr.testing.assert_allclose(job("gpu"), job("reference"), rtol=1e-6, atol=1e-7)
    for traced in xla_programs.values():
        assert not Graph.of(traced.jaxpr).has(lambda eqn: is_choice(eqn) or eqn.primitive.name == "while")


def test_float32_products_ask_for_full_precision(xla_programs):
    matrix, options = np.ones((20, 20)), {"runs": 9, "steps": 1, "dtype": "float32", "backend": "gpu"}
    js.simulate(HALVING, lambda x: jnp.tanh(matrix @ x).sum(), np.ones(20), **options)
    products = [line for line in for_cuda(xla_programs[(), 1]).splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line and "f64" not in line for line in products)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 3e8, "job/memory.current": 2e8, "job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 3e8, "memory/job/memory.usage_in_bytes": 2e8}),
    ],
)
def test_a_control_group_sets_the_memory_and_the_cores(membership, files, tmp_path, monkeypatch):
    quotas = {"cpu,cpuacct/cpu.cfs_quota_us": 50_000, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    for name, value in (files | ({"job/cpu.max": "90000 100000"} if "0::" in membership else quotas)).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value if isinstance(value, str) else int(value)}\n")
    (tmp_path / "own").write_text(f"{membership}\n2:cpu,cpuacct:/docker/unseen\n")
    monkeypatch.setattr(host, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "own")
    assert (host.free_memory(), host.cores()) == (10**8, 1)
    with pytest.raises(MemoryError, match=r"0\.1 GB is free"):
        js.simulate(HALVING, square, np.ones(1_000), runs=10_000, steps=1)


def test_a_million_runs():
    theta = js.simulate(js.SPSA2(0.5, 0.1, js.Uniform()), square, 1.0, runs=10**6, steps=1)["theta"].values
    assert abs(theta.mean() - 2 / 3) < 4 * theta.std() / 1e3
    assert len(np.unique(theta)) > 0.999 * 10**6


@needs_gpu
def test_the_gpu_agrees_with_the_cpu():
    xr.testing.assert_allclose(busy_job(1_000), on_cpu(1_000), rtol=1e-8)


@needs_gpu
def test_float32_products_on_the_gpu_are_not_tf32():
    matrix, points = np.random.default_rng(0).normal(size=(2, 256, 256))
    record = {"product": js.Trace(lambda x: matrix @ x, at=[0])}
    result = js.simulate(HALVING, square, js.PerRun(points), runs=256, steps=0, record=record, dtype="float32")
    np.testing.assert_allclose(result["product"].squeeze(), points @ matrix.T, atol=2e-4)
