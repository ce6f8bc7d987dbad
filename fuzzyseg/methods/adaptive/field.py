"""A multiplicative bias field: the exponential of a polynomial, fitted to a sample of the pixels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuzzyseg.core.lanes import Planes
from fuzzyseg.core.smooth_fields import PolynomialField, expand
from fuzzyseg.methods.adaptive.noise import is_at
from fuzzyseg.methods.adaptive.partition import Cloud, class_means, nearest
from fuzzyseg.methods.adaptive.start import Search
from fuzzyseg.methods.scale import SPREAD
from fuzzyseg.methods.scene import Scene

_DEGREE = 3
_LAG = 6
_ROUNDS = 12
_STRONGEST = 2.0  # the logarithm, which only matters where the polynomial runs on beyond the objects
B = dict(ridge=1.0, w=0.8)


def zero_of(scene: Scene) -> float:
    """The working value that a field leaves unchanged. Mostly negative images have no true zero."""
    return scene.scale.zero if scene.scale.zero < SPREAD / 2 else scene.scale.lowest


class FieldFitter:
    def __init__(self, scene: Scene, classes: int) -> None:
        self.scene, self.polynomial = scene, PolynomialField(scene.grid, _DEGREE)
        search = Search(scene)
        self.probe = probe = search.probe
        smoothed = search.smooth(max(search.first_width(classes), B["w"]))
        self.values = probe.read(smoothed) - zero_of(scene)
        self.weights = probe.weights * ~is_at(probe.read(scene.image), scene.scale.highest).any(0)
        self.terms = self._terms_at(probe.places)
        self.slope_fit = self._fit_slopes(smoothed)

    def _terms_at(self, places: np.ndarray) -> np.ndarray:
        grid, polynomial = self.scene.grid, self.polynomial
        indices = np.unravel_index(places - grid.origin, grid.padded)
        degrees = np.unravel_index(np.flatnonzero(polynomial.used), polynomial.sizes)
        axes = zip(polynomial.bases, degrees, indices, grid.border, strict=True)
        return np.prod([basis[degree].take(index - border, 1) for basis, degree, index, border in axes], 0)

    def _fit_slopes(self, smoothed: Planes) -> np.ndarray:
        """A start that needs no classes: most pairs of nearby pixels differ by the field alone."""
        probe, grid, pairs = self.probe, self.scene.grid, []
        brightness = self.values.mean(0).clip(1e-3)
        for step in probe.axes:
            places = probe.places + _LAG * step
            places = np.where(grid.counted.take(places, mode="clip"), places, probe.places)
            other = (smoothed[:, places].mean(0) - zero_of(self.scene)).clip(1e-3)
            weights = self.weights * np.minimum(brightness, other) ** 2 * (places != probe.places)
            pairs.append((self._terms_at(places) - self.terms, np.log(other / brightness), weights))
        terms, rises, weights = (np.concatenate(parts, -1) for parts in zip(*pairs, strict=True))
        coefficients = np.zeros(len(terms))
        for tolerance in (0.1, 0.05, 0.03):
            errors = (rises - coefficients @ terms) / tolerance
            coefficients = _least_squares(terms, rises, weights / (1 + errors**2) ** 2)
        return coefficients

    def _centered(self, coefficients: np.ndarray) -> np.ndarray:
        """With a logarithm that averages 0 over the bright pixels."""
        weights = self.weights * (self.values**2).sum(0) + 1e-30
        coefficients[0] -= np.average(coefficients @ self.terms, weights=weights)
        return coefficients

    def _refined(self, coefficients: np.ndarray, centers: int | np.ndarray) -> tuple[float, np.ndarray]:
        """Alternate between the classes and the field. Given centres stay put. The misfit comes first."""
        coefficients, zero, is_free = self._centered(coefficients.copy()), zero_of(self.scene), np.isscalar(centers)
        for _ in range(_ROUNDS):
            gains = np.exp((coefficients @ self.terms).clip(-_STRONGEST, _STRONGEST))
            corrected = self.values / gains
            if isinstance(centers, int):
                centers = Cloud(corrected + zero, self.probe.weights, 0.0, 0.0).least_squares(centers).centers
            labels = nearest(corrected, centers - zero)
            if is_free:
                centers = class_means(corrected, self.probe.weights, labels, len(centers)) + zero
            expected = (centers - zero).T[:, labels] * gains
            residuals, power = self.values - expected, (expected**2).sum(0) + 1e-6
            squares = (residuals**2).sum(0)
            misfit = float(squares @ self.probe.weights) + 1e-6
            typical = np.average(squares, weights=self.weights * power + 1e-30) + 1e-6
            weights = self.weights * power / (1 + squares / (2 * typical))
            coefficients += _least_squares(self.terms, (residuals * expected).sum(0) / power, weights)
        return misfit, self._centered(coefficients) if is_free else coefficients

    def field(self, centers: int | np.ndarray) -> Planes:
        """For a number of classes, or for classes with these centres."""
        starts = np.zeros(len(self.terms)), self.slope_fit
        fits = [self._refined(start, centers) for start in starts]
        polynomial, field = self.polynomial, self.scene.grid.planes(1)
        coefficients = np.zeros(len(polynomial.used))
        coefficients[polynomial.used] = min(fits, key=lambda fit: fit[0])[1]
        expand(self.scene.grid, coefficients.reshape(polynomial.sizes), polynomial.bases, field[0])
        return np.exp(field.clip(-_STRONGEST, _STRONGEST, out=field), out=field)


def _least_squares(terms: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slight ridge keeps the polynomial tame where the image has nothing to show."""
    weighted = terms * (weights / (weights.sum() + 1e-30))
    normal = weighted @ terms.T
    ridge = B["ridge"] * 1e-4 * normal.diagonal().mean() + 1e-12
    return np.linalg.solve(normal + ridge * np.eye(len(terms)), weighted @ targets)


def corrected(scene: Scene, field: Planes) -> Scene:
    """Pixels at a limit stay there, so that they still count as clipped."""
    image, zero = scene.image, zero_of(scene)
    stays = is_at(image, scene.scale.lowest) | is_at(image, scene.scale.highest) | (scene.grid.valid == 0)
    return replace(scene, image=scene.grid.mirror(np.where(stays, image, (image - zero) / field + zero)))
