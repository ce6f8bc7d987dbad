"""Starting centres: optimal ones, which a few hot pixels cannot spoil, and the papers' random ones."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core import histogram
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.settings import Settings

_BINS = 128
_COLOUR_SAMPLE = 4096
_OVERSPLIT = 3
_LEAST_VARIANCE = (SPREAD / 32) ** 2  # keeps a spike of clipped pixels from passing as a class


def optimal_cuts(
    values: np.ndarray, weights: np.ndarray, classes: int, least_variance: float | None = None
) -> np.ndarray:
    """Where each run starts, in the best division of rising `values` into `classes` runs.

    Best is least squared error or, given `least_variance`, Kittler and Illingworth's minimum error
    with that added to each run's variance. Time and memory grow with the square of `len(values)`.
    """
    moments = np.zeros((3, len(values) + 1))
    np.cumsum([weights, weights * values, weights * values**2], 1, out=moments[:, 1:])
    count, total, squares = moments[:, :, None] - moments[:, None, :]  # of the run [column, row)
    is_empty = count <= 0
    count[is_empty] = 1
    cost = squares - total**2 / count
    if least_variance is not None:
        cost = count * np.log((np.maximum(cost, 0) / count + least_variance) / count**2)
    cost[is_empty] = np.inf
    best, choices = cost[:, 0], []
    for _ in range(classes - 1):
        candidates = cost + best
        choices.append(candidates.argmin(1))
        best = candidates[np.arange(len(cost)), choices[-1]]
    cuts = [len(values)]
    for choice in reversed(choices):
        cuts.append(choice[cuts[-1]])
    return np.array([0, *cuts[:0:-1]])


def pool_runs(values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and the weight of each run."""
    pooled = np.add.reduceat(weights, starts)
    return np.add.reduceat(weights * values, starts) / pooled, pooled


def coarsen(levels: np.ndarray, counts: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising levels pooled into at most `bins` even bins, with outliers brought in to the robust spread."""
    clipped = levels.clip(0, SPREAD)
    return pool_runs(
        clipped, counts, np.flatnonzero(np.diff((clipped * (bins / 256)).astype(int), prepend=-1))
    )


def start_from_levels(
    levels: np.ndarray, counts: np.ndarray, classes: int, unequal: bool = False
) -> np.ndarray:
    """The means of the optimal partition; fewer than `classes` if there are fewer levels."""
    if len(levels) <= classes:
        return levels[:, None]
    values, weights = coarsen(levels, counts, max(_BINS, 2 * classes))
    if len(values) < classes:  # the spread is nearly empty, so the outliers must be classes
        starts = np.unique(np.linspace(0, len(levels), max(_BINS, classes), endpoint=False).astype(int))
        values, weights = pool_runs(levels, counts, starts)
    cuts = optimal_cuts(values, weights, classes, _LEAST_VARIANCE if unequal else None)
    return pool_runs(values, weights, cuts)[0][:, None]


def _best_split(points: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The cut across the principal axis that removes most squared error: its gain and the two sides."""
    centered = points - points.mean(0)
    along = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1]
    order = along.argsort(kind="stable")
    if len(points) < 2 or along[order[-1]] - along[order[0]] < 1e-3:
        return 0.0, points, points
    below = np.arange(1, len(points))
    gains = along[order].cumsum()[:-1] ** 2 * len(points) / (below * below[::-1])
    cut = gains.argmax() + 1
    return float(gains[cut - 1]), points[order[:cut]], points[order[cut:]]


def _split_and_merge(points: np.ndarray, classes: int) -> np.ndarray:
    """Greedy splits can cut through a cluster, so make too many and join the cheapest pairs (Ward's rule)."""
    groups = [(points, *_best_split(points))]
    while len(groups) < min(_OVERSPLIT * classes, classes + 16):
        best = max(range(len(groups)), key=lambda index: groups[index][1])
        if groups[best][1] == 0:
            break
        groups += [(side, *_best_split(side)) for side in groups.pop(best)[2:]]
    means = np.array([group[0].mean(0) for group in groups])
    sizes = np.array([len(group[0]) for group in groups], float)
    while len(means) > classes:
        costs = ((means[:, None] - means) ** 2).sum(-1) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        means[a] = np.average(means[[a, b]], 0, sizes[[a, b]])
        sizes[a] += sizes[b]
        means, sizes = np.delete(means, b, 0), np.delete(sizes, b)
    return means


def start_from_pixels(pixels: np.ndarray, classes: int, unequal: bool = False) -> np.ndarray:
    """Up to `classes` centres for a (channel, pixel) float32 sample. `unequal` favours small grey classes."""
    if len(pixels) == 1:
        table = histogram.tally(pixels[0], np.ones(pixels.shape[1], np.uint8))
        return start_from_levels(*histogram.levels(table), classes, unequal)
    points = pixels[:, :: max(1, pixels.shape[1] // _COLOUR_SAMPLE)].T.astype(float)
    tail, ordered = len(points) // 1000, np.sort(points, 0)
    centers = _split_and_merge(points.clip(ordered[tail], ordered[-1 - tail]), classes)
    return centers if len(centers) == classes else _split_and_merge(pixels.T.astype(float), classes)


def random_start(pixels: np.ndarray, classes: int, settings: Settings) -> np.ndarray:
    """Up to `classes` different pixels of a (channel, pixel) sample, or the centres of random memberships."""
    rng, points = np.random.default_rng(settings.seed), pixels.T.astype(float)
    if settings.init == "random-memberships":
        memberships = rng.random((classes, len(points)))
        weights = (memberships / memberships.sum(0)) ** settings.fuzziness
        return weights @ points / weights.sum(1, keepdims=True)
    points = rng.permutation(points)
    return points[np.sort(np.unique(points, axis=0, return_index=True)[1])[:classes]]
