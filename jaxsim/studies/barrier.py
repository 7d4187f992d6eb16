"""The information barrier: M measurements in d dimensions keep M/d of the ray oracle's progress.

The loss is ‖θ‖²/2 with θ, and so the gradient, drawn from N(0, I). The measurements and each scored move are at
the same θ. Each figure is the method's mean fall in loss over the oracle's.
"""

import jax
import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import plots, stats
from jaxsim.studies import _released
from jaxsim.studies._findings import RAY_NOTES
from jaxsim.studies._frame import Study
from jaxsim.studies._held import FALL, Held
from jaxsim.studies._labelled import joined, signed
from jaxsim.studies._options import option


def run(
    study: Study,
    runs: int = option(2_000, "Runs for each case.", full=8_000),
    moves: int = option(40, "Moves that a run scores."),
    dimension: int = option(12, "The dimension d.", full=32),
    measurements: list[int] = option((2, 4, 8, 12), "The counts M, at most d.", full=(2, 4, 8, 16, 32)),
) -> None:
    measurements = sorted(set(measurements))
    if not 1 <= measurements[0] <= measurements[-1] <= dimension:
        raise ValueError(f"measurements must be from 1 to the dimension ({dimension}), but they are {measurements}.")
    oracle_falls = _falls(study, "oracle", js.RayOracle())
    falls = _falls_by_rule(study, measurements)

    shares = np.array(measurements) / dimension
    kept = stats.ratio(falls.assign_coords(share=("m", shares)), oracle_falls)
    case = f"{{rule}}, {{m}} of {dimension}"
    claim = "The posterior rule keeps M/d of the oracle's progress"
    study.check(claim, case, kept.sel(rule=["parallel", "sequential"]), shares, within=0.1, source=RAY_NOTES)
    claim = "The projected oracle keeps m/d"
    study.check(claim, case, kept.sel(rule="projected"), shares, within=0.1, source=RAY_NOTES)
    claim = "Measuring in turn gains nothing (sequential over parallel)"
    ratio = stats.ratio(falls, between=("sequential", "parallel"))
    study.check(claim, "M = {m}", ratio, 1, within=0.1, source=RAY_NOTES)

    (ax,) = study.axes(1)
    plots.intervals("share", kept, predicted=shares, ax=ax)
    plots.log_axes(ax, shares)
    ax.set(xlabel="M/d", ylabel="share of the oracle's progress", title="Measured (markers) and M/d (line)")


def _falls(study: Study, label: str, method: js.Method, period: int = 1, sweep: dict | None = None) -> xr.DataArray:
    """Each run's mean fall in loss from a move, for a method that moves once in `period` steps."""
    d, runs, steps = study.settings["dimension"], study.settings["runs"], study.settings["moves"] * period

    def start(key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (d,))

    loss = js.Quadratic.isotropic(d)
    result = study.simulate(label, Held(method), loss, start, runs=runs, steps=steps, sweep=sweep, record=FALL)
    return period * signed(result, "fall")


def _falls_by_rule(study: Study, measurements: list[int]) -> xr.DataArray:
    """Those of each rule that has only `m` measurements."""

    def swept(label: str, method: js.Method, path: str) -> xr.DataArray:
        _released.note_unread(study, [f"{label} {m}" for m in measurements])
        return _falls(study, label, method, sweep={path: measurements}).rename({path: "m"})

    parallel = swept("parallel", js.PosteriorRay(1, curvature=1.0), "method.inner.measurements")
    projected = swept("projected", js.ProjectedRay(1), "method.inner.dimension")
    sequential = {}
    for m in measurements:  # These runs differ in length, so they cannot be one sweep.
        sequential[m] = _falls(study, f"sequential {m}", js.PosteriorRay(m, 1.0, sequential=True), period=m)
    return joined("rule", {"parallel": parallel, "sequential": joined("m", sequential), "projected": projected})
