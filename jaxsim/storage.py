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
    """A saved state cannot be read or written, or belongs to another simulation.

    It is raised for the checkpoints of `simulate` and `minimize`, and for a saved `Optimizer`. The file is left as it
    was, and the message says what differs or what is wrong with it.

    Example:
        >>> import pathlib, tempfile
        >>> import jaxsim as js
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "optimizer.npz")
        ...     _ = path.write_text("This is no optimizer.")
        ...     try:
        ...         js.Optimizer.load(path)
        ...     except js.CheckpointError as error:
        ...         print("damaged" in str(error))
        True
    """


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
    """Write an .npz file. The header, which names its `kind` and `format_version`, is kept in it as JSON."""
    header_bytes = np.frombuffer(json.dumps(header).encode(), np.uint8)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, header=header_bytes, **arrays)
    except OSError as error:
        raise CheckpointError(f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from error


def read(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a file from `write`, if it is whole, of this kind, and not of a later format."""
    try:
        arrays = _checked_arrays(path)
        header = json.loads(arrays.pop("header").tobytes())
        found, version = header["kind"], header["format_version"]
    except FileNotFoundError:  # A missing file is not a damaged one.
        raise
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise CheckpointError(f"{path} is damaged or is not a {kind} ({error}). Move it away to start anew.") from error
    if found != kind:
        raise CheckpointError(f"{path} holds a {found}, not a {kind}.")
    if version > newest_version:
        raise CheckpointError(f"{path} has format version {version}, which needs a newer jaxsim.")
    return header, arrays


def _checked_arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        damaged = archive.zip.testzip()  # type: ignore[union-attr]
        if damaged is not None:
            raise ValueError(f"the checksum of {damaged} is wrong")
        return dict(archive)
