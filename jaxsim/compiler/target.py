"""The compiler's front door: from a function of one run to a function of a tile of runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.compiler.fusion import stage
from jaxsim.compiler.graph import Graph
from jaxsim.compiler.lanes import Batcher, Lanes, spread


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is compiled for."""

    width: int
    """Lanes on each device."""
    cpu: bool
    unroll: int = 1

    def lanes(self, array: Array) -> Any:
        """Mark an array whose last axis is the lanes. A single lane needs no axis."""
        return Lanes(array) if self.width > 1 else array[..., 0]

    def batch(
        self, fn: Callable[..., Sequence[Any]], fixed: Sequence[Any], like: Sequence[Any]
    ) -> Callable[..., list[Array]]:
        """Batch `fn(*fixed, *changing)`, and return it as a function of `changing`, which must be like `like`.

        Call this outside a loop and its result inside: what depends on `fixed` alone is computed once.
        Arguments are shared by the lanes unless marked by `lanes`. Results have a lane axis.
        """
        values = [*fixed, *like]
        one_run = Graph.trace(fn, *map(_one_lane, values))

        def all_lanes(*arrays: Array) -> list[Array]:
            args = [Lanes(a) if isinstance(v, Lanes) else a for a, v in zip(arrays, values, strict=True)]
            return [spread(out, self.width) for out in one_run(*args, rule=Batcher(self.width, self.cpu))]

        rest = stage(Graph.trace(all_lanes, *map(_array, values)), list(map(_array, fixed)), barriers=self.cpu)
        return lambda *changing: rest(*map(_array, changing))


def _array(value: Any) -> Any:
    return value.array if isinstance(value, Lanes) else value


def _one_lane(value: Any) -> jax.ShapeDtypeStruct:
    array = _array(value)
    shape = jnp.shape(array)
    return jax.ShapeDtypeStruct(shape[:-1] if isinstance(value, Lanes) else shape, array.dtype)
