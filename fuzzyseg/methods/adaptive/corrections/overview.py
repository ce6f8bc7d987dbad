"""A whole image in a few cells, made block by block."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import Box, Shape
from fuzzyseg.engine.correction import brightness_at, cells_of, is_valid_at
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import grown
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.devices import device_of, on_host
from fuzzyseg.runtime.lanes import Planes, across

_COUNT, _LOWEST, _HIGHEST, _SUMS = range(4)


@row_kernel
def _describe_cells(row: int, pixels: Planes, valid: Planes | None, edges: tuple, out: Planes) -> None:
    (along_z, along_y, along_x), cell_z, cell_y = edges, row // out.shape[2], row % out.shape[2]
    for cell in across(out.shape[3]):
        count, lowest, highest = 0, np.inf, -np.inf
        for channel in range(pixels.shape[0]):
            total = 0.0
            for z in range(along_z[cell_z], along_z[cell_z + 1]):
                for y in range(along_y[cell_y], along_y[cell_y + 1]):
                    for x in range(np.uint64(along_x[cell]), np.uint64(along_x[cell + 1])):
                        if is_valid_at(valid, z, y, x):
                            total += np.float64(pixels[channel, z, y, x])
                            if channel == 0:
                                value = brightness_at(pixels, z, y, x)
                                count, lowest, highest = count + 1, min(lowest, value), max(highest, value)
            out[_SUMS + channel, cell_z, cell_y, cell] = total
        table = out[:, cell_z, cell_y, cell]
        table[_COUNT], table[_LOWEST], table[_HIGHEST] = count, lowest, highest


def _describe_block(shape: Shape, cells: Shape, frame: Frame) -> list[tuple[Box, np.ndarray]]:
    frame = (frame if frame.own is None else frame.read(frame.own)).checked()
    device, box, edges = device_of(frame.pixels), [], []
    for start, count, *axis in zip(frame.origin, frame.shape, shape, cells, strict=True):
        numbers = cells_of(start + np.arange(count), *axis)
        box.append(slice(numbers[0], numbers[-1] + 1))
        edges.append(np.searchsorted(numbers, np.arange(numbers[0], numbers[-1] + 2)))
    depth, height, width = (len(along) - 1 for along in edges)
    out = device.zeros((_SUMS + len(frame.pixels), depth, height, width), np.float64)
    source = [None if array is None else device.upload(array) for array in (frame.pixels, frame.valid)]
    rows = depth * height
    device.run_rows(_describe_cells, rows, frame.size // rows, *source, tuple(map(device.upload, edges)), out)
    return [(tuple(box), on_host(out))]


def _join(table: np.ndarray, part: np.ndarray) -> None:
    for row, combine in enumerate([np.add, np.minimum, np.maximum, *[np.add] * (len(table) - _SUMS)]):
        combine(table[row], part[row], out=table[row])


def _cells_for(shape: Shape, spacing: Sequence[float] | None, most: float) -> Shape:
    """As near to cubes as the pixels allow. An odd number leaves no pixel between two, so a flip changes nothing."""
    lengths = np.multiply(shape, spacing or 1)
    sides = lengths.max() * 0.99 ** np.arange(2000)
    counts = np.minimum(np.rint(lengths / sides[:, None]).astype(int) | 1, shape)
    return tuple(counts[counts.prod(1, float) <= most][-1].tolist())


@dataclass(frozen=True)
class Overview:
    frame: Frame
    """The cells' means."""
    lowest: np.ndarray
    highest: np.ndarray
    """Each cell's extremes of brightness, which is the sum over channels."""

    @classmethod
    def of(cls, source: Source, most: float) -> Overview:
        cells = _cells_for(source.shape, (corner := source.corner()).spacing, most)
        table = np.zeros((_SUMS + len(corner.pixels), *cells))
        table[_LOWEST], table[_HIGHEST] = np.inf, -np.inf
        describe = functools.partial(_describe_block, source.shape, cells)
        for box, part in describe(source.whole()) if source.is_on_gpu else source.total(describe):
            _join(table[:, *box], part)
        sides: Any = np.divide(source.shape, cells) * (corner.spacing or 1)
        frame = Frame(table[_SUMS:] / np.maximum(table[_COUNT], 1), table[_COUNT] > 0, sides.tolist())
        return cls(replace(frame, own_channels=corner.own_channels), table[_LOWEST], table[_HIGHEST])

    def without(self, cells: np.ndarray) -> Overview:
        return replace(self, frame=replace(self.frame, valid=self.frame.valid & ~cells))

    def inside(self, value: float) -> np.ndarray:
        """The cells that hold nothing else, and nor do their neighbours."""
        valid = self.frame.valid
        return valid & ~grown(valid & ((self.lowest != value) | (self.highest != value)))

    def limits(self) -> list[float]:
        """The extremes, if impulses or clipped noise pile up there; not if they are a flat ground."""
        ends = self.lowest[self.frame.valid].min(), self.highest[self.frame.valid].max()
        touches = [np.mean((self.lowest == end) | (self.highest == end)) for end in ends]
        is_pile = [
            touch > constants.COMMON >= self.inside(end).mean()
            for end, touch in zip(ends, touches, strict=True)
        ]
        return np.where(is_pile, ends, [-np.inf, np.inf]).tolist()
