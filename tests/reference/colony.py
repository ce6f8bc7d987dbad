"""The ant colony that gives aco-watershed its class count and starting centres. Points are rows here."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist

from tests.reference.notation import divide

CUBE_SIDE = 8


def pool(points, weights, groups):
    """The weighted mean and the total weight of each group, given as a selection of the points."""
    means = [np.average(points[group], axis=0, weights=weights[group]) for group in groups]
    return np.array(means), np.array([weights[group].sum() for group in groups])


def first_sources(ants, weights, radius, min_weight):
    """Claim the heaviest neighbourhoods of cubes in turn; ties go to the lexicographically first cube."""
    corners = np.floor(ants / CUBE_SIDE)
    groups = [(corners == corner).all(axis=1) for corner in np.unique(corners, axis=0)]
    cubes, cube_weights = pool(ants, weights, groups)
    sources = []
    while len(cubes):
        near = cdist(cubes, cubes) <= radius
        claimed = near[(near * cube_weights).sum(axis=1).argmax()]
        if sources and cube_weights[claimed].sum() < min_weight:
            break
        sources.append(np.average(cubes[claimed], axis=0, weights=cube_weights[claimed]))
        cubes, cube_weights = cubes[~claimed], cube_weights[~claimed]
    return np.array(sources)


def followers(ants, sources, radius):
    """(source, ant): an ant joins the source, if any, that it would choose more than half of the time."""
    delta = np.maximum(cdist(sources, ants), 1e-6)
    attraction = (delta <= radius) / delta
    return divide(attraction, attraction.sum(axis=0)) > 0.5


def merge_close(sources, weights, radius):
    """Merge the closest pair while it is nearer than the radius; the earlier source keeps its place."""
    sources, weights = list(sources), list(weights)
    while len(sources) > 1:
        pairs = itertools.combinations(range(len(sources)), 2)
        gap, a, b = min((np.linalg.norm(sources[a] - sources[b]), a, b) for a, b in pairs)
        if gap >= radius:
            break
        sources[a] = np.average([sources[a], sources[b]], axis=0, weights=[weights[a], weights[b]])
        weights[a] += weights[b]
        del sources[b], weights[b]
    return np.array(sources)


def ant_colony(features, weights, radius=25.0, min_share=0.01):
    """Centres (c, channel), unsorted, for ants with `features` (ant, channel) and positive `weights`."""
    ants, weights = np.asarray(features, dtype=np.float64), np.asarray(weights, dtype=np.float64)
    min_weight = min_share * weights.sum()
    sources = first_sources(ants, weights, radius, min_weight)
    for _ in range(50):
        groups = [group for group in followers(ants, sources, radius) if group.any()]
        if not groups:
            break
        means, totals = pool(ants, weights, groups)
        kept = totals >= min_weight
        kept[totals.argmax()] = True
        previous, sources = sources, merge_close(means[kept], totals[kept], radius)
        if len(sources) == len(previous) and np.linalg.norm(sources - previous, axis=1).max() < 0.5:
            break
    return sources
