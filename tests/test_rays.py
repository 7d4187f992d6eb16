import gzip

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import assert_mean, diagnostic, square
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import jaxsim as js
from jaxsim.methods.rays.ridge import Slopes

FACTOR = np.random.default_rng(0).normal(size=(5, 5))
H, START = FACTOR @ FACTOR.T, np.arange(1.0, 6)
G = H @ START


def one_move(method, runs=3):
    record = {name: diagnostic(name, 1) for name in ("direction", "length")}
    result = js.simulate(method, lambda x: x @ H @ x / 2, START, runs=runs, steps=1, record=record).squeeze("step")
    return result["direction"].values, result["length"].values, result["theta"].values


@pytest.mark.slow
def test_lengths_follow_their_equations():
    basis = np.array([[1.0, 1, 0, 0, 0], [2, 2, 0, 0, 0], [0, 0, 1, 0, 0]])
    projected, best = np.linalg.pinv(basis) @ basis @ G, 7 * (G @ G) / (H.trace() * (G @ G) + 2 * G @ H @ G)
    for method, expected in [
        (js.RayOracle(), lambda u, c: np.maximum(-u @ G, 0) / c),
        (js.AlphaRay(0.3), lambda u, c: 0.3 * np.maximum(-u @ G, 0)),
        (js.AlphaRay(), lambda u, c: best * np.maximum(-u @ G, 0)),
        (js.ProjectedRay(basis=basis), lambda u, c: np.maximum(-u @ projected, 0) / c),
        (js.PosteriorRay(12, curvature=2.0, delta=1e-7), lambda u, c: np.maximum(-u @ G, 0) / 2),
        (js.OperationalRay(12, gain=0.3, ridge=0, delta=1e-7), lambda u, c: 0.3 * np.maximum(-u @ G, 0)),
        (js.RandomPursuit(), lambda u, c: -u @ G / c),
    ]:
        u, length, theta = one_move(method, runs=4)
        np.testing.assert_allclose(length, expected(u, np.einsum("ri,ij,rj->r", u, H, u)), atol=1e-4)
        np.testing.assert_allclose(theta, START + length[:, None] * u)
    assert js.theory.best_alpha(G, H) == pytest.approx(best)


def test_the_alpha_ray_makes_the_predicted_progress():
    theta = one_move(js.AlphaRay(), runs=100_000)[2]
    change = (np.einsum("ri,ij,rj->r", theta, H, theta) - START @ G) / 2
    assert_mean(change, js.theory.alpha_ray_change(js.theory.best_alpha(G, H), G, H))
    assert_mean(-change / ((G @ G) ** 2 / (2 * G @ H @ G)), 1 / (2 * js.theory.effective_dimension(G, H)))


@given(st.integers(1, 30), st.integers(0, 1_000), st.floats(1e-3, 1e3))
def test_flat_coordinates_are_free(rank, flat, scale):
    d, h = rank + flat, scale * js.Quadratic.low_rank(rank + flat, rank).spectrum
    assert js.theory.effective_dimension(h * np.arange(1, d + 1), h) == pytest.approx(d * (rank + 2) / (d + 2))


def test_d_eff_by_differentiation(x64):
    for objective in (js.Quadratic(matrix=H), lambda x: x @ H @ x / 2):
        assert js.theory.effective_dimension_at(objective, START) == pytest.approx(js.theory.effective_dimension(G, H))


@pytest.mark.slow
@pytest.mark.parametrize("method", [js.RayOracle(), js.AlphaRay(), js.GradientDescent(), js.PosteriorRay(1, delta=0.5)])
@pytest.mark.parametrize(
    "objective", [lambda x: -square(x), lambda x: 0 * x.sum() + jnp.abs(x[0] + 9) - square(x) * 1e-3]
)
def test_without_curvature_a_run_stays_put_and_says_so(method, objective):
    with pytest.warns(js.RunWarning, match="curvature"):
        result = js.simulate(method, objective, [1, 2], runs=1, steps=20)
    assert result["theta"].values.tolist() == [[1, 2]]
    assert result["no_curvature"] > 0


@pytest.mark.parametrize("method", [js.RayOracle(), js.AlphaRay(), js.GradientDescent()])
def test_a_flat_objective_is_no_divergence(method):
    assert js.simulate(method, lambda x: 0 * square(x), 1.0, runs=1, steps=3)["theta"] == 1


def lengths_with_a_ditch(method):
    """The length of move 9, before and after the loss is changed along that move's ray and nowhere else."""
    record = {"u": diagnostic("direction", 9), "s": diagnostic("length", 9), "x": js.Trace(at=8)}

    def ditched(x, origin, u, depth):
        along = (x - origin) @ u
        return square(x) + depth * jnp.where(square(x - origin - along * u) <= 1e-6 * along**2, along, 0)

    def run(**ditch):
        result = js.simulate(method, js.Objective(ditched, **ditch), START, runs=40, steps=9, record=record)
        return {name: result[name].values[:, 0] for name in record}

    plain = run(origin=START, u=START, depth=0.0)
    chosen = np.argmax(plain["s"])
    return plain["s"][chosen], run(origin=plain["x"][chosen], u=plain["u"][chosen], depth=-1.0)["s"][chosen]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [js.OperationalRay(), js.PosteriorRay(3), js.SteeredRay(interval=3), js.ProbeFreeRay()]
)
def test_the_loss_along_the_offered_direction_cannot_change_a_causal_length(method):
    before, after = lengths_with_a_ditch(method)
    assert before > 0 and after == pytest.approx(before, rel=1e-9)


def test_it_does_change_the_length_of_a_method_that_probes_the_direction():
    before, after = lengths_with_a_ditch(js.RandomPursuit())
    assert after == pytest.approx(before + 0.5, rel=1e-4)


