"""Ways to divide weighted values into classes. It knows nothing of space."""

from __future__ import annotations

import copy
import functools

import numpy as np

from fuzzyseg.engine.solvers.start import optimal_cuts, start_from_pixels
from fuzzyseg.methods.adaptive import constants

MOST_SEARCHED = 12
"""Beyond this many classes, only least squares is tried."""
_BINS = 64
_LLOYD_STEPS = 4
_TAILS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2)  # the shares that a small class is started with


def _highest(slopes: np.ndarray, heights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`(slopes @ values + heights).argmax(0)` as uint8. NumPy's own is many times as slow for so few rows."""
    slopes, rises = (slopes - slopes[0]).astype(values.dtype), (heights - heights[0]).tolist()
    labels, best = np.zeros(values.shape[1], np.uint8), np.zeros_like(values[0])
    for k in range(1, len(slopes)):
        score = slopes[k] @ values if len(values) > 1 else slopes[k, 0] * values[0]
        score += rises[k]
        np.maximum(labels, (score > best).view(np.uint8) * k, out=labels)
        np.maximum(best, score, out=best)
    return labels


def nearest(values: np.ndarray, centers: np.ndarray, favours: np.ndarray | float = 0.0) -> np.ndarray:
    """For (channel, sample) values, the index of the nearest (class, channel) centre."""
    return _highest(centers, favours - (centers**2).sum(1) / 2, np.asarray(values, float)).astype(int)


def _class_totals(values: np.ndarray, labels: np.ndarray, count: int = 0) -> np.ndarray:
    return np.array([np.bincount(labels, channel, count) for channel in values]).T


def class_means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, count: int = 0) -> np.ndarray:
    """(class, channel), and 0 for an empty class."""
    sizes = np.maximum(np.bincount(labels, weights, count), 1e-300)
    return _class_totals(weights * values, labels, count) / sizes[:, None]


class Division:
    """Classes with one spread between them. `rarity` is how much a class's size counts against it."""

    def __init__(self, cloud: Cloud, labels: np.ndarray, rarity: float = 0.0) -> None:
        labels = labels.astype(int, copy=False)  # or each bincount would convert them
        shares = np.bincount(labels, cloud.weights)
        if not shares.all():
            labels, shares = (np.cumsum(shares > 0) - 1)[labels], shares[shares > 0]
        self.labels, self.shares, self.rarity = labels, shares, rarity
        self.centers = _class_totals(cloud.weighted, labels) / shares[:, None]
        self.covariance = cloud.moments - (self.centers.T * self.shares) @ self.centers

    def __len__(self) -> int:
        return len(self.shares)

    def cost(self, rarity: float = 1.0) -> float:
        """The nats that a sample's class and then its value take."""
        return np.linalg.slogdet(self.covariance)[1] / 2 - rarity * self.shares @ np.log(self.shares)

    @functools.cached_property
    def saving(self) -> float:
        """The nats a sample that it saves over one class. Cutting up a single peak saves none."""
        spread = self.centers - self.shares @ self.centers
        return np.linalg.slogdet(self.covariance + (spread.T * self.shares) @ spread)[1] / 2 - self.cost()

    def gaps(self) -> np.ndarray:
        """Between every two centres, in deviations; infinite from one to itself."""
        steps = self.centers[:, None] - self.centers
        squares = ((steps @ np.linalg.inv(self.covariance)) * steps).sum(-1)
        return np.sqrt(squares + np.diag(np.full(len(self), np.inf)))

    @property
    def is_resolved(self) -> bool:
        return bool(self.gaps().min() > constants.RESOLVED)

    def moved_to(self, centers: np.ndarray) -> Division:
        moved = copy.copy(self)
        moved.centers = centers
        return moved

    def assign(self, values: np.ndarray) -> np.ndarray:
        """The likeliest class of (channel, ...) values."""
        slopes = np.linalg.solve(self.covariance, self.centers.T).T
        heights = self.rarity * np.log(self.shares) - (slopes * self.centers).sum(1) / 2
        return _highest(slopes, heights, values.reshape(len(values), -1)).reshape(values.shape[1:])


