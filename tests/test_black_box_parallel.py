"""Many points at once, and runs that outlive their process."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from common import bowl, logged, noisy, output_of, start_python
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js

SPSA2 = js.SPSA2(0.1, 0.05, js.Rademacher())
GENERATION = 8
"""The default's number of points, in three dimensions."""


@given(st.permutations(range(GENERATION)))
def test_the_order_of_the_values_changes_nothing(order):
    serial, parallel = js.Optimizer(np.zeros(3)), js.Optimizer(np.zeros(3))
    for _ in range(3):
        for x in parallel.ask(GENERATION)[order]:
            parallel.tell(bowl(x), x)
            serial.tell(bowl(serial.ask()))
    np.testing.assert_array_equal(parallel.ask(), serial.ask())


@pytest.mark.parametrize("method", [None, SPSA2, pytest.param(js.OperationalRay(), marks=pytest.mark.slow)])
def test_batches_of_any_size_converge_though_some_values_never_come(method):
    for count in (1, 5, 30):
        optimizer, rng, told = js.Optimizer(np.zeros(3), method=method), np.random.default_rng(0), 0
        for _ in range(max(800 // count, 150)):
            points = rng.permutation(optimizer.ask(count))[rng.random(count) > 0.1]
            optimizer.tell(bowl(points), points)
            told += len(points)
        assert bowl(optimizer.x) < 0.01, count
        assert (optimizer.evaluations, optimizer.failures) == (told, 0) and len(optimizer.all_pending) < 3 * count + 9


@pytest.mark.parametrize("sigma", [0, 0.1])
def test_workers_of_uneven_speed_each_ask_when_they_are_free(sigma, tmp_path):
    optimizer, rng = js.Optimizer(np.zeros(3), bounds=(-5, 5)), np.random.default_rng(0)
    out = list(optimizer.ask(12))
    for call in range(1_200):
        x = out.pop(rng.integers(len(out)))
        if rng.random() > 0.03:
            optimizer.tell(bowl(x) + sigma * rng.normal(), x)
        out.extend(optimizer.ask(1))
        if call == 100:
            optimizer.save(tmp_path / "saved")
            optimizer = js.Optimizer.load(tmp_path / "saved")
    assert bowl(optimizer.x) < (0.02 if sigma else 1e-8)


def test_values_must_be_paired_with_points_that_are_out():
    optimizer = js.Optimizer(np.zeros(3))
    points = optimizer.ask(4)
    assert optimizer.common_seed_of(points[2]) == optimizer.common_seed
    with pytest.raises(ValueError, match="1 values for 4 points"):
        optimizer.tell(1.0)
    optimizer.tell(1.0, points[3].astype(np.float32))
    for x in (points[3], points[0] + 0.1, [0, 0]):
        with pytest.raises(ValueError, match="awaits no value"):
            optimizer.tell(1.0, x)
    optimizer.tell(bowl(points[:3]))
    assert optimizer.pending is None and optimizer.evaluations == 4


@pytest.mark.slow
def test_sixteen_workers_need_under_a_sixth_of_the_rounds():
    def rounds(count):
        optimizer = js.Optimizer(np.zeros(10))
        for number in itertools.count(1):
            points = optimizer.ask(count)
            optimizer.tell(values := (points - 1) ** 2 @ np.geomspace(1, 100, 10), points)
            if values.min() < 1e-6:
                return number

    assert rounds(16) <= rounds(1) / 6


def test_a_map_and_a_vectorized_objective_give_the_serial_answer():
    serial, rows = js.minimize(bowl, np.zeros(3), budget=100), logged(bowl)
    with ThreadPoolExecutor(2) as pool:
        mapped = js.minimize(bowl, np.zeros(3), budget=100, workers=pool.map)
    for result in (mapped, js.minimize(rows, np.zeros(3), budget=100, vectorized=True)):
        np.testing.assert_array_equal(result.history.fun, serial.history.fun)
    assert rows.points[0].shape == (GENERATION, 3) and sum(map(len, rows.points)) == 100
    with pytest.raises(ValueError, match="one value for each"):
        js.minimize(lambda x: x.sum(), np.zeros(3), budget=100, vectorized=True)


@pytest.mark.slow
def test_worker_processes_take_a_closure_and_draw_their_own_noise(tmp_path):
    rng = np.random.default_rng(0)

    def fun(x):
        with (tmp_path / str(os.getpid())).open("a") as file:
            print(noise := rng.normal(), file=file)
        return np.sum((x - 1) ** 2) + 0.01 * noise

    result = js.minimize(fun, np.zeros(3), budget=300, workers=2)
    draws = [line for path in tmp_path.iterdir() for line in path.read_text().split()]
    assert len(set(draws)) == len(draws) == result.nfev == 300 and not (tmp_path / str(os.getpid())).exists()
    np.testing.assert_allclose(result.x, 1, atol=0.1)


@pytest.mark.parametrize("options", [{}, {"method": SPSA2}, {"workers": map}])
@pytest.mark.parametrize("seconds_between_saves", [0, 30])
def test_an_interrupted_run_resumes_as_if_unbroken(options, seconds_between_saves, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsim.blackbox.ledger._SECONDS_BETWEEN_SAVES", seconds_between_saves)
    unbroken = js.minimize(noisy(bowl, 0.1), np.zeros(3), budget=60, **options)
    fun, stops = logged(noisy(bowl, 0.1)), [3, 29, 54, 59]

    def breaking(x):
        if stops and len(fun.points) == stops[0]:
            del stops[0]
            raise KeyboardInterrupt
        return fun(x)

    for _ in range(len(stops) + 2):
        result = js.minimize(breaking, np.zeros(3), budget=60, checkpoint=tmp_path / "run", **options)
    assert len(fun.points) == result.nfev == 60 and (result.fun, result.success) == (unbroken.fun, True)
    np.testing.assert_array_equal(result.history.fun, unbroken.history.fun)


def test_a_larger_budget_goes_on_and_another_run_is_refused(tmp_path):
    fun, path = logged(bowl), tmp_path / "run"
    first = js.minimize(fun, np.zeros(3), budget=50, checkpoint=path)
    second = js.minimize(fun, np.zeros(3), budget=300, checkpoint=path)
    assert len(fun.points) == second.nfev == 300 and second.fun < 1e-6 * first.fun
    assert js.minimize(fun, np.zeros(3), budget=20, checkpoint=path).fun == second.fun and len(fun.points) == 300
    np.testing.assert_array_equal(js.Optimizer.load(path).x, second.optimizer.x)
    for change, message in [({"x0": np.ones(3)}, "x0"), ({"seed": 1}, "seed"), ({"method": SPSA2}, "method=")]:
        with pytest.raises(js.CheckpointError, match=message):
            js.minimize(**{"fun": fun, "x0": np.zeros(3), "checkpoint": path} | change)


@pytest.mark.slow
def test_a_killed_process_loses_no_measurement(tmp_path):
    code = """
        import itertools, os, sys, numpy as np, jaxsim as js
        from common import bowl
        calls = itertools.count()
        js.minimize(lambda x: bowl(x) if next(calls) < 77 else os._exit(0), np.zeros(3), checkpoint=sys.argv[1])
    """
    output_of(start_python(code, tmp_path / "run"))
    fun = logged(bowl)
    result = js.minimize(fun, np.zeros(3), budget=200, checkpoint=tmp_path / "run")
    assert len(fun.points) == 200 - 77
    np.testing.assert_array_equal(result.history.fun, js.minimize(bowl, np.zeros(3), budget=200).history.fun)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_in_a_forked_worker_it_names_spawn_and_does_not_hang():
    code = """
        import multiprocessing, warnings, jaxsim as js
        warnings.simplefilter("ignore")
        def work():
            try:
                js.minimize(abs, 1.0, budget=10, method=js.SPSA2(0.1, 0.1, js.Rademacher()))
            except RuntimeError as error:
                print(error, flush=True)
        work()
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(60)
    """
    assert "'spawn'" in output_of(start_python(code))


def stopping_after(count, fun):
    calls = itertools.count()

    def stopping(x):
        if next(calls) == count:
            raise KeyboardInterrupt
        return fun(x)

    return stopping


@pytest.mark.parametrize(("method", "sigma"), [(None, 0), (None, 0.1), (SPSA2, 0)])
@pytest.mark.parametrize("stop", [9, 44, None])
def test_a_changed_objective_is_refused_and_leaves_the_checkpoint_whole(method, sigma, stop, tmp_path):
    options = {"x0": np.zeros(3), "budget": 100, "method": method, "checkpoint": tmp_path / "run"}
    js.minimize(stopping_after(stop, noisy(bowl, sigma)), **options)
    files = {path: path.read_bytes() for path in tmp_path.glob("run*")}
    with pytest.raises(js.CheckpointError, match="another objective"):
        js.minimize(noisy(lambda x: bowl(x - 3), sigma), **options)
    assert {path: path.read_bytes() for path in tmp_path.glob("run*")} == files
    assert js.minimize(noisy(lambda x: bowl(x), sigma, seed=1), **options).nfev == 100


def test_changed_arguments_and_changed_data_are_refused(tmp_path):
    options = {"x0": np.zeros(3), "budget": 60, "checkpoint": tmp_path / "run"}
    js.minimize(np.linalg.norm, args=1, **options | {"x0": np.ones(3)})
    with pytest.raises(js.CheckpointError, match="another objective"):
        js.minimize(np.linalg.norm, args=2, **options | {"x0": np.ones(3)})

    def fun(x):
        return bowl(x - float((tmp_path / "data").read_text()))

    options["checkpoint"] = tmp_path / "other"
    (tmp_path / "data").write_text("1")
    js.minimize(fun, **options)
    (tmp_path / "data").write_text("1.001")
    with pytest.raises(js.CheckpointError, match="another objective"):
        js.minimize(fun, **options | {"budget": 120})


@pytest.mark.parametrize("noise", ["cauchy", "games", "spikes"])
def test_new_code_for_the_same_noisy_objective_resumes(noise, tmp_path):
    rng = np.random.default_rng(0)
    fun = {
        "cauchy": lambda x: bowl(x) + rng.standard_cauchy(),
        "games": lambda x: float(rng.random() < 0.2),
        "spikes": lambda x: bowl(x) - 100 * (rng.random() < 0.05),
    }[noise]
    for stop in range(20, 30):
        js.minimize(stopping_after(stop, fun), np.zeros(3), budget=60, checkpoint=tmp_path / str(stop))
        assert js.minimize(fun, np.zeros(3), budget=60, checkpoint=tmp_path / str(stop)).nfev == 60
