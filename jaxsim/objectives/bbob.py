"""COCO's BBOB test functions, exact (f1 to f24) and noisy (f101 to f130), computed by bbobax."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.objectives.base import Measurement, Occasion, RandomObjective
from jaxsim.objectives.bbob_functions import (
    FIRST_NOISY,
    GALLAGHER,
    InstanceData,
    NoiseSettings,
    definitions,
    landscapes_of,
    noise_settings,
    noises_of,
    noisy_penalty,
    sharing_a_program,
    value_and_penalty,
    with_noise,
)
from jaxsim.objectives.coco_instances import MOST_INSTANCES, Peaks, coco_instance, coco_peaks
from jaxsim.parts.base import Number, PyTree, describe, static
from jaxsim.parts.layout import ravel
from jaxsim.parts.values import is_number, lists_as_arrays, whole
from jaxsim.tracing.user_code import library_code

_MOST_DIMENSIONS = 1_000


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

    Source: COCO's `bbob` and `bbob-noisy` suites; see docs/coco.md. It needs the `baselines` extra.

    Example:
        >>> import jaxsim as js
        >>> problem = js.BBOB(1, dimension=2, instance=1)
        >>> problem.x_opt.round(4).tolist(), problem.f_opt, problem.group
        ([0.2528, -1.1568], 79.48, 'separable')
        >>> round(float(problem.gap(problem.x_opt + 1)), 4)
        2.0
    """

    function: int
    dimension: int = static()
    instance: int
    among: tuple[int, ...] = static()
    """All the functions that this problem's program can compute."""
    x_opt: Number
    f_opt: Number
    r: Number
    """The rotation R of the function's definition."""
    q: Number
    """Its rotation Q."""
    peaks: Peaks | None
    """None, unless the program holds Gallagher's landscape."""
    noise: NoiseSettings
    landscape_index: int
    """Which of the program's landscapes is this function's."""
    noise_index: int
    """Which of its noises, likewise."""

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
        among = sharing_a_program([function, *map(_function_number, among)])
        definition = definitions()[function]
        landscapes, noises = landscapes_of(among), noises_of(among)
        vars(self).update(
            function=function,
            dimension=d,
            instance=instance,
            among=among,
            **coco_instance(definition.instances_of, d, instance)._asdict(),
            peaks=coco_peaks(definition.instances_of, d, instance) if GALLAGHER in landscapes else None,
            noise=noise_settings(definition, d),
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

        Example:
            >>> import jaxsim as js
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
        """How far a point is from solving the problem.

        Args:
            theta: The point.

        Returns:
            The noise-free value less `f_opt`. It is computed without `f_opt`, so small gaps are not lost to rounding.
        """
        value, penalty = self._value_and_penalty(theta)
        return value + penalty

    def __call__(self, theta: PyTree) -> Array:
        return self.gap(theta) + self.f_opt

    def measure(self, theta: PyTree, occasion: Occasion) -> Measurement:
        value, penalty = self._value_and_penalty(theta)
        with library_code():
            noisy = with_noise(noises_of(self.among), self.noise_index, value, occasion.own_key, self.noise)
        return Measurement(noisy + penalty + self.f_opt, occasion.state)

    def _value_and_penalty(self, theta: PyTree) -> tuple[Array, Array]:
        """The part that noise disturbs, and the penalty for leaving [−5, 5]^d, which it does not."""
        x = ravel(lists_as_arrays(theta))
        if x.size != self.dimension:
            raise ValueError(f"BBOB: the problem has dimension {self.dimension}, but theta has {x.size} coordinates.")
        data = InstanceData(x_opt=self.x_opt, r=self.r, q=self.q, peaks=self.peaks)
        value, own_penalty = value_and_penalty(landscapes_of(self.among), self.landscape_index, x, data)
        is_noisy = self.function >= FIRST_NOISY
        return value, jnp.where(is_noisy, noisy_penalty(x), own_penalty)

    def check(self) -> None:
        # A sweep replaces single numbers, but `function` and `instance` only say where the others came from.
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


def _function_number(function: Any) -> int:
    """COCO's number for 8 or "f8"."""
    is_name = isinstance(function, str) and function.removeprefix("f").isdecimal()
    number = int(function.removeprefix("f")) if is_name else function
    is_one_number = is_number(number) and not isinstance(number, bool) and np.ndim(number) == 0
    if not is_one_number or float(number) not in BBOB.EXACT + BBOB.NOISY:
        raise ValueError(f"BBOB: function must be from 1 to 24 or from 101 to 130, but it is {describe(function)}.")
    return int(number)
