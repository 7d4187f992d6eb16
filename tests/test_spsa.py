import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import assert_mean, diagnostic, square, wavy
from scipy import linalg

import jaxsim as js


def numpy_wavy(x):
    return np.sum(x**2 - np.cos(x) - np.sin(5 * x) / 5) + 4


GAINS = {
    "constant": (0.3, lambda x, n: 0.3),
    "power": (js.PowerLaw(0.5, 0.2, offset=3), lambda x, n: 0.5 * (n + 3) ** -0.2),
    "optax": (optax.linear_schedule(0.5, 0.1, 100), lambda x, n: 0.5 - 0.004 * (n - 1)),
    "distance": (js.DistanceGain(0.2, [1, 0], 2), lambda x, n: 0.2 * np.sqrt(1 + np.sum((x - [1, 0]) ** 2) / 4)),
    "objective": (js.ObjectiveGain(0.2, -1), lambda x, n: 0.2 * np.sqrt(2 + numpy_wavy(x))),
}


@pytest.mark.parametrize("gain", GAINS)
@pytest.mark.parametrize(("kind", "baseline"), [(js.SPSA1, None), (js.SPSA1, 0.3), (js.SPSA2, 0.3)])
def test_steps_and_counts_follow_the_equations(kind, baseline, gain):
    part, radius = GAINS[gain]
    step_size, explore = js.PowerLaw(0.1, 0.6, cap=0.05), js.ZigZag(js.Gaussian())
    method = kind(step_size, part, explore, baseline, project=lambda x: jnp.clip(x, 0.3, 2))
    result = js.simulate(method, wavy, [1, 2], runs=1, steps=12, record={"xi": diagnostic("direction", range(1, 13))})
    centred = kind is js.SPSA1 and baseline is not None
    x = np.array([1.0, 2.0])
    b = numpy_wavy(x)
    for n, xi in enumerate(result["xi"].values[0], 1):
        eps = radius(x, n)
        y = numpy_wavy(x + eps * xi)
        if kind is js.SPSA2:
            y = (y - numpy_wavy(x - eps * xi)) / 2
        if centred:
            y, b = y - b, b + baseline * (y - b)
        x = np.clip(x - min(0.05, 0.1 * n**-0.6) * xi * y / eps, 0.3, 2)
    np.testing.assert_allclose(result["theta"][0], x, rtol=1e-10)
    assert result["evaluations"] == 12 * (1 + (kind is js.SPSA2) + (gain == "objective")) + centred
    assert (result["moves"], result["gradient_evaluations"]) == (12, 0)


def test_a_floor_above_the_objective_is_reported():
    method = js.SPSA2(0.25, js.ObjectiveGain(0.1, floor=5.0), js.Rademacher())
    with pytest.warns(js.RunWarning, match="Lower the floor"):
        result = js.simulate(method, square, 8.0, runs=1, steps=5)
    assert result["below_floor"] == 3
    np.testing.assert_allclose(result["theta"], 0.25)


def test_optax_takes_the_estimate_on_the_users_pytree():
    optimizer = optax.multi_transform({"on": optax.sgd(0.1), "off": optax.set_to_zero()}, {"a": "on", "b": "off"})
    method = js.SPSA2(optax.chain(optax.add_noise(0.0, 1.0, key=0), optimizer), 0.1, js.Rademacher())
    result = js.simulate(method, lambda p: square(p["a"]), {"a": [1, 2], "b": 3}, runs=2, steps=300)
    np.testing.assert_allclose(result["theta"], [[0, 0, 3]] * 2, atol=1e-9)


def test_an_optax_optimizers_numbers_can_be_swept():
    method = js.SPSA2(js.Optax(optax.sgd, learning_rate=0.1), 0.1, js.Rademacher())
    result = js.simulate(method, square, 1.0, runs=1, steps=2, sweep={"method.step_size.learning_rate": [0.1, 0.25]})
    np.testing.assert_allclose(result["theta"].squeeze(), [0.64, 0.25])


