"""What tells one simulation from another, for checkpoints and for merging results."""

import json
import platform
from typing import Any

import jax
import numpy as np

import jaxsim
from jaxsim.engine.plan import Plan
from jaxsim.parts.base import LONGEST_SPELLED_ARRAY, describe, parts_of
from jaxsim.parts.names import named_leaves
from jaxsim.parts.pytrees import Fixed
from jaxsim.tracing.callbacks import callbacks_of
from jaxsim.tracing.digests import SHORT_DIGITS, array_digest, digest, text_digest
from jaxsim.tracing.python_code import code_digest

TRACING_VERSIONS = ("jaxsim_version", "jax_version", "python_version")
"""Programs can be compared only under the versions that traced them."""
CALLBACK = "a callback"
"""The name of the callbacks' digest among those of the programs."""


def versions() -> dict[str, Any]:
    """Those that results and checkpoints note. Python's has no patch number."""
    return {
        "jaxsim_version": jaxsim.__version__,
        "jax_version": jax.__version__,
        "jaxlib_version": jax.lib.__version__,
        "numpy_version": np.__version__,
        "python_version": platform.python_version().rpartition(".")[0],
    }


def spell(value: Any) -> str:
    """A number or an array, in full if it is short and otherwise as a digest."""
    if isinstance(value, int):
        return describe(value)
    is_key = isinstance(value, jax.Array)  # A plan holds all its other numbers as NumPy's.
    return array_digest(value) if is_key or value.size > LONGEST_SPELLED_ARRAY else describe(value)


def values_of(plan: Plan, runs: range) -> dict[str, Any]:
    """By path, each number of a group's settings: all its values if it is swept, and these runs' if it is a start."""
    leaves = named_leaves(plan.setup, is_leaf=lambda node: isinstance(node, Fixed))
    integers = {path: leaf.value for path, leaf in leaves.items() if isinstance(leaf, Fixed)}
    first = runs.start - plan.request.runs.start
    starts = {path: values[first : first + len(runs)] for path, values in plan.per_run.items()}
    swept = {path: column.values for path, column in plan.group.columns.items()}
    return integers | plan.numbers | swept | starts


def settings_of(plan: Plan, runs: range) -> dict[str, str]:
    """As text, all that can be compared between any two versions."""
    request, setup = plan.request, plan.setup
    settings = {
        "seed": str(request.seed),
        "dtype": request.dtype.name,
        "the length": f"given by {request.length_name}",
        "the shape of theta0": str(plan.program.outline.layout.shapes),
    }
    for name in ("method", "objective"):
        kinds = [type(part).__name__ for part in parts_of(getattr(setup, name))]
        settings[f"the {name}"] = "/".join(reversed(kinds)) or "a function"
    settings["record"] = str({name: type(record).__name__ for name, record in sorted(setup.record.items())})
    settings["sweep"] = str([list(axis.values) for axis in request.axes])
    return settings | {path: spell(value) for path, value in values_of(plan, runs).items()}


def programs_of(plan: Plan) -> dict[str, str]:
    """Digests of the code, and of the values that it reads."""
    program = plan.program
    digests = {name: digest(function.graph, consts=True) for name, function in program.functions.items()}
    if callbacks := [callback for graph in program.graphs for callback in callbacks_of(graph)]:
        digests[CALLBACK] = code_digest(callbacks)
    return digests


def fingerprints(plans: list[Plan]) -> dict[str, str]:
    """They are the same for results that differ only in their runs. That of the code holds under one version only."""
    first_run = plans[0].request.runs.start
    no_runs = range(first_run, first_run)
    settings = [settings_of(plan, no_runs) for plan in plans]
    parts = {"settings_fingerprint": settings, "code_fingerprint": list(map(programs_of, plans))}
    return {name: text_digest(json.dumps(part))[:SHORT_DIGITS] for name, part in parts.items()}
