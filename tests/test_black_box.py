import functools
import pickle
import random

import jax
import numpy as np
import optax
import pytest
import scipy.optimize
from common import OPTIMUM, bowl, logged, noisy

import jaxsim as js

SPSA2 = js.SPSA2(0.1, 0.05, js.Rademacher())


@pytest.mark.parametrize("method", [None, SPSA2, js.OperationalRay(), js.SteeredRay(surveys_at_most=2, interval=1)])
@pytest.mark.parametrize("budget", [2, 7])
def test_every_call_is_counted_and_within_the_budget(method, budget):
    fun = logged(bowl)
    result = js.minimize(fun, np.zeros(3), budget=budget, method=method)
    assert result.nfev == len(fun.points) == len(result.history.fun) == budget
    assert result.fun == bowl(result.x)


def test_it_is_a_method_for_scipy_with_args_and_callbacks():
    seen, x0 = [], np.zeros(3, int)

    def stop(intermediate_result):
        if intermediate_result.nfev == 30:
            raise StopIteration

    def solve(callback, **more):
        options = {"budget": 300}
        return scipy.optimize.minimize(
            lambda x, k: k * bowl(x), x0, 2, js.minimize, callback=callback, options=options, **more
        )

    result = solve(seen.append)
    assert result.fun < 1e-8 and not x0.any()
    assert len({id(x) for x in seen}) == 299 and not seen[0].any()
    assert (solve(stop).nfev, solve(lambda x: True).message) == (31, "The callback stopped the run.")
    with pytest.raises(ValueError, match="constraints"):
        solve(None, constraints={"type": "ineq", "fun": bowl})


def test_a_target_stops_the_run_early():
    result = js.minimize(bowl, np.zeros(3), budget=10_000, target=1e-4)
    assert result.nfev < 300 and result.fun == bowl(result.x) <= 1e-4


def test_scalar_and_pytree_starts_and_scales():
    assert js.minimize(lambda x: (x - 2.5) ** 2, 1, budget=100).x == pytest.approx(2.5)

    def fun(p):
        return bowl(np.r_[p["tiny"] * 1e8, p["rest"]])

    method, scale = js.SPSA2(optax.sgd(0.1), 0.05, js.Rademacher()), {"tiny": 1e-8, "rest": [1, 1]}
    assert js.minimize(fun, {"tiny": 0, "rest": [0, 0]}, budget=500, method=method, scale=scale).fun < 1e-8


def test_seeds_matter_and_global_state_does_not():
    def points(seed):
        fun = logged(bowl)
        js.minimize(fun, np.zeros(3), budget=41, method=SPSA2, seed=seed)
        return np.array(fun.points[:-1])

    before = np.random.get_state()[1].copy(), random.getstate()
    first = points(0)
    assert len(np.unique(np.sign(first[::2] - first[1::2]), axis=0)) > 4
    assert not np.array_equal(points(1), first) and np.array_equal(points(0), first)
    assert np.array_equal(np.random.get_state()[1], before[0]) and random.getstate() == before[1]


@pytest.mark.parametrize("method", [None, SPSA2])
def test_common_random_numbers_cancel_shared_noise(method):
    seeds = []

    def fun(x, seed):
        seeds.append(seed)
        return bowl(x) + 0.1 * np.random.default_rng(seed).normal()

    result = js.minimize(fun, np.zeros(3), budget=2_000, method=method, seed_argument="seed")
    compared_together = 2 if method else 8
    assert bowl(result.x) < 1e-5 and len(set(seeds)) == pytest.approx(2_000 / compared_together, rel=0.1)


@pytest.mark.parametrize("method", [None, SPSA2, js.OperationalRay()])
def test_failed_measurements_do_not_poison_the_iterate(method):
    rng = np.random.default_rng(0)

    def fun(x):
        return np.nan if x[0] > 1.3 else rng.choice([np.nan, np.inf, -np.inf]) if rng.random() < 0.05 else bowl(x)

    result = js.minimize(fun, np.zeros(3), budget=2_000, method=method)
    assert result.failures > 50 and bowl(result.x) < 1e-3


