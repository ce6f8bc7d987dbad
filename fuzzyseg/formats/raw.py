"""An uncompressed array inside a file, read and written a region at a time without memory maps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyseg.formats.raster import Region, Source, open_binary, truncated

# Reading this many unwanted bytes between two rows costs less than a second system call.
_GAP_WORTH_READING = 8192


@dataclass(frozen=True)
class RawArray:
    source: Source
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[int, ...]:
        """One row: the last stored axis, or the last two where the last is a pixel's few samples."""
        shape = self._in_file_order(self.shape)
        whole = 2 if shape[-1] <= 4 else 1
        return self._in_file_order((1,) * (len(shape) - whole) + shape[-whole:])

    def __getitem__(self, region: Region) -> np.ndarray:
        shape, region = self._in_file_order(self.shape), self._in_file_order(region)
        crop = slice(None)
        wanted = region[-1].stop - region[-1].start
        if shape[-1] - wanted <= min(_GAP_WORTH_READING // self.dtype.itemsize, wanted):
            region, crop = (*region[:-1], slice(0, shape[-1])), region[-1]
        block = np.empty([part.stop - part.start for part in region], self.dtype)
        with open_binary(self.source) as file:
            for position, run in self._runs(block, region):
                file.seek(position)
                if file.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise truncated("the pixels end early")
        return block[..., crop].T if self.fortran_order else block[..., crop]

    def __setitem__(self, region: Region, block: np.ndarray) -> None:
        assert isinstance(self.source, Path)
        block = np.ascontiguousarray(block.T if self.fortran_order else block, self.dtype)
        with self.source.open("r+b") as file:
            for position, run in self._runs(block, self._in_file_order(region)):
                file.seek(position)
                file.write(run)

    def _in_file_order(self, values: tuple) -> tuple:
        return values[::-1] if self.fortran_order else values

    def _runs(self, block: np.ndarray, region: Region) -> Iterator[tuple[int, memoryview]]:
        """The parts of `block` that are contiguous in the file, with their positions."""
        shape = self._in_file_order(self.shape)
        outer = len(shape) - 1
        while outer > 0 and block.shape[outer] == shape[outer]:
            outer -= 1
        positions = np.array([self.offset], np.int64)
        for axis, part in enumerate(region[: outer + 1]):
            steps = np.arange(part.start, part.stop if axis < outer else part.start + 1, dtype=np.int64)
            stride = math.prod(shape[axis + 1 :]) * self.dtype.itemsize
            positions = np.add.outer(positions, steps * stride).ravel()
        data = bytes_of(block)
        length = math.prod(block.shape[outer:]) * self.dtype.itemsize
        for i, position in enumerate(positions.tolist()):
            yield position, data[i * length : (i + 1) * length]


def bytes_of(array: np.ndarray) -> Any:
    """The array's bytes in C order, without a copy where it is contiguous."""
    return array.ravel().view(np.uint8).data


def reserve(path: Path, header: bytes, shape: tuple[int, ...], dtype: np.dtype, fortran: bool) -> RawArray:
    """Make a file of `header` and an array of zeros."""
    array = RawArray(path, len(header), shape, dtype, fortran)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(array.end)
    return array
