"""Colour spaces. Features are in working units too: lightness runs from the scale's black to its white."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core.filters import channel_mean, mix
from fuzzyseg.core.fuzzy import power
from fuzzyseg.core.grid import Grid
from fuzzyseg.engine.scale import Scale
from fuzzyseg.errors import InputError
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, Value, where

_OHTA = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, 0, -1 / 2], [-1 / 4, 1 / 2, -1 / 4]])
_SRGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_SRGB_TO_RELATIVE_XYZ = _SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(1, keepdims=True)
_ROOTS_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])


def effective_space(asked: str | None, default: str | None, channels: int) -> str:
    """The space to work in. "rgb" stands for the channels as they are, however many."""
    if asked in ("lab", "ohta") and channels not in (1, 3):
        raise InputError(
            f"{asked} needs 3 colour channels, but the image has {channels}: choose three of its `channels`"
        )
    space = asked or default or "rgb"
    return space if channels == 3 or (space == "gray" and channels > 1) else "rgb"


def _cube_root(relative: Value) -> Value:
    return where(relative > 0.008856, power(relative, 0.33333334), 7.787 * relative + 0.13793103)


@kernel
def _to_lab(
    at: At,
    work: Slots,
    sums: Slots,
    rgb: Planes,
    valid: Planes | None,
    matrix: np.ndarray,
    limits: tuple,
    out: Planes,
) -> None:
    black, span = limits
    for channel in range(3):
        encoded = (rgb[channel, at] - black) / span
        work[channel] = where(encoded > 0.04045, power((encoded + 0.055) / 1.055, 2.4), encoded / 12.92)
    for row in range(3):
        work[3 + row] = _cube_root(
            matrix[row, 0] * work[0] + matrix[row, 1] * work[1] + matrix[row, 2] * work[2]
        )
    kept = 1.0 if valid is None else valid[at]
    out[0, at] = kept * (black + span * (1.16 * work[4] - 0.16))
    out[1, at] = kept * span * 5.0 * (work[3] - work[4])
    out[2, at] = kept * span * 2.0 * (work[4] - work[5])


def to_features(grid: Grid, planes: Planes, space: str, scale: Scale, fill: bool = False) -> Planes:
    """With `fill`, masked pixels have values too, and keep them."""
    if space == "rgb":
        return planes
    if space == "gray":
        features = channel_mean(grid, planes)
    elif space == "ohta":
        features = mix(grid, planes, _OHTA)
    else:
        features, limits = grid.planes(3), (scale.black, 255 * scale.grey)
        grid.run(
            _to_lab,
            planes,
            None if fill else grid.valid,
            _SRGB_TO_RELATIVE_XYZ.astype(np.float32),
            limits,
            features,
            work=6,
        )
    return grid.mirror(features)


def colors_to_features(colors: np.ndarray, space: str, scale: Scale) -> np.ndarray:
    """As `to_features`, for (colour, channel) values."""
    if space == "rgb":
        return colors
    grid, planes = Grid.of_samples(colors.T, np.ones(len(colors)))
    return grid.view(to_features(grid, planes, space, scale))[:, 0, 0].T.astype(float)


def features_to_colors(features: np.ndarray, space: str, scale: Scale) -> np.ndarray:
    if space == "ohta":
        return np.linalg.solve(_OHTA, features.T).T
    if space != "lab":
        return features
    span = 255 * scale.grey
    roots = np.linalg.solve(_ROOTS_TO_LAB, ((features - [scale.black, 0, 0]) * 100 / span + [16, 0, 0]).T)
    relative = np.where(roots**3 > 0.008856, roots**3, (roots - 16 / 116) / 7.787)
    linear = np.linalg.solve(_SRGB_TO_RELATIVE_XYZ, relative).T
    return scale.black + span * np.where(
        linear > 0.0031308, 1.055 * abs(linear) ** (1 / 2.4) - 0.055, 12.92 * linear
    )
