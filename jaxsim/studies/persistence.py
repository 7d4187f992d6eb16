"""Persistent directions: the c² law, and how far a controller with no probes gets past the barrier of M/d.

The loss is ‖θ‖²/2, and the controller is `ProbeFreeRay`, which measures once a move, so its barrier is 1/d. Each
figure is a share of the progress that the ray oracle makes with independent directions, which is known exactly.
At one θ, progress is the fall in loss from one move. Along whole runs, of 40·d moves, it is the fall in log loss.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from matplotlib.axes import Axes
from scipy.special import digamma

import jaxsim as js
from jaxsim import plots, stats
from jaxsim.objectives.oracle import Oracle
from jaxsim.studies._frame import Study
from jaxsim.studies._held import FALL
from jaxsim.studies._labelled import along, joined, signed
from jaxsim.studies._options import option
from jaxsim.theory.rays import probe_free_share

CORRELATION = 0.7
"""The one that is set against the barrier. `probe_free_share` is close to its highest there."""
WEAKEST, STRONGEST = 0.1, 0.95
"""Outside these correlations, the runs would be too few or too short for the claims."""
ONE_POINT_DIMENSIONS = (2, 8, 64)
ONE_POINT_RUNS = 128
MOVES_PER_DIMENSION = 40
LARGE_D, MODERATE_D = 64, 16
"""From where on the large-d prediction is tested, and the passing of the barrier."""
CURVATURES = {"known": 1.0, "learned": None}
LEAST_RUNS = 8
MORE_RUNS_WITHOUT_PERSISTENCE = 4
"""Progress is then slower, and needs more runs to be resolved."""
CURVE = np.linspace(0, 0.98, 50)
"""The correlations at which a law is drawn."""
CORRELATION_PATH = "method.directions.correlation"


def run(
    study: Study,
    runs: int = option(
        512, "Whole runs for each case at the least d. Longer runs are fewer in proportion.", full=2_048
    ),
    steps: int = option(2_000, f"Moves scored at one θ, in each of {ONE_POINT_RUNS} runs.", full=8_000),
    dimensions: list[int] = option((16, 64, 256), "The values of d for whole runs.", full=(16, 64, 256, 1_024)),
    correlations: list[float] = option((0.3, 0.5, 0.7, 0.9), "The values of c. 0.7 is always among them."),
) -> None:
    dimensions, correlations = sorted(set(dimensions)), sorted({*correlations, CORRELATION})
    if dimensions[0] < 2:
        raise ValueError(f"dimensions must be at least 2, but they are {dimensions}.")
    if not all(WEAKEST <= c <= STRONGEST for c in correlations):
        raise ValueError(f"correlations must be from {WEAKEST} to {STRONGEST}, but they are {correlations}.")

    at_one_point, along_runs, past_barrier = study.axes(3)
    _check_square_law(study, steps, correlations, at_one_point)

    runs_at = {d: max(runs * dimensions[0] // d, LEAST_RUNS) for d in dimensions}
    persistent = _by_dimension({d: _persistent_shares(study, d, runs_at[d], correlations) for d in dimensions})
    independent = _by_dimension({d: _independent_shares(study, d, runs_at[d]) for d in dimensions})
    _check_whole_runs(study, persistent, along_runs)
    _check_barrier(study, persistent.sel(c=CORRELATION, curvature="learned"), independent, past_barrier)


class TwoMoves(js.Method):
    """Starts another method afresh, makes two of its moves, notes the fall in loss, and goes back."""

    inner: js.Method

    def advance(self, state: js.State, oracle: Oracle, key: Array, n: Array) -> tuple[js.State, js.Info]:
        trial, info = self.inner.first_state(state.theta, key), js.Info()
        for move in (1, 2):
            trial, cost = self.inner.advance(trial, oracle, jax.random.fold_in(key, move), jnp.asarray(move))
            info += cost
        return state, info + js.Info({"fall": oracle.value(state.x) - oracle.value(trial.x)})


def log_loss(theta: Array) -> Array:
    return jnp.log(theta @ theta / 2)


def oracle_log_fall(d: int) -> float:
    """The mean fall in log loss from one move of the ray oracle. It is close to 1/(2d).

    Half of its moves multiply the loss by 1 − cos², where cos² has the law Beta(1/2, (d − 1)/2).
    """
    return float(digamma(d / 2) - digamma((d - 1) / 2)) / 2


def _check_square_law(study: Study, steps: int, correlations: list[float], ax: Axes) -> None:
    shares = joined("d", {d: _shares_at_one_point(study, d, steps, correlations) for d in ONE_POINT_DIMENSIONS})
    kept, predicted = stats.mean(shares), shares["c"] ** 2
    claim = "At one θ, the slope along the last direction keeps c² of the oracle's progress"
    study.check(claim, "d = {d}, c = {c:g}", kept, predicted, within=0.1)
    _plot_shares(kept, np.square, ax).set(title="At one θ: measured (markers), c² (line)")


def _shares_at_one_point(study: Study, d: int, steps: int, correlations: list[float]) -> xr.DataArray:
    """Each run's mean fall in loss, over the oracle's. With the curvature known, the first move only reads a slope."""
    method = TwoMoves(js.ProbeFreeRay(CURVATURES["known"], directions=js.Persistent(CORRELATION)))
    path = "method.inner.directions.correlation"
    options = {"runs": ONE_POINT_RUNS, "steps": steps, "sweep": {path: correlations}, "record": FALL}
    result = study.simulate(f"one point {d}", method, js.Quadratic.isotropic(d), np.ones(d), **options)
    oracle_fall = 1 / 4  # ‖g‖²/(4d), and here ‖g‖² = d.
    return signed(result, "fall").rename({path: "c"}) / oracle_fall


def _shares(study: Study, label: str, method: js.Method, d: int, runs: int, sweep: dict | None) -> xr.DataArray:
    """Each whole run's fall in log loss, over the oracle's."""
    moves = MOVES_PER_DIMENSION * d
    options = {"runs": runs, "steps": moves, "sweep": sweep, "record": {"log_loss": js.Trace(log_loss, at=[0, moves])}}
    result = study.simulate(f"{label} {d}", method, js.Quadratic.isotropic(d), np.ones(d), **options)
    del result["theta"]
    logs = signed(result, "log_loss")
    fall = logs.sel(step=0, drop=True) - logs.sel(step=moves, drop=True)
    return fall / (moves * oracle_log_fall(d))


def _persistent_shares(study: Study, d: int, runs: int, correlations: list[float]) -> xr.DataArray:
    shares = {}
    for label, curvature in CURVATURES.items():
        method = js.ProbeFreeRay(curvature, directions=js.Persistent(CORRELATION))
        shares[label] = _shares(study, label, method, d, runs, sweep={CORRELATION_PATH: correlations})
    return joined("curvature", shares).rename({CORRELATION_PATH: "c"})


def _independent_shares(study: Study, d: int, runs: int) -> xr.DataArray:
    method = js.ProbeFreeRay(CURVATURES["known"])
    return _shares(study, "independent", method, d, MORE_RUNS_WITHOUT_PERSISTENCE * runs, sweep=None)


def _by_dimension(shares: dict[int, xr.DataArray]) -> stats.Estimate:
    """The means, along `d`. They are taken first, since each d has its own number of runs."""
    means = joined("d", {d: xr.Dataset(stats.mean(each)._asdict()) for d, each in shares.items()})
    return stats.Estimate(means["value"], means["low"], means["high"])


def _check_whole_runs(study: Study, shares: stats.Estimate, ax: Axes) -> None:
    dimensions, correlations = shares.value["d"].values, shares.value["c"].values
    predicted = along("c", {c: probe_free_share(c) for c in correlations})
    large, small = dimensions[dimensions >= LARGE_D], dimensions[dimensions < LARGE_D]
    case = "d = {d}, c = {c:g}"

    claim = "Along whole runs with the curvature known, it keeps the share that its Markov chain predicts"
    study.check(claim, case, shares.sel(curvature="known", d=large), predicted, within=0.1)
    claim = "With the curvature learned, it keeps at least 70% of that share"
    study.check(claim, case, shares.sel(curvature="learned", d=large), predicted, low=0.7 * predicted)
    title = f"Shares for d under {LARGE_D}, beside the prediction for large d"
    study.show(title, "curvature {curvature}, " + case, shares.sel(d=small), predicted)

    largest = dimensions[-1]
    _plot_shares(shares.sel(d=largest), probe_free_share, ax, label="curvature")
    ax.axhline(1 / largest, color="gray", linewidth=1)
    ax.annotate("the barrier, 1/d", (0.5, 1 / largest), xytext=(0, 3), textcoords="offset points", ha="center")
    ax.margins(y=0.12)
    ax.set(title=f"Whole runs, d = {largest}: measured, and the chain")


def _plot_shares(shares: stats.Estimate, law: Callable[[float], float], ax: Axes, label: str | None = None) -> Axes:
    """Measured shares against c, over the whole curve of their law."""
    ax.plot(CURVE, [law(c) for c in CURVE], color="black", linewidth=1)
    no_lines = xr.full_like(shares.value, np.nan)
    plots.intervals("c", shares, predicted=no_lines, label=label, ax=ax)
    ax.set(ylabel="share of the oracle's progress")
    return ax


def _check_barrier(study: Study, persistent: stats.Estimate, independent: stats.Estimate, ax: Axes) -> None:
    d = persistent.value["d"]
    past, at = persistent.scaled(d), independent.scaled(d)  # In units of the barrier.
    predicted = probe_free_share(CORRELATION) * d
    tested = {"d": d.values[d.values >= MODERATE_D]}

    claim = "Untuned, it passes the barrier along whole runs (share over 1/d)"
    study.check(claim, f"d = {{d}}, c = {CORRELATION}", past.sel(**tested), predicted.sel(tested), low=1)
    claim = "With independent directions it stays at the barrier (share over 1/d)"
    study.check(claim, "d = {d}, curvature known", at.sel(**tested), 1, within=0.2)

    plots.intervals("d", past, predicted=predicted, label=f"c = {CORRELATION}, curvature learned", ax=ax)
    plots.intervals("d", at, predicted=xr.ones_like(predicted), label="independent, curvature known", ax=ax)
    plots.log_axes(ax, d).set(ylabel="share over 1/d", title="Past the barrier: measured, and predicted")
