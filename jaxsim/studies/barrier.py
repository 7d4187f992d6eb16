"""The information barrier: M measurements in d dimensions keep M/d of the ray oracle's progress.

The loss is ‖θ‖²/2 with θ, and so the gradient, drawn from N(0, I). The measurements and each scored move are at
the same θ. Each figure is the method's mean fall in loss over the oracle's.
"""

import functools

import jax
import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats
from jaxsim.studies import _released
from jaxsim.studies._findings import RAY_NOTES
from jaxsim.studies._frame import Study, option
from jaxsim.studies._held import FALL, Held
from jaxsim.studies._labelled import joined, signed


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

    def start(key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (dimension,))

    def fall(label: str, method: js.Method, period: int = 1, sweep: dict | None = None) -> xr.DataArray:
        """Each run's mean fall in a move, for a method that moves once in `period` steps."""
        steps = moves * period
        result = study.simulate(label, Held(method), loss, start, runs=runs, steps=steps, sweep=sweep, record=FALL)
        return period * signed(result, "fall")

    def by_count(label: str, method: js.Method, path: str) -> xr.DataArray:
        _released.note_unread(study, [f"{label} {m}" for m in measurements])
        return fall(label, method, sweep={path: measurements}).rename({path: "m"})

    oracle = fall("oracle", js.RayOracle())
    parallel = by_count("parallel", js.PosteriorRay(1, curvature=1.0), "method.inner.measurements")
    projected = by_count("projected", js.ProjectedRay(1), "method.inner.dimension")
    # These runs differ in length, so they cannot be one sweep.
    in_turn = {m: fall(f"sequential {m}", js.PosteriorRay(m, 1.0, sequential=True), period=m) for m in measurements}
    falls = joined("rule", {"parallel": parallel, "sequential": joined("m", in_turn), "projected": projected})

    shares = np.array(measurements) / dimension
    kept, case = stats.ratio(falls.assign_coords(share=("m", shares)), oracle), f"{{rule}}, {{m}} of {dimension}"
    check = functools.partial(study.check, within=0.1, source=RAY_NOTES)
    check(
        "The posterior rule keeps M/d of the oracle's progress", case, kept.sel(rule=["parallel", "sequential"]), shares
    )
    check("The projected oracle keeps m/d", case, kept.sel(rule="projected"), shares)
    gain = stats.ratio(falls, between=("sequential", "parallel"))
    check("Measuring in turn gains nothing (sequential over parallel)", "M = {m}", gain, 1)

    (ax,) = study.axes(1)
    plots.log_axes(plots.intervals("share", kept, predicted=shares, ax=ax), shares)
    ax.set(xlabel="M/d", ylabel="share of the oracle's progress", title="Measured (markers) and M/d (line)")
