"""Which pixels count as neighbours, and a weighted sample of pixels from which to read them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from fuzzyseg.core.grid import spread_out
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene

SAMPLE = 1 << 13
_MOST_EXTREMES = 1 << 10


def closeness(shape: Sequence[int], spacing: Sequence[float] | None) -> np.ndarray:
    """For z, y and x, the finest spacing over that axis's own; 0 along an axis of one pixel."""
    inverse = (np.array(shape) > 1) / np.array(spacing or (1.0, 1.0, 1.0))
    return inverse / (inverse.max() or 1)


def directions(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """An offset for each opposite pair of the 8 neighbours (18 in a volume), and one over its length."""
    steps, nearness = _steps(*closeness(scene.grid.shape, scene.spacing))
    return steps @ scene.grid.strides, nearness


@functools.lru_cache(64)
def _steps(*scales: float) -> tuple[np.ndarray, np.ndarray]:
    steps = np.indices((3, 3, 3)).reshape(3, -1).T[14:] - 1
    steps = steps[(abs(steps).sum(1) < 3) & ~steps[:, np.equal(scales, 0)].any(1)]
    return steps, 1 / np.linalg.norm(steps / np.maximum(scales, 1e-9), axis=1)


def median_of(values: np.ndarray) -> float:
    """0 for no values. NumPy's own median imports its masked arrays, which slows start-up."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0


@functools.lru_cache(16)
def symmetric_sample(shape: tuple[int, ...], count: float) -> tuple[np.ndarray, ...]:
    """The (z, y, x) indices of about `count` pixels. A flip of the image only changes their order."""
    halves = [(size + 1) // 2 for size in shape]
    copies = math.prod(min(size, 2) for size in shape)
    indices = np.array(np.unravel_index(spread_out(math.prod(halves), int(count / copies) + 1), halves))
    for axis, size in enumerate(shape):
        mirrored = indices[:, 2 * indices[axis] < size - 1]
        mirrored[axis] = size - 1 - mirrored[axis]
        indices = np.concatenate([indices, mirrored], 1)
    return tuple(indices)


class Probe:
    """An even sample, plus the pixels beyond the robust spread, so that a tiny object is not missed."""

    def __init__(self, scene: Scene) -> None:
        self.grid = grid = scene.grid
        inside = slice(grid.span.start, grid.span.stop)
        image, counted = scene.image[:, inside], grid.counted[inside] > 0
        is_extreme = ((image < -1) | (image > SPREAD + 1)).any(0) & counted
        first = grid.layout.first - grid.span.start
        even = first + grid.strides @ symmetric_sample(
            grid.shape, SAMPLE * math.prod(grid.shape) / grid.count
        )
        even, extremes = even[counted[even] & ~is_extreme[even]], np.flatnonzero(is_extreme)
        extremes = extremes[image[:, extremes].sum(0).argsort()]
        groups = [even, extremes[spread_out(len(extremes), _MOST_EXTREMES)]]
        sizes = np.array([len(group) for group in groups])
        shares = np.array([grid.count - len(extremes), len(extremes)]) / np.maximum(sizes, 1)
        self.places = np.concatenate(groups) + grid.span.start
        self.weights = np.repeat(shares / (shares @ sizes), sizes)
        self.is_even = np.arange(len(self.places)) < len(even)
        self._moved = {0: self.places}

        scales = closeness(grid.shape, scene.spacing)
        self.axes = grid.strides[::-1][(-scales[::-1]).argsort(kind="stable")].tolist()
        """The offset of a step along each axis longer than a pixel, the most finely spaced first."""
        del self.axes[max(1, np.count_nonzero(scales)) :]

    @property
    def indices(self) -> np.ndarray:
        """The samples' (z, y, x)."""
        grid = self.grid
        return np.unravel_index(self.places - grid.origin, grid.padded) - np.array(grid.border)[:, None]

    def moved(self, offset: int) -> np.ndarray:
        """The place at `offset` from each sample, or the sample's own if that one is masked."""
        if offset not in self._moved:
            places = self.places + offset
            self._moved[offset] = np.where(self.grid.valid.take(places, mode="clip"), places, self.places)
        return self._moved[offset]

    def spans(self, step: int, lag: int, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Whether each chosen sample can go `lag` steps without crossing an edge or a gap between tiles."""
        places = self.places[chosen] + step * np.arange(lag, 0, -2)[:, None]
        return self.grid.counted.take(places, mode="clip").all(0)

    def read(self, planes: np.ndarray, offset: int = 0) -> np.ndarray:
        return planes.take(self.moved(offset), -1)
