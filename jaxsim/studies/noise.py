"""Whether 1SPSA converges under observation noise, and at what σ zig-zag's advantage ends.

White noise adds σ²·Σ_ξ/ε² to Σ for every exploration. Zig-zag's Σ has doubled at the σ where that term equals it.
Its advantage over i.i.d. is down to a factor of 2 much later, near σ = |Γ(θ*)|.
"""

import jax
import numpy as np

import jaxsim as js
from jaxsim import plots, stats, theory
from jaxsim.objectives.base import Function
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, option, signed


def run(
    study: Study,
    objective: Function = _spsa.objective_option(),
    start: list[float] = _spsa.start_option(),
    runs: int = option(1_280, "Runs for each case.", full=10_000),
    steps: int = option(150_000, "Steps in a run.", full=500_000),
    eps: float = option(0.1, "The gain ε•."),
    sigma: list[float] = option((0.01, 0.1, 1.0, 5.0), "The noise levels σ. Zero is always added."),
) -> None:
    sigma, after = _spsa.distinct("sigma", [*{0.0, *sigma}]), _spsa.burn_in(steps)
    if len(sigma) < 2:
        raise ValueError("sigma needs a level above zero.")
    noisy, ends, (ax,) = js.Noisy(objective, 1.0), np.array([after, steps]), study.axes(1)
    record = {"gradient": js.Mean(jax.grad(objective), after=after), "iterate": js.Trace(at=ends)}
    samples, exact = {}, {}
    for name, exploration in _spsa.EXPLORATIONS.items():
        limit = theory.analyze(_spsa.method(exploration, eps), noisy, start)
        per_variance = limit.noise.trace()
        exact[name] = (limit.nu + limit.rest + limit.cross).trace() + per_variance * np.square(sigma)
        method = _spsa.method(exploration, eps, theory.power_law(limit, after, relaxations=20))
        sweep = {"objective.sigma": sigma}
        result = study.simulate(name, method, noisy, start, runs=runs, steps=steps, sweep=sweep, record=record)
        gradients = signed(result, "gradient")
        samples[name] = [_spsa.sigma_samples(gradient, limit, steps - after) for gradient in gradients]
        measured = [stats.mean(one) for one in samples[name]]
        slope = stats.loglog_slope(ends, _spsa.square_error(result["iterate"][-1], limit.theta))
        claim = "Convergence survives noise (the log-log slope of the iterate's mean-square error)"
        study.check(claim, f"{name}, σ = {sigma[-1]:g}", slope, -0.6, high=-0.4)
        for level, estimate, predicted in zip(sigma, measured, exact[name], strict=True):
            study.check("Noise adds σ²·Σ_ξ/ε² to Σ", f"{name}, σ = {level:g}", estimate, predicted, within=0.2)
        plots.intervals(sigma, measured, predicted=exact[name], label=name, ax=ax)
    quiet = {name: one[0] for name, one in samples.items()}
    noise_term = (samples["zig-zag"][-1] - quiet["zig-zag"]) / sigma[-1] ** 2
    for case, margin, predicted in (
        ("zig-zag's Σ has doubled", quiet["zig-zag"], exact["zig-zag"][0]),
        (
            "its advantage is down to 2×",
            quiet["i.i.d."] - 2 * quiet["zig-zag"],
            exact["i.i.d."][0] - 2 * exact["zig-zag"][0],
        ),
    ):
        if predicted > 0:
            found = stats.Estimate(*np.sqrt(np.maximum(stats.ratio(margin, noise_term), 0)))
            study.check(
                "Noise ends zig-zag's advantage at the predicted σ",
                case,
                found,
                np.sqrt(predicted / per_variance),
                within=0.2,
            )
    ax.set_xscale("symlog", linthresh=sigma[1])
    ax.set(
        yscale="log",
        xlabel="σ",
        ylabel="N·Var",
        xlim=(-0.1 * sigma[1], None),
        title="Measured (markers) and exact Σ (lines)",
    )
