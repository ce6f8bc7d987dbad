"""Chen, Yu, Yin and Teng's ant colony, which finds how many colours there are and roughly where."""

from __future__ import annotations

import numpy as np

_CUBE = 8
_JOINING_CHANCE = 0.5
_MOST_ROUNDS, _SETTLED = 50, 0.5


def _pool(
    groups: np.ndarray, count: int, points: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    totals = np.bincount(groups, weights, count)
    sums = np.stack([np.bincount(groups, weights * feature, count) for feature in points.T], 1)
    return sums / np.maximum(totals, 1e-300)[:, None], totals


def _first_sources(ants: np.ndarray, weights: np.ndarray, radius: float, least_weight: float) -> np.ndarray:
    """The densest spots, each claiming the cubes around it."""
    from scipy.spatial import KDTree

    corners = np.floor(ants / _CUBE)
    order = np.lexsort(corners.T[::-1])
    cube_of = np.concatenate([[0], np.diff(corners[order], axis=0).any(1).cumsum()])
    cubes, unclaimed = _pool(cube_of, cube_of[-1] + 1, ants[order], weights[order])
    tree = KDTree(cubes)
    pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
    sources: list[np.ndarray] = []
    while unclaimed.any():
        around = np.bincount(pairs["i"], unclaimed[pairs["j"]]) * (unclaimed > 0)
        if sources and around.max() < least_weight:
            break
        claimed = pairs["j"][pairs["i"] == around.argmax()]
        sources.append(np.average(cubes[claimed], 0, unclaimed[claimed]))
        unclaimed[claimed] = 0
    return np.array(sources)


def _merged(sources: np.ndarray, weights: np.ndarray, radius: float) -> np.ndarray:
    while len(sources) > 1:
        gaps = np.linalg.norm(sources[:, None] - sources, axis=-1) + np.diag(np.full(len(sources), np.inf))
        pair = list(np.unravel_index(gaps.argmin(), gaps.shape))
        if gaps.min() >= radius:
            break
        sources[pair[0]], weights[pair[0]] = np.average(sources[pair], 0, weights[pair]), weights[pair].sum()
        sources, weights = np.delete(sources, pair[1], 0), np.delete(weights, pair[1])
    return sources


def ant_colony(ants: np.ndarray, weights: np.ndarray, radius: float, min_share: float) -> np.ndarray:
    """The food sources that weighted (ant, feature) colours, in grey levels, settle on."""
    from scipy.spatial.distance import cdist

    least_weight = min_share * weights.sum()
    sources = _first_sources(ants, weights, radius, least_weight)
    for _ in range(_MOST_ROUNDS):
        distances = np.maximum(cdist(sources, ants), 1e-6)
        appeal = (distances <= radius) / distances
        joins = appeal.max(0) > _JOINING_CHANCE * appeal.sum(0)
        means, totals = _pool(appeal.argmax(0), len(sources), ants, weights * joins)
        if not totals.any():
            break
        kept = totals >= min(least_weight, totals.max())
        previous, sources = sources, _merged(means[kept], totals[kept], radius)
        if len(sources) == len(previous) and np.linalg.norm(sources - previous, axis=1).max() < _SETTLED:
            break
    return sources
