"""Divides weighted values into as many of the wanted classes as they support. It knows nothing of space."""

from __future__ import annotations

import functools
import math

import numpy as np

from fuzzyseg.methods.scale import SPREAD
from fuzzyseg.methods.start import optimal_cuts, pool_runs, start_from_pixels

RESOLVED = 5.0
"""Classes this many deviations apart overlap too little for more smoothing to help."""
_MODES = 3.5  # the halves of a uniform distribution are 3.46 deviations apart, those of a Gaussian 2.65
_NOISE_GAP = 2.5  # the halves of a Gaussian are 1.6 of its own deviations apart
_BINS = 96
RIDGE = {0: 0.03}
_COLOUR_POINTS = 2048
_LLOYD_STEPS = 6
_MOST_SEARCHED = 12
_CLASS_PRICE = 0.04


def nearest(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """For (channel, sample) values, the index of the nearest (class, channel) centre."""
    if len(values) == 1:
        order = centers[:, 0].argsort()
        return order[np.searchsorted((centers[order[1:], 0] + centers[order[:-1], 0]) / 2, values[0])]
    return (values.T @ centers.T - (centers**2).sum(1) / 2).argmax(1)


def class_means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, count: int = 0) -> np.ndarray:
    totals = np.transpose([np.bincount(labels, weights * channel, count) for channel in values])
    return totals / np.maximum(np.bincount(labels, weights, count), 1e-300)[:, None]


class Partition:
    def __init__(self, cloud: Cloud, labels: np.ndarray) -> None:
        shares = np.bincount(labels, cloud.weights)
        self.labels, self.shares = (np.cumsum(shares > 0) - 1)[labels], shares[shares > 0]
        self.centers = class_means(cloud.values, cloud.weights, self.labels)
        self.residuals, self.weights = cloud.values - self.centers.T[:, self.labels], cloud.weights
        self.covariance = (self.residuals * cloud.weights) @ self.residuals.T + cloud.floor
        self.covariance += RIDGE[0] * (self.covariance.trace() * np.eye(len(cloud.floor)) - np.diag(self.covariance.diagonal()))
        self.cost = np.linalg.slogdet(self.covariance)[1] / 2 - self.shares @ np.log(self.shares)
        """The nats a pixel needed for its class and then its value, if all classes share one spread."""

    def __len__(self) -> int:
        return len(self.shares)

    def gap(self, covariance: np.ndarray) -> float:
        """The distance between the closest two centres, in deviations of `covariance`."""
        steps = self.centers[:, None] - self.centers
        squares = ((steps @ np.linalg.inv(covariance)) * steps).sum(-1)
        return math.sqrt(squares[~np.eye(len(self), dtype=bool)].min(initial=np.inf))

    @functools.cached_property
    def separation(self) -> float:
        return self.gap(self.covariance)

    @property
    def has_modes(self) -> bool:
        """Whether every two classes lie further apart, for their own spreads, than the halves of one would."""
        for a in range(len(self)):
            steps = self.centers[:a] - self.centers[a]
            along = steps @ self.residuals
            variances = class_means(along**2, self.weights, self.labels)
            if ((steps**2).sum(1) ** 2 < _MODES**2 * (variances[a] + variances.diagonal()) / 2).any():
                return False
        return True

    def improves_on(self, other: Partition) -> bool:
        """Cutting the tail off a bell gains nothing, so the gain is weighed against the smallest class."""
        return other.cost - self.cost > 0.1 * self.shares.min()


