"""The only simulation loop, compiled for one tile of lanes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxsim.compiler.cache import cached, name_of
from jaxsim.compiler.graph import Graph, evaluate
from jaxsim.compiler.lapack import leaving_threads_free
from jaxsim.compiler.options import cpu_options
from jaxsim.compiler.rewrite import Rewriter
from jaxsim.compiler.whole import as_one_kernel
from jaxsim.engine.model import NEVER, Model
from jaxsim.engine.tiling import Tiling
from jaxsim.parts.streams import Stream

OUT_OF_RANGE = -1
"""In place of a lane's `diverged_at`: inline sin or cos met a huge argument, so the stretch must be redone."""


class Inputs(NamedTuple):
    """What does not change while a tile runs."""

    shared: Any
    """For each graph the arrays that it closed over, and by position the leaves that the lanes share."""
    lanes: Any
    """By position the other leaves, and the word of each lane's key. See `Tiling.pack`."""


class Program:
    """`begin` and `advance` for the tiles of one request. Compiled code is shared between equal requests."""

    def __init__(self, model: Model, tiling: Tiling) -> None:
        self.model, self.tiling, self.target = model, tiling, tiling.target
        self.graphs = [model.begin, model.step, *model.samples.values()]
        self._name = (*map(name_of, self.graphs), tiling.signature)
        self._compiled: dict[str, Any] = {}

    def begin(self, inputs: Inputs) -> list[Array]:
        return self._compile("begin", self._begin, inputs)(inputs)

    def advance(
        self, inputs: Inputs, carry: Sequence[Any], schedule: np.ndarray, *, inline_trig: bool = True
    ) -> tuple[list[Array], list[Array]]:
        """The carry after some steps, and a buffer of samples for each trace.

        Row 0 of `schedule` is (steps done, number of stops). Each later row is a step to stop at, then for each
        trace whether to sample there.
        """
        fn = functools.partial(self._advance, inline_trig=inline_trig)
        args = (inputs, list(carry), schedule)
        return self._compile(f"advance {inline_trig}", fn, *args)(*args)

    def _compile(self, kind: str, fn: Callable[..., Any], *args: Any) -> Any:
        if kind not in self._compiled:
            leaves, structure = jax.tree.flatten(args)
            name = (kind, self._name, structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
            self._compiled[kind] = cached(name, lambda: self._finish(self._build(fn, *args)))
        return self._compiled[kind]

    def _finish(self, traced: Any) -> Any:
        program = traced.lower().compile()
        return leaving_threads_free(program, Graph.of(traced.jaxpr)) if self.target.cpu else program

    def _build(self, fn: Callable[..., Any], inputs: Inputs, *rest: Any) -> Any:
        tiling = self.tiling
        options = cpu_options(one_kernel=self.target.one_kernel, own_threads=tiling.fills_cores)
        # The caller's strict promotion rules are for the caller's code, which is traced by now.
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            fn = functools.partial(_in_turn, fn, self.target.width)
            if self.target.one_kernel:
                fn = functools.partial(as_one_kernel, fn)
            if tiling.mesh.size > 1:
                fn = self._sharded(fn, inputs, *rest)
            return jax.jit(fn, compiler_options=options if self.target.cpu else None).trace(inputs, *rest)

    def _sharded(self, fn: Callable[..., Any], inputs: Inputs, *rest: Any) -> Callable[..., Any]:
        def split(tree: Any, extra: int = 0) -> Any:
            return jax.tree.map(lambda a: self.tiling.spec(a.ndim + extra), tree)

        carry = split(self.model.arrays, 2)
        samples = [split(graph.jaxpr.outvars[0].aval, 3) for graph in self.graphs[2:]]
        ins = (Inputs(PartitionSpec(), split(inputs.lanes)), *([carry, PartitionSpec()] if rest else []))
        outs = (carry, samples) if rest else carry
        return jax.shard_map(fn, mesh=self.tiling.mesh, in_specs=ins, out_specs=outs, check_vma=False)

    def _batch(
        self, index: int, inputs: Inputs, carry: list[Array], finish: Any = None, *, inline_trig: bool = False
    ) -> Any:
        """Graph number `index` as a function of (carry, n) for the whole tile."""
        graph: Graph = self.graphs[index]
        (consts, shared), (own, words) = inputs.shared, jax.tree.map(self.target.lanes, inputs.lanes)
        leaves = shared | own
        fixed = [*consts[index], *(leaves[i] for i in sorted(leaves))]

        def one_run(*args: Any) -> list[Array]:
            word, *arrays, n = args[len(fixed) :]
            rewriter = Rewriter(cpu=self.target.cpu, inline_trig=inline_trig)
            outs = evaluate(graph, [*args[: len(fixed)], Stream(word, n.astype(np.uint64)), *arrays, n], rewriter)
            return finish(arrays, outs, n, rewriter) if finish else outs

        batched = self.target.batch(one_run, [*fixed, words], [*map(self.target.lanes, carry), np.int64(0)])
        return lambda carry, n: batched(*map(self.target.lanes, carry), n)

    def _begin(self, inputs: Inputs) -> list[Array]:
        return self._batch(0, inputs, [])([], jnp.int64(0))

    def _settle(self, old_arrays: list[Array], outs: list[Array], n: Array, rewriter: Rewriter) -> list[Array]:
        """Flag a lane that has just diverged. From then on its counts, and the records that it keeps, stand still."""
        old, new = self.model.unpack(old_arrays), self.model.unpack(outs[: len(old_arrays)])
        n = n.astype(np.int32)
        verdict = jnp.where(rewriter.all_finite(outs[len(old_arrays) :]), NEVER, n)
        verdict = jnp.where(rewriter.in_range(), verdict, OUT_OF_RANGE)
        diverged_at = jnp.where(old.diverged_at == NEVER, verdict, old.diverged_at)
        kept = {name: total for name, total in new.totals.items() if self.model.records[name].outlives_divergence}
        kept = jax.tree.map(
            lambda a, b: jnp.where(diverged_at > n, b, a), {name: old.totals[name] for name in kept}, kept
        )
        counts = jax.tree.map(lambda a, b: a if a is b else jnp.where(diverged_at >= n, b, a), old.counts, new.counts)
        return jax.tree.leaves(new._replace(diverged_at=diverged_at, totals=new.totals | kept, counts=counts))

    def _advance(self, inputs: Inputs, carry: list[Array], schedule: Array, *, inline_trig: bool) -> Any:
        step = self._batch(1, inputs, carry, self._settle, inline_trig=inline_trig)
        samplers = [self._batch(index, inputs, carry) for index in range(2, len(self.graphs))]

        def segment(row: Array, held: Any) -> Any:
            carry, buffers, done = held
            stop = schedule[row, 0]
            carry = self.target.repeat(step, carry, done, stop)
            for i, (sample, buffer) in enumerate(zip(samplers, buffers, strict=True)):
                value = lax.cond(
                    schedule[row, 1 + i] > 0,
                    lambda sample=sample: sample(carry, stop)[0],
                    lambda buffer=buffer: jnp.zeros(buffer.shape[1:], buffer.dtype),
                )
                buffers[i] = lax.dynamic_update_index_in_dim(buffer, value, row - 1, 0)
            return carry, buffers, stop

        shapes = [jax.eval_shape(sample, carry, np.int64(0))[0] for sample in samplers]
        buffers = [jnp.zeros((len(schedule) - 1, *like.shape), like.dtype) for like in shapes]
        return lax.fori_loop(1, schedule[0, 1] + 1, segment, (carry, buffers, schedule[0, 0]))[:2]


def _in_turn(fn: Callable[..., Any], width: int, inputs: Inputs, *rest: Any) -> Any:
    """Run `fn` on each turn of a tile, within one call. A single lane has no lane axis inside."""

    def one_turn(own: Any) -> Any:
        lanes, carry = own if width > 1 else jax.tree.map(lambda array: array[..., 0], own)
        outs = fn(Inputs(inputs.shared, lanes), *carry, *rest[1:])
        return outs if width > 1 else jax.tree.map(lambda array: array[..., None], outs)

    own = (inputs.lanes, rest[:1])
    if len(jax.tree.leaves(own)[0]) > 1:
        return lax.map(one_turn, own)
    return jax.tree.map(lambda array: array[None], one_turn(jax.tree.map(lambda array: array[0], own)))
