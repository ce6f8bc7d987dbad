"""Window filters. Masked pixels drop out of every window, and are zero in every result."""

from __future__ import annotations

import functools

import numpy as np

from fuzzyseg.core.grid import Grid, Window
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, maximum, minimum, where

_BEYOND = 1e30  # larger than any pixel


def correlated(at: At, planes: Planes, plane: int, taps: tuple, factor: Planes | None) -> Value:
    """One pass of a separable filter. A kernel that makes the last one itself saves a trip through memory."""
    (offsets, weights), total = taps, 0.0
    for tap in range(len(offsets)):
        total += weights[tap] * planes[plane, at + offsets[tap]]
    return total if factor is None else total * factor[0, at]


@kernel
def _correlate(
    at: At, work: Slots, sums: Slots, planes: Planes, taps: tuple, factor: Planes | None, out: Planes
) -> None:
    for plane in range(planes.shape[0]):
        out[plane, at] = correlated(at, planes, plane, taps, factor)


@kernel
def _invert(at: At, work: Slots, sums: Slots, coverage: Planes, valid: Planes | None) -> None:
    inverse = where(coverage[0, at] > 0.0, 1.0 / maximum(coverage[0, at], 1e-30), 0.0)
    coverage[0, at] = inverse if valid is None else inverse * valid[at]


@kernel
def _copy(at: At, work: Slots, sums: Slots, plane: Planes, out: Planes) -> None:
    out[0, at] = plane[at]


class Separable:
    """Correlates with one row of weights along each axis in turn. It keeps its buffers, so loops reuse it."""

    def __init__(self, grid: Grid, weights: list[np.ndarray]) -> None:
        assert len(weights[0]) // 2 <= grid.reach, "the filter reaches past the border"
        self.grid = grid
        self.passes = [
            ((np.arange(len(row)) - len(row) // 2) * grid.strides[axis], row.astype(np.float32))
            for axis, row in zip(grid.axes, weights, strict=True)
        ]
        self.factor: Planes | None = None
        self.spare: Planes = None

    def __call__(self, planes: Planes, out: Planes | None = None, only: slice | None = None) -> Planes:
        """Filter `planes` into `out`, which must be other planes. `only` picks some passes, without the factor."""
        grid, count = self.grid, planes.shape[0]
        passes, factor = (self.passes, self.factor) if only is None else (self.passes[only], None)
        out = grid.planes(count) if out is None else out
        if len(passes) > 1 and (self.spare is None or self.spare.shape[0] < count):
            self.spare = grid.planes(count)
        source = grid.mirror(planes)
        for taps, remaining in zip(passes, reversed(range(len(passes))), strict=True):
            target = self.spare[:count] if remaining % 2 else out
            grid.run(_correlate, source, taps, None if remaining else factor, target)
            source = target
        return out


class Blur(Separable):
    """A weighted mean of the valid pixels around each pixel. With `fill`, masked pixels get one too."""

    def __init__(self, grid: Grid, weights: np.ndarray, fill: bool = False) -> None:
        """`weights` is one row for all axes, or a row for each."""
        rows = np.broadcast_to(weights, (len(grid.axes), weights.shape[-1]))
        super().__init__(grid, [row / row.sum() for row in rows])
        if grid.is_masked:
            self.factor = self(valid_as_planes(grid))
            grid.run(_invert, self.factor, None if fill else grid.valid)


def valid_as_planes(grid: Grid) -> Planes:
    planes = grid.planes(1)
    grid.run(_copy, grid.valid, planes)
    return planes


def box(grid: Grid, size: int) -> Blur:
    return Blur(grid, np.ones(size))


def gaussian_weights(sigma: float, radius: int) -> np.ndarray:
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)


@kernel
def _drop_center(
    at: At, work: Slots, sums: Slots, planes: Planes, coverage: Planes | None, size: float, means: Planes
) -> None:
    count = (
        size if coverage is None else where(coverage[0, at] > 0.0, size / maximum(coverage[0, at], 1.0), 0.0)
    )
    for plane in range(planes.shape[0]):
        others = (means[plane, at] * count - planes[plane, at]) / maximum(count - 1.0, 1.0)
        means[plane, at] = where(count > 1.5, others, planes[plane, at])


def neighbour_mean(grid: Grid, planes: Planes, size: int) -> Planes:
    """The mean of a window without its centre; the pixel itself where it has no valid neighbour."""
    mean = box(grid, size)
    means = mean(planes)
    grid.run(_drop_center, planes, mean.factor, float(size ** len(grid.axes)), means)
    return means


@functools.cache
def _median_network(count: int) -> np.ndarray:
    """The exchanges of Batcher's odd-even merge sort that decide the middle value and the one above it."""
    pairs = []
    for level in range((count - 1).bit_length()):
        merged = 2 << level
        for gap in (1 << shift for shift in range(level, -1, -1)):
            for start in range(gap % (1 << level), count - gap, 2 * gap):
                lows = range(start, min(start + gap, count - gap))
                pairs += [(low, low + gap) for low in lows if low // merged == (low + gap) // merged]
    deciding, kept = {count // 2, count // 2 + 1}, []
    for pair in reversed(pairs):
        if deciding.intersection(pair):
            deciding.update(pair)
            kept.append(pair)
    return np.array(kept[::-1])


def window_median(
    at: At, work: Slots, planes: Planes, plane: int, window: Window, network: np.ndarray
) -> Value:
    # Masked members go to the two ends in turn, which leaves the valid ones' median in the middle.
    filler = -_BEYOND
    for member in range(len(window.offsets)):
        near = at + window.offsets[member]
        is_valid = window.valid[near] > 0.0
        work[member] = where(is_valid, planes[plane, near], filler)
        filler = where(is_valid, filler, -filler)
    for exchange in range(len(network)):
        low, high = work[network[exchange, 0]], work[network[exchange, 1]]
        work[network[exchange, 0]], work[network[exchange, 1]] = minimum(low, high), maximum(low, high)
    middle = len(window.offsets) // 2
    return where(filler < 0.0, work[middle], 0.5 * (work[middle] + work[middle + 1]))


@kernel
def _median(
    at: At, work: Slots, sums: Slots, planes: Planes, window: Window, network: np.ndarray, out: Planes
) -> None:
    for plane in range(planes.shape[0]):
        out[plane, at] = where(
            window.valid[at] > 0.0, window_median(at, work, planes, plane, window, network), 0.0
        )


def median(grid: Grid, planes: Planes, size: int, out: Planes | None = None) -> Planes:
    out = grid.planes(planes.shape[0]) if out is None else out
    window = grid.window(size)
    members = len(window.offsets)
    grid.run(_median, grid.mirror(planes), window, _median_network(members), out, work=members)
    return out


@kernel
def _mix(at: At, work: Slots, sums: Slots, planes: Planes, matrix: np.ndarray, out: Planes) -> None:
    for row in range(matrix.shape[0]):
        total = 0.0
        for plane in range(matrix.shape[1]):
            total += matrix[row, plane] * planes[plane, at]
        out[row, at] = total


def mix(grid: Grid, planes: Planes, matrix: np.ndarray) -> Planes:
    """Linear combinations of the planes, one for each row of `matrix`."""
    out = grid.planes(len(matrix))
    grid.run(_mix, planes, np.ascontiguousarray(matrix, np.float32), out)
    return out


def channel_mean(grid: Grid, planes: Planes) -> Planes:
    channels = planes.shape[0]
    return planes if channels == 1 else mix(grid, planes, np.full((1, channels), 1 / channels))
