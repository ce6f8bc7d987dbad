"""Finds the classes, and how much smoothing it takes to see them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive.noise import Smoothing, measured_and_cleaned, noise_levels
from fuzzyseg.methods.adaptive.partition import Cloud, Partition, class_means, nearest, tamed
from fuzzyseg.methods.adaptive.probe import Probe, median_of
from fuzzyseg.runtime.lanes import Planes

_WIDTHS = (0.0, 0.55, 0.8, 1.2, 1.7, 2.4, 3.2)
_WIDEST_GUESS = 1.2
_STEEPEST = 2.4  # times the median squared gradient
_OUTLINE_WEIGHT, _CLARITY_WEIGHT = 1.25, 0.1
_MOST_CORRELATION = 0.6
_FINE_GRAIN, _COARSE_GRAIN = 4, 8  # pixels
_MOST_BEND = 1.12  # times that of white noise
_RIPPLE = 5.0  # what soft edges and compression leave in the level parts of a noise-free image
_FAINT = 100.0  # the variance of shading, in that of the noise
_SYMMETRIC = 0.25  # skewness
_MOST_LEVELS = 32
_CLASS_PRICE, _MISSING_PRICE = 0.002, 0.3


class Start(NamedTuple):
    width: float
    """Of the smoothing."""
    metric: np.ndarray
    """(feature, channel): the features that tell the classes apart, with equal spreads within classes."""
    seeds: np.ndarray
    variances: np.ndarray
    shares: np.ndarray
    """The classes in the smoothed image: their (class, channel) centres, variance a feature, and sizes."""
    correlation: float
    """Between neighbours' differences from their classes' means."""
    cost: float
    """The nats a pixel that describe the unsmoothed image with these classes."""


class Search:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.probe = scene, Probe(scene)
        levels = noise_levels(scene, self.probe)
        self.noise, self.cleaned = measured_and_cleaned(scene, self.probe, math.sqrt((levels**2).mean()))
        self.values = tamed(self.probe.read(self.cleaned))
        trusted = np.maximum(levels, levels.max() / 16 + 0.5)
        self.gains = (trusted.min() / trusted)[:, None]
        """They give every channel the same noise, which is then `sigma`."""
        self.sigma = math.sqrt(((levels * self.gains[:, 0]) ** 2).mean())
        self.correlation: float | None = None
        self._smoothed: dict[float, Planes] = {}

    def exact_levels(self, most: int) -> np.ndarray | None:
        """The distinct (level, channel) values of a noise-free image, if it has no more than `most`."""
        if self.noise.has_impulses and self.noise.pepper and self.noise.salt:
            return None
        image, valid = self.scene.image, self.scene.grid.valid
        if _distinct(self.probe.read(image), most) is None:
            return None
        return _distinct(image.compress(valid, 1), most)

    @property
    def is_noise_free(self) -> bool:
        return not (self.sigma or self.noise.lone)

    def soft_limits(self) -> tuple[bool, ...]:
        """For each limit, whether values crowd towards it. Towards a cut-out background they thin out."""
        here, weights = self.probe.read(self.scene.image)[0], self.probe.weights
        distances = abs(here - [[self.noise.low], [self.noise.high]])
        near, further = ((distances > first + 0.01) & (distances < first + 20) for first in (0, 20))
        return tuple(near @ weights > 0.9 * (further @ weights))

    def keep_only(self, width: float) -> None:
        """Free the other smoothed copies."""
        self._smoothed = {width: self.smooth(width)}

    def smooth(self, width: float) -> Planes:
        if width not in self._smoothed:
            self._smoothed[width] = Smoothing(self.scene, width)(self.cleaned)
        return self._smoothed[width]

    def first_width(self, classes: int) -> float:
        """Enough to resolve equal, evenly spaced classes that make up the variance that noise does not."""
        signal = self.probe.variance(self.values * self.gains).mean() - self.sigma**2
        gap = math.sqrt(12 * max(signal, 1e-6) / max(classes**2 - 1, 3))
        for width in _WIDTHS:
            if width == _WIDEST_GUESS or gap > 6 * self.sigma * Smoothing(self.scene, width).noise_gain:
                break
        return width

    def cloud(self, width: float, with_slopes: bool = False) -> Cloud:
        """The smoothed values. Those on slopes are mixtures of classes, and would pass for classes."""
        probe, smoothed, gain = self.probe, self.smooth(width), Smoothing(self.scene, width).noise_gain
        values, weights = probe.read(smoothed) * self.gains, probe.weights
        if not with_slopes:
            is_level = probe.slopes(smoothed, self.gains, bool(self.sigma)) <= _STEEPEST
            values, weights = values.compress(is_level, 1), weights[is_level]
        noise = self.sigma * gain or (0.0 if with_slopes else _RIPPLE)
        return Cloud(values, weights, noise, self.scene.grid.count * gain**2)

    def start_at(self, width: float, seeds: np.ndarray, metric: np.ndarray) -> Start:
        probe, smoothed, count = self.probe, self.smooth(width), len(seeds)
        labels, *others = (
            nearest(metric.dot(probe.read(smoothed, step)), seeds @ metric.T) for step in (0, *probe.earlier)
        )
        means = class_means(self.values, probe.weights, labels, count).T
        residuals = metric.dot(self.values - means.take(labels, 1))
        variance = (residuals**2).sum(0) @ probe.weights + 0.25
        products = [
            (residuals * metric.dot(tamed(probe.read(self.cleaned, step)) - means.take(beside, 1))).sum(0)
            for step, beside in zip(probe.earlier[:2], others, strict=False)
        ]
        correlation = float(np.clip(np.mean(products @ probe.weights) / variance, 0, _MOST_CORRELATION))
        if self.correlation is None:  # the first stands for all, so that their costs compare
            self.correlation = correlation
        outline = outline_cost(labels, others, probe.weights, count) / math.sqrt(1 - self.correlation)
        # Each class is charged for its own spread, as speckle needs; the addition keeps a flat one finite.
        spreads = class_means(residuals**2, probe.weights, labels, count).sum(1) + variance / 2
        cost = len(metric) * (np.log(spreads)[labels] @ probe.weights) / 2 + _OUTLINE_WEIGHT * outline

        if len(metric) > 1:  # only the directions in which the centres differ can tell the classes apart
            metric = np.linalg.svd((seeds - seeds.mean(0)) @ metric.T)[2][: max(count - 1, 1)] @ metric
        here = probe.read(smoothed)
        is_beyond = class_means(here != tamed(here), probe.weights, labels, count) > 0.5
        seeds = np.where(is_beyond, class_means(here, probe.weights, labels, count), seeds)
        squares = metric.dot(tamed(here - seeds.T.take(labels, 1))) ** 2
        variances = class_means(squares, probe.weights, labels, count).mean(1) + 0.25
        return Start(
            width, metric, seeds, variances, np.bincount(labels, probe.weights, count), correlation, cost
        )

    def start_of(self, width: float, cloud: Cloud, partition: Partition) -> Start:
        start = self.start_at(width, partition.centers / self.gains.T, partition.metric * self.gains.T)
        clarity = (cloud.whole.cost - partition.cost) / self.scene.channels
        return start._replace(cost=start.cost - _CLARITY_WEIGHT * clarity)

    def from_centers(self, centers: np.ndarray) -> Start:
        """Every given centre keeps its class, even one that no pixel is near."""
        width = self.first_width(len(centers))
        cloud = self.cloud(width, with_slopes=not width)
        partition, seeds = cloud.settled(centers * self.gains.T), centers.astype(float)
        used = np.flatnonzero(np.bincount(nearest(cloud.values, centers * self.gains.T)))
        if len(used) == len(partition):
            seeds[used] = partition.centers / self.gains.T
        return self.start_at(width, seeds, partition.metric * self.gains.T)

    def _ladder(self, classes: int) -> Iterator[float]:
        """The likeliest width first. None at all is worth trying only beside the narrowest."""
        first = self.first_width(classes)
        yield first
        yield from (width for width in _WIDTHS[int(first > _WIDTHS[1]) :] if width != first)

    def find(self, classes: int) -> Start:
        """The cheapest start of at most `classes` classes. The search ends when they are resolved."""
        best, lowest, setbacks = None, math.inf, 0
        evident, clouds, partitions, costs = [], {}, [], {}
        for width in self._ladder(classes):
            cloud = clouds[width] = self.cloud(width, with_slopes=not width)
            options = [(self.start_of(width, cloud, option), option) for option in cloud.divide(classes)]
            evident += [start for start, option in options if self._is_evident(start, option, cloud)]
            start, partition = min(options, key=lambda option: option[0].cost)
            if best and not width and len(partition) < classes:
                continue
            partitions.append(partition)
            # Too few classes that are no peaks either only show that this width leaves too much noise.
            missing = classes - len(partition)
            cost = start.cost + (_MISSING_PRICE * missing if missing and not partition.has_dips else 0)
            costs[width] = cost
            if best is None or len(best.seeds) == 1 or cost < lowest:
                best, lowest, setbacks = start, cost, 0
            elif len(best.seeds) == classes and width > best.width:
                setbacks += cost >= costs[max(other for other in costs if other < width)]
            if setbacks == 2 or (partition.is_resolved and not missing):
                break
        assert best
        if all(start is not best for start in evident):
            # Beside objects that stand out, it is enough that the best start cuts up a bell.
            is_grain = self._is_grain([clouds[best.width]] if evident else [*clouds.values()], bool(evident))
            if is_grain or (
                self._is_shaded_noise() and not any(len(found) > 1 and found.has_dips for found in partitions)
            ):
                return min(evident, key=lambda start: start.cost) if evident else self._as_one(cloud)
        # Among many classes too many, a real small one may have been dropped with the false ones.
        return self.find(len(best.seeds) + 1) if 1 < len(best.seeds) < classes - 1 else best

    def _as_one(self, cloud: Cloud) -> Start:
        return self.start_of(0.0, cloud, cloud.whole)

    def _is_evident(self, start: Start, partition: Partition, cloud: Cloud) -> bool:
        """Whether both the histogram and the image itself speak for the classes."""
        return partition.improves_on(cloud.whole) and (
            partition.is_resolved or start.cost < self._as_one(cloud).cost
        )

    def _is_grain(self, clouds: list[Cloud], has_objects: bool) -> bool:
        """Whether the histogram is a bell at every width, and pixels a little apart are unrelated."""
        if not all(cloud.is_bell for cloud in clouds):
            return False
        rows = self.values[:, self.probe.is_even]
        variance = sum((median_of(abs(row - median_of(row))) / 0.6745) ** 2 for row in rows)
        # Blotches as coarse as the folds of a brain pass for grain only with a symmetric histogram.
        lag, margin = (
            (_COARSE_GRAIN, 1.7) if has_objects or clouds[0].skew < _SYMMETRIC else (_FINE_GRAIN, 1.3)
        )
        return bool(variance < margin * (noise_levels(self.scene, self.probe, lag) ** 2).sum())

    def _is_shaded_noise(self) -> bool:
        """Whether smoothing shrinks second differences, which ignore shading, as it does those of white noise."""
        probe, noise = self.probe, self.scene.channels * self.noise.sigma**2
        variance = probe.variance(self.values).sum()
        if variance > _FAINT * noise:
            return False
        for width, lag in ((1.2, _FINE_GRAIN), (3.2, _COARSE_GRAIN)):
            gain, bends = Smoothing(self.scene, width).noise_gain, []
            for step in probe.axes:
                # At an edge, smoothing bends a slope.
                weights = probe.weights * probe.spans(step, lag + 4) * probe.spans(-step, lag + 4)
                if (share := weights.sum()) < 0.2:
                    continue
                raw, smoothed = (
                    probe.bends(planes, lag * step, weights / share)
                    for planes in (self.cleaned, self.smooth(width))
                )
                excess = abs(smoothed) @ weights / (gain * abs(raw) @ weights + 1e-6)
                bends.append(excess.max() - 1.5 / (gain * math.sqrt(share * self.scene.grid.count)))
            if not bends:
                return bool(width > 1.2 or variance < 1.35 * noise)
            if max(bends) > _MOST_BEND:
                return False
        return True


def _distinct(values: np.ndarray, most: int) -> np.ndarray | None:
    found: list[np.ndarray] = []
    while values.size and len(found) < most:
        found.append(values[:, 0])
        values = values.compress((values != values[:, :1]).any(0), 1)
    return None if values.size else np.array(found, float)


def outline_cost(labels: np.ndarray, others: list[np.ndarray], weights: np.ndarray, classes: int) -> float:
    """The nats a pixel that say which earlier neighbour's label it repeats, given which of those agree."""
    context, outcome = np.zeros((2, len(labels)), np.uint16)
    for number, other in enumerate(others):
        outcome = np.maximum(outcome, (labels == other) * np.uint16(number + 1))
        for earlier in others[:number]:
            context = 2 * context + (other != earlier)
    table = np.bincount(5 * context + outcome, weights, 5 * 64).reshape(-1, 5) + 1e-12
    surprise = (table * np.log(table.sum(1, keepdims=True) / table)).sum()
    return float(surprise + table[:, 0].sum() * math.log(max(classes - 1, 1)))


