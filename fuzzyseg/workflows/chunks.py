"""An image that stays on disk: how it is cut to fit the memory limit, and visiting the pieces with Dask.

A chunk is what one task reads and writes. Within it, the methods work on one block at a time.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzyseg import formats
from fuzzyseg.engine.frame import Box, Frame, Summand, boxes, with_halo
from fuzzyseg.errors import InputError
from fuzzyseg.formats import StoredImage
from fuzzyseg.runtime.threads import thread_count, use_threads
from fuzzyseg.workflows import memory
from fuzzyseg.workflows.files import FailedInput, Files, common

if TYPE_CHECKING:
    from fuzzyseg.workflows.cluster import Cluster

Shape = tuple[int, ...]

_SMALLEST_SIDE = 32  # a multiple of the survey's tiles, which blocks must not cut
_LARGEST_CHUNK_BYTES = 256 << 20
_WORTHWHILE_SAVING = 1.15
_BLOCK_SHARE = 0.8


@dataclass(frozen=True)
class StoredScene:
    """An input with its mask and truth. A view from `frame` has a single frame, which boxes lie in."""

    image: StoredImage
    files: Files
    sides: dict[str, StoredImage]
    time: int = 0
    slices: range = range(0)

    @classmethod
    def open(cls, image: StoredImage, files: Files, per_slice: bool = False) -> StoredScene:
        sides = {}
        for role in files.sides:
            with files.side(role) as path:
                if role not in ("mask", "truth"):
                    raise InputError("it cannot be read in chunks; leave it out, or raise --max-memory")
                sides[role] = (
                    formats.open_mask(path, image, per_slice)
                    if role == "mask"
                    else formats.open_labels(path, like=image)
                )
        return cls(image, files, sides, 0, range(image.shape[2]))

    def frames(self, per_slice: bool = False) -> list[tuple[int, range]]:
        slices = [range(z, z + 1) for z in self.slices] if per_slice else [self.slices]
        return [(time, part) for time in range(self.image.shape[0]) for part in slices]

    def frame(self, time: int, slices: range) -> StoredScene:
        return replace(self, time=time, slices=slices)

    @property
    def shape(self) -> Shape:
        return (len(self.slices), *self.image.shape[3:])

    def region(self, box: Box) -> Box:
        """Where a box lies in the file."""
        return slice(box[0].start + self.slices.start, box[0].stop + self.slices.start), box[1], box[2]

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        return self.image.read(self.time, self.region(box))

    def side(self, role: str, box: Box) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The (z, y, x) values of the mask or truth, if there is one, and where they are known."""
        if (side := self.sides.get(role)) is None:
            return None, None
        region = box if side.shape[2] == 1 else self.region(box)  # one mask for every slice
        with self.files.side(role):
            values, known = side.read(min(self.time, side.shape[0] - 1), region)
        return values[0], known

    def reading_bytes(self, region: Shape) -> int:
        """The memory for reading a region: its samples with a copy, their validity, and one stored tile."""
        total = 0
        for stored in (self.image, *self.sides.values()):
            raster = stored.raster
            depth = max(raster.sizes[1] * raster.dtype.itemsize, stored.shape[1] * stored.dtype.itemsize)
            total += math.prod(region) * (2 * depth + 2) + 2 * math.prod(stored.chunks) * depth
        return total


def local_source(files: Files) -> Path:
    if not isinstance(files.source, Path):
        raise InputError("a pipe cannot be read in chunks; give a file")
    return files.source


@dataclass(frozen=True)
class Cut:
    block: Any
    chunk: Shape
    """Whole blocks."""
    task_bytes: int


def cut(scene: StoredScene, block: Shape, halo: int, costs: tuple[int, int], allowed: int) -> Cut:
    """Blocks as near to `block` as `allowed` bytes permit, in chunks that suit how the files are stored.

    `costs` are the bytes for each pixel of a block with its halo, and for each pixel of a chunk's results.
    Nothing here depends on the number of threads, so neither do the outputs.
    """
    shape = scene.shape

    def grown(sides: Shape, margin: int) -> Shape:
        return tuple(min(side + 2 * margin, size) for side, size in zip(sides, shape, strict=True))

    def chunk_bytes(chunk: Shape) -> int:
        return scene.reading_bytes(grown(chunk, halo)) + costs[1] * math.prod(grown(chunk, 0))

    def task_bytes(block: Shape, chunk: Shape) -> int:
        return costs[0] * math.prod(grown(block, halo)) + chunk_bytes(chunk)

    def decoded(chunk: Shape) -> int:
        """The pixels decoded for all chunks. A stored tile is decoded whole for every chunk that touches it."""
        return sum(
            math.prod(
                math.ceil(size / side) * min(side + 2 * halo + (tile if halo or side % tile else 0), size)
                for side, tile, size in zip(chunk, stored.chunks, shape, strict=True)
            )
            for stored in (scene.image, *scene.sides.values())
        )

    while task_bytes(block, block) > _BLOCK_SHARE * allowed and max(block) > _SMALLEST_SIDE:
        block = _scaled(block, int(np.argmax(block)), 0.5)
    if (least := task_bytes(block, block)) > allowed:
        raise InputError(
            f"its smallest chunk takes {memory.describe_size(least)}; "
            "raise --max-memory, or save it in smaller tiles or strips"
        )
    chunk = block
    while True:
        larger = [_scaled(chunk, axis, 2) for axis in (2, 1, 0)]
        larger = [
            each
            for each in larger
            if task_bytes(block, each) <= allowed and chunk_bytes(each) <= _LARGEST_CHUNK_BYTES
        ]
        best = min(larger, key=decoded, default=chunk)
        if decoded(chunk) < _WORTHWHILE_SAVING * decoded(best):
            return Cut(block, chunk, task_bytes(block, chunk))
        chunk = best


