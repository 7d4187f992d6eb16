"""Compiled programs, by what they compute."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxsim.compiler.graph import Graph, calls_python, digest, replay
from jaxsim.compiler.options import guarded_options

SIZE = 64
_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def name_of(graph: Graph, *, consts: bool = False) -> Hashable:
    """A program that calls back into Python does more than its text says, so it is never shared."""
    return object() if calls_python(graph) else digest(graph, consts=consts)


def cached(name: Hashable, build: Callable[[], Any]) -> Any:
    """The program of this name, built if it is not among the most recently used."""
    with _lock:
        _programs[name] = program = _programs.pop(name, None) or build()
        while len(_programs) > SIZE:
            _programs.popitem(last=False)
    return program


def compiled(fn: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """`fn` for arguments like these. It is traced now, and compiled unless the same program has been before."""
    closed, results = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*like)
    graph, structure = Graph.of(closed), jax.tree.structure(results)

    def build() -> Any:
        whole = jax.jit(lambda *inputs: replay(graph, inputs), compiler_options=guarded_options())
        return whole.lower(*graph.consts, *jax.tree.leaves(like)).compile()

    program, consts = cached(("guarded", name_of(graph)), build), jax.device_put(graph.consts)
    return lambda *args: jax.tree.unflatten(structure, program(*consts, *jax.tree.leaves(args)))
