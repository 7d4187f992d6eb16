"""Any of evosax's evolution strategies, as a method. A step is one generation."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Exchange, Info, MeasuringMethod, Proposal, State
from jaxsim.methods.descent import is_optimizer
from jaxsim.parts import streams
from jaxsim.parts.base import Number, PyTree, describe, is_number, lists_as_arrays, static, whole
from jaxsim.parts.extras import baseline_library
from jaxsim.parts.schedules import check_schedule, value_at
from jaxsim.tracing.user_code import library_code

# Folded into a step's key, to give each of evosax's calls its own.
INIT, ASK, TELL, SCATTER = range(4)
_OWN_FIELDS = ("strategy", "population_size", "options")
_GIVEN_BY_US = ("population_size", "solution")
_NUMERIC_ARGUMENTS = {"params", "std_schedule", "optimizer"}
_STEIN_POPULATIONS = 4
_MOST_MEMBERS = 2**24
_TRIAL_DIMENSION = 1_000  # For a look at a strategy before the start is known.


class Memory(NamedTuple):
    inner: Any
    """evosax's own state."""
    start: Array
    """Where random search keeps drawing around."""


def _algorithms() -> ModuleType:
    return baseline_library("evosax.algorithms", "js.Evosax")


def strategies() -> list[str]:
    """The names of evosax's strategies."""
    return sorted(_algorithms().algorithms)


def plain_name(name: str) -> str:
    """The same for "CMA_ES" and "cma-es"."""
    return "".join(filter(str.isalnum, name)).lower()


def _strategy_class(strategy: Any) -> type:
    library = _algorithms()
    if isinstance(strategy, type) and issubclass(strategy, library.base.EvolutionaryAlgorithm):
        return strategy
    for name, kind in library.algorithms.items():
        if isinstance(strategy, str) and plain_name(strategy) in (plain_name(name), plain_name(kind.__name__)):
            return kind
    raise ValueError(
        f"Evosax: strategy must be one of evosax's classes (not an instance), or its name, but it is "
        f"{describe(strategy)}. The names are {', '.join(strategies())}."
    )


