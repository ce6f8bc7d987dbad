"""The two steps of fuzzy c-means, with the optional terms that the published methods add to the cost.

Slots of `work`, for c classes: c costs that become the memberships u, c of u**m, c kernel values of
the pixel, c of the second image, and then one weight for each neighbour.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fuzzyseg.core.fuzzy import (
    power,
    pull,
    pull_slots,
    squared_distance,
    store,
    store_label,
    to_memberships,
)
from fuzzyseg.core.grid import Grid, Window
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, exp, minimum, where


class Data(NamedTuple):
    image: Planes
    centers: np.ndarray
    fuzziness: float
    sharpness: float | None = None
    """1/h of the Gaussian kernel K, for the cost 1 - K. None is the squared Euclidean distance."""


class SecondImage(NamedTuple):
    planes: Planes
    weight: float
    leniency: float
    """The share of a pixel's lowest own cost that is taken off all of its costs."""


class Neighbours(NamedTuple):
    """The fuzzy factor: the sum over neighbours of weight * (1 - u)**m * cost."""

    window: Window
    weights: np.ndarray
    memberships: Planes
    stored: Planes | None
    """(1 - u)**m * cost from `_store_penalties`, for when that is too dear to work out at each neighbour."""
    variation: Planes | None
    """The local coefficient of variation, its window mean, and the log of its softmin's denominator."""


class Terms(NamedTuple):
    residual: Planes | None = None
    second: SecondImage | None = None
    neighbours: Neighbours | None = None
    unit: float = 1.0
    """What the published cost was divided by. Only the objective shows it."""


class Outputs(NamedTuple):
    valid: Planes
    counted: Planes | None
    memberships: Planes | None
    labels: Planes | None


def cost_of(distance: Value, sharpness: float | None) -> Value:
    if sharpness is None:
        return distance
    t = distance * sharpness
    # The series keeps the precision that 1 - exp(-t) loses near a centre.
    return where(t < 0.02, t * (1.0 - t * (0.5 - t * 0.16666667)), 1.0 - exp(-t))


def _own_costs(at: At, work: Slots, data: Data, sharpness: float | None) -> None:
    classes = len(data.centers)
    for k in range(classes):
        work[k] = cost_of(squared_distance(data.image, at, data.centers, k), sharpness)
        if sharpness is not None:
            work[2 * classes + k] = 1.0 - work[k]


def _add_residual(at: At, work: Slots, classes: int, residual: Planes | None) -> None:
    if residual is not None:
        for k in range(classes):
            work[k] += residual[0, at]


def _add_second(at: At, work: Slots, data: Data, second: SecondImage | None) -> Value:
    """Returns what was taken off each cost."""
    rebate = 0.0
    if second is not None:
        classes, lowest = len(data.centers), work[0]
        for k in range(1, classes):
            lowest = minimum(lowest, work[k])
        rebate = second.leniency * lowest
        for k in range(classes):
            cost = cost_of(squared_distance(second.planes, at, data.centers, k), data.sharpness)
            work[k] += second.weight * cost - rebate
            work[3 * classes + k] = second.weight * (1.0 - cost)
    return rebate


def _weigh_neighbours(
    at: At, work: Slots, first: int, neighbours: Neighbours, variation: Planes | None
) -> None:
    if variation is not None:
        for j in range(len(neighbours.weights)):
            local = variation[0, at + neighbours.window.offsets[j]]
            share = exp(minimum(-local - variation[2, at], 0.0))
            work[first + j] = neighbours.weights[j] * where(
                local < variation[1, at], 2.0 + share, 2.0 - share
            )


def _weight(work: Slots, first: int, j: int, weights: np.ndarray, variation: Planes | None) -> Value:
    return weights[j] if variation is None else work[first + j]


def _doubt(at: At, k: int, data: Data, neighbours: Neighbours) -> Value:
    return neighbours.window.valid[at] * power(1.0 - neighbours.memberships[k, at], data.fuzziness)


def _penalty(at: At, k: int, data: Data, neighbours: Neighbours, stored: Planes | None) -> Value:
    if stored is not None:
        return stored[k, at]
    cost = cost_of(squared_distance(data.image, at, data.centers, k), data.sharpness)
    return _doubt(at, k, data, neighbours) * cost


def _add_neighbours(at: At, work: Slots, data: Data, neighbours: Neighbours | None) -> None:
    if neighbours is not None:
        classes = len(data.centers)
        _weigh_neighbours(at, work, 4 * classes, neighbours, neighbours.variation)
        for k in range(classes):
            total = work[k]
            for j in range(len(neighbours.weights)):
                penalty = _penalty(at + neighbours.window.offsets[j], k, data, neighbours, neighbours.stored)
                total += _weight(work, 4 * classes, j, neighbours.weights, neighbours.variation) * penalty
            work[k] = total


def _pull_centers(
    at: At,
    work: Slots,
    sums: Slots,
    data: Data,
    counted: Planes | None,
    sharpness: float | None,
    second: SecondImage | None,
) -> None:
    if counted is not None:
        classes = len(data.centers)
        for k in range(classes):
            weight = work[classes + k] * counted[at]
            own = weight if sharpness is None else weight * work[2 * classes + k]
            pull(sums, k, own, data.image, at, data.centers)
            if second is not None:
                pull(sums, k, weight * work[3 * classes + k], second.planes, at, data.centers)


