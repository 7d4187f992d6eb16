import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from common import HALVING, busy_job, output_of, square, start_python

import jaxsim as js
from jaxsim.compiler import cache
from jaxsim.engine import program, tiling

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def on_cpu(*args, **options):
    return busy_job(*args, devices=jax.devices("cpu")[:1], **options)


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


def test_two_processes_agree_with_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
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
def as_if_gpu(monkeypatch):
    """Plan for a small GPU, and collect the traced programs."""
    traced, build = [], program.Program._build

    def collecting(self, *args):
        traced.append((self.tiling, build(self, *args)))
        return traced[-1][1]

    monkeypatch.setattr(tiling, "is_cpu", lambda device: False)
    monkeypatch.setattr(tiling, "device_memory", lambda device: 250_000)
    monkeypatch.setattr(program.Program, "_build", collecting)
    monkeypatch.setattr(cache, "_programs", type(cache._programs)())
    return traced


def test_the_gpu_loop_runs_in_pieces_and_lowers_for_cuda(request, x64):
    expected = on_cpu(300)  # Whole blocks of unrolled steps, and a remainder.
    traced = request.getfixturevalue("as_if_gpu")
    xr.testing.assert_allclose(busy_job(300), expected, rtol=1e-9)
    plan, advance = traced[-1]
    text = advance.lower(lowering_platforms=("cuda",)).as_text()
    assert len(plan.tiles) > 2
    assert f"unroll={plan.target.unroll}" in str(advance.jaxpr) and plan.target.unroll > 1
    assert "optimization_barrier" not in text and "custom_call" not in text and "stablehlo.sine" in text


def test_float32_products_ask_for_full_precision(as_if_gpu, x64):
    matrix = np.ones((20, 20))
    js.simulate(HALVING, lambda x: jnp.tanh(matrix @ x).sum(), np.ones(20), runs=9, steps=1, dtype="float32")
    text = as_if_gpu[-1][1].lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line and "f64" not in line for line in products)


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