class Evosax(MeasuringMethod):
    """One of evosax's strategies, started from theta0. A step is a generation, and costs a population of evaluations.

    The iterate is the mean of a strategy that has one, and otherwise the best point measured. A population-based
    strategy first measures theta0 and normal draws around it. Diagnostics: `values`.

    Args:
        strategy: A class from `evosax.algorithms`, a subclass of your own, or a name such as "CMA_ES".
        population_size: By default 4 + ⌊3 ln d⌋, made even. For a population-based strategy, 10·d, from 20 to 100.
        **settings: Arguments of the strategy's class and fields of its `Params`, by evosax's names. The numbers
            given here can be swept, as `method.<name>`, unless they set a shape. `std_init` always can. It also stands
            for a constant `std_schedule`, and for `spread`: the standard deviation of the points that are scattered
            around theta0 for a strategy that starts from several. `optimizer` may be a `js.Optax`, and
            `std_schedule` any schedule.

    >>> method = js.Evosax("CMA_ES", std_init=0.5)
    >>> result = js.simulate(method, lambda x: jnp.sum((x - 1) ** 2), [0, 0], runs=4, steps=80)
    >>> bool(abs(result["theta"] - 1).max() < 1e-4), int(result["evaluations"][0])
    (True, 480)
    """

    strategy: type = static()
    population_size: int | None = static()
    options: dict[str, Any] = static()
    """The settings that fix a shape or a branch."""

    takes_failures: ClassVar[bool] = True

    def __init__(self, strategy: type | str, population_size: int | None = None, **settings: Any) -> None:
        if population_size is not None:
            population_size = whole("Evosax: population_size", population_size, 1, _MOST_MEMBERS)
        vars(self).update(strategy=_strategy_class(strategy), population_size=population_size, options={})
        for name, value in settings.items():
            is_whole = isinstance(value, int | np.integer)
            if name in _OWN_FIELDS:
                raise TypeError(f"Evosax: give each setting as a keyword of its own, not in {name}=.")
            if name in self._arguments - _NUMERIC_ARGUMENTS and (is_whole or isinstance(value, dict)):
                self.options[name] = value
            elif is_whole and not isinstance(value, bool):
                vars(self)[name] = float(value)  # So that 1 and 1.5 share a program.
            else:
                vars(self)[name] = lists_as_arrays(value)
        self._check_names(settings)

    def _check_names(self, given: dict[str, Any]) -> None:
        """Refuse a setting that would do nothing, and fill in `std_init` where it does something."""
        defaults = vars(self._with_defaults(np.zeros(_TRIAL_DIMENSION, np.float32))[1])
        if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(defaults)):
            raise ValueError(f"Evosax: {self.strategy.__name__} needs a population_size above {self.population_size}.")
        known = set(defaults) | (self._arguments - set(_GIVEN_BY_US))
        if self._scatters:
            known.add("spread")
        stands_in = {"std_schedule", "spread"} & known - set(given)
        if stands_in:
            known.add("std_init")
        if unknown := sorted(set(given) - known):
            raise TypeError(
                f"Evosax: {self.strategy.__name__} has no use for {', '.join(unknown)}. "
                f"It takes population_size, {', '.join(sorted(known))}."
            )
        if "std_init" in known:
            vars(self).setdefault("std_init", float(np.max(defaults.get("std_init", 1.0))))

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OWN_FIELDS} | self.options

    @property
    def _arguments(self) -> set[str]:
        return set(inspect.signature(self.strategy).parameters)

    @property
    def _has_population(self) -> bool:
        return issubclass(self.strategy, _algorithms().population_based.base.PopulationBasedAlgorithm)

    @property
    def _has_several_means(self) -> bool:
        return "num_populations" in self._arguments

    @property
    def _populations(self) -> int:
        return self.options.get("num_populations", _STEIN_POPULATIONS if self._has_several_means else 1)

    @property
    def _scatters(self) -> bool:
        samples_for_us = "sampling_fn" in self._arguments and "sampling_fn" not in self._settings
        return self._has_population or self._has_several_means or samples_for_us

    @property
    def _std(self) -> Number:
        return self._settings.get("std_init", 1.0)

    def _size(self, d: int) -> int:
        if self.population_size is not None:
            return self.population_size
        if self._has_population:
            return min(max(10 * d, 20), 100)
        hansens = 4 + math.floor(3 * math.log(d))
        return hansens + hansens % 2  # Antithetic strategies measure in pairs.

    @contextlib.contextmanager
    def _as_evosax_expects(self) -> Iterator[None]:
        has_own_class = not self.strategy.__module__.startswith("evosax.")
        has_own_code = has_own_class or any(not is_number(value) for value in self._settings.values())
        with jax.numpy_rank_promotion("allow"), contextlib.nullcontext() if has_own_code else library_code():
            yield

    def _with_defaults(self, start: Any) -> tuple[Any, Any]:
        """The strategy for flat points like `start`, and evosax's own parameters for it."""
        defaults = {
            "num_populations": self._populations,
            "sampling_fn": lambda key: self._near(start, key),
            "std_schedule": self._std,
        }
        arguments = {name: value for name, value in (defaults | self._settings).items() if name in self._arguments}
        if (schedule := arguments.get("std_schedule")) is not None:
            arguments["std_schedule"] = lambda count: value_at(schedule, count + 1, start.dtype)
        solution = np.zeros(start.size, start.dtype)
        try:
            # Some strategies read the arrays that they make here. It also keeps this work out of the steps.
            with jax.ensure_compile_time_eval(), self._as_evosax_expects():
                strategy = self.strategy(population_size=self._size(start.size), solution=solution, **arguments)
                return strategy, strategy.default_params
        except AssertionError as error:
            raise ValueError(f"Evosax: {self.strategy.__name__} refuses its settings. {error}") from error

    def _strategy_and_params(self, start: Array) -> tuple[Any, Any]:
        strategy, params = self._with_defaults(start)
        # LM-MA-ES sets its rate c_c to the population over d, and then takes the root of c_c·(2 − c_c).
        if "c_c" not in self._settings and np.max(np.asarray(vars(params).get("c_c", 0))) > 2:
            raise ValueError(
                f"Evosax: {self.strategy.__name__} is made for large problems, and needs a population_size of at most "
                f"twice the dimension, but they are {strategy.population_size} and {start.size}."
            )
        return strategy, params.replace(**{name: v for name, v in self._settings.items() if name in vars(params)})

    def _near(self, start: Array, key: Array) -> Array:
        spread: Number = self._settings.get("spread", self._std)
        return start + spread * jax.random.normal(key, start.shape, start.dtype)

    def _scatter(self, start: Array, key: Array, count: int) -> Array:
        """The start, and then normal draws around it."""
        keys = jax.random.split(jax.random.fold_in(key, SCATTER), count - 1)
        return jnp.concatenate([start[None], jax.vmap(self._near, (None, 0))(start, keys)])

    def _first_memory(self, start: Array, key: Array, *beginning: Array) -> Memory:
        strategy, params = self._strategy_and_params(start)
        with self._as_evosax_expects():
            inner = strategy.init(jax.random.fold_in(key, INIT), *beginning, params)
        return Memory(jax.tree.map(lambda leaf: _with_floats(leaf, start.dtype), inner), start)

    def remember(self, x: Array, key: Array) -> Memory:
        if self._has_population:
            # Only the shapes matter, until the opening has measured the population.
            size = self._size(x.size)
            return self._first_memory(x, key, jnp.zeros((size, x.size), x.dtype), jnp.zeros(size, x.dtype))
        if self._has_several_means:
            return self._first_memory(x, key, self._scatter(x, key, self._populations))
        return self._first_memory(x, key, x)

    def opening(self) -> list[Exchange]:
        def propose(state: State, key: Array, n: Array) -> Proposal:
            population = self._scatter(state.x, key, self._size(state.x.size))
            return Proposal(population, (population, key))

        def update(state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
            population, key = memo
            memory = self._first_memory(state.x, key, population, _failures_last(values))
            return state.replace(x=memory.inner.best_solution, memory=memory), Info()

        return [Exchange(propose, update)] if self._has_population else []

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        strategy, params = self._strategy_and_params(state.memory.start)
        with self._as_evosax_expects():
            population, inner = strategy.ask(jax.random.fold_in(key, ASK), state.memory.inner, params)
        if len(population) != self._populations * strategy.population_size:
            raise ValueError(
                f"Evosax: {self.strategy.__name__} cannot have a population_size of {self.population_size}."
            )
        population = population.astype(state.x.dtype)
        return Proposal(population, (population, inner, key))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        population, inner, key = memo
        strategy, params = self._strategy_and_params(state.memory.start)
        fitness = _failures_last(values)
        with self._as_evosax_expects():
            inner, _ = strategy.tell(jax.random.fold_in(key, TELL), population, fitness, inner, params)
        new = state.replace(x=self._iterate(inner, fitness), memory=state.memory._replace(inner=inner))
        has_news = jnp.isfinite(values).any()
        kept = jax.tree.map(lambda old, new: _new_if(has_news, new, old), state, new)
        return kept, Info({"values": values})

    def _iterate(self, inner: Any, fitness: Array) -> Array:
        if self._has_population:
            return inner.best_solution
        if self._has_several_means:
            by_population = fitness.reshape(len(inner.mean), -1).mean(axis=1)
            return inner.mean[jnp.argmin(by_population)]
        return inner.mean

    def check(self) -> None:
        for name, value in self._settings.items():
            if name in ("std_init", "spread"):
                self.require_positive(name)
            elif name == "std_schedule":
                check_schedule(self, name)
            elif name == "optimizer" and not is_optimizer(value):
                raise TypeError(f"Evosax: optimizer must be like optax.adam(0.1), but it is {describe(value)}.")
            elif name not in self._arguments:
                self.require(name, lambda v: ~np.isnan(v), "a number")

    def __repr__(self) -> str:
        settings = {"population_size": self.population_size} | dict(sorted(self._settings.items()))
        listed = ", ".join(f"{name}={describe(value)}" for name, value in settings.items())
        return f"Evosax({self.strategy.__name__}, {listed})"


def _with_floats(leaf: Any, dtype: Any) -> Array:
    """An array whose type no step will change. evosax starts some fields as Python numbers."""
    if streams.is_key(leaf):
        return leaf
    own = jnp.result_type(leaf)
    return jnp.asarray(leaf, dtype if jnp.issubdtype(own, jnp.floating) else own)


def _new_if(condition: Array, new: Array, old: Array) -> Array:
    return jnp.where(condition, new if streams.is_key(old) else jnp.asarray(new, old.dtype), old)


def _failures_last(values: Array) -> Array:
    """A black box may fail, and most strategies cannot take NaN. So a failure counts as worse than all the rest."""
    is_measured = jnp.isfinite(values)
    best = jnp.min(values, where=is_measured, initial=jnp.inf)
    worst = jnp.max(values, where=is_measured, initial=-jnp.inf)
    margin = jnp.where(worst > best, worst - best, 1 + jnp.abs(worst))
    stand_in = jnp.where(is_measured.any(), worst + margin, jnp.inf)
    return jnp.where(is_measured, values, stand_in)
