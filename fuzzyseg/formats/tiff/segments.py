"""Reading a region of a TIFF by decoding only the tiles or strips that it touches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import tifffile

from fuzzyseg.formats.raster import Region, Source, open_binary, truncated


@dataclass(frozen=True, eq=False)
class Segments:
    """Pages of equal layout. Each is (planes, depth, rows, columns, samples), as in tifffile's `shaped`."""

    source: Source
    shape: tuple[int, ...]
    dtype: np.dtype
    key_page: int  # the file position of the page whose tags describe them all
    page_shape: tuple[int, ...]
    segment_shape: tuple[int, ...]
    offsets: np.ndarray  # (pages, segments)
    lengths: np.ndarray
    jpeg_tables: tuple[bytes | None, ...]
    fill: float  # the value of segments that a sparse file leaves out

    @classmethod
    def of(
        cls, source: Source, key: tifffile.TiffPage, pages: Sequence[Any], shape: tuple[int, ...]
    ) -> Segments:
        _, _, rows, columns, samples = key.shaped
        tile = (key.tiledepth, key.tilelength, key.tilewidth)
        if min(len(page.dataoffsets) for page in pages) < math.prod(key.chunked):
            raise truncated("the TIFF lists too few strips or tiles for its size")
        return cls(
            source,
            shape,
            np.dtype(key.dtype),
            key.offset,
            key.shaped,
            (1, *(tile if key.is_tiled else (1, min(key.rowsperstrip or rows, rows), columns)), samples),
            np.array([page.dataoffsets for page in pages], np.int64),
            np.array([page.databytecounts for page in pages], np.int64),
            tuple(page.jpegtables for page in pages),
            key.nodata,
        )

    @property
    def end(self) -> int:
        return int((self.offsets + self.lengths).max())

    @property
    def chunks(self) -> tuple[int, ...]:
        chunks = [1] * len(self.shape)
        for page_axis, axis in self._page_axes().items():
            chunks[axis] = min(self.segment_shape[page_axis], self.shape[axis])
        return tuple(chunks)

    def _page_axes(self) -> dict[int, int]:
        """Which axis of the whole array each page axis longer than 1 is."""
        in_page = [i for i, length in enumerate(self.page_shape) if length > 1]
        in_array = [i for i, length in enumerate(self.shape) if length > 1]
        return dict(zip(in_page[::-1], in_array[::-1], strict=False))

    def __getitem__(self, region: Region) -> np.ndarray:
        page_axes = self._page_axes()
        window = [region[page_axes[i]] if i in page_axes else slice(0, 1) for i in range(5)]
        outer = [i for i in range(len(self.shape)) if i not in page_axes.values()]
        numbers = np.arange(len(self.offsets)).reshape([self.shape[i] for i in outer])
        pages = np.ravel(numbers[tuple(region[i] for i in outer)])
        block = np.empty((len(pages), *(part.stop - part.start for part in window)), self.dtype)
        with open_binary(self.source) as file, tifffile.TiffFile(file) as tiff:
            key = tiff.pages.first
            if key.offset != self.key_page:
                tiff.filehandle.seek(self.key_page)
                key = tifffile.TiffPage(tiff, index=0)
            for page, target in zip(pages.tolist(), block, strict=True):
                self._decode(file, key, page, window, target)
        return block.reshape([part.stop - part.start for part in region])

    def _decode(
        self, file: BinaryIO, key: tifffile.TiffPage, page: int, window: list[slice], target: np.ndarray
    ) -> None:
        counts = [math.ceil(n / step) for n, step in zip(self.page_shape, self.segment_shape, strict=True)]
        overlaps = [_overlaps(part, step) for part, step in zip(window, self.segment_shape, strict=True)]
        for overlap in itertools.product(*overlaps):
            position, in_segment, in_target = zip(*overlap, strict=True)
            index = int(np.ravel_multi_index(position, counts))
            if self.lengths[page, index] == 0:
                target[in_target] = self.fill
                continue
            file.seek(self.offsets[page, index])
            data = file.read(self.lengths[page, index])
            segment = key.decode(data, index, jpegtables=self.jpeg_tables[page], jpegheader=key.jpegheader)[0]
            assert segment is not None
            target[in_target] = segment[None][in_segment]


def _overlaps(part: slice, step: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, each segment that `part` touches: its number, and the overlap in it and in `part`."""
    overlaps = []
    for number in range(part.start // step, math.ceil(part.stop / step)):
        origin = number * step
        start, stop = max(part.start, origin), min(part.stop, origin + step)
        overlaps.append(
            (number, slice(start - origin, stop - origin), slice(start - part.start, stop - part.start))
        )
    return overlaps
