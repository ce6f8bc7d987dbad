"""Divides weighted values into as many classes as they support. It knows nothing of space."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.solvers.start import optimal_cuts, pool_runs, start_from_pixels
from fuzzyseg.methods.adaptive.probe import SAMPLE

MOST_SEARCHED = 12
"""Beyond this many classes, only least squares is tried."""
_NOISE_GAP = 2.5  # the halves of a Gaussian lie 1.6 of its deviations apart
_BELL_COST = 0.14  # halving a Gaussian costs 0.19 nats a pixel, and halving a uniform distribution none
_CHANCE_GAIN = 6.0  # nats, in all
_DIP = 0.8
_BINS, _COARSE_BINS = 384, 64
_LLOYD_STEPS = 6


def tamed(values: np.ndarray) -> np.ndarray:
    """Far outliers brought in, so that a few of them cannot outweigh the rest."""
    return values.clip(-SPREAD, 2 * SPREAD).astype(float)


def nearest(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """For (channel, sample) values, the index of the nearest (class, channel) centre."""
    labels, best = np.zeros(values.shape[1], np.uint8), np.full(values.shape[1], -np.inf)
    for k, center in enumerate(centers):
        score = center.dot(values) - center @ center / 2
        labels = np.maximum(labels, (score > best) * np.uint8(k))
        best = np.maximum(best, score)
    return labels.astype(int)


def class_means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, count: int = 0) -> np.ndarray:
    """(class, channel), and 0 for an empty class."""
    totals = np.transpose([np.bincount(labels, weights * channel, count) for channel in values])
    return totals / np.maximum(np.bincount(labels, weights, count), 1e-300)[:, None]


class Partition:
    def __init__(self, cloud: Cloud, labels: np.ndarray) -> None:
        self.values, self.weights, self.samples = cloud.values, cloud.weights, cloud.samples
        shares = np.bincount(labels, self.weights)
        self.labels, self.shares = (np.cumsum(shares > 0) - 1)[labels], shares[shares > 0]
        self.centers = class_means(self.values, self.weights, self.labels)
        self.residuals = self.values - self.centers.T.take(self.labels, 1)
        self.covariance = (self.residuals * self.weights) @ self.residuals.T + cloud.floor
        self.cost = np.linalg.slogdet(self.covariance)[1] / 2 - self.shares @ np.log(self.shares)
        """The nats that a sample's class and then its value take, if all classes share one spread."""
        self.exceeds_noise = bool(self._gaps(cloud.noise).min() > _NOISE_GAP)

    def __len__(self) -> int:
        return len(self.shares)

    def _gaps(self, covariance: np.ndarray) -> np.ndarray:
        """The distances between centres, in deviations of `covariance`; infinite from one to itself."""
        steps = self.centers[:, None] - self.centers
        squares = ((steps @ np.linalg.inv(covariance)) * steps).sum(-1)
        return np.sqrt(squares + np.diag(np.full(len(self), np.inf)))

    @property
    def metric(self) -> np.ndarray:
        """Makes the channels' spreads within classes about equal and uncorrelated. Its determinant is 1."""
        variances, axes = np.linalg.eigh(self.covariance)
        variances += 0.1 * variances.mean()
        return (axes * np.sqrt(np.exp(np.log(variances).mean()) / variances)).T

    @functools.cached_property
    def is_resolved(self) -> bool:
        """Whether few samples stray into another class, even beside a small class's own."""
        needed = np.sqrt(20 + 6 * abs(np.log(self.shares[:, None] / self.shares)))
        return len(self) > 1 and bool((self._gaps(self.covariance) > needed).all())

    @functools.cached_property
    def has_dips(self) -> bool:
        """Whether the density dips on the way between every two centres."""
        for a, b in itertools.combinations(range(len(self)), 2):
            step, members = self.centers[b] - self.centers[a], (self.labels == a) | (self.labels == b)
            along = step @ (self.values[:, members] - self.centers[a, :, None]) / (step @ step + 1e-12)
            masses = np.bincount(np.rint(4 * along).clip(-1, 5).astype(int) + 1, self.weights[members], 7)
            dip, peak = masses[2:5].min(), min(masses[1], masses[5])
            if dip + 2 * np.sqrt((dip + peak) / min(self.samples, SAMPLE)) > _DIP * peak:
                return False
        return True

    def improves_on(self, other: Partition) -> bool:
        """Whether it is cheaper than cutting the tail off a bell, or chance, would make it."""
        return other.cost - self.cost > 0.1 * self.shares.min() + _CHANCE_GAIN / self.samples