class Cloud:
    """Weighted (channel, sample) values."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        values = values.astype(float)
        if len(values) == 1:
            bins = ((values[0] - values.min()) * (8 * _BINS / (np.ptp(values) or 1))).astype(int)
            masses = np.bincount(bins, weights)
            values, weights = class_means(values, weights, bins).T[:, masses > 0], masses[masses > 0]
        self.values, self.weights = values, weights / weights.sum()
        self.weighted = values * self.weights
        mean, self.moments = values @ self.weights, self.weighted @ values.T
        spreads, axes = np.linalg.eigh(self.moments - np.outer(mean, mean))
        self.moments += np.eye(len(values)) * (constants.RIDGE * spreads.sum() + 1e-9)
        self.views = (axes * np.where(axes.sum(0) < 0, -1, 1)).T[::-1][:3] @ values
        """The values along their first principal axes, each turned so that brighter is higher."""
        self._evens = {1: Division(self, np.zeros(len(weights), int))}

    def settled(self, labels: np.ndarray, rarity: float) -> Division:
        """Lloyd's iteration, measuring distances by the spread within the classes."""
        division = Division(self, labels, rarity)
        for _ in range(_LLOYD_STEPS):
            if (division.labels == (labels := division.assign(self.values))).all():
                break
            division = Division(self, labels, rarity)
        return division

    def _cut(self, view: np.ndarray, classes: int) -> np.ndarray:
        bins = ((view - view.min()) * (max(_BINS, 2 * classes) / (np.ptp(view) or 1))).astype(int)
        masses = np.bincount(bins, self.weights)
        used = np.flatnonzero(masses)
        levels = np.bincount(bins, self.weights * view)[used] / masses[used]
        return (
            np.searchsorted(used[optimal_cuts(levels, masses[used], min(classes, len(used)))], bins, "right")
            - 1
        )

    def _grouped(self, values: np.ndarray, classes: int) -> np.ndarray:
        typical = np.flatnonzero(self.weights == self.weights.max())
        typical = typical[
            self.views[0, typical].argsort()
        ]  # so that the order of the samples does not matter
        points = values[:, typical[:: len(typical) // 1024 + 1]].astype(np.float32)
        return nearest(values, start_from_pixels(points, classes))

    def even(self, classes: int) -> Division:
        """By least squares, which makes classes of about one size."""
        if classes not in self._evens:
            self._evens[classes] = self._least_squares(classes)
        return self._evens[classes]

    def _least_squares(self, classes: int) -> Division:
        starts = [self._cut(view, classes) for view in self.views[:2]]
        if len(self.values) > 1 and classes > 2:
            # Without the first axis, which is often the lighting, colours count alone.
            starts[1:] = [self._grouped(values, classes) for values in (self.values, self.views[1:])]
        found = [self.settled(start, 0.0) for start in starts]
        return min(found, key=lambda division: (-len(division), division.cost(constants.RARITY)))

    def _with_tail(self, parent: Division, view: np.ndarray) -> Division:
        order = view.argsort()
        ends = np.searchsorted(self.weights[order].cumsum(), _TAILS)
        options = [np.where(view <= view[order[end]], len(parent), parent.labels) for end in ends]
        return self.settled(min(options, key=lambda labels: Division(self, labels).cost()), constants.RARITY)

    def divisions(self, classes: int) -> list[Division]:
        """The even one, and those that give a class to the dark tail, the bright tail, the widest gap or each tail."""
        found = [self.even(classes)]
        if 1 < classes <= MOST_SEARCHED:
            parent = self.even(classes - 1)
            found += [self._with_tail(parent, sign * self.views[0]) for sign in (1, -1)]
            if len(parent) > 1:
                dark = self._with_tail(self.even(classes - 2), self.views[0])
                both = self._with_tail(dark, -self.views[0])
                found.append(self._with_middle(parent))
                if both.gaps().min() > constants.PEAKED:
                    found.append(both)
        return found

    def _with_middle(self, parent: Division) -> Division:
        levels = np.sort(class_means(self.views[:1], self.weights, parent.labels)[:, 0])
        low, high = levels[(widest := np.diff(levels).argmax()) : widest + 2]
        is_between = abs(self.views[0] - (low + high) / 2) < (high - low) / 4
        return self.settled(np.where(is_between, len(parent), parent.labels), constants.RARITY)