def test_an_exception_or_ctrl_c_keeps_the_progress():
    def failing(error):
        calls = iter(range(200))
        return lambda x: bowl(x) if next(calls, None) is not None else (_ for _ in ()).throw(error)

    result = js.minimize(failing(KeyboardInterrupt()), np.zeros(3), budget=1_000)
    assert (result.success, result.nfev) == (False, 201) and bowl(result.x) < 1e-6
    with pytest.raises(OSError, match="unplugged") as caught:
        js.minimize(failing(OSError("unplugged")), np.zeros(3), budget=1_000)
    optimizer = caught.value.result.optimizer
    optimizer.tell(bowl(optimizer.pending))
    assert bowl(optimizer.x) < 1e-6


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("fun", "method", "budget"),
    [
        (bowl, js.SPSA1(1.0, 0.1, js.Uniform()), 1_000),
        (bowl, js.SPSA2(0.6, 0.1, js.Rademacher()), 21),
        (np.sum, None, 3_000),
        (lambda x: np.nan, None, 1_000),
    ],
)
def test_a_run_that_went_wrong_is_no_success(fun, method, budget):
    result = js.minimize(fun, np.zeros(3), budget=budget, method=method)
    assert not result.success and np.isfinite(result.x).all()


def drive(optimizer, count):
    for _ in range(count):
        optimizer.tell(bowl(optimizer.ask() if optimizer.pending is None else optimizer.pending))
    return optimizer.x


@pytest.mark.parametrize("method", [None, js.OperationalRay()])
def test_saving_or_pickling_at_any_point_changes_nothing(method, tmp_path):
    expected = drive(js.Optimizer(np.zeros(3), method=method, bounds=(-5, 5)), 30)
    optimizer = js.Optimizer(np.zeros(3), method=method, bounds=(-5, 5))
    for _ in range(3):
        optimizer.ask()
        optimizer.save(tmp_path / "state")
        optimizer = js.Optimizer.load(tmp_path / "state", method=method)
        drive(optimizer, 2)
    np.testing.assert_array_equal(drive(pickle.loads(pickle.dumps(optimizer)), 24), expected)
    with pytest.raises(js.CheckpointError, match="was saved with method="):
        js.Optimizer.load(tmp_path / "state", method=SPSA2)


