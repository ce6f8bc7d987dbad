"""The two steps: memberships from each class's likelihood times a prior from the neighbours, and back."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fuzzyseg.core.fuzzy import squared_distance, strongest
from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.noise import NEVER, is_at
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, anywhere, differ, exp, maximum, minimum, where

# The sums of one class. A sum of differences from its mean follows for each feature.
_AT_LOW, _AT_HIGH, _INSIDE, _INLIERS, _SQUARES, _DIFFERENCES = range(6)
_LEAST_INSIDE = math.log(0.5)


class Mixture(NamedTuple):
    """The classes' likelihoods: a bell, and a pile at each limit. Heights are logarithms."""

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
    def of_bells(cls, means: np.ndarray, variances: np.ndarray | float) -> Mixture:
        zeros = np.zeros(len(means))
        return cls(
            means, zeros + 0.5 / variances, zeros - means.shape[1] / 2 * np.log(variances), zeros, zeros
        )

    def centers(self) -> np.ndarray:
        """The means that the classes would have had without clipping, kept within the limits."""
        if self.high == NEVER:
            return self.means
        piles = np.exp([self.at_low, self.at_high])
        impulses = piles.min(1, keepdims=True) * (len(self.means) > 1)
        tails = ((piles - impulses) / max(1 - impulses.sum(), 1e-6)).clip(1e-9, 1 - 1e-9)
        cuts = 4.91 * (tails**0.14 - (1 - tails) ** 0.14)  # Tukey's approximation of the normal quantile
        heights = np.exp(-(cuts**2) / 2) / math.sqrt(2 * math.pi) / np.maximum(1 - tails.sum(0), 1e-6)
        shifts = heights[0] - heights[1]
        narrowing = np.maximum(1 + (cuts * heights).sum(0) - shifts**2, 0.1)
        means = self.means[:, 0] - shifts * np.sqrt(0.5 / self.sharpness / narrowing)
        means = np.where(tails[0] > 0.6, self.low, np.where(tails[1] > 0.6, self.high, means))
        return means.clip(self.low, self.high)[:, None]

    def least_gap(self) -> float:
        """Between two centres, in their own deviations."""
        centers, variances = self.centers(), 0.5 / self.sharpness
        squares = ((centers[:, None] - centers) ** 2).sum(-1) * 2 / (variances[:, None] + variances)
        return math.sqrt(squares[~np.eye(len(centers), dtype=bool)].min(initial=NEVER))


class Prior(NamedTuple):
    weights: np.ndarray
    """Of a neighbour's vote, for each direction."""
    favours: np.ndarray
    """What each class starts with."""
    kinship: np.ndarray
    """(class, class): what a vote for one is worth to the other. Empty stands for the identity."""
    most: float = NEVER
    """The nats by which the neighbours can set a class back at most, so that strong evidence always wins."""

    @property
    def strength(self) -> float:
        return float(self.weights.sum() / max(len(self.weights), 1))

    @classmethod
    def none(cls, classes: int) -> Prior:
        return cls(np.zeros(0), np.zeros(classes), np.zeros((0, 0)))


def _for_kernel(values: Mixture | Prior) -> tuple:
    return type(values)._make(
        np.array(part, np.float32, order="C") if np.ndim(part) else float(part) for part in values
    )


class _State(NamedTuple):
    memberships: Planes
    labels: Planes
    """One uint8 plane of the strongest class, from 1."""
    updated: Planes
    """Whether the last sweep updated the pixel."""


def normalise(work: Slots, classes: int, best: Value) -> None:
    """Turn the logarithms in the first slots, of which `best` is the highest, into shares."""
    total = 0.0
    for k in range(classes):
        work[k] = exp(work[k] - best)
        total += work[k]
    share = 1.0 / total
    for k in range(classes):
        work[k] *= share


def _likelihood(at: At, image: Planes, mixture: Mixture | None, k: int) -> Value:
    if mixture is None:
        return 0.0
    bell = mixture.peaks[k] - mixture.sharpness[k] * squared_distance(image, at, mixture.means, k)
    # A trace of the bell lets the nearest class win where all have reached the floor.
    score = maximum(bell, mixture.floor + 0.01 * maximum(bell, -300.0))
    score = where(is_at(image[0, at], mixture.high), mixture.at_high[k], score)
    return where(is_at(image[0, at], mixture.low), mixture.at_low[k], score)


