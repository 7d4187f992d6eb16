"""Traced programs: making and walking them.

JAX traces a function into a *jaxpr*, a list of *equations*. Each equation applies one operation, a *primitive*, to
*atoms*, which are variables or literal numbers. Loops, branches and calls hold jaxprs of their own as parameters.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxsim.tracing import marks

Rule = Callable[[JaxprEqn, list[Any]], Sequence[Any]]
"""Gives the results of an equation for some arguments."""

CALLS = frozenset({"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"})
"""The primitives that just run their jaxpr once."""
VIEWS = frozenset({"broadcast_in_dim", "reshape", "squeeze", "slice", "iota", "copy"})
"""Those that compute nothing."""
ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type cos cosh div
    eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p log2 logistic lt max min
    mul ne neg nextafter not one_minus_square or pow rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)


@dataclasses.dataclass(frozen=True)
class Graph:
    """A traced function of a flat list of arrays. The arrays that it closed over are its first arguments."""

    jaxpr: Jaxpr
    consts: list[Any]
    digests: dict[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """Those that have been computed."""

    @classmethod
    def trace(cls, fn: Callable[..., Sequence[Any]], *args: Any) -> "Graph":
        """Trace `fn`, which returns a list, for arguments like these."""
        # The new lambda defeats JAX's cache, which would miss a changed global.
        closed = jax.make_jaxpr(lambda *flat: list(fn(*flat)))(*args)
        return cls(closed.jaxpr, list(closed.consts))

    @classmethod
    def of(cls, inner: Jaxpr | ClosedJaxpr) -> "Graph":
        """The graph of a jaxpr, with its constants if it has any."""
        return cls(getattr(inner, "jaxpr", inner), list(getattr(inner, "consts", ())))

    @property
    def inputs(self) -> list[Any]:
        return [*self.jaxpr.constvars, *self.jaxpr.invars]

    def has(self, is_wanted: Callable[[JaxprEqn], bool]) -> bool:
        """Whether any of its operations, at any depth, is of a kind."""
        return any(map(is_wanted, all_equations(self.jaxpr)))

    def __call__(self, *args: Any, rule: Rule | None = None) -> list[Any]:
        return evaluate(self, [*self.consts, *args], rule or bind)


def bind(eqn: JaxprEqn, args: Sequence[Any]) -> list[Any]:
    """The plain rule: apply the equation's own primitive."""
    with eqn.ctx.manager:
        out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def instead(fn: Callable[..., Any], eqn: JaxprEqn, args: list[Any], rule: Rule) -> list[Any]:
    """In place of an operation, `fn`, with the rule applied to its own operations."""
    return graph_for(fn, eqn)(*args, rule=rule)


def graph_for(fn: Callable[..., Any], eqn: JaxprEqn) -> Graph:
    """`fn`, which gives one array or a list of them, traced for the arguments of an operation."""
    return Graph.trace(lambda *ins: jax.tree.leaves(fn(*ins)), *(var.aval for var in eqn.invars))


