"""What the theory of SPSA does not cover."""

from typing import Any

from jaxsim.methods.descent import is_optimizer
from jaxsim.methods.spsa.simultaneous import SPSA
from jaxsim.objectives.base import Function, RandomObjective
from jaxsim.objectives.noise import Noisy, Stochastic, noise_free
from jaxsim.objectives.stateful import Stateful
from jaxsim.objectives.varying import is_time_varying
from jaxsim.parts.base import Number, describe
from jaxsim.parts.exploration import Cycle, Independent, ZigZag
from jaxsim.parts.gains import as_gain
from jaxsim.parts.sinusoid import Sinusoid

CHANGING_GAIN = "The gain changes with the step, and θ* and Σ with it. Pass n= to fix it at step n."


class NoTheoryError(ValueError):
    """There is no theory here for this method or objective. The message says which part is not covered.

    Example:
        >>> import jaxsim as js
        >>> try:
        ...     js.theory.analyze(js.RayOracle(), lambda x: x**2, 1.0)
        ... except js.theory.NoTheoryError as error:
        ...     print(error)
        This theory covers SPSA1 and SPSA2, not RayOracle.
    """


def added_noises(objective: Function) -> list[Noisy]:
    """Each `Noisy` around the objective, outermost first."""
    if not isinstance(objective, Noisy):
        return []
    return [objective, *added_noises(objective.objective)]


def has_own_noise(objective: Function) -> bool:
    """Whether it has noise other than `Noisy`'s. Such noise can only be sampled."""
    return isinstance(noise_free(objective), RandomObjective)


def refuse_uncovered(method: Any, objective: Function, n: Number | None) -> None:
    """Raise `NoTheoryError` for all that the kinds of the parts rule out."""
    if not isinstance(method, SPSA):
        raise NoTheoryError(f"This theory covers SPSA1 and SPSA2, not {type(method).__name__}.")
    inner = noise_free(objective)
    if isinstance(inner, Stochastic) and inner.mean is None:
        raise NoTheoryError("For noise other than js.Noisy's, the theory needs the mean: js.Stochastic(fn, mean=…).")
    if n is None and is_time_varying(objective):
        raise NoTheoryError("The objective changes with the step, and θ* and Σ with it. Pass n= to fix it at step n.")

    is_known_exploration = isinstance(method.exploration, Independent | ZigZag | Cycle | Sinusoid)
    uncovered = {
        "projection": method.project is not None,
        "an Optax optimizer as the step size": is_optimizer(method.step_size),
        f"the exploration {describe(method.exploration)}": not is_known_exploration,
        "a Stateful objective": isinstance(inner, Stateful),
    }
    for feature, is_used in uncovered.items():
        if is_used:
            raise NoTheoryError(f"There is no theory here for {feature}. Remove it, or measure with js.simulate.")

    if as_gain(method.gain).needs_level:
        if has_own_noise(objective):
            raise objective_gain_error("under noise other than js.Noisy's")
        if any(noise.is_correlated for noise in added_noises(objective)):
            raise objective_gain_error("under correlated noise")


def objective_gain_error(condition: str) -> NoTheoryError:
    """This gain reads a noisy measurement, so ε is random. That is covered only if it is independent of the rest."""
    return NoTheoryError(
        f"There is no theory here for ObjectiveGain {condition}. Use js.DistanceGain, or measure with js.simulate."
    )
