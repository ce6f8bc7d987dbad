"""The criterion: how much of a picture's edges the outlines of some labels explain, less their price."""

from __future__ import annotations

import functools
import math

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import Picture, fine_axes, halved


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """first @ second.T, which BLAS makes several times as slowly of so few and long rows."""
    return np.array([[row @ other for other in second] for row in first], float)


class _Octave:
    """The differences between neighbouring cells of one size."""

    def __init__(self, sums: np.ndarray, counts: np.ndarray, axes: list[int]) -> None:
        self.strides = [math.prod(counts.shape[4 + axis + 1 :]) for axis in axes]
        self.inverse = 1 / np.maximum(counts, 1)
        self.weights = self._of_pairs(np.minimum, counts / max(counts.max(), 1))
        for weights, axis in zip(self.weights[0], axes, strict=True):
            np.moveaxis(weights.reshape(counts.shape), axis, 0)[-1] = 0
        self.edges = self.steps(sums)
        self.pairs, energy = float(self.weights.sum()), _products(self.edges, self.edges)
        self.precision = np.linalg.inv(energy + np.eye(len(sums)) * (0.01 * energy.trace() + 1e-9))

    def _of_pairs(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each cell and the next along each axis, as (plane, axis, cell). Pairs wrap round at the ends."""
        flat = values.reshape(len(values), -1)
        pairs = np.zeros((len(values), len(self.strides), flat.shape[1]), np.float32)
        for axis, stride in enumerate(self.strides):
            combine(flat[:, stride:], flat[:, :-stride], out=pairs[:, axis, :-stride])
        return pairs

    def steps(self, sums: np.ndarray) -> np.ndarray:
        steps = self._of_pairs(np.subtract, sums * self.inverse)
        return np.multiply(steps, self.weights, out=steps).reshape(len(sums), -1)


class Judge:
    """Scores the labellings of one picture."""

    def __init__(self, picture: Picture) -> None:
        self.picture, self._axes = picture, fine_axes(picture.valid.shape, picture.spacing)

    @functools.cached_property
    def steepness(self) -> np.ndarray:
        return self.picture.steepness(self.picture.smoothed(constants.BLURS[0]))

    @functools.cached_property
    def _octaves(self) -> list[_Octave]:
        sums, counts = self.picture.values * self.picture.valid, self.picture.valid[None].astype(np.float32)
        octaves = [_Octave(sums, counts, self._axes)]
        while len(octaves) < constants.OCTAVES:
            sums, counts = halved(sums, self._axes), halved(counts, self._axes)
            octaves.append(_Octave(sums, counts, self._axes))
        return octaves

    def clarity(self, labels: np.ndarray, classes: int) -> float:
        """One class has 0, and true classes from about 0.2 upwards."""
        if classes == 1:
            return 0.0
        others = np.arange(1, classes, dtype=np.uint8).reshape(-1, 1, 1, 1)
        explained, outline = self.explained((labels == others).astype(np.float32))
        return explained - constants.OUTLINE_PRICE * math.sqrt(outline)

    def explained(self, members: np.ndarray) -> tuple[float, float]:
        """The root of the nats a pair by which (plane, z, y, x) `members` explain the edges, and their own energy."""
        members, explained, finest = members * self.picture.valid, 0.0, self._octaves[0]
        for octave in self._octaves:
            members = members if octave is finest else halved(members, self._axes)
            steps = octave.steps(members)
            own, both = _products(steps, steps), _products(octave.edges, steps)
            if octave is finest:
                outline = (own.trace() + own.sum()) / 2 / (finest.pairs or 1)
            own += 1e-9 * np.eye(len(own))
            whole, left = np.linalg.slogdet([own, own - both.T @ octave.precision @ both])[1]
            explained += (whole - left) / 2 / len(self._octaves)
        return math.sqrt(max(explained, 0)), outline
