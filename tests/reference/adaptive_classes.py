"""How `adaptive` finds its classes: a tone curve, a few candidate divisions, and one score to choose by."""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.reference.notation import distances


def class_means(x, labels):
    return np.array([x[:, labels == k].mean(1) for k in range(labels.max() + 1)])


def tone(x, space):
    """The k of ln(x + k) under which local deviations are likeliest to follow one exponential law."""
    grey = x.mean(0, keepdims=True)
    levels = space.blurred(grey, 1.2)
    counts = space.blurred(grey == grey.min(), 1.2) < 1e-4  # a cut-out ground has no roughness
    deviations = np.sqrt(space.blurred((grey - levels) ** 2, 1.2))
    deviations = deviations.clip(0, np.sort(deviations[0])[grey.size * 9 // 10])  # nor are edges roughness
    deviations, levels = deviations[counts], levels.clip(0)[counts]
    costs = {None: np.log(deviations.mean())}
    for steps, k in enumerate(255 * np.array([1, 0.3, 0.1, 0.03, 0.01, 0.003]), 1):
        costs[k] = np.log(np.mean(deviations / (levels + k))) + np.log(levels + k).mean() + 0.02 * steps
    return min(costs, key=costs.get)


# Divisions of the values, which know nothing of space


class Division:
    """Gaussian classes with one covariance. `rarity` is how much a class's small size counts against it."""

    def __init__(self, x, labels, rarity=0.0):
        _, self.labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self.count, self.shares, self.rarity = len(sizes), sizes / sizes.sum(), rarity
        self.centers = class_means(x, self.labels)
        rest, ridge = x - self.centers[self.labels].T, 0.002 * x.var(1).sum() * np.eye(len(x))
        self.covariance = rest @ rest.T / len(labels) + ridge
        self.saving = np.linalg.slogdet(np.cov(x, bias=True) + ridge)[1] / 2 - self.cost(1)

    def cost(self, rarity):
        """The nats that it takes to name a pixel's class and then its value."""
        return np.linalg.slogdet(self.covariance)[1] / 2 - rarity * self.shares @ np.log(self.shares)

    def squares(self, x, centers):
        """(k, i): squared distances, in deviations."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.covariance))
        return distances(whiten @ x, centers @ whiten.T)

    def assign(self, x, centers=None):
        squares = self.squares(x, self.centers if centers is None else centers)
        return (self.rarity * np.log(self.shares)[:, None] - squares / 2).argmax(0)

    def least_gap(self):
        return np.sqrt(np.sort(self.squares(self.centers.T, self.centers), 0)[1:].min(initial=np.inf))


def bins_of(values, count):
    return np.unique(((values - values.min()) / np.ptp(values) * count).astype(int), return_inverse=True)[1]


def binned(x):
    """Grey values are divided as the means of 512 bins."""
    bins = bins_of(x[0], 512)
    return x if len(x) > 1 else (np.bincount(bins, x[0]) / np.bincount(bins))[None, bins]


def settled(x, labels, rarity):
    for _ in range(4):
        labels = Division(x, labels, rarity).assign(x)
    return Division(x, labels, rarity)


def principal(x):
    """The values along their first three principal axes, with brighter higher."""
    axes = np.linalg.eigh(np.atleast_2d(np.cov(x)))[1].T[::-1][:3]
    return axes * np.sign(axes.sum(1, keepdims=True)) @ x


def cut(values, classes):
    """Otsu's thresholds among 64 bins."""
    bins = bins_of(values, 64)
    sizes, sums = ([0, *np.bincount(bins, weights).cumsum().tolist()] for weights in (None, values))

    @cache
    def best(stop, runs):
        """The squares that `runs` runs of the first bins explain, and where they start."""
        if runs == 0:
            return (-np.inf if stop else 0), ()
        options = [(-np.inf, ())]
        for start in range(stop):
            explained, starts = best(start, runs - 1)
            explained += (sums[stop] - sums[start]) ** 2 / (sizes[stop] - sizes[start])
            options.append((explained, (*starts, start)))
        return max(options)

    return np.digitize(bins, best(bins.max() + 1, classes)[1])


def grouped(x, classes):
    """Split into three times too many groups, then join the cheapest pairs (Ward's rule)."""

    def joining_cost(pair):
        a, b = pair
        return ((a.mean(1) - b.mean(1)) ** 2).sum() / (1 / a.shape[1] + 1 / b.shape[1])

    def halves(group):
        along, size = principal(group)[0], group.shape[1]
        below = np.arange(1, size)
        gains = np.sort(along - along.mean()).cumsum()[:-1] ** 2 * size / (below * (size - below))
        return gains.max(), np.split(group[:, along.argsort()], [gains.argmax() + 1], 1)

    groups = [x]
    while len(groups) < 3 * classes:
        groups.sort(key=lambda group: halves(group)[0] if group.shape[1] > 1 else 0)
        groups += halves(groups.pop())[1]
    while len(groups) > classes:
        a, b = min(itertools.combinations(groups, 2), key=joining_cost)
        groups = [np.c_[a, b], *(group for group in groups if group is not a and group is not b)]
    return distances(x, np.array([group.mean(1) for group in groups])).argmin(0)


def even(x, classes):
    """By least squares. Colours are also grouped without their first axis, which is often the lighting."""
    views = principal(x)
    if len(x) > 1 and classes > 2:
        starts = [cut(views[0], classes), grouped(x, classes), grouped(views[1:], classes)]
    else:
        starts = [cut(view, classes) for view in views[:2]]
    return min((settled(x, start, 0) for start in starts), key=lambda found: (-found.count, found.cost(0.7)))


def divisions(x, classes):
    """The even one; and fewer classes, plus the dark tail, the bright tail, the widest gap or both tails."""
    x = binned(x)
    yield even(x, classes)
    parent, view = even(x, classes - 1), principal(x)[0]

    def with_tail(division, side):
        ends = np.quantile(side, [0.001, 0.003, 0.01, 0.03, 0.1, 0.2], method="inverted_cdf")
        starts = [np.where(side <= end, classes, division.labels) for end in ends]
        return settled(x, min(starts, key=lambda labels: Division(x, labels).cost(1)), 0.7)

    yield from (with_tail(parent, view), with_tail(parent, -view))
    if parent.count > 1:
        levels = np.sort(class_means(view[None], parent.labels)[:, 0])
        low, high = max(itertools.pairwise(levels), key=np.ptp)
        yield settled(
            x, np.where(abs(view - (low + high) / 2) < (high - low) / 4, classes, parent.labels), 0.7
        )
        both = with_tail(with_tail(even(x, classes - 2), view), -view)
        yield from [both] * bool(both.least_gap() > 4)


# The score


def halved(planes, axes):
    """Sums of pairs. An odd axis has one or three in its middle, so that a flip changes nothing."""
    for axis in axes:
        size = planes.shape[1 + axis]
        side = [2] * (size // 4)
        lengths = [*side, size % 4, *side] if size % 4 else side * 2
        planes = np.add.reduceat(planes, np.cumsum([0, *lengths[:-1]]), 1 + axis)
    return planes


def explained(x, space, members):
    """The root of the nats by which the steps of `members` explain those of the picture, over four octaves."""
    planes, nats = space.to_image(np.vstack([np.ones(x.shape[1]), x, members])), []
    for _ in range(4):
        counts, steps = planes[0], []
        for axis in space.fine_axes:
            weights = np.minimum(np.delete(counts, 0, axis), np.delete(counts, -1, axis)) / counts.max()
            steps += [
                (np.diff(planes[1:] / np.maximum(counts, 1), 1, 1 + axis) * weights).reshape(
                    len(planes) - 1, -1
                )
            ]
        edges, outlines = np.split(np.hstack(steps), [len(x)])
        energy = edges @ edges.T + 0.01 * (edges**2).sum() * np.eye(len(x))
        fitted = edges @ np.linalg.pinv(outlines) @ outlines
        nats.append(np.log(np.linalg.det(energy) / np.linalg.det(energy - fitted @ fitted.T)) / 2)
        planes = halved(planes, space.fine_axes)
    return np.sqrt(np.mean(nats))


def outline(space, labels):
    """The share of neighbouring pairs that lie in two classes."""
    others = [space.at(step, "constant") for step in space.units[space.fine_axes]]
    return np.concatenate([(labels[other] != labels)[other >= 0] for other in others]).mean()


def levelness(x, space, division, labels):
    """A class with next to no level pixels is only the slope between two others."""
    if division.count < 3:
        return np.ones(division.count)
    squared_gaps = np.sort(distances(division.centers.T, division.centers), 0)[1]
    is_level = space.steepness(space.blurred(x, 0.6)) < 0.02 * squared_gaps[labels]
    shares = class_means(is_level[None], labels)[:, 0] + 1e-9
    return shares / np.sort(shares)[-2]


class Candidate(NamedTuple):
    levelness: np.ndarray
    score: float
    clarity: float
    division: Division
    labels: np.ndarray

    @property
    def real_classes(self):
        return np.count_nonzero(self.levelness >= 1 / 10)

    @property
    def is_obvious(self):
        found = self.division
        return self.levelness.min() >= 1 / 3 and found.least_gap() > 6.5 and found.shares.min() > 0.04

    @property
    def is_clear(self):
        return self.is_obvious or self.score > 0.3


def scored(x, space, values, division):
    """For a division of `values`, which are the picture `x` after any blur and correction."""
    labels = division.assign(values)
    members = labels == np.c_[1 : division.count]
    clarity = explained(x, space, members) - 1.8 * np.sqrt(outline(space, labels)) if len(members) else 0
    score = clarity + 0.2 * np.clip(division.saving, 0, 0.5)
    return Candidate(levelness(x, space, division, labels), score, clarity, division, labels)


def best(candidates):
    return max(candidates, key=lambda found: (found.real_classes, found.score))


def leader(x, space, classes):
    """An obvious even division; or else the best candidate, under wider blurs for as long as they pay."""
    blurs, tried = [space.blurred(x, width) for width in (0.6, 1.2, 2.4)], []
    for values, least in zip(blurs, (0, 0, 0.08), strict=True):
        found = scored(x, space, values, even(binned(values), classes))
        if found.division.count == classes and found.is_obvious and found.division.shares.min() > least:
            return found
    for values in blurs:
        tried.append([scored(x, space, values, division) for division in divisions(values, classes)])
        found = best(itertools.chain(*tried))
        is_rising = len(tried) == 1 or found is best(tried[-1]) or tried[-1][0].score > tried[-2][0].score
        if found.score > 0.1 and not is_rising:
            break
    return found


def class_scores(x, space):
    """Each number of classes that are all real, with its score less its price, up to four past the best."""
    scores = {1: 0}
    for classes in range(2, 13):
        if (found := leader(x, space, classes)).real_classes == classes:
            score, highest = found.score - 0.1 - 0.015 * (classes - 2), max(scores.values())
            has_peaks = found.division.shares.min() > 0.08 and found.division.least_gap() > 4
            is_sure = found.is_obvious or (has_peaks and score > highest - 0.1)
            scores[classes] = max(score, highest + 0.015) if is_sure else score
        if classes > max(scores, key=scores.get) + 3:
            break
    return scores
