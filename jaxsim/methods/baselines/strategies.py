"""Finding evosax's strategies by name, and building one for a start."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, describe
from jaxsim.parts.extras import baseline_library
from jaxsim.parts.schedules import value_at
from jaxsim.parts.values import is_number
from jaxsim.tracing.user_code import library_code

_DEFAULT_STD = 1.0
_STEIN_POPULATIONS = 4
_MEMBERS_PER_COORDINATE, _FEWEST_MEMBERS, _MOST_DEFAULT_MEMBERS = 10, 20, 100
"""The default size of a population-based strategy."""


def strategies() -> list[str]:
    """The names of evosax's strategies."""
    return sorted(_algorithms().algorithms)


def plain_name(name: str) -> str:
    """The same for "CMA_ES" and "cma-es"."""
    return "".join(filter(str.isalnum, name)).lower()


def strategy_class(strategy: Any) -> type:
    """The class that a user means by a class or a name."""
    library = _algorithms()
    if isinstance(strategy, type) and issubclass(strategy, library.base.EvolutionaryAlgorithm):
        return strategy
    if isinstance(strategy, str):
        for name, kind in library.algorithms.items():
            if plain_name(strategy) in (plain_name(name), plain_name(kind.__name__)):
                return kind
    raise ValueError(
        f"Evosax: strategy must be one of evosax's classes (not an instance), or its name, but it is "
        f"{describe(strategy)}. The names are {', '.join(strategies())}."
    )


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A strategy's class with the user's settings. It can be built once the start is known."""

    kind: type
    population_size: int | None
    settings: dict[str, Any]
    """Arguments of the class and fields of its `Params`, and our own `std_init` and `spread`."""

    @property
    def arguments(self) -> set[str]:
        """The names of the class's arguments."""
        return set(inspect.signature(self.kind).parameters)

    @property
    def has_population(self) -> bool:
        """Whether it keeps a population between generations. Other strategies keep a distribution."""
        return issubclass(self.kind, _algorithms().population_based.base.PopulationBasedAlgorithm)

    @property
    def has_several_means(self) -> bool:
        """The Stein variational strategies have a distribution for each of several populations."""
        return "num_populations" in self.arguments

    @property
    def populations(self) -> int:
        default = _STEIN_POPULATIONS if self.has_several_means else 1
        return self.settings.get("num_populations", default)

    @property
    def scatters(self) -> bool:
        """Whether it needs points that we scatter around the start."""
        needs_our_samples = "sampling_fn" in self.arguments and "sampling_fn" not in self.settings
        return self.has_population or self.has_several_means or needs_our_samples

    @property
    def std(self) -> Number:
        return self.settings.get("std_init", _DEFAULT_STD)

    def size(self, d: int) -> int:
        """The number of points in a population."""
        if self.population_size is not None:
            return self.population_size
        if self.has_population:
            return min(max(_MEMBERS_PER_COORDINATE * d, _FEWEST_MEMBERS), _MOST_DEFAULT_MEMBERS)
        usual_for_cma = 4 + math.floor(3 * math.log(d))
        return usual_for_cma + usual_for_cma % 2  # Antithetic strategies measure in pairs.

    def near(self, start: Array, key: Array) -> Array:
        """One scattered point: a normal draw around the start."""
        spread: Number = self.settings.get("spread", self.std)
        return start + spread * jax.random.normal(key, start.shape, start.dtype)

    @contextlib.contextmanager
    def as_evosax_expects(self) -> Iterator[None]:
        """Call evosax in here. JAX's caches may keep what it traces, unless some of the code is the user's."""
        has_own_class = not self.kind.__module__.startswith("evosax.")
        has_own_code = has_own_class or not all(map(is_number, self.settings.values()))
        caching = contextlib.nullcontext() if has_own_code else library_code()
        with jax.numpy_rank_promotion("allow"), caching:
            yield

    def build_with_defaults(self, start: Any) -> tuple[Any, Any]:
        """The strategy for flat points like `start`, and evosax's own parameters for it."""
        solution = np.zeros(start.size, start.dtype)
        arguments = self._class_arguments(start)
        try:
            # Some strategies read the arrays that they make here. It also keeps this work out of the steps.
            with jax.ensure_compile_time_eval(), self.as_evosax_expects():
                strategy = self.kind(population_size=self.size(start.size), solution=solution, **arguments)
                return strategy, strategy.default_params
        except AssertionError as error:
            raise ValueError(f"Evosax: {self.kind.__name__} refuses its settings. {error}") from error

    def build(self, start: Array) -> tuple[Any, Any]:
        """The strategy for flat points like `start`, and its parameters with the user's settings."""
        strategy, params = self.build_with_defaults(start)
        # LM-MA-ES sets its rate c_c to the population over d, and then takes the root of c_c·(2 − c_c).
        if "c_c" not in self.settings and np.max(np.asarray(vars(params).get("c_c", 0))) > 2:
            raise ValueError(
                f"Evosax: {self.kind.__name__} is made for large problems, and needs a population_size of at most "
                f"twice the dimension, but they are {strategy.population_size} and {start.size}."
            )
        changes = {name: value for name, value in self.settings.items() if name in vars(params)}
        return strategy, params.replace(**changes)

    def _class_arguments(self, start: Any) -> dict[str, Any]:
        defaults = {
            "num_populations": self.populations,
            "sampling_fn": lambda key: self.near(start, key),
            "std_schedule": self.std,
        }
        taken = self.arguments
        arguments = {name: value for name, value in (defaults | self.settings).items() if name in taken}
        schedule = arguments.get("std_schedule")
        if schedule is not None:  # evosax counts generations from 0, and takes only functions.
            arguments["std_schedule"] = lambda count: value_at(schedule, count + 1, start.dtype)
        return arguments


def _algorithms() -> ModuleType:
    return baseline_library("evosax.algorithms", "js.Evosax")
