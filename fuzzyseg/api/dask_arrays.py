"""Segments Dask arrays. The fit is made at once; labels and the other results are Dask arrays again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from fuzzyseg.api.segmentation import Segmentation
from fuzzyseg.engine import driver
from fuzzyseg.engine.blocks import (
    VOLUME_BLOCK,
    Box,
    Halo,
    Shape,
    Summand,
    block_shape,
    is_large,
    margins,
    with_halo,
)
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.graphs import sum_over
from fuzzyseg.engine.model import FittedModel
from fuzzyseg.runtime.threads import thread_count, use_threads

# A task has to outweigh its scheduling. It takes whole blocks, cut as they are in an array in memory.
_PLANE_CHUNK, _VOLUME_CHUNK = (1, 1024, 2048), VOLUME_BLOCK


@dataclass(frozen=True)
class _OnChunk:
    """Calls a function of a frame on the arrays of one chunk."""

    function: Callable[[Frame], Any]
    lengths: tuple[Shape, ...]
    """Of the chunks along each axis."""
    halo: Halo
    names: tuple[str, ...]
    bare: Frame
    """The image's frame without its arrays."""

    def __call__(self, *arrays: Any, block_id: Sequence[int] = ()) -> Any:
        box = tuple(
            slice(sum(lengths[:i]), sum(lengths[: i + 1]))
            for lengths, i in zip(self.lengths, block_id[1:], strict=True)
        )
        outer, own = with_halo(box, self.halo, [sum(lengths) for lengths in self.lengths])
        sides = dict(zip(self.names, map(np.asarray, arrays), strict=True))
        pixels, (valid,) = sides.pop("pixels"), sides.pop("valid", [None])
        origin = tuple(side.start for side in outer)
        with use_threads(1):  # Dask runs a chunk on each core
            return self.function(
                replace(self.bare, pixels=pixels, valid=valid, sides=sides, origin=origin, own=own)
            )

    def at(self, block_id: Sequence[int], *arrays: Any) -> Any:
        return self(*arrays, block_id=block_id)


def _lengths(size: int, step: int, halo: int) -> Shape:
    """Dask takes a halo from the next chunk alone, so no chunk may be thinner than that."""
    step *= halo // step + 1
    starts = range(0, max(size - halo, 1), step)
    return (step,) * (len(starts) - 1) + (size - starts[-1],)


@dataclass(frozen=True)
class DaskSource(Source):
    frame: Frame
    """Of Dask arrays."""

    @property
    def shape(self) -> Shape:
        return self.frame.shape

    @property
    def block(self) -> Shape:
        return block_shape(self.shape) if is_large(self.shape) else self.shape

    def read(self, box: Box) -> Frame:
        part = self.frame.read(box)
        pixels, valid, sides = dask.compute(part.pixels, part.valid, part.sides, num_workers=thread_count())
        return replace(part, pixels=np.asarray(pixels), valid=valid, sides=sides)

    def total(self, function: Callable[[Frame], Summand], halo: Halo = 0) -> Summand:
        return self.lazy_total(function, halo).compute(num_workers=thread_count())

    def lazy_total(self, function: Callable[[Frame], Any], halo: Halo) -> Any:
        on_chunk, arrays = self._cut(operator.methodcaller("total_over", function, halo, self.block, 1), halo)
        inputs = {key: task for array in arrays for key, task in array.dask.items()}
        arguments = [
            (index, *(TaskRef((array.name, *index)) for array in arrays))
            for index in np.ndindex(arrays[0].numblocks)
        ]
        return sum_over(on_chunk.at, arguments, inputs)

    def lazy_map(
        self, function: Callable[[Frame], np.ndarray], halo: Halo, count: int, dtype: Any
    ) -> da.Array:
        """The (count, z, y, x) array that `function` makes piece by piece, in the image's own chunks."""
        on_chunk, arrays = self._cut(function, halo)
        chunks, meta = ((count,), *on_chunk.lengths), np.empty((0,) * 4, dtype)
        planes = da.map_blocks(on_chunk.__call__, *arrays, token="segment", chunks=chunks, meta=meta)
        return planes.rechunk((count, *self.frame.pixels.chunks[1:]))

    def _cut(self, function: Callable[[Frame], Any], halo: Halo) -> tuple[_OnChunk, list[da.Array]]:
        frame, usual = self.frame, _VOLUME_CHUNK if self.shape[0] > 1 else _PLANE_CHUNK
        chunk = usual if is_large(self.shape) else self.shape
        lengths = tuple(map(_lengths, self.shape, chunk, margins(halo)))
        depth = (
            0,
            *(margin * (len(steps) > 1) for margin, steps in zip(margins(halo), lengths, strict=True)),
        )

        def overlapping(array: Any) -> da.Array:
            blocks = da.asarray(array).rechunk((-1, *lengths))
            return da.overlap.overlap(blocks, depth, "none", allow_rechunk=False) if any(depth) else blocks

        arrays = {"pixels": frame.pixels, **frame.sides} | (
            {} if frame.valid is None else {"valid": frame.valid[None]}
        )
        bare = replace(frame, pixels=None, valid=None, sides={})
        return _OnChunk(function, lengths, halo, tuple(arrays), bare), list(map(overlapping, arrays.values()))


def _chunk_map(model: FittedModel, name: str, block: Shape, chunk: Frame) -> np.ndarray:
    return driver.apply_in_memory(model, chunk, [name], block, 1)[0][name]


def _block_sum(model: FittedModel, name: str, block: Frame) -> Any:
    return driver.results_of(model, block, [name])[1][name]


class LazySegmentation(Segmentation):
    _source: DaskSource

    def _make(self, outputs: Collection[str]) -> None:
        model, source = self.model, self._source
        planes = {"labels": 1, "field": 1, "corrected": model.channels}
        for name in {"labels", "sizes", *outputs} - self._maps.keys() - self._sums.keys():
            if name == "validity":
                self._sums[name] = source.total(functools.partial(_block_sum, model, name), model.halo)
            elif name == "sizes":
                total = source.lazy_total(functools.partial(_block_sum, model, name), model.halo)
                self._sums[name] = da.from_delayed(total, (model.classes,), np.int64)
            else:
                count, dtype = planes.get(name, model.classes), np.uint8 if name == "labels" else np.float32
                self._maps[name] = source.lazy_map(
                    functools.partial(_chunk_map, model, name, source.block), model.halo, count, dtype
                )

    def _repr_png_(self) -> None:
        """Showing a result must not start the work."""

    def _painted(self) -> Any:
        labels = self._map("labels")
        channels = len(self.model.palette)
        return labels.map_blocks(
            self.model.painted, chunks=((channels,), *labels.chunks[1:]), meta=np.empty((0,) * 4, np.float32)
        )
