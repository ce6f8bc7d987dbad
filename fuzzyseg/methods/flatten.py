"""Removes an uneven background from behind small or thin objects.

The background is a morphological closing of a coarse copy (an opening, if the objects are bright).
A narrow one follows stains closely. It would also swallow a broad object, so where it sinks as deep
as the objects do, a wide one takes over.
"""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.methods.scale import Scale

_NARROW, _WIDE = 2, 11  # radii, in cells
_MOST_CELLS = 700  # along a side, so that a finer scan of the same page is treated alike
F = dict(lo=0.8, hi=1.1, blur=2, pre=0)


def _slide(cells: np.ndarray, radius: int, combine: np.ufunc) -> np.ndarray:
    """Combine each cell with those within `radius` of it, along the last three axes."""
    for axis in (-3, -2, -1):
        if cells.shape[axis] > 1:
            line = np.moveaxis(cells, axis, 0)
            line, covered = line[np.arange(-radius, len(line) + radius).clip(0, len(line) - 1)], 1
            while step := min(covered, 2 * radius + 1 - covered):
                line, covered = combine(line[:-step], line[step:]), covered + step
            cells = np.moveaxis(line, 0, axis)
    return cells


def _blurred(cells: np.ndarray, is_known: np.ndarray, passes: int) -> np.ndarray:
    """A binomial mean of the known cells."""
    sums = np.stack([np.where(is_known, cells, 0), is_known])
    for axis in (1, 2, 3):
        for _ in range(passes * (sums.shape[axis] > 1)):
            line = np.moveaxis(sums, axis, 0)
            line = np.concatenate([line[:1], line, line[-1:]])
            line = line[1:] + line[:-1]
            sums = np.moveaxis(line[1:] + line[:-1], 0, axis)
    return sums[0] / np.maximum(sums[1], 1e-6)


def _closed(cells: np.ndarray, is_known: np.ndarray, radius: int) -> np.ndarray:
    highest = _slide(np.where(is_known, cells, -np.inf), radius, np.maximum)
    return np.where(is_known, _slide(np.where(is_known, highest, np.inf), radius, np.minimum), 0)


def _background(cells: np.ndarray, is_known: np.ndarray, zero: float | None) -> np.ndarray:
    """Of dark objects. Depths are relative to the background, if given the `zero` of a positive image."""
    narrow, wide = _closed(cells, is_known, _NARROW), _closed(cells, is_known, _WIDE)
    depths = (wide - np.stack([cells, narrow])) / (1 if zero is None else np.maximum(wide - zero, 1))
    objects, sunk = (depth - _median(depth[is_known]) for depth in depths)
    objects = objects[is_known & (objects > 0)].astype(float)
    typical = float((objects**4).sum() / (objects**3).sum()) if objects.size else 1.0
    takeover = ((sunk / typical - F["lo"]) / (F["hi"] - F["lo"])).clip(0, 1)
    return _blurred(narrow + takeover * (wide - narrow), is_known, F["blur"])


def _median(values: np.ndarray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _objects_are_dark(cells: np.ndarray, is_known: np.ndarray) -> bool:
    """Whether the longer tail of the differences from the local mean points down."""
    cells = _blurred(cells, is_known, 1)
    sums = [_slide(part, _WIDE, np.add) for part in (cells * is_known, is_known.astype(np.float32))]
    differences = (cells - sums[0] / np.maximum(sums[1], 1e-6))[is_known]
    differences = (differences - _median(differences)).astype(float)
    F["dbg"] = float((differences**3).sum() / (abs(differences) ** 3).sum())
    return bool(F["dbg"] < 0.2)


def _cell_sums(values: np.ndarray, size: int) -> np.ndarray:
    for axis in range(3):
        line = np.moveaxis(values, axis, 0)
        sums = line[::size].astype(np.float32)
        for first in range(1, size):
            part = line[first::size]
            sums[: len(part)] += part
        values = np.moveaxis(sums, 0, axis)
    return values


def _enlarged(cells: np.ndarray, size: int, shape: tuple[int, ...]) -> np.ndarray:
    for axis in (2, 0, 1):
        if shape[axis] > 1:
            places = ((np.arange(shape[axis]) + 0.5) / size - 0.5).clip(0, cells.shape[axis] - 1)
            lower = places.astype(int)
            rises = np.diff(cells, axis=axis, append=cells.take([-1], axis)).take(lower, axis)
            rises *= (places - lower).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            cells = np.add(rises, cells.take(lower, axis), out=rises)
    return cells


def flattened(grid: Grid, planes: np.ndarray, scale: Scale) -> np.ndarray:
    """`planes`, changed in place so that the background lies at the scale's median everywhere."""
    size = max(2, round(math.sqrt(grid.shape[1] * grid.shape[2]) / _MOST_CELLS))
    valid, channels = grid.view(grid.valid), grid.view(planes)
    counts = _cell_sums(valid, size)
    is_known, level = counts > 0, float(scale.to_working(np.array(scale.median)))
    if not is_known.any() or scale.lowest == scale.highest:
        return planes
    means = [_cell_sums(channel, size) / np.maximum(counts, 1) for channel in channels]
    is_dark = _objects_are_dark(np.mean(means, 0), is_known)
    # Dark objects absorb a share of the light that falls on them; bright ones add to the background.
    zero = scale.zero if is_dark and scale.zero < level / 4 else None
    sign = 1 if is_dark else -1
    for channel, cells in zip(channels, means, strict=True):
        cells = _blurred(cells, is_known, F["pre"])
        background = sign * _background(sign * cells, is_known, zero)
        # An envelope rides on top of the noise.
        background += _median((cells - background)[is_known])
        if zero is None:
            channel += _enlarged(level - background, size, grid.shape)
        else:
            background = np.maximum(background - zero, (level - zero) / 10)
            channel -= zero
            channel *= _enlarged((level - zero) / background, size, grid.shape)
            channel += zero
        channel *= valid
    return planes
