"""Files of named arrays that are replaced whole or not at all, and read without pickle."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np


class CheckpointError(ValueError):
    """A saved state cannot be read or written, or belongs to another simulation."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file to write. It takes the place of `path` only once it is complete and on the disk."""
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def file_at(place: str | os.PathLike[str], name_in_folder: str) -> Path:
    """The file that a user means by a path. In a folder, or a path that ends like one, it has this name."""
    path = Path(place).expanduser()
    is_folder = path.is_dir() or os.fspath(place).endswith(("/", os.sep))
    return path / name_in_folder if is_folder else path


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other jobs from this path. The system drops the lock if the process dies."""
    lock = filelock.FileLock(path.with_name(path.name + ".lock"), blocking=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise CheckpointError(f"Another job is using {path}. Give each simulation its own checkpoint.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def within(folder: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays, named as the entries of a folder of a file."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def under(folder: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `within`. It leaves out the entries of other folders."""
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def write(path: Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    except OSError as error:
        raise CheckpointError(f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from error


def read(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if (name := archive.zip.testzip()) is not None:  # type: ignore[union-attr]
                raise ValueError(f"the checksum of {name} is wrong")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        found, version = header["kind"], header["format_version"]
    except FileNotFoundError:
        raise
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise CheckpointError(f"{path} is damaged or is not a {kind} ({error}). Move it away to start anew.") from error
    if found != kind:
        raise CheckpointError(f"{path} holds a {found}, not a {kind}.")
    if version > newest_version:
        raise CheckpointError(f"{path} has format version {version}, which needs a newer jaxsim.")
    return header, arrays
