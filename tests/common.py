"""Set-ups and assertions that several test files share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxsim as js

ZIGZAG = js.SPSA1(js.PowerLaw(0.05, 0.6, cap=0.01), js.DistanceGain(0.1), js.ZigZag(js.Uniform()))
HALVING = js.SPSA2(0.25, 0.1, js.Rademacher())
"""On θ² in one dimension it halves θ at each step."""


def wavy(theta):
    return jnp.sum(theta**2 - jnp.cos(theta) - jnp.sin(5 * theta) / 5) + 4


def square(theta):
    return jnp.sum(theta**2)


def diagnostic(name, at):
    return js.Trace(lambda step: step.diagnostics[name], at=at, whole_step=True)


class Still(js.Method):
    def advance(self, state, oracle, key, n):
        return state, js.Info()


def in_the_loop(fn, points, **options):
    """fn at each point, as the steps of a simulation compute it."""
    record = {"value": js.Mean(fn)}
    result = js.simulate(Still(), square, js.PerRun(points), runs=len(points), steps=2, record=record, **options)
    return result["value"].values


def assert_mean(samples, expected, sigmas=4.0):
    """The mean along the first axis is within some standard errors of the expected value."""
    samples = np.asarray(samples, float)
    error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    assert np.all(np.abs(samples.mean(0) - expected) <= sigmas * error + 1e-12), (samples.mean(0), expected, error)


def start_python(code, *args, **env):
    """A fresh interpreter that can import this module."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | env
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output_of(process):
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out


def busy_job(steps=50, runs=301, seed=0, objective=wavy, eps=0.1, **options):
    """A simulation that uses a sweep, noise, drawn starts and every record. Some of its runs start far out."""
    method = js.SPSA1(ZIGZAG.step_size, js.DistanceGain(eps), ZIGZAG.exploration, baseline=0.1)
    record = {"mean": js.Mean(after=5), "hit": js.FirstHit(square, below=1.0), "path": js.Trace(at=[0, 7, 20])}
    options = {"sweep": {"objective.sigma": [0.0, 0.1]}, "record": record} | options

    def start(key):
        return jnp.exp(7 * jax.random.normal(key, (2,)))

    return js.simulate(method, js.Noisy(objective, 0.1), start, runs=runs, steps=steps, seed=seed, **options)


OPTIMUM = np.array([1.0, -2.0, 0.5])


def bowl(x):
    return np.sum([1, 3, 2] * (x - OPTIMUM) ** 2, -1)


def logged(fun):
    """The function, with a list of the `points` that it was called at."""

    def wrapper(x, **keywords):
        wrapper.points.append(x.copy())
        return fun(x, **keywords)

    wrapper.points = []
    return wrapper


def noisy(fun, sigma, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: fun(x) + sigma * rng.normal()
