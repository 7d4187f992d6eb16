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
from jaxsim.theory.errors import CHANGING_GAIN, NoTheoryError, refuse_uncovered
from jaxsim.theory.probe import Probe, mean_update
from jaxsim.theory.rules import Integral, Rule

_DEFAULT_SAMPLES = 64
"""A record computes the mean field at every step of every run, so its rule is small."""


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def mean_field(method: Any, objective: Function, theta: PyTree, n: Number | None, samples: int | None) -> Integral:
    """f̄(θ) and its error. Any number here may be a tracer."""
    refuse_uncovered(method, objective, n)
    theta = lists_as_arrays(theta)
    x = ravel(theta)
    if n is None:
        if _gain_reads_step(method, x):
            raise NoTheoryError(CHANGING_GAIN)
        n = 1
    probe = Probe(method, at_step(objective, n), n, Layout.of(theta))
    law = probe.law(is_traced=True)

    def mean(rule: Rule) -> Array:
        xi, z = jnp.asarray(rule.xi, x.dtype), jnp.asarray(rule.z, x.dtype)
        terms = jax.vmap(probe.terms, in_axes=(None, 0, 0))(x, xi, z)
        return mean_update(law, rule, terms.quotient, lambda: probe.gradient(x)).astype(x.dtype)

    return law.integrator(samples or _DEFAULT_SAMPLES, quick=True).integral(mean)


def _gain_reads_step(method: Any, x: Array) -> bool:
    """A traced gain cannot be tried at several steps, so this looks at whether its program uses n."""
    program = jax.make_jaxpr(lambda n: as_gain(method.gain).radius(x, x[0], n))(1).jaxpr
    (n,) = program.invars
    return any(variable is n for equation in program.eqns for variable in equation.invars)
