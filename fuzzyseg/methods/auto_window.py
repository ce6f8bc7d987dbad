"""Chooses a window from how large the noise is beside the gap between classes."""

from __future__ import annotations

import numpy as np

from fuzzyseg.core.filters import median
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.solvers.base import START_SAMPLE
from fuzzyseg.engine.solvers.start import start_from_pixels
from fuzzyseg.methods.adaptive.study import Study

# A mean over w x w pixels divides the noise by w. It has to fall to about this share of the gap.
_TOLERATED_NOISE = 0.1
_DENSE_IMPULSES = 0.02  # of lone outliers; from here on they also clump beyond what 3x3 removes
_WIDEST = 11


def choose_window(scene: Scene, classes: int, method: Method) -> int:
    grid, noise = scene.grid, Study(scene).noise
    calm = median(grid, median(grid, scene.image, 3), 3)
    centers = start_from_pixels(grid.sample(calm, START_SAMPLE), classes)
    if len(centers) < 2:
        return 3
    gaps = np.sort(np.linalg.norm(centers[:, None] - centers, axis=-1))[:, 1]
    side = noise.sigma / gaps.mean() / _TOLERATED_NOISE
    if (method.halo or 1) > 2:  # its neighbours' votes travel further with every iteration
        side *= 0.7
    side = max(side, 5 * (noise.pepper + noise.salt + noise.strays > _DENSE_IMPULSES)) ** (2 / len(grid.axes))
    return min(max(3, 2 * int(side / 2) + 1), _WIDEST)
