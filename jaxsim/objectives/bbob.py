"""COCO's BBOB test functions, exact (f1 to f24) and noisy (f101 to f130), computed by bbobax."""

import functools
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.objectives.base import Measurement, Occasion, RandomObjective
from jaxsim.objectives.coco_instances import MOST_INSTANCES, Peaks, coco_instance, coco_peaks
from jaxsim.parts.base import Number, PyTree, describe, is_number, lists_as_arrays, static, whole
from jaxsim.parts.extras import baseline_library
from jaxsim.parts.layout import ravel
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import library_code

_GALLAGHER = "gallagher"
_NO_NOISE = "none"
_NOISY_PENALTY = 100.0
_MOST_DIMENSIONS = 1_000
_MOST_TRACES = 128
# The noisy functions come in threes, one for each noise. These are the exact functions whose instances they take.
_INSTANCES_OF_NOISY = (1, 8, 1, 8, 7, 10, 14, 17, 19, 21)


class _Definition(NamedTuple):
    """What makes one of the 54 functions. Two with the same `landscape` and `noise` differ only in numbers."""

    landscape: str
    problem: type
    """bbobax's class for the landscape."""
    instances_of: int
    noise: str = _NO_NOISE
    is_severe: bool = False


class _Noise(NamedTuple):
    """The settings of COCO's three noises. Each reads one or two of them."""

    alpha: Number = 0.0
    beta: Number = 0.0
    p: Number = 0.0


class _Data(NamedTuple):
    """What a landscape reads of its instance."""

    x_opt: Any
    r: Any
    q: Any
    peaks: Peaks | None


def _bbobax() -> ModuleType:
    return baseline_library("bbobax", "js.BBOB")


