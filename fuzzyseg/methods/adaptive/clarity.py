"""The criterion: how much of a picture's edges the outlines of some labels explain, less their price."""

from __future__ import annotations

import math

import numpy as np

from fuzzyseg.methods.adaptive import constants
from fuzzyseg.methods.adaptive.picture import Picture, fine_axes, halved


class _Octave:
    """The differences between neighbouring cells of one size."""

    def __init__(self, sums: np.ndarray, counts: np.ndarray, axes: list[int]) -> None:
        self.strides = [math.prod(counts.shape[4 + axis + 1 :]) for axis in axes]
        self.inverse = 1 / np.maximum(counts, 1)
        self.weights = self._of_pairs(np.minimum, counts / max(counts.max(), 1))
        for weights, axis in zip(self.weights[0], axes, strict=True):
            np.moveaxis(weights.reshape(counts.shape), axis, 0)[-1] = 0
        self.edges = self.steps(sums)
        energy = (self.edges @ self.edges.T).astype(float)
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


class Clarity:
    """Scores the labellings of one picture. One class scores 0, and true classes from about 0.2 upwards."""

    def __init__(self, picture: Picture) -> None:
        self.valid, self.octaves = picture.valid, []
        self.axes = fine_axes(self.valid.shape, picture.spacing)
        sums, counts = picture.values * self.valid, self.valid[None].astype(np.float32)
        for _ in range(constants.OCTAVES):
            self.octaves.append(_Octave(sums, counts, self.axes))
            sums, counts = halved(sums, self.axes), halved(counts, self.axes)
        self.pairs = float(self.octaves[0].weights.sum()) or 1.0

    def __call__(self, labels: np.ndarray, classes: int) -> float:
        if classes == 1:
            return 0.0
        others = np.arange(1, classes, dtype=np.uint8).reshape(-1, 1, 1, 1)
        explained, outline = self.explained((labels == others).astype(np.float32))
        return explained - constants.OUTLINE_PRICE * math.sqrt(outline)

    def explained(self, members: np.ndarray) -> tuple[float, float]:
        """The root of the nats a pair by which (plane, z, y, x) `members` explain the edges, and their own energy."""
        members, explained = members * self.valid, 0.0
        for octave in self.octaves:
            steps = octave.steps(members)
            own, both = (steps @ steps.T).astype(float), (octave.edges @ steps.T).astype(float)
            if octave is self.octaves[0]:
                outline = (own.trace() + own.sum()) / 2 / self.pairs
            own += 1e-9 * np.eye(len(own))
            left = np.linalg.slogdet(own - both.T @ octave.precision @ both)[1]
            explained += (np.linalg.slogdet(own)[1] - left) / 2 / len(self.octaves)
            members = halved(members, self.axes)
        return math.sqrt(max(explained, 0)), outline
