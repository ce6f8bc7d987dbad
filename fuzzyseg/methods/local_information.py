"""The FLICM family: a pixel pays for every neighbour that does not belong to the class."""

from __future__ import annotations

from functools import partial

import numpy as np

from fuzzyseg.core.grid import Window
from fuzzyseg.core.steps import Neighbours
from fuzzyseg.engine.method import Method
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.fcm import deviation_bandwidth
from fuzzyseg.engine.solvers.neighbourhood import NeighbourhoodFcm
from fuzzyseg.methods.kernel_distance import BANDWIDTH_READING
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, exp, log, maximum, minimum


def by_distance(scene: Scene, settings: Settings) -> Neighbours:
    distances = np.linalg.norm(scene.grid.steps(settings.window, center=False), axis=1)
    window = scene.grid.window(settings.window, center=False)
    return Neighbours(window, (1 / (1 + distances)).astype(np.float32), None, None, None)


@kernel
def _variation(
    at: At, work: Slots, sums: Slots, image: Planes, window: Window, units: tuple, out: Planes
) -> None:
    zero, floor = units
    variance, squared_mean = 0.0, floor
    for channel in range(image.shape[0]):
        # Measured from the pixel itself, a flat window has no variance at all, even in float32.
        own, count, total, squares = image[channel, at], 1e-30, 0.0, 0.0
        for j in range(len(window.offsets)):
            near = at + window.offsets[j]
            difference = (image[channel, near] - own) * window.valid[near]
            count, total, squares = (
                count + window.valid[near],
                total + difference,
                squares + difference * difference,
            )
        shift = total / count
        variance += squares / count - shift * shift
        squared_mean += (own - zero + shift) * (own - zero + shift)
    out[0, at] = window.valid[at] * minimum(maximum(variance, 0.0) / squared_mean, 1e30)


@kernel
def _summarise_variation(at: At, work: Slots, sums: Slots, variation: Planes, window: Window) -> None:
    count, total, least = 0.0, 0.0, variation[0, at]
    for j in range(len(window.offsets)):
        near = at + window.offsets[j]
        count, total = count + window.valid[near], total + variation[0, near]
        least = minimum(least, variation[0, near] + 1e30 * (1.0 - window.valid[near]))
    denominator = 0.0
    for j in range(len(window.offsets)):
        near = at + window.offsets[j]
        denominator += window.valid[near] * exp(minimum(least - variation[0, near], 0.0))
    variation[1, at] = total / maximum(count, 1.0)
    variation[2, at] = log(maximum(denominator, 1.0)) - least


def by_distance_and_variation(scene: Scene, settings: Settings) -> Neighbours:
    """Gong's trade-off weights: a neighbour in a calmer window than those around it counts for more."""
    grid, scale = scene.grid, scene.scale
    window, variation = grid.window(settings.window), grid.planes(3)
    grid.run(_variation, scene.image, window, (scale.zero, max(1e-9 * scale.grey**2, 1e-20)), variation)
    grid.mirror(variation[:1])
    grid.run(_summarise_variation, variation, window)
    return by_distance(scene, settings)._replace(variation=variation)


_flicm = partial(NeighbourhoodFcm, neighbours=by_distance)
_kwflicm = partial(NeighbourhoodFcm, neighbours=by_distance_and_variation, bandwidth=deviation_bandwidth)
_method = partial(Method, halo=12, plane_count=(4, 3), gpu=True)
_GONG = "Gong, Liang, Shi, Ma and Ma 2013, IEEE Transactions on Image Processing 22(2):573-584"
_corrected = partial(
    _method,
    use="Checking the authors' claim. Under heavy noise it is less accurate than the original.",
    citation="Liu and Wu, about 2015 (journal not confirmed)",
    reading="The available text lacks the equations. The centre update is derived from its objective.",
)

METHODS = [
    _method(
        "flicm",
        _flicm,
        "Fuzzy local information c-means",
        "Heavy Gaussian noise, with no parameter to set. Poor on impulses.",
        "Krinidis and Chatzis 2010, IEEE Transactions on Image Processing 19(5):1328-1337",
    ),
    _method(
        "kflicm",
        partial(_flicm, bandwidth=deviation_bandwidth),
        "flicm with a Gaussian kernel",
        "Gaussian and impulse noise together.",
        _GONG,
        reading=f"It is taken to be kwflicm with distance weights alone. {BANDWIDTH_READING}",
    ),
    _method(
        "kwflicm",
        _kwflicm,
        "kflicm with weights from the local variation",
        "Gaussian and impulse noise together; among the most accurate published methods.",
        _GONG,
        reading=BANDWIDTH_READING,
    ),
    _corrected(
        "flicm-lw",
        partial(_flicm, neighbours_pull=True),
        "flicm with the neighbour term in the centre update",
    ),
    _corrected(
        "kwflicm-lw",
        partial(_kwflicm, neighbours_pull=True),
        "kwflicm with the neighbour term in the centre update",
    ),
]
