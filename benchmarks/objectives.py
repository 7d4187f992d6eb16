"""Objectives of the kinds that users bring, written as they would write them. Each has its start."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxsim as js

_RNG = np.random.default_rng(0)
PLANT, INPUTS = np.eye(4) + 0.05 * _RNG.normal(size=(4, 4)), 0.1 * _RNG.normal(size=(4, 2))
FEATURES, LABELS = _RNG.normal(size=(1_000, 20)), _RNG.choice([-1.0, 1.0], 1_000)
ROWS, TARGETS = _RNG.normal(size=(32, 4)), _RNG.normal(size=32)
CASES = np.linspace(0.01, 0.2, 25)


def pendulum(gains):
    """50 ticks under a saturating linear policy."""

    def tick(state, _):
        angle, speed = state
        torque = 2 * jnp.tanh(gains[0] * angle + gains[1] * speed + gains[2])
        speed = speed + 0.05 * (9.8 * jnp.sin(angle) + torque)
        return (angle + 0.05 * speed, speed), angle**2 + 0.1 * speed**2 + 0.01 * torque**2

    return lax.scan(tick, (0.5, 0.0), length=50)[1].mean()


def regulator(gains):
    """30 ticks of a linear plant with 4 states and 2 inputs."""

    def tick(x, _):
        u = -gains.reshape(2, 4) @ x
        return PLANT @ x + INPUTS @ u, x @ x + 0.1 * u @ u

    return lax.scan(tick, jnp.ones(4), length=30)[1].mean()


def epidemic(rates):
    """The misfit of an SIR model, solved by 25 Runge–Kutta steps."""

    def slope(y):
        infected, recovered = rates[0] * y[0] * y[1], rates[1] * y[1]
        return jnp.array([-infected, infected - recovered, recovered])

    def advance(y, seen):
        k1 = slope(y)
        k2 = slope(y + k1 / 2)
        k3 = slope(y + k2 / 2)
        y = y + (k1 + 2 * k2 + 2 * k3 + slope(y + k3)) / 6
        return y, (y[1] - seen) ** 2

    return lax.scan(advance, jnp.array([0.99, 0.01, 0.0]), CASES)[1].sum()


def queue(log_rate, key):
    """The mean wait of 50 customers by Lindley's recursion, plus the cost of the server."""
    arrivals, services = jax.random.exponential(key, (2, 50))
    rate = jnp.exp(log_rate[0])

    def serve(wait, customer):
        gap, service = customer
        wait = jnp.maximum(wait + service / rate - gap, 0)
        return wait, wait

    return lax.scan(serve, 0.0, (arrivals, services))[1].mean() + 0.5 * rate


def inventory(policy, key):
    """30 days of an (s, S) policy, with a key for each day."""

    def day(number, state):
        stock, cost = state
        order = jnp.where(stock < policy[0], policy[1] - stock, 0)
        stock = stock + order - 10 * jax.random.uniform(jax.random.fold_in(key, number))
        return stock, cost + 5 * (order > 0) + jnp.maximum(stock, 0) + 4 * jnp.maximum(-stock, 0)

    return lax.fori_loop(0, 30, day, (policy[1], 0.0))[1] / 30


def diffusion(level, key):
    """40 Euler steps of a noisy process that is pulled to a level, with the key split at each."""

    def advance(state, _):
        y, key = state
        key, draw = jax.random.split(key)
        y = y + 0.1 * (level[0] - y) + 0.1 * jax.random.normal(draw)
        return (y, key), (y - 0.5) ** 2

    return lax.scan(advance, (0.0, key), length=40)[1].mean()


def implicit(x):
    """Kepler's equation, by Newton's method until it converges."""

    def miss(angle):
        return angle - 0.6 * jnp.sin(angle) - x[0]

    def improve(angle):
        return angle - miss(angle) / (1 - 0.6 * jnp.cos(angle))

    return (lax.while_loop(lambda angle: abs(miss(angle)) > 1e-10, improve, x[0]) - x[1]) ** 2


def minibatch(weights, key):
    """The logistic loss on 16 random rows of 1,000."""
    chosen = jax.random.randint(key, (16,), 0, len(LABELS))
    return jax.nn.softplus(-jnp.asarray(LABELS)[chosen] * (jnp.asarray(FEATURES)[chosen] @ weights)).mean()


def network(weights):
    """A 4–8–1 network on 32 rows."""
    hidden = jnp.tanh(ROWS @ weights[:32].reshape(4, 8) + weights[32:40][None])
    return jnp.mean((hidden @ weights[40:48] + weights[48] - TARGETS) ** 2)


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(x):
    return -20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2))) - jnp.exp(jnp.mean(jnp.cos(2 * np.pi * x)))


PROBLEMS = {
    "pendulum": (pendulum, np.array([-3.0, -1.0, 0.0])),
    "regulator": (regulator, np.zeros(8)),
    "epidemic": (epidemic, np.array([0.4, 0.2])),
    "queue": (js.Stochastic(queue), np.array([0.5])),
    "inventory": (js.Stochastic(inventory), np.array([5.0, 20.0])),
    "diffusion": (js.Stochastic(diffusion), np.array([1.0])),
    "implicit": (implicit, np.array([1.0, 1.0])),
    "minibatch": (js.Stochastic(minibatch), np.zeros(20)),
    "network": (network, 0.3 * _RNG.normal(size=49)),
    "Rosenbrock": (rosenbrock, np.zeros(10)),
    "Ackley": (ackley, np.ones(10)),
}