class Cloud:
    """(channel, sample) values in which `noise` is the deviation of each channel's noise."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, noise: float, least_share: float) -> None:
        values = values.clip(-SPREAD, 2 * SPREAD).astype(float)
        if len(values) == 1:
            low, span = values.min(), np.ptp(values) or 1.0
            bins = ((values[0] - low) * (4 * _BINS / span)).astype(int)
            masses = np.bincount(bins, weights)
            values, weights = class_means(values, weights, bins).T[:, masses > 0], masses[masses > 0]
        else:
            # Light samples are the rare extremes, which all stay.
            stride, is_light = -(-len(weights) // _COLOUR_POINTS), weights < weights.max() / 2
            kept = is_light | (np.arange(len(weights)) % stride == 0)
            values, weights = values[:, kept], np.where(is_light, weights, weights * stride)[kept]
        self.values, self.weights, self.least_share = values, weights / weights.sum(), least_share
        self.floor = np.eye(len(values)) * (0.05 * noise**2 + 0.25)
        self.noise = np.eye(len(values)) * (noise**2 + 1e-6)
        self.whole = Partition(self, np.zeros(len(weights), int))

    def settled(self, centers: np.ndarray) -> Partition:
        """Lloyd's iteration."""
        for _ in range(_LLOYD_STEPS):
            labels = nearest(self.values, centers)
            centers = class_means(self.values, self.weights, labels)[np.bincount(labels) > 0]
        return Partition(self, labels)

    def least_squares(self, classes: int) -> Partition:
        if len(self.values) > 1:
            even = self.values[:, self.weights >= self.weights.max() / 2]
            return self.settled(start_from_pixels(even, classes))
        runs = np.flatnonzero(np.diff((self.values[0].clip(0, SPREAD) * (_BINS / SPREAD)) // 1, prepend=-1))
        runs = runs if len(runs) > 2 * classes else np.arange(len(self.weights))
        cuts = optimal_cuts(*pool_runs(self.values[0].clip(0, SPREAD), self.weights, runs), min(classes, len(runs)))
        return Partition(self, np.searchsorted(runs[cuts], np.arange(len(self.weights)), "right") - 1)

    def with_one_more(self, parent: Partition) -> Partition:
        """The cheapest way to cut one class in two. Unlike least squares, it finds a small class."""
        best, labels = np.inf, parent.labels
        inverse = np.linalg.inv(parent.covariance)
        for k, share in enumerate(parent.shares):
            members = np.flatnonzero(parent.labels == k)
            residuals, weights = parent.residuals[:, members], self.weights[members]
            for along in _projections(residuals, weights, inverse):
                order = along.argsort(kind="stable")
                below = weights[order].cumsum()[:-1]
                above = np.maximum(share - below, 1e-12)
                explained = (weights * along)[order].cumsum()[:-1] ** 2 * share / (below * above)
                costs = np.log(np.maximum(1 - explained, 1e-9)) / 2
                costs -= below * np.log(below / share) + above * np.log(above / share)
                costs[np.minimum(below, above) < self.least_share] = np.inf
                if costs.min(initial=np.inf) < best:
                    best, labels = costs.min(), parent.labels.copy()
                    labels[members[order[costs.argmin() + 1 :]]] = len(parent)
        return Partition(self, labels)

    def divide(self, classes: int) -> Partition:
        """At most `classes` classes: none that is only a slice of the noise."""
        if classes == 1:
            return self.whole
        even = self.least_squares(classes)
        is_supported = even.gap(self.noise) > _NOISE_GAP
        if is_supported and (classes > _MOST_SEARCHED or (even.separation > RESOLVED and even.has_modes)):
            return even
        fewer = self.divide(min(classes - 1, _MOST_SEARCHED))
        uneven = self.with_one_more(fewer)
        if uneven.improves_on(fewer) and uneven.gap(self.noise) > _NOISE_GAP:
            return even if is_supported and even.cost < uneven.cost + _CLASS_PRICE else uneven
        return even if is_supported else fewer

    def candidates(self) -> list[tuple[float, Partition]]:
        """The cheapest partition for each class count, with its score. Lowest is best; infinite is no match."""
        found, last = [(0.0, self.whole)], self.whole
        for classes in range(2, _MOST_SEARCHED + 1):
            last = min(self.least_squares(classes), self.with_one_more(last), key=lambda option: option.cost)
            if len(last) < classes:
                break
            found.append((last.cost - self.whole.cost + _CLASS_PRICE * (classes - 1), last))
        return found


def _projections(residuals: np.ndarray, weights: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Residuals in deviations along the directions worth cutting: of most spread, and of the longest tail."""
    if len(residuals) == 1:
        return residuals * np.sqrt(inverse)
    whitened = np.linalg.cholesky(inverse).T @ residuals
    emphases = weights, weights * (whitened**2).sum(0) ** 2
    return np.array([np.linalg.eigh((whitened * w) @ whitened.T)[1][:, -1] for w in emphases]) @ whitened
