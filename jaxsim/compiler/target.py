"""The compiler's front door: from a function of one run to a function of a tile of runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsim.compiler.fusion import stage
from jaxsim.compiler.graph import Graph
from jaxsim.compiler.lanes import Batcher, Lanes, spread

_BLOCK = 8


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is compiled for."""

    width: int
    """Lanes on each device."""
    cpu: bool
    unroll: int = 1
    """Steps written out in the loop's body."""
    one_kernel: bool = False
    """Whether to compile the whole call as one CPU kernel."""

    def lanes(self, array: Array) -> Any:
        """Mark an array whose last axis is the lanes. A single lane has no such axis, in or out."""
        return Lanes(array) if self.width > 1 else array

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
            outs = one_run(*args, rule=Batcher(self.width, self.cpu))
            return [spread(out, self.width) for out in outs] if self.width > 1 else outs

        graph = Graph.trace(all_lanes, *map(_array, values))
        rest = stage(graph, list(map(_array, fixed)), cpu=self.cpu)
        return lambda *changing: rest(*map(_array, changing))

    def repeat(self, step: Callable[[Any, Array], Any], carry: Any, done: Array, stop: Array) -> Any:
        """Apply `step(carry, n)` for n from done + 1 to stop."""
        if self.unroll > 1:
            # Unrolled steps fuse into few launches, and a GPU runs a loop of fixed length without asking the host.
            size, first = self.unroll * _BLOCK, done + 1
            blocks = (stop - done) // size

            def block(b: Array, carry: Any) -> Any:
                return lax.fori_loop(0, size, lambda i, c: step(c, first + b * size + i), carry, unroll=self.unroll)

            carry, done = lax.fori_loop(0, blocks, block, carry), done + blocks * size
        return lax.fori_loop(done + 1, stop + 1, lambda n, c: step(c, n), carry)


def _array(value: Any) -> Any:
    return value.array if isinstance(value, Lanes) else value


def _one_lane(value: Any) -> jax.ShapeDtypeStruct:
    array = _array(value)
    shape = jnp.shape(array)
    return jax.ShapeDtypeStruct(shape[:-1] if isinstance(value, Lanes) else shape, array.dtype)
