"""Short names for arrays and programs that are the same in every process."""

import functools
import hashlib
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxsim.parts.streams import plain_leaves
from jaxsim.tracing.graph import CALLS, Graph

SHORT_DIGITS = 32
"""How many hexadecimal digits a shortened digest has. Files hold such digests."""
_MOST_TYPES = 1_024


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def array_digest(value: Any) -> str:
    """Names a number, an array or a random key by its dtype, shape and content."""
    is_plain = isinstance(value, np.ndarray | np.generic | int | float)
    array = np.asarray(value if is_plain else plain_leaves(value)[0])
    content = hashlib.sha256(array.tobytes()).hexdigest()[:SHORT_DIGITS]
    return f"{_text_of(array.dtype)}{list(array.shape)}:{content}"


@functools.lru_cache(_MOST_TYPES, typed=True)
def _text_of(kind: Any) -> str:
    """The text of a dtype, or of the type of a program's variable. Both are slow to spell, and few differ."""
    return str(kind) if isinstance(kind, np.dtype) else kind.str_short()


def digest(graph: Graph, *, consts: bool) -> str:
    """Names a program by its operations and literals, and with `consts` by the arrays that it closed over too."""
    if "operations" not in graph.digests:
        graph.digests["operations"] = _operations_digest(graph)
    if not consts:
        return graph.digests["operations"]
    if "whole" not in graph.digests:
        graph.digests["whole"] = text_digest(" ".join([graph.digests["operations"], *map(array_digest, graph.consts)]))
    return graph.digests["whole"]


def _operations_digest(graph: Graph) -> str:
    """Variables are numbered as they first appear, and a call counts for just what it runs."""
    numbers = {var: i for i, var in enumerate(graph.inputs)}

    def name(atom: Any) -> str:
        value = array_digest(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers))
        return f"{value}:{_text_of(atom.aval)}"

    words = list(map(name, graph.inputs))
    for eqn in graph.jaxpr.eqns:
        words += [eqn.primitive.name, *map(name, [*eqn.invars, *eqn.outvars])]
        for key, param in sorted(eqn.params.items()):
            if eqn.primitive.name not in CALLS or key in ("jaxpr", "call_jaxpr"):
                words.append(f"{key}={_spell(param)}")
    words += map(name, graph.jaxpr.outvars)
    return text_digest(" ".join(words))


def _spell(param: Any) -> str:
    """A parameter of an equation as text, with no memory address in it."""
    if isinstance(param, Jaxpr | ClosedJaxpr):
        return digest(Graph.of(param), consts=True)
    if isinstance(param, tuple | list):
        return str([_spell(item) for item in param])
    if isinstance(param, np.ndarray):
        return array_digest(param)
    text = repr(param)
    return type(param).__name__ if " at 0x" in text else text
