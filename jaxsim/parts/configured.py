"""A function together with the values of its parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsim.parts.base import Part, describe
from jaxsim.parts.values import lists_as_arrays

_LONGEST_INTEGER = np.iinfo(np.int32).max


class Configured(Part):
    """A function with named parameters, which sweeps can reach. Floats and arrays are traced, and integers are not.

    A subclass repeats `__init__ = Configured.__init__`, or else it is given a dataclass's.
    """

    fn: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], /, **params: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{type(self).__name__} takes a function first, but got {describe(fn)}.")
        if "fn" in params:
            raise ValueError(f"{type(self).__name__} cannot have a parameter named 'fn'. Rename it.")
        vars(self).update(fn=fn, **params)
        self.__post_init__()

    def __post_init__(self) -> None:
        vars(self).update({name: lists_as_arrays(value) for name, value in vars(self).items()})

    def __call__(self, *args: Any) -> Any:
        params = params_of(self)
        try:
            return self.fn(*args, **params)
        except OverflowError:  # JAX cannot multiply an array by an integer that is too long for it.
            return self.fn(*args, **jax.tree.map(_float_if_long, params))


def params_of(configured: Configured) -> dict[str, Any]:
    """The keyword arguments that its function is called with."""
    return {name: value for name, value in vars(configured).items() if name != "fn"}


def _float_if_long(leaf: Any) -> Any:
    is_long = isinstance(leaf, int | np.integer) and abs(int(leaf)) > _LONGEST_INTEGER
    return float(leaf) if is_long else leaf
