"""Places the edges that strokes avoid: fuzzy clustering in which each class has a centre around every pixel."""

from __future__ import annotations

from fuzzyseg.methods.taught.features import Sheet
from fuzzyseg.methods.taught.network import Network
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, exp, log, maximum

_LEVELS = range(3)
REACH = 2 * (2 ** len(_LEVELS) - 1)
"""Of one round."""

_TRUST = 0.3  # the weight of the learnt scores, which have already chosen the local centres
_SUREST = 5.0  # the largest lead of one learnt score over another
_TRACE = 1e-4  # of each class, everywhere
_LEAST_VARIANCE = 0.01  # in working units


@kernel
def _limit(at: At, work: Slots, sums: Slots, scores: Planes) -> None:
    best = scores[0, at]
    for k in range(1, scores.shape[0]):
        best = maximum(best, scores[k, at])
    for k in range(scores.shape[0]):
        scores[k, at] = maximum(scores[k, at] - best, -_SUREST)


@kernel
def _to_memberships(at: At, work: Slots, sums: Slots, scores: Planes, valid: Planes, out: Planes) -> None:
    best, total = scores[0, at], 0.0
    for k in range(1, scores.shape[0]):
        best = maximum(best, scores[k, at])
    for k in range(scores.shape[0]):
        work[k] = exp(scores[k, at] - best)
        total += work[k]
    for k in range(scores.shape[0]):
        out[k, at] = (work[k] / total + _TRACE) * valid[at]


@kernel
def _weigh(at: At, work: Slots, sums: Slots, membership: Planes, image: Planes, out: Planes) -> None:
    out[0, at] = membership[at]
    for component in range(image.shape[0]):
        out[component + 1, at] = membership[at] * image[component, at]


@kernel
def _compare(
    at: At, work: Slots, sums: Slots, around: Planes, image: Planes, own: tuple, scatter: Planes
) -> None:
    learnt, membership, scores = own
    share, distance = maximum(around[0, at], 0.5 * _TRACE), 0.0
    for component in range(image.shape[0]):
        difference = image[component, at] - around[component + 1, at] / share
        distance += difference * difference
    scatter[0, at] += membership[at] * distance
    scores[at], membership[at] = _TRUST * learnt[at] + log(share), distance


@kernel
def _charge(at: At, work: Slots, sums: Slots, distances: Planes, variance: Planes, scores: Planes) -> None:
    sharpness = 0.5 / (variance[0, at] + _LEAST_VARIANCE)
    for k in range(scores.shape[0]):
        scores[k, at] -= sharpness * distances[k, at]


def with_edges(sheet: Sheet, network: Network, rounds: int) -> Planes:
    """The network's scores after that many updates of the local centres. Where those coincide, neighbours vote."""
    grid, image, classes = sheet.grid, sheet.levels[0], network.scores.shape[1]
    learnt, scores, memberships, around, scatter = map(sheet.planes, (*3 * [classes], len(image) + 1, 1))
    network.score(grid, sheet.features, learnt)
    grid.run(_limit, learnt)
    for number in range(rounds):
        grid.run(_to_memberships, scores if number else learnt, grid.valid, memberships, work=classes)
        scatter[:] = 0
        for own in zip(learnt, memberships, scores, strict=True):
            grid.run(_weigh, own[1], image, weighted := sheet.scratch(len(around)))
            # This leaves the class's squared distances in place of its memberships.
            grid.run(_compare, sheet.blur(weighted, _LEVELS, around), image, own, scatter)
        grid.run(_charge, memberships, sheet.blur(scatter, _LEVELS, around[:1]), scores)
    return scores
