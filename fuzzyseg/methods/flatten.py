"""Removes an uneven background from behind small or thin objects.

The background is a morphological closing of a coarse copy (an opening, if the objects are bright).
A narrow one follows stains closely. It would also swallow a broad object, so where it sinks as deep
as the objects do, a wide one takes over.
"""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.methods.adaptive.noise import is_at
from fuzzyseg.methods.adaptive.probe import median_of
from fuzzyseg.methods.scale import Scale

_NARROW, _WIDE = 2, 11  # radii, in cells
_CELLS_A_SIDE = 700  # in a large image, so that a finer scan of the same page is treated alike
_TAKEOVER = (0.8, 1.1)  # of the objects' typical depth


def flattened(grid: Grid, planes: np.ndarray, scale: Scale) -> np.ndarray:
    """`planes`, changed in place so that the background lies at the scale's median everywhere."""
    size = max(2, round(math.sqrt(grid.shape[1] * grid.shape[2]) / _CELLS_A_SIDE))
    valid, channels = grid.view(grid.valid), grid.view(planes)
    is_known, level = _cell_sums(valid, size) > 0, (scale.median - scale.offset) * scale.gain
    if not is_known.any() or scale.lowest == scale.highest:
        return planes
    means = [_cell_means(channel, valid, size, scale) for channel in channels]
    is_dark = _objects_are_dark(np.mean(means, 0), is_known)
    # Dark objects absorb a share of the light that falls on them; bright ones add to the background.
    zero = scale.zero if is_dark and scale.zero <= 0 < level else None
    for channel, cells in zip(channels, means, strict=True):
        background = _background(cells, is_known, zero) if is_dark else -_background(-cells, is_known, None)
        background += median_of((cells - background)[is_known])  # an envelope rides on top of the noise
        if zero is None:
            channel += _enlarged(level - background, size, grid.shape)
        else:
            gains = (level - zero) / np.maximum(background - zero, (level - zero) / 10)
            channel -= zero
            channel *= _enlarged(gains, size, grid.shape)
            channel += zero
        channel *= valid
    return planes


def _cell_sums(values: np.ndarray, size: int) -> np.ndarray:
    for axis in range(3):
        line = np.moveaxis(values, axis, 0)
        if len(line) > 1 or axis == 2:
            sums = line[::size].astype(np.float32)
            for first in range(1, size):
                part = line[first::size]
                sums[: len(part)] += part
            values = np.moveaxis(sums, 0, axis)
    return values


def _cell_means(channel: np.ndarray, valid: np.ndarray, size: int, scale: Scale) -> np.ndarray:
    """Values at a limit may be impulses, so they count only where a cell has no others."""
    weights = valid * np.where(
        is_at(channel, scale.lowest) | is_at(channel, scale.highest), np.float32(1e-3), 1
    )
    return _cell_sums(channel * weights, size) / np.maximum(_cell_sums(weights, size), 1e-6)


def _enlarged(cells: np.ndarray, size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Linear interpolation between the cells' middles."""
    for axis in (2, 0, 1):
        if shape[axis] > 1:
            places = ((np.arange(shape[axis]) + 0.5) / size - 0.5).clip(0, cells.shape[axis] - 1)
            lower = places.astype(int)
            rises = np.diff(cells, axis=axis, append=cells.take([-1], axis)).take(lower, axis)
            rises *= (places - lower).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            cells = np.add(rises, cells.take(lower, axis), out=rises)
    return cells


def _slide(cells: np.ndarray, width: int, combine: np.ufunc) -> np.ndarray:
    """Combine every run of `width` cells along each axis longer than one, which shortens it."""
    for axis in np.flatnonzero(np.array(cells.shape) > 1):
        line, covered = np.moveaxis(cells, axis, 0), 1
        while step := min(covered, width - covered):
            line, covered = combine(line[:-step], line[step:]), covered + step
        cells = np.moveaxis(line, 0, axis)
    return cells


def _padded(cells: np.ndarray, margin: int, value: float) -> np.ndarray:
    return np.pad(cells, [(margin * (size > 1),) * 2 for size in cells.shape], constant_values=value)


def _blurred(cells: np.ndarray, is_known: np.ndarray, radius: int) -> np.ndarray:
    """A binomial mean of the known cells."""
    sums = [_padded(part, radius, 0) for part in (cells * is_known, is_known.astype(np.float32))]
    for _ in range(2 * radius):
        sums = [_slide(part, 2, np.add) for part in sums]
    return sums[0] / np.maximum(sums[1], 1e-6)


def _closed(cells: np.ndarray, is_known: np.ndarray, radius: int) -> np.ndarray:
    """Windows may hang over the edge, so that shading which falls towards it is followed and not filled."""
    highest = _slide(
        _padded(np.where(is_known, cells, -np.inf), 2 * radius, -np.inf), 2 * radius + 1, np.maximum
    )
    return np.where(is_known, _slide(highest, 2 * radius + 1, np.minimum), 0)


def _background(cells: np.ndarray, is_known: np.ndarray, zero: float | None) -> np.ndarray:
    """Of dark objects. Depths are relative to the background, if given the `zero` of a positive image."""
    narrow = _closed(cells, is_known, _NARROW)
    wide = _closed(_blurred(cells, is_known, 2), is_known, _WIDE)  # or it would rest on every bright speck
    depths = (wide - np.stack([cells, narrow])) / (1 if zero is None else np.maximum(wide - zero, 1))
    objects, sunk = (depth - median_of(depth[is_known]) for depth in depths)
    objects = objects[is_known & (objects > 1e-6)].astype(float)
    cubes = objects * objects * objects
    typical = float(cubes @ objects / cubes.sum()) if objects.size else 1.0
    takeover = ((sunk / typical - _TAKEOVER[0]) / (_TAKEOVER[1] - _TAKEOVER[0])).clip(0, 1)
    return _blurred(narrow + takeover * (wide - narrow), is_known, 2)


def _objects_are_dark(cells: np.ndarray, is_known: np.ndarray) -> bool:
    """Whether the longer tail of the differences from a local median points down. A tie goes to dark."""
    cells = _blurred(cells, is_known, 4)
    middles = np.where(is_known, cells, median_of(cells[is_known]))
    for axis, size in enumerate(cells.shape):
        taps = (np.arange(size) + np.arange(-8, 9, 4)[:, None]) % (2 * size)
        a, b, c, d, e = (middles.take(tap, axis) for tap in np.minimum(taps, 2 * size - 1 - taps))
        # The median of five is that of one of them and the middle two of the rest.
        a, b = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
        middles = e.clip(np.minimum(a, b), np.maximum(a, b))
    differences = (cells - middles)[is_known].astype(float)
    cubes = differences * differences * differences
    return bool(cubes.sum() <= 0.3 * abs(cubes).sum())
