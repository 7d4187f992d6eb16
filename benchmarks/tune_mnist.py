"""Tunes both causal controllers of `jaxsim mnist`, on a seed that the study does not report. About 5 minutes.

The score is the upper quartile of the evaluations needed, since settings that just scrape a median past the
target on one seed fail on the next.
"""

import numpy as np

import jaxsim as js

MOVES, TARGET, SEED, RUNS = 20_000, 1.97, 1_000, 12


def scores(method, loss, sweep):
    at = range(0, MOVES + 1, 250)
    spent = js.Trace(lambda step: step.counts["evaluations"], at=at, whole_step=True)
    record = {"loss": js.Trace(loss, at=at), "spent": spent}
    result = js.simulate(method, loss, loss.start(), runs=RUNS, steps=MOVES, seed=SEED, sweep=sweep, record=record)
    needed = result["spent"].where(result["loss"] <= TARGET, np.inf).min("step")
    return needed.quantile(0.75, "run", method="higher").to_pandas()


if __name__ == "__main__":
    images, labels = js.load_digits()
    loss = js.SoftmaxRegression(images[:1_000], labels[:1_000])
    for batch, surveys in ((6, [10, 11, 12, 13]), (10, [6, 7, 8, 9]), (15, [4, 5, 6])):
        sweep = {"method.surveys_at_most": surveys, "method.damping": [0.45, 0.6, 0.75]}
        method = js.SteeredRay(batch, interval=5, horizon=MOVES)
        print(f"SteeredRay, batch={batch}", scores(method, loss, sweep), sep="\n", flush=True)
    for probes in (60, 80, 100, 120):
        sweep = {"method.interval": [250, 500, 1_000, 4_000], "method.gain": [30, 45, 65]}
        method = js.OperationalRay(probes, memory=probes + 80, gain=1.0, ridge=1e-3)
        print(f"OperationalRay, warm_up_probes={probes}", scores(method, loss, sweep), sep="\n", flush=True)
