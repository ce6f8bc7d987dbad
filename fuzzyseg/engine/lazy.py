"""Segments Dask arrays. The fit is made at once; labels and memberships are Dask arrays again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from fuzzyseg.engine.fitting import model_for_blocks
from fuzzyseg.engine.frame import Box, Frame, Summand, all_of, with_halo
from fuzzyseg.engine.graphs import sum_over
from fuzzyseg.engine.labelling import block_labels, block_memberships, scene_for, solver_for
from fuzzyseg.engine.model import Model
from fuzzyseg.engine.options import Options
from fuzzyseg.engine.segmentation import Segmentation
from fuzzyseg.errors import UsageError
from fuzzyseg.runtime.devices import HOST
from fuzzyseg.runtime.loading import working_clock
from fuzzyseg.runtime.threads import thread_count, use_threads

# A task has to outweigh its scheduling, and every thread holds the working planes of one.
_PLANE_BLOCK, _VOLUME_BLOCK = (1, 1024, 2048), (128, 128, 256)


@dataclass(frozen=True)
class _Cut:
    """How an image is cut into blocks with halos."""

    sides: tuple[tuple[int, ...], ...]
    halo: int
    spacing: Sequence[float] | None

    def call(
        self, function: Callable[[Frame, Box], Any], index: Sequence[int], pixels: Any, valid: Any
    ) -> Any:
        box: Any = [
            slice(sum(sides[:i]), sum(sides[: i + 1])) for sides, i in zip(self.sides, index, strict=True)
        ]
        outer, inner = with_halo(box, self.halo, [sum(sides) for sides in self.sides])
        origin = tuple(side.start for side in outer)
        frame = Frame(np.asarray(pixels), None if valid is None else valid[0], self.spacing, origin)
        with use_threads(1):  # Dask runs a block on each core
            return function(frame, inner)


def _sides(size: int, step: int, halo: int) -> tuple[int, ...]:
    """Dask takes a halo from the next block alone, so no block may be thinner than that."""
    step *= halo // step + 1
    starts = range(0, max(size - halo, 1), step)
    return (step,) * (len(starts) - 1) + (size - starts[-1],)


@dataclass(frozen=True)
class LazyBlocks:
    """A frame whose pixels are a Dask array."""

    frame: Frame

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frame.shape

    def read(self, box: Box) -> Frame:
        part = self.frame.block(box)
        pixels, valid = dask.compute(part.pixels, part.valid, num_workers=thread_count())
        return replace(part, pixels=np.asarray(pixels), valid=valid)

    def total(self, function: Callable[[Frame, Box], Summand], halo: int) -> Summand:
        return self.lazy_total(function, halo).compute(num_workers=thread_count())

    def lazy_total(self, function: Callable[[Frame, Box], Any], halo: int) -> Any:
        cut, pixels, valid = self._cut(halo)
        inputs = dict(pixels.dask) | ({} if valid is None else dict(valid.dask))
        arguments = [
            (
                index,
                *(None if array is None else TaskRef((array.name, 0, *index)) for array in (pixels, valid)),
            )
            for index in np.ndindex(pixels.numblocks[1:])
        ]
        return sum_over(functools.partial(cut.call, function), arguments, inputs)

    def planes(
        self, function: Callable[[Frame, Box], np.ndarray], halo: int, count: int, dtype: Any
    ) -> da.Array:
        """The (count, z, y, x) array that `function` makes block by block, in the chunks of the image."""
        cut, pixels, valid = self._cut(halo)
        planes = da.map_blocks(
            functools.partial(_at_block, cut, function),
            pixels,
            valid,
            token="segment",
            chunks=((count,), *cut.sides),
            meta=np.empty((0,) * 4, dtype),
        )
        return planes.rechunk((count, *self.frame.pixels.chunks[1:]))

    def _cut(self, halo: int) -> tuple[_Cut, da.Array, da.Array | None]:
        block = _VOLUME_BLOCK if self.shape[0] > 1 else _PLANE_BLOCK
        sides = tuple(_sides(size, step, halo) for size, step in zip(self.shape, block, strict=True))
        depth = (0, *(halo * (len(steps) > 1) for steps in sides))

        def overlapping(array: Any) -> da.Array:
            blocks = da.asarray(array).rechunk((-1, *sides))
            return da.overlap.overlap(blocks, depth, "none", allow_rechunk=False) if any(depth) else blocks

        valid = None if self.frame.valid is None else overlapping(self.frame.valid[None])
        return _Cut(sides, halo, self.frame.spacing), overlapping(self.frame.pixels), valid


def _at_block(cut: _Cut, function: Callable, pixels: Any, valid: Any, block_id: Any = None) -> np.ndarray:
    return cut.call(function, block_id[1:], pixels, valid)


def _labels(model: Model, frame: Frame, box: Box) -> np.ndarray:
    return block_labels(model, frame, box)[0][None]


def _sizes(model: Model, frame: Frame, box: Box) -> np.ndarray:
    return block_labels(model, frame, box)[1]


class _LazySegmentation(Segmentation):
    def painted(self, palette: np.ndarray) -> Any:
        return da.stack([self.labels.map_blocks(row.take, dtype=row.dtype) for row in palette])


def blocks_of(frame: Frame, options: Options) -> LazyBlocks:
    if obstacle := options.chunk_obstacle:
        raise UsageError(obstacle)
    return LazyBlocks(frame)


def segment_lazily(frame: Frame, options: Options) -> Segmentation:
    """`seconds` is the time of the fit alone."""
    started, blocks = working_clock(), blocks_of(frame, options)
    model = model_for_blocks(blocks, options)
    seconds, halo, classes = working_clock() - started, model.halo, model.classes
    sizes = blocks.lazy_total(functools.partial(_sizes, model), halo)
    return _LazySegmentation(
        blocks.planes(functools.partial(_labels, model), halo, 1, np.uint8)[0],
        model,
        seconds,
        da.from_delayed(sizes, (classes,), np.int64),
        lambda: blocks.planes(functools.partial(block_memberships, model), halo, classes, np.float32),
        lambda: solver_for(model, scene_for(model, blocks.read(all_of(frame.shape)).checked(), HOST)),
    )