def _scaled(sides: Shape, axis: int, factor: float) -> Shape:
    return (*sides[:axis], int(sides[axis] * factor), *sides[axis + 1 :])


@dataclass(frozen=True)
class Tasks:
    """Runs an image's tasks on a cluster, or on as many threads here as the memory limit allows."""

    max_memory: int
    cluster: Cluster | None
    held: int = 0
    """The bytes that the caller needs beside those of the tasks."""

    @property
    def allowed(self) -> int:
        """The most bytes that one task may take."""
        return memory.for_chunks(self.max_memory, self.held)

    def total(self, function: Callable[..., Summand], arguments: Sequence[tuple], task_bytes: int) -> Summand:
        from fuzzyseg.engine.graphs import sum_over

        if self.cluster:
            on_worker = functools.partial(_in_turn, function, self.max_memory, task_bytes)
            return self.cluster.compute(sum_over(on_worker, arguments))
        workers = max(1, min(thread_count(), len(arguments), self.allowed // task_bytes))
        threaded = functools.partial(_with_threads, function, thread_count() // workers)
        # Leaving the pool waits for running tasks, so none writes after a failure has been cleaned up.
        with (
            memory.holding(self.max_memory, self.held + workers * task_bytes),
            ThreadPoolExecutor(workers) as pool,
        ):
            return sum_over(threaded, arguments).compute(scheduler=pool)


def _with_threads(function: Callable[..., Summand], threads: int, *arguments: Any) -> Summand:
    with use_threads(threads):
        return function(*arguments)


def _in_turn(function: Callable[..., Summand], limit: int, size: int, *arguments: Any) -> Summand:
    with memory.holding(limit, size):
        return _with_threads(function, 1, *arguments)


def read_chunk(scene: StoredScene, chunk: Box, halo: int) -> tuple[Frame, np.ndarray | None]:
    """A chunk with its halo, and the mask within the chunk."""
    outer, inner = with_halo(chunk, halo, scene.shape)
    (pixels, valid), mask = scene.read(outer), scene.side("mask", outer)[0]
    frame = Frame(pixels, common(valid, mask), scene.image.spacing, tuple(side.start for side in outer))
    return frame, None if mask is None else mask[inner]


def blocks_of(frame: Frame, chunk: Box, block: Shape, halo: int) -> Iterator[tuple[Box, Frame, Box]]:
    """For each block of a chunk that was read: its box in the chunk, its frame, and its box in that."""
    margins = [side.start - origin for side, origin in zip(chunk, frame.origin, strict=True)]
    for box in boxes([side.stop - side.start for side in chunk], block):
        moved: Any = [
            slice(s.start + margin, s.stop + margin) for s, margin in zip(box, margins, strict=True)
        ]
        outer, inner = with_halo(moved, halo, frame.shape)
        yield box, frame.block(outer), inner


@dataclass(frozen=True)
class StoredBlocks:
    """One frame of a stored scene, as the `Blocks` that a fit takes."""

    scene: StoredScene
    cut_for: Callable[[int], Cut]
    """By halo."""
    tasks: Tasks

    @property
    def shape(self) -> Shape:
        return self.scene.shape

    def read(self, box: Box) -> Frame:
        return read_chunk(self.scene, box, 0)[0]

    def total(self, function: Callable[[Frame, Box], Summand], halo: int) -> Summand:
        pieces = self.cut_for(halo)
        task = functools.partial(_chunk_total, self.scene, function, pieces.block, halo)
        try:
            return self.over_chunks(task, pieces)
        except InputError as error:
            raise FailedInput(str(error), self.scene.files.name) from error

    def over_chunks(self, function: Callable[[Box], Summand], pieces: Cut) -> Summand:
        return self.tasks.total(
            function, [(box,) for box in boxes(self.shape, pieces.chunk)], pieces.task_bytes
        )


def _chunk_total(
    scene: StoredScene, function: Callable[[Frame, Box], Summand], block: Shape, halo: int, chunk: Box
) -> Summand:
    blocks = blocks_of(read_chunk(scene, chunk, halo)[0], chunk, block, halo)
    return functools.reduce(operator.add, (function(frame, box) for _, frame, box in blocks))
