"""Any of evosax's evolution strategies, as a method. A step is one generation."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.methods.base import Info, State
from jaxsim.methods.baselines.strategies import Recipe, strategy_class
from jaxsim.methods.descent import is_optimizer
from jaxsim.methods.measuring import Exchange, MeasuringMethod, Proposal
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree, describe, static
from jaxsim.parts.schedules import check_schedule
from jaxsim.parts.values import lists_as_arrays, whole

INIT, ASK, TELL, SCATTER = range(4)
"""Folded into a step's key, to give each of evosax's calls its own."""
_OWN_FIELDS = ("strategy", "population_size", "options")
_GIVEN_BY_US = {"population_size", "solution"}
"""The arguments of a strategy's class that are no settings."""
_NUMERIC_ARGUMENTS = {"params", "std_schedule", "optimizer"}
"""The arguments whose numbers never set a shape."""
_DEFAULT_TO_STD_INIT = {"std_schedule", "spread"}
_MOST_MEMBERS = 2**24
_TRIAL_DIMENSION = 1_000
"""For a look at a strategy before the start is known."""


class Memory(NamedTuple):
    """What `Evosax` remembers."""

    inner: Any
    """evosax's own state."""
    start: Array
    """Where random search keeps drawing around."""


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

    Raises:
        TypeError: If the strategy has no use for a setting. The message lists those that it takes.

    Source: the evosax library, which comes with the `baselines` extra; see docs/baselines.md.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxsim as js
        >>> method = js.Evosax("SNES", std_init=0.5)
        >>> result = js.simulate(method, lambda x: jnp.sum((x - 1) ** 2), [0, 0], runs=4, steps=100)
        >>> bool(abs(result["theta"] - 1).max() < 1e-3), int(result["evaluations"][0])
        (True, 600)
    """

    strategy: type = static()
    population_size: int | None = static()
    options: dict[str, Any] = static()
    """The settings that fix a shape or a branch."""

    takes_failures: ClassVar[bool] = True

    def __init__(self, strategy: type | str, population_size: int | None = None, **settings: Any) -> None:
        if population_size is not None:
            population_size = whole("Evosax: population_size", population_size, 1, _MOST_MEMBERS)
        vars(self).update(strategy=strategy_class(strategy), population_size=population_size, options={})
        for name, value in settings.items():
            self._keep_setting(name, value)
        self._check_names(set(settings))

    def _keep_setting(self, name: str, value: Any) -> None:
        """Put it among the `options` if it may set a shape, and otherwise where a sweep can reach it."""
        if name in _OWN_FIELDS:
            raise TypeError(f"Evosax: give each setting as a keyword of its own, not in {name}=.")
        is_integer = isinstance(value, int | np.integer)
        may_set_shape = name in self._recipe.arguments - _NUMERIC_ARGUMENTS
        if may_set_shape and (is_integer or isinstance(value, dict)):
            self.options[name] = value
        elif is_integer and not isinstance(value, bool):
            vars(self)[name] = float(value)  # So that 1 and 1.5 share a program.
        else:
            vars(self)[name] = lists_as_arrays(value)

    def _check_names(self, given: set[str]) -> None:
        """Refuse a setting that would do nothing, and fill in `std_init` where it does something."""
        recipe = self._recipe
        _, params = recipe.build_with_defaults(np.zeros(_TRIAL_DIMENSION, np.float32))
        defaults = vars(params)
        if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(defaults)):
            raise ValueError(f"Evosax: {self.strategy.__name__} needs a population_size above {self.population_size}.")

        known = set(defaults) | (recipe.arguments - _GIVEN_BY_US)
        if recipe.scatters:
            known.add("spread")
        left_to_std_init = _DEFAULT_TO_STD_INIT & (known - given)
        if left_to_std_init:
            known.add("std_init")
        if unknown := sorted(given - known):
            raise TypeError(
                f"Evosax: {self.strategy.__name__} has no use for {', '.join(unknown)}. "
                f"It takes population_size, {', '.join(sorted(known))}."
            )
        if "std_init" in known and "std_init" not in vars(self):
            vars(self)["std_init"] = float(np.max(defaults.get("std_init", recipe.std)))

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OWN_FIELDS} | self.options

    @property
    def _recipe(self) -> Recipe:
        return Recipe(kind=self.strategy, population_size=self.population_size, settings=self._settings)

    def remember(self, x: Array, key: Array) -> Memory:
        recipe = self._recipe
        if recipe.has_population:
            # Only the shapes matter, until the opening has measured the population.
            size = recipe.size(x.size)
            return self._first_memory(x, key, jnp.zeros((size, x.size), x.dtype), jnp.zeros(size, x.dtype))
        if recipe.has_several_means:
            return self._first_memory(x, key, self._scatter(x, key, recipe.populations))
        return self._first_memory(x, key, x)

    def opening(self) -> list[Exchange]:
        if self._recipe.has_population:
            return [Exchange(self._propose_first_population, self._keep_first_population)]
        return []

    def propose(self, state: State, key: Array, n: Array) -> Proposal:
        recipe = self._recipe
        strategy, params = recipe.build(state.memory.start)
        with recipe.as_evosax_expects():
            population, inner = strategy.ask(jax.random.fold_in(key, ASK), state.memory.inner, params)
        if len(population) != recipe.populations * strategy.population_size:
            raise ValueError(
                f"Evosax: {self.strategy.__name__} cannot have a population_size of {self.population_size}."
            )
        population = population.astype(state.x.dtype)
        return Proposal(population, memo=(population, inner, key))

    def update(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        population, inner, key = memo
        recipe = self._recipe
        strategy, params = recipe.build(state.memory.start)
        fitness = _failures_last(values)
        with recipe.as_evosax_expects():
            inner, _ = strategy.tell(jax.random.fold_in(key, TELL), population, fitness, inner, params)
        after = state.replace(x=self._iterate(inner, fitness), memory=state.memory._replace(inner=inner))

        has_any_value = jnp.isfinite(values).any()

        def unless_all_failed(old: Array, new: Array) -> Array:
            return jnp.where(has_any_value, streams.in_dtype_of(old, new), old)

        return jax.tree.map(unless_all_failed, state, after), Info(diagnostics={"values": values})

    def _scatter(self, start: Array, key: Array, count: int) -> Array:
        """The start, and then normal draws around it."""
        keys = jax.random.split(jax.random.fold_in(key, SCATTER), count - 1)
        return jnp.concatenate([start[None], jax.vmap(self._recipe.near, (None, 0))(start, keys)])

    def _first_memory(self, start: Array, key: Array, *beginning: Array) -> Memory:
        """`beginning` is what the strategy's `init` takes: a mean, several means, or a population and its values."""
        recipe = self._recipe
        strategy, params = recipe.build(start)
        with recipe.as_evosax_expects():
            inner = strategy.init(jax.random.fold_in(key, INIT), *beginning, params)
        return Memory(inner=jax.tree.map(lambda leaf: _with_floats(leaf, start.dtype), inner), start=start)

    def _propose_first_population(self, state: State, key: Array, n: Array) -> Proposal:
        population = self._scatter(state.x, key, self._recipe.size(state.x.size))
        return Proposal(population, memo=(population, key))

    def _keep_first_population(self, state: State, memo: PyTree, values: Array, n: Array) -> tuple[State, Info]:
        population, key = memo
        memory = self._first_memory(state.x, key, population, _failures_last(values))
        return state.replace(x=memory.inner.best_solution, memory=memory), Info()

    def _iterate(self, inner: Any, fitness: Array) -> Array:
        """The point that stands for the strategy after a generation with this fitness."""
        recipe = self._recipe
        if recipe.has_population:
            return inner.best_solution
        if recipe.has_several_means:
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
            elif name not in self._recipe.arguments:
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


def _failures_last(values: Array) -> Array:
    """A black box may fail, and most strategies cannot take NaN. So a failure counts as worse than all the rest."""
    is_measured = jnp.isfinite(values)
    best = jnp.min(values, where=is_measured, initial=jnp.inf)
    worst = jnp.max(values, where=is_measured, initial=-jnp.inf)
    margin = jnp.where(worst > best, worst - best, 1 + jnp.abs(worst))
    stand_in = jnp.where(is_measured.any(), worst + margin, jnp.inf)
    return jnp.where(is_measured, values, stand_in)
