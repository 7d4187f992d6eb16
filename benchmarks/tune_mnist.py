"""Tunes both causal controllers of `jaxsim mnist`, on a seed that the study does not report.

The score is the most evaluations that any run needs to reach gradient descent's loss after four steps. Settings that
just scrape a median past that loss leave many runs short of it, and the median then has no upper bound.
"""

import numpy as np
import optax

import jaxsim as js

MOVES, SEED, RUNS = 20_000, 1_000, 8
RATE, GRADIENT_STEPS = 0.1, 4


def scores(method, loss, target, sweep):
    """By swept value, the most evaluations that a run needs to reach the target. It is inf if one never does."""
    at = range(0, MOVES + 1, 1_000)
    spent = js.Trace(lambda step: step.counts["evaluations"], at=at, whole_step=True)
    record = {"loss": js.Trace(loss, at=at), "spent": spent}
    result = js.simulate(method, loss, loss.start(), runs=RUNS, steps=MOVES, seed=SEED, sweep=sweep, record=record)
    needed = result["spent"].where(result["loss"] <= target, np.inf).min("step")
    return needed.max("run").to_series().to_dict()


def descended_loss(loss):
    descent = js.GradientDescent(optax.sgd(RATE))
    record = {"loss": js.Trace(loss, at=GRADIENT_STEPS)}
    return js.simulate(descent, loss, loss.start(), runs=1, steps=GRADIENT_STEPS, record=record)["loss"].item()


if __name__ == "__main__":
    images, labels = js.load_digits()
    loss = js.SoftmaxRegression(images[:1_000], labels[:1_000])
    target = descended_loss(loss)
    print(f"The target is a loss of {target:.4f}.")
    method = js.SteeredRay(10, interval=5, damping=0.75, horizon=MOVES)
    print("SteeredRay, by surveys:", scores(method, loss, target, {"method.surveys_at_most": [10, 12, 14]}), flush=True)
    for probes in (130, 160, 200):
        method = js.OperationalRay(probes, interval=1_000, memory=probes + 20, gain=1.0, ridge=1e-3)
        by_gain = scores(method, loss, target, {"method.gain": [30, 45]})
        print(f"OperationalRay with {probes} probes, by gain:", by_gain, flush=True)
