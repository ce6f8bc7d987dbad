"""A whole image in a few cells, made block by block, and the fills that show in it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.engine.blocks import Box, Shape
from fuzzyseg.engine.correction import brightness_at, cells_of, is_valid_at
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import grown
from fuzzyseg.methods.adaptive.probe import median_of
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.devices import device_of, on_host
from fuzzyseg.runtime.lanes import Planes, across

_COUNT, _LOWEST, _HIGHEST, _SUMS = range(4)
_THINNEST_MARGIN = 2  # cells; a thinner one would take too much of the picture with it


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


class Fill(NamedTuple):
    brightness: float
    cells: np.ndarray
    """Those that it reaches into."""
    is_artificial: bool
    """Whether it is free of noise and made of lines from edge to edge, as a frame or a stuck column is."""
    covered: np.ndarray | bool = False
    """The cells that go with it whatever their values, such as the lettering in a data bar."""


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

    def _inside(self, value: float) -> np.ndarray:
        """The cells that hold nothing else, and nor do their neighbours."""
        valid = self.frame.valid
        return valid & ~grown(valid & ((self.lowest != value) | (self.highest != value)))

    def limits(self) -> list[float]:
        """The extremes, if impulses or clipped noise pile up there; not if they are a flat ground."""
        ends = self.lowest[self.frame.valid].min(), self.highest[self.frame.valid].max()
        touches = [np.mean((self.lowest == end) | (self.highest == end)) for end in ends]
        is_pile = [
            touch > constants.COMMON >= self._inside(end).mean()
            for end, touch in zip(ends, touches, strict=True)
        ]
        return np.where(is_pile, ends, [-np.inf, np.inf]).tolist()

    def fill(self) -> Fill | None:
        margins = self._margins()
        return margins if margins and margins.is_artificial else self._exact_fill() or margins

    def _roughness(self, cells: np.ndarray) -> float:
        """The share of them that differ from the next."""
        is_rough = cells[..., 1:] & (self.lowest[..., 1:] != self.highest[..., :-1])
        return np.count_nonzero(is_rough) / (np.count_nonzero(cells) or 1)

    def _margins(self) -> Fill | None:
        """Strips along the image's edges that end in a straight step, whatever they hold."""
        valid, brightness = self.frame.valid, self.frame.pixels.sum(0)
        cells, covered, is_artificial = np.zeros_like(valid), np.zeros_like(valid), True
        for axis in (1, 2):
            lines, is_valid = brightness.swapaxes(axis, 0), valid.swapaxes(axis, 0)
            steps = abs(lines[1:] - lines[:-1]) * (is_valid[1:] & is_valid[:-1])
            is_step = (steps > 2 * median_of(steps[::3][steps[::3] > 0])).mean((1, 2)) > constants.STRAIGHT
            for way in (1, -1):
                ends = np.flatnonzero(is_step[::way][: int(constants.SURROUND * len(lines))])
                if not len(ends := ends[ends >= _THINNEST_MARGIN]):
                    continue
                before = lines[::way][ends - 1].reshape(len(ends), -1)
                is_exact = (before == before[:, before.shape[1] // 2, None]).mean(1) > constants.STRAIGHT
                end = ends[is_exact][-1] if is_exact.any() else ends[-1]
                # The step lies within a cell, where an exact value tells the pixels apart.
                covered.swapaxes(axis, 0)[::way][: end + 1 - is_exact.any()] = True
                cells.swapaxes(axis, 0)[::way][: end + 2] = True
                is_artificial &= bool(is_exact.any())
        inside, rest = brightness[valid & covered], valid & ~cells
        if not (len(inside) and rest.any()) or covered.mean() > constants.SURROUND:
            return None
        value = median_of(inside)
        if median_of(abs(inside - value)) > brightness[rest].std() / 4:
            return None  # they hold a part of the picture, beyond a scan line
        return Fill(value, cells, is_artificial and self._roughness(rest) > constants.STRAIGHT, covered)

    def _exact_fill(self) -> Fill | None:
        """One exact value with a simple outline, which comes in from the image's edge."""
        valid, lowest, highest = self.frame.valid, self.lowest, self.highest
        rim = np.ones(valid.shape, bool)
        rim[tuple(slice(size > 1, size - (size > 1)) for size in valid.shape)] = False
        if not (rim := rim & valid).any():
            return None
        ends = np.sort(np.concatenate([lowest[rim], highest[rim]]))
        for value in dict.fromkeys(ends[[0, -1, len(ends) // 2]].tolist()):
            touched = ((lowest == value) | (highest == value)) & valid
            lines = np.zeros_like(touched)
            for axis in np.flatnonzero(np.array(valid.shape) > 8):
                is_long = np.count_nonzero(touched, axis, keepdims=True) > 8  # not the tip of a mask
                lines |= (touched | ~valid).all(axis, keepdims=True) & rim.any(axis, keepdims=True) & is_long
            if not (lines := lines & touched).any() and np.count_nonzero(touched & rim) < rim.sum() / 8:
                continue
            free = valid & ~touched
            inner = self._inside(value)
            cells = touched & grown(grown(inner) | lines)
            is_straight = np.count_nonzero(cells & ~grown(lines)) <= cells.sum() / 8
            solid = np.count_nonzero(inner | lines)
            is_simple = np.count_nonzero(touched) - solid < min(solid, constants.FILL_OUTLINE * free.sum())
            if is_simple and self._roughness(free) > 0.25:
                # A clipped background fades into its limit, while a fill ends in a step.
                brightness = self.frame.pixels.sum(0)
                step = median_of(abs(brightness[free & grown(cells)] - value))
                if is_straight or step > brightness[free].std() / 2:
                    while not is_straight and (further := touched & grown(cells)).sum() > cells.sum():
                        cells = further  # into the wedges where it narrows
                    return Fill(value, cells, bool(is_straight))
        return None
