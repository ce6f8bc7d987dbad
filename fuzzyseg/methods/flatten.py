"""Removes an uneven background from behind small or thin objects.

The background is a morphological closing of a coarse copy (an opening, if the objects are bright).
A narrow one follows stains closely. It would also swallow a broad object, so where it sinks as deep
as the objects do, a wide one takes over. Streaks that cover the whole surface are background too.
"""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.scale import SPREAD, Scale
from fuzzyseg.methods.adaptive.noise import COMMON, is_at
from fuzzyseg.methods.adaptive.probe import median_of

_NARROW, _WIDE, _WIDEST = 2, 11, 30  # radii, in cells
_CELLS_A_SIDE = 700  # in a large image, so that a finer scan of the same page is treated alike
_TAKEOVER = (0.8, 1.1)  # of the objects' typical depth
_BROAD = 0.55  # the share of the objects that a narrow closing swallows, from which it is of no use
_STREAKY = 1.45  # how much more the surface varies across its streaks than along them
_DEEPEST_STREAK = 16  # times the typical one
_BRIGHT = 0.45  # from -1, when all that stands out is dark, to 1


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
        background += _streaks(cells - background, is_known)
        background = _enlarged(background, size, grid.shape)
        # Impulses stay at their limit, where the methods know them.
        stays = _is_limit(channel, scale) & (abs(channel - background) > SPREAD / 8) & (valid > 0)
        moves = (valid > 0) & ~(stays & (stays.sum() > 4 + COMMON * grid.count))
        if zero is None:
            np.add(channel, level - background, out=channel, where=moves)
        else:
            gains = (level - zero) / np.maximum(background - zero, (level - zero) / 10)
            np.add((channel - zero) * gains, zero, out=channel, where=moves)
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


def _is_limit(values: np.ndarray, scale: Scale) -> np.ndarray:
    return is_at(values, scale.lowest) | is_at(values, scale.highest)


def _cell_means(channel: np.ndarray, valid: np.ndarray, size: int, scale: Scale) -> np.ndarray:
    """Values at a limit may be impulses, so they count only where a cell has no others."""
    weights = valid * np.where(_is_limit(channel, scale), np.float32(1e-3), 1)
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
    blurred = _blurred(cells, is_known, 2)  # or a wide closing would rest on every bright speck
    for radius in (_WIDE, _WIDEST):
        wide = _closed(blurred, is_known, radius)
        depths = (wide - np.stack([cells, narrow])) / (1 if zero is None else np.maximum(wide - zero, 1))
        objects, sunk = ((depth - median_of(depth[is_known])).clip(0) * is_known for depth in depths)
        bulk = _cubes(objects).sum()
        if radius == _WIDEST or _cubes(sunk).sum() <= _BROAD * bulk:
            break
        narrow = wide
    typical = float((_cubes(objects) * objects).sum() / bulk) if bulk > 1e-12 else 1.0
    takeover = ((sunk / typical - _TAKEOVER[0]) / (_TAKEOVER[1] - _TAKEOVER[0])).clip(0, 1)
    return _blurred(narrow + takeover * (wide - narrow), is_known, 2)


def _cubes(values: np.ndarray) -> np.ndarray:
    return np.square(values, dtype=float) * values


def _running_median(cells: np.ndarray, axis: int, spacing: int) -> np.ndarray:
    """Of five cells, `spacing` apart."""
    size = cells.shape[axis]
    taps = (np.arange(size) + spacing * np.arange(-2, 3)[:, None]) % (2 * size)
    a, b, c, d, e = (cells.take(tap, axis) for tap in np.minimum(taps, 2 * size - 1 - taps))
    # The median of five is that of one of them and the middle two of the rest.
    a, b = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    return e.clip(np.minimum(a, b), np.maximum(a, b))


def _streaks(rest: np.ndarray, is_known: np.ndarray) -> np.ndarray | float:
    """Machining or scanning marks along the rows or the columns. A lone straight scratch is not one."""
    runs = [_running_median(_running_median(rest * is_known, axis, 2), axis, 10) for axis in (1, 2)]
    depths = [median_of(abs(run[is_known])) for run in runs]
    if max(depths) <= _STREAKY * min(depths) or min(rest.shape[1:]) < 20:
        return 0.0
    return runs[np.argmax(depths)].clip(-_DEEPEST_STREAK * max(depths), _DEEPEST_STREAK * max(depths))


def _objects_are_dark(cells: np.ndarray, is_known: np.ndarray) -> bool:
    """By the longer tail of the differences from local medians, at two scales. A tie goes to dark."""
    net = total = 0.0
    axes = [axis for axis in range(3) if cells.shape[axis] > 1] or [2]
    for radius, spacing, bands in ((2, 5, 0.5), (4, 12, 0.0)):
        blurred = _blurred(cells, is_known, radius)
        blurred = np.where(is_known, blurred, median_of(blurred[is_known]))
        rises = np.stack([(blurred - _running_median(blurred, axis, spacing))[is_known] for axis in axes])
        least, most = rises.min(0), rises.max(0)
        # What stands out along one axis only may be a line if it is thin, but is shading if it is wide.
        cubes = _cubes(np.clip(0, least, most) + bands * (least + most))
        net, total = net + cubes.sum(), total + abs(cubes).sum()
    return bool(net <= _BRIGHT * total)
