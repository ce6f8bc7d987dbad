"""A reduced copy of an image in plain arrays, on which the fit compares its candidates.

Nothing here depends on which way up the image is, so a flipped image gets the same classes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.correction import cells_of
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.noise import Smoothing
from fuzzyseg.methods.adaptive.probe import closeness, symmetric_sample

_SAMPLE = 1 << 12


def tamed(values: np.ndarray) -> np.ndarray:
    """Far outliers brought in, so that a few of them cannot outweigh the rest."""
    return values.clip(-SPREAD, 2 * SPREAD)


def grown(flags: np.ndarray, beyond: bool = False) -> np.ndarray:
    """With their neighbours, diagonal ones included. `beyond` is the flag outside the array."""
    for axis in np.flatnonzero(np.array(flags.shape) > 1):
        line, flags = flags.swapaxes(axis, 0), flags.copy()
        target = flags.swapaxes(axis, 0)
        target[1:] |= line[:-1]
        target[:-1] |= line[1:]
        target[:: len(line) - 1] |= beyond
    return flags


def fine_axes(shape: Sequence[int], spacing: Sequence[float] | None) -> list[int]:
    """Those of -3, -2 and -1 along which cells lie close together. Thick slices are pictures of their own."""
    return (np.flatnonzero(closeness(shape, spacing) > 0.5) - 3).tolist()


def halved(values: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Sums over pairs of cells along `axes`. An odd axis has one or three in its middle cell."""
    for axis in axes:
        line, side = values.swapaxes(axis, 0), values.shape[axis] // 4 * 2
        if len(line) % 2 == 0:
            values = (line[::2] + line[1::2]).swapaxes(0, axis)
        elif len(line) > 1:
            first, middle, last = line[:side], line[side : len(line) - side], line[len(line) - side :]
            parts = first[::2] + first[1::2], middle.sum(0, keepdims=True), last[::2] + last[1::2]
            values = np.concatenate([part.swapaxes(0, axis) for part in parts], axis)
    return values


def reduced(values: np.ndarray, valid: np.ndarray, spacing: Sequence[float] | None, noise: float) -> Picture:
    """Halve values that are 0 where masked, until they are few or their detail would be lost."""
    sums, counts, sides = values, valid.astype(np.float32), np.array(spacing or (1, 1, 1), float)
    most = constants.CELLS * (1.3 if counts.shape[0] == 1 else 8)
    while counts.size > constants.CELLS / 1.5:
        axes = fine_axes(counts.shape, sides.tolist())
        fewer = halved(sums, axes), halved(counts, axes)
        if sums is values:
            mean = fewer[0].sum((1, 2, 3), float) / (total := float(fewer[1].sum(dtype=float)))
            variance, noise_part = np.vdot(values, values) / total - mean @ mean, noise**2 * len(values)
        kept = np.vdot(fewer[0], fewer[0] / np.maximum(fewer[1], 1)) / total - mean @ mean
        # One that is small enough already is halved only if that loses nothing, as when it had been enlarged.
        if counts.size < most and kept < 0.99 * variance:
            break
        # Where noise is nearly all there is, the little beside it is not measured well enough to go by.
        signal = variance - noise_part
        if signal > noise_part / 4 and kept - noise_part / fewer[1].max() < constants.KEPT * signal:
            break
        sums, counts = fewer
        sides[axes] *= 2
    return Picture(sums / np.maximum(counts, 1), counts > 0, sides.tolist())


class Picture:
    """float32 (channel, z, y, x) values, of which those that are `valid` count."""

    def __init__(self, values: np.ndarray, valid: np.ndarray, spacing: Sequence[float] | None) -> None:
        self.values, self.valid, self.spacing = values, valid, spacing
        self.axes = [axis for axis, size in enumerate(valid.shape) if size > 1]
        self.side = valid.size ** (1 / max(1, len(self.axes)))
        self._smoothed: dict[float, np.ndarray] = {}
        self._grid = grid = Grid(valid.shape, 2)
        flags = grid.planes(1, np.uint8)
        grid.view(flags)[0] = valid
        grid.valid, grid.is_masked = grid.mirror(flags)[0], not valid.all()
        # All the outermost cells join the sample, so that a tiny object is not missed.
        brightness = values.sum(0).ravel()
        even = np.ravel_multi_index(symmetric_sample(valid.shape, _SAMPLE / valid.mean()), valid.shape)
        even = even[valid.ravel()[even]] if valid.ravel()[even].any() else np.flatnonzero(valid)
        low, high = np.sort(brightness[even])[[len(even) // 500, -1 - len(even) // 500]]
        is_outer = ((brightness < low) | (brightness > high)) & valid.ravel()
        groups = even[~is_outer[even]], np.flatnonzero(is_outer)
        self.places = np.concatenate(groups)
        share = (np.count_nonzero(valid) - len(groups[1])) / len(groups[0])
        self.weights = np.repeat([share, 1.0], [len(group) for group in groups])

    def blurred(self, width: float, values: np.ndarray) -> np.ndarray:
        grid = self._grid
        planes = grid.planes(len(values))
        np.multiply(values, self.valid, out=grid.view(planes))
        return grid.view(Smoothing(grid, self.spacing, width)(planes)).copy()

    def smoothed(self, width: float) -> np.ndarray:
        """Its own values, blurred. They are kept, so do not change them."""
        if width not in self._smoothed:
            self._smoothed[width] = self.blurred(width, self.values)
        return self._smoothed[width]

    def sampled(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), -1).take(self.places, 1)

    @functools.cached_property
    def _beside(self) -> np.ndarray:
        """(side, axis, sample): the places of each sample's neighbours, or its own where it has none."""
        shape = self.valid.shape
        indices, strides = np.unravel_index(self.places, shape), [math.prod(shape[n:]) for n in (1, 2, 3)]
        near = [
            [(index + step).clip(0, size - 1) * stride - index * stride for step in (-1, 1)]
            for index, size, stride in zip(indices, shape, strides, strict=True)
            if size > 1 or stride == 1
        ]
        places = self.places + np.swapaxes(near, 0, 1)
        return np.where(self.valid.ravel()[places], places, self.places)

    def steepness(self, values: np.ndarray) -> np.ndarray:
        """Each sample's squared gradient. A ridge or a trough has none."""
        here = self.sampled(values)[:, None]
        before, after = (values.reshape(len(values), -1).take(places, 1) for places in self._beside)
        return np.maximum(((after - here) * (here - before)).sum(0), 0).sum(0)

    def at_pixels(self, cells: np.ndarray, indices: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The cells that hold the pixels at (z, y, x) `indices` of an image of `shape`."""
        return cells[tuple(map(cells_of, indices, shape, cells.shape))]
