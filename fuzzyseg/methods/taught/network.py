"""From features to each class's score: one layer of hinges, so that a class may have several modes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fuzzyseg.core.grid import Grid
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, maximum

_HINGES = 24  # even, as the kernel takes two at a time
_BATCH = 256
_RATE = 0.03
_STRAY = 0.3  # a pixel whose class is less likely than this is probably marked wrongly, and pulls less


class Network(NamedTuple):
    """Each matrix has a column for every output, and its last row is their constant."""

    hinges: np.ndarray
    """From the features."""
    scores: np.ndarray
    """From the features and the hinges."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(pixel, class) scores for a few (pixel, feature) values."""
        grid, planes = Grid.of_samples(features.T, np.ones(len(features)))
        return grid.view(self.score(grid, planes, grid.planes(self.scores.shape[1])))[:, 0, 0].T

    def score(self, grid: Grid, features: Planes, out: Planes) -> Planes:
        weights = tuple(np.ascontiguousarray(matrix.T, np.float32) for matrix in self)
        grid.run(_score, features, weights, out, work=len(self.scores))
        return out

    def favouring(self, favours: np.ndarray) -> Network:
        return self._replace(scores=np.vstack([self.scores[:-1], self.scores[-1] + favours]))


@kernel
def _score(at: At, work: Slots, sums: Slots, features: Planes, weights: tuple, out: Planes) -> None:
    hinges, scores = weights
    count = features.shape[0]
    for feature in range(count):
        work[feature] = features[feature, at]
    for hinge in range(0, len(hinges), 2):
        first, second = 0.0, 0.0
        for feature in range(count):
            value = work[feature]
            first += hinges[hinge, feature] * value
            second += hinges[hinge + 1, feature] * value
        work[count + hinge] = maximum(first + hinges[hinge, count], 0.0)
        work[count + hinge + 1] = maximum(second + hinges[hinge + 1, count], 0.0)
    for k in range(len(scores)):
        total = 0.0
        for term in range(count + len(hinges)):
            total += scores[k, term] * work[term]
        out[k, at] = total + scores[k, count + len(hinges)]


def softmax(scores: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    odds = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -30))
    return odds / odds.sum(-1, keepdims=True)


def shares_of(scores: np.ndarray) -> np.ndarray:
    """The likeliest shares of the classes among pixels with these (pixel, class) log likelihoods."""
    shares = np.ones(scores.shape[1])
    for _ in range(10):
        shares = softmax(scores + np.log(shares)).mean(0) + 1e-4
    return shares


class Examples(NamedTuple):
    features: np.ndarray
    """(pixel, feature)"""
    memberships: np.ndarray
    """(pixel, class)"""
    weights: np.ndarray


def train(examples: Examples, terms: np.ndarray, prices: np.ndarray, steps: int) -> Network:
    """Lower the cross-entropy plus, for each term, its price times (|w| + |w|**2 / 2) of its weights w.

    `terms` makes them from the features and a last 1. The length |w| drives a term that does not help to zero.
    """
    random, count, classes = np.random.default_rng(0), len(prices), examples.memberships.shape[1]
    inputs = (examples.features @ terms[:-1] + terms[-1]).astype(np.float32)
    targets, prices = examples.memberships.astype(np.float32), prices.astype(np.float32)[:, None]
    # One array holds all weights, so that a step is few calls. Columns: the hinges, then the classes.
    weights, gradient, drift, energy = np.zeros((4, count + 1 + _HINGES, _HINGES + classes), np.float32)
    first, constants, second = weights[:count], weights[count], weights[count + 1 :, _HINGES:]
    first[:, :_HINGES] = random.normal(0, 0.5 / count**0.5, (count, _HINGES))
    constants[:_HINGES], second[:] = random.normal(0, 0.3, _HINGES), random.normal(0, 0.3, second.shape)
    batches = random.choice(len(inputs), (steps, _BATCH), p=examples.weights / examples.weights.sum())
    for step, batch in enumerate(batches, 1):
        values, wanted = inputs[batch], targets[batch]
        sums = values @ first + constants
        hinges = np.maximum(sums[:, :_HINGES], 0)
        found = softmax(hinges @ second + sums[:, _HINGES:])
        agreement = (found * wanted).sum(1, keepdims=True)
        errors = (found - wanted) * (agreement / (agreement + _STRAY) / _BATCH)
        back = np.hstack([errors @ second.T * (hinges > 0), errors])
        lengths = np.sqrt((first * first).sum(1, keepdims=True) + 1e-3)
        gradient[:count] = values.T @ back + prices * (1 + 1 / lengths) * first
        gradient[count] = back.sum(0)
        gradient[count + 1 :, _HINGES:] = hinges.T @ errors + prices.min() * second
        # Adam (Kingma and Ba 2015), slowing to a halt over the second half.
        drift += 0.1 * (gradient - drift)
        energy += 0.01 * (gradient * gradient - energy)
        rate = _RATE * min(1, 2 * (1 - (step - 1) / steps)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        weights -= rate * drift / (np.sqrt(energy) + 1e-8)
    folded = terms @ first
    folded[-1] += constants
    direct = folded[:, _HINGES:]
    return Network(folded[:, :_HINGES], np.vstack([direct[:-1], second, direct[-1:]]))