def count_classes(scene: Scene) -> tuple[int, dict[str, float]]:
    """The number of classes, and each candidate's score: the nats a pixel that it saves over one class."""
    search = Search(scene)
    probe, levels = search.probe, search.exact_levels(_MOST_LEVELS)
    here = probe.read(scene.image)
    flatness = np.mean(
        [(probe.read(scene.image, step) == here).all(0) @ probe.weights for step in probe.axes]
    )
    if levels is not None and flatness > 0.75:
        is_level = probe.slopes(scene.image, is_noisy=False) == 0
        # Soft edges add levels that are found nowhere else.
        if {*here.sum(0).tolist()} == {*here.sum(0)[is_level].tolist()}:
            return len(levels), {str(len(levels)): 1.0}
    costs: dict[int, float] = {}
    for width in _WIDTHS[:-1]:
        cloud = search.cloud(width)
        for option in cloud.modes():
            cost = search.start_of(width, cloud, option).cost + _CLASS_PRICE * len(option)
            costs[len(option)] = min(cost, costs.get(len(option), math.inf))
    classes = min(costs, key=costs.__getitem__)
    if classes == 1 and len((halves := search.find(2)).seeds) == 2:  # no peaks, but more than noise
        classes, costs[2] = 2, halves.cost
    return classes, {str(count): round(costs[1] - costs[count], 4) for count in sorted(costs)}
