"""The jobs behind the released files in tests/formats/1 and 2, by commits 527d27b and 48f5a59. Never write them again.

Each checkpoint and result is of `simulation(name, SAVED_STEPS)`. Each optimizer is `optimizer(name)` after
`drive(..., SAVED_CALLS)` and one more `ask`, and the unbounded ones likewise. It was written by `save`, or as a .pickle
by `pickle.dump`.
"""

import jax
import numpy as np
import optax

import jaxsim as js

SAVED_STEPS, SAVED_CALLS, LATER_CALLS = 21, 23, 17
START = {"a": np.array([1.0, -1.0]), "b": np.array(0.5)}
METHODS = {
    "centred": js.SPSA1(0.02, js.ObjectiveGain(0.2, 0.0), js.ZigZag(js.Gaussian(), 2), baseline=0.5),
    "adam": js.SPSA2(optax.adam(0.05), 0.1, js.Sphere()),
    "adaptive": js.AdaptiveSPSA(),
    "posterior": js.PosteriorRay(2, sequential=True, delta=0.01),
    "operational": js.OperationalRay(delta=0.01),
    "steered": js.SteeredRay(interval=4, delta=0.01),
    "pursuit": js.RandomPursuit(delta=0.01),
    "projected": js.ProjectedRay(2),
    "descent": js.GradientDescent(js.Optax(optax.sgd, learning_rate=0.1, momentum=0.5)),
}
MEASURING = [name for name, method in METHODS.items() if isinstance(method, js.MeasuringMethod)]
SIMULATIONS = [*METHODS, "diverging", "stochastic32"]


def loss(theta, weight=2.0, power=2):
    return (theta["a"][0] ** 2 + weight * theta["a"][1] ** 2 + theta["b"] ** 2) * power / 2


def _shaky(theta, key):
    first, second = jax.random.split(key)
    return loss(theta) * (1 + 0.1 * jax.random.normal(first)) + 0.01 * jax.random.uniform(second)


def _spent(step):
    return step.counts["evaluations"]


def simulation(name, steps, **options):
    record = {
        "mean": js.Mean(after=5),
        "hit": js.FirstHit(loss, below=1.0),
        "path": js.Trace(loss, at=[0, 7, 20]),
        "spent": js.Trace(_spent, at=[0, 7, 20], whole_step=True),
    }
    options = {"runs": 3, "steps": steps, "seed": 7, "record": record} | options
    if name == "diverging":
        method, sweep = js.SPSA1(0.01, 0.1, js.Uniform()), {"method.step_size": [0.001, 1.0]}
        return js.simulate(method, loss, START, sweep=sweep, **options)
    if name == "stochastic32":
        method = js.SPSA2(js.PowerLaw(0.1, 0.6), 0.3, js.Rademacher())
        return js.simulate(method, js.Stochastic(_shaky, common=True), START, dtype="float32", **options)
    objective = js.Noisy(js.Objective(loss, weight=2.0, power=2), 1e-4)
    return js.simulate(METHODS[name], objective, START, sweep={"objective.weight": [2.0, 3.0]}, **options)


def optimizer(name):
    return js.Optimizer(START, method=METHODS[name], bounds=[(-2, 2), (None, 3), (0.25, None)], seed=7)


def unbounded_optimizer(name):
    return js.Optimizer(START, method=METHODS[name], seed=7)


def drive(optimizer, calls):
    for _ in range(calls):
        point = optimizer.ask() if optimizer.pending is None else optimizer.pending
        optimizer.tell(loss(point))
    return np.append(optimizer.x["a"], optimizer.x["b"])


def _looping(theta, power):
    """It has a loop of unknown length."""
    return jax.lax.while_loop(lambda k: k < power, lambda k: k + 1, 0) * loss(theta)


def integer_sweep(steps, powers=(2, 3), **options):
    sweep = {"objective.power": list(powers), "method.step_size": [0.001, 1.0]}
    method, objective = js.SPSA1(0.01, 0.1, js.Uniform()), js.Objective(_looping, power=1)
    return js.simulate(method, objective, START, runs=3, steps=steps, sweep=sweep, record={"m": js.Mean()}, **options)


def sensitive(steps, scale=1.0, **options):
    """Its first steps come from a second difference, which amplifies rounding a billionfold."""
    data = np.random.default_rng(0).normal(size=(300, 40)) / 10

    def cosines(x):
        return jax.numpy.mean(jax.numpy.cos(scale * data @ x + 0.3 + data[:, 0]))

    return js.simulate(js.SteeredRay(), cosines, np.zeros(40), runs=2, steps=steps, **options)


def _drifting(theta, offset, key):
    offset = 0.9 * offset + 0.01 * jax.random.normal(key)
    return loss(theta) + offset, offset


def comparison(budget, **options):
    """Methods of several programs on a budget, and an objective with a state. Saved with a budget of 60."""
    methods = {
        "differences": js.FiniteDifferences(0.05, 0.1),
        "newton": js.SecondOrderSPSA(0.05, 0.1, regularization=0.5),
        "distance": js.SPSA2(
            js.PowerLaw(0.1, 0.6), js.DistanceGain(0.1), js.Cycle(np.array([*np.eye(3), *-np.eye(3)]))
        ),
    }
    record = {"mean": js.Mean(loss, at=[20, 40])}
    options = {"runs": 2, "budget": budget, "sweep": {"method": methods}, "record": record} | options
    return js.simulate(methods["newton"], js.Stateful(_drifting, 0.0), START, **options)


def campaign(path, calls):
    """Saved as a kill during call 57 would leave it. `calls` gathers the points that are measured."""

    def measure(theta):
        calls.append(theta)
        return loss(theta)

    return js.minimize(measure, START, budget=400, seed=7, checkpoint=path)