@functools.cache
def _definitions() -> dict[int, _Definition]:
    def landscape(problem: Any) -> str:
        return _GALLAGHER if problem.name.startswith(_GALLAGHER) else problem.name

    definitions = {}
    for number, problem in enumerate(_bbobax().BBOB_PROBLEMS.values(), 1):
        definitions[number] = _Definition(landscape(problem), problem, number)
    for index, (problem, kind) in enumerate(_bbobax().BBOB_NOISY_PROBLEMS.values()):
        noise, severity = kind.split("_")
        instances_of = _INSTANCES_OF_NOISY[index // 3]
        definitions[101 + index] = _Definition(landscape(problem), problem, instances_of, noise, severity == "severe")
    return definitions


def _noise_settings(definition: _Definition, d: int) -> _Noise:
    strength = 1.0 if definition.is_severe else 0.01
    match definition.noise:
        case "gaussian":
            return _Noise(beta=strength)
        case "uniform":
            return _Noise(alpha=strength * (0.49 + 1 / d), beta=strength)
        case "cauchy":
            return _Noise(alpha=strength, p=0.2 if definition.is_severe else 0.05)
    return _Noise()


def _function_number(function: Any) -> int:
    """COCO's number for 8 or "f8"."""
    is_name = isinstance(function, str) and function.removeprefix("f").isdecimal()
    number = int(function.removeprefix("f")) if is_name else function
    is_one_number = is_number(number) and not isinstance(number, bool) and np.ndim(number) == 0
    if not is_one_number or float(number) not in BBOB.EXACT + BBOB.NOISY:
        raise ValueError(f"BBOB: function must be from 1 to 24 or from 101 to 130, but it is {describe(function)}.")
    return int(number)


def _kinds(functions: Iterable[int], field: str) -> list[str]:
    """The different landscapes, or noises, of these functions."""
    return sorted({getattr(_definitions()[function], field) for function in functions})


def _sharing_a_program(functions: Sequence[int]) -> tuple[int, ...]:
    """All the functions that need no landscape and no noise beyond those of these."""
    landscapes, noises = _kinds(functions, "landscape"), _kinds(functions, "noise")
    return tuple(f for f, made in _definitions().items() if made.landscape in landscapes and made.noise in noises)


class BBOB(RandomObjective):
    """One of COCO's test problems: a function, a dimension and an instance, all numbered as COCO numbers them.

    A method measures COCO's value, with noise for f101 to f130. Calling the problem gives the value without noise,
    and `gap` gives that above the optimum. The optimum `x_opt` lies in [−5, 5]^d, and its value is `f_opt`.
    The instances of a function share a program, so they can be the points of a sweep over "objective".

    Args:
        function: 1 to 24 for the exact functions, or 101 to 130 for the noisy ones; or a name such as "f8".
        dimension: At least 2. COCO's suites have 2, 3, 5, 10, 20 and 40.
        instance: From 1. It sets the optimum, its value and the rotations.
        among: Other functions to share one program with. It changes no value; see `suite`.

    >>> problem = js.BBOB(1, dimension=2, instance=1)
    >>> problem.x_opt.round(4).tolist(), problem.f_opt, problem.group
    ([0.2528, -1.1568], 79.48, 'separable')
    >>> record = {"gap": js.Trace(lambda step: step.objective.gap(step.theta), at=[50], whole_step=True)}
    >>> result = js.simulate(js.FiniteDifferences(0.25, 0.1), problem, [0, 0], runs=1, steps=50, record=record)
    >>> bool(result["gap"].item() < 1e-8)
    True
    """

    function: int
    dimension: int = static()
    instance: int
    among: tuple[int, ...] = static()
    """All the functions that this problem's program can compute."""
    x_opt: Number
    f_opt: Number
    r: Number
    q: Number
    peaks: Peaks | None
    """None, unless the program holds Gallagher's landscape."""
    noise: _Noise
    landscape_index: int
    noise_index: int

    EXACT: ClassVar[tuple[int, ...]] = tuple(range(1, 25))
    NOISY: ClassVar[tuple[int, ...]] = tuple(range(101, 131))
    GROUPS: ClassVar[dict[str, range]] = {
        "separable": range(1, 6),
        "moderate conditioning": range(6, 10),
        "ill-conditioned": range(10, 15),
        "multimodal": range(15, 20),
        "weakly structured": range(20, 25),
        "moderate noise": range(101, 107),
        "severe noise": range(107, 122),
        "severe noise, multimodal": range(122, 131),
    }

    def __init__(self, function: int | str, dimension: int, instance: int = 1, among: Iterable[int | str] = ()) -> None:
        function = _function_number(function)
        d = whole("BBOB: dimension", dimension, 2, _MOST_DIMENSIONS)
        instance = whole("BBOB: instance", instance, 1, MOST_INSTANCES)
        among = _sharing_a_program([function, *map(_function_number, among)])
        definition = _definitions()[function]
        landscapes, noises = _kinds(among, "landscape"), _kinds(among, "noise")
        vars(self).update(
            function=function,
            dimension=d,
            instance=instance,
            among=among,
            **coco_instance(definition.instances_of, d, instance)._asdict(),
            peaks=coco_peaks(definition.instances_of, d, instance) if _GALLAGHER in landscapes else None,
            noise=_noise_settings(definition, d),
            landscape_index=landscapes.index(definition.landscape),
            noise_index=noises.index(definition.noise),
        )

    @classmethod
    def suite(
        cls, functions: Iterable[int | str], dimension: int, instances: Iterable[int] = (1,)
    ) -> dict[str, "BBOB"]:
        """Problems that all share one program, to compile it once. The program holds each of their landscapes.

        Args:
            functions: Such as `BBOB.EXACT`, `BBOB.NOISY` or one of `BBOB.GROUPS`.
            dimension: That of every problem.
            instances: Those to take of each function.

        Returns:
            The problems by label, function by function.

        >>> list(js.BBOB.suite([1, 101], dimension=5, instances=[1, 2]))
        ['f1 i1', 'f1 i2', 'f101 i1', 'f101 i2']
        """
        if isinstance(functions, str) or not (np.iterable(functions) and np.iterable(instances)):
            raise TypeError("BBOB.suite takes lists, as in BBOB.suite([1, 2], dimension=5, instances=range(1, 16)).")
        functions, instances = list(functions), list(instances)
        problems = [cls(function, dimension, instance, functions) for function in functions for instance in instances]
        return {f"f{problem.function} i{problem.instance}": problem for problem in problems}

    @property
    def group(self) -> str:
        """The name of the function's group in `GROUPS`."""
        return next(name for name, members in self.GROUPS.items() if int(self.function) in members)

    def gap(self, theta: PyTree) -> Array:
        """The noise-free value above the optimum. It never holds `f_opt`, so small gaps are not lost to rounding."""
        value, penalty = self._value_and_penalty(theta)
        return value + penalty

    def __call__(self, theta: PyTree) -> Array:
        return self.gap(theta) + self.f_opt

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        value, penalty = self._value_and_penalty(theta)
        noises = [functools.partial(_disturb, noise) for noise in _kinds(self.among, "noise")]
        with library_code():
            noisy = _choose(self.noise_index, noises, value, occasion.own_key, self.noise)
        return Measurement(noisy + penalty + self.f_opt, occasion.state)

    def _value_and_penalty(self, theta: PyTree) -> tuple[Array, Array]:
        """The part that noise disturbs, and the penalty for leaving [−5, 5]^d, which it does not."""
        x = ravel(lists_as_arrays(theta))
        if x.size != self.dimension:
            raise ValueError(f"BBOB: the problem has dimension {self.dimension}, but theta has {x.size} coordinates.")
        data = jax.tree.map(lambda array: jnp.asarray(array, x.dtype), _Data(self.x_opt, self.r, self.q, self.peaks))
        like = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), data)
        landscapes = _traced_landscapes(tuple(_kinds(self.among, "landscape")), like)
        with library_code():  # Under vmap, JAX batches every landscape. It need not do so at each call.
            value, own_penalty = landscapes(jnp.asarray(self.landscape_index, np.int32), x, data)
        is_noisy = self.function >= self.NOISY[0]
        return value, jnp.where(is_noisy, _NOISY_PENALTY * _bbobax().f_pen(x), own_penalty)

    def check(self) -> None:
        # A sweep replaces single numbers, and these two only say where the others came from.
        named = BBOB(self.function, self.dimension, self.instance, self.among)
        deciding = ("among", "landscape_index", "noise_index", "noise", "r")
        if not all(np.array_equal(getattr(self, name), getattr(named, name)) for name in deciding):
            raise ValueError(
                "BBOB: a problem's function, instance, rotations and noise cannot be swept one by one. Sweep whole "
                "problems: sweep={'objective': js.BBOB.suite(functions, dimension, instances)}."
            )

    def __repr__(self) -> str:
        numbers = (describe(number) for number in (self.function, self.dimension, self.instance))
        return "BBOB(function={}, dimension={}, instance={})".format(*numbers)