def _pull_by_neighbours(
    at: At, work: Slots, sums: Slots, data: Data, counted: Planes, neighbours: Neighbours | None
) -> None:
    if neighbours is not None:
        classes = len(data.centers)
        _weigh_neighbours(at, work, 4 * classes, neighbours, neighbours.variation)
        for k in range(classes):
            own = work[classes + k] * counted[at]
            for j in range(len(neighbours.weights)):
                near = at + neighbours.window.offsets[j]
                weight = _weight(work, 4 * classes, j, neighbours.weights, neighbours.variation)
                stored = _penalty(near, k, data, neighbours, neighbours.stored)
                pull(sums, k, own * weight * stored, data.image, near, data.centers)


def _update(at: At, work: Slots, data: Data, terms: Terms) -> Value:
    """Leave the memberships in `work`, and return the pixel's part of the objective."""
    classes = len(data.centers)
    _own_costs(at, work, data, data.sharpness)
    _add_residual(at, work, classes, terms.residual)
    rebate = _add_second(at, work, data, terms.second)
    _add_neighbours(at, work, data, terms.neighbours)
    return to_memberships(work, classes, data.fuzziness) + rebate


@kernel
def _sum_objective(at: At, work: Slots, sums: Slots, data: Data, terms: Terms, counted: Planes) -> None:
    sums[0] += _update(at, work, data, terms) * counted[at]


@kernel
def _partition(at: At, work: Slots, sums: Slots, data: Data, terms: Terms, out: Outputs) -> None:
    classes = len(data.centers)
    _update(at, work, data, terms)
    store(at, work, out.valid, out.memberships)
    store_label(at, work, classes, out.valid, out.labels)
    _pull_centers(at, work, sums, data, out.counted, data.sharpness, terms.second)


@kernel
def _sum_pulls(
    at: At, work: Slots, sums: Slots, data: Data, terms: Terms, memberships: Planes, counted: Planes
) -> None:
    classes = len(data.centers)
    _own_costs(at, work, data, data.sharpness)
    _add_second(at, work, data, terms.second)
    for k in range(classes):
        work[classes + k] = power(memberships[k, at], data.fuzziness)
    _pull_centers(at, work, sums, data, counted, data.sharpness, terms.second)
    _pull_by_neighbours(at, work, sums, data, counted, terms.neighbours)


@kernel
def _store_penalties(
    at: At, work: Slots, sums: Slots, data: Data, neighbours: Neighbours, out: Planes
) -> None:
    for k in range(len(data.centers)):
        out[k, at] = _penalty(at, k, data, neighbours, None)


@kernel
def _store_pulls(
    at: At, work: Slots, sums: Slots, data: Data, sharpness: float | None, neighbours: Neighbours, out: Planes
) -> None:
    for k in range(len(data.centers)):
        doubt = _doubt(at, k, data, neighbours)
        out[k, at] = doubt if sharpness is None else doubt - _penalty(at, k, data, neighbours, None)


def _work_slots(data: Data, terms: Terms) -> int:
    is_weighed = terms.neighbours is not None and terms.neighbours.variation is not None
    return 4 * len(data.centers) + (len(terms.neighbours.weights) if terms.neighbours and is_weighed else 0)


def _ready_neighbours(grid: Grid, data: Data, neighbours: Neighbours | None) -> None:
    if neighbours:
        if neighbours.stored is not None:
            grid.run(_store_penalties, data, neighbours, neighbours.stored)
        grid.mirror(neighbours.memberships if neighbours.stored is None else neighbours.stored)


def objective(grid: Grid, data: Data, terms: Terms, counted: Planes) -> float:
    """The sum of u**m times the cost, for the memberships that `partition` would give."""
    _ready_neighbours(grid, data, terms.neighbours)
    total = grid.run(_sum_objective, data, terms, counted, work=_work_slots(data, terms), sums=1)[0]
    return float(total * terms.unit)


def partition(
    grid: Grid,
    data: Data,
    terms: Terms,
    *,
    counted: Planes | None = None,
    memberships: Planes | None = None,
    labels: Planes | None = None,
) -> np.ndarray:
    """Update the memberships, writing those outputs that are given.

    With `counted`, each pixel's weight, the same pass returns the sums that make the next centres.
    """
    _ready_neighbours(grid, data, terms.neighbours)
    out = Outputs(grid.valid, counted, memberships, labels)
    sums = 0 if counted is None else pull_slots(data.centers)
    return grid.run(_partition, data, terms, out, work=_work_slots(data, terms), sums=sums)


def pulls(grid: Grid, data: Data, terms: Terms, memberships: Planes) -> np.ndarray:
    """The sums for given memberships. With `terms.neighbours`, the fuzzy factor pulls on the centres too."""
    if neighbours := terms.neighbours:
        grid.run(_store_pulls, data, data.sharpness, neighbours, neighbours.stored)
        grid.mirror(neighbours.stored)
    slots = {"work": _work_slots(data, terms), "sums": pull_slots(data.centers)}
    return grid.run(_sum_pulls, data, terms, memberships, grid.counted, **slots)
