"""The memory limit of a run, and sharing it between the files that are open at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fuzzyseg.errors import InputError

DEFAULT_SHARE = 0.75


def default_limit() -> int:
    """A share of the total, not of what is free now, so that reruns agree."""
    return int(DEFAULT_SHARE * min([_physical_memory(), *_cgroup_limits()]))


def _physical_memory() -> int:
    if hasattr(os, "sysconf"):  # spares the import of psutil
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return psutil.virtual_memory().total


def _cgroup_limits(
    groups: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The limits set by a container or job scheduler, on this process's group or any above it."""
    for line in groups.read_text().splitlines() if groups.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for file in (mount / level / "memory.max", mount / "memory" / level / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield int(file.read_text())


def describe_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{round(size / 1024**power, 1):g}{' KMGT'[power]}".strip()


class _Budget:
    """Bytes handed out first come, first served, so that small files cannot starve a large one."""

    def __init__(self, limit: int) -> None:
        self.free = limit
        self.queue = threading.Lock()
        self.changed = threading.Condition()

    def take(self, size: int) -> None:
        with self.queue, self.changed:
            self.changed.wait_for(lambda: self.free >= size)
            self.free -= size

    def give_back(self, size: int) -> None:
        with self.changed:
            self.free += size
            self.changed.notify_all()


_budgets: dict[int, _Budget] = {}


@contextmanager
def reservation(limit: int) -> Iterator[Callable[[int], None]]:
    """Give a function that claims bytes until the block ends, waiting while other threads hold too many.

    A second claim replaces the first.
    """
    budget = _budgets.setdefault(limit, _Budget(limit))
    held = 0

    def claim(size: int) -> None:
        nonlocal held
        if size > limit:
            raise InputError(
                f"needs about {describe_size(size)} of memory and the limit is {describe_size(limit)}; "
                "raise --max-memory, or crop the image"
            )
        budget.give_back(held)
        budget.take(size)
        held = size

    try:
        yield claim
    finally:
        budget.give_back(held)
