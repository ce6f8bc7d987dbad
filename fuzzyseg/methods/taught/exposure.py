"""Evens out exposure, as far as an image differs from the taught ones by more than its mix of classes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuzzyseg.core.grid import LARGEST_VALUE, spread_out
from fuzzyseg.engine.blocks import Shape
from fuzzyseg.engine.frame import Frame, Source
from fuzzyseg.engine.scale import Scale
from fuzzyseg.engine.solvers.base import Fit
from fuzzyseg.errors import InputError
from fuzzyseg.methods.taught.network import shares_of, softmax

_SAMPLE, _MOST_PLACES = 1 << 13, 1 << 21
_MOST_REFERENCES = 4  # images
_VOTERS = 64  # marked pixels of each class
_LIKENESS = 0.3  # of a class's variance: the squared distance at which a voter counts an eighth
_RANKS = 1 / (1 + np.exp(-np.linspace(-4, 4, 33)))  # denser in the tails, where rare classes are
_SHARE_STEPS = np.array([-6, -4, -3, -2, -1, -0.5, 0.5, 1, 2, 3, 4, 6])  # logarithms of a factor on one share
# For each way to change an image: the weight of the change's logarithm beside that of the misfit, and the price of
# each step in a share, as any one class could be scaled to any other.
_PRICES = {"keep": (0, 0), "shift": (0.5, 0), "relight": (0.35, 0.2), "stretch": (0.5, 0.2)}
_SMALL = 0.04  # a squared misfit or change, as a share of the variance, that does not matter
_GAIN_CHANGE = 0.5  # for each squared logarithm: squeezing a bright class into a dark one moves values little
_SLACK = 0.4  # the logarithm of the factor by which a class's spread may differ at the same exposure
_LARGEST_CHANGE = 4.0  # beyond this, all cost the same
_DECISIVENESS = 12.0  # a try weighs exp(-this * cost)
_PART = 0.15  # the most misfit of an image that lies within the range of one class


class Exposure(NamedTuple):
    """An image's values are multiplied by the gain, and then each channel's offset is added."""

    gain: float
    offsets: np.ndarray

    @classmethod
    def of(cls, fit: Fit, scale: Scale) -> Exposure:
        """In working units, from what `adapt` left in the fit."""
        gain, zeros = fit.estimates.get("gain", 1.0), np.zeros(fit.centers.shape[1])
        return cls(
            gain, scale.to_working(zeros + fit.estimates.get("offset", 0)) - gain * scale.to_working(zeros)
        )


def adapt(fit: Fit, source: Source | None, scale: Scale) -> Fit:
    """The fit with the exposure of `source` as its estimates, in the image's own units."""
    if source is None or not fit.statistics["exposure"]:
        return replace(fit, estimates={})
    parts: dict[str, Any] = {name: np.array(part) for name, part in fit.statistics["exposure"].items()}
    gain, offsets = Reference(**parts).exposure(sample_of(source, scale), scale)
    offsets = scale.to_own(gain * scale.to_working(0 * offsets) + offsets)
    return replace(fit, estimates={"gain": gain, "offset": offsets.squeeze().tolist()})


def sample_of(source: Source, scale: Scale) -> np.ndarray:
    """The (pixel, channel) working values at places all over an image, however it is cut into blocks."""
    size, count = math.prod(source.shape), _SAMPLE
    while True:
        found = source.total(functools.partial(_values_at, source.shape, count))
        values = np.concatenate([values for _, values in found])
        if 4 * len(values) >= _SAMPLE or count >= min(size, _MOST_PLACES):  # else most of it is masked
            break
        count *= 16
    sample = scale.to_working(values[np.concatenate([numbers for numbers, _ in found]).argsort()])
    if 100 * np.count_nonzero(abs(sample) > LARGEST_VALUE) > sample.size:
        raise InputError(
            f"the image reaches {abs(values).max():g}, but the taught ones are on {scale.extremes[0]:g}.."
            f"{scale.extremes[1]:g}, which is too far to even out: bring them to one scale"
        )
    return sample


