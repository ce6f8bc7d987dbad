"""The pieces of fuzzy c-means that kernels are built from: distances, memberships and weighted means."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, exp, log, maximum, minimum, where

SMALLEST_COST = 1e-12


def squared_distance(image: Planes, at: At, centers: np.ndarray, k: int) -> Value:
    total = 0.0
    for channel in range(centers.shape[1]):
        difference = image[channel, at] - centers[k, channel]
        total += difference * difference
    return total


def squared_difference(a: Planes, at: At, b: Planes, other: At) -> Value:
    total = 0.0
    for channel in range(a.shape[0]):
        difference = a[channel, at] - b[channel, other]
        total += difference * difference
    return total


def power(base: Value, exponent: float) -> Value:
    if exponent == 2.0:
        return base * base
    if exponent == 1.0:
        return base
    return exp(exponent * log(maximum(base, 1e-37)))


def to_memberships(work: Slots, classes: int, fuzziness: float) -> Value:
    """Replace the costs D in the first `classes` slots with memberships u, and put u**m in as many after them.

    Returns the pixel's part of the objective, the sum of u**m D.
    """
    lowest = work[0]
    for k in range(1, classes):
        lowest = minimum(lowest, work[k])
    lowest = maximum(lowest, SMALLEST_COST)
    total = 0.0
    for k in range(classes):
        ratio = lowest / maximum(work[k], SMALLEST_COST)
        share = power(ratio, 1.0 / (fuzziness - 1.0))
        work[k], work[classes + k] = share, share * ratio
        total += share
    inverse = 1.0 / total
    inverse_power = power(inverse, fuzziness)
    for k in range(classes):
        work[k] *= inverse
        work[classes + k] *= inverse_power
    return lowest * inverse_power * total


def strongest(work: Slots, classes: int) -> Value:
    """The number, from 1, of the largest of the first `classes` slots."""
    best, label, number = work[0], 1.0, 1.0
    for k in range(1, classes):
        number += 1.0
        label = where(work[k] > best, number, label)
        best = maximum(work[k], best)
    return label


def store(at: At, work: Slots, valid: Planes, memberships: Planes | None) -> None:
    if memberships is not None:
        for k in range(memberships.shape[0]):
            memberships[k, at] = work[k] * valid[at]


def store_label(at: At, work: Slots, classes: int, valid: Planes, labels: Planes | None) -> None:
    if labels is not None:
        labels[0, at] = strongest(work, classes) * valid[at]


def pull(sums: Slots, k: int, weight: Value, image: Planes, at: At, centers: np.ndarray) -> None:
    """Add a pixel to the weighted mean that becomes centre `k`. See `weighted_means`."""
    channels = centers.shape[1]
    for channel in range(channels):
        sums[k * (channels + 1) + channel] += weight * image[channel, at]
    sums[k * (channels + 1) + channels] += weight


def pull_slots(centers: np.ndarray) -> int:
    return centers.size + len(centers)


def weighted_means(totals: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """New centres from the totals of `pull`. One that nothing pulled on stays where it is."""
    totals = totals.reshape(len(centers), -1)
    return np.divide(totals[:, :-1], totals[:, -1:], out=centers.astype(float), where=totals[:, -1:] > 0)


@kernel
def _strongest(at: At, work: Slots, sums: Slots, memberships: Planes, valid: Planes, labels: Planes) -> None:
    for k in range(memberships.shape[0]):
        work[k] = memberships[k, at]
    store_label(at, work, memberships.shape[0], valid, labels)


def harden(grid: Grid, memberships: Planes) -> Planes:
    """Each pixel's strongest class, from 1, as one uint8 plane."""
    labels = grid.planes(1, np.uint8)
    grid.run(_strongest, memberships, grid.valid, labels, work=memberships.shape[0])
    return labels
