"""Shares the bands of a launch among threads. It is compiled once, and calls each kernel by its address."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzyseg.runtime.lanes import LANES

FINISHED, FAILURE, _JOINED = range(3)
"""The counters in the first row of `progress`. A row for each thread follows, a cache line apart."""

SPARE_SLOTS = 3
"""At the end of each thread's scratch space: room to align it, and distance from the next thread's."""

_SPINS = 200_000


def add_atomically(counters: np.ndarray, row: int, column: int, amount: int) -> int:
    """Returns the value before. `jit` supplies this function and the next."""
    raise NotImplementedError


def call_entry(entry: int, words: int, start: int, stop: int, slots: int) -> int:
    raise NotImplementedError


def run_bands(
    entry: int, words: int, first: int, stop: int, band_size: int, progress: Any, scratch: Any, totals: Any
) -> None:
    """Each thread works through its own stretch of bands, which its cache may still hold, then the others'."""
    bands, sums = totals.shape
    threads, thread = len(scratch), add_atomically(progress, 0, _JOINED, 1)
    address: Any = np.int64(scratch.ctypes.data) + thread * scratch.strides[0]
    skipped = (-address & 63) >> 2  # up to the first cache line
    for turn in range(threads):
        owner = (thread + turn) % threads
        while True:
            band = owner * bands // threads + add_atomically(progress, owner + 1, 0, 1)
            if band >= (owner + 1) * bands // threads:
                break
            start = first + band * band_size
            end = start + band_size if start + band_size < stop else stop
            for index in range(sums * LANES):
                scratch[thread, skipped + index] = 0.0
            failure = call_entry(entry, words, start, end, address + 4 * skipped)
            if failure != 0:
                progress[0, FAILURE] = failure
            for index in range(sums * LANES):
                totals[band, index // LANES] += scratch[thread, skipped + index]
            add_atomically(progress, 0, FINISHED, 1)
    # The last bands are nearly done: spinning for them is far quicker than being woken.
    for _ in range(_SPINS):
        if add_atomically(progress, 0, FINISHED, 0) == bands:
            return
