"""Which pixels count as neighbours, and a weighted sample of pixels with theirs."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core.grid import spread_out
from fuzzyseg.methods.scale import SPREAD
from fuzzyseg.methods.scene import Scene

_SAMPLE = 1 << 13
_MOST_EXTREMES = 1 << 10


def closeness(scene: Scene) -> np.ndarray:
    """For z, y and x, the finest spacing over that axis's own; 0 along an axis of one pixel."""
    inverse = (np.array(scene.grid.shape) > 1) / np.array(scene.spacing or (1.0, 1.0, 1.0))
    return inverse / (inverse.max() or 1)


def directions(scene: Scene) -> np.ndarray:
    """One (z, y, x) step of each opposite pair, to the 8 neighbours in a plane or the 18 in a volume."""
    steps = scene.grid.steps(3, center=False)
    steps = steps[len(steps) // 2 :]
    return steps[(abs(steps).sum(1) < 3) & ~steps[:, closeness(scene) == 0].any(1)]


class Probe:
    """An even sample, plus the pixels beyond the robust spread, so that a tiny object is not missed."""

    def __init__(self, scene: Scene) -> None:
        self.grid = grid = scene.grid
        inside = slice(grid.span.start, grid.span.stop)
        counted = grid.counted[inside] > 0
        is_extreme = ((scene.image[:, inside] < -1) | (scene.image[:, inside] > SPREAD + 1)).any(0) & counted
        even = spread_out(len(counted), int(_SAMPLE * len(counted) / grid.count))
        even = even[counted[even] & ~is_extreme[even]]
        extremes = np.flatnonzero(is_extreme)
        groups = [even, extremes[spread_out(len(extremes), _MOST_EXTREMES)]]
        sizes = np.array([len(group) for group in groups])
        shares = np.array([grid.count - len(extremes), len(extremes)]) / np.maximum(sizes, 1)
        self.places = np.concatenate(groups) + grid.span.start
        self.weights = np.repeat(shares / (shares @ sizes), sizes)
        self.even = slice(len(even))
        """The part of the sample that has equal weights."""
        self.axes = [int(stride) for stride in grid.strides[closeness(scene).argsort(kind="stable")[::-1]]]
        """The offsets of one step along each axis that has any, the most finely spaced first."""
        del self.axes[max(1, np.count_nonzero(closeness(scene))) :]

    def read(self, planes: np.ndarray, offset: int = 0) -> np.ndarray:
        """(plane, sample) values at `offset` from each sample, or at the sample itself if that is masked."""
        places = self.places + offset
        if offset:
            places = np.where(self.grid.valid.take(places, mode="clip"), places, self.places)
        return planes.take(places, -1, mode="clip")

    def variance(self, values: np.ndarray) -> np.ndarray:
        return (values - (values @ self.weights)[:, None]) ** 2 @ self.weights
