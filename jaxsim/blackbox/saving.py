"""A saved optimizer's header and arrays."""

import dataclasses
import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np

from jaxsim import storage
from jaxsim.blackbox import migration
from jaxsim.blackbox.box import Box
from jaxsim.blackbox.course import Course, Progress, Step, Ticket
from jaxsim.blackbox.machine import Machine, machine_for
from jaxsim.blackbox.space import Space, read_labels, spell_labels
from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.parts.base import PyTree, describe
from jaxsim.parts.layout import Layout, read_layout, spell_layout
from jaxsim.parts.names import Arrays

FORMAT_VERSION = 2
_KIND = "jaxsim optimizer"
_STEP_BUFFERS = ("began", "buffer")


def spell(method: MeasuringMethod, space: Space, course: Course) -> tuple[dict[str, Any], Arrays]:
    machine = course.machine
    header = {
        "kind": _KIND,
        "format_version": FORMAT_VERSION,
        "method": describe(method, open_optax=False),
        "method_in_full": describe(method),
        "optax_version": importlib.metadata.version("optax"),
        "layout": spell_layout(space.layout),
        "labels": spell_labels(space.like),
        "progress": dataclasses.asdict(course.progress),
        "steps": [{name: v for name, v in vars(step).items() if name not in _STEP_BUFFERS} for step in course.steps],
        "out": [[course.steps.index(ticket.step), ticket.row, ticket.call] for ticket in course.out],
    }
    buffers = {"head": course.head, "last_measured": course.last_measured}
    for number, step in enumerate(course.steps):
        buffers |= {f"step{number}/{name}": getattr(step, name) for name in _STEP_BUFFERS}
    arrays = vars(machine.box) | {"lost": np.array(course.lost).reshape(-1, space.layout.size)}
    for folder, buffer in buffers.items():
        arrays |= storage.within(folder, machine.unpack(buffer))
    return header, arrays


def read(path: Path, method: MeasuringMethod) -> tuple[dict[str, Any], Arrays]:
    """A file that was saved with this method."""
    header, arrays = storage.read(path, _KIND, FORMAT_VERSION)
    # The text of an Optax optimizer's settings can be compared only under the version that wrote it.
    in_full = header.get("optax_version") == importlib.metadata.version("optax")
    saved, given = header["method_in_full" if in_full else "method"], describe(method, open_optax=in_full)
    if saved != given and not (header["format_version"] == 1 and saved == migration.as_in_format_1(method)):
        raise storage.CheckpointError(f"{path} was saved with method={saved}, not {given}.")
    return header, arrays


def read_space(header: dict[str, Any], like: PyTree) -> Space:
    if like is not None:
        return Space.of(like)
    return Space(read_layout(header["layout"]), read_labels(header.get("labels")))


def read_course(header: dict[str, Any], arrays: Arrays, method: MeasuringMethod, layout: Layout) -> Course:
    try:
        if arrays["low"].size != layout.size:
            raise ValueError("The start has another size.")
        machine = machine_for(method, Box(arrays["low"], arrays["high"], arrays["scale"]), layout)
        if header["format_version"] == 1:
            return migration.from_format_1(header["progress"], arrays["buffers"], machine)
        return _course(header, arrays, machine)
    except ValueError as error:
        raise storage.CheckpointError("The saved state is of another method or shape than the one given.") from error


def _course(header: dict[str, Any], arrays: Arrays, machine: Machine) -> Course:
    def buffer(folder: str) -> np.ndarray:
        return machine.pack(storage.under(folder, arrays))

    steps = [
        Step(began=buffer(f"step{number}/began"), buffer=buffer(f"step{number}/buffer"), **counts)
        for number, counts in enumerate(header["steps"])
    ]
    return Course(
        machine=machine,
        head=buffer("head"),
        last_measured=buffer("last_measured"),
        progress=Progress(**header["progress"]),
        steps=steps,
        out=[Ticket(steps[step], row, call) for step, row, call in header["out"]],
        lost=list(arrays["lost"]),
    )
