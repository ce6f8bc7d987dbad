"""Objects as stretches of pixels along x, from which all of them are measured at once."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

_MOST_COMPARED = 256  # an object with more runs is first reduced to its convex hull
_PAIRS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Runs:
    """Sorted by object. Objects count from 0, in the order of their first pixels."""

    shape: tuple[int, ...]
    owners: np.ndarray
    starts: np.ndarray  # flat indices
    widths: np.ndarray

    @classmethod
    def of(cls, numbered: np.ndarray) -> Runs:
        rows = numbered.reshape(-1, numbered.shape[-1])
        is_start = np.ones(rows.shape, bool)
        np.not_equal(rows[:, 1:], rows[:, :-1], out=is_start[:, 1:])
        starts = np.flatnonzero(is_start)
        widths, numbers = np.diff(starts, append=rows.size), rows.ravel()[starts]
        starts, widths, numbers = (column[numbers != 0] for column in (starts, widths, numbers))
        _, first, which = np.unique(numbers, return_index=True, return_inverse=True)
        owners = first.argsort().argsort()[which]
        order = owners.argsort(kind="stable")
        return cls(numbered.shape, owners[order], starts[order], widths[order])

    def of_at_least(self, size: int) -> Runs:
        is_large = self.sizes() >= size
        kept = is_large[self.owners]
        owners = (is_large.cumsum() - 1)[self.owners[kept]]
        return replace(self, owners=owners, starts=self.starts[kept], widths=self.widths[kept])

    @cached_property
    def _ends(self) -> np.ndarray:
        """The indices of each run's first and last pixel, as (2, axes, runs)."""
        return np.array([np.unravel_index(self.starts + step, self.shape) for step in (0, self.widths - 1)])

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Each object's first run."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners, self.widths).astype(np.int64)

    def first_pixels(self) -> tuple[np.ndarray, ...]:
        return tuple(self._ends[0][:, self._firsts])

    def centres(self) -> np.ndarray:
        """In pixels, as (objects, axes)."""
        moments = [np.bincount(self.owners, middle * self.widths) for middle in self._ends.mean(axis=0)]
        return (np.array(moments) / self.sizes()).T

    def touch_edge(self) -> np.ndarray:
        is_outer = (self._ends[0] == 0) | (self._ends[1] == np.array(self.shape)[:, None] - 1)
        return np.bincount(self.owners, is_outer.any(axis=0)) > 0

    def painted(self) -> np.ndarray:
        """The map with each object's number from 1."""
        numbers = (self.owners + 1).astype(np.min_scalar_type(len(self._firsts)))
        steps = np.zeros(math.prod(self.shape) + 1, numbers.dtype)
        steps[self.starts] = numbers
        steps[self.starts + self.widths] -= numbers  # it wraps round, and so does the sum
        return steps.cumsum(dtype=steps.dtype, out=steps)[:-1].reshape(self.shape)

    def lengths(self, spacing: np.ndarray) -> np.ndarray:
        """Each object's largest Feret diameter. `spacing` is one for all, or (objects, axes)."""
        counts = np.diff(self._firsts, append=len(self.owners))
        steps = np.broadcast_to(spacing, (len(counts), len(self.shape))).T
        lengths, ends = np.empty(len(counts)), self._ends.astype(float)
        by_count = counts.argsort()
        for group in np.split(by_count, np.flatnonzero(np.diff(counts[by_count])) + 1) if len(counts) else ():
            count = counts[group[0]]
            size = max(1, _PAIRS_AT_ONCE // count**2)
            for batch in np.split(group, range(size, len(group), size)):
                left, right = ends[:, :, self._firsts[batch, None] + np.arange(count)]
                if count > _MOST_COMPARED:
                    left = right = _hull(np.concatenate([left, right], axis=2)[:, 0])[:, None]
                lengths[batch] = _farthest(left, right, steps[:, batch, None, None])
        return lengths


def _hull(points: np.ndarray) -> np.ndarray:
    """The corners of the convex hull of (axes, n) points."""
    from scipy.spatial import ConvexHull

    return points[:, ConvexHull(points.T, qhull_options="QJ").vertices]  # joggled, since they may lie flat


def _farthest(left: np.ndarray, right: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For (axes, objects, n) pixels, the longest line from a side of one in `left` to a side of one in `right`.

    It runs between the middles of two opposite sides, as scikit-image's does between points of a contour.
    """
    longest, size = np.zeros(left.shape[1]), max(1, _PAIRS_AT_ONCE // right[0].size)
    for start in range(0, left.shape[2], size):
        apart = abs(left[:, :, start : start + size, None] - right[:, :, None]) * steps
        squares = (apart * apart).sum(axis=0) + (steps * (2 * apart + steps)).max(axis=0)
        longest = np.maximum(longest, squares.max(axis=(1, 2)))
    return np.sqrt(longest)
