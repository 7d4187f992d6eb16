"""Checkpoint folders of earlier versions, some of whose simulations have been joined or replaced."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import jaxsim as js
from jaxsim import storage
from jaxsim.engine.checkpoint import FORMAT_VERSION
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study
from jaxsim.studies._labelled import joined

_NOW_ONE_SWEEP = "Their cases are now one sweep, which has a file of its own."


def files(study: Study, labels: Iterable[str]) -> list[Path]:
    """Those that the study's folder holds, of the files with these labels."""
    return [path for path in map(study.checkpoint_of, labels) if path is not None and path.exists()]


def note_unread(study: Study, labels: Iterable[str], why: str = _NOW_ONE_SWEEP) -> None:
    """Say so if the folder holds files with these labels, which the study no longer reads."""
    if names := [path.name for path in files(study, labels)]:
        study.notes.append(
            f"These checkpoints of an earlier jaxsim were not read, and are unchanged: {', '.join(names)}. {why}"
        )


def runs_saved(study: Study, label: str) -> int:
    """How many runs the checkpoint with this label holds, or 0 if there is none."""
    for path in files(study, [label]):
        header, _ = storage.read(path, "jaxsim checkpoint", FORMAT_VERSION)
        if header["format_version"] == 1:
            return int(header["settings"]["runs"])
        return max(block["runs"]["stop"] for block in header["blocks"])
    return 0


def method_by_method(
    study: Study, suffix: str, methods: dict[str, Any], budgets: np.ndarray, **options: Any
) -> xr.Dataset:
    """`compare`'s sweep over methods as its earlier files hold it: one for each method, counted in steps."""
    results = {}
    for name, method in methods.items():
        ends = (budgets - method.centred) // (2 if isinstance(method, js.SPSA2) else 1)
        record = _spsa.windows(ends)
        result = _spsa.simulate(study, name + suffix, method, steps=int(ends[-1]), record=record, **options)
        results[name] = result[list(record)]
    return joined("method", results)