def called_graph(eqn: JaxprEqn) -> Graph:
    """What one of the `CALLS` runs."""
    return Graph.of(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"])


def mark_of(eqn: JaxprEqn) -> str | None:
    """The name of the function in `marks` that this calls, if it calls one."""
    name = eqn.params.get("name") if eqn.primitive.name == "jit" else None
    return name if name in (marks.STEP_KEY, marks.ALL_FINITE) else None


def is_elementwise(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name == "bitcast_convert_type":
        return shape_of(eqn.invars[0]) == shape_of(eqn.outvars[0])
    return eqn.primitive.name in ELEMENTWISE


def is_choice(eqn: JaxprEqn) -> bool:
    """Whether this is a branch taken at run time, and not by platform."""
    return eqn.primitive.name == "cond" and not eqn.params.get("branches_platforms")


def is_optional(eqn: JaxprEqn) -> bool:
    """Whether this is a choice between some work and none."""
    if not is_choice(eqn) or len(eqn.params["branches"]) != 2:
        return False
    if_false, _ = eqn.params["branches"]
    return all(inner.primitive.name in (*VIEWS, "convert_element_type") for inner in if_false.eqns)


def is_literal(value: Any) -> bool:
    """Whether a value met in `evaluate` is one number that is known already."""
    return isinstance(value, int | float | np.generic | np.ndarray) and np.ndim(value) == 0


def shape_of(var: Any) -> tuple[int, ...]:
    return getattr(var.aval, "shape", ())


def dtype_of(var: Any) -> Any:
    return getattr(var.aval, "dtype", None)


def size_of(var: Any) -> int:
    return math.prod(shape_of(var))


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """Those that a result or an effect depends on, in order."""
    needed, live = set(variables(jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or needed.intersection(eqn.outvars):
            live.append(eqn)
            needed.update(variables(eqn.invars))
    return live[::-1]


def dependents(graph: Graph, flags: Sequence[bool]) -> set[Any]:
    """The variables that may depend on an argument that is flagged."""
    arguments = graph.inputs[len(graph.consts) :]
    touched = {var for var, flag in zip(arguments, flags, strict=True) if flag}
    for eqn in graph.jaxpr.eqns:
        if touched.intersection(variables(eqn.invars)):
            touched.update(eqn.outvars)
    return touched


def reached(graph: Graph, flags: Sequence[bool]) -> list[bool]:
    """For each result, whether it may depend on an argument that is flagged."""
    touched = dependents(graph, flags)
    return [not isinstance(atom, Literal) and atom in touched for atom in graph.jaxpr.outvars]


def read(env: dict[Any, Any], atoms: Sequence[Any]) -> list[Any]:
    """The values of some atoms, where `env` holds those of the variables."""
    return [atom.val if isinstance(atom, Literal) else env[atom] for atom in atoms]


def replay(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Run a graph just as it is."""
    env = dict(zip(graph.inputs, inputs, strict=True))
    for eqn in live_equations(graph.jaxpr):
        env.update(zip(eqn.outvars, bind(eqn, read(env, eqn.invars)), strict=True))
    return read(env, graph.jaxpr.outvars)


def evaluate(graph: Graph, inputs: Sequence[Any], rule: Rule) -> list[Any]:
    """Run a graph with `rule` in place of each primitive. Calls are inlined, and repeated work is done once."""
    seen: dict[Any, tuple[Any, Sequence[Any]]] = {}

    def identity(value: Any) -> Any:
        if is_literal(value):
            return type(value), getattr(value, "dtype", None), np.asarray(value).tobytes()
        return id(value)

    def run(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        env = dict(zip(graph.inputs, inputs, strict=True))
        for eqn in live_equations(graph.jaxpr):
            args = read(env, eqn.invars)
            if eqn.primitive.name in CALLS and not mark_of(eqn):
                inner = called_graph(eqn)
                outs: Sequence[Any] = run(inner, [*inner.consts, *args])
            elif eqn.effects:
                outs = rule(eqn, args)
            else:
                key = (eqn.primitive, *eqn.params.items(), *map(identity, args))
                if key not in seen:
                    seen[key] = args, rule(eqn, args)  # Holding the arguments keeps their ids from being reused.
                outs = seen[key][1]
            env.update(zip(eqn.outvars, outs, strict=True))
        return read(env, graph.jaxpr.outvars)

    return run(graph, inputs)


def all_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """The live equations at any depth."""
    for eqn in live_equations(jaxpr):
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from all_equations(inner)


def with_each_equation(graph: Graph, change: Callable[[JaxprEqn], JaxprEqn]) -> Graph:
    """The graph with `change` applied to each equation at any depth, inner ones first."""

    def within(item: Any) -> Any:
        if type(item) in (tuple, list):
            return type(item)(map(within, item))
        if isinstance(item, Jaxpr):
            return item.replace(eqns=[change(with_new_params(eqn)) for eqn in item.eqns])
        if isinstance(item, ClosedJaxpr):
            return item.replace(jaxpr=within(item.jaxpr))
        return item

    def with_new_params(eqn: JaxprEqn) -> JaxprEqn:
        return eqn.replace(params={name: within(param) for name, param in eqn.params.items()})

    return Graph(within(graph.jaxpr), graph.consts)


def call_in_place_of(eqn: JaxprEqn, fn: Callable[..., Sequence[Any]]) -> JaxprEqn:
    """An equation that calls `fn` on the same arguments, for the same results."""
    with jax.enable_x64(True):
        (call,) = jax.make_jaxpr(jax.jit(fn))(*(var.aval for var in eqn.invars)).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


def all_arrays(graph: Graph) -> Iterator[Any]:
    """Every array that a program holds, as a constant or a literal, at any depth."""
    atoms = [*graph.jaxpr.outvars, *(atom for eqn in graph.jaxpr.eqns for atom in eqn.invars)]
    literals = [atom.val for atom in atoms if isinstance(atom, Literal)]
    yield from (value for value in (*graph.consts, *literals) if isinstance(value, np.ndarray | jax.Array))
    for eqn in graph.jaxpr.eqns:
        for param in jax.tree.leaves(eqn.params):
            if isinstance(param, Jaxpr | ClosedJaxpr):
                yield from all_arrays(Graph.of(param))


def all_constants(graph: Graph) -> Iterator[Any]:
    """The arrays that a program closed over, with those of the jitted functions that it calls."""
    yield from graph.consts
    for eqn in all_equations(graph.jaxpr):
        if eqn.primitive.name in CALLS:
            yield from called_graph(eqn).consts