class Cloud:
    """(channel, sample) values with noise of deviation `noise`, worth `samples` independent pixels."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, noise: float, samples: float) -> None:
        values = tamed(values)
        self.noise = np.eye(len(values)) * (noise**2 + 1e-6)
        self.floor = self.noise / 20 + np.eye(len(values)) / 4
        if len(values) == 1:
            bins = ((values[0] - values.min()) * (_BINS / (np.ptp(values) or 1))).astype(int)
            masses = np.bincount(bins, weights)
            values, weights = class_means(values, weights, bins).T[:, masses > 0], masses[masses > 0]
        else:
            # A direction with next to no spread, such as hue in a grey picture, must not decide.
            variances, axes = np.linalg.eigh(np.cov(values, aweights=weights, ddof=0))
            self.floor += (axes * np.maximum(0.003 * variances[-1] - variances, 0)) @ axes.T
        self.values, self.weights, self.samples = values, weights / weights.sum(), samples
        self.whole = Partition(self, np.zeros(len(weights), int))

    @property
    def is_bell(self) -> bool:
        return self.least_squares(2).cost - self.whole.cost > _BELL_COST

    @property
    def skew(self) -> float:
        thirds = self.whole.residuals**3 @ self.weights
        return float(abs(thirds / self.whole.covariance.diagonal() ** 1.5).max())

    def settled(self, centers: np.ndarray) -> Partition:
        """Lloyd's iteration, measuring distances by the spread within the classes."""
        partition = Partition(self, nearest(self.values, centers))
        for _ in range(_LLOYD_STEPS):
            metric = partition.metric
            labels = nearest(metric @ self.values, partition.centers @ metric.T)
            if (labels != partition.labels).mean() < 0.002:
                break
            partition = Partition(self, labels)
        return partition

    def least_squares(self, classes: int) -> Partition:
        if len(self.values) > 1:
            is_even = self.weights >= self.weights.max() / 2
            return self.settled(
                start_from_pixels(self.values[:, is_even][:, :: is_even.sum() // 1024 + 1], classes)
            )
        levels = self.values[0].clip(0, SPREAD)
        runs = np.flatnonzero(
            np.diff((levels - levels[0]) // (np.ptp(levels) / _COARSE_BINS or 1), prepend=-1)
        )
        runs = runs if len(runs) > 3 * classes else np.flatnonzero(np.diff(levels, prepend=-1))
        cuts = optimal_cuts(*pool_runs(levels, self.weights, runs), min(classes, len(runs)))
        return Partition(self, np.searchsorted(runs[cuts], np.arange(len(levels)), "right") - 1)

    def with_one_more(self, parent: Partition) -> Partition:
        """The cheapest way to cut one class in two. Unlike least squares, it finds a small class."""
        best, labels = np.inf, parent.labels
        whitening = np.linalg.cholesky(np.linalg.inv(parent.covariance)).T
        spared = 0 if len(self.values) == 1 else 4  # a few stray points are no class, but one bin can be
        for k, share in enumerate(parent.shares):
            members = np.flatnonzero(parent.labels == k)
            weights = self.weights[members]
            for along in _projections(parent.residuals[:, members], weights, whitening):
                order = along.argsort()
                below = weights[order].cumsum()[:-1]
                above = np.maximum(share - below, 1e-12)
                explained = (weights * along)[order].cumsum()[:-1] ** 2 * share / (below * above)
                costs = np.log(np.maximum(1 - explained, 1e-9)) / 2
                costs -= below * np.log(below / share) + above * np.log(above / share)
                costs = costs[spared : max(len(costs) - spared, 0)]
                if costs.min(initial=np.inf) < best:
                    best, labels = costs.min(), parent.labels.copy()
                    labels[members[order[spared + costs.argmin() + 1 :]]] = len(parent)
        return Partition(self, labels)

    def divide(self, classes: int) -> list[Partition]:
        """One or two good ways to make at most `classes` classes, none of them a mere slice of the noise."""
        if classes == 1:
            return [self.whole]
        even = self.least_squares(classes)
        found = [even] if even.exceeds_noise else []
        if found and (classes > MOST_SEARCHED or (even.is_resolved and even.has_dips)):
            return found
        fewer = min(self.divide(min(classes - 1, MOST_SEARCHED)), key=lambda option: option.cost)
        uneven = self.with_one_more(fewer)
        if uneven.exceeds_noise and uneven.improves_on(fewer):
            found.append(uneven)
        return found or [fewer]

    def modes(self) -> list[Partition]:
        """Partitions of any size in which every class is a peak of its own."""
        found = [self.whole]
        for classes in range(2, MOST_SEARCHED + 1):
            grown = [self.with_one_more(parent) for parent in found[-2:] if len(parent) == classes - 1]
            for option in (self.least_squares(classes), *grown):
                is_real = option.exceeds_noise and option.improves_on(self.whole) and option.has_dips
                if is_real and len(option) == classes:
                    found.append(option)
        return found


def _projections(residuals: np.ndarray, weights: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Residuals in deviations, along the directions worth cutting: of most spread, and of the longest tail."""
    whitened = whitening @ residuals
    if len(residuals) == 1:
        return whitened
    widest = whitening @ np.linalg.eigh((residuals * weights) @ residuals.T)[1][:, -1]
    tail = np.linalg.eigh((whitened * (weights * (whitened**2).sum(0) ** 2)) @ whitened.T)[1][:, -1]
    return np.array([widest / np.linalg.norm(widest), tail]) @ whitened