def test_calls_out_of_order_and_bad_input_are_refused():
    optimizer = js.Optimizer(np.zeros(3))
    with pytest.raises(RuntimeError, match=r"ask\(\) first"):
        optimizer.tell(1.0)
    optimizer.ask()
    with pytest.raises(RuntimeError, match="called twice"):
        optimizer.ask()
    with pytest.raises(TypeError, match="one real number"):
        optimizer.tell([1.0, 2.0])
    optimizer.tell(np.float32(1))
    for options, message in [
        ({"bounds": [(1, 2)] * 3}, r"x0\[0\] = 0.0 is outside"),
        ({"bounds": [(0, 1)] * 2}, "each of the 3"),
        ({"bounds": (1, -1)}, "at most its upper"),
        ({"scale": 0}, "scale must be"),
        ({"method": js.RayOracle()}, "only measures"),
        ({"maxitr": 5}, "no option 'maxitr'"),
        ({"bounds": 0}, "bounds must be"),
        ({"bounds": [0, 1, 2]}, "bounds must be"),
        ({"scale": np.ma.array([1, 1, 1], mask=[0, 1, 0])}, "masked"),
        ({"tol": -1}, "tol must be"),
        ({"workers": 0}, "workers must be"),
        ({"workers": map, "vectorized": True}, "cannot have workers"),
        ({"workers": lambda fun, points: []}, "work as map does"),
        ({"method": js.AdaptiveSPSA(outlier=0)}, "outlier must be positive"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            js.minimize(bowl, np.zeros(3), budget=5, **options)


@pytest.mark.parametrize("method", [None, SPSA2])
@pytest.mark.parametrize("glitch", [np.nan, 1e9, -1e9])
def test_a_glitch_on_the_last_call_does_not_fail_a_converged_run(method, glitch):
    fun = logged(lambda x: glitch if len(fun.points) == 400 else bowl(x))
    result = js.minimize(fun, np.zeros(3), budget=400, method=method)
    assert result.success and result.fun == bowl(result.x) < 1e-6


def test_the_value_is_unbiased_and_its_standard_error_is_right():
    results = [js.minimize(noisy(bowl, 1.0, seed), np.zeros(3), budget=300, seed=seed) for seed in range(100)]
    errors = np.array([result.fun - bowl(result.x) for result in results])
    assert abs(errors.mean()) < 4 * errors.std() / 10
    assert np.sqrt(np.mean([result.standard_error**2 for result in results])) == pytest.approx(errors.std(), rel=0.28)
    assert all(result.success and result.nfev == 300 for result in results)


def test_an_answer_worse_than_the_start_is_never_returned():
    """The probes of this method are so wide that it settles far from the optimum of the lopsided function."""

    def lopsided(x):
        return np.sum(np.where(x > 0, 3 * x, x) ** 2)

    method = js.SPSA2(0.02, 2.0, js.Rademacher())
    for sigma in (0, 0.3):
        result = js.minimize(noisy(lopsided, sigma), np.zeros(3), budget=400, method=method)
        assert lopsided(result.optimizer.x) > 1
        assert not result.success and not result.x.any() and abs(result.fun) <= 4 * result.standard_error


def test_a_run_shorter_than_a_generation_does_not_take_noise_for_progress():
    result = js.minimize(noisy(bowl, 100.0), OPTIMUM, budget=8)
    assert bowl(result.x) == 0 and result.standard_error != 0


def test_a_start_at_the_optimum_is_seldom_called_a_failure():
    results = [js.minimize(noisy(bowl, 1.0, seed), OPTIMUM, budget=300, seed=seed) for seed in range(40)]
    assert sum(result.success for result in results) >= 35


@pytest.mark.parametrize(("method", "sigma", "tol"), [(None, 0, 1e-6), (SPSA2, 0, 1e-6), (None, 0.1, 0.02)])
def test_tol_stops_a_converged_run(method, sigma, tol):
    result = js.minimize(noisy(bowl, sigma), np.zeros(3), budget=100_000, tol=tol, method=method)
    assert result.success and "converged" in result.message and result.nfev < 5_000
    np.testing.assert_allclose(result.x, OPTIMUM, atol=3 * tol)


def test_an_intermediate_result_has_the_value_at_its_x():
    seen = []
    js.minimize(bowl, np.zeros(3), budget=100, callback=lambda intermediate_result: seen.append(intermediate_result))
    assert [each.fun for each in seen] == [bowl(each.x) for each in seen]


def test_scipys_usual_options(capsys):
    def solve(**more):
        return scipy.optimize.minimize(bowl, np.zeros(3), method=js.minimize, **more)

    assert solve().fun < 1e-12
    assert solve(options={"maxfev": 50, "from_a_later_scipy": None}).nfev == 50
    assert solve(options={"maxiter": 7, "disp": True}).nit == 7 and "maxiter" in capsys.readouterr().out
    assert solve(tol=1e-3).nfev < solve(options={"xatol": 1e-7}).nfev < 1_000
    with pytest.warns(RuntimeWarning, match="ignores jac"):
        assert solve(jac=np.sign).success


def test_basinhopping_may_start_it_outside_the_bounds():
    local = {"method": js.minimize, "bounds": [(-5, 5)] * 3, "options": {"maxfev": 200}}
    result = scipy.optimize.basinhopping(bowl, np.zeros(3), niter=3, stepsize=50, minimizer_kwargs=local, rng=0)
    assert result.fun < 1e-6


@pytest.mark.slow
def test_it_is_an_optimizer_for_qiskits_vqe():
    algorithms = pytest.importorskip("qiskit_algorithms")
    from qiskit.circuit.library import real_amplitudes
    from qiskit.primitives import StatevectorEstimator
    from qiskit.quantum_info import SparsePauliOp

    operator = SparsePauliOp.from_list([("ZZ", 1), ("XI", 0.5), ("IX", 0.5)])
    optimizer = functools.partial(js.minimize, budget=300)
    vqe = algorithms.VQE(StatevectorEstimator(), real_amplitudes(2, reps=1), optimizer, initial_point=np.full(4, 0.3))
    assert vqe.compute_minimum_eigenvalue(operator).eigenvalue == pytest.approx(-(2**0.5), abs=1e-3)


def test_a_progress_bar_counts_the_calls(capsys):
    js.minimize(bowl, np.zeros(3), budget=50, progress=True)
    assert "/50" in capsys.readouterr().err
    js.minimize(bowl, np.zeros(3), budget=50)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("step_size", [optax.adam(0.1), optax.linear_schedule(0.1, 0.01, 10)], ids=["adam", "schedule"])
def test_pickling_with_optax(step_size):
    optimizer = js.Optimizer(np.zeros(3), method=js.SPSA2(step_size, 0.05, js.Rademacher()))
    drive(optimizer, 5)
    np.testing.assert_array_equal(drive(pickle.loads(pickle.dumps(optimizer)), 9), drive(optimizer, 9))


def test_it_runs_where_jax_has_no_cpu_back_end(monkeypatch):
    def only_the_default(backend=None):
        if backend:
            raise RuntimeError(f"Unknown backend {backend}")
        return jax.devices()

    monkeypatch.setattr(jax, "local_devices", only_the_default)
    assert js.minimize(bowl, np.zeros(3), budget=300, method=js.SPSA2(0.11, 0.05, js.Rademacher())).fun < 1e-6
