"""Checkpoint folders of earlier versions, some of whose simulations have been joined or replaced."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxsim import storage
from jaxsim.engine.checkpoint import FORMAT_VERSION
from jaxsim.studies import _spsa
from jaxsim.studies._frame import Study, checkpoint_of
from jaxsim.studies._labelled import joined

_NOW_ONE_SWEEP = "Their cases are now one sweep, which has a file of its own."
_ROUNDING = 1e-9


def files(study: Study, labels: Iterable[str]) -> list[Path]:
    """Those that the study's folder holds, of the files with these labels."""
    paths = [checkpoint_of(study, label) for label in labels]
    return [path for path in paths if path is not None and path.exists()]


def note_unread(study: Study, labels: Iterable[str], why: str = _NOW_ONE_SWEEP) -> None:
    """Say so if the folder holds files with these labels, which the study no longer reads."""
    if names := [path.name for path in files(study, labels)]:
        study.notes.append(
            f"These checkpoints of an earlier jaxsim were not read, and are unchanged: {', '.join(names)}. {why}"
        )


def _header(study: Study, label: str) -> dict[str, Any] | None:
    for path in files(study, [label]):
        header, _ = storage.read(path, "jaxsim checkpoint", FORMAT_VERSION)
        return header
    return None


def runs_saved(study: Study, label: str) -> int:
    """How many runs the checkpoint with this label holds, or 0 if there is none."""
    header = _header(study, label)
    if header is None:
        return 0
    if header["format_version"] == 1:
        return int(header["settings"]["runs"])
    return max(block["runs"]["stop"] for block in header["blocks"])


def as_saved(study: Study, label: str, path: str, computed: Any, error: Any = 0.0) -> Any:
    """A setting that the theory computed, or the checkpoint's own value of it if the two agree within its error.

    A checkpoint resumes only with the very same settings, but another version's theory differs in the last digits.
    """
    header = _header(study, label)
    if header is None:
        return computed
    block = header if header["format_version"] == 1 else header["blocks"][0]
    try:
        saved = np.array(json.loads(block["settings"][path]), float).reshape(np.shape(computed))
    except (KeyError, ValueError):  # It is another simulation's, or a long array that is kept only as a digest.
        return computed
    if not np.allclose(saved, computed, rtol=_ROUNDING, atol=error):
        return computed
    return saved if saved.ndim else float(saved)


def method_by_method(
    study: Study, suffix: str, methods: dict[str, Any], budgets: np.ndarray, **options: Any
) -> xr.Dataset:
    """`compare`'s sweep over methods as its earlier files hold it: one for each method, counted in steps."""
    results = {}
    for name, method in methods.items():
        ends = _spsa.steps_within(budgets, method)
        record = _spsa.windows(ends)
        result = _spsa.simulate(study, name + suffix, method, steps=int(ends[-1]), record=record, **options)
        results[name] = result[list(record)]
    return joined("method", results)
