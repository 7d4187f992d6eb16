"""The information barrier: M measurements in d dimensions keep M/d of the ray oracle's progress.

The loss is ‖θ‖²/2 with θ, and so the gradient, drawn from N(0, I). The measurements and each scored move are at
the same θ. Each figure is the method's mean fall in loss over the oracle's.
"""

import jax
import numpy as np

import jaxsim as js
from jaxsim import plots, stats
from jaxsim.studies._frame import Study, option, signed
from jaxsim.studies._held import FALL, Held


def run(
    study: Study,
    runs: int = option(2_000, "Runs for each case.", full=8_000),
    moves: int = option(40, "Moves that a run scores."),
    dimension: int = option(12, "The dimension d.", full=32),
    measurements: list[int] = option((2, 4, 8, 12), "The counts M, at most d.", full=(2, 4, 8, 16, 32)),
) -> None:
    measurements, loss = sorted(set(measurements)), js.Quadratic.isotropic(dimension)
    if not 1 <= measurements[0] <= measurements[-1] <= dimension:
        raise ValueError(f"measurements must be from 1 to the dimension ({dimension}), but they are {measurements}.")

    def fall(label: str, method: js.Method, period: int = 1) -> np.ndarray:
        def start(key: jax.Array) -> jax.Array:
            return jax.random.normal(key, (dimension,))

        result = study.simulate(label, Held(method), loss, start, runs=runs, steps=moves * period, record=FALL)
        return period * signed(result, "fall").values

    oracle, (ax,) = fall("oracle", js.RayOracle()), study.axes(1)
    falls = {
        "parallel": [fall(f"parallel {m}", js.PosteriorRay(m, curvature=1.0)) for m in measurements],
        "sequential": [fall(f"sequential {m}", js.PosteriorRay(m, 1.0, sequential=True), m) for m in measurements],
        "projected": [fall(f"projected {m}", js.ProjectedRay(m)) for m in measurements],
    }
    shares = np.array(measurements) / dimension
    for name, samples in falls.items():
        claim = "The projected oracle keeps m/d" if name == "projected" else "The posterior rule keeps M/d"
        kept = [stats.ratio(sample, oracle) for sample in samples]
        for m, estimate, share in zip(measurements, kept, shares, strict=True):
            study.check(claim, f"{name}, {m} of {dimension}", estimate, share, within=0.1)
        plots.intervals(shares, kept, predicted=shares, label=name, ax=ax)
    for m, parallel, sequential in zip(measurements, falls["parallel"], falls["sequential"], strict=True):
        claim = "Measuring in turn gains nothing (sequential over parallel)"
        study.check(claim, f"M = {m}", stats.ratio(sequential, parallel), 1, within=0.1)
    plots.log_axes(ax, shares).set(
        xlabel="M/d", ylabel="share of the oracle's progress", title="Measured (markers) and M/d (line)"
    )
