"""Bounds, scales, and the forms that points and values take."""

import decimal
import fractions
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from common import bowl, logged, noisy

import jaxsim as js

SPSA2 = js.SPSA2(0.1, 0.05, js.Rademacher())
PURSUIT = js.RandomPursuit()


@pytest.mark.parametrize("method", [None, SPSA2, js.SPSA1(0.003, 0.1, js.Rademacher(), baseline=0.5), PURSUIT])
def test_bounds_hold_for_every_probe_and_an_optimum_on_one_is_unbiased(method):
    fun, bounds = logged(bowl), [(None, 0.25), (-1, 5), (0, None)]
    result = js.minimize(fun, [0.25, 0, 3], budget=4_000, bounds=bounds, method=method)
    points = np.array(fun.points)
    assert points[:, 0].max() <= 0.25 and points[:, 1].min() >= -1 and points[:, 2].min() >= 0
    np.testing.assert_allclose(result.x, [0.25, -1, 0.5], atol=1e-6 if method is None else 0.03)


@pytest.mark.slow
def test_equal_bounds_fix_a_coordinate_and_narrow_ones_set_the_scale():
    bounds = scipy.optimize.Bounds([7, -1e-5, 0], [7, 1e-5, 1])
    result = js.minimize(lambda x: bowl(x * [1, 1e6, 1]), [7, 0, 1], budget=1_000, bounds=bounds)
    np.testing.assert_allclose(result.x, [7, -2e-6, 0.5], rtol=1e-4)


def test_a_large_start_sets_the_scale_and_bounds_may_be_a_dict():
    rng, bounds = np.random.default_rng(0), {"big": (0, 1e7), "small": [(0, 1.5), (None, None)]}

    def fun(p):
        return (p["big"] / 1e6 - 3) ** 2 + np.sum((p["small"] - 2) ** 2) + 0.01 * rng.normal()

    x = js.minimize(fun, {"small": [1, 1], "big": 1e6}, budget=1_000, bounds=bounds).x
    np.testing.assert_allclose([x["big"], *x["small"]], [3e6, 1.5, 2], rtol=0.02)


@pytest.mark.parametrize("method", [None, js.SPSA2(js.PowerLaw(0.3, 0.6), 0.3, js.Rademacher())])
def test_an_optimum_near_a_bound_is_unbiased(method):
    """The probes are wider than the distance to the bound."""

    def answer(seed):
        fun = noisy(lambda x: (x[0] - 0.2) ** 2 + (x[1] - 0.5) ** 2, 0.01, seed)
        return js.minimize(fun, [0.5, 0.5], budget=4_000, bounds=(0, 1), method=method, seed=seed).x

    np.testing.assert_allclose(np.mean([answer(seed) for seed in range(3)], 0), [0.2, 0.5], atol=0.005)


@pytest.mark.parametrize("method", [None, SPSA2, PURSUIT])
def test_bounds_that_no_probe_meets_change_nothing(method):
    runs = [logged(bowl), logged(bowl)]
    for fun, bounds in zip(runs, [None, (-5, 5)], strict=True):
        js.minimize(fun, np.zeros(3), budget=60, method=method, bounds=bounds)
    np.testing.assert_allclose(runs[0].points, runs[1].points, atol=1e-9)


@pytest.mark.slow
def test_an_optimum_on_many_bounds_is_reached_quickly():
    optimum = np.r_[[-1] * 4, [5] * 4, 0.3, 3.9]
    result = js.minimize(lambda x: np.sum((x - optimum) ** 2), np.full(10, 3), budget=1_000, bounds=(0, 4))
    assert result.fun == pytest.approx(8, abs=1e-8)


@pytest.mark.slow
def test_bounds_that_only_probes_meet_cost_little():
    assert js.minimize(lambda x: np.sum((x - 1) ** 2), np.full(10, 3), budget=1_000, bounds=(0, 4)).fun < 1e-20


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, SPSA2, PURSUIT])
@pytest.mark.parametrize("high", [1e20, np.finfo(float).max])
def test_a_bound_may_be_very_distant(method, high):
    result = js.minimize(lambda x: x @ x, [3, 5], budget=1_000, bounds=(2, high), method=method)
    assert result.success
    np.testing.assert_allclose(result.x, 2, atol=1e-6)


def test_a_dict_keeps_its_order_and_may_bound_only_some_keys(tmp_path):
    def fun(p):
        width, height = p.values()
        return (width - 5) ** 2 + (height - 7) ** 2

    x0 = {"width": 1, "height": 1}
    result = js.minimize(fun, x0, budget=400, bounds={"width": (0, 2)}, scale={"height": 2}, method=SPSA2)
    assert list(result.x.items()) == [("width", 2), ("height", pytest.approx(7, abs=0.03))]
    result.optimizer.save(tmp_path / "saved")
    assert list(js.Optimizer.load(tmp_path / "saved", method=SPSA2).ask()) == list(x0)
    for options, message in [
        ({"bounds": [(0, 2), (0, 9)]}, "ambiguous"),
        ({"scale": [1, 2]}, "ambiguous"),
        ({"scale": {"width": 1, "hieght": 2}}, "hieght"),
        ({"bounds": {"depth": (0, 1)}}, "depth"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.Optimizer(x0, **options)


def test_a_series_keeps_its_labels(tmp_path):
    x0 = pd.Series({"z": 0.0, "a": 0.0, "m": 0.0})
    result = js.minimize(lambda p: bowl(p[["z", "a", "m"]].to_numpy()), x0, budget=300, bounds={"a": (-1, None)})
    pd.testing.assert_series_equal(result.x, pd.Series({"z": 1, "a": -1, "m": 0.5}), atol=1e-3)
    assert list(result.history.x.columns) == list(x0.index)
    result.optimizer.save(tmp_path / "saved")
    for again in (js.Optimizer.load(tmp_path / "saved"), pickle.loads(pickle.dumps(result.optimizer))):
        pd.testing.assert_series_equal(again.x, result.optimizer.x)


class Tensor:
    def __float__(self):
        return 0.5


def test_a_value_is_anything_that_float_takes_and_a_masked_one_has_failed():
    halves = [decimal.Decimal("0.5"), fractions.Fraction(1, 2), jnp.array(0.5, jnp.bfloat16), Tensor(), [0.5]]
    failures = [np.ma.masked, np.ma.array([0.0], mask=True), 10**400]
    values = iter(halves + failures)
    result = js.minimize(lambda x: next(values), np.zeros(3), budget=8)
    assert result.history.fun[:5].tolist() == [0.5] * 5 and result.failures == 3
    for wrong in ("0.5", None, 1j, np.complex64(1j), np.zeros(2)):
        with pytest.raises(TypeError, match="one real number"):
            js.minimize(lambda x, wrong=wrong: wrong, np.zeros(3), budget=8)
