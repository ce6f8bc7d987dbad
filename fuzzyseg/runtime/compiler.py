"""Turns plain functions into kernels, and runs them on the CPU.

Arguments are C-contiguous arrays, int, float, None and (named) tuples of those. A kernel is compiled
for each combination of types, so a branch on `x is None` costs nothing. It cannot allocate or raise.
FUZZYSEG_KERNELS picks the route: `native` (object files; the default on x86-64 Linux), `numba`
(numba's own cache; the default elsewhere) or `python` (uncompiled, for debugging).
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fuzzyseg.runtime import threads
from fuzzyseg.runtime.lanes import LANES
from fuzzyseg.runtime.loading import loading

BAND = 8192
"""Pixels summed together. Fixed, so that results do not depend on the number of threads."""

_ROW_BAND = 1 << 15
_BANDS_PER_THREAD = 2

_NATIVE_IS_TESTED = sys.platform == "linux" and os.uname().machine == "x86_64"
_ROUTE = os.environ.get("FUZZYSEG_KERNELS") or ("native" if _NATIVE_IS_TESTED else "numba")


@functools.cache
def _route() -> ModuleType:
    with loading():
        return import_module("fuzzyseg.runtime.native" if _ROUTE == "native" else "fuzzyseg.runtime.jit")


def load_meanwhile() -> None:
    """Have another thread import what kernels need, while this one decodes a large file."""
    threads.share(_route, 1)


def _bind(function: Callable, driver: str, *args: Any) -> Callable[[], None]:
    return _route().bind(function, driver, args)


def _threads_for(bands: int) -> int:
    return 1 if bands < 2 * _BANDS_PER_THREAD else min(threads.thread_count(), bands // _BANDS_PER_THREAD)


def _run_bands(function: Callable, driver: str, bands: int, thread_count: int, *args: Any) -> None:
    """Threads claim bands one at a time, so a helper that wakes late or never holds nothing up."""
    progress = np.zeros((1 + thread_count, 8), np.int64)  # the first counter is of finished bands
    call = _bind(function, driver, progress, *args)
    if thread_count > 1:
        threads.share(call, thread_count - 1)
    call()
    while progress[0, 0] < bands:
        time.sleep(5e-5)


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
        if _ROUTE == "python":
            summed = _UncompiledSlots(sums, len(span))
            with np.errstate(all="ignore"):  # `where` evaluates both sides
                self.function(np.array(span), _UncompiledSlots(work, len(span)), summed, *args)
            return summed.values.sum(1, dtype=float)
        bands = -(-len(span) // BAND)
        thread_count = _threads_for(bands)
        scratch = np.empty((thread_count, (work + sums + 1) * LANES), np.float32)
        totals = np.empty((bands, sums))
        bounds = (span.start, span.stop, BAND)
        _run_bands(self.function, "pixels", bands, thread_count, bounds, scratch, totals, args)
        return totals[0] if bands == 1 else totals.sum(0)


class row_kernel:
    """A function `(row, *args)` in ordinary numba, run in parallel for independent rows of `width` elements."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    def run(self, rows: int, width: int, *args: Any) -> None:
        if _ROUTE == "python":
            for row in range(rows):
                self.function(row, *args)
            return
        band_size = max(1, _ROW_BAND // max(1, width))
        bands = -(-rows // band_size)
        _run_bands(self.function, "rows", bands, _threads_for(bands), rows, band_size, args)


def routine(function: Callable) -> Callable[..., None]:
    """A function in ordinary numba, run once on the calling thread. Its results go into its arguments."""

    @functools.wraps(function)
    def call(*args: Any) -> None:
        _bind(function, "once", args)()

    return function if _ROUTE == "python" else call
