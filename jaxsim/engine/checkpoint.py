"""Saving a simulation's state, and making sure that a saved state belongs to this simulation."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsim import storage
from jaxsim.compiler.graph import array_digest, digest
from jaxsim.engine import hosts
from jaxsim.engine.batch import Batch, Snapshot
from jaxsim.engine.results import provenance
from jaxsim.engine.setup import leaf_paths
from jaxsim.parts.base import describe, parts_of
from jaxsim.storage import CheckpointError

FORMAT_VERSION = 1
_KIND = "jaxsim checkpoint"
_PROBE_STEPS = 3


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], batch: Batch) -> None:
        self.path, self.batch, self.model = Path(path).expanduser(), batch, batch.model
        self.names = [
            "carry/" + jax.tree_util.keystr(keys, simple=True, separator=".")
            for keys, _ in jax.tree.leaves_with_path(self.model.carry)
        ]
        self.header: dict[str, Any] = provenance() | {"kind": _KIND, "format_version": FORMAT_VERSION}
        self.header |= {"settings": self._settings(), "programs": self._programs()}
        self.probe = self._probe()

    def save(self) -> None:
        snapshot = self.batch.snapshot()
        arrays = dict(zip(self.names, snapshot.carry, strict=True)) | {"probe": self.probe}
        for name, samples in snapshot.traces.items():
            arrays |= {f"trace/{name}": samples, f"steps/{name}": self.batch.stops[name][: samples.shape[1]]}
        failure = None
        try:
            if hosts.is_first():
                storage.write(self.path, self.header | {"done": int(snapshot.done)}, arrays)
        except CheckpointError as error:
            failure = error
        if hosts.any_of(failure is not None):
            raise failure or CheckpointError(f"Process 0 could not write {self.path}.")

    def load(self) -> Snapshot | None:
        found = hosts.everyones(self.path.exists())
        if not found.any():
            return None
        if not found.all():
            raise CheckpointError(f"Only some processes can see {self.path}. Put it on a shared file system.")
        header, arrays = storage.read(self.path, _KIND, FORMAT_VERSION)
        if differences := self._differences(header, arrays):
            raise CheckpointError(
                f"{self.path} belongs to another simulation: {'; '.join(differences)}. "
                "Use another path, or delete the file to start anew."
            )
        done, traces = header["done"], {}
        if done > self.model.request.steps:
            raise CheckpointError(f"{self.path} is at step {done:,}, past steps={self.model.request.steps:,}.")
        for name, stops in self.batch.stops.items():
            wanted, saved = stops[stops <= done], arrays[f"steps/{name}"]
            if (missing := np.setdiff1d(wanted, saved)).size:
                raise CheckpointError(
                    f"{self.path} is at step {done:,} and did not trace {name!r} at step {missing[0]:,}. To extend a "
                    f"run, give Trace the earlier steps (the earlier result's step axis) and add only later ones."
                )
            traces[name] = arrays[f"trace/{name}"][:, saved.searchsorted(wanted)]
        return Snapshot(done, [arrays[name] for name in self.names], traces)

    def _differences(self, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[str]:
        then, now = header["settings"], self.header["settings"]
        if changed := [name for name in then | now if then.get(name) != now.get(name)]:
            return [f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}" for name in changed[:4]]
        # A traced program can be compared only under the versions that traced it. The probe holds across them.
        if all(header[name] == self.header[name] for name in ("jax_version", "jaxsim_version")):
            for name, program in self.header["programs"].items():
                if header["programs"][name] != program:
                    return [f"the code of {name}, or a value that it reads, has changed"]
        tolerance = np.finfo(self.model.dtype).eps ** 0.4
        scale = np.abs(np.nan_to_num(self.probe)).max()
        if not np.allclose(arrays["probe"], self.probe, tolerance, tolerance * scale, equal_nan=True):
            return ["its first steps differ, so the objective or the method has changed"]
        return []

    def _settings(self) -> dict[str, str]:
        request, setup = self.model.request, self.model.request.setup
        settings = {"seed": str(request.seed), "runs": str(request.runs), "dtype": request.dtype.name}
        settings["the shape of theta0"] = str(self.model.layout.shapes)
        for name in ("method", "objective"):
            parts = [type(part).__name__ for part in parts_of(getattr(setup, name))]
            settings[f"the {name}"] = "/".join(reversed(parts)) or "a function"
        settings["record"] = str({name: type(record).__name__ for name, record in sorted(setup.record.items())})
        settings["sweep"] = str([list(axis.values) for axis in request.axes])
        varying = request.per_run | {i: values for axis in request.axes for i, values in axis.leaves.items()}
        for i, (path, leaf) in enumerate(zip(leaf_paths(setup), self.model.leaves, strict=True)):
            value = varying.get(i, leaf)
            is_short = isinstance(value, np.ndarray | np.generic) and value.size <= 16
            settings[path] = describe(value) if is_short else array_digest(value)
        settings["the state"] = str(self.names)
        return settings

    def _programs(self) -> dict[str, str]:
        graphs = {"the objective": self.model.objective_graph(), "theta0 or the method's init": self.model.begin}
        graphs["the method or a record"] = self.model.step
        graphs |= {f"the trace {name!r}": graph for name, graph in self.model.samples.items()}
        return {name: digest(graph, consts=True) for name, graph in graphs.items()}

    def _probe(self) -> np.ndarray:
        """Where the first run is after a few steps."""
        batch = self.batch
        inputs, schedule = batch.inputs(batch.tiling.tiles[0]), np.zeros_like(batch.schedule(0, 1))
        schedule[0, 1], schedule[1, 0] = 1, _PROBE_STEPS
        carry = batch.stretch(inputs, batch.program.begin(inputs), schedule)[0]
        return np.asarray(self.model.unpack(carry).state.x)[0, :, 0]
