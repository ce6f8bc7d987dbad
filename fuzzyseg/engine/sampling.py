"""A representative sample of an image too large to fit whole, or of many images.

It is made of small tiles, so that pixels keep their neighbours. Which tiles are taken depends on
their places and not on how the image was cut into blocks, so the samples of blocks can be added.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyseg.engine.blocks import SAMPLE_PIXELS, Shape
from fuzzyseg.engine.correction import Correction, is_valid_at
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.errors import InputError
from fuzzyseg.intensity import Range
from fuzzyseg.runtime.compiler import row_kernel
from fuzzyseg.runtime.devices import device_of, on_host
from fuzzyseg.runtime.lanes import Planes, across

MOSAIC_PIXELS = SAMPLE_PIXELS * 3 // 2  # roughly, with the gaps between the tiles
# A frame is corrected in parts, each several times the sample, so that few tiles are copied in vain.
_PLANE_BLOCK, _VOLUME_BLOCK = (1, 1024, 4096), (64, 256, 256)
_EXTREME_TILES = 4  # the darkest and brightest are always taken, so that one small object is not missed
# Ranking by frac(place . steps) spreads the first tiles evenly, however many are taken and whatever is masked.
_STEPS = np.array([0.8191725133961645, 0.7548776662466927, 0.5698402909980532])
_STEP_PER_IMAGE = 0.6180339887498949


def tile_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(size, 16 if shape[0] > 1 else 32) for size in shape)


@row_kernel
def _describe_columns(row: int, pixels: Planes, valid: Planes | None, tile: tuple, out: Planes) -> None:
    """The count, sum, minimum and maximum of each column of one row of tiles."""
    channels, depth, height, width = pixels.shape
    tile_z, tile_y = row // out.shape[2], row % out.shape[2]
    count, total = out[0, tile_z, tile_y], out[1, tile_z, tile_y]
    lowest, highest = out[2, tile_z, tile_y], out[3, tile_z, tile_y]
    for x in across(width):
        lowest[x], highest[x] = np.inf, -np.inf
    for channel in range(channels):
        for z in range(tile_z * tile[0], min(depth, (tile_z + 1) * tile[0])):
            for y in range(tile_y * tile[1], min(height, (tile_y + 1) * tile[1])):
                samples = pixels[channel, z, y]
                for x in across(width):
                    value, is_valid = np.float64(samples[x]), is_valid_at(valid, z, y, x)
                    count[x] += 1.0 if is_valid else 0.0
                    total[x] += value if is_valid else 0.0
                    lowest[x] = value if is_valid and value < lowest[x] else lowest[x]
                    highest[x] = value if is_valid and value > highest[x] else highest[x]


@row_kernel
def _copy_tile(
    index: int, pixels: Planes, valid: Planes | None, corners: Planes, tiles: Planes, flags: Planes
) -> None:
    first_z, first_y, first_x = corners[index, 0], corners[index, 1], corners[index, 2]
    for z in range(min(flags.shape[1], pixels.shape[1] - first_z)):
        for y in range(min(flags.shape[2], pixels.shape[2] - first_y)):
            for x in across(min(flags.shape[3], pixels.shape[3] - first_x)):
                flags[index, z, y, x] = is_valid_at(valid, first_z + z, first_y + y, first_x + x)
                for channel in range(pixels.shape[0]):
                    tiles[index, channel, z, y, x] = pixels[channel, first_z + z, first_y + y, first_x + x]


def _chosen(ranks: np.ndarray, means: np.ndarray, tile: Sequence[int]) -> np.ndarray:
    """The indices of the tiles to keep, in order of rank."""
    by_rank = ranks.argsort(kind="stable")
    keep = np.arange(len(ranks)) < SAMPLE_PIXELS // math.prod(tile)
    for sign in (1, -1):
        keep[(sign * means[by_rank]).argsort(kind="stable")[:_EXTREME_TILES]] = True
    return by_rank[keep]


def _spanning(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


@dataclass(frozen=True)
class TileSample:
    tiles: np.ndarray
    """(tile, channel, z, y, x), corrected."""
    valid: np.ndarray
    priors: np.ndarray | None
    """(tile, class, z, y, x)"""
    ranks: np.ndarray
    means: np.ndarray
    images: np.ndarray
    """The number of the image that each tile is from."""
    ranges: dict[int, Range]
    """Each image's extremes."""
    dtype: np.dtype
    """The images' own sample type."""
    spacing: Sequence[float] | None
    own_channels: int | None

    @classmethod
    def of(
        cls, source: Source, tile: Shape, image_number: int = 0, correction: Correction | None = None
    ) -> TileSample:
        correction = correction or Correction()
        of_block = functools.partial(cls._of_block, tile, image_number, correction)
        if not isinstance(source, Frame):
            return source.total(of_block)
        if correction.is_empty or source.is_on_gpu:
            return of_block(source)
        block = _VOLUME_BLOCK if source.shape[0] > 1 else _PLANE_BLOCK
        return source.total_over(of_block, 0, block, at_once=1)

    @classmethod
    def _of_block(cls, tile: Shape, image_number: int, correction: Correction, frame: Frame) -> TileSample:
        dtype, frame = frame.pixels.dtype, correction.apply(frame).checked()
        device = device_of(frame.pixels)
        source: Any = [
            None if array is None else device.upload(array) for array in (frame.pixels, frame.valid)
        ]
        depth, height, width = frame.shape
        columns: Any = device.zeros((4, -(-depth // tile[0]), -(-height // tile[1]), width), np.float64)
        own = source[0] if frame.own_channels is None else source[0][: frame.own_channels]
        device.run_rows(
            _describe_columns, math.prod(columns.shape[1:3]), width * tile[1], own, source[1], tile, columns
        )
        columns = on_host(columns)
        counts, totals = np.add.reduceat(columns[:2], np.arange(0, width, tile[2]), -1)
        places = np.argwhere(counts)
        means = totals[counts > 0] / counts[counts > 0]
        ranks = (
            ((places + np.array(frame.origin) // tile) * _STEPS).sum(1) + image_number * _STEP_PER_IMAGE
        ) % 1
        keep = _chosen(ranks, means, tile)
        valid, corners = device.zeros((len(keep), *tile), np.bool_), device.upload(places[keep] * tile)

        def tiles_of(planes: Planes) -> np.ndarray:
            tiles = device.zeros((len(keep), planes.shape[0], *tile), planes.dtype)
            device.run_rows(_copy_tile, len(keep), math.prod(tile), planes, source[1], corners, tiles, valid)
            return on_host(tiles)

        tiles = tiles_of(source[0])
        return cls(
            tiles=tiles,
            priors=None if frame.priors is None else tiles_of(device.upload(frame.priors)),
            valid=on_host(valid),
            ranks=ranks[keep],
            means=means[keep],
            images=np.full(len(keep), image_number),
            ranges={image_number: (float(columns[2].min()), float(columns[3].max()))},
            dtype=dtype,
            spacing=frame.spacing,
            own_channels=frame.own_channels,
        )

    @property
    def extremes(self) -> Range:
        return _spanning(*self.ranges.values())

    def without(self, fills: Sequence[float]) -> TileSample:
        """With the pixels masked whose channels add up to one of `fills`."""
        if not fills:
            return self
        return replace(self, valid=self.valid & ~np.isin(self.tiles.sum(1, float), fills))

    def exposed(self, exposures: Sequence[tuple[np.ndarray, np.ndarray]]) -> TileSample:
        """With each image's tiles multiplied by its (channel,) gains, and its offsets added."""
        gains, offsets = np.array(exposures, np.result_type(self.tiles, np.float32)).swapaxes(0, 1)
        if (gains == 1).all() and not offsets.any():
            return self
        ranges = {}
        for image, limits in self.ranges.items():
            lows, highs = (np.outer(limits, gains[image]) + offsets[image])[:, : self.own_channels]
            ranges[image] = float(lows.min()), float(highs.max())
        gains, offsets = (each[self.images, :, None, None, None] for each in (gains, offsets))
        return replace(self, tiles=self.tiles * gains + offsets, ranges=ranges)

    @property
    def _kind(self) -> str:
        priors = "" if self.priors is None else f" with {self.priors.shape[1]} priors"
        return f"{self.tiles.shape[1]}-channel {self.dtype.name}{priors}"

    def __add__(self, other: TileSample) -> TileSample:
        if self._kind != other._kind:
            raise InputError(
                f"one fit cannot serve images of both {self._kind} and {other._kind}: fit each kind on its own"
            )
        names = ["tiles", "valid", "ranks", "means", "images"] + ["priors"] * (self.priors is not None)
        joined = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names}
        keep = _chosen(joined["ranks"], joined["means"], self.valid.shape[1:])
        ranges = self.ranges | other.ranges
        for image in self.ranges.keys() & other.ranges.keys():
            ranges[image] = _spanning(self.ranges[image], other.ranges[image])
        return replace(self, **{name: array[keep] for name, array in joined.items()}, ranges=ranges)

    def mosaic(self, reach: int) -> Frame:
        """The tiles side by side with masked gaps. Their rims lack neighbours, so those do not join the fit."""
        count, *tile = self.valid.shape
        columns, gap = math.isqrt(count) + 1, max(reach, 2)
        rows = count // columns + 1

        def laid_out(tiles: np.ndarray) -> np.ndarray:
            cells = np.zeros((rows * columns, *tiles.shape[1:-2], tile[1] + gap, tile[2] + gap), tiles.dtype)
            cells[:count, ..., : tile[1], : tile[2]] = tiles
            cells = cells.reshape(rows, columns, -1, *cells.shape[-2:]).transpose(2, 0, 3, 1, 4)
            return cells.reshape(*tiles.shape[1:-2], rows * (tile[1] + gap), columns * (tile[2] + gap))

        inside = np.zeros(tile, bool)
        inside[tuple(slice(rim := min(reach, size // 4), size - rim) for size in tile)] = True
        counted = self.valid & inside
        counted = counted if 4 * counted.sum() >= inside.mean() * self.valid.sum() else self.valid
        sides = {} if self.priors is None else {"priors": laid_out(self.priors)}
        return Frame(
            laid_out(self.tiles),
            laid_out(self.valid),
            self.spacing,
            sides,
            self.own_channels,
            counted=laid_out(counted),
        )
