"""The gradient images whose watersheds divide a scene into regions."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from fuzzyseg.core.filters import Blur, Separable, gaussian_weights
from fuzzyseg.core.grid import Grid
from fuzzyseg.core.morphology import open_and_close
from fuzzyseg.engine.color import to_features
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.runtime.lanes import Planes
from fuzzyseg.runtime.threads import map_parallel

REACH = 4
_MOST_RADII, _RADII_AT_ONCE = 50, 4
_SETTLED = 1e-4
_FLAT = 0.01  # in working units; rescaling a span below this would only magnify rounding


def _slopes(grid: Grid, planes: Planes) -> Iterator[np.ndarray]:
    """The Sobel derivative along each axis, as (channel, z, y, x)."""
    for along in grid.axes:
        weights = [np.array([-1, 0, 1] if axis == along else [1, 2, 1]) for axis in grid.axes]
        yield grid.view(Separable(grid, weights)(planes))


def color_gradient(scene: Scene, settings: Settings) -> np.ndarray:
    """Di Zenzo's: the root of the largest eigenvalue of the blurred features' structure tensor."""
    slopes = np.array(
        [*_slopes(scene.grid, Blur(scene.grid, gaussian_weights(1, 4), fill=True)(scene.image))]
    )
    if scene.channels == 1:
        return np.sqrt((slopes**2).sum((0, 1)))
    tensor = np.einsum("ac...,bc...->ab...", slopes, slopes, dtype=float if len(slopes) == 3 else np.float32)
    mean = np.trace(tensor) / len(tensor)
    if len(tensor) == 2:
        return np.sqrt(mean + np.hypot(tensor[0, 0] - mean, tensor[0, 1]))
    # The trigonometric root of the cubic: calling an eigensolver for each voxel is 20 times slower.
    tensor[range(3), range(3)] -= mean
    size = np.sqrt((tensor**2).sum((0, 1)) / 6)
    determinant = (tensor[0] * np.cross(tensor[1], tensor[2], axis=0)).sum(0)
    angle = np.arccos((determinant / (2 * size**3 + 1e-100)).clip(-1, 1)) / 3
    return np.sqrt(mean + 2 * size * np.cos(angle))


def _rescaled(image: np.ndarray, valid: np.ndarray) -> np.ndarray:
    low, high = image.min(where=valid, initial=np.inf), image.max(where=valid, initial=-np.inf)
    return (image - low) / (high - low) if high - low > _FLAT else np.zeros_like(image)


def _even_gradient(scene: Scene, valid: np.ndarray) -> np.ndarray:
    """The norm of the channels' gradient magnitudes, each on 0..1."""
    grid, blur = scene.grid, Blur(scene.grid, gaussian_weights(1, 2), fill=True)
    features = to_features(grid, blur(scene.source), scene.color_space, scene.scale, fill=True)
    magnitudes = (np.sqrt(sum(slope[0] ** 2 for slope in _slopes(grid, plane[None]))) for plane in features)
    return np.sqrt(sum(_rescaled(magnitude, valid) ** 2 for magnitude in magnitudes))


def reconstructed_gradient(scene: Scene, settings: Settings) -> np.ndarray:
    """Lei's: the pointwise maximum of the gradient's reconstructions with ever larger discs."""
    valid = scene.grid.view(scene.grid.valid) > 0
    reconstruct = functools.partial(open_and_close, _even_gradient(scene, valid), valid, is_round=True)
    radii, relief = range(first := int(settings.params["radius"]), first + _MOST_RADII), None
    for start in range(0, _MOST_RADII, _RADII_AT_ONCE):
        for level in map_parallel(reconstruct, radii[start : start + _RADII_AT_ONCE]):
            previous, relief = relief, level if relief is None else np.maximum(relief, level, out=level)
            if previous is not None and (relief - previous).sum(dtype=float) < _SETTLED * scene.grid.count:
                return relief
    assert relief is not None
    return relief
