"""The threads that kernels run on. Kernels release the GIL, so plain Python threads use every core."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TypeVar

from fuzzyseg.errors import UsageError
from fuzzyseg.runtime import cgroups

Item = TypeVar("Item")
Result = TypeVar("Result")

_local = threading.local()
_core_limits = functools.cache(cgroups.core_limits)


def available_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_core_limits()])


def thread_count() -> int:
    return getattr(_local, "count", None) or available_cores()


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Let kernels called from this thread use `count` threads. None changes nothing."""
    if count is not None and (count < 1 or count % 1):
        raise UsageError(f"threads must be a whole number, 1 or more, not {count!r}")
    before = getattr(_local, "count", None)
    _local.count = int(count) if count else before
    try:
        yield
    finally:
        _local.count = before


class _Helpers:
    """Idle threads that take jobs from a queue. Waking one costs a third of an executor's `submit`."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.count = 0

    def serve(self) -> None:
        while True:
            with suppress(Exception):  # the thread that shared the job does it too, and reports its faults
                self.jobs.get()()

    def share(self, job: Callable[[], object], helpers: int) -> None:
        while self.count < helpers:
            self.count += 1
            threading.Thread(target=self.serve, name="fuzzyseg", daemon=True).start()
        for _ in range(helpers):
            self.jobs.put(job)


@functools.cache
def _helpers(process: int) -> _Helpers:
    """Keyed by process, because a forked child inherits the object but not its threads."""
    return _Helpers()


def share(job: Callable[[], object], helpers: int) -> None:
    """Have `helpers` other threads each call `job` once, without waiting for them."""
    _helpers(os.getpid()).share(job, helpers)


def map_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, from one thread an item where that keeps all cores busy, else from threaded kernels."""
    threads = thread_count()
    if threads == 1 or len(items) < 2 * threads:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_local, "count", 1)) as pool:
        yield from pool.map(function, items)
