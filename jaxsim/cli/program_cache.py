"""Compiled programs, kept on disk from one command to the next by JAX's persistent cache."""

import hashlib
import os
import platform
import tempfile
import warnings
from pathlib import Path

import platformdirs

CPU_INFO = Path("/proc/cpuinfo")
_SETTINGS = {
    # With a bound, JAX also locks the folder while it reads or writes, so commands can run side by side.
    "jax_compilation_cache_max_size": 64 * 2**20,
    # JAX's default of a second would pass over nearly all our programs.
    "jax_persistent_cache_min_compile_time_secs": 0.0,
    # XLA's own caches for a GPU would have no bound and no lock.
    "jax_persistent_cache_enable_xla_caches": "none",
}
_X86_FIELDS = {"vendor_id", "cpu family", "model", "model name", "flags"}
_ARM_FIELDS = {"CPU implementer", "CPU part", "Features"}
_DIGEST_LENGTH = 12


def keep_compiled_programs() -> None:
    """Turn the cache on, unless the user has set up a cache of their own or switched it off."""
    import jax

    has_own_cache = jax.config.values["jax_compilation_cache_dir"] is not None
    is_switched_off = not jax.config.values["jax_enable_compilation_cache"]
    if has_own_cache or is_switched_off:
        return
    try:
        folder = _prepared_folder()
    except (OSError, RuntimeError):  # It cannot be written, or there is no home folder. A command can do without.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    # After a damaged entry or a full disk JAX just compiles. Its warning would end up among a study's notes.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")


def _prepared_folder() -> Path:
    """XLA would run code that was compiled for another processor, so each kind of processor has its own folder."""
    digest = hashlib.sha256(_processor().encode()).hexdigest()[:_DIGEST_LENGTH]
    folder = platformdirs.user_cache_path("jaxsim-zo", appauthor=False) / f"programs-{digest}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Whoever can write here chooses what we run.
    tempfile.TemporaryFile(dir=folder).close()  # Raises if the folder cannot be written.
    _remove_unfinished_entries(folder)
    return folder


def _processor() -> str:
    """Its model and its instruction sets. Where the system does not list them, the machine's name stands in."""
    lines = CPU_INFO.read_text(errors="replace").splitlines() if CPU_INFO.exists() else []
    facts = {line for line in lines if line.partition(":")[0].strip() in _X86_FIELDS | _ARM_FIELDS}
    return "\n".join([platform.machine(), *sorted(facts or [platform.node()])])


def _remove_unfinished_entries(folder: Path) -> None:
    """JAX writes an entry, and then its time of use. It would never replace one that was cut short in between."""
    names = {path.name for path in folder.iterdir()}
    for name in names:
        if name.endswith("-cache") and name.removesuffix("-cache") + "-atime" not in names:
            (folder / name).unlink(missing_ok=True)
