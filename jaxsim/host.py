"""What this process may use of its machine. Under Slurm or Docker, a control group sets that."""

import functools
import math
import os
import sys
import threading
from pathlib import Path

import jax
import psutil

CONTROL_GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_FIRST_CACHE = Path("/sys/devices/system/cpu/cpu0/cache/index0")
_users_of_jax: set[int] = set()
"""The ids of this process and of those that it was forked from, if they have computed anything."""


@functools.cache
def _groups(root: Path, membership: Path, controller: str) -> list[Path]:
    """The folders of this process's control group and of those around it, in either version of the interface."""
    folders: list[Path] = []
    lines = membership.read_text().splitlines() if membership.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 names no controller.
            own = Path(path.lstrip("/"))
            folders += [root / controllers / folder for folder in (own, *own.parents)]
    return folders


def _words(folder: Path, *names: str) -> list[str]:
    """The words in those of these files that exist. Versions 1 and 2 of control groups name their files differently."""
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def cores() -> int:
    """How many cores this process can keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas(CONTROL_GROUPS, MEMBERSHIP)])


@functools.cache
def _quotas(root: Path, membership: Path) -> list[int]:
    """The limits that control groups set, in cores. They are read once, since every call needs them several times."""
    quotas = []
    for folder in _groups(root, membership, "cpu"):
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def free_memory() -> int:
    """How many more bytes this process can take."""
    amounts = [psutil.virtual_memory().available]
    for folder in _groups(CONTROL_GROUPS, MEMBERSHIP, "memory"):
        match _words(folder, "memory.max", "memory.current", "memory.limit_in_bytes", "memory.usage_in_bytes"):
            case [limit, used] if limit.isdigit():
                amounts.append(int(limit) - int(used) + _reclaimable_bytes(folder))
    return max(min(amounts), 0)


def _reclaimable_bytes(folder: Path) -> int:
    """A group's use of memory includes cached files, which the system drops when it needs the room."""
    words = _words(folder, "memory.stat")
    statistics = dict(zip(words[::2], words[1::2], strict=True))
    return int(statistics.get("total_inactive_file", statistics.get("inactive_file", 0)))


def first_cache_bytes() -> int | None:
    """The size of a core's L1 data cache, if the system says."""
    match _words(_FIRST_CACHE, "type", "size"):
        case ["Data", size] if size.endswith("K"):
            return int(size.removesuffix("K")) * 2**10
    return None


def shows_progress(asked: bool | None) -> bool:
    """Whether to draw a progress bar. Unless the user has said, only a terminal or a notebook gets one."""
    if asked is not None:
        return bool(asked)
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def refuse_forked_process() -> None:
    """A fork copies JAX's state but not its threads, so any computation would wait for ever."""
    was_used_before_fork = bool(_users_of_jax - {os.getpid()})
    if not _users_of_jax:
        jax.local_devices()  # This starts JAX's threads, unless the parent process had started them.
        was_used_before_fork = psutil.Process().num_threads() <= threading.active_count()
    if was_used_before_fork:
        raise RuntimeError(
            "This process was forked from one that had used JAX, which cannot run after a fork. "
            "Start workers with multiprocessing.get_context('spawn')."
        )
    _users_of_jax.add(os.getpid())
