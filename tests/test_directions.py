"""The world's directions, and ray methods under them."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from common import OPTIMUM, assert_mean, diagnostic, square
from hypothesis import given
from hypothesis import strategies as st

import jaxsim as js
from jaxsim.parts.directions import as_direction

START = np.array([1.0, -2.0, 3.0])
RAYS = {
    "RayOracle": lambda **world: js.RayOracle(**world),
    "AlphaRay": lambda **world: js.AlphaRay(0.2, **world),
    "ProjectedRay": lambda **world: js.ProjectedRay(basis=np.eye(3), **world),
    "PosteriorRay": lambda **world: js.PosteriorRay(2, curvature=6.0, sequential=True, **world),
    "OperationalRay": lambda **world: js.OperationalRay(**world),
    "SteeredRay": lambda **world: js.SteeredRay(interval=8, **world),
    "ProbeFreeRay": lambda **world: js.ProbeFreeRay(**world),
    "RandomPursuit": lambda **world: js.RandomPursuit(**world),
}
STRETCHED = js.Anisotropic([1.0, 0.5, 2.0], base=js.Persistent(0.6))
SIGNS = js.ZigZag(js.Rademacher())
"""In three dimensions, one draw in eight is all zeros."""


def bowl(x):
    """For NumPy and for JAX, in either precision."""
    return (np.array([1, 3, 2], np.float32) * (x - OPTIMUM.astype(np.float32)) ** 2).sum()


def offered(directions, d, runs, steps, **options):
    """The directions as (run, step, coordinate)."""
    method, record = js.AlphaRay(1e-3, directions=directions), {"u": diagnostic("direction", range(1, steps + 1))}
    result = js.simulate(method, square, np.ones(d), runs=runs, steps=steps, record=record, **options)
    return result["u"].values.reshape(runs, steps, d)


@pytest.mark.parametrize("d", [1, 4])
def test_persistent_directions_are_uniform_and_forget_geometrically(d):
    c, u = 0.6, offered(js.Persistent(0.6), d, runs=4_000, steps=4)
    np.testing.assert_allclose(np.linalg.norm(u, axis=-1), 1)
    assert_mean(np.einsum("ri,rki->rk", u[:, 0], u), c ** np.arange(4))
    assert_mean(u[:, 0], 0)
    assert_mean(u[:, -1] ** 4, 3 / (d * (d + 2)))


@pytest.mark.slow
@pytest.mark.parametrize("c", [-1, 0, 0.999, 1])
def test_the_turn_stays_exact_in_float32(c):
    """In two dimensions, some of so many draws lie all but along the last direction."""
    u = offered(js.Persistent(c), 2, runs=200, steps=1_000, dtype="float32")
    np.testing.assert_allclose(np.sum(u[:, 1:] * u[:, :-1], -1), c, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(u, axis=-1), 1, atol=1e-6)


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), st.integers(-30, 30))
def test_a_draw_of_any_size_becomes_its_direction(digits, power):
    direction = as_direction(js.Gaussian(), jnp.array(np.array(digits) * 10.0**power, np.float32))
    np.testing.assert_allclose(direction, np.array(digits) / (np.linalg.norm(digits) or 1), atol=1e-6)


def test_anisotropic_draws_have_the_given_covariance():
    covariance, x = np.array([[4.0, -2.0, 0.0], [-2.0, 1.0, 0.0], [0.0, 0.0, 9.0]]), jnp.zeros(3)
    both = js.Anisotropic.from_covariance(covariance), js.Anisotropic([2, 0, 3])
    keys = jax.random.split(jax.random.key(0), 10_000)
    draws = jax.jit(jax.vmap(lambda key: [each.draw((), key, 1, x)[0] for each in both]))(keys)
    for xi, expected in zip(draws, [covariance, np.diag([4, 0, 9])], strict=True):
        assert_mean(np.einsum("ri,rj->rij", xi, xi), expected)


def test_a_cycle_gives_coordinate_descent():
    method = js.RayOracle(directions=js.Cycle(np.kron(np.diag([1, 50, 0.1]), [[1], [-1]])))
    np.testing.assert_allclose(js.simulate(method, bowl, START, runs=1, steps=6)["theta"][0], OPTIMUM)


@pytest.mark.slow
@pytest.mark.parametrize("name", RAYS)
def test_every_ray_method_takes_the_worlds_directions_and_converges(name):
    for directions, dtype in [(STRETCHED, "float64"), (SIGNS, "float32")]:
        record = {"u": diagnostic("direction", range(1, 21))}
        options = {"runs": 8, "steps": 3_000, "record": record, "dtype": dtype}
        result = js.simulate(RAYS[name](directions=directions), bowl, START, **options)
        np.testing.assert_allclose(result["u"], offered(directions, 3, runs=8, steps=20, dtype=dtype), atol=1e-6)
        assert abs(result["theta"] - OPTIMUM).max() < 0.03
    assert (result["u"] == 0).all("coord").any()


@pytest.mark.parametrize("name", RAYS)
def test_the_default_is_the_sphere_and_leaves_no_mark(name):
    default, spelled = RAYS[name](), RAYS[name](directions=js.Sphere())
    assert isinstance(default.directions, js.Sphere)
    assert repr(spelled) == repr(default) and "directions" not in repr(default)
    assert "directions=Persistent(correlation=0.5)" in repr(RAYS[name](directions=js.Persistent(0.5)))


def test_directions_can_be_swept_from_the_default():
    def run(method, **options):
        return js.simulate(method, square, START, runs=2, steps=5, **options)["theta"]

    worlds = {"low": js.Persistent(0.2), "sphere": js.Sphere(), "high": js.Persistent(0.9)}
    swept = run(js.RayOracle(), sweep={"method.directions": worlds})
    for label, directions in worlds.items():
        np.testing.assert_allclose(swept.sel({"method.directions": label}), run(js.RayOracle(directions=directions)))


@pytest.mark.slow
def test_a_checkpoint_keeps_the_worlds_memory_and_knows_its_world(tmp_path):
    def run(steps, directions=STRETCHED, **options):
        sweep = {"method.delta": [1e-6, 1e-3]}
        return js.simulate(
            js.ProbeFreeRay(directions=directions), bowl, START, runs=3, steps=steps, sweep=sweep, **options
        )

    run(11, checkpoint=tmp_path)
    xr.testing.assert_allclose(run(30, checkpoint=tmp_path), run(30))
    for other in (js.Sphere(), js.Anisotropic(STRETCHED.scales, js.Persistent(0.5))):
        with pytest.raises(js.CheckpointError, match="another simulation"):
            run(40, other, checkpoint=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ProbeFreeRay", "RandomPursuit"])
def test_black_boxes_take_directions(name, tmp_path):
    def drive(optimizer, calls):
        for _ in range(calls):
            optimizer.tell(bowl(optimizer.ask()))
        return optimizer.x

    method = RAYS[name](directions=STRETCHED)
    result = js.minimize(bowl, START, budget=3_000, method=method, bounds=[(-5, 5), (-5, 5), (1, 5)])
    np.testing.assert_allclose(result.x, [1, -2, 1], atol=1e-3)

    optimizer = js.Optimizer(START, method=method)
    drive(optimizer, 20)
    optimizer.save(tmp_path / "saved.npz")
    copies = js.Optimizer.load(tmp_path / "saved.npz", method=method), pickle.loads(pickle.dumps(optimizer))
    unbroken = drive(optimizer, 20)
    for copy in copies:
        np.testing.assert_array_equal(drive(copy, 20), unbroken)


def test_a_users_controller_sees_only_its_belief_under_any_directions():
    class Counting(js.CausalRay):
        stride: float  # It has no default, and comes first.

        def remember(self, x, key):
            return {"count": 0.0}

        def learn(self, belief, points, values, n):
            return {"count": belief["count"] + 1}

        def length(self, belief, x, direction, n):
            return self.stride * belief["count"]

    assert repr(Counting(0.5)) == "Counting(stride=0.5)"
    result = js.simulate(Counting(0.5, directions=js.Persistent(1)), square, np.zeros(3), runs=2, steps=4)
    np.testing.assert_allclose(np.linalg.norm(result["theta"], axis=-1), 0.5 * (1 + 2 + 3 + 4))


@pytest.mark.slow
@pytest.mark.parametrize("directions", [js.Persistent(0.9), js.ZigZag(js.Gaussian())], ids=repr)
def test_the_best_alpha_is_still_right_where_each_direction_is_uniform(directions):
    h = np.array([1.0, 4.0, 20.0])
    result = js.simulate(js.AlphaRay(directions=directions), js.Quadratic(h), START, runs=50_000, steps=1)
    change = (result["theta"].values ** 2 - START**2) @ h / 2
    assert_mean(change, js.theory.alpha_ray_change(js.theory.best_alpha(h * START, h), h * START, h))


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [js.AlphaRay(directions=SIGNS), js.PosteriorRay(1, directions=js.Cycle([[2], [-1]]))]
)
def test_one_dimension_needs_no_isotropy(method):
    assert abs(js.simulate(method, square, 3.0, runs=4, steps=100)["theta"]).max() < 1e-4


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (js.AlphaRay(directions=STRETCHED), "not for Anisotropic. Give alpha"),
        (js.AlphaRay(directions=js.Rademacher()), "not for Rademacher. Give alpha"),
        (js.PosteriorRay(2, directions=js.Cycle(np.eye(3))), "Cycle. Give curvature"),
        (js.SteeredRay(horizon=100, directions=js.Persistent(0.5)), "Leave horizon out"),
        (js.RayOracle(directions=js.Persistent(1.5)), "from -1 to 1"),
        (js.RayOracle(directions=js.Persistent([0.1, 0.2, 0.3])), "one number"),
        (js.RayOracle(directions=js.Anisotropic([1, 2])), "for 2 coordinates, but theta0 has 3"),
        (js.RayOracle(directions=js.Anisotropic(np.eye(3))), "use Anisotropic.from_covariance"),
        (js.RayOracle(directions=js.Anisotropic([0, 0, 0])), "not all 0"),
        (js.RayOracle(directions=js.Anisotropic(matrix=np.ones((3, 2)))), "square"),
        (js.RayOracle(directions=js.Anisotropic()), "either scales or matrix"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(method, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(method, square, START, runs=1, steps=1)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [([[1, 2], [2, 1]], "negative eigenvalue -1"), ([[1, 0], [0.5, 1]], "symmetric"), ([1, 2], "square")],
)
def test_what_is_no_covariance_is_refused(covariance, message):
    with pytest.raises(ValueError, match=message):
        js.Anisotropic.from_covariance(covariance)


@pytest.mark.parametrize("directions", [None, js.Persistent, 0.9, np.eye(3)])
def test_directions_must_be_an_exploration(directions):
    with pytest.raises(TypeError, match="directions must be an exploration"):
        js.OperationalRay(directions=directions)
