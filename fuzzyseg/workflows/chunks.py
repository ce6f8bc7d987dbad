"""An image that stays on disk: how it is cut to fit the memory limit, and where the pieces are worked on.

A chunk is what one task reads. Within it, the methods work on one block at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzyseg import formats
from fuzzyseg.engine import blocks
from fuzzyseg.engine.blocks import Box, Halo, Shape, Summand
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.errors import InputError
from fuzzyseg.formats import StoredImage
from fuzzyseg.runtime.threads import thread_count, use_threads
from fuzzyseg.workflows import memory
from fuzzyseg.workflows.files import FailedInput, Files
from fuzzyseg.workflows.frames import GUIDES, frame_of, open_guide

if TYPE_CHECKING:
    from fuzzyseg.workflows.cluster import Cluster

_SMALLEST_SIDE = 32  # a multiple of the sample's tiles, which blocks must not cut
_LARGEST_CHUNK_BYTES = 256 << 20
_WORTHWHILE_SAVING = 1.15
_BLOCK_SHARE = 0.8


@dataclass(frozen=True)
class StoredInput:
    """An input on disk with its side inputs. A view from `frame` has a single frame, which boxes lie in."""

    image: StoredImage
    files: Files
    sides: dict[str, StoredImage]
    time: int = 0
    slices: range = range(0)

    @classmethod
    def open(
        cls, image: StoredImage, files: Files, per_slice: bool = False, pens: frozenset[int] = frozenset()
    ) -> StoredInput:
        sides = {}
        for role in files.sides:
            with files.side(role) as path:
                if role == "mask":
                    sides[role] = formats.open_mask(path, image, per_slice)
                elif role == "truth":
                    sides[role] = formats.open_labels(path, like=image)
                elif role in GUIDES:
                    sides[role] = open_guide(role, path, image, pens)
                else:
                    raise InputError("it cannot be read in chunks; leave it out, or raise --max-memory")
        return cls(image, files, sides, 0, range(image.shape[2]))

    def frames(self, per_slice: bool = False) -> list[tuple[int, range]]:
        slices = [range(z, z + 1) for z in self.slices] if per_slice else [self.slices]
        return [(time, part) for time in range(self.image.shape[0]) for part in slices]

    def frame(self, time: int, slices: range) -> StoredInput:
        return replace(self, time=time, slices=slices)

    def without(self, role: str) -> StoredInput:
        return replace(self, sides={name: side for name, side in self.sides.items() if name != role})

    @property
    def shape(self) -> Shape:
        return (len(self.slices), *self.image.shape[3:])

    def region(self, box: Box) -> Box:
        """Where a box lies in the file."""
        return blocks.shifted(box, (self.slices.start, 0, 0))

    def read(self, box: Box) -> Frame:
        pixels, present = self.image.read(self.time, self.region(box))
        sides: dict[str, Any] = {"mask": None}
        for role, side in self.sides.items():
            region = box if side.shape[2] == 1 else self.region(box)  # one mask for every slice
            with self.files.side(role):
                values, known = side.read(min(self.time, side.shape[0] - 1), region)
            sides[role] = values if role in GUIDES else values[0]
            if role == "truth":
                sides["known"] = known
        return replace(
            frame_of(pixels, self.image, present, **sides), origin=tuple(side.start for side in box)
        )

    def reading_bytes(self, region: Shape) -> int:
        """The memory for reading a region: its samples with a copy, their validity, and one stored tile."""
        total = 0
        for stored in (self.image, *self.sides.values()):
            raster = stored.raster
            depth = max(raster.sizes[1] * raster.dtype.itemsize, stored.shape[1] * stored.dtype.itemsize)
            total += math.prod(region) * (2 * depth + 2) + 2 * math.prod(stored.chunks) * depth
        return total


@dataclass(frozen=True)
class Cut:
    block: Any
    chunk: Shape
    """Whole blocks."""
    task_bytes: int


def cut(stored: StoredInput, block: Shape, halo: Halo, pixel_bytes: int, allowed: int) -> Cut:
    """Blocks as near to `block` as `allowed` bytes permit, in chunks that suit how the files are stored.

    Working on a block takes `pixel_bytes` for each pixel, halo included. Nothing here depends on the number
    of threads, so neither do the outputs.
    """
    shape = stored.shape

    def chunk_bytes(chunk: Shape) -> int:
        return stored.reading_bytes(blocks.grown(chunk, halo, shape))

    def task_bytes(block: Shape, chunk: Shape) -> int:
        return pixel_bytes * math.prod(blocks.grown(block, halo, shape)) + chunk_bytes(chunk)

    def decoded(chunk: Shape) -> int:
        """The pixels decoded for all chunks. A stored tile is decoded whole for every chunk that touches it."""
        return sum(
            math.prod(
                math.ceil(size / side) * min(side + 2 * margin + (tile if margin or side % tile else 0), size)
                for side, margin, tile, size in zip(
                    chunk, blocks.margins(halo), file.chunks, shape, strict=True
                )
            )
            for file in (stored.image, *stored.sides.values())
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
        if self.cluster:
            from fuzzyseg.engine.graphs import sum_over

            on_worker = functools.partial(_in_turn, function, self.max_memory, task_bytes)
            return self.cluster.compute(sum_over(on_worker, arguments))
        workers = max(1, min(thread_count(), len(arguments), self.allowed // task_bytes))
        with memory.holding(self.max_memory, self.held + workers * task_bytes):
            return blocks.total_in_threads(lambda each: function(*each), arguments, workers)


def _in_turn(function: Callable[..., Summand], limit: int, size: int, *arguments: Any) -> Summand:
    with memory.holding(limit, size), use_threads(1):
        return function(*arguments)


@dataclass(frozen=True)
class StoredFrame(Source):
    """One frame of an input on disk, as the engine takes it."""

    stored: StoredInput
    tasks: Tasks
    block: Shape
    """The largest that is wanted."""
    pixel_bytes: int
    result_bytes: int = 0
    """What a task's result takes, while it is being added up."""

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    def read(self, box: Box) -> Frame:
        return self.stored.read(box)

    def cut(self, halo: Halo) -> Cut:
        return cut(self.stored, self.block, halo, self.pixel_bytes, self.tasks.allowed)

    def total(self, function: Callable[[Frame], Summand], halo: Halo = 0) -> Summand:
        pieces = self.cut(halo)
        task = functools.partial(_chunk_total, self.stored, function, halo, pieces.block)
        chunks = [(box,) for box in blocks.boxes(blocks.all_of(self.shape), pieces.chunk)]
        try:
            return self.tasks.total(task, chunks, pieces.task_bytes + self.result_bytes)
        except InputError as error:
            raise FailedInput(str(error), self.stored.files.name) from error


def _chunk_total(
    stored: StoredInput, function: Callable[[Frame], Summand], halo: Halo, block: Shape, chunk: Box
) -> Summand:
    outer, own = blocks.with_halo(chunk, halo, stored.shape)
    return replace(stored.read(outer), own=own).total_over(function, halo, block, at_once=1)
