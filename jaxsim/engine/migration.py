"""Checkpoints of earlier formats, brought up to date."""

import math
from typing import Any

import jax
import numpy as np

from jaxsim import storage
from jaxsim.engine import identity
from jaxsim.engine.batch import Snapshot
from jaxsim.engine.blocks import Block, Evidence
from jaxsim.engine.plan import Plan
from jaxsim.parts import streams
from jaxsim.parts.names import Arrays, to_arrays
from jaxsim.run.records import Mean

_MEMORY = "state.memory."
_NEVER = 2**31 - 1
"""Format 1's `diverged_at` for a run that has not diverged."""


def from_format_1(header: dict[str, Any], arrays: Arrays, plans: list[Plan]) -> list[Block]:
    """Format 1 had one program, and so one set of arrays for the whole sweep. Each group gets its share."""
    settings = dict(header["settings"]) | {"the length": "given by steps"}
    runs, done = range(int(settings.pop("runs"))), max(header["done"], 0)
    del settings["the state"]
    carry, traces, ticks = (storage.under(folder, arrays) for folder in ("carry", "trace", "steps"))
    saved_points = len(carry["diverged_at"]) // len(runs)
    if saved_points != math.prod(plans[0].request.grid):  # The caller refuses this, and names the difference.
        evidence = Evidence(settings, programs={}, trial=None, spot_values=None)
        return [Block(np.arange(saved_points), runs, evidence, Snapshot(done, carry={}, traces={}, ticks={}))]
    blocks, confirmed = [], _confirmed_integer_sweeps(settings, plans, runs)
    for plan in plans:
        points = plan.request.points_of(plan.group)
        lanes = (points[:, None] * len(runs) + np.arange(len(runs))).ravel()
        now = identity.settings_of(plan, runs)
        own_settings = settings | {path: now[path] for path in confirmed}
        trial = arrays["probe"] if points[0] == 0 else None  # It was made at the sweep's first point.
        own_carry = _carry({name: array[lanes] for name, array in carry.items()}, plan, done)
        if hasattr(plan.setup.method, "memory_from_format_1"):
            # The method was rebuilt: it has more settings, and its first steps are no longer those that were saved.
            added = {path: text for path, text in now.items() if path.startswith("method.")}
            own_settings, trial = added | own_settings, None
            own_carry = _with_new_memory(own_carry, plan, runs, done)
        evidence = Evidence(own_settings, programs={}, trial=trial, spot_values=None)
        own_traces = {name: samples[lanes] for name, samples in traces.items()}
        blocks.append(Block(points, runs, evidence, Snapshot(done, own_carry, own_traces, ticks)))
    return blocks


def _confirmed_integer_sweeps(settings: dict[str, str], plans: list[Plan], runs: range) -> set[str]:
    """The paths that have the saved values along some axis. A swept integer was one setting, and is now many."""
    values = [identity.values_of(plan, runs) for plan in plans]
    confirmed = set()
    for path in settings:
        if not all(path in own for own in values):
            continue
        for number in range(len(plans[0].request.axes)):
            column = _along_axis(number, path, plans, values)
            are_numbers = all(isinstance(value, int | np.ndarray | np.generic) for value in column)
            have_one_shape = len(set(map(np.shape, column))) == 1
            if are_numbers and have_one_shape and identity.spell(np.array(column)) == settings[path]:
                confirmed.add(path)
    return confirmed


def _along_axis(number: int, path: str, plans: list[Plan], values: list[dict[str, Any]]) -> list[Any]:
    """The value at a path for each point of one axis. `values` are those of each plan."""
    column: list[Any] = [None] * len(plans[0].request.axes[number])
    for plan, own in zip(plans, values, strict=True):
        is_swept = path in plan.group.columns and plan.group.columns[path].axis == number
        for place, index in enumerate(plan.group.indices[number]):
            column[index] = own[path][place] if is_swept else own[path]
    return column


def _with_new_memory(carry: Arrays, plan: Plan, runs: range, done: int) -> Arrays:
    """With the method's memory as the method itself converts it."""
    method: Any = plan.setup.method
    old = {name.removeprefix(_MEMORY): array for name, array in carry.items() if name.startswith(_MEMORY)}
    words = np.resize(streams.run_words(plan.request.seed, np.array(runs)), len(carry["taken"]))

    def convert(old: Arrays, word: Any) -> Arrays:
        return to_arrays(method.memory_from_format_1(old, streams.step_key(word, 0), done))

    new = {_MEMORY + name: np.array(array) for name, array in jax.jit(jax.vmap(convert))(old, words).items()}
    return {name: array for name, array in carry.items() if not name.startswith(_MEMORY)} | new


def _carry(old: Arrays, plan: Plan, done: int) -> Arrays:
    """Format 1's carry, with today's names and counts."""
    outline = plan.program.outline
    diverged = old["diverged_at"] != _NEVER
    taken = np.minimum(old.pop("diverged_at"), done)
    new = old | {"diverged": diverged, "taken": taken}
    for name, rate in outline.rates.items():  # Format 1 left out what every step adds alike.
        if name in outline.steady_counts:
            new.pop(f"counts.{name}", None)
        elif f"counts.{name}" in new:
            new[f"counts.{name}"] += rate * taken.astype(np.int64)
    for name, record in plan.setup.record.items():
        if isinstance(record, Mean) and f"totals.{name}" in new:
            terms = max(min(record.until or done, done) - record.after, 0)
            new[f"totals.{name}.sum"] = new.pop(f"totals.{name}")
            new[f"totals.{name}.terms"] = np.full(len(taken), terms, np.int32)
    if outline.is_delicate:  # A diverged run's state means nothing, but must now be harmless.
        for name in new:
            if name.startswith("state."):
                new[name][diverged] = new[name][np.argmin(diverged)]
        new["start"] = new["state.x"]
    return new
