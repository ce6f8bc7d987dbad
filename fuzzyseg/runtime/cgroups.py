"""The limits that a container or a job scheduler sets on this process, through Linux's control groups."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _settings(controller: str, newer: str, *older: str) -> Iterator[list[int]]:
    """The numbers in a file of version 2, or files of version 1, of this process's group and each above it."""
    for line in _GROUPS.read_text().splitlines() if _GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_MOUNT / controller, older) if controllers else (_MOUNT, (newer,))
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield [int(word) for name in names for word in (root / level / name).read_text().split()]


def core_limits() -> list[int]:
    quotas = _settings("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def memory_limits() -> list[int]:
    return [limit for (limit,) in _settings("memory", "memory.max", "memory.limit_in_bytes")]