def _values_at(shape: Shape, count: int, block: Frame) -> list[tuple[np.ndarray, np.ndarray]]:
    block = block.read(block.inner)
    places = np.array(np.unravel_index(spread_out(math.prod(shape), count), shape)).T - block.origin
    numbers = np.flatnonzero(((places >= 0) & (places < block.shape)).all(1))
    values = block.pixels[:, *places[numbers].T].T.astype(float)
    kept = np.isfinite(values).all(1) & (block.valid is None or block.valid[*places[numbers].T])
    return [(numbers[kept], values[kept])]


class Marked(NamedTuple):
    """Of one image, in working units."""

    sample: np.ndarray
    """(pixel, channel), from all over it."""
    values: np.ndarray
    """(pixel, channel), under its strokes."""
    classes: np.ndarray


class Reference(NamedTuple):
    """How the classes look in the taught images, once those have one exposure."""

    shares: np.ndarray
    """(image, class)"""
    quantiles: np.ndarray
    """(image, class, rank), of brightness."""
    casts: np.ndarray
    """(image, class, channel): the mean, less the mean brightness."""
    contrast: float
    """The variance of the marked pixels."""
    unevenness: float
    """The squared change that gave the taught images one exposure, as a share of the contrast."""

    @classmethod
    def of(cls, images: Sequence[Marked], classes: int) -> Reference:
        aligned = _aligned(images, classes)
        values, marks = (np.concatenate([image[part] for image in aligned]) for part in (1, 2))
        voters = [(own := values[marks == k])[spread_out(len(own), _VOTERS)] for k in range(classes)]
        samples = [image.sample for image in aligned[:_MOST_REFERENCES]]
        shares, quantiles, casts = (
            np.zeros((len(samples), classes, n)) for n in (1, len(_RANKS), values.shape[1])
        )
        for number, sample in enumerate(samples):
            sample = np.concatenate([sample, *voters])  # so that a rare class is seen
            found = _by_colour(sample, voters)
            for k in np.flatnonzero(np.bincount(found)):
                shares[number, k] = np.mean(found == k)
                quantiles[number, k], casts[number, k] = _look(sample[found == k])
        contrast = float(values.var(0).mean()) + 1e-6
        change = np.mean(
            [_power(new.values - old.values).mean() for new, old in zip(aligned, images, strict=True)]
        )
        return cls(shares[..., 0], quantiles, casts, contrast, float(change) / contrast)

    def _mixes(self) -> Iterator[tuple[np.ndarray, np.ndarray, float, float]]:
        """Each image as it is and with more or less of one class.

        Yields the quantiles, the cast, the size of that step, and the share of the variance that is within classes.
        """
        widths = np.diff([0, *(_RANKS[1:] + _RANKS[:-1]) / 2, 1])
        for shares, quantiles, casts in zip(self.shares, self.quantiles, self.casts, strict=True):
            order = quantiles.argsort(None, kind="stable")
            order = order[shares[order // len(_RANKS)] > 0]
            means = quantiles @ widths
            variances = (quantiles - means[:, None]) ** 2 @ widths
            for steps in [0 * shares, *np.kron(np.eye(len(shares)), _SHARE_STEPS[:, None])]:
                mix = shares * np.exp(steps) / (shares @ np.exp(steps))
                weights = np.outer(mix, widths).ravel()[order]
                ranks = weights.cumsum() - weights / 2
                mixed = np.interp(_RANKS, ranks, quantiles.ravel()[order])
                between = mix @ (means - mix @ means) ** 2
                yield mixed, mix @ casts, abs(steps.sum()), 1 - between / (between + mix @ variances + 1e-9)

    def exposure(self, sample: np.ndarray, scale: Scale) -> Exposure:
        """For an image with this (pixel, channel) sample: the mean of the cheapest tries at matching a mix."""
        if not len(sample):
            return Exposure(1.0, np.zeros(sample.shape[1]))
        own, cast = _look(sample)
        quantiles, casts, steps, inner = map(np.array, zip(*self._mixes(), strict=True))
        middle, variances = own[len(own) // 2] + cast, quantiles.var(1) + 1e-6 * self.contrast
        stretch = np.sqrt(variances / (own.var() or variances))
        # The gaps between classes follow the exposure. The spread within one also follows its grain and shading.
        slack = np.exp(-_SLACK * inner), np.exp(_SLACK * inner)
        gains = {"keep": np.ones(len(steps)), "stretch": stretch / stretch.clip(*slack)}
        zero = scale.to_working(0 * cast).mean()
        if min(own[0], quantiles.min()) >= zero and own.mean() > zero:  # more light multiplies the values
            gains["relight"] = (quantiles.mean(1) - zero + 1e-6) / (own.mean() - zero)
        else:  # it adds to decibels
            gains["shift"] = gains["keep"]
        costs, tries = [], []
        for way, is_tinted in itertools.product(gains, (False, True)):
            gain, is_shifted = gains[way][:, None], way != "keep"
            if is_tinted and not is_shifted:
                continue
            shift = is_shifted * (quantiles.mean(1, keepdims=True) - gain * own.mean())
            tint = is_tinted * (casts - gain * cast)
            loosened = own.mean() + np.outer((stretch / gains[way]).clip(*slack), own - own.mean())
            misfit = _power(gain * loosened + shift - quantiles)
            if not is_shifted:  # an image may show less of a class than the taught ones did
                within = _PART * variances + _power(own - own.clip(quantiles[:, :1], quantiles[:, -1:]))
                misfit = np.where(steps == _SHARE_STEPS[-1], np.minimum(misfit, within), misfit)
            misfit += _power(gain * cast + tint - casts)
            change = _power(gain * own + shift - own) + _power(gain * cast + tint - cast)
            change = change / self.contrast + _GAIN_CHANGE * _power(np.log(gain))
            change = np.minimum(change, _LARGEST_CHANGE) / (_SMALL + self.unevenness)
            price = np.dot(_PRICES[way], [np.log1p(change), steps])
            costs.append(np.log(misfit / variances + _SMALL) + price)
            tries.append(np.hstack([np.log(gain), gain * middle + shift + tint]))
        mean = softmax(-_DECISIVENESS * np.concatenate(costs)) @ np.concatenate(tries)
        return Exposure(math.exp(mean[0]), mean[1:] - math.exp(mean[0]) * middle)


def _look(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles of brightness, and the cast."""
    brightness = np.sort(sample.mean(1))
    return brightness[(_RANKS * len(sample)).astype(int)], sample.mean(0) - brightness.mean()


def _power(rows: np.ndarray) -> np.ndarray:
    return (rows * rows).mean(1)


def _aligned(images: Sequence[Marked], classes: int) -> list[Marked]:
    """Each image with the mean and spread that the classes marked in it have in the average image."""
    means = np.zeros((len(images), classes, images[0].values.shape[1]))
    variances, is_marked = np.zeros(means.shape[:2]), np.zeros(means.shape[:2], bool)
    for number, image in enumerate(images):
        for k in np.flatnonzero(np.bincount(image.classes)):
            values = image.values[image.classes == k]
            means[number, k], variances[number, k] = values.mean(0), values.var(0).mean()
            is_marked[number, k] = True
    counts = is_marked.sum(0)
    usual_means, usual_variances = means.sum(0) / counts[:, None], (np.sqrt(variances).sum(0) / counts) ** 2
    aligned = []
    for image, own_means, own_variances, shown in zip(images, means, variances, is_marked, strict=True):
        own, usual = own_means[shown], usual_means[shown]
        wanted = usual.var(0).mean() + usual_variances[shown].mean()
        gain = np.sqrt((wanted + 1e-6) / (own.var(0).mean() + own_variances[shown].mean() + 1e-6))
        offset = usual.mean(0) - gain * own.mean(0)
        aligned.append(Marked(gain * image.sample + offset, gain * image.values + offset, image.classes))
    return aligned


def _by_colour(sample: np.ndarray, voters: list[np.ndarray]) -> np.ndarray:
    """Each sample pixel's class, from the marked pixels of each class that are like it."""
    width, scores = _LIKENESS * np.mean([own.var(0).sum() for own in voters]) + 1e-6, []
    for own in voters:
        distances = (sample**2).sum(1)[:, None] - 2 * sample @ own.T + (own**2).sum(1)
        likeness = width / (width + np.maximum(distances, 0))
        scores.append(np.log((likeness * likeness * likeness).mean(1)))
    return (np.transpose(scores) + np.log(shares_of(np.transpose(scores)))).argmax(1)
