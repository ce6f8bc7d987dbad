"""A broad multiplicative field: the exponential of a cubic, fitted to a picture's sample."""

from __future__ import annotations

import itertools

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.division import Division, class_means
from fuzzyseg.methods.adaptive.picture import Picture
from fuzzyseg.methods.adaptive.probe import median_of

_DEGREE = 3
_MOST_ROUNDS = 12
_STRONGEST = 2.0  # the logarithm; it only matters where the cubic runs on beyond the objects


def _legendre(size: int) -> np.ndarray:
    x = np.linspace(-1, 1, size)
    return np.array([x**0, x, (3 * x**2 - 1) / 2, (5 * x**3 - 3 * x) / 2])[: min(size, _DEGREE + 1)]


class Cubic:
    """For values measured from the level that a field leaves unchanged. Fields are given by their coefficients."""

    def __init__(self, picture: Picture, values: np.ndarray) -> None:
        self.picture, self.values = picture, values
        self.bases = [_legendre(size) for size in picture.valid.shape]
        products = itertools.product(*(range(len(basis)) for basis in self.bases))
        self.degrees = np.array([degrees for degrees in products if sum(degrees) <= _DEGREE]).T
        self.indices = np.array(np.unravel_index(picture.places, picture.valid.shape))
        self.terms = self._terms_at(self.indices)
        self.sample = picture.sampled(values).astype(float)

    def _terms_at(self, indices: np.ndarray) -> np.ndarray:
        z, y, x = (
            basis[degrees].take(at, 1)
            for basis, degrees, at in zip(self.bases, self.degrees, indices, strict=True)
        )
        return z * y * x

    def field(self, coefficients: np.ndarray) -> np.ndarray:
        table = np.zeros([len(basis) for basis in self.bases])
        table[*self.degrees] = coefficients
        z, y, x = self.bases
        logs = np.tensordot(z.T, y.T @ table @ x, 1)
        return np.exp(logs.clip(-_STRONGEST, _STRONGEST).astype(np.float32))

    def _solved(
        self, terms: np.ndarray, errors: np.ndarray, weights: np.ndarray, now: np.ndarray
    ) -> np.ndarray:
        """A step of least squares. Coefficients have a price, or the field would follow the anatomy."""
        weights = weights / (weights.sum() + 1e-30)
        normal, right = (weighted := terms * weights) @ terms.T, weighted @ errors
        prices, own = (
            constants.STIFFNESS * self.degrees.sum(0) ** 3 * (errors**2 @ weights),
            np.arange(len(now)),
        )
        normal[own, own] += prices
        right[own] -= prices * now
        return np.linalg.solve(normal + 1e-6 * np.eye(len(terms)), right)[: len(now)]

    def from_slopes(self) -> np.ndarray:
        """A start that needs no classes: most pairs of nearby cells differ by the field alone."""
        shape, brightness, pairs = self.picture.valid.shape, self.values.mean(0).clip(1e-3), []
        here = brightness[*self.indices]
        for axis, sign in itertools.product(np.flatnonzero(np.array(shape) > 1), (1, -1)):
            moved = self.indices.copy()
            moved[axis] = (moved[axis] + sign * (shape[axis] // 32 + 1)).clip(0, shape[axis] - 1)
            there = brightness[*moved]
            weights = self.picture.weights * self.picture.valid[*moved] * np.minimum(here, there) ** 2
            pairs.append((self._terms_at(moved) - self.terms, np.log(there / here), weights))
        terms, rises, weights = (np.concatenate(parts, -1) for parts in zip(*pairs, strict=True))
        coefficients = np.zeros(len(terms))
        for _ in range(3):
            errors = rises - coefficients @ terms
            squares = errors**2 / (4 * median_of(errors[weights > weights.mean() / 4] ** 2) + 1e-12)
            coefficients += self._solved(terms, errors, weights / (1 + squares) ** 2, 0 * coefficients)
        return coefficients

    def refitted(self, coefficients: np.ndarray, division: Division, zero: np.ndarray) -> np.ndarray:
        """Alternate between the classes and the field. `division` is of the values plus `zero`."""
        levels, weights = division.centers - zero, self.picture.weights
        for _ in range(_MOST_ROUNDS):
            even = self.sample / np.exp((coefficients @ self.terms).clip(-_STRONGEST, _STRONGEST))
            labels = division.moved_to(levels).assign(even)
            levels = np.where(
                np.bincount(labels, None, len(levels))[:, None],
                class_means(even, weights, labels, len(levels)),
                levels,
            )
            expected = levels.T.take(labels, 1)
            power, rest = (expected**2).sum(0) + 1e-6, even - expected
            trust = 1 / (
                1 + (rest**2).sum(0) / (8 * median_of((rest**2).sum(0)[power > power.mean() / 4]) + 1e-6)
            )
            # Each class's level is one more unknown, so that it need not creep along.
            terms = np.concatenate([self.terms, labels == np.arange(len(levels))[:, None]])
            step = self._solved(
                terms, (rest * expected).sum(0) / power, weights * power * trust, coefficients
            )
            coefficients = coefficients + step
            if abs(step[1:]).max(initial=0) < 1e-3:
                break
        return coefficients
