"""Finds the classes, and how much smoothing it takes to see them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.lanes import Planes
from fuzzyseg.methods.adaptive.noise import Noise, Smoothing, clamped, cleaned, noise_levels
from fuzzyseg.methods.adaptive.partition import Cloud, Partition, class_means, nearest, tamed
from fuzzyseg.methods.adaptive.probe import Probe, median_of
from fuzzyseg.methods.scene import Scene

_WIDTHS = (0.0, 0.55, 0.8, 1.2, 1.7, 2.4, 3.2)
_WIDEST_GUESS = 1.2
_STEEPEST = 3.0  # times the median squared gradient
_OUTLINE_WEIGHT, _CLARITY_WEIGHT = 1.25, 0.1
_MOST_CORRELATION = 0.6
_FAR_LAG = 8
_MOST_LEVELS = 32
_CLASS_PRICE = 0.002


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
        noise = Noise(math.sqrt((levels**2).mean()), scene.scale.lowest, scene.scale.highest)
        image, self.noise = clamped(scene, noise)
        self.cleaned = cleaned(scene, self.noise) if self.noise.has_impulses else image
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
            is_level = probe.slopes(smoothed, self.gains) <= _STEEPEST
            values, weights = values.compress(is_level, 1), weights[is_level]
        return Cloud(values, weights, self.sigma * gain, self.scene.grid.count * gain**2)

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
        """The likeliest width first. Any noise that needs smoothing at all needs the narrowest."""
        first = self.first_width(classes)
        yield first
        yield from (width for width in _WIDTHS[1:] if width != first)

    def find(self, classes: int) -> Start:
        """The cheapest start of at most `classes` classes. The search ends when they are resolved."""
        best, evident, clouds, setbacks = None, [], [], 0
        for width in self._ladder(classes):
            clouds.append(cloud := self.cloud(width, with_slopes=not width))
            options = [(self.start_of(width, cloud, option), option) for option in cloud.divide(classes)]
            evident += [start for start, option in options if self._is_evident(start, option, cloud)]
            start, partition = min(options, key=lambda option: option[0].cost)
            if best is None or len(best.seeds) == 1 or start.cost < best.cost:
                best, setbacks = start, 0
            elif len(best.seeds) == classes and width > best.width:
                setbacks += 1
            if setbacks == 2 or (partition.is_resolved and len(partition) == classes):
                break
        assert best
        if all(start is not best for start in evident) and self._is_featureless(clouds, bool(evident)):
            whole = self.start_of(0.0, cloud, cloud.whole)
            return min(evident, key=lambda start: start.cost, default=whole)
        # Among many classes too many, a real small one may have been dropped with the false ones.
        return self.find(len(best.seeds) + 1) if 1 < len(best.seeds) < classes - 1 else best

    def _is_evident(self, start: Start, partition: Partition, cloud: Cloud) -> bool:
        """Whether both the histogram and the image itself speak for the classes."""
        return partition.improves_on(cloud.whole) and (
            partition.is_resolved or start.cost < self.start_of(0.0, cloud, cloud.whole).cost
        )

    def _is_featureless(self, clouds: list[Cloud], has_objects: bool) -> bool:
        """Whether the bulk of the image is only grain with a bell for a histogram, noise, or faint shading."""
        probe, noise = self.probe, self.scene.channels * self.noise.sigma**2
        if all(cloud.is_bell for cloud in clouds):
            deviations = [
                median_of(abs(row - median_of(row))) / 0.6745 for row in self.values[:, probe.is_even]
            ]
            if np.square(deviations).sum() < 1.7 * (noise_levels(self.scene, probe, _FAR_LAG) ** 2).sum():
                return True
        variance = probe.variance(self.values).sum()
        if has_objects or not 1.35 * noise <= variance < 6 * noise:
            return bool(variance < 1.35 * noise)
        smoothed = self.smooth(_WIDTHS[-1])
        here = probe.read(smoothed)
        steps = [
            ((probe.read(smoothed, _FAR_LAG * step) - here) ** 2).sum(0) * probe.spans(step, _FAR_LAG)
            for step in probe.axes
        ]
        is_slow = (np.max(steps, 0) > probe.variance(here).sum()) @ probe.weights < 0.02
        is_wide = probe.spans(probe.axes[0], _FAR_LAG).mean() > 0.5
        return bool(is_wide and is_slow)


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
