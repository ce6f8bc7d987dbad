"""Morphological reconstruction and the watershed. Both follow paths of any length, so they run on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.runtime.compiler import kernel, routine
from fuzzyseg.runtime.lanes import At, Planes, Slots, minimum, where

_BEYOND = np.float32(1e30)
_SCANS = 4  # more cost as much as they save the flood


def _neighbours(grid: Grid) -> tuple[int, ...]:
    """In rising order. As a tuple their number is known when compiling, so loops over them unroll."""
    return tuple((grid.steps(3, center=False) @ grid.strides).tolist())


@kernel
def _widen(
    at: At, work: Slots, sums: Slots, narrower: Planes, source: Planes, rows: np.ndarray, out: Planes
) -> None:
    least = minimum(narrower[at], minimum(narrower[at - 1], narrower[at + 1]))
    for row in range(len(rows)):
        least = minimum(least, source[at + rows[row]])
    out[at] = least


def _erode(grid: Grid, source: Planes, radius: int, is_round: bool) -> Planes:
    """Rows of the footprint join from the widest on, and each pass widens those that have by one pixel."""
    steps = grid.steps(2 * radius + 1)
    steps = steps[steps[:, 2] == 0]
    room = radius**2 - (steps**2).sum(1) * is_round
    offsets, half_widths = (steps @ grid.strides)[room >= 0], np.sqrt(room[room >= 0]).astype(int)
    eroded, spare = np.full(grid.length, _BEYOND), np.full(grid.length, _BEYOND)
    for half_width in range(radius, -1, -1):
        grid.run(_widen, eroded, source, offsets[half_widths == half_width], spare)
        eroded, spare = spare, eroded
    return eroded


def in_float_order(bits: Any) -> Any:
    """The bits of float32 values as integers that sort alike, or the other way round."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _push(heap: np.ndarray, size: int, bits: np.ndarray, at: int) -> int:
    """Add a pixel to a binary heap, as one integer that sorts like its float32 value, whose `bits` are given."""
    entry, place = in_float_order(np.int64(bits[at])) << 32 | at, size
    while place and heap[(place - 1) // 2] < entry:
        heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
    heap[place] = entry
    return size + 1


def _pop_highest(heap: np.ndarray, size: int) -> int:
    top, last, place = heap[0], heap[size - 1], 0
    while 2 * place + 2 < size:
        child = 2 * place + 1 + (heap[2 * place + 2] > heap[2 * place + 1])
        if heap[child] <= last:
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return top & 0xFFFFFFFF


@routine
def _scan(marker: Planes, limit: Planes, span: tuple, neighbours: tuple, direction: int) -> None:
    """Raise each pixel to its neighbours that came before. Those of earlier rows are taken a run at a time."""
    half = len(neighbours) // 2
    length = -neighbours[half - 2]  # the longest run with no pixel diagonally above another
    for run in range(span[0], span[1], length):
        count = min(length, span[1] - run)
        first = run if direction > 0 else span[0] + span[1] - run - count
        own, ceiling = marker[first : first + count], limit[first : first + count]
        for j in range(half - 1):
            near = marker[first + direction * neighbours[j] :]
            for x in range(count):
                own[x] = near[x] if near[x] > own[x] else own[x]
        value = marker[first - 1 if direction > 0 else first + count]
        for step in range(count):
            at = np.uint64(step if direction > 0 else count - 1 - step)
            value = own[at] if own[at] > value else value
            own[at] = value = ceiling[at] if ceiling[at] < value else value


@kernel
def _find_springs(
    at: At, work: Slots, sums: Slots, marker: Planes, limit: Planes, neighbours: tuple, out: Planes
) -> None:
    """The pixels that can still raise a neighbour, after a backward scan."""
    lowest_open = marker[at]
    for j in range(len(neighbours) // 2):
        near = at - neighbours[j]
        lowest_open = minimum(lowest_open, where(marker[near] < limit[near], marker[near], marker[at]))
    out[at] = where(lowest_open < marker[at], 1.0, 0.0)


@routine
def _flood(marker: Planes, limit: Planes, springs: np.ndarray, neighbours: tuple, scratch: tuple) -> None:
    """Highest first, so that no pixel rises twice."""
    (bits, heap, stack), size = scratch, 0
    for index in range(len(springs)):
        size = _push(heap, size, bits, springs[index])
    while size:
        stack[0], size, depth = _pop_highest(heap, size), size - 1, 1
        value = marker[stack[0]]
        while depth:
            at, depth = stack[depth - 1], depth - 1
            for j in range(len(neighbours)):
                near = np.uint64(at + neighbours[j])
                if marker[near] < min(value, limit[near]):
                    marker[near] = min(value, limit[near])
                    if limit[near] < value:
                        size = _push(heap, size, bits, at + neighbours[j])
                    else:
                        stack[depth], depth = near, depth + 1


def _reconstruct(grid: Grid, marker: Planes, limit: Planes) -> None:
    """Vincent's hybrid: scans each way, and then a flood for what has to wind further."""
    neighbours, is_spring = _neighbours(grid), grid.plane(np.uint8)
    for turn in range(_SCANS):
        _scan(marker, limit, (grid.span.start, grid.span.stop), neighbours, (-1) ** turn)
    grid.run(_find_springs, marker, limit, neighbours, is_spring)
    heap, stack = np.empty(2 * grid.length, np.int64), np.empty(grid.length, np.int64)
    _flood(
        marker, limit, np.flatnonzero(is_spring.view(bool)), neighbours, (marker.view(np.int32), heap, stack)
    )


def open_and_close(image: np.ndarray, valid: np.ndarray, radius: int, is_round: bool) -> np.ndarray:
    """An opening, then a closing, by reconstruction of a (z, y, x) image with a square or a disc."""
    grid = Grid(image.shape, radius)
    outside, plane = np.ones(grid.length, bool), grid.plane()
    grid.view(outside)[:], grid.view(plane)[:] = valid == 0, image
    for _ in range(2):  # a closing is the opening of the negative
        plane[outside] = _BEYOND
        marker = _erode(grid, plane, radius, is_round)
        marker[outside] = plane[outside] = -_BEYOND
        _reconstruct(grid, marker, plane)
        plane = np.negative(marker, out=marker)
    plane[outside] = 0
    return grid.view(plane)


def _spread_over_plateau(
    relief: Planes, neighbours: tuple, downhill: np.ndarray, queue: np.ndarray, tail: int
) -> None:
    """Let each queued pixel drain its level neighbours that have no way down yet, breadth first."""
    head = 0
    while head < tail:
        at, head = queue[head], head + 1
        for j in range(len(neighbours)):
            near = np.uint64(at + neighbours[j])
            if downhill[near] == 0 and relief[near] == relief[at]:
                downhill[near], queue[tail], tail = at, near, tail + 1


@routine
def _drain(
    relief: Planes,
    span: tuple,
    neighbours: tuple,
    downhill: np.ndarray,
    queue: np.ndarray,
    basins: np.ndarray,
) -> None:
    tail = 0
    for at in range(span[0], span[1]):
        own = lowest = relief[np.uint64(at)]
        target, is_level = 0, False
        for j in range(len(neighbours)):
            height = relief[np.uint64(at + neighbours[j])]
            target = at + neighbours[j] if height < lowest else target
            lowest, is_level = min(height, lowest), is_level | (height == own)
        if own < _BEYOND:
            downhill[at], queue[tail] = target, at
            tail += is_level & (target != 0)
    _spread_over_plateau(relief, neighbours, downhill, queue, tail)
    count = 0
    for at in range(span[0], span[1]):
        if downhill[at] == 0 and relief[at] < _BEYOND:  # what is left are the regional minima
            count += 1
            basins[at], downhill[at], queue[0] = count, at, at
            _spread_over_plateau(relief, neighbours, downhill, queue, 1)
    for at in range(span[0], span[1]):
        end = step = at
        while basins[end] == 0 and downhill[end] != 0:
            end = downhill[end]
        while step != end:
            basins[step], step = basins[end], downhill[step]


def watershed(relief: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each valid pixel's basin, from 1: the regional minimum that it reaches by way of its lowest neighbours."""
    grid = Grid(relief.shape, 1)
    plane = np.full(grid.length, _BEYOND)
    np.copyto(grid.view(plane), relief, where=valid)
    downhill, queue, basins = (grid.plane(np.int32 if grid.length < 2**31 else np.int64) for _ in range(3))
    _drain(plane, (grid.span.start, grid.span.stop), _neighbours(grid), downhill, queue, basins)
    return grid.view(basins)
