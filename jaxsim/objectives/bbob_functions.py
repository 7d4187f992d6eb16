"""The formulas of COCO's 54 functions, as bbobax computes them. Each is a landscape, and perhaps a noise."""

import functools
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.objectives.coco_instances import Peaks
from jaxsim.parts.base import Number
from jaxsim.parts.extras import baseline_library
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import library_code

GALLAGHER = "gallagher"
FIRST_NOISY = 101
_NO_NOISE = "none"
_NOISY_PENALTY = 100.0
"""The noisy functions all weigh their penalty by this."""
_MOST_TRACES = 128
_NOISES_PER_LANDSCAPE = 3
_INSTANCES_OF_NOISY = (1, 8, 1, 8, 7, 10, 14, 17, 19, 21)
"""The noisy functions come in threes, one for each noise. These are the exact functions whose instances they take."""


class Definition(NamedTuple):
    """What makes one of the 54 functions. Two with the same `landscape` and `noise` differ only in numbers."""

    landscape: str
    problem: type
    """bbobax's class for the landscape."""
    instances_of: int
    noise: str = _NO_NOISE
    is_severe: bool = False


class NoiseSettings(NamedTuple):
    """The settings of COCO's three noises, by COCO's names. Each noise reads one or two of them."""

    alpha: Number = 0.0
    beta: Number = 0.0
    p: Number = 0.0


class InstanceData(NamedTuple):
    """What a landscape reads of its instance."""

    x_opt: Any
    r: Any
    q: Any
    peaks: Peaks | None


@functools.cache
def definitions() -> dict[int, Definition]:
    """Every function, by COCO's number."""

    def landscape(problem: Any) -> str:
        return GALLAGHER if problem.name.startswith(GALLAGHER) else problem.name

    found = {}
    for number, problem in enumerate(_bbobax().BBOB_PROBLEMS.values(), 1):
        found[number] = Definition(landscape(problem), problem, instances_of=number)
    for index, (problem, kind) in enumerate(_bbobax().BBOB_NOISY_PROBLEMS.values()):
        noise, severity = kind.split("_")
        found[FIRST_NOISY + index] = Definition(
            landscape=landscape(problem),
            problem=problem,
            instances_of=_INSTANCES_OF_NOISY[index // _NOISES_PER_LANDSCAPE],
            noise=noise,
            is_severe=severity == "severe",
        )
    return found


def landscapes_of(functions: Iterable[int]) -> list[str]:
    """The different landscapes of these functions, in the order in which a program holds them."""
    return sorted({definitions()[function].landscape for function in functions})


def noises_of(functions: Iterable[int]) -> list[str]:
    """Their different noises, likewise."""
    return sorted({definitions()[function].noise for function in functions})


def sharing_a_program(functions: Sequence[int]) -> tuple[int, ...]:
    """All the functions that need no landscape and no noise beyond those of these."""
    landscapes, noises = landscapes_of(functions), noises_of(functions)
    return tuple(
        function
        for function, definition in definitions().items()
        if definition.landscape in landscapes and definition.noise in noises
    )


def noise_settings(definition: Definition, d: int) -> NoiseSettings:
    """COCO's settings for a function's noise in d dimensions."""
    strength = 1.0 if definition.is_severe else 0.01
    match definition.noise:
        case "gaussian":
            return NoiseSettings(beta=strength)
        case "uniform":
            return NoiseSettings(alpha=strength * (0.49 + 1 / d), beta=strength)
        case "cauchy":
            return NoiseSettings(alpha=strength, p=0.2 if definition.is_severe else 0.05)
    return NoiseSettings()


def value_and_penalty(landscapes: list[str], index: Number, x: Array, data: InstanceData) -> tuple[Array, Array]:
    """The value at x of the landscape with this index, and its penalty for leaving [−5, 5]^d."""
    data = jax.tree.map(lambda array: jnp.asarray(array, x.dtype), data)
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), data)
    traced = _traced_landscapes(tuple(landscapes), shapes)
    with library_code():  # Under vmap, JAX batches every landscape. It need not do so at each call.
        return traced(jnp.asarray(index, np.int32), x, data)


def noisy_penalty(x: Array) -> Array:
    """The penalty that a noisy function has in place of its landscape's."""
    return _NOISY_PENALTY * _bbobax().f_pen(x)


def with_noise(noises: list[str], index: Number, value: Array, key: Array, settings: NoiseSettings) -> Array:
    """A landscape's value, disturbed by the noise with this index."""
    branches = [functools.partial(_disturb, noise) for noise in noises]
    return _choose(index, branches, value, key, settings)


def _bbobax() -> ModuleType:
    return baseline_library("bbobax", "js.BBOB")


def _choose(index: Number, branches: Sequence[Callable[..., Any]], *args: Any) -> Any:
    return branches[0](*args) if len(branches) == 1 else jax.lax.switch(index, branches, *args)


@functools.lru_cache(_MOST_TRACES)
def _traced_landscapes(names: tuple[str, ...], shapes: InstanceData) -> Traced:
    """(index, x, data) → that landscape's value and penalty. Tracing them all takes a second, so it is done once."""

    def chosen(index: Array, x: Array, data: InstanceData) -> tuple[Array, Array]:
        return _choose(index, [functools.partial(_landscape, name) for name in names], x, data)

    is_wide = shapes.x_opt.dtype == np.float64
    with jax.enable_x64(is_wide), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        return Traced.of(chosen, jax.ShapeDtypeStruct((), np.int32), shapes.x_opt, shapes)


def _landscape(name: str, x: Array, data: InstanceData) -> tuple[Array, Array]:
    if name == GALLAGHER and data.peaks is not None:
        value = _gallagher(data.r @ x, data.peaks)
        penalty = _bbobax().f_pen(x)
    else:
        problem = next(definition.problem for definition in definitions().values() if definition.landscape == name)
        params = _bbobax().BBOBParams(key=None, x_opt=data.x_opt, f_opt=None, r=data.r, q=data.q, noise_model=None)
        # bbobax's contract for a function. Its `evaluate` would add the two parts up.
        value, penalty = problem(num_dims=x.size)._value(x, params)
    return value.astype(x.dtype), penalty.astype(x.dtype)


def _gallagher(rotated: Array, peaks: Peaks) -> Array:
    """f21 and f22. bbobax's version draws its own peaks at each evaluation, so it cannot be given COCO's."""
    distances = jnp.sum(peaks.curvatures * (rotated[None] - peaks.centres) ** 2, axis=1)
    highest = jnp.max(peaks.heights * jnp.exp(-distances / (2 * rotated.size)))
    return _bbobax().transform_osz(peaks.heights[0] - highest) ** 2


def _disturb(noise: str, value: Array, key: Array, settings: NoiseSettings) -> Array:
    if noise == _NO_NOISE:
        return value
    model = _bbobax().NOISE_MODELS[noise]()
    return model.apply(key, value, settings).astype(value.dtype)
