"""Saved optimizers of earlier formats, brought up to date.

Format 1 held three buffers as the rows of one matrix: now, the start of this step, and the start of the last step
that was measured. Each had a `Desk`'s arrays in the order of its fields. Every method saw a folded space.
"""

import itertools
import math
from typing import Any

import jax
import numpy as np

from jaxsim.blackbox.box import fold
from jaxsim.blackbox.course import Course, Progress, Step, Ticket
from jaxsim.blackbox.machine import Machine
from jaxsim.methods.adaptive import migration
from jaxsim.methods.adaptive.method import AdaptiveSPSA
from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.parts import streams
from jaxsim.parts.base import describe
from jaxsim.parts.names import to_arrays

_KEPT_COUNTS = ("evaluations", "failures", "failed_steps_in_a_row", "diverged")


def as_in_format_1(method: MeasuringMethod) -> str | None:
    """The default's text had only its radius."""
    return f"AdaptiveSPSA(radius={describe(method.radius)})" if isinstance(method, AdaptiveSPSA) else None


def from_format_1(old: dict[str, Any], buffers: np.ndarray, machine: Machine) -> Course:
    progress = Progress(next_step=0, **{name: old[name] for name in _KEPT_COUNTS})
    if machine.runs_default:
        now = began = last_measured = _default_buffer(buffers[0], machine, has_pending=old["is_asked"])
        progress.earlier_steps = (machine.read(buffers[0], "n") - 1) % machine.steps_per_update
    elif buffers.shape[1] == machine.size:
        now, began, last_measured = (_in_new_bounds(buffer, machine) for buffer in buffers)
    else:
        raise ValueError("The buffers are not those of this method and start.")
    n = machine.read(now, "n")
    progress.next_step = n + (n > 0)
    step = Step(began, now.copy(), version=0, turn=old["turn"], told=old["answered"])
    step.handed = step.told + old["is_asked"]
    out = [Ticket(step, step.told, call=0)] if old["is_asked"] else []
    return Course(machine, began, last_measured, progress, [step], out)


def _in_new_bounds(old: np.ndarray, machine: Machine) -> np.ndarray:
    buffer = old.copy()
    if not machine.box.is_open:
        buffer[machine.places["state.x"]] = machine.box.start(buffer[machine.places["answer"]])
    return buffer


def _default_buffer(old: np.ndarray, machine: Machine, *, has_pending: bool) -> np.ndarray:
    """A point that awaits its value takes the place of the last centre, which a generation measures first."""
    d, box = machine.layout.size, machine.box
    shapes = {"n": (), "word": (2,), "flags": (2,), "answer": (d,), "x": (d,)}
    shapes |= migration.format_1_shapes(d) | {"point": (d,), "value": ()}
    *ends, size = itertools.accumulate(map(math.prod, shapes.values()))
    if size != old.size:
        raise ValueError("The buffers are not those of this method and start.")
    saved = {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, np.split(old, ends), strict=True)}
    word = int(saved["word"][0]) << 32 | int(saved["word"][1])
    low, high = box.bounds
    old_margin = np.where(high > low, np.minimum(high / 4 - low / 4, 1), 1)
    with jax.enable_x64(True):
        for name in ("start", "centre", "guard.point"):
            unfolded = fold(saved[name], box.bounds, old_margin)
            saved[name] = np.clip(unfolded, low, high)
        if has_pending:
            saved["guard.point"] = box.start(saved["point"])
        memory = to_arrays(migration.from_format_1(saved, streams.step_key(np.uint64(word), 0)))
    arrays = machine.unpack(machine.first_buffer(saved["answer"], word))
    arrays |= {f"state.memory.{name}": np.asarray(array) for name, array in memory.items()}
    arrays["n"] = np.asarray((saved["n"] - 1) // machine.steps_per_update + 1)
    buffer = machine.ask_again(machine.pack(arrays))
    if has_pending:
        machine.point(buffer, 0)[:] = saved["point"]
    return buffer
