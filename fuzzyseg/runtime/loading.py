"""Loading and compiling kernels: one thread at a time, announced once, and kept out of reported times."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_lock = threading.RLock()
_listeners: dict[Callable[[], object], None] = {}
_seconds_spent = 0.0

if hasattr(os, "register_at_fork"):  # a child forked in the middle of a load would wait for it for ever
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def on_first_compile(listener: Callable[[], object]) -> Callable[[], object]:
    """Call `listener` once, if this process has to compile anything. The result withdraws it."""
    _listeners[listener] = None
    return lambda: _listeners.pop(listener, None)


def announce_compile() -> None:
    while _listeners:
        _listeners.popitem()[0]()


@contextmanager
def loading() -> Iterator[None]:
    global _seconds_spent
    with _lock:
        clock = working_clock()  # so that a load within a load counts once
        try:
            yield
        finally:
            _seconds_spent = time.perf_counter() - clock


def working_clock() -> float:
    """Seconds on a clock that stands still while kernels load."""
    with _lock:
        return time.perf_counter() - _seconds_spent