def _choose(index: Number, branches: Sequence[Callable[..., Any]], *args: Any) -> Any:
    return branches[0](*args) if len(branches) == 1 else jax.lax.switch(index, branches, *args)


@functools.lru_cache(_MOST_TRACES)
def _traced_landscapes(names: tuple[str, ...], like: _Data) -> Traced:
    """(index, x, data) → that landscape's value and penalty. Tracing them all takes a second, so it is done once."""

    def chosen(index: Array, x: Array, data: _Data) -> tuple[Array, Array]:
        return _choose(index, [functools.partial(_landscape, name) for name in names], x, data)

    is_wide = like.x_opt.dtype == np.float64
    with jax.enable_x64(is_wide), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        return Traced.of(chosen, jax.ShapeDtypeStruct((), np.int32), like.x_opt, like)


def _landscape(name: str, x: Array, data: _Data) -> tuple[Array, Array]:
    if name == _GALLAGHER and data.peaks is not None:
        value, penalty = _gallagher(data.r @ x, data.peaks), _bbobax().f_pen(x)
    else:
        problem = next(made.problem for made in _definitions().values() if made.landscape == name)
        params = _bbobax().BBOBParams(key=None, x_opt=data.x_opt, f_opt=None, r=data.r, q=data.q, noise_model=None)
        # bbobax's contract for a function. Its `evaluate` would add the two parts up.
        value, penalty = problem(num_dims=x.size)._value(x, params)
    return value.astype(x.dtype), penalty.astype(x.dtype)


def _disturb(noise: str, value: Array, key: Array, settings: _Noise) -> Array:
    if noise == _NO_NOISE:
        return value
    return _bbobax().NOISE_MODELS[noise]().apply(key, value, settings).astype(value.dtype)


def _gallagher(rotated: Array, peaks: Peaks) -> Array:
    """f21 and f22. bbobax's version draws its own peaks at each evaluation, so it cannot be given COCO's."""
    distances = jnp.sum(peaks.curvatures * (rotated[None] - peaks.centres) ** 2, axis=1)
    highest = jnp.max(peaks.heights * jnp.exp(-distances / (2 * rotated.size)))
    return _bbobax().transform_osz(peaks.heights[0] - highest) ** 2