def test_a_controller_cannot_go_backwards():
    class Backwards(js.CausalRay):
        def learn(self, belief, points, values, n):
            return belief

        def length(self, belief, x, direction, n):
            return -1.0

    result = js.simulate(Backwards(), square, [1, 2], runs=1, steps=5)
    assert (result["theta"].values.tolist(), result["evaluations"]) == ([[1, 2]], 5)


@pytest.mark.parametrize(
    ("method", "counts"),
    [
        (js.OperationalRay(3, interval=4, memory=4), (4 + 2, 0)),
        (js.SteeredRay(2, interval=3, surveys_at_most=3), (4 + 2 * 3, 0)),
        (js.PosteriorRay(2), (10 * 5, 0)),
        (js.GradientDescent(), (0, 10)),
        (js.AlphaRay(), (10, 10)),
    ],
)
def test_counts(method, counts):
    result = js.simulate(method, square, START, runs=1, steps=10)
    assert (result["evaluations"], result["gradient_evaluations"], result["moves"]) == (*counts, 10)


@pytest.mark.slow
@pytest.mark.parametrize("method", [js.OperationalRay(), js.SteeredRay()])
def test_defaults_work_across_scales(method):
    loss = js.Objective(
        lambda x, size, at: size * (5 + jnp.sum(np.geomspace(1, 10, 8) * (x / at - 1) ** 2)), size=1.0, at=1.0
    )
    sweep = {"objective.size": [1e-6, 1, 1e6], "objective.at": [0.01, 1, 100]}
    result = js.simulate(method, loss, np.zeros(8), runs=4, steps=3_000, sweep=sweep)
    assert abs(result["theta"] / result["objective.at"] - 1).max() < 0.02


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ridge_fit_survives_dependent_rows(dtype, x64):
    rows = (np.eye(6)[[0, 0, 0, 1]] + 1e-9 * np.random.default_rng(0).normal(size=(4, 6))).astype(dtype)
    slopes = Slopes.of(jnp.asarray(rows[:3]), jnp.array([1, 2, 3], dtype), 5).put(3, rows[3], dtype(7))
    np.testing.assert_allclose(slopes.fit(0.0)[:2], [2, 7], rtol=0.01)
    np.testing.assert_allclose(
        slopes.fit(0.5), rows.T @ np.linalg.solve(rows @ rows.T + 0.5 * np.eye(4), [1, 2, 3, 7]), atol=1e-5
    )


def test_gradient_descent_by_line_search_and_by_optax():
    loss = js.Quadratic(matrix=H)
    exact = js.simulate(js.GradientDescent(), loss, START, runs=1, steps=1)["theta"][0]
    np.testing.assert_allclose(exact, START - (G @ G) / (G @ H @ G) * G)
    result = js.simulate(js.GradientDescent(optax.lbfgs()), loss, START, runs=2, steps=30)
    assert abs(result["theta"]).max() < 1e-5
    assert (result["gradient_evaluations"] == 30 + result["evaluations"]).all() and (result["evaluations"] >= 30).all()


def test_classifiers_give_the_negative_log_likelihood(x64):
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(7, 4)), rng.integers(0, 3, 7)
    model = js.MLP(inputs, labels, classes=3, hidden=(5,))
    first, last = theta = jax.tree.map(lambda a: np.asarray(a) + 0.1, model.start(jax.random.key(0)))
    hidden = np.tanh(inputs @ first["weights"] + first["bias"])
    expected = -special.log_softmax(hidden @ last["weights"] + last["bias"], 1)[range(7), labels].mean()
    assert model(theta) == pytest.approx(expected)
    assert js.SoftmaxRegression(hidden, labels, 3)(last) == pytest.approx(expected)


@pytest.mark.slow
def test_the_default_digits_give_the_reference_figures():
    images, labels = js.load_digits()
    assert images.shape == (5_000, 784) and images.max() == 1 and len(set(labels[:100])) == 10
    loss = js.SoftmaxRegression(images[:1_000], labels[:1_000])
    record = {"passed": js.FirstHit(loss, below=1.97)}
    assert js.simulate(js.GradientDescent(0.1), loss, loss.start(), runs=1, steps=5, record=record)["passed"] == 4
    assert 0.9 * (np.mean(np.sum(images[:1_000] ** 2, 1)) + 1) == pytest.approx(78, rel=0.03)  # tr H at zero.


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


IMAGES, LABELS = idx(np.arange(3)[:, None, None] * np.ones((28, 28))), idx(np.arange(3))


@pytest.mark.parametrize(
    ("name", "pack"),
    [("train-{}-{}", bytes), ("t10k-{}-{}.gz", gzip.compress), ("train-{}.{}", bytes), ("train-{}-{}.gz", bytes)],
)
def test_idx_files_are_read_under_their_usual_names(name, pack, tmp_path):
    (tmp_path / name.format("images", "idx3-ubyte")).write_bytes(pack(IMAGES))
    (tmp_path / name.format("labels", "idx1-ubyte")).write_bytes(pack(LABELS))
    images, labels = js.load_digits(tmp_path)
    assert sorted(labels) == [0, 1, 2]
    np.testing.assert_allclose(images, labels[:, None] * np.ones(784) / 255)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, None, "has no train-labels-idx1-ubyte"),
        (IMAGES[:-1], LABELS, "cut off"),
        (gzip.compress(IMAGES)[:-9], LABELS, "cut off"),
        (b"<html>", LABELS, "not an IDX file"),
        (IMAGES, idx(np.arange(2)), "one digit for each"),
    ],
    ids=range(5),
)
def test_bad_idx_files_are_named(images, labels, message, tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    if labels:
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels)
    with pytest.raises(ValueError, match=message):
        js.load_digits(tmp_path)