def _evidence(at: At, evidence: Planes | None, k: int) -> Value:
    return 0.0 if evidence is None else evidence[k, at]


def _weigh(at: At, work: Slots, image: Planes, model: tuple, previous: Planes, offsets: np.ndarray) -> None:
    """Put the memberships in the first slots of `work`, and use as many after them."""
    mixture, prior, evidence = model
    classes = len(prior.favours)
    for k in range(classes):
        votes = 0.0
        for pair in range(len(prior.weights)):
            votes += prior.weights[pair] * (previous[k, at + offsets[pair]] + previous[k, at - offsets[pair]])
        work[classes + k] = votes
    best = -NEVER
    for k in range(classes):
        score = work[classes + k] if len(prior.kinship) == 0 else 0.0 * work[classes + k]
        for other in range(len(prior.kinship)):
            score += prior.kinship[k, other] * work[classes + other]
        work[k] = score + prior.favours[k]
        best = maximum(best, work[k])
    least, best = best - prior.most, -NEVER
    for k in range(classes):
        score = maximum(work[k], least) + _likelihood(at, image, mixture, k) + _evidence(at, evidence, k)
        work[k], best = score, maximum(best, score)
    normalise(work, classes, best)


def or_on_outline(flags: Value, at: At, labels: Planes, offsets: np.ndarray) -> Value:
    """`flags`, also set where a neighbour has another label."""
    for offset in offsets:
        flags = flags | differ(labels, at, at + offset) | differ(labels, at, at - offset)
    return flags


@kernel
def _update(
    at: At, work: Slots, sums: Slots, image: Planes, model: tuple, inputs: tuple, out: _State
) -> None:
    previous, offsets, valid, bar = inputs
    classes, label = previous.memberships.shape[0], previous.labels[0, at]
    # Every label is below the bar, or none.
    is_due = or_on_outline(label < bar, at, previous.labels, offsets) & (valid[at] > 0.0)
    if anywhere(is_due):
        _weigh(at, work, image, model, previous.memberships, offsets)
        label = where(is_due, strongest(work, classes), label)
    # After two idle sweeps in a row, both states are the same.
    if anywhere(is_due | (previous.updated[at] > 0.0)):
        for k in range(classes):
            out.memberships[k, at] = where(is_due, work[k], previous.memberships[k, at])
        out.labels[0, at] = label
    out.updated[at] = where(is_due, 1.0, 0.0)


@kernel
def _gather(
    at: At, work: Slots, sums: Slots, image: Planes, model: tuple, memberships: Planes, counted: Planes
) -> None:
    (mixture, tail), features = model, image.shape[0]
    least = tail * tail
    for k in range(len(mixture.peaks)):
        work[k] = squared_distance(image, at, mixture.means, k)
        least = minimum(least, work[k])
    low = where(is_at(image[0, at], mixture.low), counted[at], 0.0)
    high = where(is_at(image[0, at], mixture.high), counted[at], 0.0)
    for k in range(len(mixture.peaks)):
        first, membership = k * (_DIFFERENCES + features), memberships[k, at]
        squared, inside = work[k], membership * (counted[at] - low - high)
        is_inlier = mixture.peaks[k] - mixture.sharpness[k] * squared > mixture.floor
        inlier = where(is_inlier | (squared <= least), inside, 0.0)
        sums[first + _AT_LOW] += membership * low
        sums[first + _AT_HIGH] += membership * high
        sums[first + _INSIDE] += inside
        sums[first + _INLIERS] += inlier
        sums[first + _SQUARES] += inlier * squared
        for feature in range(features):
            sums[first + _DIFFERENCES + feature] += inlier * (image[feature, at] - mixture.means[k, feature])


