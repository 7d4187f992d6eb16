"""Saved optimizers of earlier formats, brought up to date."""

import numpy as np

from jaxsim import storage
from jaxsim.blackbox.machine import Machine
from jaxsim.parts.names import Arrays

_FORMAT_1_ROWS = ("now", "step_began", "last_measured_step")


def from_format_1(arrays: Arrays, machine: Machine) -> Arrays:
    """Format 1 held three buffers as the rows of one matrix, each with a `Desk`'s arrays in the order of its fields."""
    buffers: np.ndarray = arrays["buffers"]
    if buffers.shape[1] != machine.size:
        raise ValueError("The buffers are not those of this method and start.")
    named = {name: arrays[name] for name in ("low", "high", "scale")}
    for moment, buffer in zip(_FORMAT_1_ROWS, buffers, strict=True):
        named |= storage.within(moment, machine.unpack(buffer))
    return named
