"""Compiles on the other cores. A run learns of each kernel only when it gets there, so it cannot share them out.

Forked understudies therefore run a miniature of the same work uncompiled, which shows them the kernels. They
compile those into the cache from the last one backwards, until they meet the run coming the other way.
"""

from __future__ import annotations

import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from fuzzyseg.runtime import compiler, threads
from fuzzyseg.runtime.loading import on_first_compile

_MOST_UNDERSTUDIES = 3
_BYTES_EACH = 256 << 20


def _understudy(miniature: Callable[[], object], number: int, count: int) -> NoReturn:
    try:
        for stream in range(3):  # whoever reads the run's output must not wait for this process
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        with threads.use_threads(1):
            kernels = compiler.kernels_of(miniature)
        for key in kernels[::-1][number::count]:
            compiler.load(key)
    finally:  # whatever failed here, the run compiles for itself
        os._exit(0)


@contextmanager
def rehearsing(miniature: Callable[[], object], spare_bytes: int) -> Iterator[None]:
    """If the work inside has to compile, have other cores compile the kernels of `miniature` meanwhile."""
    count = min(threads.thread_count() - 1, spare_bytes // _BYTES_EACH, _MOST_UNDERSTUDIES)
    if count < 1 or compiler.route_name != "native":
        yield
        return
    understudies: list[int] = []

    def begin() -> None:
        # Python warns of forks among threads. An understudy that one of their locks stops is only killed later.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(OSError):
            for number in range(count):
                understudies.append(os.fork() or _understudy(miniature, number, count))

    forget = on_first_compile(begin)
    try:
        yield
    finally:
        forget()
        for process in understudies:
            with suppress(OSError):  # it is gone already if SIGCHLD is ignored
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
