"""A multiplicative bias field: the exponential of a polynomial, fitted to a sample of the pixels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuzzyseg.core.smooth_fields import PolynomialField, expand
from fuzzyseg.engine.scale import SPREAD
from fuzzyseg.engine.scene import Scene
from fuzzyseg.methods.adaptive.noise import is_at
from fuzzyseg.methods.adaptive.partition import Cloud, class_means, nearest, tamed
from fuzzyseg.methods.adaptive.probe import Probe
from fuzzyseg.methods.adaptive.start import Search, outline_cost
from fuzzyseg.runtime.lanes import Planes

_DEGREE = 3
_STIFFNESS = np.array([0, 0.6, 1.8, 11])  # by degree; a limp field follows the anatomy
_SAMPLE = 1 << 15
_LAG = 6
_MOST_ROUNDS = 20
_SETTLED = 1e-3
_STRONGEST = 2.0  # the logarithm; it only matters where the polynomial runs on beyond the objects


def zero_of(scene: Scene) -> float:
    """The working value that a field leaves unchanged. A mostly negative image has no true zero."""
    return scene.scale.zero if scene.scale.zero < SPREAD / 2 else scene.scale.lowest


def corrected(scene: Scene, field: Planes) -> Scene:
    """Pixels at a limit stay there, so that they still count as clipped."""
    image, zero = scene.image, zero_of(scene)
    stays = is_at(image, scene.scale.lowest) | is_at(image, scene.scale.highest) | (scene.grid.valid == 0)
    return replace(scene, image=scene.grid.mirror(np.where(stays, image, (image - zero) / field + zero)))


def fit_field(search: Search, centers: int | np.ndarray) -> Planes:
    """The field for a number of classes, which averages 1, or for classes with the given centres."""
    fitter, grid = _Fitter(search, centers if isinstance(centers, int) else len(centers)), search.scene.grid
    fits = [fitter.refined(start, centers) for start in (np.zeros(len(fitter.terms)), fitter.from_slopes())]
    polynomial, field = fitter.polynomial, grid.planes(1)
    coefficients = np.zeros(len(polynomial.used))
    coefficients[polynomial.used] = min(fits, key=lambda fit: fit[0])[1]
    expand(grid, coefficients.reshape(polynomial.sizes), polynomial.bases, field[0])
    return np.exp(field.clip(-_STRONGEST, _STRONGEST, out=field), out=field)


class _Fitter:
    def __init__(self, search: Search, classes: int) -> None:
        scene = search.scene
        self.grid, self.zero = scene.grid, zero_of(scene)
        self.probe = probe = Probe(scene, _SAMPLE)
        self.polynomial = PolynomialField(scene.grid, _DEGREE)
        self.degrees = np.unravel_index(np.flatnonzero(self.polynomial.used), self.polynomial.sizes)
        # The field itself passes for contrast, so the classes are closer than they seem.
        self.smoothed = search.smooth(max(search.first_width(classes + 2), 0.55))
        self.values = probe.read(self.smoothed).astype(float) - self.zero
        self.unsmoothed = tamed(probe.read(search.cleaned)) - self.zero
        self.terms = self._terms_at(probe.places)
        # Pixels on edges are mixtures, and saturated ones hide the field.
        is_saturated = is_at(probe.read(scene.image), scene.scale.highest).any(0)
        self.weights = (
            probe.weights * np.where(is_saturated, 1e-3, 1) / (1 + probe.slopes(self.smoothed)) ** 2
        )

    def _terms_at(self, places: np.ndarray) -> np.ndarray:
        polynomial, terms = self.polynomial, np.float32(1)
        indices = np.unravel_index(places - self.grid.origin, self.grid.padded)
        for basis, degree, index, border in zip(
            polynomial.bases, self.degrees, indices, self.grid.border, strict=True
        ):
            terms = terms * basis[degree].astype(np.float32).take(index - border, 1)
        return np.asarray(terms)

    def from_slopes(self) -> np.ndarray:
        """A start that needs no classes: most pairs of nearby pixels differ by the field alone."""
        here, pairs = self.probe.places[::4], []
        brightness = self.values[:, ::4].mean(0).clip(1e-3)
        for step in self.probe.axes:
            there = here + _LAG * step
            there = np.where(self.grid.counted.take(there, mode="clip"), there, here)
            other = (self.smoothed[:, there].mean(0) - self.zero).clip(1e-3)
            weights = self.weights[::4] * np.minimum(brightness, other) ** 2 * (there != here)
            pairs.append((self._terms_at(there) - self.terms[:, ::4], np.log(other / brightness), weights))
        terms, rises, weights = (np.concatenate(parts, -1) for parts in zip(*pairs, strict=True))
        coefficients = np.zeros(len(terms))
        for tolerance in (0.1, 0.05, 0.03):
            errors = (rises - coefficients @ terms) / tolerance
            coefficients = np.linalg.solve(*_normal_equations(terms, rises, weights / (1 + errors**2) ** 2))
        return coefficients

    def _gains(self, coefficients: np.ndarray) -> np.ndarray:
        return np.exp((coefficients.astype(np.float32) @ self.terms).clip(-_STRONGEST, _STRONGEST))

    def _normalise(self, coefficients: np.ndarray) -> None:
        """Make the field average 1 over the pixels that are not black."""
        weights = self.probe.weights * (self.values.max(0) > SPREAD / 20) + 1e-30
        coefficients[0] -= np.log(np.average(self._gains(coefficients), weights=weights))

    def refined(self, coefficients: np.ndarray, centers: int | np.ndarray) -> tuple[float, np.ndarray]:
        """Alternate between the classes and the field. Returns the cost and the coefficients."""
        self._normalise(coefficients)
        if is_free := isinstance(centers, int):
            cloud = Cloud(self.values / self._gains(coefficients) + self.zero, self.weights, 0.0, 1.0)
            centers = cloud.least_squares(centers).centers
        levels = np.asarray(centers) - self.zero
        for _ in range(_MOST_ROUNDS):
            values = self.values / self._gains(coefficients)
            labels = nearest(values, levels)
            expected, terms = levels.T.take(labels, 1), self.terms
            power = (expected**2).sum(0) + 1e-6
            if is_free:  # each class's level is one more unknown, so that it need not creep along
                terms = np.concatenate([terms, labels == np.arange(len(levels))[:, None]])
            errors = ((values - expected) * expected).sum(0) / power
            step = self._step(coefficients, terms, errors, self.weights * power)
            coefficients = coefficients + step[: len(coefficients)]
            if is_free:
                levels = class_means(
                    self.values / self._gains(coefficients), self.weights, labels, len(levels)
                )
            if abs(step).max() < _SETTLED:
                break
        cost = self._cost(self._gains(coefficients), levels)
        if is_free:
            self._normalise(coefficients)
        return cost, coefficients

    def _step(
        self, now: np.ndarray, terms: np.ndarray, errors: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Least squares, at a price for the coefficients that `now` would then have."""
        normal, right = _normal_equations(terms, errors, weights)
        misfit = errors**2 @ weights / (weights.sum() + 1e-30)
        prices, own = misfit * _STIFFNESS[np.sum(self.degrees, 0)], np.arange(len(now))
        normal[own, own] += prices
        right[own] -= prices * now
        return np.linalg.solve(normal, right)

    def _cost(self, gains: np.ndarray, levels: np.ndarray) -> float:
        """A field that has swallowed the classes leaves small residuals too, but only by cutting up noise."""
        probe = self.probe
        labels, *others = (
            nearest((probe.read(self.smoothed, step) - self.zero) / gains, levels)
            for step in (0, *probe.earlier)
        )
        variance = ((self.unsmoothed - levels.T.take(labels, 1) * gains) ** 2).sum(0) @ probe.weights + 0.25
        return float(np.log(variance) / 2 + outline_cost(labels, others, probe.weights, len(levels)))


def _normal_equations(
    terms: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slight ridge keeps the polynomial tame where the image has nothing to show."""
    weighted = terms * (weights / (weights.sum() + 1e-30)).astype(np.float32)
    normal = (weighted @ terms.T).astype(float)
    ridge = 1e-4 * normal.diagonal().mean() + 1e-12
    return normal + ridge * np.eye(len(terms)), (weighted @ targets.astype(np.float32)).astype(float)
