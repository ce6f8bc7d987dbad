"""The membership update: each class's likelihood for a pixel, times a prior from its neighbours."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.compiler import kernel
from fuzzyseg.core.fuzzy import squared_distance
from fuzzyseg.core.grid import Grid
from fuzzyseg.core.lanes import At, Planes, Slots, exp, maximum, minimum, where
from fuzzyseg.methods.adaptive.noise import NEVER, is_at

# The sums of one class. A sum of differences from its mean follows for each channel.
AT_LOW, AT_HIGH, INSIDE, INLIERS, SQUARES, DIFFERENCES = range(6)


class Mixture(NamedTuple):
    """The classes' likelihoods, in logarithms. All but the last three have a row for each class."""

    means: np.ndarray
    sharpness: np.ndarray
    """1 / (2 variance)"""
    peaks: np.ndarray
    at_low: np.ndarray
    at_high: np.ndarray
    low: float = -NEVER
    high: float = NEVER
    floor: float = -NEVER
    """The density of outliers, below which no likelihood falls."""

    @classmethod
    def around(cls, means: np.ndarray, variance: float) -> Mixture:
        zeros = np.zeros(len(means))
        return cls(means, zeros + 0.5 / variance, zeros, zeros, zeros)

    def in_float32(self) -> Mixture:
        arrays = [np.ascontiguousarray(array, np.float32) for array in self[:5]]
        return Mixture._make([*arrays, *map(float, self[5:])])


@kernel
def _update(
    at: At, work: Slots, sums: Slots, image: Planes, mixture: Mixture, prior: tuple, valid: Planes, out: Planes
) -> None:
    previous, offsets, weights = prior
    classes = len(mixture.peaks)
    is_low, is_high = is_at(image[0, at], mixture.low), is_at(image[0, at], mixture.high)
    best = -NEVER
    for k in range(classes):
        bell = mixture.peaks[k] - mixture.sharpness[k] * squared_distance(image, at, mixture.means, k)
        # The trace of the bell lets the nearest class win where all have reached the floor.
        score = maximum(bell, mixture.floor + 0.01 * maximum(bell, -300.0))
        score = where(is_low, mixture.at_low[k], where(is_high, mixture.at_high[k], score))
        for pair in range(len(offsets)):
            score += weights[pair] * (previous[k, at + offsets[pair]] + previous[k, at - offsets[pair]])
        work[k], best = score, maximum(best, score)
    total = 0.0
    for k in range(classes):
        work[k] = exp(work[k] - best)
        total += work[k]
    share = valid[at] / total
    for k in range(classes):
        out[k, at] = work[k] * share


@kernel
def _gather(
    at: At, work: Slots, sums: Slots, image: Planes, mixture: Mixture, memberships: Planes, counted: Planes
) -> None:
    channels = image.shape[0]
    low = where(is_at(image[0, at], mixture.low), counted[at], 0.0)
    high = where(is_at(image[0, at], mixture.high), counted[at], 0.0)
    for k in range(len(mixture.peaks)):
        first, membership = k * (DIFFERENCES + channels), memberships[k, at]
        squared = squared_distance(image, at, mixture.means, k)
        inside = membership * (counted[at] - low - high)
        inlier = where(mixture.peaks[k] - mixture.sharpness[k] * squared > mixture.floor, inside, 0.0)
        sums[first + AT_LOW] += membership * low
        sums[first + AT_HIGH] += membership * high
        sums[first + INSIDE] += inside
        sums[first + INLIERS] += inlier
        sums[first + SQUARES] += inlier * squared
        for channel in range(channels):
            sums[first + DIFFERENCES + channel] += inlier * (image[channel, at] - mixture.means[k, channel])


class Sweeper:
    """Holds the memberships. A sweep updates every pixel at once, from its neighbours' previous ones."""

    def __init__(self, grid: Grid, image: Planes, offsets: np.ndarray, classes: int) -> None:
        self.grid, self.image, self.offsets = grid, image, offsets
        self.memberships, self.spare = grid.planes(classes), grid.planes(classes)

    def sweep(self, mixture: Mixture, weights: np.ndarray) -> None:
        self._run(self.image, mixture, self.offsets[weights > 0], weights[weights > 0])

    def begin(self, smoothed: Planes, mixture: Mixture) -> None:
        self._run(smoothed, mixture, self.offsets[:0], np.zeros(0))

    def _run(self, image: Planes, mixture: Mixture, offsets: np.ndarray, weights: np.ndarray) -> None:
        grid, prior = self.grid, (self.memberships, offsets, weights.astype(np.float32))
        grid.run(_update, image, mixture.in_float32(), prior, grid.valid, self.spare, work=len(mixture.peaks))
        self.memberships, self.spare = grid.mirror(self.spare), self.memberships

    def refit(self, mixture: Mixture, outliers: float) -> tuple[Mixture, np.ndarray]:
        """The mixture that suits the memberships, and the pixels in each class."""
        from fuzzyseg.methods.adaptive.start import T
        classes, channels = mixture.means.shape
        arguments = self.image, mixture.in_float32(), self.memberships, self.grid.counted
        sums = self.grid.run(_gather, *arguments, sums=classes * (DIFFERENCES + channels)).reshape(classes, -1)
        inliers = sums[:, INLIERS] + 1e-3
        shifts = sums[:, DIFFERENCES:] / inliers[:, None]
        scatter = np.maximum(sums[:, SQUARES] - inliers * (shifts**2).sum(1), 0) / channels
        pooled = scatter.sum() / inliers.sum() + 0.01
        variances = pooled * ((scatter + 10 * pooled) / (inliers + 10) / pooled) ** T["gamma"]
        # A limit that few pixels reach goes to the class nearest to it.
        counts = sums[:, :INLIERS] + 1e-3
        counts[mixture.means[:, 0].argmin(), AT_LOW] += 1
        counts[mixture.means[:, 0].argmax(), AT_HIGH] += 1
        at_low, at_high, inside = np.log(counts / counts.sum(1, keepdims=True)).T
        peaks = inside - channels / 2 * np.log(2 * math.pi * variances)
        floor = math.log(outliers) - channels * math.log(max(255, 6 * math.sqrt(pooled)))
        fitted = Mixture(mixture.means + shifts, 0.5 / variances, peaks, at_low, at_high, mixture.low, mixture.high, floor)
        return fitted, sums[:, :INLIERS].sum(1)
