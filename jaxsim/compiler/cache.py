"""Compiled programs, by what they compute."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jaxsim.compiler.options import guarded_options
from jaxsim.host import refuse_forked_process
from jaxsim.tracing.callbacks import calls_python
from jaxsim.tracing.digests import digest
from jaxsim.tracing.graph import Graph
from jaxsim.tracing.traced import Traced
from jaxsim.tracing.user_code import read_afresh

SIZE = 256
"""How many programs are kept."""


class _Entry:
    """A program, which the first thread to need it builds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Any = None


_programs: collections.OrderedDict[Hashable, _Entry] = collections.OrderedDict()
_lock = threading.Lock()


def name_of(graph: Graph, *, consts: bool = False) -> Hashable:
    """A program that calls back into Python does more than its text says, so it is never shared."""
    if calls_python(graph):
        return object()
    return digest(graph, consts=consts), jax.config.jax_threefry_partitionable


def cached(name: Hashable, build: Callable[[], Any]) -> Any:
    """The program of this name, built if it is not among the most recently used."""
    with _lock:
        entry = _programs.setdefault(name, _Entry())
        _programs.move_to_end(name)
        while len(_programs) > SIZE:
            _programs.popitem(last=False)
    with entry.lock:
        if entry.program is None:
            entry.program = build()
    return entry.program


def compiled(fn: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """`fn` for arguments like these. It is traced now, and compiled unless the same program has been before."""
    refuse_forked_process()
    traced = read_afresh(lambda: Traced.of(fn, *like), np.float64)

    def on_leaves(consts: list[Any], leaves: list[Any]) -> list[Any]:
        return jax.tree.leaves(traced.with_constants(consts)(leaves))

    def build() -> Any:
        whole = jax.jit(on_leaves, compiler_options=guarded_options())
        return whole.lower(traced.graph.consts, jax.tree.leaves(like)).compile()

    program = cached(("guarded", name_of(traced.graph)), build)
    consts = jax.device_put(traced.graph.consts)
    structure = jax.tree.structure(traced.shapes)
    return lambda *args: jax.tree.unflatten(structure, program(consts, jax.tree.leaves(args)))
