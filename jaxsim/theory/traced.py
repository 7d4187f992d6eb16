"""The mean field inside a traced function, such as a record."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsim.objectives.base import Function
from jaxsim.objectives.varying import at_step
from jaxsim.parts.base import Number, PyTree
from jaxsim.parts.gains import as_gain
from jaxsim.parts.layout import Layout, ravel
from jaxsim.parts.values import lists_as_arrays
from jaxsim.theory.probe import CHANGING_GAIN, NoTheoryError, Probe, mean_update, refuse_uncovered
from jaxsim.theory.rules import Rule

SAMPLES = 64
"""A record computes the mean field at every step of every run, so its rule is small."""


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def means_by_rule(
    method: Any, objective: Function, theta: PyTree, n: Number | None, samples: int | None
) -> tuple[list[Array], bool]:
    """f̄(θ) by each of the law's rules, and whether those are quadratures. Any number here may be a tracer."""
    refuse_uncovered(method, objective, n)
    theta = lists_as_arrays(theta)
    x = ravel(theta)
    if n is None and _reads_step(method, x):
        raise NoTheoryError(CHANGING_GAIN)
    n = 1 if n is None else n
    probe = Probe(method, at_step(objective, n), n, Layout.of(theta))
    law = probe.law(is_traced=True)

    def mean(rule: Rule) -> Array:
        xi, z = jnp.asarray(rule.xi, x.dtype), jnp.asarray(rule.z, x.dtype)
        slopes = jax.vmap(probe.terms, (None, 0, 0))(x, xi, z)[0]
        return mean_update(law, rule, slopes[:, None], lambda: probe.gradient(x)[:, None])[:, 0].astype(x.dtype)

    rules, is_quadrature = law.rules(samples or SAMPLES, quick=True)
    return [mean(rule) for rule in rules], is_quadrature


def _reads_step(method: Any, x: Array) -> bool:
    program = jax.make_jaxpr(lambda n: as_gain(method.gain).radius(x, x[0], n))(1).jaxpr
    return any(variable is program.invars[0] for equation in program.eqns for variable in equation.invars)
