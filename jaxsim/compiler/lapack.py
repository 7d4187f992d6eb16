"""A guard against a deadlock in jaxlib before 0.12.

A batch of factorisations is handed to XLA's thread pool by a thread that then waits, and that may itself belong
to the pool. If every thread of the pool does so at once, none is left to do the work.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxsim.compiler.options import jaxlib_before
from jaxsim.host import cores
from jaxsim.tracing.graph import Graph, all_equations, shape_of

_FACTORISATIONS = frozenset(
    """cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd triangular_solve tridiagonal
    tridiagonal_solve""".split()  # noqa: SIM905
)
_places = threading.Semaphore(max(cores() // 2, 1))


def _is_batched(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _FACTORISATIONS and math.prod(shape_of(eqn.invars[0])[:-2]) > 1


def leaving_threads_free(program: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    """The program compiled from this graph, made to wait its turn if it could take part in the deadlock."""
    if not (jaxlib_before(0, 12) and any(map(_is_batched, all_equations(graph.jaxpr)))):
        return program

    def in_its_turn(*args: Any) -> Any:
        with _places:
            return jax.block_until_ready(program(*args))

    return in_its_turn
