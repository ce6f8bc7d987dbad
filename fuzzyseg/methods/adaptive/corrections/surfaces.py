"""Backgrounds that a picture may lie on: smooth ones of any scale, and envelopes, which follow sharp stains."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fuzzyseg.methods.adaptive.picture import Picture
from fuzzyseg.methods.adaptive.probe import median_of


@functools.lru_cache(64)
def _smoothers(size: int, width: float) -> np.ndarray:
    """(knot, cell) matrices along one axis: local means, local straight lines, and interpolation."""
    width = max(width, size / 400)  # or the matrices of a long strip would grow with its square
    knots = min(size, int(1.3 * size / width) + 2)
    away = np.arange(size) - np.linspace(0, size - 1, knots)[:, None]
    means = np.exp(-((away / width) ** 2) / 2) * (abs(away) < 5 * width)
    means /= means.sum(1, keepdims=True)
    middle = (means * away).sum(1, keepdims=True)
    spread = (means * (away - middle) ** 2).sum(1, keepdims=True) + width**2 / 20
    between = np.maximum(1 - abs(away) * (knots - 1) / max(size - 1, 1), 0)
    return np.array([means, means * (1 - middle * (away - middle) / spread), between], np.float32)


def _along_axes(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    z, y, x = matrices
    shrinks_y_more = (
        y.shape[0] * x.shape[1] <= x.shape[0] * y.shape[1]
    )  # that first leaves less for the other
    values = y @ values @ x.T if shrinks_y_more else y @ (values @ x.T)
    return values if z.size == 1 else np.moveaxis(np.tensordot(z, values, (1, -3)), 0, -3)


def smooth_fit(values: np.ndarray, weights: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    """Weighted local means, and then local planes through what they leave, which follow a slope to the edge."""
    means, lines, between = zip(*map(_smoothers, weights.shape, widths), strict=True)
    spread = [matrix.T for matrix in between]
    # Far from any weight, the overall mean takes over.
    weighted = values * weights
    overall = weighted.sum((1, 2, 3), keepdims=True) / (weights.sum() + 1e-9)
    coverage = _along_axes(weights, means) + 1e-4
    knots = (_along_axes(weighted, means) + 1e-4 * overall) / coverage
    rest = (values - _along_axes(knots, spread)) * weights
    return _along_axes(knots + _along_axes(rest, lines) / np.maximum(coverage, coverage.max() / 2), spread)


def trust(picture: Picture, residuals: np.ndarray) -> np.ndarray:
    """Weights that drop the cells whose residuals are far larger than most."""
    squares = np.square(residuals).sum(0)
    typical = median_of(picture.sampled(squares[None])[0])
    return picture.valid / np.square(1 + squares / np.float32(3 * typical + 1e-6))


def ground(picture: Picture, values: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    """The local level of the commonest class, whatever the others are."""
    background = smooth_fit(values, picture.valid.astype(np.float32), widths)
    for _ in range(2):
        background = smooth_fit(values, trust(picture, values - background), widths)
    return background


def envelope(picture: Picture, values: np.ndarray, radius: int, sign: int) -> np.ndarray:
    """A closing, or for sign -1 an opening. Windows may hang over the edge, so that a fall to it is followed."""
    axes = [axis for axis in (1, 2, 3) if values.shape[axis] > 1]
    margins = [(2 * radius * (axis in axes),) * 2 for axis in range(4)]
    cells = np.pad(np.where(picture.valid, sign * values, -np.inf), margins, constant_values=-np.inf)
    for combine in (np.maximum, np.minimum):
        for axis in axes:
            line, covered = np.moveaxis(cells, axis, 0), 1
            while step := min(covered, 2 * radius + 1 - covered):
                line, covered = combine(line[:-step], line[step:]), covered + step
            cells = np.moveaxis(line, 0, axis)
    return picture.blurred(radius / 2, np.where(picture.valid, sign * cells, np.float32(0)))
