"""The memory limit of a run, and sharing it between the files that are open at once."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from fuzzyseg.errors import InputError
from fuzzyseg.runtime.cgroups import memory_limits
from fuzzyseg.runtime.threads import thread_count, use_threads

DEFAULT_SHARE = 0.75
#: The interpreter, the libraries, and the compiler on a run that finds no kernels in the cache.
PROGRAM = 256 << 20
#: The lowest limit that can be kept. Below it images still get half, so that small limits choose chunks.
LEAST_LIMIT = 2 * PROGRAM
_LEAST_FOR_CHUNKS = 64 << 20
_M_ARENA_MAX = -8

#: Takes a number of bytes, or a function that gives it for a number of threads.
Claim = Callable[[int | Callable[[int], int]], None]


class TooLarge(InputError):
    def __init__(self, shortfall: str) -> None:
        super().__init__(shortfall)
        self.shortfall = shortfall

    def __str__(self) -> str:
        return f"{self.shortfall}; raise --max-memory, or crop the image"


def for_images(limit: int) -> int:
    return max(limit - PROGRAM, limit // 2)


def for_chunks(limit: int, held: int) -> int:
    return max(for_images(limit) - held, _LEAST_FOR_CHUNKS)


def default_limit() -> int:
    """A share of the total, not of what is free now, so that reruns agree."""
    return int(DEFAULT_SHARE * min([_physical_memory(), *memory_limits()]))


def _physical_memory() -> int:
    if hasattr(os, "sysconf"):  # spares the import of psutil
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return psutil.virtual_memory().total


def use_one_heap() -> None:
    """glibc gives each thread a heap and keeps what is freed there, so the peak would grow with -j."""
    import ctypes

    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        library.mallopt(_M_ARENA_MAX, 1)


def describe_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{round(size / 1024**power, 1):g}{' KMGT'[power]}".strip()


class _Budget:
    """Bytes handed out first come, first served, so that small files cannot starve a large one."""

    def __init__(self, limit: int, processes: Any = None) -> None:
        """Given a multiprocessing context, it is shared with the processes that are forked later."""
        self.free = processes.RawValue("q", limit) if processes else SimpleNamespace(value=limit)
        self.queue, self.changed = (processes or threading).Lock(), (processes or threading).Condition()

    def take(self, size: int) -> None:
        with self.queue, self.changed:
            self.changed.wait_for(lambda: self.free.value >= size)
            self.free.value -= size

    def give_back(self, size: int) -> None:
        with self.changed:
            self.free.value += size
            self.changed.notify_all()


_budgets: dict[int, _Budget] = {}


@contextmanager
def shared_with_forks(limit: int, context: Any) -> Iterator[None]:
    _budgets[limit] = _Budget(for_images(limit), context)
    try:
        yield
    finally:
        del _budgets[limit]  # a killed process never gives its bytes back


@contextmanager
def holding(limit: int, size: int) -> Iterator[None]:
    """Hold bytes, or all there are, until the block ends. It waits while other threads hold too many."""
    budget = _budgets.setdefault(limit, _Budget(for_images(limit)))
    size = min(size, for_images(limit))
    budget.take(size)
    try:
        yield
    finally:
        budget.give_back(size)


def unclaimed(limit: int) -> int:
    """For a caller that holds a reservation."""
    return _budgets[limit].free.value


@contextmanager
def reservation(limit: int) -> Iterator[Claim]:
    """Give a function that claims bytes until the block ends. A second claim replaces the first.

    A claim is refused by what it needs on one thread, and then gets as many threads as fit.
    """

    def claim(size: int | Callable[[int], int]) -> None:
        needed = size if callable(size) else lambda threads: size
        if needed(1) > for_images(limit):
            raise TooLarge(
                f"needs about {describe_size(needed(1) + PROGRAM)} of memory and the limit is {describe_size(limit)}"
            )
        held.close()
        threads = next(count for count in range(thread_count(), 0, -1) if needed(count) <= for_images(limit))
        held.enter_context(holding(limit, needed(threads)))
        held.enter_context(use_threads(threads))

    with ExitStack() as held:
        yield claim