class Sweeper:
    """Holds the memberships. A sweep updates every pixel at once, from its neighbours' previous ones."""

    def __init__(self, grid: Grid, offsets: np.ndarray, classes: int) -> None:
        self.grid, self.offsets = grid, offsets
        self._now, self._spare = (
            _State(grid.planes(classes), grid.planes(1, np.uint8), grid.plane(np.uint8)) for _ in range(2)
        )

    @property
    def memberships(self) -> Planes:
        return self._now.memberships

    @property
    def labels(self) -> Planes:
        return self._now.labels

    def sweep(
        self,
        image: Planes,
        mixture: Mixture | None,
        prior: Prior,
        everywhere: bool = True,
        evidence: Planes | None = None,
    ) -> None:
        """Unless `everywhere`, only pixels with a neighbour of another class are updated.

        `evidence` holds a log likelihood for each class, beside the mixture's or in its place.
        """
        grid, model = self.grid, (mixture and _for_kernel(mixture), _for_kernel(prior), evidence)
        inputs = self._now, self.offsets, grid.valid, NEVER * everywhere
        grid.run(_update, image, model, inputs, self._spare, work=2 * len(prior.favours))
        self._now, self._spare = self._spare, self._now
        grid.mirror(self.memberships)
        grid.mirror(self.labels)

    def means(self, image: Planes, near: np.ndarray, reach: float = NEVER) -> np.ndarray:
        """Each class's mean of the channels. Those are `near` these, and pixels far beyond `reach` are specks."""
        bells = Mixture.of_bells(near, 1.0)
        return self.refit(image, bells._replace(floor=bells.peaks[0] - min(2 * reach**2, NEVER)))[0].means

    def refit(
        self,
        image: Planes,
        mixture: Mixture,
        outliers: float = 1e-7,
        soft: tuple[bool, ...] = (False, False),
        tail: float = 0.0,
    ) -> tuple[Mixture, np.ndarray]:
        """The mixture that suits the memberships, with that share of outliers, and each class's pixels.

        `soft` says for each limit whether values fade into it. Within `tail` of it, no pixel is an outlier to
        its nearest class.
        """
        classes, features = mixture.means.shape
        arguments = image, (_for_kernel(mixture), tail), self.memberships, self.grid.counted
        sums = self.grid.run(_gather, *arguments, work=classes, sums=classes * (_DIFFERENCES + features))
        sums = sums.reshape(classes, -1)
        inliers = sums[:, _INLIERS] + 1e-3
        shifts = sums[:, _DIFFERENCES:] / inliers[:, None]
        scatter = np.maximum(sums[:, _SQUARES] - inliers * (shifts**2).sum(1), 0) / features
        # Were a flat class as narrow as it is, every pixel of a soft edge would be an outlier.
        gaps = ((mixture.means[:, None] - mixture.means) ** 2).sum(-1)
        scatter = np.maximum(
            scatter, inliers * min(gaps[gaps > 0].tolist(), default=0) / constants.WIDEST_GAP**2
        )
        pooled = scatter.sum() / inliers.sum() + 0.01
        variances = pooled * ((scatter / pooled + 10) / (inliers + 10)) ** constants.OWN_SPREAD
        # A limit that few pixels reach goes to the class nearest to it.
        counts = sums[:, :_INLIERS] + [1e-3, 1e-3, 1]
        sizes = sums[:, :_INLIERS].sum(1)
        present = np.flatnonzero((sizes > 0.5) | (sizes.max() <= 0.5))
        outermost = present[[mixture.means[present, 0].argmin(), mixture.means[present, 0].argmax()]]
        counts[outermost, [_AT_LOW, _AT_HIGH]] += 1
        at_low, at_high, inside = np.log(counts / counts.sum(1, keepdims=True)).T
        # However much paper is pure white, the pixels that are nearly white are paper too.
        inside[outermost[[*soft]]] = np.maximum(inside[outermost[[*soft]]], _LEAST_INSIDE)
        peaks = inside - features / 2 * np.log(2 * math.pi * variances)
        floor = math.log(outliers) - features * math.log(max(SPREAD, 6 * math.sqrt(pooled)))
        bells = mixture.means + shifts, 0.5 / variances, peaks
        return Mixture(*bells, at_low, at_high, mixture.low, mixture.high, floor), sizes
