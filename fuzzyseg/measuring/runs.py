"""Objects as stretches of pixels along x, from which all of them are measured at once."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

_MOST_COMPARED = 256  # an object with more runs is first reduced to its convex hull
_RUNS_AT_ONCE = 1 << 13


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
        order = owners.astype(np.min_scalar_type(len(first))).argsort(kind="stable")  # 16 bits sort by radix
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
        order = self.starts.argsort()
        borders = np.column_stack([self.starts, self.starts + self.widths])[order].ravel()
        numbers = np.zeros(len(borders) + 1, np.min_scalar_type(len(self._firsts)))
        numbers[1::2] = self.owners[order] + 1
        return numbers.repeat(np.diff(borders, prepend=0, append=math.prod(self.shape))).reshape(self.shape)

    def lengths(self, spacing: np.ndarray) -> np.ndarray:
        """Each object's largest Feret diameter. `spacing` is one for all, or (objects, axes)."""
        counts = np.diff(self._firsts, append=len(self.owners))
        steps = np.broadcast_to(spacing, (len(counts), len(self.shape))).T
        lengths, ends = np.empty(len(counts)), self._ends
        by_count = counts.argsort()
        for group in np.split(by_count, np.flatnonzero(np.diff(counts[by_count])) + 1) if len(counts) else ():
            count = counts[group[0]]
            size = 1 if count > _MOST_COMPARED else _RUNS_AT_ONCE // count
            for batch in np.split(group, range(size, len(group), size)):
                left, right = ends.take(self._firsts[batch] + np.arange(count)[:, None], axis=2)
                if count > _MOST_COMPARED:
                    left = right = _hull(np.concatenate([left, right], axis=1)[..., 0])[..., None]
                lengths[batch] = _farthest(left, right, steps[:, batch])
        return lengths


def _hull(points: np.ndarray) -> np.ndarray:
    """The corners of the convex hull of (axes, n) points."""
    from scipy.spatial import ConvexHull

    return points[:, ConvexHull(points.T, qhull_options="QJ").vertices]  # joggled, since they may lie flat


def _farthest(left: np.ndarray, right: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For (axes, n, objects) pixels, the longest line from a side of one in `left` to a side of one in `right`.

    It runs between the middles of two opposite sides, as scikit-image's does between points of a contour.
    """
    steps = steps[:, None]
    left, right = (np.ascontiguousarray(pixels * steps) for pixels in (left, right))
    longest = np.zeros(right.shape[1:])
    for pixel in left.swapaxes(0, 1):
        apart = abs(right - pixel[:, None])
        squares = (apart * apart).sum(axis=0) + (steps * (2 * apart + steps)).max(axis=0)
        np.maximum(longest, squares, out=longest)
    return np.sqrt(longest.max(axis=0))
