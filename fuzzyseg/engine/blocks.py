"""Cutting an image into blocks, and adding up one result for each.

Blocks keep the working planes small enough for the cache, and let an image be larger than memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fuzzyseg.runtime.threads import thread_count, use_threads

Shape = tuple[int, ...]
Box = tuple[slice, ...]
"""A (z, y, x) part of an image, with explicit bounds."""
Halo = int | Sequence[int]
"""The pixels around a block that it needs to see: along every axis, or along z, y and x."""
Summand = TypeVar("Summand")

SAMPLE_PIXELS = 1 << 20
# Halos cost a volume far more than they cost a plane, so its blocks are larger.
PLANE_BLOCK, VOLUME_BLOCK = (1, 512, 1024), (128, 256, 256)


def is_large(shape: Sequence[int]) -> bool:
    """Whether an image is worth fitting from a sample and labelling in blocks."""
    return math.prod(shape) > SAMPLE_PIXELS


def block_shape(shape: Sequence[int]) -> Shape:
    return VOLUME_BLOCK if shape[0] > 1 else PLANE_BLOCK


def all_of(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def boxes(region: Box, block: Sequence[int]) -> list[Box]:
    sides = [
        [slice(start, min(start + step, side.stop)) for start in range(side.start, side.stop, step)]
        for side, step in zip(region, block, strict=True)
    ]
    return list(itertools.product(*sides))


def margins(halo: Halo) -> list[int]:
    return np.broadcast_to(halo, 3).tolist()


def widened(halo: Halo, margin: Halo) -> Halo:
    return np.add(halo, margin).tolist()


def grown(sides: Sequence[int], halo: Halo, shape: Sequence[int]) -> Shape:
    """The largest shape that a block of `sides` has with its halo, in an image of `shape`."""
    return tuple(
        min(side + 2 * margin, size) for side, margin, size in zip(sides, margins(halo), shape, strict=True)
    )


def with_halo(box: Box, halo: Halo, shape: Sequence[int]) -> tuple[Box, Box]:
    """The box grown by `halo` within an image of `shape`, and where the box lies in the grown one."""
    outer = tuple(
        slice(max(0, side.start - margin), min(size, side.stop + margin))
        for side, margin, size in zip(box, margins(halo), shape, strict=True)
    )
    return outer, shifted(box, [-side.start for side in outer])


def shifted(box: Box, offsets: Sequence[int]) -> Box:
    return tuple(slice(side.start + by, side.stop + by) for side, by in zip(box, offsets, strict=True))


class Sums(dict[str, Any]):
    """Totals by name. Those of an image's blocks, or of a file's frames, add up."""

    def __add__(self, other: Sums) -> Sums:
        return Sums(self | other | {name: self[name] + other[name] for name in self.keys() & other.keys()})


def add_up(results: Iterator[Any], count: int) -> Any:
    """In pairs, so that few are held at once, and in an order that no timing changes."""
    if count == 1:
        return next(results)
    return add_up(results, count // 2) + add_up(results, count - count // 2)


def total_in_threads(function: Callable[[Any], Summand], items: Sequence[Any], workers: int) -> Summand:
    """The sum of `function(item)`, with `workers` items under way at once. They share the caller's threads."""
    if workers == 1:
        return add_up(map(function, items), len(items))
    from concurrent.futures import ThreadPoolExecutor

    threads = thread_count() // workers

    def task(item: Any) -> Summand:
        with use_threads(threads):
            return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        return add_up(pool.map(task, items), len(items))
    finally:  # waits for the running tasks, so that none writes after a failure has been cleaned up
        pool.shutdown(cancel_futures=True)
