"""Branches that a run's settings choose, so that all the runs of one point of a sweep take the same one."""

from collections.abc import Collection
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn

from jaxsim.compiler.cost import Cost, estimate
from jaxsim.run.program import Program
from jaxsim.tracing.graph import Graph, is_choice, is_optional
from jaxsim.tracing.kept import once_per_jaxpr


class _Origin(NamedTuple):
    """Stands for a value of the step, and says what it depends on."""

    sweep: bool
    """A swept number."""
    run: bool
    """The carry or the draws."""


def cost_within_a_point(program: Program, numbers: Collection[str], swept: Collection[str]) -> Cost | None:
    """What a step costs if each branch that the sweep chooses is a middling one, or None if it chooses none.

    Args:
        program: Its step is read.
        numbers: The paths of the step's numbers.
        swept: Those that differ between points.
    """
    graph = program.step.graph
    constants = [_Origin(sweep=False, run=False) for _ in graph.consts]
    settings = [_Origin(sweep=path in swept, run=False) for path in sorted(numbers)]
    carry = [_Origin(sweep=False, run=True) for _ in program.init.shapes]
    word, tick = _Origin(sweep=False, run=True), _Origin(sweep=False, run=False)
    return _cost_with_middling_branches(graph.jaxpr, *constants, *settings, *carry, word, tick)


@once_per_jaxpr
def _cost_with_middling_branches(jaxpr: Jaxpr, *inputs: _Origin) -> Cost | None:
    taken: list[JaxprEqn] = []
    choices: list[JaxprEqn] = []

    def follow(eqn: JaxprEqn, args: list[Any]) -> list[_Origin]:
        if is_choice(eqn) and not is_optional(eqn) and _origin(args[:1]) == _Origin(sweep=True, run=False):
            choices.append(eqn)
            eqn = _with_middling_branch(eqn)
        taken.append(eqn)
        return [_origin(args) for _ in eqn.outvars]

    Graph(jaxpr, consts=[])(*inputs, rule=follow)
    if not choices:
        return None
    return estimate(jaxpr.replace(eqns=taken, outvars=[var for eqn in taken for var in eqn.outvars]))


def _origin(args: list[Any]) -> _Origin:
    known = [arg for arg in args if isinstance(arg, _Origin)]
    return _Origin(sweep=any(arg.sweep for arg in known), run=any(arg.run for arg in known))


def _with_middling_branch(eqn: JaxprEqn) -> JaxprEqn:
    by_work = sorted(eqn.params["branches"], key=lambda branch: estimate(Graph.of(branch).jaxpr).work)
    return eqn.replace(params=eqn.params | {"branches": (by_work[len(by_work) // 2],)})