def published_figure(kind, exploration, runs):
    """Chandramouli et al., arXiv 1702.06250: the squared error over its first value."""
    steps, offset = (1_000, 1e3) if kind is js.SPSA2 else (20_000, 1e5)
    b = np.triu(np.ones((10, 10))) / 10
    step_size, gain = js.PowerLaw(1, 0.602, offset), js.PowerLaw(1.15, 0.101)
    method = kind(step_size, gain, exploration, project=lambda x: jnp.clip(x, -2.048, 2.047))
    theta = js.simulate(method, lambda x: x @ b @ x + x.sum(), np.ones(10), runs=runs, steps=steps)["theta"].values
    return ((theta + 10 / 11) ** 2).mean(1) / (21 / 11) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "first_column", "hadamard", "circulant", "mean", "sd"),
    [(js.SPSA2, 0, 1.601e-5, 2.474e-8, 5.8e-3, 2.5e-3), (js.SPSA1, 1, 2.770e-2, 8.225e-3, 8.6e-2, 3.7e-2)],
)
def test_the_published_table(kind, first_column, hadamard, circulant, mean, sd):
    rows = linalg.hadamard(16)[:, first_column : first_column + 10]
    assert published_figure(kind, js.Cycle(rows), 1) == pytest.approx(hadamard, rel=1e-3)
    q = np.linalg.inv(linalg.sqrtm(np.eye(10) + 1))
    rows = np.sqrt(11) * np.c_[q, -q.sum(1)].T
    assert published_figure(kind, js.Cycle(rows), 1) == pytest.approx(circulant, rel=1e-3)
    figures = published_figure(kind, js.Rademacher(), 100)  # As many runs as were published, so errors add.
    assert_mean(figures, mean, sigmas=3 * np.sqrt(2))
    assert figures.std() == pytest.approx(sd, rel=0.35)


@pytest.mark.filterwarnings("ignore::jaxsim.RunWarning")
@pytest.mark.parametrize(
    ("gain", "shares"), [(0.1, [0.9, 1, 1]), (js.PowerLaw(1, 0.3), [0.01, 0.92, 1]), (js.DistanceGain(0.1), [0, 0, 0])]
)
def test_the_shares_that_overflow(gain, shares):
    method = js.SPSA1(js.PowerLaw(1, 0.6, cap=0.5), gain, js.Uniform())
    result = js.simulate(method, square, 1.0, runs=2_000, steps=20_000, sweep={"theta0": [1, 10, 1e6]})
    measured = result["diverged"].mean("run").values
    # The reference has two decimals, and came from about 1,000 runs.
    assert np.all(np.abs(measured - shares) <= 0.005 + 4 * np.sqrt(measured * (1 - measured) * (1 / 2_000 + 1 / 1_000)))


def test_the_distance_gain_does_not_tame_a_quartic():
    method = js.SPSA1(js.PowerLaw(1, 0.6, cap=0.5), js.DistanceGain(0.1), js.Uniform())
    with pytest.warns(js.RunWarning):
        assert js.simulate(method, lambda x: x**4, 10.0, runs=100, steps=1_000)["diverged"].mean() > 0.9


SCHEDULES = {
    "exponential_decay": optax.exponential_decay(0.25, 10, 0.5),
    "with an end": optax.exponential_decay(0.25, 10, 0.5, end_value=0.01),
    "joined": optax.warmup_exponential_decay_schedule(0.25, 0.5, 5, 10, 0.5),
    "in an optimizer": optax.sgd(optax.exponential_decay(0.25, 10, 0.5)),
    "in a wrapper": optax.MultiSteps(optax.sgd(optax.exponential_decay(0.25, 10, 0.5)), 2),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_is_described_even_if_it_closes_over_a_variable_that_was_never_assigned(name):
    """Optax assigns its clipping function only if there is an end value."""
    text = repr(js.SPSA2(SCHEDULES[name], 0.1, js.Rademacher()))
    assert "exponential_decay(" in text and "decay_rate=0.5" in text
    assert ("clip_fn" in text) == (name == "with an end")


@pytest.mark.slow
def test_an_exponential_decay_is_followed_and_named_in_the_result():
    method = js.SPSA2(optax.exponential_decay(0.25, 1, 0.5), 0.1, js.Rademacher())
    result = js.simulate(method, square, 8.0, runs=1, steps=2)
    assert result["theta"].item() == pytest.approx(8 * (1 - 2 * 0.25) * (1 - 2 * 0.125))
    assert "exponential_decay(" in result.attrs["method"]
