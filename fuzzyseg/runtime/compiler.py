"""Turns plain functions into kernels, and runs them on the CPU.

Arguments are C-contiguous arrays, int, float, None and (named) tuples of those. A kernel is compiled
for each combination of types, so a branch on `x is None` costs nothing. It cannot allocate.
FUZZYSEG_KERNELS picks the route: `native` (object files; the default on x86-64 Linux), `numba`
(numba's own cache; the default elsewhere) or `python` (uncompiled, for debugging).
"""

from __future__ import annotations

import ctypes
import functools
import os
import pickle
import struct
import sys
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fuzzyseg.errors import UsageError
from fuzzyseg.runtime import bands, threads
from fuzzyseg.runtime.arguments import lay_out
from fuzzyseg.runtime.lanes import LANES
from fuzzyseg.runtime.loading import loading
from fuzzyseg.runtime.sources import kernel_digest

BAND = 8192
"""Pixels summed together. Fixed, so that results do not depend on the number of threads."""

_ROW_BAND = 1 << 15
_BANDS_PER_THREAD = 2

_NATIVE_IS_TESTED = sys.platform == "linux" and os.uname().machine == "x86_64"
route_name = os.environ.get("FUZZYSEG_KERNELS") or ("native" if _NATIVE_IS_TESTED else "numba")
if route_name not in ("native", "numba", "python"):
    raise UsageError(f"FUZZYSEG_KERNELS must be native, numba or python, not {route_name!r}")
_entry_at = functools.cache(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5))

_entries: dict[tuple, int] = {}
"""By a kernel's key: its function, its driver and its arguments' signature."""
_uncompiled: dict[tuple, None] = {}


@functools.cache
def _route() -> ModuleType:
    with loading():
        return import_module("fuzzyseg.runtime.native" if route_name == "native" else "fuzzyseg.runtime.jit")


def load_meanwhile() -> None:
    """Have another thread import what kernels need, while this one decodes a large file."""
    threads.share(_route, 1)


def load(key: tuple) -> int:
    """The address of a kernel, from the cache or else compiled into it."""
    return _route().load(*key, kernel_digest(*key))


def kernels_of(work: Callable[[], object]) -> list[tuple]:
    """The keys of the kernels that `work` launches, in order, as far as it gets when they run uncompiled."""
    global route_name
    route_name, before = "python", route_name
    with suppress(Exception):
        work()
    route_name = before
    return list(_uncompiled)


def _runs_uncompiled(function: Callable, driver: str, args: tuple) -> bool:
    if route_name == "python":
        _uncompiled[function, driver, lay_out(args, [])] = None  # which refuses what the other routes do
    return route_name == "python"


def _bind(function: Callable, driver: str, args: tuple, words: list[int]) -> tuple[int, array]:
    """The address of `function` compiled for `args`, and `words` with the arguments laid out after them."""
    key = function, driver, lay_out(args, words)
    if not (entry := _entries.get(key)):
        with loading():
            entry = _entries[key] = _entries.get(key) or load(key)
    return entry, array("q", words)


def _raise_if(failure: int, function: Callable) -> None:
    """`failure` is 0, or the address of numba's record of an exception: a pickle's address and its size."""
    if failure:
        address, size = struct.unpack("Pi", ctypes.string_at(failure, struct.calcsize("Pi")))
        kind, args, _ = pickle.loads(ctypes.string_at(address, size))
        error = kind(*args)
        error.add_note(f"in the kernel {function.__module__}.{function.__name__}")
        raise error


def _launch(
    function: Callable, driver: str, span: range, band_size: int, args: tuple, work: int = 0, sums: int = 0
) -> np.ndarray:
    """Each band's sums. Threads claim bands one at a time, so a helper that wakes late holds nothing up."""
    count = -(-len(span) // band_size)
    worthwhile = count // _BANDS_PER_THREAD
    helpers = min(threads.thread_count(), worthwhile) - 1 if worthwhile > 1 else 0
    entry, words = _bind(function, driver, args, [sums, work] if driver == "pixels" else [])
    progress, totals = np.zeros((2 + helpers, 8), np.int64), np.zeros((count, sums))
    scratch = np.empty((1 + helpers, (sums + work + bands.SPARE_SLOTS) * LANES), np.float32)
    job = entry, words.buffer_info()[0], span.start, span.stop, band_size, progress, scratch, totals
    scheduler, job_words = _bind(bands.run_bands, "once", job, [])

    def take_part(kept_alive: tuple = (args, words, job)) -> None:
        _entry_at(scheduler)(job_words.buffer_info()[0], 0, 1, 0)

    if helpers:
        threads.share(take_part, helpers)
    take_part()
    while progress.item(bands.FINISHED) < count:
        time.sleep(5e-5)
    _raise_if(progress.item(bands.FAILURE), function)
    return totals


class _UncompiledSlots:
    """Copies on the way in and out, so that `+=` on a value never changes a slot."""

    def __init__(self, slots: int, pixels: int) -> None:
        self.values = np.zeros((slots, pixels), np.float32)

    def __getitem__(self, slot: int) -> np.ndarray:
        return self.values[slot].copy()

    def __setitem__(self, slot: int, value: np.ndarray) -> None:
        self.values[slot] = value


class kernel:
    """A function `(at, work, sums, *args)` of one pixel, written in the vocabulary of `lanes`. See `Grid.run`."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    def run(self, span: range, args: tuple, work: int, sums: int) -> np.ndarray:
        if _runs_uncompiled(self.function, "pixels", args):
            summed = _UncompiledSlots(sums, len(span))
            with np.errstate(all="ignore"):  # `where` evaluates both sides
                self.function(np.array(span), _UncompiledSlots(work, len(span)), summed, *args)
            return summed.values.sum(1, dtype=float)
        return np.add.reduce(_launch(self.function, "pixels", span, BAND, args, work, sums))


class row_kernel:
    """A function `(row, *args)` in ordinary numba, run in parallel for independent rows of `width` elements."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    def run(self, rows: int, width: int, *args: Any) -> None:
        if _runs_uncompiled(self.function, "rows", args):
            for row in range(rows):
                self.function(row, *args)
            return
        _launch(self.function, "rows", range(rows), max(1, _ROW_BAND // max(1, width)), args)


def routine(function: Callable) -> Callable[..., None]:
    """A function in ordinary numba, run once on the calling thread. Its results go into its arguments."""

    @functools.wraps(function)
    def call(*args: Any) -> None:
        if _runs_uncompiled(function, "once", args):
            function(*args)
            return
        entry, words = _bind(function, "once", args, [])
        _raise_if(_entry_at(entry)(words.buffer_info()[0], 0, 1, 0), function)

    return call
