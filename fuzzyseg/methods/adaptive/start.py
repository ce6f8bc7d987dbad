"""Finds the classes, and how much smoothing it takes to see them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.lanes import Planes
from fuzzyseg.methods.adaptive.noise import Noise, Smoothing, clamped, cleaned, noise_levels
from fuzzyseg.methods.adaptive.partition import RESOLVED, Cloud, Partition, class_means, nearest
from fuzzyseg.methods.adaptive.probe import Probe
from fuzzyseg.methods.scene import Scene

_WIDTHS = (0.0, 0.55, 0.8, 1.2, 1.7, 2.4, 3.2)
_FEWEST_PIXELS = 6
_FAR_LAG = 8
_MOST_LEVELS = 32


class Start(NamedTuple):
    width: float
    """Of the smoothing."""
    seeds: np.ndarray
    """(class, channel) centres in the smoothed image."""
    metric: np.ndarray
    """The matrix that turns channels into features of equal, uncorrelated spread within classes."""
    correlation: float = 0.0
    """Between neighbours' residuals."""
    cost: float = 0.0
    """The nats a pixel that describe the unsmoothed image with these classes."""


class Search:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.probe = scene, Probe(scene)
        levels = noise_levels(scene, self.probe)
        sigma = math.sqrt((levels**2).mean())
        self.cleaned, self.noise = clamped(scene, Noise(sigma, (scene.scale.lowest, scene.scale.highest)))
        if self.noise.has_impulses:
            self.cleaned = cleaned(scene, self.noise)
        self.gains = (sigma / np.maximum(levels, sigma / 4) if sigma else np.ones(len(levels)))[:, None]
        """They give every channel the same noise."""
        self.values = self.probe.read(self.cleaned).astype(float)
        self.smoothed = {0.0: self.cleaned}

    def exact_levels(self, most: int) -> np.ndarray | None:
        """The distinct values of a noise-free image, if it has no more than `most`."""
        noise, grid, image = self.noise, self.scene.grid, self.scene.image
        if noise.has_impulses and min(noise.pepper, noise.salt) > 5 * noise.strays:
            return None
        mixing = np.sqrt(np.arange(2, 2 + len(image)) + math.pi)
        for pixels in (lambda: self.probe.read(image), lambda: image[:, grid.valid > 0]):
            values = pixels()
            keys = mixing @ values
            ordered = np.sort(keys)
            distinct = ordered[np.diff(ordered, prepend=-np.inf) > 1e-6]
            if len(distinct) > most:
                return None
        return np.array([values[:, (keys == key).argmax()] for key in distinct], float)

    def first_width(self, classes: int) -> float:
        """Enough to resolve equal, evenly spaced classes that make up the variance that noise does not."""
        signal = self.probe.variance(self.values * self.gains).sum() - len(self.gains) * self.noise.sigma**2
        gap = math.sqrt(12 * max(signal, 1e-6) / max(classes**2 - 1, 3))
        enough = (w for w in _WIDTHS if gap > T["first"] * self.noise.sigma * Smoothing(self.scene, w).noise_gain)
        return next(enough, _WIDTHS[-1])

    def smooth(self, width: float) -> Planes:
        if width not in self.smoothed:
            self.smoothed[width] = Smoothing(self.scene, width)(self.cleaned)
        return self.smoothed[width]

    def cloud(self, width: float) -> Cloud:
        """The smoothed values, without those on the slopes that smoothing makes of edges."""
        probe, smoothed = self.probe, self.smooth(width)
        is_level = np.ones(len(probe.places), bool)
        if width:
            rises = (probe.read(smoothed, step) - probe.read(smoothed, -step) for step in probe.axes)
            slopes = sum(((rise * self.gains) ** 2).sum(0) for rise in rises)
            varied = np.sort(slopes[slopes > 1e-6])
            is_level = slopes <= (T["slope"] * varied[len(varied) // 2] if len(varied) else 1)
        values = (probe.read(smoothed) - 128) * self.gains + 128
        noise = self.noise.sigma * Smoothing(self.scene, width).noise_gain
        least_share = min(_FEWEST_PIXELS / self.scene.grid.count, 0.01)
        return Cloud(values[:, is_level], probe.weights[is_level], noise, least_share)

    def start_from(self, width: float, seeds: np.ndarray) -> Start:
        probe, smoothed, count = self.probe, self.smooth(width), len(seeds)
        here, metric = probe.read(smoothed), np.diag(self.gains[:, 0]) if len(self.gains) > 1 else np.eye(1)
        labels = nearest(metric @ here, seeds @ metric.T)
        for _ in range(_METRIC_STEPS if len(metric) > 1 else 0):
            residuals = self.values - class_means(self.values, probe.weights, labels, count).T[:, labels]
            metric = _whitening((residuals * probe.weights) @ residuals.T)
            labels = nearest(metric @ here, seeds @ metric.T)
            is_used = np.bincount(labels, minlength=count)[:, None] > 0
            seeds = np.where(is_used, class_means(here, probe.weights, labels, count), seeds)

        means = class_means(self.values, probe.weights, labels, count).T
        residuals, context, products = metric @ (self.values - means[:, labels]), 0, []
        for step in probe.axes[:2]:
            others = nearest(metric @ probe.read(smoothed, step), seeds @ metric.T)
            beside = metric @ (probe.read(self.cleaned, step) - means[:, others])
            products.append((residuals * beside).sum(0) @ probe.weights)
            context = 2 * context + (others != labels)
        variance = (residuals**2).sum(0) @ probe.weights + 0.25
        correlation = float(np.clip(np.mean(products) / variance, 0, 0.9))
        patterns = np.bincount(context, probe.weights) + 1e-12
        outline = -patterns @ np.log(patterns) + (1 - patterns[0]) * math.log(max(count - 1, 1))
        return Start(width, seeds, metric, correlation, len(metric) * math.log(variance) / 2 + T["lam"] * outline)

    def best_start(self, first: float, divide: Callable[[Cloud], Partition]) -> Start:
        """Smooth more and more, until the classes are resolved or the image is described less well."""
        best, has_modes = None, False
        for width in _WIDTHS[_WIDTHS.index(first) :]:
            cloud = self.cloud(width)
            partition = divide(cloud)
            start = self.start_from(width, (partition.centers - 128) / self.gains.T + 128)
            if T.get("v"): print("     ", width, partition.centers.mean(1).round(), partition.shares.round(3), "sep %.1f J %.3f mdl %.3f" % (partition.separation, partition.cost - cloud.whole.cost, start.cost), partition.has_modes)
            if best and len(best.seeds) > 1 and start.cost > best.cost:
                break
            best, has_modes = start, partition.improves_on(cloud.whole)
            if len(partition) > 1 and partition.separation > T["res"]:
                break
        assert best
        if len(best.seeds) > 1 and not has_modes and self.is_only_grain():
            return self.start_from(0.0, (self.values @ self.probe.weights)[None])
        return best

    def is_only_grain(self) -> bool:
        """Whether the whole image varies hardly more than pixels a short way apart do."""
        if max(self.scene.grid.shape) < 4 * _FAR_LAG:
            return False
        grain = noise_levels(self.scene, self.probe, _FAR_LAG)
        return bool(self.probe.variance(self.values).sum() < 1.5 * (grain**2).sum())

    def find(self, classes: int, given: np.ndarray | None) -> Start:
        width = self.first_width(classes)
        if given is None:
            return self.best_start(width, lambda cloud: cloud.divide(classes))
        here = self.probe.read(self.smooth(width))
        for _ in range(_METRIC_STEPS):
            labels = nearest(here, given)
            is_used = np.bincount(labels, minlength=classes)[:, None] > 0
            given = np.where(is_used, class_means(here, self.probe.weights, labels, classes), given)
        return self.start_from(width, given)


_METRIC_STEPS = 5
T = dict(slope=9, first=6, r0=.3, r1=.8, lam=1.5, res=RESOLVED, gamma=0.3, k=1.25, p=1.5, rmax=.6, rho=0.5, sw0=4, sw1=6, soft=1.0, b0=0.75, v3=1)


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """Of determinant 1. The ridge keeps a direction with next to no spread from deciding everything."""
    variances, axes = np.linalg.eigh(covariance)
    variances = variances + 0.03 * variances.mean() + 0.25
    return (axes * np.sqrt(np.exp(np.log(variances).mean()) / variances)).T


def count_classes(scene: Scene) -> tuple[int, dict[str, float]]:
    """The number of classes, and the score of each count that was tried. Lower is better."""
    search = Search(scene)
    if (levels := search.exact_levels(_MOST_LEVELS)) is not None:
        return len(levels), {str(len(levels)): 0.0}
    tried = {}

    def divide(cloud: Cloud) -> Partition:
        candidates = cloud.candidates()
        ranked = sorted(candidates, key=lambda candidate: candidate[0])
        chosen = next(p for _, p in ranked if p.has_modes and p.gap(cloud.noise) > 2.5)
        tried[len(chosen)] = {str(len(p)): round(float(score), 4) for score, p in candidates}
        return chosen

    classes = len(search.best_start(search.first_width(6), divide).seeds)
    return classes, tried.get(classes) or next(iter(tried.values()))
