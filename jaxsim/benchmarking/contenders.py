"""The methods of a benchmark, from their names or as the user made them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optax

from jaxsim.methods.adaptive.method import AdaptiveSPSA
from jaxsim.methods.base import Method
from jaxsim.methods.baselines.evolution import Evosax
from jaxsim.methods.baselines.strategies import plain_name, strategies
from jaxsim.methods.descent import Optax
from jaxsim.methods.rays.operational import OperationalRay
from jaxsim.methods.rays.posterior import PosteriorRay
from jaxsim.methods.rays.pursuit import RandomPursuit
from jaxsim.methods.rays.steered import SteeredRay
from jaxsim.methods.spsa.differences import FiniteDifferences, SecondOrderSPSA
from jaxsim.methods.spsa.simultaneous import SPSA1, SPSA2
from jaxsim.parts.base import describe
from jaxsim.parts.exploration import Rademacher

_STEP = 0.05
"""The step size and the gain of a method that needs them, as a share of the scale."""
_BASELINE_RATE = 0.5


def _steps(scale: float) -> tuple[Optax, float]:
    """A step size and a gain. Adam's steps do not depend on the objective's units, so one setting suits a suite."""
    return Optax(optax.adam, learning_rate=_STEP * scale), _STEP * scale


BUILT_IN: dict[str, Callable[[float], Method]] = {
    "AdaptiveSPSA": lambda scale: AdaptiveSPSA(),
    "SPSA1": lambda scale: SPSA1(*_steps(scale), Rademacher(), baseline=_BASELINE_RATE),
    "SPSA2": lambda scale: SPSA2(*_steps(scale), Rademacher()),
    "FiniteDifferences": lambda scale: FiniteDifferences(*_steps(scale)),
    "SecondOrderSPSA": lambda scale: SecondOrderSPSA(*_steps(scale)),
    "RandomPursuit": lambda scale: RandomPursuit(),
    "PosteriorRay": lambda scale: PosteriorRay(measurements=2),
    "OperationalRay": lambda scale: OperationalRay(),
    "SteeredRay": lambda scale: SteeredRay(),
}


def read_methods(given: Any, scale: float) -> dict[str, Method]:
    """By label, the methods in a name, a method, a dict of those by label, or a list of any of these."""
    methods: dict[str, Method] = {}
    for entry in given if isinstance(given, list | tuple) else [given]:
        labelled = entry.items() if isinstance(entry, Mapping) else [(_label(entry), entry)]
        for label, method in labelled:
            if str(label) in methods:
                raise ValueError(f"Two methods are labelled {label!r}. Give them in a dict, each under its own label.")
            methods[str(label)] = _method(method, scale)
    if not methods:
        raise ValueError("methods is empty. Give at least one.")
    return methods


def _label(method: Any) -> str:
    if isinstance(method, Evosax):
        return method.strategy.__name__
    return method if isinstance(method, str) else type(method).__name__


def _method(given: Any, scale: float) -> Method:
    if isinstance(given, Method):
        return given
    if not isinstance(given, str):
        raise TypeError(f"A method must be a name, or like js.AdaptiveSPSA(), but one is {describe(given)}.")
    for name, make in BUILT_IN.items():
        if plain_name(name) == plain_name(given):
            return make(scale)
    return _strategy(given, scale)


def _strategy(name: str, scale: float) -> Evosax:
    ours = ", ".join(BUILT_IN)
    try:
        theirs = strategies()
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{name!r} is none of jaxsim's own methods ({ours}), and {error}") from error
    try:
        method = Evosax(name)
    except ValueError:
        raise ValueError(f"No method is named {name!r}. jaxsim has {ours}. evosax has {', '.join(theirs)}.") from None
    return method.with_setting("std_init", scale) if hasattr(method, "std_init") else method


def checked_scale(scale: Any) -> float:
    if isinstance(scale, bool) or not isinstance(scale, int | float | np.number) or not 0 < float(scale) < np.inf:
        raise ValueError(f"scale must be a positive number, but it is {describe(scale)}.")
    return float(scale)
